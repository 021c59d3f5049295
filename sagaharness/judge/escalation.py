"""Handing a case to a person excuses what is left, but only after a fault that the saga may be unable to mend."""

from collections.abc import Hashable

from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.model.call import Call
from sagaharness.model.fault_kinds import UNAVAILABLE
from sagaharness.model.history import History
from sagaharness.model.step import Step


def escalations(instance: int, ledger: Ledger) -> dict[Hashable, list[int]]:
    """With what the instance escalated, and when."""
    sent: dict[Hashable, list[int]] = {None: [tick for tick, who in ledger.history.escalations if who == instance]}
    for call in ledger.history.by_name.get(ledger.graph.escalation_call or "", ()):
        if call.took_effect and call.instance == instance:
            sent.setdefault(ledger.item(call), []).append(call.tick)
    return sent


def escalated_at(instance: int, ledger: Ledger) -> int:
    """When it last escalated, leaving out what it also does with no fault; or 0."""
    if not (ledger.history.escalations or ledger.graph.escalation_call in ledger.history.by_name):
        return 0
    sent, usual = escalations(instance, ledger), ledger.baseline.items if ledger.baseline else {}
    return max([0, *[ticks[-1] for item, ticks in sent.items() if len(ticks) > usual.get((instance, item), 0)]])


def is_excused(instance: int, escalated: int, pivot: Effect | None, ledger: Ledger) -> bool:
    history = ledger.history
    if any(crashed and tick < escalated for tick, _, crashed in history.restarts):
        return True
    if any(pause.point.tick < escalated and pause.end_micros > pause.micros for pause in history.pauses):
        return True  # It stalled, or waited for one that had, for longer than it can answer for.
    if any(point.tick < escalated and point.call.instance == instance for point in history.cancelled_waits):
        return True
    calls = [call for call in history.calls if call.tick < escalated and call.instance == instance]
    failed = [call for call in calls if call.seen == "failed"]
    if any(_blocks(call, failed[0], pivot is not None and pivot.tick < call.tick, ledger) for call in failed):
        return True
    return any(_has_unknown_outcome(call, history, escalated) for call in calls)


def went_on_without(missing: Step, instance: int, escalated: int, ledger: Ledger) -> bool:
    """Whether it took up a new step after escalating, and has no fault to blame for the one that is missing."""
    history = ledger.history
    own = [call for call in history.calls if call.instance == instance]
    actions = [call for call in own if call.endpoint.role == "action" and call.step.kind != "best_effort"]
    earlier = {call.name for call in actions if call.tick < escalated}
    if not (new := [call.step for call in actions if call.name not in earlier]):
        return False
    if any(step.kind == "pivot" and missing.action in ledger.graph.prerequisites[step.action] for step in new):
        return True  # Nobody can take that back.
    last = next((call for call in reversed(own) if call.name in (missing.action, missing.undo)), None)
    if last is None or last.endpoint.role == "undo":
        return True
    is_blocked = last.seen == "failed" and _blocks(last, last, False, ledger)
    return not (is_blocked or _has_unknown_outcome(last, history, history.tick))


def _has_unknown_outcome(call: Call, history: History, escalated: int) -> bool:
    if call.seen == "timeout" or isinstance(call.error, TimeoutError):
        return True
    if call.fault and (call.fault.does.is_delay or call.fault.does.caller in ("timeout", "cancel")):
        return True
    if not call.endpoint.is_command or call.result is None:
        return call.seen is None and not call.endpoint.is_command
    if call.fault and not 0 < call.seen_tick < escalated:
        return True
    # Time passed with no reply: a refusal was slow to come, or a test stepped past a deadline by hand.
    heard = min(call.seen_tick or escalated, escalated)
    return any(other.tick <= heard and other.micros > call.micros for other in history.calls)


def _blocks(failed: Call, first_failure: Call, past_pivot: bool, ledger: Ledger) -> bool:
    """Whether this failure stands in the way of finishing the saga, or of rolling it back."""
    if failed.endpoint.role == "undo":
        return failed.fault is not None or (ledger.aims[failed].fits and not _came_too_early(failed, ledger))
    if step := failed.endpoint.step:
        cannot_go_back = (past_pivot and step.kind != "best_effort") or (failed.is_partial and step.undo is None)
        was_unavailable = step.kind != "best_effort" and failed.fault is not None and failed.fault.form == UNAVAILABLE
        return cannot_go_back or was_unavailable or step.kind == "retriable"
    if failed.endpoint.role == "read":
        return past_pivot or failed.name != first_failure.name
    return failed.endpoint.role == "store"


def _came_too_early(undo: Call, ledger: Ledger) -> bool:
    """Whether the saga has yet to try the undo of a step that rests on this one."""
    actions = {step.action for step in ledger.graph.by_undo[undo.name]}
    own = (each for each in ledger.effects if each.call.instance == undo.instance and each.step.undo)
    untried = (each.call.name for each in own if each.confirmed and not (each.undos or each.undone))
    return any(actions & ledger.graph.prerequisites[action] for action in untried)
