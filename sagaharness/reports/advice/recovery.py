"""Advice for an effect that a restart left standing."""

from itertools import takewhile

from sagaharness.model.call import Call
from sagaharness.reports.advice.failed_run import Advice, FailedRun
from sagaharness.reports.clues import listed


def across_a_restart(run: FailedRun, call: Call, undo: str | None) -> Advice:
    restart = run.history.restarts[-1][0]
    stored = [each for each in run.history.calls if each.endpoint.role == "store" and each.took_effect]
    fact = f"After the restart the saga {run.instead_of(undo, restart)}."
    if run.history.is_durable:
        text = f"{fact} An attempt that a crash cuts off may have taken effect: retry it safely, or undo it too."
        return Advice(text, "recovery")
    if run.history.reacts and run.history.last_wake < restart:
        return Advice(f"{fact} Nothing woke it: timers die with the process. Set them again in recovery.", "recovery")
    if not (before := [each for each in stored if each.tick < restart]):
        text = f"{fact} Nothing had reached the store. Record each step before taking it, so that recovery knows."
        return Advice(text, "recovery")
    if before[-1].tick < call.tick:
        when, remedy = f"before {call.name}", "That must be enough for recovery to know that the step may stand"
    else:
        when, remedy = "before the restart", f"Recovery must still see from it that {call.name} stands"
    last = run.narrator.describe(before[-1])
    text = f"{fact} Its last call to the store {when} was {last}. {remedy}, and then undo it or finish."
    return Advice(text + _next_stored(run, before[-1]), "recovery")


def _next_stored(run: FailedRun, last: Call) -> str:
    """When the record that the crash forestalled would have been made."""
    ledger = run.judgement.ledger
    if not (ledger and ledger.baseline) or len(run.history.fired) > 1:
        return ""
    usual = [each for each in ledger.baseline.history.calls if each.tick > last.tick]
    steps = list(takewhile(lambda each: each.endpoint.role != "store", usual))
    if not (0 < len(steps) < len(usual)):
        return ""
    return f" With no crash, the next is {usual[len(steps)].name}, after {listed([each.name for each in steps])}."
