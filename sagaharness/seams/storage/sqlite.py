"""sqlite3 itself is patched, so every connection is seen, whoever opened it and whenever."""

import asyncio
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from sagaharness.extend import (
    Call,
    DatabaseConnection,
    Guard,
    InjectedError,
    Override,
    Process,
    Question,
    Scheduler,
    Statement,
    Writer,
    in_runs,
    redirect,
    registry,
    replace,
    world_of,
)
from sagaharness.seams.storage.drivers import held_by
from sagaharness.seams.storage.sqlite_clock import follow_clock
from sagaharness.seams.storage.sqlite_tables import show_tables

OPENERS = ()
COMMIT_ON_EXIT = (sqlite3.Connection,)
LEGACY = -1
"""The value of `autocommit` under which `isolation_level` decides, as it always does before Python 3.12."""

_real_connection: dict[str, Any] = dict(vars(sqlite3.Connection))
_real_cursor: dict[str, Any] = dict(vars(sqlite3.Cursor))
COMMIT, ROLLBACK = Statement("commit"), Statement("rollback")
IN_MEMORY = Question(
    "One process of the saga wrote to a SQLite database in memory, and another then used it.",
    "A real one would be lost in a crash, and no two replicas would share it.",
    "If it stands for your real database, give it as store=. If not, open it in the saga's factory.",
)


class InjectedDatabaseError(InjectedError, sqlite3.OperationalError):
    """What SQLite raises if another process holds the lock for too long. The transaction stays open."""

    sqlite_errorcode, sqlite_errorname = sqlite3.SQLITE_BUSY, "SQLITE_BUSY"


def _locked(message: str) -> Exception:
    return InjectedDatabaseError(f"database is locked ({message})")


def failure(call: Call) -> Any:
    return _locked(f"{call.name} failed")


def connection_in(value: Any) -> Any:
    if isinstance(value, sqlite3.Cursor):
        return value.connection
    return value if isinstance(value, sqlite3.Connection) else None


def abandon(connection: sqlite3.Connection, scheduler: Scheduler) -> None:
    _watched(scheduler, connection).abandon()


def lend(connection: sqlite3.Connection, scheduler: Scheduler) -> None:
    _watched(scheduler, connection).used()


def around_step(connection: sqlite3.Connection, scheduler: Scheduler) -> AbstractContextManager[None]:
    return nullcontext()


class Connection(sqlite3.Connection):
    """One that was opened in a run."""

    if sys.version_info >= (3, 13):

        def __del__(self) -> None:
            """A crashed saga cannot close it, so that deserves no warning."""
            with suppress(sqlite3.ProgrammingError):
                self.close()


