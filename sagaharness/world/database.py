"""Make calls of the statements that the saga sends to a database, whichever library it sends them through."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from sagaharness.kernel.process import Process
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.source import calling_line
from sagaharness.model.call import Call
from sagaharness.model.errors import InjectedError
from sagaharness.model.finding import Question
from sagaharness.world.route import Route
from sagaharness.world.routes import STORE
from sagaharness.world.sql import Statement
from sagaharness.world.transactions import Unit, holding
from sagaharness.world.world import World

CALL_NAMES = {method: f"{STORE}.{method}" for method in ("execute", "commit")}

_unfaulted = ContextVar("unfaulted", default=False)
_refused = ContextVar("refused", default=False)


@dataclass(eq=False, kw_only=True)
class StatementRoute(Route):
    kind: type["DatabaseConnection"]
    hides_answer: bool = True

    def failure(self, call: Call) -> Exception:
        return self.kind.refusal(f"{self.name} failed")

    def timeout(self, call: Call) -> Exception:
        return self.kind.disconnection(f"{self.name} got no answer")


@cache
def _route(kind: Any, name: str, can_lose_reply: bool) -> StatementRoute:
    return StatementRoute(name=name, participant=STORE, role="store", kind=kind, can_lose_reply=can_lose_reply)


class DatabaseConnection:
    """A real connection, for the length of one run. Each driver has a subclass."""

    is_to_server = False
    """Whether a write can take effect and still report failure."""

    def __init__(self, world: World) -> None:
        self.world, self.unit = world, Unit(world)
        self.user: Process | None = None
        """The process of the saga that last used it."""
        self._instance: int | None = None
        world.lends_handles = True

    def stands_for(self, handle: object) -> None:
        """From now on, `behind` finds it by this object of the driver's."""
        self.world.scheduler.local(_connections)[id(handle)] = self

    @staticmethod
    def behind(scheduler: Scheduler, handle: object) -> "DatabaseConnection | None":
        return scheduler.local(_connections).get(id(handle))

    @staticmethod
    def unfaulted() -> AbstractContextManager[None]:
        """The statements in the block are no calls. What a library asks as it connects, it may ask in one run only."""
        return holding(_unfaulted, True)

    @staticmethod
    def refusing() -> AbstractContextManager[None]:
        """Have the database refuse each statement in the block."""
        return holding(_refused, True)

    @staticmethod
    def refusal(message: str) -> Exception:
        """An injected error, of a statement that did nothing."""
        return InjectedError(message)

    @staticmethod
    def disconnection(message: str) -> Exception:
        """An injected error that leaves open whether the statement did anything."""
        return InjectedError(message)

    @property
    def in_transaction(self) -> bool:
        raise NotImplementedError

    def abandon(self) -> None:
        """Do what the database does when its client dies."""
        raise NotImplementedError

    def call_for(self, statements: Sequence[Statement], args: dict[str, Any], work: Callable[[], Any]) -> Call | None:
        """The call that does this work. With None it is no call, and is simply to be done."""
        self.used()
        kinds = {statement.kind for statement in statements}
        if _unfaulted.get() or kinds.isdisjoint(("read", "write", "commit")):
            return None
        name = CALL_NAMES["commit" if kinds == {"commit"} else "execute"]
        if _refused.get():
            raise self.refusal(f"{name} failed")
        for statement in statements:
            if statement.clocks:
                self._reads_clock(statement.clocks)
        if not self.world.in_saga or name in self.world.recipe.routes.named:
            return None
        kind: Any = type(self)
        route = _route(kind, name, self.is_to_server and kinds != {"read"})
        return Call(route, {} if kinds == {"commit"} else args, (work, (), {}))

    def used(self) -> None:
        """If the running process is the saga's, the connection now falls with it."""
        process, instance = self.world.scheduler.running, self.world.instances.entered
        if process.remote or (process is self.user and instance == self._instance):
            return
        if self.in_transaction and self._is_rival(process, instance):
            seen = "Two replicas or racing instances use one connection to the database, and so share a transaction."
            why = "Real ones would each have their own, and not see each other's uncommitted rows."
            fix = (
                "Give as store= what each opens its own through: a file's path, an engine, or Postgres(dsn, connect=)."
            )
            self.world.history.ask(Question(seen, why, fix))
        self.user, self._instance = process, instance
        process.on_death[id(self)] = partial(self._user_died, process)

    def _is_rival(self, process: Process, instance: int | None) -> bool:
        if process is not self.user:
            return self.user is not None and not self.user.dead
        # Instances do share one object, and all that it holds, on a replica or after it has recovered them.
        history = self.world.history
        are_apart = not (self.world.recipe.replicas or history.restarts or None in (instance, self._instance))
        return are_apart and any(delivery.group for delivery in history.deliveries)

    def _user_died(self, process: Process) -> None:
        if self.user is process:
            self.abandon()

    def follows_run(self, clock: str) -> bool:
        """Whether this way to read the database's clock, one of a statement's `clocks`, gives the run's time."""
        return False

    def _reads_clock(self, clocks: frozenset[str]) -> None:
        scheduler = self.world.scheduler
        scheduler.clock_reads, scheduler.drew = scheduler.clock_reads + 1, True
        if all(map(self.follows_run, clocks)):
            return
        seen = f"A statement at {calling_line()} reads the database's own clock, as {min(clocks).lower()}."
        why = "That does not follow the run's clock, so nothing would expire when it should."
        self.world.history.ask(Question(seen, why, "Pass the time as a parameter: datetime.now(UTC)."))


def _connections(scheduler: Scheduler) -> dict[int, DatabaseConnection]:
    return {}
