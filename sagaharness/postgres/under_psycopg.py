"""psycopg, sync and async. libpq connects to a socket of ours, which leads to a wire."""

import asyncio
import os
import socket
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from select import POLLIN
from tempfile import TemporaryDirectory
from typing import Any
from weakref import ref

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.waiting import Ready, Wait

from sagaharness.extend import Scheduler, SetupError, current, registry, replace
from sagaharness.postgres.server import Server, server_for
from sagaharness.postgres.wire import NOT_MODELLED, Wire, ready

PASSED_ON = ("user", "dbname", "options", "client_encoding", "application_name", "fallback_application_name")


class Tap:
    """Takes the place of one connection's `wait`, and carries its bytes to the wire and back."""

    def __init__(self, server: Server, options: dict[str, Any]) -> None:
        self.wire = Wire(server, options.get("password"), self._hang_up)
        self._connection: Callable[[], Any] = lambda: None
        passed_on = {name: value for name, value in options.items() if name in PASSED_ON}
        # No other user of the machine can reach a socket in a temporary folder.
        with server.world.scheduler.outside(), TemporaryDirectory() as folder:
            self._dial(folder, passed_on)
        self._end.setblocking(False)
        self._descriptor = self._pgconn.socket

    def _dial(self, folder: str, options: dict[str, Any]) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/.s.PGSQL.5432")
            listener.listen()
            conninfo = make_conninfo(**options, host=folder, hostaddr="", port=5432)
            self._pgconn: Any = pq.PGconn.connect_start(conninfo.encode())
            if self._pgconn.status == pq.ConnStatus.BAD:
                raise self._refusal()
            self._end = listener.accept()[0]

    def _refusal(self) -> psycopg.Error:
        return psycopg.OperationalError(f"connection failed: {self._pgconn.error_message.decode(errors='replace')}")

    def open(self, cls: type) -> Any:
        while (progress := self._pgconn.connect_poll()) != pq.PollingStatus.OK:
            if progress == pq.PollingStatus.FAILED:
                self._dropped()
                raise self._refusal()
            self._take_from_client()
            self.wire.serve()
            self._give_to_client()
        self._pgconn.nonblocking = 1
        connection, self._pgconn = cls(self._pgconn), None
        connection._tap, connection.cancel = self, self.wire.cancel
        connection.wait = self.wait_async if isinstance(connection, psycopg.AsyncConnection) else self.wait
        self._connection = ref(connection, self._dropped)
        self.wire.stands_for(connection)
        return connection

    def _dropped(self, _: object = None) -> None:
        self._end.close()
        self.wire.close()

    def _hang_up(self) -> None:
        if connection := self._connection():
            connection._closed = True
            connection.pgconn.finish()
        self._end.close()

    def wait(self, generator: Any, *_: Any, **__: Any) -> Any:
        steps = self._drive(generator)
        try:
            while True:
                next(steps)
                self.wire.serve()
        except StopIteration as done:
            return done.value

    async def wait_async(self, generator: Any, *_: Any, **__: Any) -> Any:
        steps = self._drive(generator)
        try:
            while True:
                next(steps)
                await self._serve_async(steps)
        except StopIteration as done:
            return done.value

    async def _serve_async(self, steps: Generator[None, None, Any]) -> None:
        serving = asyncio.ensure_future(self.wire.serve_async())
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            # As psycopg does: cancel the statement, and read its answer, so that the connection can be used again.
            self.wire.cancel()
            await serving
            with suppress(psycopg.Error):
                for _ in steps:
                    await self.wire.serve_async()
            raise

    def _drive(self, generator: Any) -> Generator[None, None, Any]:
        """Run one of psycopg's generators. It yields when the wire has a request to serve."""
        wire = self.wire
        try:
            wanted = next(generator)
            while True:
                self._take_from_client()
                if wire.requests.complete and not wire.is_closed:
                    yield
                self._give_to_client()
                if wanted == Wait.R and not ready(self._descriptor, POLLIN, 0):
                    unasked = "A wait for what the server sends unasked, as in notifies(), is not modelled."
                    wire.world.scheduler.abort(SetupError(f"{unasked} {NOT_MODELLED['LISTEN']}"))
                wanted = generator.send(Ready(wanted))
        except StopIteration as done:
            return done.value
        except psycopg.Error as error:
            if wire.cause:
                error.__cause__, wire.cause = wire.cause, None
            raise

    def _take_from_client(self) -> None:
        with suppress(OSError):
            while data := os.read(self._end.fileno(), 1 << 16):
                self.wire.requests.feed(data)

    def _give_to_client(self) -> None:
        waiting = self.wire.for_client
        if waiting:
            with suppress(BlockingIOError):
                del waiting[: os.write(self._end.fileno(), waiting)]
        elif self.wire.is_closed:
            self._end.close()


