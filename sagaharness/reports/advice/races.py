"""Advice where the bug needs a race."""

from sagaharness.model.call import Call
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.races import conflict_in


def race(run: FailedRun) -> Advice:
    history = run.judgement.history
    conflict = conflict_in(history, run.violation)
    call = conflict.later if conflict else run.violation.call
    if run.history.is_only_sticky:
        text = "One event left something in its replica's memory that a later one used. Clear it, or store it."
    elif run.violation.rule == "anothers_value":
        text = "The instances share an object, a global or a record. Keep what belongs to one in its own variables."
    elif any(pause.end_micros > pause.micros for pause in run.history.pauses):
        text = (
            "A worker can stall at any moment, for longer than any lease, and then go on as if it had not. "
            "Have the participant refuse it: send an idempotency key, or a fencing token that it checks."
        )
    elif run.violation.kind == "stuck":
        text = "Each may be waiting for the other. Take locks in one order, and put a deadline on each wait."
    elif conflict and conflict.earlier:
        read, write = (_named(run, each) for each in (conflict.earlier, conflict.later))
        text = (
            f"What {read} told the saga was out of date by {write}. "
            "Have the participant check and write in one step, or hold a lock that all replicas share."
        )
    elif run.history.is_spread and not (history.pauses or history.instances_overlap):
        text = "Each replica went by what it keeps in memory, which the other had outdated. Keep that in the store."
    else:
        text = "The work of two instances or replicas can come in this order. Make it safe, or take a lock."
    if run.violation.rule == "other_state" and run.fault:
        text += " If a step's values may depend on a failure, or on work that is later undone, give it varies=True."
    return run.about(call, "race", text)


def _named(run: FailedRun, call: Call) -> str:
    """All statements have one name."""
    return run.narrator.describe(call) if "sql" in call.args else call.name
