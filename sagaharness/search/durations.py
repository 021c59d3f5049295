"""Plans in which a fault lasts: outages that outlast a budget, and replies that outlast an expiry."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

from sagaharness.kernel.timers import SECOND
from sagaharness.model.arguments import item_of, request_of
from sagaharness.model.fault import LONG_OUTAGE, MONTH, Fault, Plan, with_fault_at
from sagaharness.model.history import History
from sagaharness.search.budget import Budget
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
TIMEOUT = MINUTE + 1.0
"""How long a client is taken to wait for a reply that never comes."""


class Probe(NamedTuple):
    """What came of a long outage."""

    differs: bool = False
    """Whether the run ended otherwise than after a short one."""
    tries: int = 0
    is_one_request: bool = False


class LongOutages:
    """A thousand tries cost too much for each plan, so a retry loop is tested once for a budget.

    A month costs only a few more tries, so it is tested in each setting.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._probes: dict[Hashable, Probe] = {}
        self._send_one_request: set[Hashable] = set()
        """The loops that have no budget, and whose thousandth try does no more by landing than the first."""
        self._seconds = 0.0

    def clock(self) -> float:
        """It stands still during those tests. Most come early, so they say nothing of a search's pace."""
        return perf_counter() - self._seconds

    def after(self, plan: Plan, history: History, frontier: int, budget: Budget) -> Iterator[tuple[Plan, int]]:
        """For each outage of the plan that the saga outlasted, a longer one, if that could end another way."""
        for fault, (tick, stack) in history.outlasted.items():
            budget.check_time()
            if tick > frontier and (tries := self._tries(plan, fault, history, stack)):
                yield with_fault_at(plan, plan.index(fault), replace(fault, times=tries, lasting=MONTH)), tick

    def _tries(self, plan: Plan, fault: Fault, short: History, stack: str) -> int | None:
        """None if the saga comes through as before. Where only the time tells, the few tries are enough."""
        loop = fault.target, fault.does.caller, fault.form, stack
        probe = partial(self._probe, plan, fault, short)
        long = Probe() if loop in self._send_one_request else probe((loop, fault.kind), LONG_OUTAGE)
        if long.differs and long.tries <= LONG_OUTAGE:
            return LONG_OUTAGE
        if long.is_one_request and not long.differs:
            self._send_one_request.add(loop)
        # What a month does depends on whether the tries land, and on what stands meanwhile and may expire.
        setting = short.reads_clock and (fault.occurrence, *short.course(fault))
        if probe((loop, fault.kind, setting), fault.times).differs:
            return fault.times
        return LONG_OUTAGE if long.differs else None

    def _probe(self, plan: Plan, fault: Fault, short: History, key: Hashable, times: int) -> Probe:
        if key not in self._probes:
            began, long = perf_counter(), replace(fault, times=times, lasting=MONTH)
            judgement = self.runner.run(with_fault_at(plan, plan.index(fault), long))
            tries = judgement.history.by_name[fault.target]
            struck = [call for call in tries if call.fault == long]
            is_same = tries[-1].fault != long and judgement.history.course(long) == short.course(fault)
            is_one_request = len(set(map(request_of, struck))) == 1
            self._probes[key] = Probe(bool(judgement.violations) or not is_same, len(struck), is_one_request)
            self._seconds += perf_counter() - began
        return self._probes[key]


def lateness(fault: Fault, history: History, longest: float) -> float:
    """How late a failure, a crash or an event's copy is also to come, where no timer gives a moment. 0 for never."""
    if any(event.fault == fault for event in history.deliveries):
        return longest
    call = next((call for call in history.calls if call.fault == fault), None)
    if call is None or call.contested or call.endpoint.role == "store" or fault.after is not None or fault.form:
        return 0
    if fault.kind == "error" and item_of(call) in map(item_of, history.by_name[call.name][call.occurrence :][:1]):
        return 0  # It is retried, so an outage lets the time pass.
    return {"error": longest, "crash_after": longest, "lost_reply": min(TIMEOUT, longest)}.get(fault.kind, 0)


def before_deadline(fault: Fault, history: History, longest: float) -> float:
    """The longest that the fault can hold its reply before a timer that is no mere beat fires."""
    for wait in (wait for wait in history.waits if wait.fault == fault):
        alarms = [(at, delay.bit_length()) for tick, at, delay in history.alarms if wait.start < tick < wait.end]
        lengths = Counter(length for _, length in alarms)
        for at in (at for at, length in alarms if lengths[length] < 3):
            return min((at - wait.micros - 1000) / SECOND, longest)
    return longest
