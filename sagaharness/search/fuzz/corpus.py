"""Grow plans from those that passed, towards what has been tried least.

A blind draw wastes most of its faults: an undo can only fail after something else has. Here each new plan is one that
ran, with a fault added that its run had room for.
"""

from collections import Counter
from collections.abc import Container, Hashable
from dataclasses import dataclass, field, replace
from random import Random

from sagaharness.model.fault import LONG_OUTAGE, MONTH, OUTAGE, Fault, Plan
from sagaharness.model.fault_kinds import OUTAGE_KINDS
from sagaharness.model.history import History
from sagaharness.search.choices import Scope
from sagaharness.search.fuzz.openings import read_openings
from sagaharness.strategies.durations import EVERYDAY, durations_around
from sagaharness.strategies.openings import Openings

CANDIDATES = 5
"""How many plans are drawn for each one that is run."""
KEPT_ALIKE = 3
"""How many plans are kept of those that make the saga behave alike."""
DELAYED, OUTAGES, LONG_OUTAGES, RETIMED = 0.15, 0.6, 0.2, 0.25
"""How often a new fault gets a duration, or is an outage if the call is retried; and how often none is added."""
MOST_LONG_OUTAGES = 4
"""A thousand tries cost as much as a hundred plans, so a call gets only so many such outages, and none is built on."""
FIRST_LONGEST_DELAY, HEARTBEAT, MOST_BEATS = 400.0, 20, 500
"""Seconds; how many timers during one delay make a heartbeat; and through how many beats a delay may last."""

Parent = tuple[Plan, Openings]


def behaviour(history: History) -> int:
    """Equal for runs in which the same calls ended in the same ways."""
    endings = dict.fromkeys((call.name, call.seen, call.took_effect) for call in history.calls)
    return hash((*endings, len(history.calls), len(history.restarts), len(history.waits)))


@dataclass
class Generation:
    """The passing plans of one length."""

    kept: Counter[int] = field(default_factory=Counter)
    growing: list[Parent] = field(default_factory=list)
    holding: list[Parent] = field(default_factory=list)
    """Those that hold something back, and could let go at another moment."""


class Corpus:
    """The passing plans for events that give one and the same run when nothing fails."""

    def __init__(self, scope: Scope, max_faults: int, skipped: dict[tuple[str, str], str]) -> None:
        self.scope, self.max_faults, self.skipped = scope, max_faults, skipped
        self.generations: list[Generation] = []
        self.retried: set[str] = set()
        self.shapes: Counter[Hashable] = Counter()
        self.longest_delay = FIRST_LONGEST_DELAY
        self.has_heartbeat = False
        self.outlasting: set[str] = set()
        """The calls that were still being retried when an outage ended."""
        self.long_outages: Counter[str] = Counter()
        """How many each has come through."""

    def keep(self, plan: Plan, history: History) -> None:
        """Learn from a run that passed."""
        if any(fault not in history.fired for fault in plan):
            return
        if plan and plan[-1].times == LONG_OUTAGE:
            self.long_outages[plan[-1].target] += 1
            return
        self._fit_delays(plan, history)
        self.outlasting.update(fault.target for fault in history.outlasted)
        if plan and len(history.by_name.get(plan[-1].target, ())) > plan[-1].occurrence:
            self.retried.add(plan[-1].target)
        if len(plan) == self.max_faults and plan and not history.waits:
            return
        while len(plan) >= len(self.generations):
            self.generations.append(Generation())
        generation, manner = self.generations[len(plan)], behaviour(history)
        if generation.kept[manner] >= KEPT_ALIKE and len(plan) > 1:
            return
        if generation.kept[manner] >= KEPT_ALIKE and any(plan == other for other, _ in generation.growing):
            return
        generation.kept[manner] += 1
        openings = read_openings(plan, history, self.scope, self.skipped)
        if openings.faults:
            generation.growing.append((plan, openings))
        if history.waits and (openings.timers or openings.variations):
            generation.holding.append((plan, openings))

    def _fit_delays(self, plan: Plan, history: History) -> None:
        """A day's delay is free, unless a heartbeat ticks through all of it."""
        if (beats := len(history.alarms)) >= HEARTBEAT:
            period = (history.alarms[-1][1] - history.alarms[0][1]) / 1e6 / beats
            self.has_heartbeat, self.longest_delay = True, max(period * MOST_BEATS, FIRST_LONGEST_DELAY)
        elif not self.has_heartbeat and any(type(fault.after) is float and fault.after > HEARTBEAT for fault in plan):
            self.longest_delay = EVERYDAY[-1]

    def propose(self, length: int, dice: Random, done: Container[Plan]) -> Plan | None:
        """A plan that is not `done`: of this length if one turns up, else longer, else shorter."""
        longest = min(len(self.generations), self.max_faults)
        for size in (*range(length, longest + 1), *range(min(length - 1, longest), 0, -1)):
            drawn = (self._draw(size, dice) for _ in range(CANDIDATES))
            if fresh := [plan for plan in drawn if plan and plan not in done]:
                plan = min(fresh, key=lambda plan: [self.shapes[shape] for shape in _shapes(plan)])
                self.shapes.update(_shapes(plan))
                return plan
        return None

    def _draw(self, size: int, dice: Random) -> Plan:
        holding = self.generations[size].holding if size < len(self.generations) else []
        if holding and dice.random() < RETIMED:
            return _retimed(*dice.choice(holding), dice)
        if not (growing := self.generations[size - 1].growing):
            return ()
        plan, openings = dice.choice(growing)
        if openings.delays and dice.random() < DELAYED:
            durations = [seconds for seconds in EVERYDAY if seconds <= self.longest_delay]
            return (*plan, _delayed(dice.choice(openings.delays), dice.choice(durations)))
        fault = dice.choice(openings.faults)
        lasts = fault.target in self.retried and fault.kind in OUTAGE_KINDS and fault.after is None
        times = OUTAGE if lasts and dice.random() < OUTAGES else 1
        if times == OUTAGE and fault.target in self.outlasting and dice.random() < LONG_OUTAGES:
            times = LONG_OUTAGE if self.long_outages[fault.target] < MOST_LONG_OUTAGES else OUTAGE
            return (*plan, replace(fault, times=times, lasting=MONTH, drawn=True))
        return (*plan, replace(fault, times=times, drawn=True))


def _retimed(plan: Plan, openings: Openings, dice: Random) -> Plan:
    if openings.variations and not (openings.timers and dice.random() < 0.5):
        return dice.choice(openings.variations)
    return (*plan[:-1], _delayed(plan[-1], dice.choice(durations_around(openings.timers))))


def _delayed(fault: Fault, seconds: float) -> Fault:
    return Fault(fault.kind, fault.target, fault.occurrence, 1, seconds, fault.form, drawn=True)


def _shapes(plan: Plan) -> tuple[Hashable, Hashable]:
    """Where a plan strikes, and then also how."""
    places = tuple([(fault.target, fault.times) for fault in plan])
    return (places if len(plan) > 1 else plan), (places, *[fault.kind for fault in plan])
