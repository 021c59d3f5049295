"""SQLAlchemy. Its statements are seen in the driver below it; this is for what it keeps in memory."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CoroutineType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, Transaction, event, exc, inspect, orm, pool, util

from sagaharness.extend import (
    Call,
    DatabaseConnection,
    InjectedError,
    Scheduler,
    Unit,
    Writer,
    current,
    is_control_flow,
    registry,
    replace,
    resolve,
    world_of,
)
from sagaharness.seams.storage.unseen import ask_about_driver

CONNECTIONS = (orm.Session, Connection)
OPENERS = ("begin", "begin_nested")
COMMIT_ON_EXIT = (Transaction, orm.SessionTransaction)
SEEN_DRIVERS = ("pysqlite", "aiosqlite", "psycopg", "asyncpg")
IN_MEMORY_POOLS = (pool.StaticPool, pool.SingletonThreadPool)
_real_flush, _real_begin = orm.Session.flush, Connection._begin_impl


class InjectedDatabaseError(exc.OperationalError, InjectedError):
    """An injected failure that `except SQLAlchemyError` catches."""


def failure(call: Call) -> Any:
    """For a method that stands in front of SQLAlchemy. Only running it shows what state a failure leaves behind."""
    assert call.fault is not None
    plain = InjectedDatabaseError(None, None, InjectedError(f"{call.name} failed"))
    if call.endpoint.step or call.fault.after is not None:
        return plain
    function, args, kwargs = call.work
    try:
        with DatabaseConnection.refusing():
            value = function(*args, **kwargs)
            if type(value) is CoroutineType and call.endpoint.instant:  # type: ignore[attr-defined]
                value.close()  # It awaits nothing, so it never reaches the database.
                return plain
            return resolve(value)
    except Exception as error:
        if is_control_flow(error):
            raise
        return error


def connection_in(value: Any) -> Any:
    if isinstance(value, orm.scoped_session):
        return value()
    if isinstance(value, orm.SessionTransaction):
        return value.session
    if isinstance(value, Transaction):
        return value.connection
    synchronous = getattr(value, "sync_session", None) or getattr(value, "sync_connection", value)
    return synchronous if isinstance(synchronous, CONNECTIONS) else None


def abandon(connection: orm.Session | Connection, scheduler: Scheduler) -> None:
    if any(each.dialect.is_async for each in _connections_under(connection)):
        _forget(connection, scheduler)
    else:
        connection.rollback()


def lend(connection: orm.Session | Connection, scheduler: Scheduler) -> None:
    if not scheduler.running.remote:
        _memory(scheduler).transacting.add(connection)


# What a step leaves in a session, to be flushed later


@contextmanager
def around_step(session: orm.Session | Connection, scheduler: Scheduler) -> Iterator[None]:
    if not isinstance(session, orm.Session):
        yield
        return
    before = _changes(session)
    yield
    if _changes(session) - before:
        scheduler.local(_backlogs).setdefault(session, Unit(world_of(scheduler))).wrote(Writer.current())


def _changes(session: orm.Session) -> set[Hashable]:
    states = map(inspect, session.dirty)
    edits = {(id(state), name, id(state.dict.get(name))) for state in states for name in state.committed_state}
    return {*edits, *(("new", id(each)) for each in session.new), *(("gone", id(each)) for each in session.deleted)}


def _backlogs(scheduler: Scheduler) -> WeakKeyDictionary[orm.Session, Unit]:
    return WeakKeyDictionary()


def _flush(scheduler: Scheduler, session: orm.Session, *args: Any, **options: Any) -> None:
    backlog = scheduler.local(_backlogs).pop(session, None)
    if backlog is None:
        return _real_flush(session, *args, **options)
    try:
        with Writer.acting(*backlog.pending):
            _real_flush(session, *args, **options)
    finally:
        backlog.ended(committed=False)  # What was written now stands or falls with the connection's transaction.


def _drop_backlog(scheduler: Scheduler, session: orm.Session) -> None:
    if backlog := scheduler.local(_backlogs).pop(session, None):
        backlog.ended(committed=False)


@event.listens_for(orm.Session, "after_transaction_end")
def _transaction_ended(session: orm.Session, transaction: orm.SessionTransaction) -> None:
    if (scheduler := current()) and (transaction.nested or not transaction.parent):
        _drop_backlog(scheduler, session)


# What a process takes with it


class Memory:
    """What one process of the saga holds of SQLAlchemy's, although the objects may be older and outlive it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.pools: dict[pool.Pool, pool.Pool] = {}
        self.checked_out: WeakSet[Any] = WeakSet()
        self.transacting: WeakSet[orm.Session | Connection] = WeakSet()
        scheduler.running.on_death[id(self)] = self.forget
        scheduler.on_close = (*scheduler.on_close, self.forget)

    def forget(self) -> None:
        for holder in list(self.transacting):
            _forget(holder, self.scheduler)
        for connection in self.checked_out:
            _disown(connection)
        for kept in self.pools, self.checked_out, self.transacting:
            kept.clear()


