"""Give aiohttp a transport that leads to a participant. Its parser, its timers and its retry stay real."""

import asyncio
from http.client import RemoteDisconnected
from typing import Any

import aiohttp

from sagaharness.extend import Patch
from sagaharness.seams.web.blame import blame_if_behind, blaming
from sagaharness.seams.web.framing import RequestReader, as_bytes, origin_of
from sagaharness.seams.web.messages import Request
from sagaharness.seams.web.router import Router, router_here
from sagaharness.seams.web.under_http_client import CANNOT_CONNECT

AN_INSTANT = 1e-6


class Wire(asyncio.Transport):
    """One connection, which carries one request."""

    def __init__(self, router: Router, protocol: Any, request: Any, timeout: aiohttp.ClientTimeout) -> None:
        super().__init__()
        self.router, self.protocol, self.key = router, protocol, request.connection_key
        self.reader = RequestReader(origin_of(request.url.scheme, request.url.raw_host, request.url.port))
        self.request: Request | None = None
        limits = [limit for limit in (timeout.total, timeout.sock_read) if limit]
        # Just ahead of aiohttp's own timer, so that the call is known to have timed out, and not to be abandoned.
        self.timeout = min(limits) - AN_INSTANT if limits else None
        self._closing = False

    def write(self, data: Any) -> None:
        self.request = self.reader.feed(data)

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        pass

    def resume_reading(self) -> None:
        pass

    def is_closing(self) -> bool:
        return self._closing

    def close(self, error: OSError | None = None) -> None:
        if not self._closing:
            self._closing = True
            self.protocol._loop.call_soon(self.protocol.connection_lost, error)

    abort = close

    async def round_trip(self, request: Request) -> OSError | None:
        """Do to the protocol what the network would. Return the failure, if it is left to aiohttp to raise one."""
        try:
            reply = await self.router.send_async(request, self.timeout)
        except aiohttp.ClientError:
            raise
        except CANNOT_CONNECT as error:
            raise aiohttp.ClientConnectorError(self.key, error) from error
        except ConnectionError as error:
            self.close(None if isinstance(error, RemoteDisconnected) else error)
            return error
        except TimeoutError as error:
            if self.timeout is None:
                raise
            return error
        self.protocol.data_received(as_bytes(request, reply))
        if not reply.is_whole:
            self.protocol.cut_reply = dict(reply.headers)
            self.close()
        return None


def patches(_: object) -> list[Patch]:
    real_connect, real_start = aiohttp.TCPConnector._create_connection, aiohttp.ClientResponse.start

    async def connect(connector: Any, request: Any, traces: Any, timeout: aiohttp.ClientTimeout) -> Any:
        if not ((router := router_here()) and router.site_of(Request(request.method, str(request.url)))):
            return await real_connect(connector, request, traces, timeout)
        if "upgrade" in request.headers:
            router.refuse(f"The run opens a WebSocket to {request.url}, which the harness does not model.")
        request.proxy = None  # The production proxy need not exist where the tests run.
        protocol = connector._factory()
        protocol.connection_made(Wire(router, protocol, request, timeout))
        return protocol

    async def start(response: Any, connection: Any) -> Any:
        """The call is made here, on the saga's own task."""
        wire, failure = connection.transport, None
        if isinstance(wire, Wire):
            with response._timer:
                if response._continue:
                    response._continue.set_result(True)
                if response._writer:
                    await response._writer
                if wire.request:
                    failure = await wire.round_trip(wire.request)
        try:
            return await real_start(response, connection)
        except Exception as error:
            blame_if_behind(error, [failure])
            raise

    return [
        (aiohttp.TCPConnector, "_create_connection", connect),
        (aiohttp.ClientResponse, "start", start),
        blaming(aiohttp.ClientResponse, "raise_for_status"),
        *map(_blaming_reads, ("read", "readany", "readchunk", "readexactly", "readuntil")),
    ]


def _blaming_reads(name: str) -> Patch:
    real = getattr(aiohttp.StreamReader, name)

    async def read(reader: Any, *args: Any, **options: Any) -> Any:
        try:
            return await real(reader, *args, **options)
        except aiohttp.ClientPayloadError as error:
            blame_if_behind(error, [getattr(reader._protocol, "cut_reply", None)])
            raise

    return aiohttp.StreamReader, name, read
