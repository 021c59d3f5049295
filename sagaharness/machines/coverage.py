"""Which states and transitions of a `transitions` saga no run reached, and whether a run reached a final one."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sagaharness.machines.chart import Chart, Transition, read_chart
from sagaharness.machines.models import machine_of
from sagaharness.model.errors import SetupError
from sagaharness.model.finding import Question

MOST_LISTED = 20


class MachineCoverage:
    chart: Chart | None = None
    _looked = False

    @property
    def may_exist(self) -> bool:
        """Whether runs are worth watching."""
        return self.chart is not None if self._looked else "transitions" in sys.modules

    def look_at(self, saga: Any) -> None:
        if not self._looked:
            self._looked = True
            with suppress(SetupError):  # It has no machine, or none that can be read.
                self.chart = read_chart(saga)

    def unfinished(self, saga: Any) -> list[Question]:
        """For a saga with nothing left to happen. Only a machine that marks its final states says where it may end."""
        self.look_at(saga)
        chart, machine = self.chart, machine_of(saga)
        if not (chart and machine and any(state.final for state in chart.states.values())):
            return []
        value = getattr(saga, machine.model_attribute)
        name = next((name for name, state in chart.states.items() if value in (name, state.member)), None)
        if name is None or any(chart.states[each].final or each in chart.initial for each in chart.lineage(name)):
            return []
        seen = f"After a fault, the machine stays in {name} for ever."
        fix = f"Give it a way out, such as a timeout; or, if the saga may end there, mark {name} final=True."
        return [Question(seen, "That state is not final.", fix)]

    def unreached(self, parts: Collection[str]) -> list[str]:
        """Notes for a report. `parts` holds the marks of the transitions taken, and the states left and entered."""
        if (chart := self.chart) is None:
            return []
        entered = [*chart.initial, *(part.removeprefix(">") for part in parts if part[0] == ">")]
        left = [part.removeprefix("<") for part in parts if part[0] == "<"]
        reached = {
            outer
            for state in (*_with_children(chart, entered), *left)
            if state in chart.states
            for outer in chart.lineage(state)
        }
        states = [state for state in chart.states if state not in reached]
        untaken = [transition for mark, transition in _marked(chart) if mark not in parts]
        untaken.sort(key=lambda transition: transition.source not in reached)
        return [
            f"{sentence}: {_listed(names)}."
            for sentence, names in (
                ("States of the machine that no run reached", states),
                ("Transitions of the machine that no run took", list(map(str, untaken))),
            )
            if names
        ]


def transition_mark(scope: str, trigger: str, source: str, rank: int) -> str:
    """Names a transition in every run, though each builds its own machine. `rank` tells alternatives apart."""
    return f"#{rank} {trigger} from {source} in {scope}"


def watch_transitions(patch: Callable[[Any, str, Any], object]) -> set[str]:
    """Collect the mark of each transition that this run takes, with `<source` and `>destination`.

    The classes are patched, not the machine, since a saga may pickle it or share it.
    """
    parts: set[str] = set()
    for module, name, noting in (
        ("transitions.core", "Transition", _noting),
        ("transitions.extensions.asyncio", "AsyncTransition", _noting_async),
    ):
        if kind := getattr(sys.modules.get(module), name, None):
            # The one place that every transition passes, an internal one too, before a callback can raise.
            patch(kind, "_eval_conditions", noting(kind._eval_conditions, parts))
    return parts


def _noting(evaluate: Any, parts: set[str]) -> Any:
    def noting(transition: Any, data: Any) -> Any:
        if passed := evaluate(transition, data):
            parts.update(_parts(data.machine, data.event, transition))
        return passed

    return noting


def _noting_async(evaluate: Any, parts: set[str]) -> Any:
    async def noting(transition: Any, data: Any) -> Any:
        if passed := await evaluate(transition, data):
            parts.update(_parts(data.machine, data.event, transition))
        return passed

    return noting


def _parts(machine: Any, event: Any, transition: Any) -> list[str]:
    # Only a nested machine has a separator. Ask that first, since a machine is slow to say what it lacks.
    separator = getattr(machine.state_cls, "separator", "")
    scope = separator and separator.join(getattr(machine, "prefix_path", ()))
    prefix = scope and scope + separator
    source = prefix + transition.source
    parts = [f"<{source}"] if transition.dest is None else [f"<{source}", f">{prefix}{transition.dest}"]
    if event is not None and transition in (alternatives := event.transitions.get(transition.source, ())):
        parts.append(transition_mark(scope, event.name, source, alternatives.index(transition)))
    return parts


def _with_children(chart: Chart, states: Iterable[str]) -> Iterator[str]:
    for state in states:
        if state in chart.states:
            yield state
            yield from _with_children(chart, chart.states[state].initial)


def _marked(chart: Chart) -> Iterator[tuple[str, Transition]]:
    ranks: Counter[tuple[str | None, str, str]] = Counter()
    for transition in chart.transitions:
        place = transition.scope or "", transition.trigger, transition.source
        yield transition_mark(*place, ranks[place]), transition
        ranks[place] += 1


def _listed(names: list[str]) -> str:
    more = f"; and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return "; ".join(names[:MOST_LISTED]) + more
