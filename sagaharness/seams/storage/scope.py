"""An object through which the saga may hold a transaction open, and what its end or the saga's does to that."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import partial
from types import CoroutineType
from typing import Any

from sagaharness.extend import STORE, Call, Guard, Routes, World, is_async, shape_of
from sagaharness.seams.storage.drivers import connections_in, driver_of
from sagaharness.seams.storage.journal import Journal

STATEMENTS = frozenset(
    {"execute", "executemany", "executescript", "exec_driver_sql", "scalar", "scalars", "get", "get_one", "merge"}
    | {"flush", "refresh", "commit"}
)
"""The methods of a database library that go to the database and may fail."""


def is_transaction(value: Any) -> bool:
    """Whether it has `commit()` and `rollback()`. With arguments they would mean something else."""
    if not (hasattr(type(value), "commit") and hasattr(type(value), "rollback")):
        return False
    return all(callable(method) and not shape_of(method).required for method in (value.commit, value.rollback))


def block_bound(owner: str) -> str:
    return f"no failure of a with block or a rollback on {owner}"


def then(value: Any, follow_up: Callable[[], None]) -> Any:
    """Do something after a method that has returned `value`: now, or once that has been awaited."""
    if type(value) is CoroutineType:
        return _then_async(value, follow_up)
    follow_up()
    return value


async def _then_async(coroutine: Coroutine[Any, Any, Any], follow_up: Callable[[], None]) -> Any:
    value = await coroutine
    follow_up()
    return value


@dataclass
class Block:
    """An open `with` block."""

    exit_method: Callable[..., Any]
    is_transaction: bool | None
    """What the user or a database library says, if either does."""
    has_connection: bool
    """Whether it stands for a connection, which ends with its process."""
    before: int
    entered: int
    """The journal's snapshots from either side of its entry."""


