"""Advice for a saga that does not go forward once it must."""

from sagaharness.judge.violation import Violation
from sagaharness.model.call import Call
from sagaharness.model.history import History
from sagaharness.reports.advice.cancellation import past_a_shield
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.wording import counted


def undo_of_missing(violation: Violation, history: History) -> Call | None:
    """For a saga that is unfinished past its pivot: the call that undid the missing step, if its last try worked."""
    tries = history.tries(violation.step or "") if violation.rule == "unfinished" else []
    if not (tries and (last := tries[-1]).took_effect):
        return None
    undos = history.by_name.get(last.step.undo or "", ())
    return next((undo for undo in undos if undo.took_effect and undo.landed > last.landed), None)


def unfinished(run: FailedRun) -> Advice:
    step, restarts = run.violation.step or "", run.history.restarts
    tries = run.history.tries(step)
    undo, pivot = undo_of_missing(run.violation, run.history), run.violation.other
    if undo and pivot and undo.tick < pivot.tick:
        text = f"The saga sent {pivot.name} after {undo.name}. Once it rolls back, let nothing move it forward."
        return Advice(text, "forward in a rollback")
    if undo:
        text = f"{step} had worked, and the saga undid it with {undo.name}. Go back only once it is sure that"
        return Advice(f"{text} the pivot has not taken effect, and never will.", "pivot in doubt")
    if run.trigger == "cancellation":
        text = past_a_shield(run) or "Past the pivot, go on under asyncio.shield."
        return Advice(f"The saga was cancelled before {step} was done. {text}", "cancellation")
    if pivot and tries and tries[-1].tick < pivot.tick and _is_before(run, tries[-1], pivot):
        return _too_early(run, pivot, tries[-1])
    if restarts and not (tries and tries[-1].tick > restarts[-1][0]):
        text = f"After the restart the saga {run.instead_of(step, restarts[-1][0])}. Recovery must go forward."
        return Advice(text, "recovery")
    fact = f"gave up on {step} after {counted(len(tries), 'try', 'tries')}" if tries else f"never sent {step}"
    if tries and tries[-1].took_effect and tries[-1].seen == "ok":
        fact = f"got {step} through, but too little of it stands"
    text = f"The saga {fact}. Past the pivot it can only go forward: retry until it is done, or escalate."
    return Advice(text, f"forward with {step}") if tries else run.in_the_handling(run.failed, "forward", text)


def _is_before(run: FailedRun, call: Call, pivot: Call) -> bool:
    assert run.judgement.ledger is not None
    steps = run.judgement.ledger.graph.steps
    return steps.index(call.step) < steps.index(pivot.step)


def _too_early(run: FailedRun, pivot: Call, last_try: Call) -> Advice:
    name = last_try.name
    if last_try.seen == "ok":
        fact = f"The saga sent {pivot.name} once {name} was accepted, but that left too little standing."
        return Advice(f"{fact} A service may ignore a step after its undo: stay in a rollback.", f"void {name}")
    text = f"The saga sent {pivot.name} though it had not seen the last {name} work. Roll back, or retry first."
    return run.in_the_handling(last_try, "early pivot", text)


def after_pivot(run: FailedRun, undo: Call) -> Advice:
    pivot = run.violation.other
    assert pivot is not None
    if pivot.seen == "ok" and pivot.seen_tick < undo.tick and pivot.process == undo.process:
        text = f"The saga knew that {pivot.name} had worked. From then on, go forward whatever fails, or escalate."
        return Advice(text, "past the pivot")
    text = f"The saga did not know whether {pivot.name} had worked, and took it as failed."
    return Advice(f"{text} Find out, by retrying it or asking, or escalate.", "pivot in doubt")
