"""Judge the undos whose arguments fit no action."""

from collections.abc import Collection, Iterator
from itertools import product

from sagaharness.checks.comparison import differences, same
from sagaharness.checks.ledger import Ledger
from sagaharness.checks.violation import Violation
from sagaharness.model.call import Call


def settle_sums(ledger: Ledger) -> None:
    """Count strays that add up to their actions as undoing them: one refund for two charges, or two for one."""
    for name in dict.fromkeys(undo.name for undo, _ in ledger.strays):
        strays = [(undo, changed) for undo, changed in ledger.strays if undo.name == name]
        working = [undo for undo, changed in strays if changed or (undo.took_effect and not undo.endpoint.stateful)]
        standing = (effect for step in ledger.graph.by_undo[name] for effect in ledger.standing(step.action))
        left = [effect for effect in standing if not effect.undos]
        if _adds_up([effect.call for effect in left], working):
            ledger.strays = [stray for stray in ledger.strays if stray not in strays]
            for effect in left:
                effect.undos, effect.undo, effect.undone = working, working[-1], working[-1].landed


def misdirected(ledger: Ledger, left: Collection[Call]) -> Iterator[Violation]:
    """`left` holds the actions that stand and should not."""
    matcher = ledger.matcher
    for undo, names in matcher.mismatches.items():
        aims = matcher.aims[undo]
        shares = [other for other in matcher.mismatches if other.took_effect and matcher.aims[other] == aims]
        if undo.landed and not _adds_up([effect.call for effect in ledger.effects if effect.call in aims], shares):
            yield Violation("asymmetric", "other_arguments", undo, aims[0], names)
    blamed = set()
    for undo, changed in ledger.strays:
        if undo.name not in blamed and (violation := _judge_stray(undo, changed, ledger, left)):
            blamed.add(undo.name)
            yield violation


def _judge_stray(undo: Call, changed: bool, ledger: Ledger, left: Collection[Call]) -> Violation | None:
    actions = (ledger.matcher.actions.get(step.action, ()) for step in ledger.graph.by_undo[undo.name])
    tries = [call for calls in actions for call in calls if call.tick < undo.tick]
    missed = [call for call in tries if call in left and not ledger.by_call[call][-1].undos]
    if not changed:
        if undo.args and all(value is None for value in undo.args.values()):
            return None  # It names nothing, so its effect is simply left standing.
        if not missed and (undo.endpoint.stateful or not undo.took_effect or _may_be_a_precaution(undo, tries, ledger)):
            return None
    if not tries:
        return Violation("asymmetric", "never_happened", undo)
    closest = min(missed or tries, key=lambda action: len(differences(action, undo)))
    return Violation("asymmetric", "other_arguments", undo, closest, differences(closest, undo))


def _may_be_a_precaution(undo: Call, tries: list[Call], ledger: Ledger) -> bool:
    """After a restart, or for a try that gave `match` no result to go by."""
    if ledger.history.restarts:
        return True
    claimed = {aim for other in ledger.matcher.undos[undo.name] for aim in ledger.matcher.aims[other]}
    return any(not call.took_effect and call not in claimed for call in tries)


def _adds_up(actions: list[Call], undos: list[Call]) -> bool:
    if not (actions and undos) or (len(actions) == 1) == (len(undos) == 1):
        return False
    for name in {name for action, undo in product(actions, undos) for name in differences(action, undo, lenient=True)}:
        try:
            given, taken = ([call.args[name] for call in calls] for calls in (undos, actions))
            if isinstance(given[0], str) or not same(sum(given[1:], given[0]), sum(taken[1:], taken[0])):
                return False
        except (KeyError, TypeError):
            return False
    return True
