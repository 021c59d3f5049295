"""One run, as a seam or a host sees it."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextvars import copy_context
from datetime import datetime
from types import CoroutineType
from typing import Any, NamedTuple, Protocol, cast

from sagaharness.intercept.network import Allowed
from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler, active, current
from sagaharness.kernel.unwinding import is_suspended
from sagaharness.model.call import Call, moment
from sagaharness.model.graph import Graph
from sagaharness.model.history import History, Origin
from sagaharness.world.cluster import Cluster
from sagaharness.world.exchange import Exchange
from sagaharness.world.host import Host
from sagaharness.world.idle import IdleTime
from sagaharness.world.inbox import Inbox
from sagaharness.world.injector import Injector
from sagaharness.world.instances import Correlate
from sagaharness.world.livelock import LivelockDetector
from sagaharness.world.route import Route
from sagaharness.world.routes import STORE, Routes
from sagaharness.world.services import Services
from sagaharness.world.wait_points import WaitPoints


class Recipe(Protocol):
    """What a run needs to know of the user's saga."""

    graph: Graph | None
    routes: Routes
    seed: int
    origin: datetime
    unix_micros: int
    allowed: Allowed
    replicas: int | None
    max_beats: int | None
    correlate: Correlate | None

    def hosts(self, world: World) -> list[Host]: ...

    def assemble(self, world: World) -> None:
        """Build the participants, and fill in the world's `participants`, `provided` and patches."""

    def command_call(self, command: Any, world: World) -> Call: ...


class PerProcess(NamedTuple):
    """Something of which each process of the saga is handed its own, such as a connection."""

    make: Callable[[], Any]
    """Called in that process as it boots. It may be async."""


