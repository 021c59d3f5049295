"""What all advice needs to know of a run, and says of the place to change."""

from typing import NamedTuple

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.model.call import Call
from sagaharness.model.cause import trigger_of
from sagaharness.reports.clues import exceptions_of, listed
from sagaharness.reports.narrator import Narrator
from sagaharness.reports.races import as_seen_by


class Advice(NamedTuple):
    text: str
    change: str
    """What to change. One edit, perhaps at several lines, would probably fix all findings that agree in this.

    It holds a place only where the edit depends on what the code there does, as with the undos on one way out.
    """


class FailedRun:
    """As the instance at fault saw it."""

    def __init__(self, violation: Violation, judgement: Judgement, narrator: Narrator) -> None:
        self.violation, self.judgement, self.narrator = violation, judgement, narrator
        self.history = history = as_seen_by(_instance_of(violation, judgement), judgement.history)
        self.fault = judgement.history.last_fault
        self.trigger = trigger_of(self.fault)
        self.exceptions = exceptions_of(judgement)
        self.failed = next((call for call in reversed(history.calls) if call.seen in ("failed", "timeout")), None)
        """The last call that the saga saw fail."""
        self.struck = next((call for call in history.calls if self.fault and call.fault == self.fault), None)

    def about(self, call: Call | None, topic: str, text: str) -> Advice:
        return Advice(text, f"{topic} at {(call and call.source) or self.violation.step}")

    def in_the_handling(self, call: Call | None, topic: str, text: str) -> Advice:
        """For a change to the code that deals with this call's failure."""
        later = [each for each in self.exceptions if call and call.seen_tick and each.tick >= call.seen_tick]
        if later:
            # A wrapper may raise another exception in its place. The last before the saga goes on is the one to follow.
            raised = [each for each in later if each.tick == later[0].tick][-1]
            where = raised.handler.place if raised.handler else raised.last.function
            return Advice(text, f"{topic} at {where}")
        return Advice(text, f"{topic} at {call and (call.source or call.name)}")

    def sent_after(self, tick: int) -> list[str]:
        calls = (call for call in self.history.calls if call.tick > tick)
        return list(dict.fromkeys(call.name for call in calls if call.endpoint.role not in ("store", "read")))

    def instead_of(self, undo: str | None, tick: int) -> str:
        sent = self.sent_after(tick)
        if not sent:
            others = list(dict.fromkeys(call.name for call in self.history.calls if call.tick > tick))
            return f"called only {listed(others)}" if others else "sent nothing more"
        return f"sent {listed(sent)}" + (
            "" if undo is None else ", but not for this call" if undo in sent else f", but no {undo}"
        )

    def fired_at(self) -> int:
        return self.history.fired.get(self.fault, 0) if self.fault else 0


def _instance_of(violation: Violation, judgement: Judgement) -> int:
    if call := violation.call or violation.other:
        return call.instance
    return next((each.instance for each in judgement.outcomes if each.missing and each.missing == violation.step), 0)
