"""Reduce each failing plan until nothing can be dropped, and make one finding of each cause."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from sagaharness.judge.judgement import Judgement
from sagaharness.model.cause import TRIGGERS, Cause
from sagaharness.model.eligibility import why_not
from sagaharness.model.fault import LAST, Plan, faults_in, with_fault_at
from sagaharness.model.fault_kinds import Need
from sagaharness.model.finding import Finding
from sagaharness.model.history import History
from sagaharness.reports.clues import contrast
from sagaharness.reports.explain import explain
from sagaharness.search.choices import moments
from sagaharness.search.determinism import difference
from sagaharness.search.durations import DAY, DELAYS
from sagaharness.search.runner import Runner

Tried = Collection[tuple[str, str]]
"""Each call that a search has struck, with the kind of fault."""


def complexity(plan: Plan) -> tuple[int, ...]:
    """Of two plans for one cause, the one that is easier to read has less."""
    return (
        len(faults_in(plan)),
        len(plan),
        sum(sum(map(bool, (f.times != 1, f.after is not None, f.form, f.lasting, f.wait))) for f in plan),
        sum(fault.times for fault in plan),
    )


def ranked(findings: list[Finding]) -> list[Finding]:
    """By how soon production would meet them. Of two as soon, one that only hangs comes second."""

    def rank(finding: Finding) -> tuple[object, ...]:
        soon = len(faults_in(finding.plan)), TRIGGERS.index(finding.trigger)
        return *soon, finding.kind == "stuck", complexity(finding.plan)

    return sorted(findings, key=rank)


class Reducer:
    """Many causes share the parts of their plans, so it runs no plan twice."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._judged: dict[Plan, Judgement] = {(): runner.unfaulted}

    def run(self, plan: Plan) -> Judgement:
        if plan not in self._judged:
            self._judged[plan] = self.runner.run_afresh(plan)
        return self._judged[plan]

    def findings(self, failures: Mapping[Cause, Plan], tried: Tried) -> tuple[list[Finding], list[str]]:
        """The findings in their order, and any doubt that running their plans again has raised."""
        shrunk: dict[Cause, Plan] = {}
        for cause, plan in (self.shrink(*failure) for failure in failures.items()):
            shrunk[cause] = min(shrunk.get(cause, plan), plan, key=complexity)
        findings: list[Finding] = []
        for cause, plan in shrunk.items():
            if _is_other_half(cause, shrunk):
                continue
            traced = self.runner.run_afresh(plan, tracing=True)
            violation = next((each for each in traced.violations if each.cause(traced.history) == cause), None)
            if doubt := difference(plan, traced.history, self.run(plan).history, reproduced=violation is not None):
                return ranked(findings), [doubt]
            assert violation is not None
            self.runner.check_spelling(traced.history)
            findings.append(explain(violation, traced, self.runner.events, plan, self._contrast(plan, tried)))
        return ranked(self._regrouped(findings)), []

    def _regrouped(self, findings: list[Finding]) -> list[Finding]:
        """A plan that goes wrong even without one of its faults needs the same change as that shorter one."""
        changes = {finding.identity: finding.change for finding in findings}

        def change_for(finding: Finding) -> str:
            causes = (cause for shorter in _shorter(finding.plan) for cause in _causes(self.run(shorter)))
            return next((changes[cause] for cause in causes if cause in changes), finding.change)

        return [replace(finding, change=change_for(finding)) for finding in findings]

    def shrink(self, cause: Cause, plan: Plan) -> tuple[Cause, Plan]:
        """The smallest plan for this symptom. If the last fault was not needed, the cause is an earlier one's."""
        plan = tuple(replace(fault, drawn=False) for fault in plan)
        for shorter in _shorter(plan):
            for other in _causes(self.run(shorter)):
                if other.symptom == cause.symptom:
                    return self.shrink(other, shorter)
        for simpler in self._simpler(plan):
            judgement = self.run(simpler)
            if cause in _causes(judgement) and all(fault in judgement.history.fired for fault in simpler):
                return self.shrink(cause, simpler)
        return cause, plan

    def _simpler(self, plan: Plan) -> Iterator[Plan]:
        for position, fault in enumerate(plan):
            options = [replace(fault, times=1, lasting=None), replace(fault, after=None), replace(fault, occurrence=1)]
            options += replace(fault, form=None), replace(fault, lasting=None), replace(fault, wait=fault.wait and 1)
            if isinstance(fault.after, float) and fault.after > DAY and (fault.after != LAST or fault.is_pause):
                options += (replace(fault, after=delay) for delay in DELAYS if delay < fault.after)
            if fault.after == LAST:
                history = self.run(plan).history
                waits = (wait for wait in history.waits if wait.fault == fault)
                options += (replace(fault, after=after) for wait in waits for after, _ in moments(wait, history))
            for option in options:
                if option != fault:
                    yield with_fault_at(plan, position, option)

    def _contrast(self, plan: Plan, tried: Tried) -> str:
        history = self.run(plan).history
        if history.pauses:
            passes = not self.run(faults_in(plan)).violations
            needs = "one replica: if they take turns" if history.is_only_sticky else "the race: with no pause"
            return f"It needs {needs}, the run {'passes' if passes else 'fails in another way'}."
        for supposing, nearest in _neighbours(plan, history, tried):
            other = self.run(nearest)
            passes = not (other.violations or other.unknowns or self.runner.recipe.overdue(other.history))
            if passes and all(fault in other.history.fired for fault in nearest):
                return contrast(supposing, history, other.history)
        return ""


