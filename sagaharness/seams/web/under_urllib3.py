"""urllib3, whose pools and retries stay real."""

import queue
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPResponse, Retry
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import NewConnectionError

from sagaharness.extend import Patch
from sagaharness.seams.web.blame import blaming
from sagaharness.seams.web.messages import Request
from sagaharness.seams.web.router import Router, router_here
from sagaharness.seams.web.under_http_client import CANNOT_CONNECT, Wire, wired


class ClientsOwn(BaseException):
    """Carries an exception of `requests` past urllib3, which would take it for a socket's."""


class LateWire(Wire):
    """urllib3 sets its read timeout after it has written the request, so the request goes out at the first read."""

    tells_reset = False
    request: Request | None = None

    def __init__(self, router: Router, origin: str, connection: Any) -> None:
        super().__init__(router, origin, connection)
        self.address = connection.host, connection.port

    def sendall(self, data: bytes) -> None:
        self.request = self.reader.feed(data)

    def receive(self) -> bytes:
        if self.request is None:
            raise TimeoutError("timed out")  # The body is shorter than its Content-Length, so the server waits too.
        try:
            return self.round_trip(self.request)
        except CANNOT_CONNECT as error:
            connection = HTTPConnection(*self.address)
            raise NewConnectionError(connection, f"Failed to establish a new connection: {error}") from error
        except OSError as error:
            if hasattr(error, "response"):
                raise ClientsOwn(error) from None
            raise


class _Stack:
    """A pool's queue without its locks, which cost a sixth of a request. It serves only a pool that never blocks."""

    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.queue: list[Any] = []

    def put(self, connection: Any, block: bool = False) -> None:
        if 0 < self.maxsize <= len(self.queue):
            raise queue.Full
        self.queue.append(connection)

    def get(self, block: bool = False, timeout: float | None = None) -> Any:
        try:
            return self.queue.pop()
        except IndexError:
            raise queue.Empty from None

    def qsize(self) -> int:
        return len(self.queue)


def patches(_: object) -> list[Patch]:
    real_init: Any = HTTPConnectionPool.__init__

    def init(pool: Any, host: str, port: int | None = None, *args: Any, **options: Any) -> None:
        may_block = args[2] if len(args) > 2 else options.get("block")
        if not may_block and (router := router_here()) and router.serves(host, port):
            pool.QueueCls = _Stack
        real_init(pool, host, port, *args, **options)

    return [
        wired(HTTPConnection, LateWire),
        wired(HTTPSConnection, LateWire),
        (HTTPConnectionPool, "__init__", init),
        blaming(HTTPResponse, "read"),
        blaming(Retry, "increment"),
    ]
