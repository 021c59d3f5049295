"""The server as one run has it: a copy of the database, and the connections to that."""

from functools import partial
from typing import Protocol

from sagaharness.extend import Guard, World, current_world
from sagaharness.postgres.copies import Snapshot, release, reserve

SILENCE = 2
"""The real milliseconds after which the server is asked whether a statement waits for a lock."""


class Client(Protocol):
    pid: int
    blockers: frozenset[int]

    @property
    def is_busy(self) -> bool: ...
    def receive(self, milliseconds: int | None) -> bool: ...
    def blocked_by(self, blockers: frozenset[int]) -> None: ...
    def cancel(self) -> None: ...
    def abandon(self) -> None: ...


class Server:
    def __init__(self, world: World, snapshot: Snapshot) -> None:
        self.world, self.source = world, snapshot.source
        self.wires: list[Client] = []
        self.may_have_new_schema = False
        with world.scheduler.outside():
            self.copy = reserve(snapshot)
        self.set_clock(0)
        host, port = self.source.address, self.source.port
        is_path = host.startswith("/")
        guard = Guard(world.scheduler)
        guard.vouch_for(f"{host}/.s.PGSQL.{port}" if is_path else host, None if is_path else port)
        if (readers := guard.store_readers) is not None:
            readers[Server] = partial(self.copy.tables, snapshot)
        world.outside.locals[Server] = self
        world.on_close(self._close)

    def set_clock(self, began: int) -> None:
        """For a statement that is sent now, in a transaction that `began` at that time of the run."""
        scheduler = self.world.scheduler
        with scheduler.outside():
            self.copy.set_clock(scheduler.epoch + began, scheduler.epoch + scheduler.now)

    def settle(self) -> None:
        """Wait until each statement is done or waits for a lock. So no two ever race in real time."""
        while busy := [wire for wire in self.wires if wire.is_busy]:
            if not any(wire.receive(SILENCE) for wire in busy) and all(map(self._is_blocked, busy)):
                return

    def _is_blocked(self, wire: Client) -> bool:
        with self.world.scheduler.outside():
            [(pids,)] = self.copy.query(f"SELECT pg_blocking_pids({wire.pid})")
        if blockers := frozenset(pids).intersection(each.pid for each in self.wires):
            wire.blocked_by(blockers)
        return bool(blockers)

    def is_deadlocked(self, pid: int) -> bool:
        waits = {wire.pid: wire.blockers for wire in self.wires if wire.is_busy}
        reached = set(waits[pid])
        for _ in waits:
            reached = reached.union(*(waits.get(each, ()) for each in reached))
        return pid in reached

    def cancel(self, pid: int) -> None:
        with self.world.scheduler.outside():
            self.copy.query(f"SELECT pg_cancel_backend({pid})")

    def _close(self) -> None:
        while self.wires:
            wire = next((each for each in self.wires if each.is_busy), self.wires[0])
            wire.cancel()
            wire.abandon()
        with self.world.scheduler.outside():
            release(self.copy, self.may_have_new_schema)


def server_for(host: str, port: int, database: str) -> Server | None:
    """That of the current run, if its store is this database."""
    world = current_world()
    server: Server | None = world.outside.locals.get(Server) if world else None
    if world and world.scheduler.closed:
        world.scheduler.refuse()  # Dead code is being unwound, and the copy may be another run's by now.
    is_store = server and server.source.is_at(host, port) and database in (server.source.database, server.copy.name)
    return server if is_store else None