def _shorter(plan: Plan) -> Iterator[Plan]:
    return (plan[:position] + plan[position + 1 :] for position in range(len(plan)))


def _causes(judgement: Judgement) -> list[Cause]:
    """None, if shrinking has moved a refusal to a repeat, where no search would put it."""
    history = judgement.history
    for call in history.calls:
        if call.fault and call.repeat and why_not(call.fault.kind, call, history, call.fault.form) == Need.FIRST_TRY:
            return []
    return judgement.causes


def _neighbours(plan: Plan, history: History, tried: Tried) -> Iterator[tuple[str, Plan]]:
    """The plan with its last fault milder, nearest first, and then without it. Each comes after its difference."""
    if (last := history.last_fault) is None or last not in plan:
        return
    is_held = last.does.is_delay or any(event.fault == last for event in history.deliveries)
    position, target = plan.index(last), last.target
    usually = "simply times out" if last.does.caller == "timeout" else "is refused in the usual way"
    held = f"the second copy of {target}" if last.kind == "duplicate" else target
    untimed = f"If {held} is held until all else has happened" if is_held else f"Without the delay at {target}"
    milder = {
        f"If {target} fails only once": replace(last, times=1, lasting=None),
        untimed: replace(last, after=None),
        f"If {target} {usually}": replace(last, form=None),
    }
    if last.does.is_delay and isinstance(last.after, float):
        del milder[untimed]  # That hold may let no time pass, so it would read as a longer delay that is safe.
    if last.does.caller == "timeout":
        milder[f"If {target} never arrives"] = replace(last, kind="lost_request", after=None, form=None)
        milder[f"If {target} is refused"] = replace(last, kind="error", after=None, form=None)
    elif last.wait:
        milder[f"If the cancellation comes during {target}"] = replace(last, wait=None)
    elif last.kind == "crash_after":
        milder[f"If the crash comes just before {target}"] = replace(last, kind="crash_before")
    for supposing, fault in milder.items():
        if fault != last and (target, fault.kind) in tried:
            yield supposing, with_fault_at(plan, position, fault)
    without = "Without the cancellation" if last.wait else f"Without the fault at {target}"
    yield without if plan[1:] else "With no fault", plan[:position] + plan[position + 1 :]


def _is_other_half(cause: Cause, shrunk: Mapping[Cause, Plan]) -> bool:
    """A saga that does nothing about its last step's timeout is wrong whether or not that call landed."""
    return (cause.rule, cause.step) == ("never_learned", cause.at) and any(
        other.rule in ("not_undone", "unfinished", "not_finished")
        and (other.trigger, other.at) == (cause.trigger, cause.at)
        and plan[:-1] == shrunk[cause][:-1]
        for other, plan in shrunk.items()
    )
