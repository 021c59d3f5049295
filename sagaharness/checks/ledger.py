"""Turn the calls that landed into effects, and pair each with the undo that took it back."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from sagaharness.checks.baseline import Baseline
from sagaharness.checks.comparison import differences
from sagaharness.checks.effect import Effect
from sagaharness.checks.items import Items, is_keyed, is_same_request
from sagaharness.checks.matching import Matcher
from sagaharness.checks.violation import Violation
from sagaharness.model.arguments import item_of
from sagaharness.model.call import Call
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.model.values import same_state


class Ledger:
    """`baseline` is asked only when it matters, and gives None if this run is itself the one with no fault."""

    def __init__(
        self, history: History, graph: Graph, baseline: Callable[[], Baseline | None], events: Sequence[Any]
    ) -> None:
        self.pivot: Effect | None = None
        self.history, self.graph, self.baseline, self.events = history, graph, baseline, events
        self.matcher = Matcher(history, graph)
        self.effects: list[Effect] = []
        self.by_action: dict[str, list[Effect]] = {}
        self.by_call: dict[Call, list[Effect]] = {}
        self.violations: list[Violation] = []
        self.side_changes: list[Call] = []
        """Calls outside the steps that changed a `state`."""
        self.strays: list[tuple[Call, bool]] = []
        """Undos that name no try of their action, and whether each changed a `state`."""
        self.working_undos: list[tuple[Call, Effect]] = []
        """Each undo that changed a `state`, with the effect that it is put down to."""
        for tick, _, call, accepted, changed in history.landings:
            role = call.endpoint.role
            if role == "undo":
                self._undo(call, tick, accepted, changed)
            elif role == "action":
                if accepted or changed:
                    self._act(Effect(call, tick, changed))
            elif changed:
                self.side_changes.append(call)
        self._attach_undos()

    def standing(self, action: str) -> list[Effect]:
        return [effect for effect in self.by_action.get(action, ()) if not effect.undone]

    def needed(self, action: str) -> int:
        baseline = self.baseline()
        return baseline.standing[action] or 1 if baseline else 1

    def is_back(self, participant: str | None) -> bool:
        assert participant is not None
        return same_state(self.history.initial[participant], self.history.final[participant])

    def as_baseline(self) -> Baseline:
        """A repeat that is wrong already with no fault does not make repeats right."""
        repeats = {violation.call for violation in self.violations if violation.rule == "action_twice"}
        return Baseline(effect for effect in self.effects if effect.call not in repeats)

    @cached_property
    def _items(self) -> Items:
        return Items(self.history, self.matcher, self.baseline, self.events)

    def _act(self, effect: Effect) -> None:
        call = effect.call
        earlier = self.by_action.get(call.name)
        twins = self._items.twins(effect, earlier) if earlier else ()
        if twins and (echoed := self._echoed(effect, twins)):
            echoed.calls.append(call)
            self.by_call.setdefault(call, []).append(echoed)
        elif effect.shown or not (call.endpoint.stateful and self._was_fenced_off(effect, twins)):
            self.effects.append(effect)
            self.by_action.setdefault(call.name, []).append(effect)
            self.by_call.setdefault(call, []).append(effect)
            if effect.step.kind == "pivot":
                self.pivot = self.pivot or effect

    def _echoed(self, effect: Effect, twins: Sequence[Effect]) -> Effect | None:
        """The effect of which this is a harmless repeat, if any. A harmful repeat is a violation."""
        call = effect.call
        standing = [twin for twin in twins if not twin.undone]
        if not standing:
            # A service that honours keys still knows this one, though its first copy has been undone meanwhile.
            overtaken = (twin for twin in twins if call.tick < twin.undone and is_same_request(twin.call, call))
            return next(overtaken, None) if is_keyed(call) and not call.endpoint.stateful else None
        original = next((twin for twin in standing if is_same_request(twin.call, call)), None)
        if call.endpoint.stateful:
            if not effect.shown:
                return original or standing[-1]
        elif original and (effect.step.idempotent or is_keyed(call)):
            return original
        if call not in self.by_call and self._items.has_room(effect, standing, is_copy=original is not None):
            return None
        if effect.step.idempotent and not call.endpoint.stateful:
            return standing[-1]
        self.violations.append(Violation("not_idempotent", "action_twice", call, (original or standing[-1]).call))
        return None

    def _was_fenced_off(self, effect: Effect, twins: Sequence[Effect]) -> bool:
        """Whether an action that changed no `state` is one that does change it when it works."""
        if twins and twins[0].shown:
            return True
        if baseline := self.baseline():
            return not baseline.is_unseen(effect.item)
        undos = self.matcher.undos.get(effect.step.undo or "", ())
        return any(u.took_effect and u.landed < effect.tick and not differences(effect.call, u) for u in undos)

    def _undo(self, call: Call, tick: int, accepted: bool, changed: bool) -> None:
        aims = self.matcher.aims[call]
        if not aims:
            self.strays.append((call, changed))
            return
        if not (accepted or changed):
            return
        by_call = self.by_call
        effects = by_call.get(aims[0], ()) if len(aims) == 1 else [e for aim in aims for e in by_call.get(aim, ())]
        for effect in effects:
            if not effect.undone and (changed or not effect.shown or not call.endpoint.stateful):
                effect.undone, effect.undo = tick, call
        if changed and effects:
            self._pay(call, tick, effects)
        elif changed:
            self.violations.append(Violation("asymmetric", "never_happened", call, aims[-1]))

    def _pay(self, undo: Call, tick: int, effects: Sequence[Effect]) -> None:
        """Put an undo's change of `state` down to an effect that has not had one."""
        for effect in effects:
            if not effect.paid and (effect.undone == tick or effect.undo is not undo):
                effect.paid = True
                self.working_undos.append((undo, effect))
                return
        first = effects[-1].undo
        assert first is not None
        in_parts = self.is_back(undo.endpoint.participant) or (
            effects[-1].step.match and item_of(first) != item_of(undo)
        )
        if undo.landed != tick or not in_parts:
            self.violations.append(Violation("not_idempotent", "undo_twice", undo, first))

    def _attach_undos(self) -> None:
        by_call = self.by_call
        for undo, aims in self.matcher.aims.items():
            for aim in aims:
                for effect in by_call.get(aim, ()):
                    if not effect.undos or effect.undos[-1] is not undo:
                        effect.undos.append(undo)
        # An undo that showed no change when it landed has worked all the same if the state is back at the end.
        for effect in self.effects:
            if effect.undos and not effect.undone and effect.shown and self.is_back(effect.call.endpoint.participant):
                effect.undo, effect.undone = effect.undos[-1], self.history.tick
