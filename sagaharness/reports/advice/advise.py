"""Choose the advice for a violation."""

from collections.abc import Callable

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.model.arguments import request_of
from sagaharness.model.call import Call
from sagaharness.model.history import History
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.advice.liveness import unhandled, waits
from sagaharness.reports.advice.pivot import after_pivot, unfinished
from sagaharness.reports.advice.races import race
from sagaharness.reports.advice.repeats import action_twice, undo_twice
from sagaharness.reports.advice.rollback import late, never_learned, not_undone, undo_failed, undo_in_vain
from sagaharness.reports.clues import is_slip
from sagaharness.reports.narrator import Narrator

BY_RULE = {
    "not_finished": "A graph that begins with a retriable step has no way back. Retry until it is done, or escalate.",
    "surplus": "Undo a try before going on to another. If the step may stand more often after a failure, as with a "
    "split payment, say so with varies=True. If the tries are one request, give them a key= or ignore= what differs.",
    "said_success": "Report success only once each required step is known to be done.",
    "said_failure": "Once each required step stands, report success, whatever else has failed.",
    "key_reused": "The service takes it for a repeat. Give each step and each item a key of its own.",
    "unnamed_change": "The graph does not name this call, so it counts as a read. Add a Step for it, with its undo.",
    "changed_unseen": "None of the saga's calls changed it. Look for another fake that does, "
    "or for a `state` function that depends on the time.",
    "other_arguments": "Give the undo the values that its action had. If an argument is only a remark or a counter, "
    "name it: Step(..., ignore=[...]). If they differ in another way, say how they pair up with match=.",
    "never_happened": "Undo only the steps that were tried. If the service ignores an undo for what it never did, "
    "give a fake with `state` to show it.",
    "other_instance": "Undo only what this instance did: not after its own try was refused, and not from a list of "
    "undos that the instances share.",
    "out_of_order": "Undo in reverse order. If the steps are independent, say so with needs=[...] or ordered=False.",
    "keeps_failing": "The runtime retries this for ever. Fix the error, or make it one that is not retried.",
    "never_stops": "Retrying cannot mend a failure that is permanent. Treat it as an answer, or give up and escalate.",
}


def advise(violation: Violation, judgement: Judgement, narrator: Narrator) -> Advice:
    advice = _advice(FailedRun(violation, judgement, narrator))
    if call := _undeclared_failure_of_a_repeat(judgement.history):
        remedy = f"If the service never refuses a repeat, name its refusal: Step({call.name!r}, ..., fails_with=...)."
        return advice._replace(text=f"{advice.text} {remedy}".strip())
    return advice._replace(text=f"{_missing_item(violation, judgement, narrator)}{advice.text}")


def _advice(run: FailedRun) -> Advice:
    violation = run.violation
    if violation.kind == "unhandled":
        # A participant's failure needs one `except` at the top, whichever line it came through.
        death = violation.detail
        is_a_calls = any(call.reply and call.reply[1] is death.error for call in run.judgement.history.calls)
        return Advice(unhandled(run), death.where if is_a_calls else violation.rule)
    if violation.kind == "race" or (run.history.pauses and violation.kind != "invariant"):
        return race(run)
    slip = next((each for each in run.exceptions if is_slip(each, run.history)), None)
    if slip and violation.rule in ("not_undone", "unfinished", "not_finished", "waits"):
        where = slip.origin.place
        return Advice(f"The saga's own code raised {slip.kind.__name__} at {where}. Fix that first.", where)
    advisers: dict[str, Callable[[FailedRun, Call], Advice]] = {
        "not_undone": not_undone,
        "undo_failed": undo_failed,
        "undo_in_vain": undo_in_vain,
        "late": late,
        "never_learned": never_learned,
        "after_pivot": after_pivot,
        "action_twice": action_twice,
        "undo_twice": undo_twice,
    }
    if violation.call and violation.kind != "invariant" and violation.rule in advisers:
        return advisers[violation.rule](run, violation.call)
    if violation.rule == "not_finished" and not run.history.tries(violation.step or ""):
        text = f"The saga never sent {violation.step}. A graph that begins with a retriable step has no way back."
        return run.about(None, violation.rule, f"{text} Get it done, or escalate.")
    if violation.rule == "unfinished":
        return unfinished(run)
    if violation.rule in ("waits", "no_timeout"):
        return waits(run, violation.call)
    text = "" if violation.kind == "invariant" else BY_RULE.get(violation.rule, "")
    return run.about(violation.call, violation.rule, text)


def _missing_item(violation: Violation, judgement: Judgement, narrator: Narrator) -> str:
    """Where a step stands for some items, the heading does not say for which it does not."""
    ledger = judgement.ledger
    for outcome in judgement.outcomes if violation.rule in ("unfinished", "not_finished") else ():
        if ledger and ledger.baseline and outcome.missing == violation.step:
            done = {ledger.item(each.call) for each in outcome.wanted.get(outcome.missing or "", ())}
            usual = ledger.baseline.standing.get((outcome.instance, outcome.missing or ""), ())
            if done and (call := next((each for each in usual if ledger.item(each) not in done), None)):
                return f"With no fault {narrator.describe(call)} stands too, and here it does not. "
    return ""


def _undeclared_failure_of_a_repeat(history: History) -> Call | None:
    """With no `fails_with`, a search takes the error for one that any try can meet."""
    fault = history.last_fault
    if fault is None or fault.kind != "error" or fault.form is not None:
        return None
    tries = history.tries(fault.target)
    call = next((each for each in tries if each.fault == fault), None)
    if call is None or call.step.fails_with is not None or not (call.step.key or call.step.idempotent):
        return None
    earlier = (each for each in tries if each.tick < call.tick and each.took_effect)
    return call if request_of(call) in map(request_of, earlier) else None