class World(ABC):
    def __init__(self, recipe: Recipe, scheduler: Scheduler) -> None:
        self.recipe, self.scheduler, self.history = recipe, scheduler, History()
        self.outside = scheduler.new_process(copy_context(), remote=True)
        """The process of the participants, and of all else that a crash of the saga leaves alone."""
        self.injector = Injector(scheduler, self.history, self.outside)
        self.cluster, self.services = Cluster(self.injector, recipe.correlate), Services(self.injector)
        self.livelock = LivelockDetector(scheduler, self.history)
        self.idle = IdleTime(self.injector, self.services.fakes, recipe.max_beats)
        self.exchange = Exchange(self.cluster, self.services, self.livelock, recipe.origin)
        self.wait_points = WaitPoints(self.cluster, self.exchange.waiting)
        self.states, self.instances, self.injected = (
            self.services.states,
            self.exchange.instances,
            self.exchange.injected,
        )
        self.participants = self.services.fakes
        """The fakes themselves."""
        self.provided: dict[str, Any] = {}
        """What the saga is handed in their place."""
        self.escaped: BaseException | None = None
        """What a handler raised while the test was stepping."""
        self.lends_handles = False
        self.on_bypass: Callable[[str], None] | None = None
        """Told a participant's name just before it is used with no call."""
        self.building: str | None = None
        """The participant whose factory is running."""
        self._inboxes: dict[str, Inbox] = {}

    @property
    def now(self) -> datetime:
        return moment(self.recipe.origin, self.scheduler.now)

    @property
    def host(self) -> Host:
        """The one whose code is running, or else the first."""
        return self.cluster.by_process.get(self.scheduler.process) or self.cluster.hosts[0]

    @property
    def in_saga(self) -> bool:
        """Whether the running code is the saga's, and not a participant's or the test's."""
        return self.scheduler.process in self.cluster.by_process

    @property
    def in_sagas_work(self) -> bool:
        """Not in its factory, which may be the test's own code, setting the fakes up."""
        return self.in_saga and self.host.is_up and not self.host.is_building

    @property
    def in_flight(self) -> int:
        """How many calls have reached their participants, which are still at work on them."""
        return self.services.in_flight

    @property
    def in_store(self) -> bool:
        """Whether the store's own code is at work: it is being built, or carrying out a call."""
        if self.building:
            return self.building == STORE
        calls = self.history.calls if self.in_flight else ()
        return any(call.endpoint.role == "store" and call.in_flight for call in calls)

    @property
    def is_stepped(self) -> bool:
        """Whether a test is making the moves by hand."""
        return not self.exchange.automatic

    # For seams

    @abstractmethod
    def patch(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute for as long as this run is entered."""

    def on_close(self, job: Callable[[], Any]) -> None:
        """Have this done, sync or async, as the run ends. The last to be added is the first to be done."""
        self.scheduler.on_close = (job, *self.scheduler.on_close)

    def route(self, name: str, kind: type[Route] = Route, **options: Any) -> Route:
        """The route of the calls named `participant.operation`. It is made once, and kept for all runs."""
        return self.recipe.routes.get(kind, name, **options)

    def call(self, call: Call) -> Any:
        """Make a call that blocks its caller. Return or raise what the participant, or a fault, makes of it."""
        host = self.cluster.by_process.get(self.scheduler.process)
        if host is None or self.scheduler.thread != real_thread.ident:
            return self._stray(call, self.call)
        return self.exchange.call(call, host)

    async def call_async(self, call: Call) -> Any:
        host = self.cluster.by_process.get(self.scheduler.process)
        if host is None or self.scheduler.thread != real_thread.ident:
            value = self._stray(call, self.call)
            return await value if type(value) is CoroutineType else value
        return await self.exchange.call_async(call, host)

    def publish(self, command: Any) -> None:
        """Send a command. Its reply comes back as an event."""
        if self.cluster.hosts:  # A run that was discarded has none.
            self._publish(self.recipe.command_call(command, self))

    def _publish(self, call: Call) -> None:
        host = self.cluster.by_process.get(self.scheduler.process)
        if host is None or self.scheduler.thread != real_thread.ident:
            self._stray(call, self._publish)
        else:
            self.exchange.publish(call, host)

    def time_out(self, call: Call) -> None:
        """End the caller's wait with what its route's `timeout` gives. The call may still land."""
        self.exchange.time_out(call)

    def roll_back(self, lost: set[Call]) -> None:
        """Record that these steps no longer stand."""
        if lost and not self.scheduler.closed:
            self.history.roll_back(lost)
            self.states.stale = True

    def _stray(self, call: Call, send: Callable[[Call], Any]) -> Any:
        """A call from the test, a fake or dead code: carry it out, or `send` it again from inside the run."""
        scheduler = self.scheduler
        if scheduler.closed and (scheduler.process is not None or is_suspended(scheduler)):
            scheduler.refuse()
        if scheduler.process is None and active.scheduler is not scheduler and not scheduler.closed:
            return self.as_saga(lambda: send(call))
        function, args, kwargs = call.work or cast(Route, call.endpoint).stub_work(call)
        if scheduler.thread != real_thread.ident and not scheduler.closed:
            self.history.doubt(
                f"{call.name} was called from a raw thread that was started before the run, which the harness cannot "
                "order. Use a ThreadPoolExecutor, asyncio.to_thread or threading.Timer."
            )
        if scheduler.thread != real_thread.ident or scheduler.process is None:
            return function(*args, **kwargs)
        # One fake calls another, or an invariant asks the saga something.
        self.states.stale = True
        value = function(*args, **kwargs)
        return resolve(value) if call.endpoint.is_command else value

    @abstractmethod
    def as_saga(self, job: Callable[[], Any]) -> Any:
        """Do what the test, by calling the saga's own method, has made the saga do."""

    # For hosts

    def provide(self) -> dict[str, Any]:
        """By name, what the saga is handed in the process that is booting."""
        return {
            name: resolve(each.make()) if type(each) is PerProcess else each for name, each in self.provided.items()
        }

    def inbox(self, name: str | None = None) -> Inbox:
        """A queue that outlives each process. All hosts share the one of a name; with no name, it is a new one."""
        name = name or f"#{len(self._inboxes)}"
        if name not in self._inboxes:
            self._inboxes[name] = Inbox(self.injector)
        return self._inboxes[name]

    def deliver(self, event: Any, origin: Origin, call: Call | None = None, instance: int | None = None) -> None:
        """Send the saga an event, which may be the reply to `call`, or come from a timer that `instance` set."""
        self.cluster.deliver(event, origin, call, instance)

    def restart(self, host: Host) -> None:
        """Replace a process that has ended by itself, as a supervisor would."""
        self.cluster.restart(host, crashed=False)

    def note_wait(self, instance: int, main: asyncio.Task[Any] | None, tasks: Collection[asyncio.Task[Any]]) -> None:
        """The instance's code has run until all of it waits, so a search can cancel it here. The tasks say where."""
        self.wait_points.look(instance, main, tasks)

    def is_injected(self, error: BaseException, *, loosely: bool = False) -> bool:
        """Whether it is, or wraps, a fault's exception. `loosely`, it is enough that it was raised in handling one."""
        return id(error) in self.injected or any(id(part) in self.injected for part in _chain(error, loosely=loosely))

    def escalates(self, error: BaseException, names: Collection[str] = ()) -> bool:
        """Whether this exception out of the saga is the graph's escalation. If so, the history now has it.

        `names` are those of the classes that it stands for, where a runtime has serialized exceptions.
        """
        kind = self.recipe.graph and self.recipe.graph.escalation_error
        if kind and (kind.__name__ in names or any(isinstance(part, kind) for part in _chain(error, loosely=False))):
            self.history.tick += 1
            self.history.escalations.append((self.history.tick, self.instances.current))
            return True
        return False


def current_world() -> World | None:
    """The run whose code is running now, if any. A patch is felt by the whole process, and must ask."""
    scheduler = current()
    return world_of(scheduler) if scheduler else None


def world_of(scheduler: Scheduler) -> World:
    return cast(World, scheduler.observer)


def _chain(error: BaseException, *, loosely: bool) -> Iterator[BaseException]:
    """The error and those that it wraps; `loosely`, also those during whose handling it was raised."""
    todo, seen = [error], set()
    while todo:
        if id(error := todo.pop()) not in seen:
            seen.add(id(error))
            yield error
            todo += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
            todo += filter(None, [error.__cause__, error.__context__ if loosely else None])