class Watched(DatabaseConnection):
    refusal = disconnection = staticmethod(_locked)

    def __init__(self, scheduler: Scheduler, connection: sqlite3.Connection) -> None:
        super().__init__(world_of(scheduler))
        self.connection = connection
        self.cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        self.began_by_savepoint = False
        self.patience = 0.0
        self._writer: Process | None = None
        """The process of the saga that last wrote through it."""
        self._is_remote = False
        self._take_over_waiting()
        self._has_runs_clock = False
        with suppress(sqlite3.Error):
            follow_clock(connection)
            self._has_runs_clock = True
        self._readers = Guard(scheduler).store_readers
        scheduler.on_close = (self._hand_back, *scheduler.on_close)

    @property
    def in_transaction(self) -> bool:
        with suppress(sqlite3.ProgrammingError):
            return self.connection.in_transaction
        return False

    def follows_run(self, clock: str) -> bool:
        return self._has_runs_clock

    def _directly(self, sql: str) -> Any:
        return _real_cursor["execute"](sqlite3.Cursor(self.connection), sql).fetchone()

    def _take_over_waiting(self) -> None:
        """SQLite would wait for a lock in real time, during which its holder cannot run."""
        with suppress(sqlite3.ProgrammingError):
            self.patience = self._directly("PRAGMA busy_timeout")[0] / 1000
            self._directly("PRAGMA busy_timeout = 0")

    def _hand_back(self) -> None:
        """The next run may use the same file, or the same connection."""
        if self.user or isinstance(self.connection, Connection):
            self.abandon()
        with suppress(sqlite3.ProgrammingError):
            self._directly(f"PRAGMA busy_timeout = {round(self.patience * 1000)}")

    def abandon(self) -> None:
        """It stays open, since it may be the store itself, which the next process is handed too."""
        # A query that was not read to its end holds a lock too.
        for cursor in list(self.cursors):
            with suppress(sqlite3.Error):
                cursor.fetchall()
        if was_open := self.in_transaction:
            self._directly("ROLLBACK")
            if _autocommit(self.connection) is False:
                self._directly("BEGIN")
        self.unit.ended(committed=not was_open)

    def execute(self, cursor: sqlite3.Cursor, method: str, sql: str, *parameters: Any) -> None:
        self.cursors.add(cursor)
        if self._readers is not None and (self.world.in_saga or self.world.in_store):
            with self.world.scheduler.outside():
                show_tables(self.connection, self._readers)
            self._readers = None
        statements = Statement.all_in(sql)
        self._note_user(statements)
        args = dict(zip(("sql", "parameters"), (sql, *parameters), strict=False))
        work = partial(_real_cursor[method], cursor, sql, *parameters)
        if method == "executescript" and self.in_transaction and _autocommit(self.connection) == LEGACY:
            self.end(COMMIT)
        try:
            self.run(self._as_meant(statements), args, work, is_script=method == "executescript")
        except InjectedDatabaseError:
            if method != "executescript" and statements[0].kind == "write":
                self._begin_implicitly()
            raise
        if statements and statements[0].kind == "setting" and "busy_timeout=" in sql.lower().replace(" ", ""):
            self._take_over_waiting()

    def _note_user(self, statements: Sequence[Statement]) -> None:
        process = self.world.scheduler.running
        if process.remote:
            self._is_remote = True
        elif self._writer is None:
            self._writer = process if any(statement.kind == "write" for statement in statements) else None
        elif self._writer is not process:
            self._writer = process
            if self._is_in_process_memory():
                self.world.history.ask(IN_MEMORY)

    def _is_in_process_memory(self) -> bool:
        """Unless a participant or the store has a part in it, and so says that it stands for one elsewhere."""
        has_file = self._directly("PRAGMA database_list")[2]
        return not (has_file or self._is_remote or any(held_by(self.world.participants.values())))

    def _as_meant(self, statements: Sequence[Statement]) -> Sequence[Statement]:
        """Outside a transaction a savepoint begins one, and its release is the commit."""
        if len(statements) == 1:
            kind, savepoint, *_ = statements[0]
            if not self.in_transaction:
                self.began_by_savepoint = kind == "savepoint"
            elif kind == "release" and self.began_by_savepoint and self.unit.depth_of(savepoint) == 0:
                return (COMMIT,)
        return statements

    def _begin_implicitly(self) -> None:
        """sqlite3 would have done so before the write that failed."""
        connection = self.connection
        if not self.in_transaction and _autocommit(connection) == LEGACY and connection.isolation_level is not None:
            self._directly("BEGIN")

    def end(self, statement: Statement) -> None:
        connection = self.connection
        work = partial(_real_connection[statement.kind], connection)
        if self.in_transaction and _autocommit(connection) is not True:
            self.run((statement,), {}, work)
        else:
            work()

    def run(
        self, statements: Sequence[Statement], args: dict[str, Any], work: Callable[[], Any], *, is_script: bool = False
    ) -> None:
        caller = self.world.scheduler.running
        carry_out = partial(
            self._carry_out, statements, work, Writer.current(), caller, 0 if is_script else self.patience
        )
        if (call := self.call_for(statements, args, carry_out)) is None:
            return carry_out()
        try:
            self.world.call(call)
        finally:
            if call.landed:
                call.work = None  # It holds the cursor, which may hold a lock.

    def _carry_out(
        self,
        statements: Sequence[Statement],
        work: Callable[[], Any],
        authors: Sequence[Writer],
        caller: Process,
        patience: float,
    ) -> None:
        if not self.in_transaction:
            self.unit.ended(committed=True)  # Setting `isolation_level` or `autocommit` commits without a word.
        succeeded = False
        try:
            _patiently(work, patience, caller)
            succeeded = True
            for statement in statements:
                self.unit.did(statement, authors)
        finally:
            if not self.in_transaction:
                self.unit.ended(committed=succeeded)
            if caller.dead:
                self.abandon()


