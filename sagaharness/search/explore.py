"""Try the plans up to a bound, fewest faults first."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from sagaharness.intercept.environment import environment
from sagaharness.model.cause import Acceptance
from sagaharness.model.fault import faults_in
from sagaharness.reports.estimate import Estimate
from sagaharness.reports.progress import Progress
from sagaharness.reports.report import Report
from sagaharness.reports.wording import counted
from sagaharness.search.branch_queue import BranchQueue
from sagaharness.search.budget import Budget, Limits, OutOfBudget
from sagaharness.search.choices import Scope
from sagaharness.search.determinism import difference
from sagaharness.search.escapes import older_threads
from sagaharness.search.expansion import BatchResult, Branch, Expander, Level
from sagaharness.search.runner import Runner
from sagaharness.search.sampling import MOST_PAIRS, shares
from sagaharness.search.session import session
from sagaharness.search.tally import Tally
from sagaharness.search.trials import trial_runs

Spread = Callable[[BranchQueue, Level], Iterator[tuple[list[Branch], BatchResult | None]]]
"""Expands a level elsewhere. Gives its branches in order, in batches, each with its result if that was finished."""


class Explorer:
    def __init__(self, runner: Runner, scope: Scope, limits: Limits, accepted: Sequence[Acceptance] = ()) -> None:
        self.runner, self.limits, self.accepted = runner, limits, accepted
        self.expander = Expander(runner, replace(scope, has_rare_forms=limits.exhaustive))
        self.tally = Tally()
        self.budget = Budget(limits.max_runs, limits.max_seconds)
        self._progress = Progress(sys.stderr)
        self._estimate = Estimate(
            self._announce, _remedies(limits), self.budget.max_seconds, self.expander.outages.clock
        )

    def explore(self, spread: Spread | None = None) -> Report:
        finished, stopped = -1, None
        with ExitStack() as held:
            if spread is None:
                # Once for the whole search. A spread search must leave the clock alone while it waits.
                held.enter_context(environment)
                # Each run leaves cycles. Collecting after a dozen runs, not three, keeps the live one from ageing.
                held.callback(gc.set_threshold, *gc.get_threshold())
                gc.set_threshold(gc.get_threshold()[0] and 3000)
            try:
                branches = BranchQueue()
                branches.extend(self._roots())
                finished = 0
                may_pause = bool(branches) and self._race_with_no_fault(branches)
                while branches and finished < self.limits.max_faults and not self.tally.doubts:
                    branches = self._next_level(branches, finished + 1, may_pause, spread, held)
                    finished += 1
            except OutOfBudget as limit:
                stopped = _stopped(str(limit), finished)
            except KeyboardInterrupt:
                self._progress.clear()
                if finished >= 0:
                    print(self._report(_stopped("Ctrl-C", finished)), file=sys.stderr)
                raise
            finally:
                self._progress.clear()
            return self._report(stopped)

    def _next_level(
        self, branches: BranchQueue, depth: int, may_pause: bool, spread: Spread | None, held: ExitStack
    ) -> BranchQueue:
        """Add a fault to each branch, and then pauses to what passed. Return the branches for the next fault."""

        def queue(branches: Iterable[Branch] = ()) -> BranchQueue:
            made = held.enter_context(closing(BranchQueue()))
            made.extend(branches)
            return made

        children, pauses = queue(), may_pause and depth <= self.limits.faults_with_pauses
        is_last = depth == self.limits.max_faults and not pauses
        exhaustive = self.limits.exhaustive
        leads_to_pairs = depth == 1 and self.limits.max_faults == 2 and not exhaustive
        level = Level(depth, is_last, frozenset(self.tally.failures), 0, exhaustive, leads_to_pairs)
        self._expand_level(branches, level, children, spread)
        if pauses and not self.tally.doubts:
            self._expand_level(queue(_first_of_each_outline(children)), self._pausing(depth), queue(), spread)
        if pauses and depth == self.limits.faults_with_pauses:
            children = queue(branch for branch in children if branch.plan == faults_in(branch.plan))
        return queue(self._sampled(list(children))) if leads_to_pairs else children

    def _sampled(self, branches: list[Branch]) -> list[Branch]:
        """The plans of one fault, each with its share of the second faults if there are too many of those."""
        runs = [branch.likeness for branch in branches if branch.likeness]
        at_calls = [branch.likeness for branch in branches if branch.likeness and not branch.plan[-1].wait]
        plans_at_a_call = len(at_calls) / max(len(self.runner.unfaulted.history.calls), 1)
        if plans_at_a_call * sum(len(run.sites) for run in at_calls) <= MOST_PAIRS:
            return branches
        given = list(zip(branches, shares(runs), strict=True))
        self.tally.sampled.update((branch.plan[-1].target, "pairs") for branch, (share, _) in given if not share)
        return [branch._replace(share=share, sites=sites, likeness=None) for branch, (share, sites) in given if share]

    def _pausing(self, depth: int) -> Level:
        return Level(depth, depth > 0, frozenset(self.tally.failures), self.limits.max_pauses, self.limits.exhaustive)

    def _race_with_no_fault(self, branches: BranchQueue) -> bool:
        """Say whether pauses are to be tried with faults too. A race that needs none would show in all of those."""
        history, raced = self.runner.unfaulted.history, BranchQueue()
        if not (history.pause_points and self.limits.max_pauses):
            return False
        self._expand_here([Branch((), 0, history.tick)], self._pausing(0), raced)
        if not self.tally.failures:
            branches.extend(raced)
        return not self.tally.failures

    def _report(self, stopped: str | None) -> Report:
        with environment:
            return self.tally.report(self.runner, self.limits, self.accepted, stopped)

    def _roots(self) -> list[Branch]:
        runner, modules = self.runner, len(sys.modules)
        self.tally.questions |= older_threads(runner.recipe)
        first = runner.run(())
        if len(sys.modules) != modules:
            first = runner.run(())  # A library that has just set itself up may have changed the run.
        judgement = runner.unfaulted
        self.tally.count((), judgement)
        self.tally.add(trial_runs(runner, self.expander.scope, self.limits.max_faults))
        if doubt := difference((), first.history, judgement.history):
            self.tally.doubts.append(doubt)
        return [] if judgement.violations or self.tally.doubts else self.expander.roots()

    def _expand_level(self, branches: BranchQueue, level: Level, children: BranchQueue, spread: Spread | None) -> None:
        tally, done = self.tally, 0
        self._estimate.begin_level()
        for batch, result in spread(branches, level) if spread else (([branch], None) for branch in branches):
            if result and tally.runs + result.tally.runs <= self.budget.max_runs:
                tally.add(result.tally)
                children.extend(result.branches)
            else:
                # Also the batch in which a limit falls, so that every search stops at the very same run.
                self._expand_here(batch, level, children)
            if tally.doubts:
                return
            done += sum(branch.weight for branch in batch)
            self._progress.show(level.depth, done / branches.weight, tally.runs, len(tally.failures))
            if self.limits.max_runs is None:
                self._estimate.review(
                    level.depth, done / branches.weight, is_last=level.depth == self.limits.max_faults
                )

    def _announce(self, line: str) -> None:
        self._progress.clear()
        (session.announce or partial(print, file=sys.stderr))(line)

    def _expand_here(self, batch: Iterable[Branch], level: Level, children: BranchQueue) -> None:
        with environment:
            for branch in batch:
                children.extend(self.expander.expand(branch, level, self.tally, self.budget))
                if self.tally.doubts:
                    return


def _first_of_each_outline(branches: Iterable[Branch]) -> Iterator[Branch]:
    seen = set()
    for branch in branches:
        if branch.outline not in seen:
            seen.add(branch.outline)
            yield branch


def _remedies(limits: Limits) -> list[str]:
    remedies = ["leave out exhaustive=True"] if limits.exhaustive else []
    remedies += [f"max_faults={limits.max_faults - 1}"] if limits.max_faults > 1 else []
    return [*remedies, "narrow faults= or targets=", "give smaller events", "spread it with workers="]


def _stopped(reason: str, finished: int) -> str:
    depth = f"every plan of up to {counted(finished, 'fault')}" if finished else "only the run with no fault"
    return f"The search was cut short by {reason}. It had finished {depth}."