def _server_of(options: dict[str, Any]) -> Server | None:
    host = options.get("host") or options.get("hostaddr") or os.environ.get("PGHOST", "")
    port = str(options.get("port") or os.environ.get("PGPORT") or 5432)
    database = options.get("dbname") or os.environ.get("PGDATABASE") or options.get("user") or os.environ.get("PGUSER")
    return server_for(host, int(port), database or "") if port.isdigit() else None


def _located(conninfo: str, options: dict[str, Any]) -> dict[str, Any]:
    """With the server's number, which saves the look-up of its name."""
    server = _server_of(conninfo_to_dict(conninfo, **options))
    if server is None:
        return options
    source = server.source
    return options | {"host": source.host} | ({} if source.address.startswith("/") else {"hostaddr": source.address})


def _open(cls: type, conninfo: str) -> Any:
    """A connection to the run's copy, if this is the way to the store."""
    options = conninfo_to_dict(conninfo)
    server = _server_of(options)
    return Tap(server, options).open(cls) if server else None


def _params(real: Any, cls: type, conninfo: str, **options: Any) -> Any:
    return real(cls, conninfo, **(_located(conninfo, options) if current() else options))


def _attempt(real: Any, cls: type, conninfo: str, **options: Any) -> Any:
    return _open(cls, conninfo) or real(cls, conninfo, **options)


async def _attempt_async(real: Any, cls: type, conninfo: str, **options: Any) -> Any:
    return _open(cls, conninfo) or await real(cls, conninfo, **options)


def _attempt_in_steps(real: Any, cls: type, conninfo: str = "", **options: Any) -> Any:
    """Earlier versions connect by a generator."""
    return _open(cls, conninfo) or (yield from real(cls, conninfo, **options))


def _around(cls: type, name: str, wrapper: Any) -> tuple[type, str, Any]:
    return cls, name, classmethod(partial(wrapper, getattr(cls, name).__func__))


def _closed(connection: Any) -> None:
    if connection.closed and (tap := getattr(connection, "_tap", None)):
        tap._dropped()


def _close(scheduler: Scheduler, connection: Any, real: Any = psycopg.Connection.close) -> None:
    real(connection)
    _closed(connection)


async def _close_async(scheduler: Scheduler, connection: Any, real: Any = psycopg.AsyncConnection.close) -> None:
    await real(connection)
    _closed(connection)


for _class, _attempting, _closing in (
    (psycopg.Connection, _attempt, _close),
    (psycopg.AsyncConnection, _attempt_async, _close_async),
):
    _is_recent = hasattr(_class, "_connect_attempt")
    registry.add(
        "A connection to the store leads to the run's copy of it, by way of a wire that makes calls of its statements.",
        _around(_class, "_get_connection_params", _params),
        _around(_class, *(("_connect_attempt", _attempting) if _is_recent else ("_connect_gen", _attempt_in_steps))),
        replace(_class, "close", _closing),
    )
