"""Strategies for faults, and for plans of them."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import Any

from hypothesis import strategies as st

from sagaharness.model.errors import NoEventError, SetupError, suggestion
from sagaharness.model.fault import Fault, Plan, kinds_in
from sagaharness.model.graph import Graph
from sagaharness.model.messages import name_of
from sagaharness.model.step import Named
from sagaharness.model.together import flattened
from sagaharness.model.values import one_or_many
from sagaharness.strategies.guides import REMEMBERED, GraphGuide, RunGuide, by_target
from sagaharness.strategies.openings import Probed

DICE = st.randoms(note_method_calls=False, use_true_random=False)
"""Hypothesis shrinks its choices as any others, but spends no examples on copying one over another."""


@dataclass(frozen=True, eq=False)
class Choice:
    options: tuple["Fault | Choice | None", ...]
    """None ends the plan."""


def fault_plans(
    source: Graph | Probed,
    *,
    min_faults: int = 0,
    max_faults: int = 3,
    max_pauses: int = 2,
    faults: Iterable[str] | None = None,
    targets: Iterable[Named] | None = None,
    events: Iterable[Any] = (),
) -> st.SearchStrategy[Plan]:
    """Tuples of faults for `harness.inject(*plan)`, in which each fault has a way to fire after those before it.

    From a graph, that is foreseen. From a harness it is seen, by running the saga on `events` or else on the
    harness's own, so the plans also reach reads, the store and retries. `faults` and `targets` narrow the kinds, and
    the calls or participants. A plan is shorter than `min_faults` only if nothing can follow it, or if it ends in an
    outage of a thousand tries.
    Where a harness has instances or replicas that race, up to `max_pauses` pauses come after the faults.
    """
    if not (type(min_faults) is type(max_faults) is int and 0 <= min_faults <= max_faults):
        raise SetupError(
            f"A plan cannot have from {min_faults!r} to {max_faults!r} faults. Give whole numbers, the lesser first."
        )
    guide: Any = _guide(source, tuple(events))
    is_wanted, after = _filter(faults, targets, guide), lru_cache(REMEMBERED)(guide.after)

    @lru_cache(REMEMBERED)
    def next_faults(state: Hashable, may_end: bool) -> Choice | None:
        groups = by_target(filter(is_wanted, guide.faults(state)))
        if not groups and state == guide.start:
            raise SetupError("No fault can be drawn for this saga. Check its events, and widen faults= or targets=.")
        # By target first, since Hypothesis picks evenly only from a short list. The last target comes first, so that
        # a position keeps its meaning when the shrinker drops an earlier fault.
        return Choice((*[None] * may_end, *map(_choice, reversed(groups)))) if groups else None

    @lru_cache(REMEMBERED)
    def variants(state: Hashable, fault: Fault) -> Choice:
        return _choice([replace(each, drawn=True) for each in guide.variants(state, fault)])

    @st.composite
    def plans(draw: st.DrawFn) -> Plan:
        plan: list[Fault] = []
        state, dice = guide.start, draw(DICE)
        while len(plan) < max_faults and (fault := _pick(next_faults(state, len(plan) >= min_faults), dice)):
            plan.append(_pick(variants(state, fault), dice))
            state = after(state, plan[-1])
        for _ in range(max_pauses):
            pauses = guide.pauses(state)
            if not (pauses and dice.choice((False, True))):
                break
            plan.append(replace(_pick(Choice(tuple(reversed(pauses))), dice), drawn=True))
            state = after(state, plan[-1])
        return tuple(plan)

    return plans()


def single_faults(
    source: Graph | Probed,
    *,
    faults: Iterable[str] | None = None,
    targets: Iterable[Named] | None = None,
    events: Iterable[Any] = (),
) -> st.SearchStrategy[Fault]:
    """One fault that can fire with no other before it. The arguments are those of `fault_plans`."""
    plans = fault_plans(source, min_faults=1, max_faults=1, max_pauses=0, faults=faults, targets=targets, events=events)
    return plans.map(lambda plan: plan[0])


def _choice(offered: list[Any]) -> Choice:
    """What is offered seldom goes behind one more choice. No option stands twice, so each new example is a new plan."""
    counts = Counter(offered)
    often = max(counts.values())
    options = [each for each, times in counts.items() if 2 * times >= often]
    seldom = [each for each, times in counts.items() if 2 * times < often]
    return Choice((*options, _choice(seldom)) if seldom else tuple(options))


def _pick(option: Any, dice: Random) -> Any:
    while type(option) is Choice:
        option = dice.choice(option.options) if len(option.options) > 1 else option.options[0]
    return option


def _guide(source: Graph | Probed, events: tuple[Any, ...]) -> GraphGuide | RunGuide:
    if isinstance(source, Graph):
        return GraphGuide(source)
    if not isinstance(source, Probed):
        remedy = f"Call it: fault_plans({source.__name__}())." if hasattr(source, "__name__") else "Give one."
        raise SetupError(f"Faults are drawn from a CompensationGraph or a SagaHarness, not {source!r}. {remedy}")
    if any(isinstance(event, st.SearchStrategy) for event in flattened(events or source.events)):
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
