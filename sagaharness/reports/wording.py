"""What each violation is called."""

from collections.abc import Callable
from traceback import extract_tb

from sagaharness.judge.violation import Violation
from sagaharness.kernel.source import owner_of
from sagaharness.model.call import Call
from sagaharness.model.finding import Finding
from sagaharness.reports.questions import names_in

MESSAGES = {
    "not_undone": "{call} took effect and was never undone",
    "undo_failed": "{call} took effect, and its undo never went through",
    "undo_in_vain": "{call} took effect, and its undo did not put the state back",
    "late": "{call} took effect after its undo, and stands",
    "unfinished": "{other} took effect, so there is no way back, and {step} was {done}",
    "not_finished": "the saga only goes forward, and gave up before {step} was done",
    "surplus": "{call} stands, so the run committed with {step} more often than it does with no fault",
    "never_learned": "{call} took effect, and the saga ended without learning so",
    "said_success": "the saga says that it succeeded, though {detail} does not stand",
    "said_failure": "the saga does not say that it succeeded, though every required step stands",
    "key_reused": "{call} changed nothing, because it has the key of {other}",
    "unnamed_change": "{call} changed the state of {detail}, and nothing changed it back",
    "changed_unseen": "the state of {detail} is not back where it began",
    "action_twice": "{call} took effect twice",
    "undo_twice": "{call} undid {step} a second time",
    "other_arguments": "{call} does not mirror {other}",
    "never_happened": "{call} undid {step}, which never took effect",
    "other_instance": "{call} took back {other}, which belongs to another instance of the saga",
    "out_of_order": "{call} was sent before {other}, which undoes a step that depends on {step}",
    "after_pivot": "{call} was sent after the pivot, {other}, took effect",
    "no_timeout": "the saga waits for ever for a reply to {call}",
    "waits": "{detail} waits for something that will never come",
    "keeps_failing": "{detail}",
    "never_stops": "the saga never stops",
    "could_not_all_commit": "{detail} committed, which no order of the events, one after another, allows",
    "other_state": "the state of {detail} is not what any order of the events, one after another, would leave",
    "anothers_value": "{call} has the `{detail}` of another instance",
    "expected": "{detail}",
}
UNNAMED = ("dict", "list", "tuple")
UNHEARD = "failed, but its caller had stopped waiting"


def message(violation: Violation, describe: Callable[[Call], str], *, was_undone: bool) -> str:
    """`was_undone` is of the step that is missing."""
    detail = violation.detail
    if violation.kind == "unhandled":
        return f"{detail.where} raised {_error(detail.error)}"
    if violation.kind == "invariant":
        return f"{violation.rule} does not hold" + (f": {str(detail).strip()}" if str(detail).strip() else "")
    call, other = (describe(each) if each else "" for each in (violation.call, violation.other))
    done = "undone" if was_undone else "not done"
    is_for_a_reply = violation.rule == "waits" and violation.call and is_unanswered(violation.call)
    template = _without_undo(violation) or MESSAGES["no_timeout" if is_for_a_reply else violation.rule]
    text = template.format(call=call, other=other, step=violation.step, detail=detail, done=done)
    if violation.rule == "other_arguments" and detail:
        text += f": they differ in {', '.join(names_in(detail))}"
    if violation.rule == "never_stops" and call:
        text += f", and keeps calling {call}"
    if also := list(dict.fromkeys(each.name for each in violation.left if each.name != violation.step)):
        more = f" and {len(also) - 3} more" if len(also) > 3 else ""
        text += f"; {', '.join(also[:3])}{more} also {'stands' if len(also) == 1 else 'stand'}"
    return text


def _without_undo(violation: Violation) -> str | None:
    """A step that has no undo is not said to lack one."""
    call = violation.call
    if violation.rule != "not_undone" or call is None or call.step.undo:
        return None
    if violation.detail:
        return "{call} took effect and has no undo, and {detail} was not done"
    return "{call} did only part of its work" if call.is_partial else "{call} took effect, and so did another try"


def series(words: list[str], conjunction: str) -> str:
    """As in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def event_called(name: str) -> str:
    """A plan calls an event that has no name by its type, which says nothing in a sentence."""
    return "an event" if name in UNNAMED else name


def is_unanswered(call: Call) -> bool:
    """Whether its request or its reply was lost, and its caller was never told."""
    return call.seen is None and call.fault is not None and call.fault.does.caller == "timeout"


def circumstance(finding: Finding) -> str:
    """A slow reply counts as an unknown outcome, though a saga that waits for it does learn the outcome."""
    if {fault.kind for fault in finding.plan if fault.target == finding.at and not fault.is_pause} == {"slow"}:
        return f"after a slow reply from {finding.at}"
    cancels = [entry.role for entry in finding.timeline if entry.injected == "cancel"]
    if finding.trigger == "cancellation" and cancels[-1:] == ["cancel"]:
        return f"after a cancellation in a wait that follows {finding.at}"
    errors = [entry.outcome for entry in finding.timeline if entry.injected == "error" and entry.name == finding.at]
    if finding.trigger == "refusal" and errors[-1:] == [UNHEARD]:
        return f"after a refusal of {finding.at} that came too late to be heard"
    return finding.identity._replace(at=finding.at and event_called(finding.at)).circumstance


def _error(error: BaseException) -> str:
    frames = extract_tb(error.__traceback__)
    own = [frame for frame in frames if owner_of(frame.filename) == "user"]
    place = f" at {own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{place}: {error}".removesuffix(": ")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
