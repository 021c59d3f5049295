"""How one instance of the saga ended: committed or not, and which of its effects it has no right to leave."""

from collections.abc import Hashable, Iterator

from sagaharness.judge.effect import Effect
from sagaharness.judge.escalation import escalated_at, is_excused, went_on_without
from sagaharness.judge.evidence import Rerun
from sagaharness.judge.ledger import Ledger
from sagaharness.model.history import History
from sagaharness.model.step import Step
from sagaharness.model.values import hashable


class Outcome:
    def __init__(self, instance: int, ledger: Ledger) -> None:
        self.instance, self.ledger = instance, ledger
        self.effects = ledger.by_instance.get(instance, ())
        self.pivot: Effect | None = None
        self.wanted: dict[str, list[Effect]] = {}
        """By action, the effects that stand, and that the saga has not tried to undo."""
        binding = []
        for effect in self.effects:
            if effect.step.kind == "pivot":
                self.pivot = self.pivot or effect
            if not (effect.undone or effect.was_undo_sent or effect.is_partial):
                self.wanted.setdefault(effect.call.name, []).append(effect)
            if not effect.undone and effect.step.kind != "best_effort":
                binding.append(effect)
        self.escalated = escalated_at(instance, ledger)
        self.excused = bool(self.escalated) and is_excused(instance, self.escalated, self.pivot, ledger)
        self.missing = self._first_missing()
        """A required step that does not stand as often as it does with no fault."""
        if self.excused and self.missing and any(each.confirmed and not each.undos for each in binding):
            self.excused = not went_on_without(ledger.graph.by_action[self.missing], instance, self.escalated, ledger)
        self.committed = self.missing is None
        self.goes_forward = self.committed or self.pivot is not None or self._is_forward_only()
        self.unwanted = dict(self._beside_the_commit(binding)) if self.committed else {}
        """The effects that should not stand, each with the rule that says so."""
        if not self.goes_forward:
            self.unwanted = dict.fromkeys(binding, "not_undone")

    def _first_missing(self) -> str | None:
        for step in self.ledger.graph.steps:
            if step.required and not self.is_done(step):
                return step.action
        return None

    def _is_forward_only(self) -> bool:
        history, first = self.ledger.history, self.ledger.graph.steps[0]
        if first.kind != "retriable":
            return False
        # A `start` that dies before its first step has promised its caller nothing.
        was_taken_on = self.ledger.baseline is not None and (history.reacts or not history.restarts)
        return was_taken_on or any(call.instance == self.instance for call in history.tries(first.action))

    def usual(self, step: Step) -> int | None:
        """How many effects of this step stand with no fault, if that says how many should."""
        baseline = self.ledger.baseline
        if baseline is None or step.varies or self.instance not in baseline.committed:
            return None
        return len(baseline.standing.get((self.instance, step.action), ())) or 1

    def is_done(self, step: Step) -> bool:
        return step.action in self.wanted and len(self.wanted[step.action]) >= (self.usual(step) or 1)

    def _beside_the_commit(self, standing: list[Effect]) -> Iterator[tuple[Effect, str]]:
        surplus: set[Effect] = set()
        for wanted in self.wanted.values():
            if len(wanted) > 1 and (usual := self.usual(wanted[0].step)) and len(wanted) > usual:
                surplus.update(sorted(wanted, key=lambda each: bool(each.confirmed))[:-usual])
        for effect in standing:
            if effect.was_undo_sent or effect.is_partial or effect in surplus:
                yield effect, "surplus" if effect in surplus and effect.confirmed else "not_undone"
            elif not (effect.confirmed or self.excused):
                step = effect.step
                is_needed = step.required and not (step.varies and len(self.wanted[step.action]) > 1)
                if self._never_learned_of(effect, is_needed):
                    yield effect, "never_learned" if is_needed or step.undo is None else "not_undone"

    def _never_learned_of(self, effect: Effect, is_needed: bool) -> bool:
        history, call = self.ledger.history, effect.call
        if call.endpoint.is_command and (call.result is None or not history.reacts):
            return False  # There is no answer to wait for.
        was_cancelled = any(each.call.instance == call.instance for each in history.cancelled_waits)
        if is_needed and call.seen is None and (call.fault is None or call.fault.kind == "cancel" or was_cancelled):
            return False  # It was not awaited, or whoever called the saga stopped waiting.
        if not any(other.seen_tick > effect.tick and other.landed > effect.tick for other in history.calls):
            return True
        # A retry that went unanswered would do the work in its place.
        later = (each for each in history.tries(call.name) if each.landed > effect.tick)
        unanswered = (each for each in later if each.seen in (None, "timeout"))
        tries = [*effect.calls, *(each for each in unanswered if self.ledger.item(each) == self.ledger.item(call))]
        rerun = self.ledger.evidence.rerun(Rerun(without=frozenset((each.name, each.occurrence) for each in tries)))
        return rerun is not None and _answers(history, effect) == _answers(rerun, effect)


def _answers(history: History, effect: Effect) -> list[Hashable]:
    """All that the saga was told since it asked for the effect. An id that another step hands out is no news of it."""
    told = [call for call in history.calls if call.tick > effect.call.tick and call.seen]
    read = [hashable(call.result) for call in told if call.seen == "ok" and not call.endpoint.step]
    return [*((call.name, call.seen) for call in told), *read]
