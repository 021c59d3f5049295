"""Spread a search over processes or an executor. Its report is the same however the work was shared."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import TYPE_CHECKING

from sagaharness.campaigns.spread.batches import Batcher, Journal
from sagaharness.campaigns.spread.dispatch import Dispatcher, Task
from sagaharness.campaigns.spread.parcel import Job
from sagaharness.reports.report import Report
from sagaharness.search.explore import Explorer
from sagaharness.search.runner import Runner

if TYPE_CHECKING:
    from sagaharness.search.fuzz.fuzzer import Fuzzer


def explore_spread(
    explorer: Explorer, workers: int, executor: Executor | None, journal: Journal | None = None
) -> Report:
    with Dispatcher(Job(explorer.expander.expand_batch, explorer.runner), workers, executor) as dispatcher:
        return explorer.explore(Batcher(explorer, dispatcher, journal))


def fuzz_spread(fuzzer: Fuzzer, workers: int, executor: Executor | None) -> Report:
    from sagaharness.search.fuzz.examples import Examples  # Late, since it imports Hypothesis.

    [sample] = Examples(fuzzer.events).drawn(fuzzer.seed, 1)
    with Dispatcher(Job(fuzzer.tally_for, Runner(fuzzer.recipe, sample.events)), workers, executor) as dispatcher:
        return fuzzer.report(task.result() for task in dispatcher.in_order(map(Task, fuzzer.shares())))
