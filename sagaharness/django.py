"""Django's ORM as the store, on SQLite or PostgreSQL."""

import os
import shutil
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import Any
from weakref import finalize

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.utils import ConnectionHandler, load_backend

from sagaharness.extend import (
    DatabaseConnection,
    Scheduler,
    SetupError,
    SqlStore,
    World,
    current_world,
    registry,
    replace,
    suggestion,
    world_of,
)

__all__ = ["Database"]


class Database(SqlStore[Any]):
    """Each run works on its own copy of the database `alias`, with the rows that the test saw at the start."""

    hands_over = True
    bounds = ("a database that accepts each connection and each ROLLBACK",)

    def __init__(self, alias: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__()
        self.alias = alias

    def take_snapshot(self) -> Any:
        if self.alias not in connections:
            raise SetupError(f"DATABASES has no {self.alias!r}. {suggestion(str(self.alias), connections)}")
        wrapper = connections[self.alias]
        if wrapper.vendor == "sqlite":
            return _read_sqlite(wrapper)
        if wrapper.vendor == "postgresql" and wrapper.Database.__name__ == "psycopg":
            return _read_postgres(wrapper)
        raise SetupError(
            f"The database {self.alias!r} is reached through {wrapper.Database.__name__}, which is not modelled. "
            "Test on SQLite, or on PostgreSQL with psycopg 3 installed."
        )

    def prepare(self, world: World) -> None:
        super().prepare(world)
        world.outside.locals[Copy] = Copy(world, self.alias, self.snapshot_for(world))

    def build(self) -> "Copy":
        world = current_world()
        assert world is not None
        copy: Copy = world.outside.locals[Copy]
        return copy

    def connect(self, world: World, name: str, fake: Any) -> str:
        return self.alias


def _read_sqlite(wrapper: Any) -> bytes:
    """Through the test's own connection, which alone sees what the test has not committed."""
    wrapper.ensure_connection()
    [(pages,)] = wrapper.connection.execute("PRAGMA page_count")
    return bytes(wrapper.connection.serialize()) if pages else b""


def _read_postgres(wrapper: Any) -> Any:
    from psycopg import pq
    from psycopg.conninfo import make_conninfo

    from sagaharness.postgres.copies import take_snapshot

    def query(sql: str) -> list[Any]:
        with wrapper.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    options = {name: value for name, value in wrapper.get_connection_params().items() if name in known}
    snapshot = take_snapshot(make_conninfo(**options), query)
    if wrapper.get_autocommit():
        wrapper.close()  # A database that no one is connected to can be copied with no help from pg_dump.
    return snapshot


class Copy:
    """The database of one run. Inside `with run.participants["store"]:`, the test's queries go to it too."""

    def __init__(self, world: World, alias: str, snapshot: Any) -> None:
        self.alias = alias
        self._replaced: list[Any] = []
        with world.scheduler.outside():
            settings = connections[alias].settings_dict
            place = self._make_file(snapshot) if isinstance(snapshot, bytes) else _reserve_database(world, snapshot)
        # A pool's threads would be of no use: each process has its own connection.
        options = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
        self._settings = settings | place | {"OPTIONS": options}

    def _make_file(self, content: bytes) -> dict[str, Any]:
        folder = tempfile.mkdtemp(prefix="sagaharness-")
        finalize(self, _remove, folder, os.getpid())
        Path(folder, "db").write_bytes(content)
        return {"NAME": str(Path(folder, "db"))}

    def new_wrapper(self) -> Any:
        wrapper = load_backend(self._settings["ENGINE"]).DatabaseWrapper(self._settings, self.alias)
        wrapper.belongs_to_run = True
        wrapper.connect = partial(_connect, wrapper)
        return wrapper

    def __enter__(self) -> None:
        if current_world() is None:
            self._replaced.append(connections[self.alias])
            connections[self.alias] = self.new_wrapper()

    def __exit__(self, *_: object) -> None:
        if current_world() is None:
            connections[self.alias].close()
            connections[self.alias] = self._replaced.pop()


def _reserve_database(world: World, snapshot: Any) -> dict[str, Any]:
    from sagaharness.postgres.server import Server

    return {"NAME": Server(world, snapshot).copy.name, "HOST": snapshot.source.host, "PORT": snapshot.source.port}


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _connect(wrapper: Any) -> None:
    with DatabaseConnection.unfaulted():
        type(wrapper).connect(wrapper)
    if wrapper.vendor == "sqlite":
        wrapper.connection.execute("PRAGMA synchronous = OFF")
        if world := current_world():
            world.on_close(wrapper.connection.close)


def _wrapper_for(scheduler: Scheduler, handler: Any, alias: str, real: Any = ConnectionHandler.__getitem__) -> Any:
    """As in production, each thread and each request has its own, with its transaction and `on_commit` hooks."""
    world = world_of(scheduler)
    copy = world.outside.locals.get(Copy)
    if copy is None or handler is not connections or alias != copy.alias:
        return real(handler, alias)
    held = scheduler.running.locals
    key = Copy, threading.get_ident(), world.instances.entered if world.in_saga else None
    return held.get(key) or held.setdefault(key, copy.new_wrapper())


registry.add(
    "In a run whose store is Django's, the ORM works on the run's copy of the database.",
    replace(ConnectionHandler, "__getitem__", _wrapper_for),
)
