"""The assertions on a stepped run."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.fault import Fault
from sagaharness.model.finding import FindingKind
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.model.messages import name_of
from sagaharness.model.step import Step
from sagaharness.reports.narrator import Narrator
from sagaharness.reports.questions import questions_of
from sagaharness.reports.report import Report
from sagaharness.reports.wording import counted
from sagaharness.stepping.run import SteppedRun


def check_kinds(run: SteppedRun, kinds: Collection[str] | None) -> Report:
    """The findings of these kinds, or of all."""
    judgement = _judged(run, needs_graph=kinds is not None)
    if kinds is not None:
        judgement.violations = [each for each in judgement.violations if {each.kind, *each.implies} & set(kinds)]
    report = report_of(run, judgement)
    if report.verdict == "passed" and not (run.recipe.graph or run.recipe.invariants):
        raise _no_graph()
    return report


def check_duplicates(run: SteppedRun) -> Report:
    """What goes wrong only when an event or an undo is delivered twice."""
    known = {cause.symptom for cause in run.judgement().causes}
    was_sound, report = not known, Report(graph=run.recipe.graph, saga=run.recipe.name)
    for judgement, duplicate in run.with_each_duplicate():
        new = [each for each in judgement.violations if each.cause(judgement.history).symptom not in known]
        # In a run that is wrong already, a second copy may only change how that shows.
        judgement.violations = [each for each in new if was_sound or each.kind == "not_idempotent"]
        known.update(cause.symptom for cause in judgement.causes)
        report.findings += run.findings(judgement, duplicate)
        report.runs += 1
    return report


def check_undone(run: SteppedRun, steps: Sequence[Any], *, exactly: bool) -> Report:
    """That exactly these steps were undone, in this order; or that none of them was."""
    judgement = _judged(run, needs_graph=True)
    assert judgement.ledger is not None
    names = [step.action for step in steps_named(steps, judgement.ledger.graph)]
    effects = sorted(
        (effect for effect in judgement.ledger.effects if effect.undone), key=lambda e: (e.undone, -e.tick)
    )
    undone = [effect.step.action for effect in effects]
    once_each = [name for name, _ in groupby(undone)]
    judgement.violations = [each for each in judgement.violations if exactly and _belies_undo(each, names)]
    if exactly and names not in (undone, once_each):
        kind: FindingKind = "incomplete" if set(names) - set(undone) else "asymmetric"
        text = f"expected {_listed(names)} to be undone, in that order, but it was {_listed(once_each)}"
        judgement.violations = [Violation(kind, "expected", detail=text)]
    elif not exactly and (wrong := [name for name in once_each if name in names or not names]):
        judgement.violations = [Violation("asymmetric", "expected", detail=f"{_listed(wrong)} should not be undone")]
    return report_of(run, judgement)


def _belies_undo(violation: Violation, steps: list[str]) -> bool:
    """Whether one of these was undone in part, or more than once. The test itself says in which order."""
    return violation.step in steps and violation.rule not in ("out_of_order", "after_pivot")


def steps_named(given: Sequence[Any], graph: Graph | None) -> list[Step]:
    if graph is None:
        if given:
            raise SetupError("Steps are named in a graph. Give the harness graph=CompensationGraph(...).")
        return []
    names = [step.action if isinstance(step, Step) else name_of(step) for step in given]
    for name in names:
        if name not in graph.by_action:
            hint = suggestion(graph.by_undo[name][0].action if name in graph.by_undo else name, graph.by_action)
            raise SetupError(f"No step has the action {name!r}. {hint}")
    return [graph.by_action[name] for name in names]


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "nothing"


def _no_graph() -> SetupError:
    return SetupError("This assertion has nothing to judge by. Give the harness graph=CompensationGraph(...).")


def _judged(run: SteppedRun, *, needs_graph: bool) -> Judgement:
    if needs_graph and run.recipe.graph is None:
        raise _no_graph()
    if not (run.moves or run.simulation.history.calls):
        raise SetupError("The run has not begun, so there is nothing to judge. Call run() or advance() first.")
    return run.judgement()


def report_of(run: SteppedRun, judgement: Judgement) -> Report:
    history = judgement.history
    report = Report(run.findings(judgement), 1, graph=run.recipe.graph, saga=run.recipe.name)
    report.doubts += history.doubts
    report.questions += questions_of(judgement)
    unfired = [_unfired(fault, history) for fault in run.plan if fault not in history.fired and not fault.drawn]
    (report.notes if report.findings else report.doubts).extend(unfired)
    if not (history.calls or run.plan or report.findings or run.recipe.invariants):
        ended = f" It raised {Narrator(judgement, run.inputs).mask(repr(history.error))}." if history.error else ""
        report.doubts.append(f"The saga made no call, so nothing was checked.{ended} Check the event and the wiring.")
    return report


def _unfired(fault: Fault, history: History) -> str:
    calls = history.by_name.get(fault.target, [])
    count = len(calls) or sum(event.name == fault.target and bool(event.occurrence) for event in history.deliveries)
    if count < fault.occurrence:
        why = f"{fault.target} came {counted(count, 'time')}"
    elif fault.wait:
        why = f"the saga could not be cancelled in {counted(fault.wait, 'wait')} between that call and its next"
    elif fault.after is not None:
        why = "what its after= waits for never happened"
    else:
        why = "it cannot apply there, was armed too late, or another fault took that call"
    return f"{fault!r} never fired: {why}. Aim it at a call that this run makes."
