"""A run must end all done or all undone. Where there is a `state`, it decides what is left."""

from collections.abc import Iterator, Sequence

from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Unknown, Violation
from sagaharness.model.call import Call
from sagaharness.model.changes import ROUNDING, Part, change_between, changes_at, is_opaque, net_change
from sagaharness.model.history import Landing

Residues = dict[str | None, set[Part]]


def residues(ledger: Ledger, outcomes: Sequence[Outcome]) -> Residues:
    """For each participant, the parts of its `state` whose change nothing with a right to stand accounts for."""
    history, found = ledger.history, Residues()
    if not ledger.aims and all(outcome.goes_forward and not outcome.unwanted for outcome in outcomes):
        return found
    # What a state was before a step that the test presumes is not known.
    presumed = [
        undo.endpoint.participant for name in history.presumed for undo in ledger.aims if undo.step.action == name
    ]
    for participant, initial in history.initial.items():
        if history.final[participant] == initial or participant in presumed:
            continue
        own = changes_at(participant, history)
        kept = [each for each in own if _may_stand(each, ledger, outcomes[each.call.instance])]
        # A step that stands may go on changing its part of the state, as a parcel on its way does.
        goes_forward = any(outcomes[each.call.instance].goes_forward for each in kept)
        if len(kept) == len(own) and (goes_forward or all(outcome.goes_forward for outcome in outcomes)):
            continue
        overall, earned = change_between(initial, history.final[participant], initial), net_change(kept, history)
        residue = {part for part, amount in overall.items() if abs(amount - earned.get(part, 0)) > ROUNDING}
        if goes_forward:
            residue &= {part for each in own if each not in kept for part in net_change([each], history)}
        if residue:
            found[participant] = residue
    return found


def _may_stand(landing: Landing, ledger: Ledger, outcome: Outcome) -> bool:
    if (role := landing.call.endpoint.role) != "action":
        return role == "escalation" or (role == "read" and outcome.goes_forward)
    effects = ledger.by_call.get(landing.call, ())
    return any(landing in each.landings for each in effects if not (each.undone or each in outcome.unwanted))


def left_behind(outcome: Outcome, residues: Residues) -> Iterator[Violation]:
    if outcome.missing and outcome.goes_forward:
        rule, pivot = ("unfinished", outcome.pivot.call) if outcome.pivot else ("not_finished", None)
        yield Violation("incomplete", rule, other=pivot, step=outcome.missing)
    elif left := [effect for effect in outcome.unwanted if _really_stands(effect, outcome.ledger, residues)]:
        rule, undo = _why_left(left[-1]) or (outcome.unwanted[left[-1]], None)
        yield Violation("incomplete", rule, left[-1].call, undo, outcome.missing, [effect.call for effect in left])


def _really_stands(effect: Effect, ledger: Ledger, residues: Residues) -> bool:
    participant = effect.call.endpoint.participant
    if not effect.states or participant in residues:
        return True
    # A debit and a credit leave the total of a bank as it was, and both stand.
    own = {each.call.name: each.call.endpoint.role for each in changes_at(participant, ledger.history)}
    return len(own) > 1 and set(own.values()) == {"action"} and not any(undo.took_effect for undo in effect.undos)


def _why_left(effect: Effect) -> tuple[str, Call | None] | None:
    if not effect.was_undo_sent:
        return None
    landed = [undo for undo in effect.undos if undo.took_effect]
    if not landed or (landed[-1].landed < effect.tick < effect.undos[-1].tick):
        return "undo_failed", effect.undos[-1]
    return "late" if landed[-1].landed < effect.tick else "undo_in_vain", landed[-1]


def not_back(
    participant: str | None, residue: set[Part], ledger: Ledger, outcomes: Sequence[Outcome]
) -> Violation | Unknown | None:
    """The call that best explains why a `state` is not back, unless that is an effect which stands."""
    changes = changes_at(participant, ledger.history)
    for undo, effect in ledger.extras:
        if not residue.isdisjoint(net_change([each for each in changes if each.call is undo], ledger.history)):
            if effect and effect.states:
                return Violation("not_idempotent", "undo_twice", undo, effect.undo)
            return Violation("asymmetric", "never_happened", undo)
    own = [effect for effect in ledger.effects if effect.call.endpoint.participant == participant]
    if any(effect.states and effect in outcomes[effect.call.instance].unwanted for effect in own):
        return None
    side = [each.call for each in changes if each.call.endpoint.role == "read"]
    if side := [call for call in side if not outcomes[call.instance].goes_forward]:
        return Violation("incomplete", "unnamed_change", side[-1], detail=participant, left=side)
    if undone := [effect for effect in own if effect.undone]:
        effect = next((each for each in undone if any(each.remaining.values())), undone[-1])
        shared = {part[:-1] for each in own if not each.undone for part in each.remaining if is_opaque(part)}
        if all(part[:-1] in shared for part in residue):
            return Unknown("opaque_state", effect.call)
        if effect.undo and (unlike := ledger.aims[effect.undo].unlike):
            return Violation("asymmetric", "other_arguments", effect.undo, effect.call, unlike, implies=("incomplete",))
        return Violation("incomplete", "undo_in_vain", effect.call, effect.undo)
    return Violation("incomplete", "changed_unseen", detail=participant)
