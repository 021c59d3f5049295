from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from sagaharness.extend import PerProcess, SetupError, SqlStore, World, current_world, registry
from sagaharness.postgres.copies import Snapshot, take_snapshot
from sagaharness.postgres.server import Server

import_module("sagaharness.postgres.under_psycopg")
registry.when_imported("asyncpg", lambda _: import_module("sagaharness.postgres.under_asyncpg"))


class Postgres(SqlStore[Snapshot]):
    """Each run works on its own copy of the database at `dsn`, with the rows that it had when the harness began.

    Each process of the saga is handed `connect(dsn)`, such as a connection, a pool or an engine; or else `dsn` itself.
    """

    hands_over = True
    bounds = ("a database that accepts each connection and each ROLLBACK",)

    def __init__(self, dsn: str, connect: Callable[[str], Any] | None = None) -> None:
        super().__init__()
        try:
            conninfo_to_dict(dsn)
        except (psycopg.Error, TypeError, AttributeError):
            # Its text is left out, since it may hold a password.
            raise SetupError('Postgres needs an address that libpq reads: "postgresql://user@host/name".') from None
        if connect is not None and not callable(connect):
            raise SetupError("connect must open something for each process: Postgres(dsn, connect=psycopg.connect).")
        self.dsn, self._connect = dsn, connect

    def take_snapshot(self) -> Snapshot:
        return take_snapshot(self.dsn)

    def prepare(self, world: World) -> None:
        super().prepare(world)
        Server(world, self.snapshot_for(world))

    def build(self) -> str:
        """The address of the run's copy."""
        world = current_world()
        assert world is not None
        server: Server = world.outside.locals[Server]
        return server.copy.dsn

    def connect(self, world: World, name: str, fake: Any) -> Any:
        return PerProcess(partial(self._connect, self.dsn)) if self._connect else self.dsn