def _forget(holder: orm.Session | Connection, scheduler: Scheduler) -> None:
    """Leave it as if new. It may have stopped in mid-commit, where it would refuse to be closed."""
    for connection in _connections_under(holder):
        pooled: Any = connection._dbapi_connection
        if pooled and pooled.is_valid:
            if seen := DatabaseConnection.behind(scheduler, pooled.driver_connection):
                seen.abandon()
            _disown(pooled)
    holder._transaction = holder._nested_transaction = holder._trans_context_manager = None
    if isinstance(holder, orm.Session):
        _drop_backlog(scheduler, holder)
        holder._flushing = holder._warn_on_events = False
        holder.expunge_all()


def _connections_under(holder: orm.Session | Connection) -> list[Connection]:
    if isinstance(holder, Connection):
        return [holder] if holder._transaction else []
    transaction = holder.get_transaction()
    return [connection for connection, *_ in transaction._connections.values()] if transaction else []


def _disown(pooled: Any) -> None:
    """Else the collector would roll back whatever transaction the connection is in by then."""
    if record := pooled._connection_record:
        record.fairy_ref = None


def _memory(scheduler: Scheduler) -> Memory:
    held = scheduler.running.locals
    memory: Memory = held.get(Memory) or held.setdefault(Memory, Memory(scheduler))
    return memory


def _check_out(scheduler: Scheduler, engine: Engine) -> Any:
    source, is_sagas = engine.pool, not scheduler.running.remote
    if engine.driver.removesuffix("_async") not in SEEN_DRIVERS:
        ask_about_driver(scheduler, engine.driver)
    # An in-memory database lives in its pool. A connection to a server lasts no longer than its run.
    is_shared = engine.name == "sqlite" and (not is_sagas or isinstance(source, IN_MEMORY_POOLS))
    if not is_shared:
        pools = _memory(scheduler).pools
        source = pools.get(source) or pools.setdefault(source, source.recreate())
    with DatabaseConnection.unfaulted():
        connection = source.connect()
    if is_sagas:
        _memory(scheduler).checked_out.add(connection)
    return connection


def _note_transaction(holder: orm.Session | Connection, *_: Any) -> None:
    if scheduler := current():
        lend(holder, scheduler)


def _begin(scheduler: Scheduler, connection: Connection, transaction: Any) -> None:
    lend(connection, scheduler)
    _real_begin(connection, transaction)


def _is_exit(scheduler: Scheduler, error: BaseException) -> bool:
    """Unwinding a finished run must not make SQLAlchemy discard a connection, and with it a database in memory."""
    return not (isinstance(error, Exception) or scheduler.closed)


event.listen(orm.Session, "after_transaction_create", _note_transaction)
registry.add(
    "Each process has its own pools of SQLAlchemy's, and a crash takes them and its sessions' state.",
    replace(Engine, "raw_connection", _check_out),
    replace(Connection, "_begin_impl", _begin),
    replace(orm.Session, "flush", _flush),
    replace(util, "is_exit_exception", _is_exit),
)
