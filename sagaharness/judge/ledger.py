"""Turn the calls that landed into effects, and pair each with the undo that took it back."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sagaharness.judge.effect import Effect
from sagaharness.judge.evidence import Evidence, Rerun
from sagaharness.judge.matching import Aim, Matcher
from sagaharness.judge.serial_orders import serial_orders
from sagaharness.model.arguments import Path, differences, has_key_of, has_same_arguments, is_positional, request_of
from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call
from sagaharness.model.changes import net_change, numbers, set_off
from sagaharness.model.graph import Graph
from sagaharness.model.history import History, Landing


class Ledger:
    def __init__(self, history: History, graph: Graph, evidence: Evidence) -> None:
        self.history, self.graph, self.evidence, self.baseline = history, graph, evidence, evidence.baseline
        self.matcher = Matcher(history, evidence)
        self.item, self.is_drawn = self.matcher.item, self.matcher.is_drawn
        self.aims = self.matcher.aims(graph)
        self.effects: list[Effect] = []
        self.by_instance: dict[int, list[Effect]] = {}
        self.by_action: dict[tuple[int, str], list[Effect]] = {}
        """By instance and action."""
        self.by_call: dict[Call, list[Effect]] = {}
        self.strays: list[Call] = []
        """Undos that, as far as their arguments and the `state` show, are for none of the tries."""
        self.extras: list[tuple[Call, Effect | None]] = []
        """Undos that changed a `state` with nothing to take back, each with its effect if that was undone before."""
        for landing in history.lasting_landings:
            _, _, call, accepted, states = landing
            if call.endpoint.role == "undo":
                self._undo(landing)
            elif call.endpoint.role == "action" and (accepted or states or (call.took_effect and call.is_partial)):
                self._act(landing)
        for undo, aim in self.aims.items():
            if aim.fits or (any(map(self.shows, aim.tries)) and not (undo.took_effect and undo in self.strays)):
                for effect in self.effects_of(aim.tries):
                    if effect.landings[-1].call.tick < undo.tick and effect.call.tick < undo.tick:
                        effect.undos.append(undo)

    def is_usual(self, call: Call) -> bool:
        """Whether the run with no fault has an effect for this call's item."""
        if self.baseline is None:
            return True
        # Calls share one copy of a large payload, which then need not be read.
        twins = () if call.item else self.baseline.standing.get((call.instance, call.name), ())
        if len(twins) == 1 and has_same_arguments(call, twins[0]):
            return True
        return (call.instance, self.item(call)) in self.baseline.items

    @cached_property
    def is_as_usual(self) -> bool:
        """Whether the run with no fault has an effect for each item that this one has."""
        return all(map(self.is_usual, [each.call for each in self.effects]))

    def numbers_in(self, call: Call) -> list[tuple[Path, Any]]:
        """Those of its item, each with the argument that holds it."""
        return [((name,), number) for name, value in self.item(call)[1] for number in numbers(value)]

    def effects_of(self, tries: Sequence[Call]) -> list[Effect]:
        if len(tries) == 1:
            return self.by_call.get(tries[0], [])
        return list({effect: None for call in tries for effect in self.by_call.get(call, ())})

    def shows(self, action: Call) -> bool:
        """Whether a `state` shows this action when it works. If not, it is judged by its calls."""
        if not action.endpoint.stateful or (self.baseline and self.baseline.shown.get(action.name)):
            return action.endpoint.stateful
        changed = [each.call for each in self.effects if each.states and each.call.name == action.name]
        if self.item(action) in map(self.item, changed):
            return True
        if self.baseline:
            return self.baseline.shown.get(self.item(action), self.baseline.shown.get(action.name, bool(changed)))
        if all(each.instance == action.instance for each in changed):
            return False
        # It may have been turned away because another instance came first.
        alone = self.evidence.rerun(Rerun(turns=next(serial_orders(self.history).of([action.instance]))))
        return alone is not None and any(each.states and each.call.name == action.name for each in alone.landings)

    def state_decides(self, undo: Call) -> bool:
        """Whether this undo is judged by a `state`: it has one, which is not known to leave out its action."""
        return undo.endpoint.stateful and (not self.baseline or self.baseline.shown.get((undo.name,), True))

    def _act(self, landing: Landing) -> None:
        call = landing.call
        if landing.states and not (landing.accepted or call.is_partial) and self._lets_lapse(landing):
            return
        earlier = self.by_action.setdefault((call.instance, call.name), [])
        may_go_on = earlier and (not landing.states or earlier[0].step.partly)
        if may_go_on and (effect := self._begun(call, earlier) if landing.states else self._echoed(call, earlier)):
            effect.take_in(landing)
        elif landing.states or not (self.shows(call) or (call.endpoint.stateful and self._was_fenced_off(call))):
            earlier.append(effect := Effect(landing, self.history))
            self.effects.append(effect)
            self.by_instance.setdefault(call.instance, []).append(effect)
        else:
            return
        self.by_call.setdefault(call, []).append(effect)

    def _lets_lapse(self, refusal: Landing) -> bool:
        """Whether all that it changed was to drop an earlier effect, as a fake does when it finds a hold expired."""
        call, change = refusal.call, net_change([refusal], self.history)
        for effect in self.by_instance.get(call.instance, ()):
            is_there = effect.states and effect.call.endpoint.participant == call.endpoint.participant
            if is_there and not effect.undone and {part: -by for part, by in effect.remaining.items()} == change:
                effect.undone, effect.remaining = refusal.tick, {}
                return True
        return False

    def _begun(self, call: Call, earlier: list[Effect]) -> Effect | None:
        """The partial effect that this try carries on. If it does some of that again, the `state` will show it."""
        partials = [each for each in earlier if each.is_partial and each.states and not each.undone]
        return next((each for each in partials if self.item(each.call) == self.item(call)), None)

    def _echoed(self, call: Call, earlier: list[Effect]) -> Effect | None:
        """The effect of which this call, which changed no `state`, is a harmless repeat."""
        # A stub cannot name its positional arguments, so the key is taken to be among them.
        is_keyed = call.key is not None or bool(call.step.key and any(map(is_positional, call.args)))
        if self.shows(call):
            shown = [each for each in earlier[::-1] if each.states and not each.undone and self._is_retry(call, each)]
            return min(shown, key=partial(_distance, call)) if len(shown) > 1 else next(iter(shown), None)
        for effect in earlier if is_keyed or call.step.idempotent else ():
            # The service may still know a copy that was sent before the first was undone. With a key, it does.
            is_known = not effect.undone or call.tick < effect.undone
            if is_known and request_of(effect.call) == request_of(call) and self._is_retry(call, effect):
                return effect
        standing = [each for each in earlier if not (each.undone or each.is_partial)] if call.step.idempotent else []
        if not (twins := [each for each in standing if self.item(each.call) == self.item(call)]):
            return None
        usual = self.baseline.items[call.instance, self.item(call)] if self.baseline else None
        return twins[-1] if (twins[-1].invites_retry(call) if usual is None else len(twins) >= usual) else None

    def _is_retry(self, call: Call, effect: Effect) -> bool:
        """Whether it is for the same item; or for no other that the saga wants, with reason to send it again."""
        if effect.call is call or self.item(call) == self.item(effect.call):
            return True
        # One that its own undo overtook was turned away for that, and says nothing of another item.
        if (self.is_usual(call) and self.is_usual(effect.call)) or (effect.states and self._was_fenced_off(call)):
            return False
        return not effect.is_partial and (bool(call.fault) or effect.invites_retry(call))

    def _was_fenced_off(self, call: Call) -> bool:
        """Whether its own undo had landed first, so that the participant may have ignored it."""
        shown = self.baseline.shown.get(call.name) if self.baseline else None
        # With no `state` to show it, a command is tried late and a direct call is not. A `state` changes neither.
        return not (shown is False and call.endpoint.is_command) and any(
            call in aim.tries or (shown is None and undo.tick < call.tick and not differences(call, undo))
            for undo, aim in self.aims.items()
            if undo.name == call.step.undo and undo.took_effect and undo.landed < call.landed
        )

    def _undo(self, landing: Landing) -> None:
        tick, _, undo, accepted, states = landing
        aim = self.aims[undo]
        if aim.fits and not (accepted or states):
            return
        aimed = self.effects_of(aim.tries)
        if states and len(aimed) == 1 and aim.fits and aimed[0].states == states[::-1] and not aimed[0].undone:
            aimed[0].undone, aimed[0].undo, aimed[0].remaining = tick, undo, {}  # The common case.
            return
        standing = [effect for effect in aimed if not effect.undone]
        # Only its arguments can tell that an undo is for an effect that the `state` does not show.
        taken = [each for each in standing if aim.fits and not (each.states and undo.endpoint.stateful)]
        if states:
            retries = aimed or self.effects_of(self.matcher.with_retries(aim.tries, list(self.by_call)))
            taken += self._reversed_by(landing, retries)
            if not aim.fits and taken:
                tries = [call for effect in taken for call in effect.calls]
                self.aims[undo] = Aim(tries, unlike=self.aims[undo].unlike)
        elif not aim.fits and (standing or not any(map(self.shows, aim.tries))):
            self.strays.append(undo)
        for effect in taken:
            effect.undone, effect.undo = effect.undone or tick, effect.undo or undo

    def _reversed_by(self, landing: Landing, aimed: list[Effect]) -> list[Effect]:
        """The effects that this change of `state` takes back, whatever the undo's arguments say."""
        undo, change = landing.call, net_change([landing], self.history)

        def own(effects: list[Effect]) -> list[Effect]:
            there = (each for each in effects if each.call.endpoint.participant == undo.endpoint.participant)
            return sorted((each for each in there if each.states and each.step.undo), key=lambda each: -each.tick)

        taken = [each for each in own(aimed) if set_off(each.remaining, change)]
        rest = own(self.effects) if any(change.values()) else []
        others = [each for each in rest if set_off(each.remaining, change, wholly=True)]
        if not (taken or others):  # It may have moved the effect on, as from held to released.
            taken = [each for each in own(aimed) if not each.undone]
        if not taken and (named := [each.call for each in others if has_key_of(undo, each.call)]):
            self.aims[undo] = self.matcher.aim(undo, named)  # Its other arguments fit another try only by chance.
        elif not taken and (self.aims[undo].fits or not others):
            self.extras.append((undo, next((effect for effect in aimed if effect.undone), None)))
        return taken + others


def _distance(call: Call, effect: Effect) -> tuple[bool, int]:
    return request_of(effect.call) != request_of(call), len(differences(effect.call, call))
