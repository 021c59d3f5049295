"""Carry one run's requests to the apps that own their URLs."""

from typing import NoReturn

from sagaharness.extend import Guard, SetupError, World, current, deadline, resolve
from sagaharness.seams.web.apps import AsgiServer, WsgiServer, server_for
from sagaharness.seams.web.failures import HttpCall
from sagaharness.seams.web.messages import DECODERS, Reply, Request, codings_of
from sagaharness.seams.web.sites import Site


class Router:
    def __init__(self, sites: list[Site], world: World) -> None:
        self.sites, self.world, self.scheduler = sites, world, world.scheduler
        self.guard = Guard(self.scheduler)
        for site in sites:
            self.guard.claim(site.origin, site.name)
        self.servers: dict[str, WsgiServer | AsgiServer] = {}

    def open(self) -> None:
        """Start the apps, which have been built."""
        world = self.world
        for site in self.sites:
            if not site.is_stub:
                app = world.participants[site.name]
                site.server = site.server or server_for(site.name, app)
                self.servers[site.name] = site.server(site.name, app, site.root)
        for server in self.servers.values():
            if isinstance(server, AsgiServer):
                resolve(server.start())
                world.on_close(server.stop)

    def serves(self, host: str, port: int | None) -> bool:
        """Whether a connection to this address leads to a participant."""
        return any(site.origin == (host.lower(), port) for site in self.sites)

    def site_of(self, request: Request) -> Site | None:
        """The request's owner, or None if it may really be sent. Any other ends the run."""
        for site in self.sites:
            if site.owns(request):
                return site
        if not self.guard.allows(request.host, request.port):
            attempt = f"{request.method} {request.scheme}://{request.host}:{request.port}{request.path}"
            self.guard.refuse(request.host, request.port, attempt, request.scheme)
        return None

    def send(self, request: Request, timeout: float | None, *, tells_reset: bool = True) -> Reply:
        """Block until the reply comes. A failure of the connection is the `OSError` that a socket would raise."""
        call = self._call(request, tells_reset)
        with deadline(self.world, call, timeout):
            return self._checked(call, self.world.call(call))

    async def send_async(self, request: Request, timeout: float | None) -> Reply:
        call = self._call(request, tells_reset=True)
        with deadline(self.world, call, timeout):
            return self._checked(call, await self.world.call_async(call))

    def refuse(self, what: str) -> NoReturn:
        self.scheduler.abort(SetupError(f"{what} Replace that client with a fake: Participant(YourFake, patch=...)."))

    def _call(self, request: Request, tells_reset: bool) -> HttpCall:
        try:
            if (site := self.site_of(request)) is None:
                raise SetupError(
                    f"{request.host} is both allowed and a participant's. Give {request.path} a participant too."
                )
            call = site.call(request)
        except SetupError as mistake:
            self.scheduler.abort(mistake)
        call.tells_reset = tells_reset
        if server := self.servers.get(site.name):
            call.work = (server.serve, (request,), {})
        return call

    def _checked(self, call: HttpCall, reply: Reply) -> Reply:
        if unknown := [coding for coding in codings_of(reply.headers) if coding not in DECODERS]:
            mistake = f"The reply to {call.name} is compressed with {unknown[0]}, which the harness cannot read."
            self.scheduler.abort(SetupError(f"{mistake} Make the app follow Accept-Encoding, or use gzip."))
        if call.fault and call.fault.form == "cut" and not reply.is_whole and call.took_effect:
            call.seen = "ok"  # It has the status. The outcome is in doubt only if it goes on to read the body.
        return reply


def router_here() -> Router | None:
    """That of the run which this code is part of. Patches are process-wide, and nothing else must feel them."""
    scheduler = current()
    return scheduler.locals.get(Router) if scheduler else None
