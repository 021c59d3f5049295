"""The process's clocks and `sleep`, on the run's time."""

import datetime
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from sagaharness.intercept.native import Redirection
from sagaharness.intercept.registry import redirect, registry
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler, active, current
from sagaharness.kernel.source import owner_of
from sagaharness.kernel.timers import SECOND
from sagaharness.kernel.waiting import Waiter
from sagaharness.model.errors import SetupError

POLLING = 10_000
"""Readings of the clock, with no call or wait between them, after which code is taken to be waiting for it to move."""
READS_PER_NAP = 100
FIRST_NAP, LONGEST_NAP, NAP_GROWTH = 0.001, 3600.0, 1.05
WALL_CLOCKS = "time", "time_ns", "gmtime", "localtime", "strftime", "clock_gettime", "clock_gettime_ns"


def _sleep(scheduler: Scheduler, seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    Waiter(scheduler).wait(seconds)


def read_clock(scheduler: Scheduler) -> int:
    """Every reading by a fiber comes through here. Time passes, ever faster, for a loop that does nothing else."""
    progress, scheduler.drew = scheduler.observer.progress, True
    scheduler.clock_reads += 1
    moment, reads = scheduler.locals.get(read_clock, (None, 0))
    reads = reads + 1 if moment == (scheduler.now, progress()) else 1
    if reads >= POLLING and not reads % READS_PER_NAP:
        naps = min((reads - POLLING) // READS_PER_NAP, 1000)
        _sleep(scheduler, min(FIRST_NAP * NAP_GROWTH**naps, LONGEST_NAP))
    scheduler.locals[read_clock] = (scheduler.now, progress()), reads
    return scheduler.now


def _monotonic(scheduler: Scheduler) -> float:
    read_clock(scheduler)
    return scheduler.monotonic()


def _perf_counter(per_second: int, real: Callable[[], Any]) -> Callable[[], Any]:
    """Code may time real work by it, or keep a budget, so it counts both the real time and the run's."""

    def counter() -> Any:
        if (scheduler := current()) is None:
            return real()
        scheduler.clock_reads += owner_of(sys._getframe(1).f_code.co_filename) == "user"
        return (spent := real()) + type(spent)(scheduler.now * per_second / SECOND)

    return counter


class WallClock:
    """`time.time`, `datetime.now` and their kin, for all of which time-machine asks its traveller's `time_ns`.

    That method is not documented, so it is checked on first use. `move_to` would not do: a run must hear of each
    reading, also through `default_factory=datetime.now`, and other threads must keep the real clock.
    """

    @cached_property
    def _travel(self) -> Any:
        import time_machine  # Late, since it imports pytest.

        self._real_ns = time_machine.escape_hatch.time.time_ns
        with (travel := time_machine.travel(0, tick=False)) as traveller:
            vars(traveller)["time_ns"] = lambda: 1
            if time.time_ns.__module__ == "time" and time.time_ns() != 1:
                raise SetupError("This version of time-machine cannot follow a run. Install time-machine 3.6.")
        return travel

    def start(self) -> None:
        if datetime.datetime.__module__.startswith("freezegun"):
            raise SetupError(
                "freezegun is active, and would hide the run's own clock from the saga. Take freeze_time off this "
                "test, and give the date to the harness: SagaHarness(..., now=datetime(2030, 1, 1))."
            )
        self._travel.start().time_ns = self._time_ns

    def stop(self) -> None:
        self._travel.stop()

    def _time_ns(self) -> int:
        scheduler = active.scheduler
        if scheduler is None or scheduler.thread != real_thread.ident:
            # Another thread that set itself a deadline by the run's clock might wait years for it.
            return self._real_ns()
        return (scheduler.epoch + (read_clock(scheduler) if scheduler.process else scheduler.now)) * 1000


registry.add(
    "Time is virtual, and a sleep blocks one fiber.",
    redirect(time.sleep, _sleep),
    redirect(time.monotonic, _monotonic),
    Redirection(time.perf_counter, partial(_perf_counter, 1)),
    Redirection(time.perf_counter_ns, partial(_perf_counter, 10**9)),
    redirect(
        time.monotonic_ns, lambda scheduler: int(scheduler.monotonic_start * 10**9) + read_clock(scheduler) * 1000
    ),
)
registry.add(
    "time-machine changes the hash of these functions, so that a dict that is keyed by one would miss.",
    *(Redirection(getattr(time, name), lambda real: real) for name in WALL_CLOCKS if hasattr(time, name)),
)
