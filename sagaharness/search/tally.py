"""What a search has learned so far, and the report that this comes to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from sagaharness.judge.judgement import Judgement
from sagaharness.model.cause import Acceptance, Cause
from sagaharness.model.eligibility import SPARED
from sagaharness.model.fault import Plan
from sagaharness.model.fault_kinds import KINDS, Need
from sagaharness.model.finding import BEATS, SAMPLED, TRIED, WAITS, Finding, Question
from sagaharness.reports.coverage import NO_FAULT_TO_SPARE, UNREACHED
from sagaharness.reports.narrator import Narrator
from sagaharness.reports.questions import never_refused, questions_of
from sagaharness.reports.report import Report
from sagaharness.search.bounds import bounds_of
from sagaharness.search.budget import Limits
from sagaharness.search.runner import Runner
from sagaharness.search.shrink import Reducer, complexity


@dataclass
class Tally:
    runs: int = 0
    committed: bool = False
    failures: dict[Cause, Plan] = field(default_factory=dict)
    """The simplest plan that showed each cause."""
    called: set[str] = field(default_factory=set)
    tried: set[tuple[str, str]] = field(default_factory=set)
    skipped: dict[tuple[str, str], str] = field(default_factory=dict)
    sampled: set[tuple[str, str]] = field(default_factory=set)
    """Each call of which some pairs or some timings were left out, and which of the two."""
    doubts: list[str] = field(default_factory=list)
    questions: dict[str, Question] = field(default_factory=dict)
    """One for each line that the user would have to add."""
    machine_parts: set[str] = field(default_factory=set)
    bounds: set[str] = field(default_factory=set)
    """What some run took for granted."""

    def count(self, plan: Plan, judgement: Judgement) -> None:
        history = judgement.history
        self.runs += 1
        self.committed = self.committed or any(outcome.committed for outcome in judgement.outcomes)
        self.called.update(history.by_name)
        self.doubts += history.doubts
        if judgement.unknowns or history.questions:
            self.ask(questions_of(judgement), plan)
        self.machine_parts |= judgement.machine_parts
        if history.bounds:
            self.bounds.update(history.bounds)
        if history.samples_beats:
            self.sampled.add(("idle time", BEATS))
        for fault in history.fired:
            if not fault.is_pause:
                self.tried.add((fault.target, WAITS if fault.wait else fault.kind))
        for cause in judgement.causes:
            self._record(cause, plan)

    def ask(self, questions: Iterable[Question], plan: Plan) -> None:
        for question in questions:
            if question.fix not in self.questions:
                self.questions[question.fix] = replace(question, plan=plan)

    def add(self, later: "Tally") -> None:
        self.runs += later.runs
        self.committed |= later.committed
        self.called |= later.called
        self.tried |= later.tried
        self.sampled |= later.sampled
        self.machine_parts |= later.machine_parts
        self.bounds |= later.bounds
        self.doubts += later.doubts
        for cause, plan in later.failures.items():
            self._record(cause, plan)
        for question in later.questions.values():
            self.questions.setdefault(question.fix, question)
        self.skipped = later.skipped | self.skipped

    def _record(self, cause: Cause, plan: Plan) -> None:
        self.failures[cause] = min(self.failures.get(cause, plan), plan, key=complexity)

    def report(self, runner: Runner, limits: Limits, accepted: Sequence[Acceptance], stopped: str | None) -> Report:
        """`stopped` says which limit cut the search short, if one did."""
        findings, doubts = Reducer(runner).findings({} if self.doubts else self.failures, self.tried)
        return replace(self, doubts=self.doubts + doubts).report_of(findings, runner, limits, accepted, stopped)

    def report_of(
        self,
        findings: list[Finding],
        runner: Runner,
        limits: Limits,
        accepted: Sequence[Acceptance],
        stopped: str | None,
    ) -> Report:
        """The report, once the failures have been made into findings."""
        report = Report(findings, self.runs, self._coverage(runner), graph=runner.recipe.graph, saga=runner.recipe.name)
        report.doubts = list(dict.fromkeys(self.doubts))[:3]
        report.questions = [_with_timeline(question, runner) for question in self.questions.values()]
        report.questions += self._never_refused(runner)
        report.notes = _unverified(runner) + runner.machine.unreached(self.machine_parts)
        report.bounds = [*bounds_of(runner, limits, self.skipped, self.called), *sorted(self.bounds)]
        report.is_cut_short = bool(stopped or report.doubts or any(not finding.plan for finding in findings))
        _accept(report, accepted)
        if report.findings and runner.recipe.graph and not self.committed:
            report.preface = _never_committed(runner)
        if report.findings and (name := _uncorrelated(runner)):
            report.notes.append(f"All events were judged as one saga. If each {name} begins its own, give correlate=.")
        if stopped:
            (report.notes if report.findings else report.doubts).append(stopped)
        elif not (report.findings or report.doubts):
            if limits.max_faults and any(not finding.plan for finding in report.accepted):
                report.doubts.append("An accepted finding needs no fault, so no fault was tried. Fix that one first.")
            else:
                report.doubts += self._unchecked(runner, limits.max_faults)
        return report

    def _never_refused(self, runner: Runner) -> Iterator[Question]:
        """Commands whose refusal, which no run could try, would call for undos."""
        undoable = False
        for step in runner.recipe.graph.steps if runner.recipe.graph else ():
            may_be_refused = step.kind in ("compensable", "pivot")
            if undoable and may_be_refused and self.skipped.get((step.action, "error")) == Need.REFUSAL:
                yield never_refused(step)
            undoable |= step.kind == "compensable" and step.action in self.called

    def _coverage(self, runner: Runner) -> dict[str, dict[str, str]]:
        graph = runner.recipe.graph
        aimed_at = {name for name, _ in (*self.tried, *self.skipped)}
        coverage: dict[str, dict[str, str]] = {}
        for name in dict.fromkeys([*(graph.names if graph else ()), *sorted(self.called | aimed_at)]):
            if graph and name == graph.escalation_call:
                otherwise = SPARED
            elif name in self.called:
                otherwise = NO_FAULT_TO_SPARE
            else:
                otherwise = "an event is only duplicated" if name in aimed_at else UNREACHED
            coverage[name] = {
                kind: TRIED if (name, kind) in self.tried else self.skipped.get((name, kind), otherwise)
                for kind in KINDS
            }
            if (name, WAITS) in self.tried:
                coverage[name][WAITS] = TRIED
        for name, what in sorted(self.sampled):
            coverage.setdefault(name, {})[what] = SAMPLED
        return coverage

    def _unchecked(self, runner: Runner, max_faults: int) -> list[str]:
        """Why finding nothing would not be a pass."""
        graph, history, ended = runner.recipe.graph, runner.unfaulted.history, _how_it_ended(runner)
        if graph is None and not runner.recipe.invariants:
            return ["With no graph and no invariants, no compensation was judged. Pass graph=CompensationGraph(...)."]
        if graph is not None:
            runner.check_spelling(history)
            if unreached := [action for action in graph.required if action not in self.called]:
                return [f"No run reached {', '.join(unreached)}.{ended} Check the events, or mark the step optional."]
            if not self.committed or self.called.isdisjoint(graph.by_action):
                return [f"No run committed, so the saga was never seen to succeed.{ended} Check the events and fakes."]
        if max_faults and not self.tried:
            return ["No fault could be injected. Widen faults= or targets=; `coverage` says why each was left out."]
        return []


def _accept(report: Report, accepted: Sequence[Acceptance]) -> None:
    causes = dict.fromkeys(each.cause for each in accepted if each.is_for(report.saga))
    found = {finding.identity for finding in report.findings}
    report.accepted = [finding for finding in report.findings if finding.identity in causes]
    report.findings = [finding for finding in report.findings if finding.identity not in causes]
    report.no_longer_found = [] if report.is_cut_short else [cause for cause in causes if cause not in found]
    if report.accepted:
        report.notes.append("A plan that shows an accepted finding was not tried with further faults.")


def _with_timeline(question: Question, runner: Runner) -> Question:
    judgement = runner.run(question.plan, tracing=True)
    if question not in questions_of(judgement):
        return question  # It was asked of other events.
    return replace(question, timeline=Narrator(judgement, runner.events).timeline())


def _how_it_ended(runner: Runner) -> str:
    error = runner.unfaulted.history.error
    cause = f", from {error.__cause__!r}" if error and error.__cause__ else ""
    raised = error and Narrator(runner.unfaulted, runner.events).mask(f"{error!r}{cause}")
    return f" With no fault the saga raised {raised}." if raised else ""


def _never_committed(runner: Runner) -> str:
    missing = next((outcome.missing for outcome in runner.unfaulted.outcomes if outcome.missing), "a step")
    fact = f"No run committed: even with no fault, {missing} does not stand.{_how_it_ended(runner)}"
    return f"{fact} Check the saga, its events and its fakes before anything else."


def _uncorrelated(runner: Runner) -> str | None:
    """The name of a handler's first event, if another such event differs from it."""
    history = runner.unfaulted.history
    if runner.recipe.correlate or history.starts:
        return None
    events = [each for each in history.deliveries if each.origin == "outside"]
    return next((each.name for each in events[1:] if each.name == events[0].name and not history.is_repeat(each)), None)


def _unverified(runner: Runner) -> list[str]:
    graph, judgement = runner.recipe.graph, runner.unfaulted
    if graph is None or judgement.ledger is None:
        return []
    effects = [effect for effect in judgement.ledger.effects if effect.step.kind == "compensable"]
    blind = dict.fromkeys(effect.step.action for effect in effects if not effect.call.endpoint.stateful)
    unshown = dict.fromkeys(
        effect.step.action for effect in effects if effect.call.endpoint.stateful and not effect.states
    )
    notes = []
    if (free := [step.action for step in graph.steps if step.varies]) and not runner.recipe.invariants:
        notes.append(f"With varies=True and no invariant, the total is not verified for {', '.join(free)}.")
    if blind:
        notes.append(
            f"Judged by calls alone: {', '.join(blind)}. Without `state`, it is not verified that the undo restores "
            "anything, or that a repeated or late call is harmless."
        )
    if unshown:
        notes.append(f"{', '.join(unshown)} changed no `state`, so it is not verified that the undo restores anything.")
    return notes
