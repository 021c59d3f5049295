"""Handing a case to a person excuses what is left, but only after a fault that the saga may be unable to mend."""

from sagaharness.checks.ledger import Ledger
from sagaharness.model.call import Call
from sagaharness.model.graph import Graph
from sagaharness.model.history import History

UNKNOWN_OUTCOME = ("lost_request", "lost_reply", "slow", "late", "cancel")


def escalated_at(history: History, graph: Graph | None) -> int:
    calls = history.by_name.get(graph.escalation_call or "", ()) if graph else ()
    return max(history.escalated, max((call.tick for call in calls if call.took_effect), default=0))


def is_excused(ledger: Ledger) -> bool:
    history = ledger.history
    escalated = escalated_at(history, ledger.graph)
    if any(crashed and tick < escalated for tick, _, crashed in history.restarts):
        return True
    first_failure = None
    for call in history.calls:
        if call.tick >= escalated:
            break
        if _has_unknown_outcome(call, history, escalated):
            return True
        if call.seen == "failed":
            first_failure = first_failure or call
            if _blocks(call, first_failure, ledger):
                return True
    return False


def _has_unknown_outcome(call: Call, history: History, escalated: int) -> bool:
    if call.seen == "timeout" or isinstance(call.error, TimeoutError):
        return True
    if call.fault and call.fault.kind in UNKNOWN_OUTCOME:
        return True
    if not call.endpoint.is_command:
        return call.seen is None
    if call.result is None:
        return False
    if call.fault and not 0 < call.seen_tick < escalated:
        return True
    # Time passed with no reply: a refusal was slow to come, or a test stepped past a deadline by hand.
    heard = min(call.seen_tick or escalated, escalated)
    return any(other.tick <= heard and other.micros > call.micros for other in history.calls)


def _blocks(failed: Call, first_failure: Call, ledger: Ledger) -> bool:
    """Whether this failure stands in the way of finishing the saga, or of rolling it back."""
    past_pivot = ledger.pivot is not None and ledger.pivot.tick < failed.tick
    match failed.endpoint.role, failed.endpoint.step:
        case "undo", _:
            # A service that turns down an undo for something it never did has blocked nothing.
            return failed.fault is not None or bool(ledger.matcher.aims[failed])
        case "action", step if step:
            return step.kind == "retriable" or (past_pivot and step.kind != "best_effort")
        case "read", _:
            return past_pivot or failed.name != first_failure.name
    return failed.endpoint.role == "store"
