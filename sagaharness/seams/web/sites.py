"""Whose a URL is, and what a request to it is called."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from sagaharness.extend import Routes, SetupError, nearest
from sagaharness.seams.web.failures import HttpCall, HttpRoute, status_and_content
from sagaharness.seams.web.messages import DEFAULT_PORTS, Request, form_fields

TEMPLATE = re.compile(r"([A-Z]+) (/[^\s?#]*)")
PLACEHOLDER = re.compile(r"\{(\w+)(:\w+)?\}")


class Template:
    """A call of the graph, such as `payments.POST /charges/{id}/refund`."""

    def __init__(self, name: str) -> None:
        owner, _, request = name.partition(".")
        parts = TEMPLATE.fullmatch(request)
        if not parts or set("{}<>") & set(PLACEHOLDER.sub("", request)):
            raise SetupError(
                f"{owner!r} has a url, so {name!r} must name a method and a path, with no query. "
                f"Write it like '{owner}.POST /charges/{{id}}/refund'."
            )
        self.name, self.method, self.path = name, parts[1], parts[2].rstrip("/")
        pieces = PLACEHOLDER.split(self.path)
        self.parameters = pieces[1::3]
        groups = ["(.+)" if kind == ":path" else "([^/]+)" for kind in pieces[2::3]]
        literals = map(re.escape, pieces[::3])
        self.pattern = re.compile("".join(map("".join, zip(literals, [*groups, ""], strict=True))))
        self.vagueness = [bool(PLACEHOLDER.search(segment)) for segment in self.path.split("/")]

    def match(self, method: str, path: str) -> dict[str, Any] | None:
        found = self.pattern.fullmatch(path) if method == self.method else None
        return dict(zip(self.parameters, map(unquote, found.groups()), strict=True)) if found else None

    def corrected(self, method: str, path: str) -> str | None:
        """This name as it would be, if it differs from the request only by a slip in one word."""
        ours, theirs = self.path.split("/"), path.split("/")
        if method != self.method or len(ours) != len(theirs):
            return None
        wrong = [at for at, word in enumerate(ours) if word != theirs[at] and not self.vagueness[at]]
        if len(wrong) != 1:
            return None
        written, sent = ours[wrong[0]], theirs[wrong[0]]
        if not nearest(written, [sent], 0.85) or written.endswith(sent) or sent.endswith(written):
            return None  # `unreserve` is no slip for `reserve`.
        ours[wrong[0]] = sent
        return f"{self.name.partition(' ')[0]} {'/'.join(ours)}"


class Site:
    """The URLs of one participant."""

    def __init__(self, name: str, url: str, is_stub: bool, routes: Routes) -> None:
        self.name, self.is_stub, self.routes = name, is_stub, routes
        try:
            parts = urlsplit(url)
            self.origin = parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]
        except (KeyError, ValueError, AttributeError):
            parts = urlsplit("")
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or parts.query:
            raise SetupError(f'The url of {name!r} cannot be {url!r}. Write it like url="https://payments.test".')
        self.root = parts.path.rstrip("/")
        names = sorted(each for each in routes.named if each.partition(".")[0] == name)
        self.templates = sorted(map(Template, names), key=lambda template: template.vagueness)
        self.server: Any = None
        """The class that serves its app, which the first run finds out."""
        self.known: dict[str, HttpRoute] = {}
        for template in self.templates:
            for _, failure in self.route(template.name).failures.values():
                if not (callable(failure) or isinstance(failure, BaseException)):
                    status_and_content(failure, template.name)

    def owns(self, request: Request) -> bool:
        return (request.host, request.port) == self.origin and f"{request.path}/".startswith(f"{self.root}/")

    def route(self, name: str) -> HttpRoute:
        if name not in self.known:
            self.known[name] = self.routes.make(HttpRoute, name, self.name, is_stub=self.is_stub)
        return self.known[name]

    def call(self, request: Request) -> HttpCall:
        name, args = self.name_of(request.method, request.path.removeprefix(self.root))
        route = self.route(name)
        for place, fields in ("query", form_fields(request.query)), ("body", request.fields()):
            for field, value in fields.items():
                if field not in args:
                    args[field] = value
                elif str(args[field]) != str(value):
                    args[f"{place}.{field}"] = value
        key = route.step and route.step.key
        if key and (header := request.header(key) or request.header(key.replace("_", "-"))):
            args[key] = header
        return HttpCall(route, args)

    def name_of(self, method: str, path: str) -> tuple[str, dict[str, Any]]:
        """The call's name, and the arguments in its path."""
        path = path.rstrip("/")
        for template in self.templates:
            if (args := template.match(method, path)) is not None:
                return template.name, args
        name = f"{self.name}.{method} {path or '/'}"
        for template in () if name in self.known else self.templates:
            if guess := template.corrected(method, path):
                raise SetupError(
                    f"The graph names {template.name!r}, but the saga calls {name!r}. Did you mean {guess!r}? "
                    "If both exist, give each its step."
                )
        return name, {}


def sites_of(routes: Routes) -> list[Site]:
    """The longest path first, since participants may share a host."""
    given = routes.participants.items()
    sites = [Site(name, each.url, each.factory is None, routes) for name, each in given if each.url is not None]
    owners: dict[Any, str] = {}
    for site in sites:
        if (other := owners.setdefault((site.origin, site.root), site.name)) != site.name:
            raise SetupError(f"{other!r} and {site.name!r} have the same url. Give each its own host or path.")
    return sorted(sites, key=lambda site: -len(site.root))
