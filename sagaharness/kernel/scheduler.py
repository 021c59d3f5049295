"""Run the fibers and timers of any number of processes, one at a time, on one virtual clock."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import starmap
from typing import Any, NoReturn, Protocol, TypeVar

from greenlet import getcurrent, greenlet

from sagaharness.kernel import running_loop
from sagaharness.kernel.ctrl_c import uninterrupted, uninterrupted_between_calls
from sagaharness.kernel.killing import MOST_SWALLOWED, Killed, is_control_flow, kill_at_each_line
from sagaharness.kernel.policy import Policy, Runnable
from sagaharness.kernel.process import Process
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.timers import NEVER, SECOND, Job, Timer
from sagaharness.model.errors import SetupError

T = TypeVar("T")
Ready = tuple[Process, Any, tuple[Any, ...] | None]
"""A job and its arguments; or a parked fiber and None."""


class Observer(Protocol):
    """What the layer above hears of a run, and what it is asked."""

    def clock_moved(self) -> None: ...

    def timer_fires(self, timer: Timer) -> None: ...

    def uncaught(self, where: str, error: BaseException) -> None:
        """An exception ended a thread or a callback of a live process that is not remote."""

    def doubt(self, reason: str) -> None:
        """Something happened that the simulation cannot vouch for."""

    def progress(self) -> int:
        """A number that grows while the run gets anywhere."""

    def circumstances(self) -> str:
        """What is special about this run, for an error message."""


class FiberState(Protocol):
    """Something that Python keeps for each thread, and that each fiber must have to itself."""

    def put_away(self) -> Any: ...

    def take_back(self, saved: Any) -> None: ...


@dataclass(slots=True)
class JobQueue:
    """Work from the layer above. `job(item)` runs in `process` once no fiber can, if `is_open(item)`."""

    items: deque[Any]
    process: Process
    job: Job
    is_open: Callable[[Any], bool] | None = None
    urgent: bool = False
    """Whether it also comes before a `last` timer that is next. It always comes before other timers."""
    blocks: bool = True
    """If the job cannot block, it needs no fiber."""


class Scheduler:
    """A job that blocks keeps its fiber, and the next job gets another."""

    hub: greenlet
    policy: Policy | None = None

    def __init__(self, observer: Observer, *, seed: int, epoch: int, tracing: bool) -> None:
        self.observer, self.seed = observer, seed
        self.now, self.epoch = 0, epoch
        """Microseconds since the run began, and from 1970 to that beginning."""
        self.monotonic_start, self.clock_reads = 1000.0, 0
        self.drew = False
        """Whether anything has read the run's clock or its randomness."""
        self.queues: Sequence[JobQueue] = ()
        self.on_switch: Callable[[Process], None] | None = None
        """Told whose work is about to run."""
        self.on_close: Sequence[Callable[[], Any]] = ()
        """What the world does, sync or async, as the run ends."""
        self.tracing = tracing
        """Whether calls note their source line, which costs time and which only a report needs."""
        self.processes: list[Process] = []
        self.process: Process | None = None
        self.ready: deque[Ready] = deque()
        self.timers: list[tuple[int, bool, int, Timer]] = []
        self.parked: dict[greenlet, Process] = {}
        self.loops: list[Any] = []
        self.fiber_states: list[FiberState] = []
        self.locals: dict[Any, Any] = {}
        """What each patch keeps for the length of this run."""
        self.failure: BaseException | None = None
        """Raised from the harness's own method, where the code under test cannot catch it."""
        self.paused = self.closed = False
        self.thread = self.serial = self.kills_swallowed = 0

    @property
    def running(self) -> Process:
        assert self.process is not None
        return self.process

    def attach(self) -> None:
        """The calling code drives the run from now on, and each fiber comes back to it."""
        self.hub, self.thread = getcurrent(), real_thread.ident

    def local(self, make: Callable[[Scheduler], T]) -> T:
        """This run's own `make(scheduler)`, made on first use."""
        made: T = self.locals.get(make) or self.locals.setdefault(make, make(self))
        return made

    def monotonic(self) -> float:
        return self.monotonic_start + self.now / SECOND

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def new_process(self, context: Context, *, remote: bool = False) -> Process:
        self.processes.append(process := Process(context, remote))
        return process

    def spawn(self, process: Process, job: Job, *args: Any) -> None:
        self.ready.append((process, job, args))

    def freeze(self, process: Process) -> None:
        """Once its running fiber waits, none of its work runs until it is thawed. Its clock goes on."""
        process.backlog = []

    def thaw(self, process: Process) -> None:
        self.ready.extend(process.backlog or ())
        process.backlog = None

    # Time

    def call_later(self, delay: int, process: Process, job: Job, *args: Any, last: bool = False) -> Timer:
        """`job` must not block. With `last`, it comes after the other timers of its instant."""
        timer = Timer(self.now + delay, delay, last, process, job, args)
        if delay < NEVER:
            heappush(self.timers, (timer.when, last, self.next_serial(), timer))
        return timer

    def next_timer(self) -> Timer | None:
        timers = self.timers
        while timers:
            timer = timers[0][3]
            if not (timer.cancelled or timer.process.dead):
                return timer
            heappop(timers)
        return None

    def due_timer(self) -> Timer | None:
        timers = self.timers
        while timers and timers[0][0] <= self.now:
            timer = timers[0][3]
            if not (timer.cancelled or timer.process.dead):
                return timer
            heappop(timers)
        return None

    def due_timers(self) -> list[Timer]:
        due = []
        while self.due_timer():
            due.append(heappop(self.timers))
        for entry in due:
            heappush(self.timers, entry)
        return [entry[3] for entry in due]

    def move_to(self, when: int) -> None:
        if when > self.now:
            self.now = when
            self.observer.clock_moved()

    def fire(self, timer: Timer) -> None:
        self.observer.timer_fires(timer)
        timer.cancelled = True
        timer.job(*timer.args)

    # What runs next

    def settle(self) -> None:
        """Do all that needs no time to pass."""
        if self.ready or (self.timers and self.due_timer()) or self._has_queued():
            self._run(choosing=True)

    def drain(self) -> None:
        """Run the fibers in turn until each waits. Queues and timers stand still, so nothing is chosen."""
        self._run(choosing=False)

    def perform(self, process: Process, job: Job, args: tuple[Any, ...]) -> None:
        """Run one job, and what it starts, while all other work stands still."""
        ready, paused = self.ready, self.paused
        self.ready, self.paused = deque([(process, job, args)]), False
        try:
            self.drain()
        finally:
            self.ready, self.paused = ready, paused

    def _has_queued(self) -> bool:
        for queue in self.queues:  # noqa: SIM110  # `any` takes three times as long.
            if queue.items:
                return True
        return False

    def _choose(self) -> Ready | None:
        """The one place that decides the order of work."""
        choice: tuple[Process, Any, Any, int] | None
        while not self.paused:
            if self.policy:
                runnable = list(starmap(Runnable, self._runnable()))
                choice = runnable[self.policy.pick(runnable)] if runnable[1:] else next(iter(runnable), None)
            elif self.ready:
                return self.ready.popleft()
            elif not self.timers or self._has_queued():
                choice = next(self._runnable(), None)
            elif timer := self.due_timer():
                self.fire(timer)
                continue
            else:
                break
            if choice is None:
                break
            process, work, queue, position = choice
            if queue is self.timers:
                self.fire(work)
            elif queue is self.ready:
                chosen: Ready = self.ready[position]
                del self.ready[position]
                return chosen
            else:
                del queue.items[position]
                if queue.blocks:
                    return process, queue.job, (work,)
                queue.job(work)
        return None

    def _runnable(self) -> Iterator[tuple[Process, Any, Any, int]]:
        """All that can run now, in the default order. An event loop is one fiber, as asyncio fixes its order."""
        for position, (process, work, _) in enumerate(self.ready):
            if not process.dead:
                yield process, work, self.ready, position
        timer = first = self.due_timer() if self.timers else None
        for queue in self.queues:
            if first and first.last and not queue.urgent:
                yield first.process, first, self.timers, 0
                first = None
            if queue.items:
                for position, item in enumerate(queue.items):
                    if queue.is_open and not queue.is_open(item):
                        break
                    yield queue.process, item, queue, position
        if first:
            yield first.process, first, self.timers, 0
        if timer:
            yield from ((each.process, each, self.timers, 0) for each in self.due_timers()[1:])

    def _run(self, *, choosing: bool) -> None:
        # The collector would run strangers' finalizers and callbacks on a fiber, where their waits count as the run's.
        # On CPython 3.11 it does so in mid-allocation, and one that then reads the clock can corrupt this object.
        collects, idle = gc.isenabled(), real_thread.idle_fibers
        try:
            gc.disable()
            while not self.paused:
                if self.ready and not (choosing and self.policy):
                    process, job, args = self.ready.popleft()  # What `_choose` would say, sooner.
                elif choosing and (chosen := self._choose()):
                    process, job, args = chosen
                else:
                    break
                if process.dead:
                    continue
                if process.backlog is not None:
                    process.backlog.append((process, job, args))
                    continue
                if self.on_switch:
                    self.on_switch(process)
                if args is None:
                    self.process = process
                    job.switch()
                else:
                    fiber = idle.pop() if idle else _new_fiber()
                    fiber.gr_context = process.context.copy()
                    self.process = process
                    fiber.switch(self, job, args)
                self.process = None
                if self.failure:
                    raise self.failure
        finally:
            if collects:
                gc.enable()

    # From a fiber

    @uninterrupted
    def park(self) -> None:
        """Leave the current fiber until something puts it in `ready`."""
        if self.closed:
            self.refuse()
        fiber, loop = getcurrent(), running_loop.leave()
        self.parked[fiber] = self.running
        saved = [(state, state.put_away()) for state in self.fiber_states] if self.fiber_states else ()
        try:
            self.hub.switch()
        finally:
            del self.parked[fiber]
            running_loop.rejoin(loop)
            for state, value in saved:
                state.take_back(value)

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Do something real: no guard applies, and a sleep or a wait takes real time and blocks the whole run."""
        process, self.process = self.process, None
        try:
            yield
        finally:
            self.process = process

    def pause(self) -> None:
        """Do nothing more until `paused` is cleared."""
        self.paused = True
        self.ready.appendleft((self.running, getcurrent(), None))
        self.park()

    def halt(self) -> NoReturn:
        """Stop the current fiber where it stands: no `except` or `finally` runs while the run lasts."""
        while True:
            self.park()

    def abort(self, failure: BaseException) -> NoReturn:
        """End the run with an error that no `except` inside it can hide."""
        if self.process is None:
            raise failure
        self.failure = self.failure or failure
        self.halt()

    def refuse(self) -> NoReturn:
        """Answer a call from a run that is over."""
        self.kills_swallowed += 1
        if self.kills_swallowed > MOST_SWALLOWED and self.process is not None:
            kill_at_each_line()
        raise Killed

    def uncaught(self, process: Process, where: str, error: BaseException) -> None:
        if is_control_flow(error):
            self.failure = self.failure or error
        elif not (process.dead or process.remote or self.closed):
            self.observer.uncaught(where, error)

    def discard(self) -> None:
        """Cut the cycles of a closed run, so that it is freed at once and not by the collector, which costs more."""
        self.queues = self.on_close = ()
        self.on_switch = None
        for kept in self.timers, self.loops, self.fiber_states, self.locals:
            kept.clear()
        for process in self.processes:
            process.failed.clear()
            process.locals.clear()


@uninterrupted_between_calls
def _work() -> None:
    """The life of a fiber. Fibers are reused, since starting one costs as much as several calls."""
    fiber, idle = getcurrent(), real_thread.idle_fibers
    hub = fiber.parent
    while True:
        assert hub is not None
        scheduler, job, args = hub.switch()
        try:
            job(*args)
        except Killed as killed:
            killed.__traceback__ = None  # A frame that raised it again holds it, which makes a cycle.
        except SystemExit:
            scheduler.failure = SetupError(
                "A factory, a state function or an invariant called sys.exit. Make it return."
            )
        except BaseException as failure:
            scheduler.failure = scheduler.failure or failure
        for state in scheduler.fiber_states:
            state.put_away()
        hub = scheduler.hub
        fiber.gr_context = scheduler = job = args = state = None
        if len(idle) >= 32:
            fiber.parent = hub
            return
        idle.append(fiber)


@uninterrupted_between_calls
def _start_each(fiber: greenlet) -> None:
    while True:
        fiber = fiber.switch()


def _new_fiber() -> greenlet:
    """A greenlet begins with the recursion depth of the one that starts it, so the same one starts them all."""
    fiber = greenlet(_work)
    starter = real_thread.starter = real_thread.starter or greenlet(_start_each)
    starter.switch(fiber)
    return fiber


class _Active:
    """Not an attribute of `Scheduler`: each change to a class makes Python forget how to reach its instances fast."""

    def __init__(self) -> None:
        self.scheduler: Scheduler | None = None


active = _Active()
"""Holds the scheduler of the run that is entered."""


def current() -> Scheduler | None:
    """The scheduler whose fiber is running this code, if any."""
    scheduler = active.scheduler
    if scheduler is not None and scheduler.process is not None and scheduler.thread == real_thread.ident:
        return scheduler
    return None
