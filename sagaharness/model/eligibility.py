"""Whether a call has what a kind of fault needs."""

from collections.abc import Callable

from sagaharness.model.call import Call
from sagaharness.model.fault_kinds import FAULTS, UNAVAILABLE, FaultKind, Need
from sagaharness.model.history import History

SPARED = "the escalation is never faulted"


def why_not(kind: FaultKind, call: Call, history: History, form: str | None = None) -> str | None:
    """Why a search leaves this fault out here, or None if it tries it."""
    if call.endpoint.role == "escalation":
        return SPARED
    if form and form.startswith(UNAVAILABLE):
        return None  # It comes from in front of the service, which cannot know that the call is a repeat.
    for need in FAULTS[kind].needs:
        if not IS_MET[need](call, history):
            return need.value
    return None


def _has_reply(call: Call, _: History) -> bool:
    endpoint = call.endpoint
    if not endpoint.is_command:
        return True
    return call.result is not None if call.landed else endpoint.replies and not endpoint.returns_nothing


def _is_repeatable(call: Call, _: History) -> bool:
    step = call.endpoint.step
    return call.endpoint.role == "undo" or bool(step and (step.key or step.idempotent))


def _could_land_amiss(call: Call, history: History) -> bool:
    """A late undo does harm only if it overtakes an action. Until the undo has landed, one may yet follow."""
    endpoint = call.endpoint
    if endpoint.role != "undo":
        return endpoint.role == "action"
    later = (each.endpoint for each in history.calls if each.tick > call.tick)
    return not call.landed or any(each.role == "action" and each.participant == endpoint.participant for each in later)


IS_MET: dict[Need, Callable[[Call, History], bool]] = {
    Need.STORE: lambda _, history: history.can_crash,
    Need.REFUSAL: lambda call, _: not call.endpoint.is_command or call.endpoint.fails_with is not None,
    Need.REFUSABLE: lambda call, _: not call.endpoint.never_refused,
    Need.FIRST_TRY: lambda call, _: not call.repeat,
    Need.PARTICIPANT: lambda call, _: call.endpoint.role != "store",
    Need.SERVER: lambda call, _: call.endpoint.role != "store" or call.endpoint.can_lose_reply,
    Need.REPLY: _has_reply,
    Need.RIVAL: lambda call, history: call.contested or history.reads_clock,
    Need.ACTION: _could_land_amiss,
    Need.STATE: lambda call, _: call.endpoint.stateful,
    Need.WITNESS: lambda call, _: call.endpoint.stateful or call.endpoint.is_command,
    Need.REPEATABLE: _is_repeatable,
    Need.PARTLY: lambda call, _: (
        call.endpoint.role == "action" and bool(call.endpoint.step and call.endpoint.step.partly)
    ),
    Need.ASYNC_START: lambda call, _: call.cancellable and not call.endpoint.is_command,
}
