"""What searches and tests left untried."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sagaharness.model.fault_kinds import KINDS
from sagaharness.model.finding import TRIED, WAITS
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.reports.masking import mask_text, printable

UNREACHED = "no run reached it"
NO_FAULT_TO_SPARE = "no passing plan reaches it with a fault to spare"
ALWAYS_SEARCHED = ("error", "lost_request", "lost_reply")
CALLED = "called"
"""In a `Reach`, beside the kinds of fault: whether the call was made at all."""


def is_gap(reason: str) -> bool:
    """Whether a deeper or wider search might try this cell. Other reasons say that the fault cannot apply."""
    return reason in (UNREACHED, NO_FAULT_TO_SPARE) or reason.startswith("left out by")


@dataclass
class Reach:
    """The coverage of one saga by many tests."""

    cells: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, grid: Mapping[str, Mapping[str, str]]) -> None:
        for call, row in grid.items():
            known = self.cells.setdefault(call, {})
            for kind, reason in row.items():
                known[kind] = max(known.get(kind, reason), reason, key=_weight)

    def add_run(self, graph: Graph | None, history: History) -> None:
        """A run that was driven by hand. Of its gaps, only the faults that apply to any direct call are known."""
        grid = {name: {CALLED: UNREACHED} for name in (graph.names if graph else ())}
        for name, (call, *_) in history.by_name.items():
            direct = not call.endpoint.is_command and call.endpoint.role in ("action", "undo")
            grid[name] = {CALLED: TRIED} | dict.fromkeys(ALWAYS_SEARCHED if direct else (), NO_FAULT_TO_SPARE)
        for fault in history.fired:
            grid.setdefault(fault.target, {})[WAITS if fault.wait else fault.kind] = TRIED
        self.add(grid)

    def gaps(self) -> Iterator[str]:
        # Of a call that was never faulted, it is not known which kinds apply. Go by those that fired on another.
        fired = {kind for row in self.cells.values() for kind, reason in row.items() if reason == TRIED}
        likely = fired.union(ALWAYS_SEARCHED)
        for call, row in sorted(self.cells.items()):
            missed = {kind for kind, reason in row.items() if is_gap(reason) and reason != UNREACHED}
            missed -= {kind for kind in missed if row[kind] == NO_FAULT_TO_SPARE and kind not in likely}
            if set(row.values()) == {UNREACHED}:
                yield f"{call}: never called"
            elif missed and not any(row.get(kind) == TRIED for kind in KINDS):
                yield f"{call}: never faulted"
            elif missed:
                yield f"{call}: {', '.join(kind for kind in KINDS if kind in missed)} never injected"


def saga_name(graph: Graph | None) -> str:
    """Tests are taken to be of one saga when their graphs have the same steps."""
    return " > ".join(graph.by_action) if graph else "sagas with no graph"


def gap_lines(sagas: Mapping[str, Reach]) -> Iterator[str]:
    for name, reach in sorted(sagas.items()):
        if gaps := list(reach.gaps()):
            lines = [f"Reached by no test, in {name if len(name) <= 100 else name[:97] + '...'}:"]
            yield from (printable(mask_text(line)) for line in lines + [f"  {gap}" for gap in gaps])


def _weight(reason: str) -> tuple[bool, bool, bool]:
    """What one test learned of a cell outweighs another's not getting there."""
    return reason == TRIED, not is_gap(reason), reason != UNREACHED
