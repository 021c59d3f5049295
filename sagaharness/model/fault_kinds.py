"""The one table of faults: what each kind does, and when a search tries it."""

from enum import StrEnum
from typing import Literal, NamedTuple

FaultKind = Literal[
    "error", "lost_request", "lost_reply", "slow", "late", "duplicate", "crash_before", "crash_after", "cancel",
    "partial", "pause",
]  # fmt: skip
UNAVAILABLE = "unavailable"
"""The form of an `error` that is a passing failure, and no refusal."""
STICKY = "sticky"
"""The form of a `pause` that holds back the other replicas: from its event on, the first idle one gets each."""


class Need(StrEnum):
    """What must hold of a call for a fault to be searched there. The value says why it is not."""

    STORE = "no store or recover is given"
    REFUSAL = "the command has no fails_with"
    REFUSABLE = "it is never refused"
    FIRST_TRY = "an idempotent service does not decline a repeat"
    PARTICIPANT = "the store gets errors and crashes only"
    SERVER = "this store cannot take effect and report failure"
    REPLY = "the command has no reply"
    RIVAL = "no timer or other call could come first, and nothing reads the clock"
    ACTION = "it is neither an action, nor an undo that an action on its participant follows"
    STATE = "the participant has no state"
    WITNESS = "neither a state nor a reply would show it"
    REPEATABLE = "it is not an undo, and has no key and is not idempotent"
    PARTLY = "its step has no partly"
    ASYNC_START = "no async start waits for it"


class Kind(NamedTuple):
    request: Literal["lost", "lands", "partly", "late", "twice"]
    """What becomes of the call."""
    caller: Literal["failure", "timeout", "answer", "crash", "cancel"]
    """What becomes of the saga."""
    needs: tuple[Need, ...]
    label: str
    """For a timeline."""
    is_delay: bool = False
    """Whether, with no `after`, it waits until all else has happened."""


FAULTS: dict[FaultKind, Kind] = {
    "error": Kind("lost", "failure", (Need.REFUSAL, Need.REFUSABLE, Need.FIRST_TRY), "refused"),
    "lost_request": Kind("lost", "timeout", (Need.PARTICIPANT, Need.REPLY), "request lost"),
    "lost_reply": Kind("lands", "timeout", (Need.SERVER, Need.REPLY), "took effect, reply lost"),
    "slow": Kind("lands", "answer", (Need.PARTICIPANT, Need.REPLY, Need.RIVAL), "took effect, reply slow", True),
    "late": Kind(
        "late", "timeout", (Need.PARTICIPANT, Need.REPLY, Need.ACTION, Need.WITNESS), "delayed on its way", True
    ),
    "duplicate": Kind("twice", "answer", (Need.PARTICIPANT, Need.STATE, Need.REPEATABLE), "arrived twice"),
    "crash_before": Kind("lost", "crash", (Need.STORE,), "crash before it is sent"),
    "crash_after": Kind("lands", "crash", (Need.STORE,), "took effect, then crash"),
    "cancel": Kind("lands", "cancel", (Need.PARTICIPANT, Need.ASYNC_START), "took effect, caller cancelled"),
    "partial": Kind("partly", "answer", (Need.PARTLY, Need.FIRST_TRY), "took effect in part, then failed"),
}
KINDS = tuple(FAULTS)
PAUSE = Kind("lands", "answer", (), "paused")
"""Plans hold pauses beside their faults, but nothing fails in one."""
OUTAGE_KINDS = tuple(
    name for name, kind in FAULTS.items() if kind.caller in ("failure", "timeout") and not kind.is_delay
)
"""The kinds that a saga sees as a failed call, and so may retry."""
