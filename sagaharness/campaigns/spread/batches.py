"""Cut a level into batches that are worth sending, and leave out those that are done already."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from sagaharness.campaigns.spread.dispatch import Dispatcher, Task
from sagaharness.campaigns.spread.worker import Answer
from sagaharness.search.branch_queue import BranchQueue
from sagaharness.search.expansion import BatchResult, Branch, Level
from sagaharness.search.explore import Explorer

BATCH_SECONDS = 0.25
"""Long enough to make the coordinator's part small, and short enough to lose little when a process is killed."""
MOST_BRANCHES = 2048


@dataclass(eq=False, kw_only=True)
class Batch(Task):
    depth: int
    start: int
    """The position of its first branch in the level."""
    level_size: int
    branches: list[Branch] = field(repr=False)


class Journal(Protocol):
    """Where finished batches outlive the process."""

    def sizes(self, depth: int) -> dict[int, int]:
        """The number of branches in each finished batch of a level, by its start."""

    def load(self, depth: int, start: int) -> BatchResult: ...

    def save(self, batch: Batch, result: BatchResult, imported: frozenset[str]) -> None: ...


class Batcher:
    """A `Spread`. Where the cuts fall depends on the speed of the workers, and changes no result."""

    def __init__(self, explorer: Explorer, dispatcher: Dispatcher, journal: Journal | None) -> None:
        self.explorer, self.dispatcher, self.journal = explorer, dispatcher, journal
        self._worth_sending = 1.0

    def __call__(self, branches: BranchQueue, level: Level) -> Iterator[tuple[list[Branch], BatchResult | None]]:
        self._worth_sending = 1.0
        batches, budget = self._cut(branches, level), self.explorer.budget
        for batch in self.dispatcher.in_order(batches, answered=self._answered, waiting=budget.check_time):
            yield batch.branches, batch.result()

    def _cut(self, queue: BranchQueue, level: Level) -> Iterator[Batch]:
        finished = self.journal.sizes(level.number) if self.journal else {}
        todo, start = iter(queue), 0
        while start < len(queue):
            answer = None
            if self.journal and start in finished:
                branches = list(islice(todo, finished[start]))
                answer = Answer(self.journal.load(level.number, start))
            else:
                # Smaller towards the end, so that the workers finish a level together.
                most = min(MOST_BRANCHES, (len(queue) - start) // self.dispatcher.window)
                branches, weight = [], 0
                for branch in todo:
                    branches.append(branch)
                    weight += branch.weight
                    if weight >= self._worth_sending or len(branches) >= most or start + len(branches) in finished:
                        break
            args = branches, level, self.explorer.budget.left_after(self.explorer.tally.runs)
            yield Batch(args, answer, depth=level.number, start=start, level_size=len(queue), branches=branches)
            start += len(branches)

    def _answered(self, batch: Batch) -> None:
        assert batch.answer is not None
        if batch.answer.error:
            return
        weight = sum(branch.weight for branch in batch.branches)
        self._worth_sending = min(weight * BATCH_SECONDS / batch.answer.seconds, 4 * max(weight, self._worth_sending))
        if self.journal and batch.answer.value:
            self.journal.save(batch, batch.answer.value, batch.answer.imported)
