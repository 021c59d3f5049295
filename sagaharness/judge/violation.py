"""A broken rule, or one that cannot be decided, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sagaharness.model.arguments import Path
from sagaharness.model.call import Call
from sagaharness.model.cause import Cause, trigger_of
from sagaharness.model.finding import FindingKind
from sagaharness.model.history import History


class Unknown(NamedTuple):
    rule: str
    call: Call
    other: Call | None = None
    paths: Sequence[Path] = ()
    """The arguments, or whatever else, that the question will name."""


@dataclass(slots=True, eq=False)
class Violation:
    kind: FindingKind
    rule: str
    call: Call | None = None
    other: Call | None = None
    """The second call of a pair: the earlier copy, the action of an undo, the undo that should have come first."""
    detail: Any = None
    left: Sequence[Call] = ()
    """The effects that should not be standing."""
    step: str | None = None
    implies: tuple[FindingKind, ...] = ()
    """The other kinds that it amounts to, or that follow from it."""

    def __post_init__(self) -> None:
        if self.step is None and self.call is not None:
            self.step = self.call.endpoint.step.action if self.call.endpoint.step else self.call.name

    def cause(self, history: History) -> Cause:
        fault, step = history.last_fault, self.step
        if self.rule == "not_undone" and fault and self.call and self.call.fault == fault:
            # Steps before it stand too, and would whether or not this call had landed.
            earlier = [call.endpoint.step for call in self.left if call.fault != fault]
            step = earlier[-1].action if earlier and earlier[-1] else step
        # Only where nothing failed is a pause the cause. So what one saga shows alone is not found again in a race.
        if fault is None and (history.pauses or self.kind == "race"):
            return Cause(self.kind, step, self.rule, "race")
        return Cause(self.kind, step, self.rule, trigger_of(fault), fault.target if fault else None)
