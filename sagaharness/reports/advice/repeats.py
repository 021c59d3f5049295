"""Advice for an action or an undo that took effect twice."""

from datetime import timedelta

from sagaharness.kernel.timers import SECOND
from sagaharness.model.call import Call
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.wording import event_called


def action_twice(run: FailedRun, call: Call) -> Advice:
    first = run.violation.other
    why, change = _why_again(run, call, first)
    if call is first or (first and call.key is not None and call.key == first.key):
        return _acted_twice(run, call, first)
    if call.key is not None:
        remedy = "Make the key once, and keep it until the outcome is known."
        if change in ("recovery", "second copy"):
            remedy = "Work the key out from the event, so that it is the same whenever the event is handled."
        if run.history.is_durable and change in ("recovery", "retry"):
            remedy = "The runtime runs that code again: work the key out from the id of the workflow or message."
        fact = "The two have different keys. " if first and first.key is not None else ""
        return Advice(f"{why}{fact}{remedy}", "one key")
    text = (
        "Send it once, or with a key that each try shares: Step(..., key=...). "
        "If a repeat is harmless, say idempotent=True; if both are meant, varies=True."
    )
    return Advice(why + text, change)


def _acted_twice(run: FailedRun, call: Call, first: Call | None) -> Advice:
    times = [each.micros for each in run.history.landings if each.call in (first, call)]
    gap = timedelta(seconds=(times[-1] - times[0]) // SECOND)
    if not (run.history.reads_clock and gap):
        text = "Make it honour the key, or stop calling the step idempotent."
        return Advice(f"The service acted twice on one request. {text}", "idempotent service")
    text = (
        f"The service acted twice on one request, whose copies landed {gap} apart. If it ignores keys, make it "
        "honour them. If they expire, ask what became of an old try before sending it again or, if no call can "
        "take that long, give max_delay=."
    )
    return Advice(text, "idempotent service")


def undo_twice(run: FailedRun, undo: Call) -> Advice:
    why, change = _why_again(run, undo, run.violation.other)
    if undo.endpoint.stateful:
        text = "The service acted on both. Have it do nothing when it has already undone this."
        return Advice(why + text, "idempotent undo")
    if left := run.violation.left:
        text = f"No undo was for {run.narrator.describe(left[-1])}. Give each undo the values of its own action."
        return run.about(undo, "wrong item", text)
    text = "Remember which undos went through. If a repeat is harmless, give a fake with `state` to show it."
    return Advice(why + text, change)


def _why_again(run: FailedRun, call: Call, first: Call | None) -> Advice:
    if first and first.process != call.process and any(first.tick < at for at, *_ in run.history.restarts):
        return Advice("It was sent again after the restart. ", "recovery")
    unprovoked = run.about(call, "twice", "")
    if first is None or first is call:
        return unprovoked
    between = (each for each in run.history.deliveries if first.tick < each.tick < call.tick)
    if copy := next((each for each in between if run.history.is_repeat(each)), None):
        return Advice(f"It was sent again for the second copy of {event_called(copy.name)}. ", "second copy")
    if first.replica != call.replica:
        return Advice("Each of two replicas sent it. ", "replicas")
    if first.seen == "ok" and first.seen_tick < call.tick:
        return unprovoked
    return Advice("It was sent again for want of an answer. ", "retry")
