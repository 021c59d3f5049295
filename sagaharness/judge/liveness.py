"""A saga must come to an end, and nothing in it may die unnoticed."""

from collections.abc import Iterator, Sequence
from traceback import walk_tb
from typing import Any

from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Violation
from sagaharness.kernel.exception_trace import Line
from sagaharness.model.arguments import request_of
from sagaharness.model.call import Call
from sagaharness.model.history import History


def stuck(history: History, outcomes: Sequence[Outcome], *, all_undone: bool, serves: bool) -> Iterator[Violation]:
    """`serves` says that, even with no fault, the saga goes on polling once its steps are done."""
    if (history.endless or history.waiting) and (history.trouble or not (serves and history.polls)):
        last = next((call for call in reversed(history.calls) if call.endpoint.role != "store"), None)
        # The last call of a loop depends on where the run was stopped. Its first by name does not.
        looping = (call for call in reversed(history.calls[-100:]) if call.endpoint.step and history.endless)
        last = min(looping, key=lambda call: call.name, default=last)
        rule = "keeps_failing" if history.trouble else "never_stops" if history.endless else "waits"
        yield Violation("stuck", rule, last, detail=history.trouble or history.waiting)
    elif history.reacts and history.idle:
        for instance in range(len(history.instances) or 1):
            outcome = outcomes[instance] if outcomes else None
            if not (outcome and outcome.escalated):
                yield from _unanswered(instance, history, bool(outcome and outcome.committed), all_undone)


def _unanswered(instance: int, history: History, committed: bool, all_undone: bool) -> Iterator[Violation]:
    """A command whose reply was lost, after which nothing woke the instance. Another's events do not."""
    own = (each.tick for each in history.deliveries if each.instance in (instance, None))
    woken = max([history.last_alarm, *own]) if history.instances[1:] else history.last_wake
    if all_undone and any(pause.point.tick < woken < pause.end for pause in history.pauses):
        return  # Its timeout came while the sender stalled.
    for call in reversed(history.calls):
        if call.tick < woken:
            break
        fault, endpoint = call.fault, call.endpoint
        if not (fault and endpoint.is_command and endpoint.replies and call.instance == instance):
            continue
        lost = fault.kind == "lost_request" or (fault.kind == "lost_reply" and call.result is not None)
        if lost and not (_was_overtaken(call, history) or _may_go_unanswered(call, history, committed, all_undone)):
            yield Violation("stuck", "no_timeout", call)
            return


def _was_overtaken(command: Call, history: History) -> bool:
    """Whether the answer to an equal command came after this one's sender had begun, and so answers both."""
    began = (each.tick for each in history.deliveries if each.replica == command.replica and each.tick < command.tick)
    since = max([*began, *(tick for tick, _, _ in history.restarts)], default=0)
    answered = (each.call for each in history.deliveries if each.tick > since and each.call)
    return any(each.name == command.name and request_of(each) == request_of(command) for each in answered)


def _may_go_unanswered(command: Call, history: History, committed: bool, all_undone: bool) -> bool:
    """Whether the saga had reached its end, and sent this only as an aside: a receipt, or an apology."""
    step = command.endpoint.step
    if committed:
        return not (step and step.required)
    if not all_undone or (step and step.kind != "best_effort"):
        return False
    own = (call for call in history.calls if call.instance == command.instance)
    return any(call.seen == "failed" or call.endpoint.role == "undo" for call in own)


def unhandled(history: History) -> Iterator[Violation]:
    seen = set()
    # A shielded task raises to a caller that has gone. One that nothing ever awaits shows with no cancellation too.
    was_cancelled = any(fault.kind == "cancel" for fault in history.fired)
    for death in (*history.deaths, *(() if was_cancelled else history.unseen)):
        # The line that let it out names the cause, whichever exception it was: by its text, since its number moves.
        frames = walk_tb(death.error.__traceback__)
        own = [Line.at(frame.f_code, number) for frame, number in frames if not _is_ours(frame.f_globals)]
        lines = [f"{line.function}: {line.code or line.place}" for line in own]
        if (rule := f"raised in {lines[-1] if lines else death.where}") not in seen:
            seen.add(rule)
            yield Violation("unhandled", rule, detail=death)


def _is_ours(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith("sagaharness.")
