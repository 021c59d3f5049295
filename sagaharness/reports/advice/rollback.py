"""Advice for an effect that should have been undone."""

import math

from sagaharness.model.arguments import has_key_of
from sagaharness.model.call import Call
from sagaharness.model.cause import trigger_of
from sagaharness.reports.advice.cancellation import cancelled
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.advice.recovery import across_a_restart
from sagaharness.reports.clues import listed
from sagaharness.reports.wording import counted, event_called


def not_undone(run: FailedRun, call: Call) -> Advice:
    history, failed, struck = run.history, run.failed, run.struck
    undo = call.endpoint.step.undo if call.endpoint.step else None
    if not (failed or run.fault):
        missing = run.violation.detail
        if missing and not history.by_name.get(missing):
            return Advice(
                f"Nothing failed, yet {missing} was never called, so the run did not commit. Make the saga "
                "reach it, give the harness the events that it waits for, or mark that step optional=True. "
                f"If the saga meant to give up{_after_waiting(run)}, it must undo {call.name}.",
                missing,
            )
        undos = [each for each in history.calls if each.endpoint.role == "undo"]
        names = listed(list(dict.fromkeys(each.name for each in undos)))
        fact = f"sent {names}{_on_a_timer(run, undos[0])}" if undos else "did not finish"
        return run.about(call, "no fault", f"Nothing failed, yet the saga {fact}. Do all steps, or undo them all.")
    if history.restarts and (run.trigger == "crash" or not struck or struck.tick < history.restarts[-1][0]):
        return across_a_restart(run, call, undo)
    if run.trigger == "cancellation":
        return cancelled(run, undo)
    if call.seen == "ok" and (last_undo := _turned_back_before(run, call)):
        text = (
            f"The saga sent {call.name} after {last_undo.name}, and never undid it. Once it rolls back, it must "
            "start no more work: stop the tasks that are still running, and let no late reply move it forward."
        )
        return Advice(text, "forward in a rollback")
    if run.judgement.escalated:
        text = f"The saga escalated without trying {undo}. Escalating is for what it cannot mend: run the undos."
        return run.in_the_handling(failed, "escalation", text)
    if failed and failed.endpoint.role == "undo":
        fact = f"After {failed.name} failed, the saga {run.instead_of(undo, failed.seen_tick)}."
        if failed.fault:
            return Advice(f"{fact} Retry that undo, or go on to the others and escalate.", "failed undo")
        text = f"{fact} The participant itself refused that undo. Send {undo} first, or in its place."
        return run.in_the_handling(failed, "rollback", text)
    if run.trigger == "repeat" and run.fault:
        fact = f"The second copy of {event_called(run.fault.target)} led to this."
        return Advice(f"{fact} Remember what was handled, and ignore a copy.", "second copy")
    if (len(run.violation.left) == 1 or call is not struck) and (own := _in_doubt(run, call, undo)):
        return own
    # Of several tries, the last is the one whose failure the saga had to deal with.
    tries = (each for each in reversed(history.calls) if struck and each.fault == struck.fault)
    if (cause := next(tries, failed)) is None:
        return run.about(call, "undo", "Undo each step that was begun.")
    if cause.seen == "ok":
        how = "was slow to answer" if cause.fault and cause.fault.does.is_delay else "answered"
        fact = f"{cause.name} {how}. After sending it, the saga {run.instead_of(undo, cause.tick)}."
        text = f"{fact} Whatever ran out meanwhile, finish each step or undo each that may stand."
        return run.in_the_handling(cause, "undos", text)
    what = "failed" if cause.seen == "failed" else "gave no answer in time"
    since = cause.seen_tick or cause.tick
    later = [each for each in history.calls if each.tick > since and each.endpoint.step]
    # A step that may be left out, such as a notice, may well be sent because of the failure.
    begun = {each.name for each in history.calls if each.tick <= since}  # More of those may be retries.
    onward = [each for each in later if each.step.kind != "best_effort" and each.name not in begun]
    if cause.endpoint.role == "action" and onward and all(each.endpoint.role == "action" for each in later):
        fact = f"After {cause.name} {what}, the saga went on to {onward[-1].name} as if it had worked."
        return run.in_the_handling(cause, "undos", f"{fact} Get that step done, or undo the others.")
    fact = f"After {cause.name} {what}, the saga {run.instead_of(undo, since)}."
    if cause.endpoint.role == "undo":
        return Advice(f"{fact} Retry that undo, or go on to the others and escalate.", "failed undo")
    if cause.endpoint.role == "store":
        return run.in_the_handling(cause, "undos", f"{fact} Retry the store, or run the undos when it fails.")
    text = f"{fact} That way out must undo each step that may stand."
    if undo is None:
        text += f" The graph names no undo for {call.name}: write one or, if it may stay, say kind='best_effort'."
    return run.in_the_handling(cause, "undos", text)


def _turned_back_before(run: FailedRun, call: Call) -> Call | None:
    """The last undo before this action, if nothing failed after it and the run did not commit all the same."""
    own = [each for each in run.history.calls if each.instance == call.instance]
    undos = [each for each in own if each.endpoint.role == "undo"]
    has_failed = any(each.tick > call.tick and (each.fault or each.seen != "ok") for each in own)
    is_rolled_back = undos and undos[-1].tick < call.tick and not run.judgement.outcomes[call.instance].committed
    return undos[-1] if is_rolled_back and not has_failed else None


def _after_waiting(run: FailedRun) -> str:
    timeouts = (each for each in run.exceptions if issubclass(each.kind, TimeoutError))
    return next((f" when its wait at {each.origin.place} ran out" for each in timeouts), "")


