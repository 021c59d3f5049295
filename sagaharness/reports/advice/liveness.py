"""Advice for a saga that waits for ever, or whose own exception nothing handles."""

from sagaharness.model.call import Call
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.wording import is_unanswered


def waits(run: FailedRun, call: Call | None) -> Advice:
    if run.violation.rule == "no_timeout":
        text = "No timer ends this wait. Start one with each command."
        text += " If your broker loses nothing, leave lost_request and lost_reply out of faults=."
        return Advice(text, "timeout")
    if call and is_unanswered(call):
        return Advice(f"{call.name} was sent with no timeout. Give it one, and handle its running out.", "timeout")
    text = "Put a deadline on the wait, and make sure that each path which fails also ends it."
    return Advice(text, f"wait after {run.trigger}")


def unhandled(run: FailedRun) -> str:
    where = run.violation.detail.where
    if not where.startswith("the handler of "):
        return "Nothing awaits this, so its failure is lost. Catch the exception inside it, or await it."
    events = [each for each in run.history.deliveries if each.name == where.removeprefix("the handler of ")]
    if any(map(run.history.is_repeat, events)):
        return "That event came twice. Ignore one that no longer applies."
    if run.fault and (run.fault.does.is_delay or run.fault.after is not None):
        return "That event came after the saga had moved on. Handle it in each state that it can reach."
    return "Fix that error, or ignore the event where it does not apply."
