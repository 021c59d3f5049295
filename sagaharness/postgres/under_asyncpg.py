"""asyncpg. Its protocol is given a transport that leads to a wire."""

import asyncio
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import ref

from asyncpg import PostgresError, connect_utils, protocol

from sagaharness.extend import Scheduler, registry, replace
from sagaharness.postgres.server import Server, server_for
from sagaharness.postgres.wire import Wire

_cause: ContextVar[Exception | None] = ContextVar("cause", default=None)
_real_connect, _real_cancel, _real_error = (
    connect_utils._connect_addr,
    connect_utils._cancel,
    PostgresError.new.__func__,
)


class Transport(asyncio.Transport):
    def __init__(self, server: Server, password: str | None, client: Any, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.client, self.loop = client, loop
        self.serving: asyncio.Task[None] | None = None
        self.is_lost = False
        self.connection: Callable[[], Any] = lambda: None
        self.wire = Wire(server, password, self._hang_up)

    def write(self, data: Any) -> None:
        self.wire.requests.feed(bytes(data))
        if self.serving is None and not self.is_lost:
            self.serving = self.loop.create_task(self._serve())

    async def _serve(self) -> None:
        wire = self.wire
        while wire.requests.complete and not wire.is_closed:
            await wire.serve_async()
            if wire.for_client and not self.is_lost:
                data, wire.for_client = bytes(wire.for_client), bytearray()
                _cause.set(wire.cause)
                wire.cause = None
                self.client.data_received(data)
        self.serving = None
        if wire.is_closed:
            self.close()

    def close(self) -> None:
        self.wire.close()
        if not self.is_lost:
            self.is_lost = True
            self.loop.call_soon(self.client.connection_lost, self.wire.cause)

    abort = close

    def _hang_up(self) -> None:
        self.is_lost = True
        if connection := self.connection():
            connection._aborted = True  # A crashed saga cannot close it, so that deserves no warning.

    def is_closing(self) -> bool:
        return self.is_lost

    def pause_reading(self) -> None:
        """An answer arrives whole, so there is nothing to hold back."""

    resume_reading = pause_reading


def _server_at(address: Any, params: Any) -> Server | None:
    host, port = (os.path.dirname(address), address.rpartition(".")[2]) if isinstance(address, str) else address
    return server_for(host, int(port), params.database)


async def _connect(scheduler: Scheduler, *, addr: Any, loop: Any, params: Any, **options: Any) -> Any:
    server = _server_at(addr, params)
    if server is None:
        return await _real_connect(addr=addr, loop=loop, params=params, **options)
    password = params.password() if callable(params.password) else params.password
    password = await password if asyncio.iscoroutine(password) else password
    connected = loop.create_future()
    client = protocol.Protocol(addr, connected, params, options["record_class"], loop)
    transport = Transport(server, password, client, loop)
    client.connection_made(transport)
    await connected
    connection = options["connection_class"](client, transport, loop, addr, options["config"], params)
    client.set_connection(connection)
    transport.connection = ref(connection)
    transport.wire.stands_for(connection)
    return connection


async def _cancel(scheduler: Scheduler, *, addr: Any, params: Any, backend_pid: int, **options: Any) -> None:
    server = _server_at(addr, params)
    if server is None:
        await _real_cancel(addr=addr, params=params, backend_pid=backend_pid, **options)
        return
    for wire in [each for each in server.wires if each.pid == backend_pid]:
        wire.cancel()


def _error(cls: type, *args: Any, **options: Any) -> Any:
    error = _real_error(cls, *args, **options)
    if cause := _cause.get():
        error.__cause__ = cause
    return error


registry.add(
    "A connection of asyncpg's to the store leads to the run's copy of it, by way of a wire.",
    replace(connect_utils, "_connect_addr", _connect),
    replace(connect_utils, "_cancel", _cancel),
    (PostgresError, "new", classmethod(_error)),
)