def _on_a_timer(run: FailedRun, call: Call) -> str:
    before = [each for each in run.history.deliveries if each.tick < call.tick]
    return (
        f" when the timer for {event_called(before[-1].name)} fired" if before and before[-1].origin == "timer" else ""
    )


def _stopped_waiting(run: FailedRun, call: Call) -> bool:
    """Whether the saga never took the reply, or had turned back by then."""
    meanwhile = (each for each in run.history.calls if call.tick < each.tick < call.seen_tick)
    return call.seen in (None, "timeout") or any(
        each.instance == call.instance and each.endpoint.role in ("undo", "escalation") for each in meanwhile
    )


def _in_doubt(run: FailedRun, call: Call, undo: str | None) -> Advice | None:
    """If the saga gave up on the call before it had the answer."""
    if call.fault and call.fault.kind == "slow" and _stopped_waiting(run, call):
        text = f"The saga stopped waiting for {call.name}, which does not stop the remote work. Undo it too."
        return Advice(text, "under way")
    if call.seen == "timeout" or (trigger_of(call.fault) == "unknown outcome" and call.seen is None):
        fact = f"The saga never heard that {call.name} worked, and {run.instead_of(undo, call.tick)}."
        remedy = "undo that step too" if undo else "ask whether it did"
        retries = [each for each in run.history.by_name[call.name] if each.tick > call.tick]
        if not (retries := [each for each in retries if each.has_arguments_of(call)]):
            text = f"No answer does not mean no effect: {remedy}, or retry it with the same key."
        elif retries[-1].seen == "failed":
            text = f"That a retry failed says nothing of the first try: {remedy}, or go on retrying."
        else:
            text = f"When the retries run out, the outcome is still unknown: {remedy}, or escalate."
        return Advice(f"{fact} {text}", "doubt")
    if call.seen == "failed":
        remedy = "Undo it too." if undo else "Finish it with another try, or escalate."
        return Advice(f"{call.name} failed, yet did some of its work. {remedy}", "partial")
    has_answer = call.endpoint.replies and not (call.endpoint.is_command and call.result is None)
    answered = call.seen_tick or (math.inf if has_answer else call.tick)
    if run.failed and call.tick < run.failed.seen_tick < answered:
        other = "another call of it" if run.failed.name == call.name else run.failed.name
        if _stopped_waiting(run, call):
            fact = f"The saga had no answer from {call.name} when {other} failed, yet it took effect."
            skipped = "had answered"
        else:
            fact, skipped = f"{call.name} answered after {other} had failed.", "come before the one that failed"
        return Advice(f"{fact} Undo each step that was begun, and not only those that {skipped}.", "under way")
    return None


def undo_failed(run: FailedRun, call: Call) -> Advice:
    undo = run.violation.other
    assert undo is not None and run.judgement.ledger is not None
    tries = [each for each in run.history.by_name[undo.name] if each.tick > call.tick and not each.took_effect]
    if run.history.restarts and undo.tick < run.history.restarts[-1][0]:
        text = f"{undo.name} had not gone through when the saga restarted, and recovery did not send it again."
        return Advice(f"{text} Keep the undo on record until it is confirmed.", "recovery")
    is_cut_short = undo.fault == run.fault or (run.struck is None and undo.tick < run.fired_at())
    if run.trigger == "cancellation" and is_cut_short:
        return cancelled(run, undo.name, undo_failed=True)
    if not undo.fault and undo.landed:
        why = run.narrator.outcome(undo) + (f" ({undo.error})" if str(undo.error or "") else "")
        text = f"No fault struck {undo.name}: the participant itself {why}. Check its arguments and its order."
        return run.about(undo, "refused undo", text)
    has_escalation = run.judgement.ledger.graph.escalation is not None
    how = "escalate" if has_escalation else "escalate, and name that in the graph's escalation="
    fact = f"The saga gave up on {undo.name} after {counted(len(tries), 'try', 'tries')}"
    if run.judgement.escalated:
        return run.about(undo, "give up", f"{fact}, and did not escalate after that. Escalate once it fails.")
    end = f"raised {type(run.history.error).__name__}" if run.history.error else "told nobody"
    return Advice(f"{fact}, and {end}. Retry it until it goes through, or {how}.", "failed undo")


def undo_in_vain(run: FailedRun, call: Call) -> Advice:
    undo = run.violation.other
    fact = f"{run.narrator.describe(undo)} was accepted, and left the state as shown. " if undo else ""
    text = "Fix its arguments, or the participant; if the difference is harmless, leave it out of `state`."
    if undo and has_key_of(undo, call):
        text += " It has the key of its action: if the service takes that for a repeat, give it one of its own."
    return Advice(fact + text, f"undo in vain of {call.name}")


def late(run: FailedRun, call: Call) -> Advice:
    undo = run.violation.other
    text = (
        f"{undo.name if undo else 'The undo'} overtook it. Have the service fence it off: remember the undo, and "
        "decline an action that comes after it. If the real service does, make the fake do so too."
    )
    if call.seen == "ok":
        text += " The saga did hear of the late success, so it could also undo the step again."
    return Advice(text, "fence")


def never_learned(run: FailedRun, call: Call) -> Advice:
    if run.history.restarts:
        return across_a_restart(run, call, None)
    text = "It would have ended the same had the request been lost. Retry with the same key, ask, or undo the step."
    if error := run.history.error:
        text += f" To hand the doubt to the caller, say so: escalation={type(error).__name__}."
    return Advice(text, f"forward with {call.name}" if call.step.kind == "retriable" else "doubt")
