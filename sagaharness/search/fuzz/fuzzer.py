"""Draw deep plans, real durations and the events' data, and shrink what fails."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import count, cycle, islice
from random import Random
from typing import Any

from hypothesis import Phase, settings

from sagaharness.assembly.recipe import Recipe
from sagaharness.intercept.environment import environment
from sagaharness.judge.judgement import Judgement
from sagaharness.model.cause import Acceptance, Cause
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Fault, Plan, faults_in
from sagaharness.model.finding import Finding
from sagaharness.reports.progress import Progress
from sagaharness.reports.report import Report
from sagaharness.search.budget import Budget, Limits, OutOfBudget
from sagaharness.search.choices import Scope
from sagaharness.search.determinism import difference
from sagaharness.search.escapes import older_threads
from sagaharness.search.fuzz.corpus import Corpus, behaviour
from sagaharness.search.fuzz.examples import Events, Example, Examples, batches, default_examples, default_seed
from sagaharness.search.fuzz.saved import SavedFailures
from sagaharness.search.fuzz.shrink import Failure, Shrinker, keep_smaller
from sagaharness.search.pause_points import next_pauses
from sagaharness.search.runner import Runner
from sagaharness.search.shrink import Reducer, Tried, complexity, ranked
from sagaharness.search.tally import Tally
from sagaharness.search.trials import trial_runs

PLANS_PER_EXAMPLE = 8
RECHECK_EVERY = 32
"""One plan in so many is run twice, to see that the saga is deterministic."""


@dataclass
class FuzzTally:
    """What one seed has found. Those of several seeds add up."""

    tally: Tally = field(default_factory=Tally)
    plans: dict[bytes, set[Plan]] = field(default_factory=dict)
    """The plans that ran, by a digest of their events."""
    failures: dict[Cause, Failure] = field(default_factory=dict)
    events: Events = ()
    """Events that speak for the rest in the report: ones that commit, if any did."""
    stopped: str | None = None

    @property
    def runs(self) -> int:
        return sum(map(len, self.plans.values()))

    def add(self, other: "FuzzTally") -> None:
        if not self.tally.committed:
            self.events = other.events or self.events
        self.tally.add(other.tally)
        for digest, plans in other.plans.items():
            self.plans.setdefault(digest, set()).update(plans)
        for cause, failure in other.failures.items():
            keep_smaller(self.failures, cause, failure)
        self.stopped = self.stopped or other.stopped


class Fuzzer:
    def __init__(
        self,
        recipe: Recipe,
        events: Sequence[Any],
        scope: Scope,
        limits: Limits,
        examples: int | None,
        seed: int | None,
        accepted: Sequence[Acceptance] = (),
    ) -> None:
        examples = default_examples() if examples is None else examples
        if type(examples) is not int or examples < 1:
            raise SetupError(f"examples cannot be {examples!r}. Give a whole number above 0, such as 200.")
        if seed is not None and type(seed) is not int:
            raise SetupError(f"seed cannot be {seed!r}. Give a whole number, or None for a new one each time.")
        self.recipe, self.events, self.scope, self.limits = recipe, tuple(events), scope, limits
        saved = SavedFailures(recipe, self.events, is_seeded=seed is not None)
        self.earlier = list(saved.load())
        """The failures of the last search, which are tried first."""
        self.is_seeded, self.shrinks = seed is not None, Phase.shrink in settings().phases
        self.accepted = accepted
        self.examples, self.seed = examples, default_seed() if seed is None else seed

    def fuzz(self) -> Report:
        results: list[FuzzTally] = []
        progress, tried = Progress(sys.stderr), count(1)

        def show() -> None:
            runs, causes = sum(each.tally.runs for each in results), len(results[-1].failures)
            progress.show(self.limits.max_faults, next(tried) / self.examples, runs, causes)

        try:
            for seed, examples in self.shares():
                results.append(FuzzTally())
                self._fill(results[-1], seed, examples, show)
        except KeyboardInterrupt:
            progress.clear()
            if results and results[0].runs:
                print(self.report([*results, FuzzTally(stopped=_cut_short("Ctrl-C"))]), file=sys.stderr)
            raise
        progress.clear()
        return self.report(results)

    def shares(self) -> list[tuple[int, int]]:
        """The seeds and counts of the parts that can be tried apart. A limit holds for the whole, so it makes one."""
        if self.limits.max_runs or self.limits.max_seconds:
            return [(self.seed, self.examples)]
        return list(batches(self.seed, self.examples))

    def tally_for(self, seed: int, examples: int) -> FuzzTally:
        """Try so many examples, and shrink what fails. The same seed gives the same result."""
        found = FuzzTally()
        self._fill(found, seed, examples, lambda: None)
        return found

    def _fill(self, found: FuzzTally, seed: int, examples: int, after_each: Callable[[], None]) -> None:
        source, search = Examples(self.events), _Search(self, found)
        with environment:
            try:
                for batch, plan in self.earlier if seed == self.seed else ():
                    search.try_again(source.in_batch(batch), plan)
                for example in source.drawn(seed, examples):
                    search.try_example(example, source.vary)
                    if found.tally.doubts:
                        return
                    after_each()
            except OutOfBudget as limit:
                found.stopped = _cut_short(str(limit))
            if self.shrinks:
                found.failures = Shrinker(self.recipe, source, self.scope).shrunk(found.failures)

    def report(self, results: Iterable[FuzzTally]) -> Report:
        total = FuzzTally()
        for result in results:
            total.add(result)
        with environment:
            findings, doubts = self._findings({} if total.tally.doubts else total.failures, total.tally.tried)
            tally = replace(total.tally, runs=total.runs, doubts=total.tally.doubts + doubts)
            runner = Runner(self.recipe, total.events)
            report = tally.report_of(findings, runner, self.limits, self.accepted, total.stopped)
        report.bounds.insert(0, "the plans that were drawn")
        if not total.stopped:
            SavedFailures(self.recipe, self.events, is_seeded=self.is_seeded).replace(total.failures.values())
        if report.verdict != "passed":
            report.notes.append(f"To repeat this search, give fuzz seed={self.seed}.")
        return report

    def _findings(self, failures: dict[Cause, Failure], tried: Tried) -> tuple[list[Finding], list[str]]:
        by_events: dict[bytes, tuple[Events, dict[Cause, Plan]]] = {}
        for cause, failure in failures.items():
            events = failure.example.events
            by_events.setdefault(_digest(events), (events, {}))[1][cause] = failure.plan
        findings: list[Finding] = []
        doubts: list[str] = []
        for events, plans in by_events.values():
            more, more_doubts = Reducer(Runner(self.recipe, events)).findings(plans, tried)
            findings += (replace(finding, drawn=True) for finding in more)
            doubts += more_doubts
        return ranked(findings), doubts


class _Search:
    """The work of one seed."""

    runner: Runner | None = None

    def __init__(self, fuzzer: Fuzzer, found: FuzzTally) -> None:
        self.recipe, self.scope, self.limits = fuzzer.recipe, fuzzer.scope, fuzzer.limits
        self.found = found
        self.corpora: dict[int, Corpus] = {}
        self.lengths = cycle(range(1, self.limits.max_faults + 1))
        self.budget = Budget(self.limits.max_runs, self.limits.max_seconds)

    def try_example(self, example: Example, new_events: bool) -> None:
        if self.runner is None or new_events:
            self.runner = self._begin(example)
        if self.runner.unfaulted.violations:
            return
        dice, failures = Random(example.seed), self.found.failures
        self._add_pauses(self.runner, example, (), self.runner.unfaulted, dice)
        for length in islice(self.lengths, PLANS_PER_EXAMPLE):
            if not (plan := self.corpus.propose(length, dice, self.done)):
                continue
            self.budget.check(self.found.tally.runs)
            known = [cause for cause, failure in failures.items() if complexity(failure.plan) < complexity(plan)]
            judgement = self.runner.run(plan, known=known)
            self._count(example, plan, judgement)
            if self.found.tally.runs % RECHECK_EVERY == 0:
                self._compare(plan, judgement, self.runner.run(plan, known=known))
            self._add_pauses(self.runner, example, plan, judgement, dice)

    def _add_pauses(self, runner: Runner, example: Example, plan: Plan, judgement: Judgement, dice: Random) -> None:
        """One at a time, for as long as the run passes."""
        for _ in range(self.limits.max_pauses if judgement.history.may_race else 0):
            if judgement.violations or not (pauses := next_pauses(judgement.history, self.recipe)):
                return
            plan = (*plan, dice.choice([pause for pause in pauses if (*plan, pause) not in self.done] or pauses))
            self.budget.check(self.found.tally.runs)
            judgement = runner.run(plan, known=list(self.found.failures))
            self._count(example, plan, judgement)

    def try_again(self, examples: Iterable[Example], plan: Plan) -> None:
        """A saved plan, on the events of its batch up to the first on which it fails."""
        faults = faults_in(plan)
        if len(faults) > self.limits.max_faults or len(plan) - len(faults) > self.limits.max_pauses:
            return
        if any(self.scope.why_not(*each) for each in map(_aim, faults)):
            return
        for example in examples:
            runner = self._begin(example)
            judgement = runner.run(plan := tuple(replace(fault, drawn=True) for fault in plan))
            self._count(example, plan, judgement)
            if judgement.violations:
                return

    def _begin(self, example: Example) -> Runner:
        """Run the events with no fault, and take up the corpus of those that behave alike."""
        found, runner = self.found, Runner(self.recipe, example.events)
        if found.plans:
            self.budget.check(self.found.tally.runs)
        else:
            found.tally.questions |= older_threads(self.recipe)
            runner.run(())  # A library may set itself up on first use, and draw on the run's randomness.
            found.tally.add(trial_runs(runner, self.scope, self.limits.max_faults))
        judgement = runner.unfaulted
        if (manner := behaviour(judgement.history)) not in self.corpora:
            self.corpora[manner] = Corpus(self.scope, self.limits.max_faults, found.tally.skipped)
            self._compare((), judgement, runner.run(()))
        self.corpus, self.done = self.corpora[manner], found.plans.setdefault(_digest(example.events), set())
        if not found.tally.committed:
            found.events = example.events
        self._count(example, (), judgement)
        return runner

    def _count(self, example: Example, plan: Plan, judgement: Judgement) -> None:
        history = judgement.history
        self.done.add(plan)
        self.found.tally.count(plan, judgement)
        if not judgement.violations:
            if not history.pauses:
                self.corpus.keep(plan, history)
            return
        struck = history.struck.union(history.fired)
        failure = Failure(example, tuple(fault for fault in plan if fault in struck))
        for cause in judgement.causes:
            keep_smaller(self.found.failures, cause, failure)

    def _compare(self, plan: Plan, one: Judgement, other: Judgement) -> None:
        if doubt := difference(plan, one.history, other.history):
            self.found.tally.doubts.append(doubt)


def _aim(fault: Fault) -> tuple[Any, str, str]:
    return fault.kind, fault.target, fault.target.partition(".")[0]


def _cut_short(reason: str) -> str:
    return f"The search was cut short by {reason}."


def _digest(events: Events) -> bytes:
    return blake2b(ascii(events).encode(), digest_size=8).digest()
