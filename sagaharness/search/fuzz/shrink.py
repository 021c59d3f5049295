"""Shrink a drawn failure: its faults, their kinds and durations, and its data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from sagaharness.assembly.recipe import Recipe
from sagaharness.model.cause import Cause
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import LAST, Plan, faults_in, with_fault_at
from sagaharness.model.fault_kinds import KINDS, OUTAGE_KINDS
from sagaharness.search.choices import ALIKE, Scope
from sagaharness.search.fuzz.examples import Events, Example, Examples
from sagaharness.search.runner import Runner
from sagaharness.search.shrink import Reducer, complexity


@dataclass(frozen=True)
class Failure:
    example: Example
    plan: Plan

    @property
    def size(self) -> tuple[int, ...]:
        kinds = sum(KINDS.index(fault.kind) for fault in faults_in(self.plan))
        return *complexity(self.plan), kinds, len(repr(self.example.events))


def keep_smaller(failures: dict[Cause, Failure], cause: Cause, failure: Failure) -> None:
    if cause not in failures or failure.size < failures[cause].size:
        failures[cause] = failure


class Shrinker:
    def __init__(self, recipe: Recipe, examples: Examples, scope: Scope) -> None:
        self.recipe, self.examples, self.scope = recipe, examples, scope

    def shrunk(self, failures: dict[Cause, Failure]) -> dict[Cause, Failure]:
        """Plans first: many causes turn out to be one, and the data need only be shrunk for that."""
        shorter: dict[Cause, Failure] = {}
        for cause, failure in failures.items():
            cause, plan = self._plainest(Runner(self.recipe, failure.example.events), cause, failure.plan)
            keep_smaller(shorter, cause, Failure(failure.example, plan))
        if not self.examples.vary:
            return shorter
        smallest: dict[Cause, Failure] = {}
        for cause, failure in shorter.items():
            keep_smaller(smallest, *self._with_least_data(cause, failure))
        return smallest

    def _with_least_data(self, cause: Cause, failure: Failure) -> tuple[Cause, Failure]:
        events = self.examples.smallest(failure.example, lambda events: self._refit(cause, failure, events) is not None)
        if (plan := self._refit(cause, failure, events)) is None:
            return cause, failure
        cause, plan = self._plainest(Runner(self.recipe, events), cause, plan)
        smaller = Failure(replace(failure.example, events=events), plan)
        return self._with_least_data(cause, smaller) if len(plan) < len(failure.plan) else (cause, smaller)

    def _refit(self, cause: Cause, failure: Failure, events: Events) -> Plan | None:
        """The failure's plan, or one like it, that shows the cause on other events."""
        try:
            return next(filter(partial(_shows, Runner(self.recipe, events), cause), _sooner(failure.plan)), None)
        except SetupError:
            return None

    def _plainest(self, runner: Runner, cause: Cause, plan: Plan) -> tuple[Cause, Plan]:
        reducer = Reducer(runner)
        while True:
            cause, plan = reducer.shrink(cause, plan)
            if not (plainer := next(self._plainer(runner, cause, plan), None)):
                break
            plan = plainer
        for position in range(len(plan)):
            plan = _briefest(runner, cause, plan, position)
        return cause, plan

    def _plainer(self, runner: Runner, cause: Cause, plan: Plan) -> Iterator[Plan]:
        """With a plainer kind of fault, so that one cause gives one plan, whichever way it was first met."""
        for position, fault in enumerate(plan):
            if fault.is_pause:
                continue
            for kind in filter(OUTAGE_KINDS.__contains__, self.scope.kinds[: self.scope.kinds.index(fault.kind)]):
                swapped = replace(fault, kind=kind, after=None, form=None, wait=None, drawn=True)
                plainer = with_fault_at(plan, position, swapped)
                if _shows(runner, cause, plainer):
                    yield plainer


def _shows(runner: Runner, cause: Cause, plan: Plan) -> bool:
    """Whether all of the plan fires, and shows the cause."""
    judgement = runner.run_afresh(plan)
    return cause in judgement.causes and all(fault in judgement.history.fired for fault in plan)


def _sooner(plan: Plan) -> Iterator[Plan]:
    """The plan, and then as it would be with fewer items before the ones that it strikes."""
    plan = tuple(replace(fault, drawn=fault.kind != "slow") for fault in plan)
    yield plan
    if any(fault.instance is not None for fault in plan):  # Other events give the instances other names.
        yield tuple(replace(fault, instance=None) for fault in plan)
    for fewer in range(1, min(max((fault.occurrence for fault in plan), default=1), ALIKE + 1)):
        yield tuple(replace(fault, occurrence=max(fault.occurrence - fewer, 1)) for fault in plan)


def _briefest(runner: Runner, cause: Cause, plan: Plan, position: int) -> Plan:
    """Bisect a duration to whole seconds or, where only a fraction fails, to milliseconds."""
    fault = plan[position]
    if not isinstance(fault.after, float) or fault.after == LAST:
        return plan
    for per_second in 1, 1000:

        def lasting(units: int, per_second: int = per_second) -> Plan:
            return with_fault_at(plan, position, replace(fault, after=units / per_second))

        rounded = dict.fromkeys([int(fault.after * per_second), ceil(fault.after * per_second)])
        passing, failing = -1, next((units for units in rounded if _shows(runner, cause, lasting(units))), None)
        if failing is None:
            continue
        while failing - passing > 1:
            middle = (passing + failing) // 2
            passing, failing = (passing, middle) if _shows(runner, cause, lasting(middle)) else (middle, failing)
        return lasting(failing)
    return plan