class Scope:
    is_unsettled = False
    """Whether it has been used since it was last committed or rolled back."""
    _before_entry = 0

    def __init__(
        self, target: Any, path: str, routes: Routes, world: World, parent: Scope | None, made_by: str | None
    ) -> None:
        self.target, self.path, self.routes, self.world, self.parent = target, path, routes, world, parent
        self.owner, self.made_by = path.partition(".")[0], made_by
        self.driver, self.is_store = driver_of(target), self.owner == STORE
        self.holds_database = bool(self.driver or routes.drivers.get(self.owner))
        # A graph may have `rollback` as an ordinary undo.
        self.has_rollback = is_transaction(target) and f"{path}.rollback" not in routes.named
        self.journal: Journal = parent.journal if parent else Journal(self.owner, target, world)
        self.journal.offers_rollback |= self.has_rollback
        self.blocks: list[Block] = []

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def is_local(self, method: str) -> bool:
        """Whether the method is no call: one that cannot sensibly fail, or that never leaves the process."""
        return method not in STATEMENTS if self.driver else self.has_rollback and method in ("rollback", "close")

    def run_locally(self, method: str, work: Callable[[], Any]) -> Any:
        self.used()
        if self.has_rollback and self.is_local(method):
            self._spare()
        return self._roll_back(work) if method == "rollback" and self.has_rollback else work()

    def _spare(self) -> None:
        """What is done here is no call. On a real database, the statements that it leads to are."""
        if not self.holds_database:
            Guard(self.world.scheduler).assume(block_bound(self.owner))

    def used(self) -> None:
        on_death = self.world.host.process.on_death
        for scope in reversed(list(self.lineage())):
            scope.is_unsettled = True
            on_death.setdefault(id(scope), scope._abandon)

    def committed(self) -> None:
        self.is_unsettled = False
        targets = [id(scope.target) for scope in self.lineage()]
        for write in self.journal.writes:
            write.committed |= id(write.through[0]) in targets or id(self.target) in map(id, write.through)

    def _roll_back(self, work: Callable[[], Any]) -> Any:
        self.is_unsettled = False
        return self._observed(work, partial(self.journal.rolled_back, self.target))

    def _observed(self, work: Callable[[], Any], judge: Callable[[], None]) -> Any:
        """Do the work between two snapshots of the fake."""

        def look_again() -> None:
            self.journal.look()
            judge()

        self.journal.look()
        return then(work(), look_again)

    # `with` blocks

    @property
    def _opener(self) -> str:
        return self.made_by or "__enter__"

    @property
    def _block_name(self) -> str:
        return f"the with block of {self.owner}.{self._opener}"

    @property
    def _is_lock(self) -> bool:
        """Whether it has the protocol of `threading.Lock`."""
        return bool(self.parent) and all(hasattr(type(self.target), name) for name in ("acquire", "release"))

    def entering(self) -> None:
        self._spare()
        if not self._is_lock:
            self._before_entry = self.journal.look()

    def enter(self, value: Any, exit_method: Callable[..., Any]) -> None:
        self.used()
        if self._is_lock:
            return
        declared = self.routes.transactions.get(self.owner)
        says = self._commits_on_exit() or (None if declared is None else self._opener in declared)
        self.blocks.append(
            Block(exit_method, says, self._has_connection(value), self._before_entry, self.journal.look())
        )
        self.journal.open_blocks += 1

    def _has_connection(self, value: Any) -> bool:
        fake, maker = self.journal.fake, self.parent
        is_database = maker and (maker.driver or (maker.has_rollback and hasattr(type(maker.target), "cursor")))
        if self.driver or self.has_rollback or is_database:
            return True
        # A connection that the participant keeps is not the block's own.
        is_opened = any(each not in connections_in([fake]) for each in connections_in([value]))
        return is_opened or (value is not fake and is_transaction(value))

    def leave(self, exit_method: Callable[..., Any], error: tuple[Any, ...]) -> Any:
        if error[0] is None and self._commits_on_exit():
            return self._commit_by(exit_method)
        return self._exit(exit_method, *error)

    def _commits_on_exit(self) -> bool:
        driver = self.driver or (self.parent and self.parent.driver)
        return bool(driver and (self.made_by in driver.OPENERS or isinstance(self.target, driver.COMMIT_ON_EXIT)))

    def _commit_by(self, exit_method: Callable[..., Any]) -> Any:
        """The commit at the end of a `with` block is a call like any other."""
        route = self.routes.method(self.path, "commit", exit_method)
        call = Call(route, {}, (self._exit, (exit_method, None, None, None), {}))
        if is_async(exit_method):
            return self._commit_async(call, exit_method)
        open_blocks = len(self.blocks)
        try:
            return self.world.call(call)
        except Exception as error:
            if len(self.blocks) == open_blocks:
                self._exit(exit_method, type(error), error, None)
            raise

    async def _commit_async(self, call: Call, exit_method: Callable[..., Any]) -> Any:
        open_blocks = len(self.blocks)
        try:
            return await self.world.call_async(call)
        except Exception as error:
            if len(self.blocks) == open_blocks:
                await self._exit(exit_method, type(error), error, None)
            raise

    def _exit(self, exit_method: Callable[..., Any], *error: Any) -> Any:
        self.is_unsettled = False
        return self._end_block(partial(exit_method, *error), failed=error[0] is not None)

    def _end_block(self, work: Callable[[], Any], *, failed: bool) -> Any:
        if not self.blocks:
            return work()
        block, journal = self.blocks.pop(), self.journal
        journal.open_blocks -= 1
        if not journal.writes_since(block.entered):
            return work()
        judge = partial(journal.block_ended, self._block_name, block.entered)
        return self._observed(work, partial(judge, failed=failed, is_transaction=block.is_transaction))

    # The saga's death

    def _abandon(self) -> Any:
        """A database rolls back the transaction of a client that has died. The result may need to be awaited."""
        world = self.world
        world.states.stale = True
        if self.blocks:
            return self._abandon_block(self.blocks[-1])
        # A remote service's own connection does not care that the saga died, unless the saga is who commits it.
        if not (self.is_store or hasattr(type(self.target), "commit")) or self._is_mid_call():
            return None
        connections = connections_in([self.target])
        for driver, connection in connections:
            driver.abandon(connection, world.scheduler)
        if connections or not (self.has_rollback and self.is_unsettled):
            return None
        return self._roll_back(self.target.rollback)

    def _abandon_block(self, block: Block) -> Any:
        """A dead process runs no `__exit__`. It is run here only to stand in for the database's rollback."""
        death = ConnectionError("the saga's process died")
        roll_back = partial(self._exit, block.exit_method, ConnectionError, death, None)
        if block.is_transaction or block.has_connection:
            return roll_back()
        journal = self.journal
        ask = partial(journal.ask_about, self._block_name, f"The saga crashed in {self._block_name}.")
        is_open = block.is_transaction is None and (
            self.is_store or (self.parent and journal.writes_since(block.entered))
        )
        # Where the participant has a rollback of its own, that does the work, and leaves any lock held.
        is_covered = self.holds_database or any(scope.has_rollback for scope in self.lineage())
        at_death = journal.look()
        written = journal.changes(block.entered, at_death)
        if is_covered or not (is_open and written):
            if is_open and journal.changes(block.before, block.entered):
                ask()
            block.is_transaction = None if is_open and not is_covered else False
            return self._end_block(lambda: None, failed=True)

        def ask_unless_rolled_back() -> None:
            undone = journal.changes(at_death, journal.look())
            if undone.isdisjoint(written) and (undone or self.is_store):
                ask()

        return then(roll_back(), ask_unless_rolled_back)

    def _is_mid_call(self) -> bool:
        """A call that was sent still lands, and must not be cut in half."""
        calls = self.world.history.calls if self.world.in_flight else ()
        return any(call.endpoint.participant == self.owner and not (call.landed or call.fault) for call in calls)
