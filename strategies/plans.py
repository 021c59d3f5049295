"""Strategies for faults, and for plans of them."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from math import ceil
from typing import Any

from hypothesis import strategies as st

from sagaharness.model.errors import NoEventError, SetupError, suggestion
from sagaharness.model.fault import Fault, Plan, kinds_in
from sagaharness.model.graph import Graph
from sagaharness.model.messages import name_of
from sagaharness.model.step import Named
from sagaharness.model.values import one_or_many
from sagaharness.strategies.guides import REMEMBERED, GraphGuide, RunGuide
from sagaharness.strategies.openings import Probed

HANDFUL = 12
# Nearly always true, and shrinks to false: this lets Hypothesis drop an early fault and leave the rest as they are.
KEPT = st.sampled_from([False, *[True] * 39])


def fault_plans(
    source: Graph | Probed,
    *,
    min_faults: int = 0,
    max_faults: int = 3,
    faults: Iterable[str] | None = None,
    targets: Iterable[Named] | None = None,
    events: Iterable[Any] = (),
) -> st.SearchStrategy[Plan]:
    """Tuples of faults for `harness.inject(*plan)`, in which each fault has a way to fire after those before it.

    From a graph, that is foreseen. From a harness it is seen, by running the saga on `events` or else on the
    harness's own, so the plans also reach reads, the store and retries. `faults` and `targets` narrow the kinds, and
    the calls or participants. A plan is shorter than `min_faults` only if nothing can follow it.
    """
    if not (type(min_faults) is type(max_faults) is int and 0 <= min_faults <= max_faults):
        raise SetupError(
            f"A plan cannot have from {min_faults!r} to {max_faults!r} faults. Give whole numbers, the lesser first."
        )
    guide = _guide(source, tuple(events))
    is_wanted = _filter(faults, targets, guide)

    # A strategy is checked when it is first drawn from, which takes longer than the draw. So they are kept.
    @lru_cache(REMEMBERED)
    def next_faults(plan: Plan) -> list[st.SearchStrategy[Fault]]:
        offered = [fault for fault in guide.faults_after(plan) if is_wanted(fault)]
        if not (offered or plan):
            raise SetupError("No fault can be drawn for this saga. Check its events, and widen faults= or targets=.")
        return list(map(st.sampled_from, _in_handfuls(offered)))

    @lru_cache(REMEMBERED)
    def variants(plan: Plan) -> st.SearchStrategy[Fault]:
        return st.sampled_from(guide.variants(plan))

    # Long plans are favoured, since many end early for want of a next fault.
    lengths = st.sampled_from([min_faults, *sorted([*range(min_faults + 1, max_faults), *[max_faults] * 3] * 4)])

    @st.composite
    def plans(draw: st.DrawFn) -> Plan:
        plan: Plan = ()
        for _ in range(draw(lengths)):
            if handfuls := next_faults(plan):
                fault = draw(handfuls[draw(_positions(len(handfuls)))])
                plan += (draw(variants((*plan, fault))),)
        kept = list(plan)
        for fault in plan[:-1]:
            if len(kept) > min_faults and not draw(KEPT):
                kept.remove(fault)
        return tuple(replace(fault, drawn=True) for fault in kept)

    return plans()


def single_faults(
    source: Graph | Probed,
    *,
    faults: Iterable[str] | None = None,
    targets: Iterable[Named] | None = None,
    events: Iterable[Any] = (),
) -> st.SearchStrategy[Fault]:
    """One fault that can fire with no other before it. The arguments are those of `fault_plans`."""
    plans = fault_plans(source, min_faults=1, max_faults=1, faults=faults, targets=targets, events=events)
    return plans.map(lambda plan: plan[0])


@lru_cache(REMEMBERED)
def _positions(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(list(range(count)))


def _in_handfuls(offered: list[Fault]) -> list[list[Fault]]:
    """By target, as often as its share deserves. Hypothesis picks evenly only from a short list."""
    by_target: dict[str, list[Fault]] = {}
    for fault in offered:
        by_target.setdefault(fault.target, []).append(fault)
    return [faults for faults in by_target.values() for _ in range(ceil(len(faults) / HANDFUL))]


def _guide(source: Graph | Probed, events: tuple[Any, ...]) -> GraphGuide | RunGuide:
    if isinstance(source, Graph):
        return GraphGuide(source)
    if not isinstance(source, Probed):
        remedy = f"Call it: fault_plans({source.__name__}())." if hasattr(source, "__name__") else "Give one."
        raise SetupError(f"Faults are drawn from a CompensationGraph or a SagaHarness, not {source!r}. {remedy}")
    if any(isinstance(event, st.SearchStrategy) for event in events or source.events):
        raise SetupError("Faults are drawn by running the saga on real events, not on strategies. Pass events=[...].")
    if source.graph and not (events or source.events):
        try:
            source.openings()
        except NoEventError:
            advice = "Pass events=[...] to reach its reads and its store too."
            warnings.warn(f"The harness has no events, so faults are drawn from its graph. {advice}", stacklevel=3)
            return GraphGuide(source.graph)
    return RunGuide(source, events)


def _filter(faults: Any, targets: Any, guide: GraphGuide | RunGuide) -> Callable[[Fault], bool]:
    kinds = kinds_in(faults)
    if targets is None:
        return lambda fault: fault.kind in kinds
    known = [each for name in guide.names() for each in _with_participant(name)]
    names = tuple(getattr(each, "__name__", None) or name_of(each) for each in one_or_many(targets))
    for name in names:
        if name not in known:
            raise SetupError(f"No call or participant is named {name!r}. {suggestion(name, known)}")
    return lambda fault: fault.kind in kinds and not set(names).isdisjoint(_with_participant(fault.target))


def _with_participant(name: str) -> tuple[str, str]:
    return name, name.partition(".")[0]
