"""Give `http.client` a socket that leads to a participant. All above it stays real, `urllib` included."""

import http.client
import io
import socket
import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from sagaharness.extend import Patch
from sagaharness.seams.web.blame import blaming
from sagaharness.seams.web.framing import RequestReader, as_bytes, origin_of
from sagaharness.seams.web.messages import Request
from sagaharness.seams.web.router import Router, router_here

CANNOT_CONNECT = (ConnectionRefusedError, socket.gaierror)


class Wire:
    """What `http.client` needs of a socket. A request goes out as its last byte is written."""

    tells_reset = True

    def __init__(self, router: Router, origin: str, connection: Any) -> None:
        self.router, self.reader = router, RequestReader(origin)
        self.answer: bytes | Exception = b""
        self.settimeout(connection.timeout)

    def settimeout(self, timeout: Any) -> None:
        self.timeout = timeout if isinstance(timeout, int | float) else socket.getdefaulttimeout()

    def sendall(self, data: bytes) -> None:
        if request := self.reader.feed(data):
            try:
                self.answer = self.round_trip(request)
            except CANNOT_CONNECT:
                raise
            except Exception as error:
                self.answer = error

    def round_trip(self, request: Request) -> bytes:
        return as_bytes(request, self.router.send(request, self.timeout, tells_reset=self.tells_reset))

    def receive(self) -> bytes:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Incoming(self.receive))

    def close(self) -> None:
        pass


class _Incoming(io.RawIOBase):
    """Fails when it is read, as a socket does, and not while the response is still being built."""

    def __init__(self, receive: Callable[[], bytes]) -> None:
        self._receive = receive
        self._data: io.BytesIO | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._data = self._data or io.BytesIO(self._receive())
        return self._data.readinto(buffer)


def wired(kind: Any, wire: type[Wire]) -> Patch:
    """The patch that gives this class of connection a wire in place of a socket."""
    real: Callable[[Any], None] = kind.connect
    scheme = "https" if kind.default_port == http.client.HTTPS_PORT else "http"

    def connect(connection: Any) -> None:
        host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
        if (router := router_here()) and router.serves(host, port):
            connection.sock, connection.is_verified = wire(router, origin_of(scheme, host, port), connection), True
        else:
            real(connection)

    return kind, "connect", connect


def patches(_: object) -> list[Patch]:
    real_bypass = urllib.request.proxy_bypass

    def bypass(address: str) -> Any:
        """The production proxy need not exist where the tests run."""
        router, host = router_here(), urlsplit(f"//{address}").hostname
        return (router and any(site.origin[0] == host for site in router.sites)) or real_bypass(address)

    return [
        wired(http.client.HTTPConnection, Wire),
        wired(http.client.HTTPSConnection, Wire),
        (urllib.request, "proxy_bypass", bypass),
        blaming(urllib.request.OpenerDirector, "open"),
        blaming(http.client.HTTPResponse, "read"),
    ]
