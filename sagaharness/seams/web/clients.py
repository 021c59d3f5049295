"""Lead each HTTP client to the participants, once it is imported."""

from importlib import import_module
from types import ModuleType

from sagaharness.extend import Routes, Seam, SetupError, World, registry, suggestion
from sagaharness.seams.web import under_werkzeug
from sagaharness.seams.web.router import Router
from sagaharness.seams.web.sites import sites_of

SEAMS = {
    "http.client": "under_http_client",
    "urllib3": "under_urllib3",
    "requests": "under_requests",
    "httpx": "under_httpx",
    "httpx2": "under_httpx",
    "aiohttp": "under_aiohttp",
    "stripe": "under_stripe",
}


BOUNDS = ("HTTP with no TLS, proxy or limit on connections, whose replies come in one piece",)


class Web(Seam):
    """The URLs of one recipe."""

    def __init__(self, routes: Routes) -> None:
        self.sites = sites_of(routes)
        self.bounds = BOUNDS if self.sites else ()

    def check_name(self, name: str) -> None:
        """Refuse a name that no request would be given."""
        site = next(site for site in self.sites if site.name == name.partition(".")[0])
        method, _, path = name.partition(".")[2].partition(" ")
        if not (method.isupper() and path.startswith("/")) or "{" in path:
            known = [template.name for template in site.templates] or [f"{site.name}.GET /path"]
            raise SetupError(f"No call is named {name!r}. {suggestion(name, known)}")
        if (given := site.name_of(method, path.partition("?")[0])[0]) != name:
            raise SetupError(f"No call is named {name!r}. Did you mean {given!r}?")

    def prepare(self, world: World) -> None:
        world.scheduler.locals[Router] = Router(self.sites, world)

    def start(self, world: World) -> None:
        world.scheduler.locals[Router].open()


def _add_patches(client: ModuleType) -> None:
    seam = import_module(f"{__package__}.{SEAMS[client.__name__]}")
    registry.add(
        f"Requests made with {client.__name__} go to the participant that owns their URL.", *seam.patches(client)
    )


for _client in SEAMS:
    registry.when_imported(_client, _add_patches)
registry.when_imported(
    "werkzeug.routing.rules",
    lambda rules: registry.add("A route's URL builder is compiled on first use.", *under_werkzeug.patches(rules)),
)
registry.catch_up()
