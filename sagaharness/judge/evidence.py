"""What other runs have shown: the run with no fault, and reruns of this one with one thing changed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaharness.judge.serial_orders import Turns
from sagaharness.model.arguments import reference
from sagaharness.model.call import Call
from sagaharness.model.changes import leaves
from sagaharness.model.fault import Plan
from sagaharness.model.history import History
from sagaharness.model.values import SCALARS, same_state


@dataclass(frozen=True)
class Baseline:
    """What the saga does with no fault."""

    history: History
    standing: Mapping[tuple[int, str], Sequence[Call]]
    """For each instance that commits and each action, the calls whose effects stand."""
    committed: frozenset[int]
    items: Counter[tuple[int, Hashable]]
    """For each instance and item, how many effects or escalations there are."""
    shown: Mapping[Hashable, bool]
    """By action, by item and by `(undo,)`, whether the effects always change a `state`, or never do."""
    is_serial: bool = False
    """Whether its instances could have raced, and came one after another."""


class Rerun(NamedTuple):
    """The same plan with another seed, with another start, or with some calls doing nothing when they land.

    With `turns`, it is instead these parts of the script, one after another, under `faults` alone.
    """

    other_seed: bool = False
    other_start: bool = False
    without: frozenset[tuple[str, int]] = frozenset()
    turns: Turns = ()
    faults: Plan = ()


class Summary(NamedTuple):
    """How a run ended, in terms that do not depend on the order of its instances."""

    committed: frozenset[Hashable]
    steps: Mapping[Hashable, Counter[str]]
    """By its key, the calls of each instance that committed which did anything."""
    final: Mapping[str, Any]
    answers: Mapping[tuple[Hashable, str], set[Hashable]]
    """By an instance's key and a call's name, the values that it was told."""
    sent: Mapping[tuple[Hashable, str, str], set[Hashable]]
    """By an instance's key, a step that stands and an argument, its values."""


OTHER_SEED, OTHER_START = Rerun(other_seed=True), Rerun(other_start=True)
Origins = dict[tuple[Rerun, Hashable], bool]
"""For values that calls have carried, whether they are others in that rerun. It holds for every plan of a search."""
IsId = Callable[[Hashable, set[Hashable]], bool]
"""Whether a value in one `state` only stands in for one of these in another."""


@dataclass(slots=True)
class Evidence:
    """The judge starts no run. It notes those that it lacks in `wanted`, and is asked again once they are here."""

    baseline: Baseline | None = None
    """None if the run is itself the one with no fault."""
    origins: Origins = field(default_factory=dict)
    serials: dict[Rerun, Summary] = field(default_factory=dict)
    """Like `origins`, these hold for every plan of a search."""
    has_invariants: bool = False
    reruns: dict[Rerun, History] = field(default_factory=dict)
    wanted: set[Rerun] = field(default_factory=set)

    def rerun(self, which: Rerun) -> History | None:
        if which not in self.reruns:
            self.wanted.add(which)
        return self.reruns.get(which)

    def ends_otherwise(self, participant: str, history: History, other: Any, is_id: IsId) -> bool:
        """Whether the `state` ends with other values than this one has, apart from their order, ids and drawn ones."""
        initial, final = history.initial[participant], history.final[participant]
        if same_state(final, other):
            return False
        ours, theirs = Counter(leaves(final, initial)), Counter(leaves(other, initial))
        extra, missing = ours - theirs, theirs - ours
        if extra.total() != missing.total():
            return True
        lacking = set(map(reference, missing))
        unexplained = {leaf for leaf in extra if not is_id(leaf, lacking)}
        if history.drew:
            unexplained = self.steady(unexplained, lambda rerun: leaves(rerun.final[participant], initial))
        return bool(unexplained)

    def steady(self, values: set[Hashable], read: Callable[[History], Iterable[Hashable]]) -> set[Hashable]:
        """Those that `read` also finds with another start and another seed, and so are no times or random ids."""
        for which in OTHER_START, OTHER_SEED:
            if values and (rerun := self.rerun(which)):
                values = values.intersection(read(rerun))
        return values

    def is_drawn(self, value: Any) -> bool:
        """Whether the value came from the run's clock or randomness."""
        return self.depends_on(OTHER_START, value) or self.depends_on(OTHER_SEED, value)

    def depends_on(self, which: Rerun, value: Any) -> bool:
        if value is None or type(value) is bool or not isinstance(value, SCALARS):
            return False
        if (known := self.origins.get((which, reference(value)))) is None:
            self.rerun(which)
        return bool(known)
