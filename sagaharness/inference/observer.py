"""Watch what a saga does when each call fails, and find the undo of each."""

from collections.abc import Iterator

from sagaharness.inference import pairs
from sagaharness.inference.forward import Forward
from sagaharness.inference.probes import Probe, Prober, calls_in, first_of_each
from sagaharness.model.call import Call
from sagaharness.model.changes import set_off
from sagaharness.model.history import History
from sagaharness.model.step import Named

Sighting = tuple[Call, Call, History]
"""An undo, an action before it, and their run."""


class Observer:
    def __init__(self, prober: Prober) -> None:
        self.prober, self.smooth = prober, prober.run(())
        firsts = first_of_each(calls_in(self.smooth))
        self.usual = firsts.keys()
        prober.learn_refusals((), list(firsts.values()))
        self.forwards: list[Forward] = []
        for name, call in firsts.items():
            # Only a later call of a step that is made several times leaves an earlier one to undo.
            calls = self.smooth.by_name[name]
            probed = dict.fromkeys([call, *calls[1:2], calls[-1]])
            self._add(Forward(call, (), [probe for each in probed for probe in prober.probes((), each)]))
        self.reactions: dict[str, Call] = {}
        """Each call that only a failure brings about."""
        self.provoked_by: dict[str, list[tuple[Forward, Probe]]] = {}
        known = {forward.name for forward in self.forwards}
        for forward in self.forwards:
            for probe in forward.probes:
                for name, call in first_of_each(probe.reaction).items():
                    if name not in known:
                        self.reactions.setdefault(name, call)
                        self.provoked_by.setdefault(name, []).append((forward, probe))
        self.common = pairs.common_words([*known, *self.reactions]) | pairs.common_words(known)

    @property
    def probes(self) -> list[Probe]:
        return [probe for forward in self.forwards for probe in forward.probes]

    @property
    def undos(self) -> set[str]:
        return {forward.undo for forward in self.forwards if forward.undo}

    def _add(self, forward: Forward) -> None:
        """Note the call, and whatever the saga does in its place when it is refused."""
        self.forwards.append(forward)
        if (probe := forward.refusal) and self.carries_on(probe) and not forward.route:
            for call in first_of_each(probe.reaction).values():
                if self._is_fallback(call, forward):
                    self.prober.learn_refusals(probe.plan, [call])
                    self._add(Forward(call, probe.plan, self.prober.probes(probe.plan, call), forward))

    def _is_fallback(self, call: Call, refused: Forward) -> bool:
        is_new = call.name not in self.usual and all(call.name != other.name for other in self.forwards)
        is_other = pairs.sounds_like_an_undo(call.name) or pairs.sounds_like_an_escalation(call)
        return is_new and not is_other and call.args.keys() == refused.call.args.keys()

    def carries_on(self, probe: Probe) -> bool:
        """Whether the saga still makes its other usual calls, and takes nothing back."""
        history = probe.history
        undoes = any(pairs.sounds_like_an_undo(call.name) for call in probe.reaction if call.name not in self.usual)
        if history.error is not None or undoes or not self.usual <= history.by_name.keys():
            return False
        if any(call.name in self.usual for call in probe.reaction):
            return True
        if not probe.reaction:
            return probe.struck.endpoint.is_command or self._ends_as_usual(history)
        # It was the last call, so only the ending tells a fallback from an undo with an unusual name.
        return history.result is not None and self._ends_as_usual(history)

    def _ends_as_usual(self, history: History) -> bool:
        return repr(history.result) == repr(self.smooth.result)

    def pair(self, steps: list[Forward], reads: list[Forward]) -> None:
        """Give each step its likeliest undo, the surest pairs first. An undo is shared only for want of another."""
        candidates = [
            (forward, undo, signs)
            for undo in filter(pairs.could_be_an_undo, self.reactions.values())
            for forward in (*steps, *reads)
            if (signs := self._evidence(undo, forward)) and (forward in steps or pairs.LIKE_NAME in signs)
        ]
        # What only sounds like a read, as `load_van` does, may have an undo that no step has claimed.
        candidates.sort(key=lambda candidate: -sum(candidate[2].values()) + 2 * (candidate[0] in reads))
        for may_share in False, True:
            for forward, undo, signs in candidates:
                is_free = undo.name not in self.undos or (
                    may_share and forward in steps and self._shares(undo, forward)
                )
                if forward.undo is None and is_free:
                    forward.undo = undo.name
                    forward.guesses.append(f"{undo.name} is taken for its undo: it {', '.join(signs)}.")

    def _sightings(self, undo: Call, forward: Forward) -> Iterator[Sighting]:
        for _, probe in self.provoked_by[undo.name]:
            reaction, actions = probe.history.by_name[undo.name][-1], probe.history.by_name.get(forward.name)
            if actions and actions[0].tick < reaction.tick:
                yield reaction, actions[0], probe.history

    def _shares(self, undo: Call, forward: Forward) -> bool:
        sightings = [each for each in self._sightings(undo, forward) if each[1].took_effect]
        if any(pairs.change_by(action, history) for _, action, history in sightings):
            return any(map(_puts_back, sightings))
        # After a lost reply a saga undoes the steps before, whether or not that takes this one back.
        is_near = undo.endpoint.participant == forward.call.endpoint.participant
        known = ((reaction, action) for reaction, action, _ in sightings if is_near or action.seen == "ok")
        return any(pairs.evidence(reaction, action, self.common) for reaction, action in known)

    def _evidence(self, undo: Call, forward: Forward) -> dict[str, int]:
        if not (sightings := list(self._sightings(undo, forward))):
            return {}
        signs: dict[str, int] = {}
        for reaction, action, _ in sightings:
            signs |= pairs.evidence(reaction, action, self.common)
        if any(map(_puts_back, sightings)):
            signs["puts back what it changed"] = 6
        provoked = self.provoked_by[undo.name]
        # The last step to have gone through in every run that has this undo; a step that is refused may be undone too.
        is_first_to_call_for_it = len(sightings) == len(provoked) and not any(
            all(later.name in probe.history.by_name and later is not failed for failed, probe in provoked)
            for later in self.forwards[self.forwards.index(forward) + 1 :]
        )
        if is_first_to_call_for_it and (signs or pairs.sounds_like_an_undo(undo.name)):
            signs["comes only once this step has been tried"] = 2
        if signs and any(action.took_effect for _, action, _ in sightings):
            signs["follows its success"] = 1
        if signs and pairs.sounds_like_an_undo(undo.name):
            signs["sounds like one"] = 2
        return signs

    def failed_undos(self) -> list[Probe]:
        """Runs in which an undo keeps failing."""
        firsts = ((name, self.provoked_by[name][0][1]) for name in sorted(self.undos))
        return [
            each for name, first in firsts for each in self.prober.probes(first.plan, first.history.by_name[name][0])
        ]

    def escalation(self, failed_undos: list[Probe]) -> Named | None:
        """What the saga does only when an undo fails too; or else a reaction that sounds like a call for help."""
        known = {*self.reactions, *(forward.name for forward in self.forwards)}
        calls = [call for name, call in self.reactions.items() if name not in self.undos]
        calls = list(filter(pairs.sounds_like_an_escalation, calls))
        calls += (call for probe in failed_undos for call in probe.reaction if call.name not in known)
        calls = [call for call in calls if not (pairs.sounds_like_a_read(call) or pairs.sounds_like_an_undo(call.name))]
        calls.sort(key=pairs.sounds_like_an_escalation, reverse=True)
        # An error that also ends a run with nothing amiss tells nobody that something is.
        ordinary = {type(probe.history.error) for probe in self.probes if self._ends_cleanly(probe)}
        errors = (type(probe.history.error) for probe in failed_undos if _is_the_sagas_own(probe))
        return calls[0].name if calls else next((error for error in errors if error not in ordinary), None)

    def _ends_cleanly(self, probe: Probe) -> bool:
        return probe.kind == "error" and any(call.name in self.undos for call in probe.reaction)


def _puts_back(sighting: Sighting) -> bool:
    undo, action, history = sighting
    is_same = undo.endpoint.participant == action.endpoint.participant
    return is_same and set_off(pairs.change_by(action, history), pairs.change_by(undo, history))


def _is_the_sagas_own(probe: Probe) -> bool:
    """Whether the failed undo ends the saga with an error of a class that is kept for that."""
    error = probe.history.error
    is_common = type(error).__module__.partition(".")[0] in ("builtins", "sagaharness")
    return error is not None and not is_common and error is not probe.struck.error and probe.kind == "error"
