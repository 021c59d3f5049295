"""What can follow a plan: seen in a run of it, or foreseen from the graph.

A guide offers a fault more often the likelier it is to fire and to lead somewhere, and the plainest first.
Its `state` is all that it needs to know of the plan so far.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from sagaharness.model.fault import LAST, LONG_OUTAGE, MONTH, OUTAGE, Fault, Plan
from sagaharness.model.fault_kinds import OUTAGE_KINDS, FaultKind
from sagaharness.model.graph import Graph
from sagaharness.model.messages import name_of
from sagaharness.model.step import Step, failures_of
from sagaharness.strategies.durations import durations_around
from sagaharness.strategies.openings import Probed

DEPEND_ON_THE_HARNESS: tuple[FaultKind, ...] = ("slow", "late", "crash_before", "crash_after", "cancel")
REMEMBERED = 4096


def by_target(faults: Iterable[Fault]) -> list[list[Fault]]:
    groups: dict[str, list[Fault]] = {}
    for fault in faults:
        groups.setdefault(fault.target, []).append(fault)
    return list(groups.values())


class RunGuide:
    """Runs each plan so far on a harness, so it knows the reads, the store, the retries and the timers."""

    start: Plan = ()

    def __init__(self, harness: Probed, events: tuple[Any, ...]) -> None:
        self.graph = harness.graph
        self._openings = lru_cache(REMEMBERED)(lambda plan: harness.openings(*plan, events=events))

    def names(self) -> list[str]:
        return [*(self.graph.names if self.graph else ()), *(fault.target for fault in self.faults(self.start))]

    def after(self, state: Plan, fault: Fault) -> Plan:
        return (*state, fault)

    def faults(self, state: Plan) -> list[Fault]:
        return [] if state and state[-1].times == LONG_OUTAGE else list(self._openings(state).faults)

    def pauses(self, state: Plan) -> list[Fault]:
        return list(self._openings(state).pauses) if self._openings(()).pauses else []

    def variants(self, state: Plan, fault: Fault) -> list[Fault]:
        """The next fault as it is, with other timings, and as outages of other lengths."""
        openings, varied = self._openings((*state, fault)), self._varied(state, fault)
        may_expire = openings.reads_clock and fault in self._openings(state).delays
        timed = durations_around(openings.timers) if openings.timers or may_expire else ()
        seldom = [replace(fault, after=seconds) for seconds in timed]
        for outage in (each for each in varied if each.times == OUTAGE and each.after is None):
            seldom += [*self._varied(state, outage), *_long_outages(fault, self.graph)]
        return [*[fault, *varied] * 3, *seldom]

    def _varied(self, state: Plan, fault: Fault) -> list[Fault]:
        return [other[-1] for other in self._openings((*state, fault)).variations if other[:-1] == state]


class StepsLeft(NamedTuple):
    to_do: int
    """The last so many of the graph's."""
    to_undo: int
    """The first so many."""


class GraphGuide:
    """Takes the saga to run its steps in order and, once one has failed, the undos of the others in reverse."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.start = graph, StepsLeft(len(graph.steps), 0)

    def names(self) -> list[str]:
        return [*self.graph.names, *(name for step in self.graph.steps for name in _replies(step))]

    def after(self, state: StepsLeft, fault: Fault) -> StepsLeft:
        steps = list(self.graph.steps)
        step = self.graph.by_action.get(fault.target) or self._replier(fault.target)
        if step is None:
            return state._replace(to_undo=[step.undo for step in steps].index(fault.target))
        position = steps.index(step)
        if self._turns_back(fault, step, steps[:position]):
            return StepsLeft(0, position + (fault.kind in ("lost_reply", "late", "partial")))
        return state._replace(to_do=len(steps) - position - 1)

    def faults(self, state: StepsLeft) -> list[Fault]:
        steps = self.graph.steps
        undos = [fault for step in reversed(steps[: state.to_undo]) for fault in _on_undo(step)]
        return [fault for step in steps[len(steps) - state.to_do :] for fault in _on_action(step)] + undos

    def pauses(self, state: StepsLeft) -> list[Fault]:
        """A graph does not say what races."""
        return []

    def _replier(self, event: str) -> Step | None:
        return next((step for step in self.graph.steps if event in _replies(step)), None)

    def _turns_back(self, fault: Fault, step: Step, done: list[Step]) -> bool:
        past_the_pivot = any(each.kind == "pivot" for each in done)
        return fault.kind not in ("slow", "duplicate") and step.kind in ("compensable", "pivot") and not past_the_pivot

    def variants(self, state: StepsLeft, fault: Fault) -> list[Fault]:
        if fault.kind in ("slow", "late"):
            return [fault, fault, *(replace(fault, after=seconds) for seconds in durations_around(()))]
        if fault.kind not in OUTAGE_KINDS:
            return [fault]
        # Only an outage gets past a saga's retries, and holding an error lets a parallel step commit first.
        held = [replace(fault, after=LAST)] if fault.kind == "error" else []
        return [*[fault, replace(fault, times=OUTAGE)] * 3, *_long_outages(fault, self.graph), *held]


def _long_outages(fault: Fault, graph: Graph | None) -> Iterator[Fault]:
    """A thousand tries are dear, so only an undo gets them, and only in the plainest ways."""
    yield replace(fault, times=OUTAGE, lasting=MONTH)
    if graph and fault.target in graph.by_undo and fault.kind != "lost_reply" and fault.form is None:
        yield replace(fault, times=LONG_OUTAGE, lasting=MONTH)


def _replies(step: Step) -> list[str]:
    return [name_of(step.returns)] if _is_command(step.action) and isinstance(step.returns, type | str) else []


def _is_command(name: str) -> bool:
    return "." not in name and name[:1].isupper()


def _failures(name: str, fails_with: Any) -> list[Fault]:
    can_fail = not _is_command(name) if fails_with is None else None in failures_of(fails_with, None)
    return [Fault(kind, name) for kind in OUTAGE_KINDS if kind != "error" or can_fail]


def _on_action(step: Step) -> Iterator[Fault]:
    yield from _failures(step.action, step.fails_with) * (2 if step.optional else 8)
    yield from [
        Fault("error", step.action, form=form) for form in failures_of(step.fails_with, step.unavailable_with) if form
    ] * 4
    yield from [Fault("partial", step.action)] * 8 * bool(step.partly)
    yield from (Fault(kind, step.action) for kind in DEPEND_ON_THE_HARNESS)
    yield Fault("cancel", step.action, wait=1)
    yield from [Fault("duplicate", step.action)] * bool(step.key or step.idempotent)
    yield from (Fault("duplicate", reply) for reply in _replies(step) * 4)


def _on_undo(step: Step) -> Iterator[Fault]:
    if step.undo:
        yield from _failures(step.undo, step.undo_fails_with) * (2 if step.optional else 8)
        yield from (Fault(kind, step.undo) for kind in ("duplicate", "slow", "crash_before", "crash_after"))