def _autocommit(connection: sqlite3.Connection) -> Any:
    return getattr(connection, "autocommit", LEGACY)


def _patiently(attempt: Callable[[], Any], seconds: float, caller: Process) -> Any:
    pause = 0.001
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or seconds <= 0:
                raise
            time.sleep(min(pause, seconds))
            if caller.dead:
                raise
        seconds, pause = seconds - pause, pause * 2


def _watched(scheduler: Scheduler, connection: sqlite3.Connection) -> Watched:
    watched = Watched.behind(scheduler, connection)
    if not isinstance(watched, Watched):
        watched = Watched(scheduler, connection)
        watched.stands_for(connection)
    return watched


def _connect(scheduler: Scheduler, *args: Any, **options: Any) -> Any:
    factory = args[5] if len(args) > 5 else options.get("factory", sqlite3.Connection)
    connection = (Connection if factory is sqlite3.Connection else factory)(*args, **options)
    if isinstance(connection, sqlite3.Connection):
        lend(connection, scheduler)
    return connection


def _on_cursor(method: str, scheduler: Scheduler, cursor: sqlite3.Cursor, /, *args: Any, **options: Any) -> Any:
    if options or not args or not isinstance(args[0], str):
        return _real_cursor[method](cursor, *args, **options)  # Let it say what is wrong.
    if method == "executemany" and len(args) == 2:
        args = (args[0], list(args[1]))  # It may have to be tried again.
    _watched(scheduler, cursor.connection).execute(cursor, method, *args)
    return cursor


def _on_connection(method: str, scheduler: Scheduler, connection: sqlite3.Connection, /, *args: Any) -> Any:
    return _on_cursor(method, scheduler, _real_connection["cursor"](connection), *args)


def _end(statement: Statement, scheduler: Scheduler, connection: sqlite3.Connection) -> None:
    _watched(scheduler, connection).end(statement)


def _exit(scheduler: Scheduler, connection: sqlite3.Connection, kind: Any, *_: Any) -> bool:
    try:
        _end(COMMIT if kind is None else ROLLBACK, scheduler, connection)
    except sqlite3.Error:
        _end(ROLLBACK, scheduler, connection)
        raise
    return False


def _close(scheduler: Scheduler, connection: sqlite3.Connection) -> None:
    watched = Watched.behind(scheduler, connection)
    was_open = watched and watched.unit.pending and connection.in_transaction
    _real_connection["close"](connection)
    if watched:
        watched.unit.ended(committed=not was_open)


def _override(builtin: type, methods: dict[str, Callable[..., Any]]) -> Override:
    return Override(builtin, {name: in_runs(virtual, vars(builtin)[name]) for name, virtual in methods.items()})


_EXECUTES = ("execute", "executemany", "executescript")
registry.add(
    "A statement to SQLite is a call, waits for a lock in virtual time, and is rolled back if its process dies.",
    redirect(sqlite3.connect, _connect),
    _override(sqlite3.Cursor, {name: partial(_on_cursor, name) for name in _EXECUTES}),
    _override(
        sqlite3.Connection,
        {name: partial(_on_connection, name) for name in _EXECUTES}
        | {"commit": partial(_end, COMMIT), "rollback": partial(_end, ROLLBACK), "__exit__": _exit, "close": _close},
    ),
)


async def _in_callers_process(scheduler: Scheduler, connection: Any, work: Any, *args: Any, **options: Any) -> Any:
    if not (connection._running and connection._connection):
        raise ValueError("Connection closed")
    _watched(scheduler, connection._connection).stands_for(connection)
    return await asyncio.to_thread(work, *args, **options)


registry.when_imported(
    "aiosqlite",
    lambda aiosqlite: registry.add(
        "A connection's own thread may belong to another process than the one whose statement it runs.",
        replace(aiosqlite.Connection, "_execute", _in_callers_process),
    ),
)
