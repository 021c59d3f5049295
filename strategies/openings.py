"""What the strategies need to know of a harness."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from sagaharness.model.fault import Fault, Plan
from sagaharness.model.graph import Graph


@dataclass(frozen=True)
class Openings:
    """The ways to go on from a plan, read off its run."""

    faults: tuple[Fault, ...] = ()
    """Each fault that would fire if it were added."""
    variations: tuple[Plan, ...] = ()
    """The same plan with one fault timed differently, or drawn out into an outage."""
    delays: tuple[Fault, ...] = ()
    """Each fault that could be added with a duration as its `after`."""
    timers: tuple[float, ...] = ()
    """The seconds after which the saga's timers fired while the last fault held something back."""
    reads_clock: bool = False
    """Whether time could matter with no timer waiting."""
    pauses: tuple[Fault, ...] = ()
    """Each pause that could be added, where instances or replicas race."""


@runtime_checkable
class Probed(Protocol):
    """A `SagaHarness`."""

    events: tuple[Any, ...]

    @property
    def graph(self) -> Graph | None: ...

    def openings(self, *plan: Fault, events: Iterable[Any] = ()) -> Openings: ...
