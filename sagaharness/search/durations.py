"""Plans in which a fault lasts: outages that outlast a budget, and replies that outlast an expiry."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from time import perf_counter

from sagaharness.kernel.timers import SECOND
from sagaharness.model.fault import LONG_OUTAGE, MONTH, Fault, Plan, with_fault_at
from sagaharness.model.history import History
from sagaharness.search.runner import Runner

MINUTE, HOUR, DAY = 60, 3600, 86_400
ROUND = (
    *(1, 2, 5, 10, 15, 30),
    *(count * MINUTE for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 4, 6, 12)),
    *(count * DAY for count in (1, 2, 3, 7, 14)),
)
DELAYS = tuple(seconds + 1.0 for seconds in ROUND)
"""Each is just past a time after which things commonly expire."""


class LongOutages:
    """A thousand tries cost too much for each plan, so each retry loop is tested once for a budget."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._tries_needed: dict[Hashable, int | None] = {}
        self._seconds = 0.0

    def clock(self) -> float:
        """It stands still during those tests. They come early and only once, so they say nothing of a search's pace."""
        return perf_counter() - self._seconds

    def after(self, plan: Plan, history: History, frontier: int) -> Iterator[tuple[Plan, int]]:
        """For each outage of the plan that the saga outlasted, a longer one, if that could end another way."""
        for fault, (tick, stack) in history.outlasted.items():
            if tick > frontier:
                loop = fault.target, fault.does.caller, fault.form, stack
                if loop not in self._tries_needed:
                    began = perf_counter()
                    self._tries_needed[loop] = self._probe(plan, fault, history)
                    self._seconds += perf_counter() - began
                if tries := self._tries_needed[loop]:
                    yield with_fault_at(plan, plan.index(fault), replace(fault, times=tries, lasting=MONTH)), tick

    def _probe(self, plan: Plan, fault: Fault, short: History) -> int | None:
        """None if the saga comes through as before. Where only the time tells, the few tries are enough."""
        long = replace(fault, times=LONG_OUTAGE, lasting=MONTH)
        judgement = self.runner.run(with_fault_at(plan, plan.index(fault), long))
        came_through = judgement.history.by_name[fault.target][-1].fault != long
        if came_through and not judgement.violations and judgement.history.course(long) == short.course(fault):
            return None
        struck = sum(call.fault == long for call in judgement.history.calls)
        return LONG_OUTAGE if struck <= LONG_OUTAGE else fault.times


def before_deadline(fault: Fault, history: History, longest: float) -> float:
    """The longest that the fault can hold its reply before a timer that is no mere beat fires."""
    for wait in (wait for wait in history.waits if wait.fault == fault):
        alarms = [(at, delay.bit_length()) for tick, at, delay in history.alarms if wait.start < tick < wait.end]
        lengths = Counter(length for _, length in alarms)
        for at in (at for at, length in alarms if lengths[length] < 3):
            return min((at - wait.micros - 1000) / SECOND, longest)
    return longest
