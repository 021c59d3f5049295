"""Judge the undos that their arguments tie to no action, or not for sure."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from inspect import signature
from itertools import product
from math import isclose

from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Unknown, Violation
from sagaharness.model.arguments import Path, differences, reference
from sagaharness.model.call import Call
from sagaharness.model.changes import is_number


def settle_sums(ledger: Ledger) -> None:
    """Count strays that add up to their actions as undoing them: one refund for two charges, or two for one."""
    for name in dict.fromkeys(undo.name for undo in ledger.strays):
        working = [undo for undo in ledger.strays if undo.name == name and undo.took_effect]
        aimed = ledger.effects_of([call for undo in working for call in ledger.aims[undo].tries])
        left = [effect for effect in aimed if not (effect.undone or effect.undos or effect.states)]
        if _adds_up([effect.call for effect in left], working, ledger):
            ledger.strays = [undo for undo in ledger.strays if undo.name != name]
            for effect in left:
                effect.undos, effect.undo, effect.undone = working, working[-1], working[-1].landed


def _adds_up(actions: list[Call], undos: list[Call], ledger: Ledger) -> bool:
    paths = {path for pair in product(actions, undos) for path in differences(*pair, ledger.is_drawn)}
    for name, *_ in paths:
        given, taken = ([call.args.get(name, "") for call in calls] for calls in (undos, actions))
        if not all(map(is_number, given + taken)) or not isclose(sum(map(float, given)), sum(map(float, taken))):
            return False
    return bool(paths) and (len(actions) == 1) != (len(undos) == 1)


def misdirected(ledger: Ledger, left: Collection[Call], outcomes: Sequence[Outcome]) -> Iterator[Violation | Unknown]:
    """`left` holds the actions that stand and should not."""
    for undo in ledger.strays:
        aim = ledger.aims[undo]
        untouched = [
            each.call for each in ledger.effects_of(aim.tries) if not each.undone and each.undos[-1:] in ([], [undo])
        ]
        missed = [call for call in untouched if call in left]
        if undo.args and all(value is None for value in undo.args.values()):
            continue  # It names nothing, so its effect is simply left standing.
        if missed or (undo.took_effect and not _is_harmless(undo, ledger)):
            rule = "other_arguments" if aim.tries else "never_happened"
            yield Violation("asymmetric", rule, undo, next(reversed(missed or aim.tries), None), aim.unlike)
        elif undo.took_effect and untouched and undo.endpoint.stateful and outcomes[undo.instance].committed:
            yield Unknown("undo_of_nothing", undo, untouched[-1])


def _is_harmless(undo: Call, ledger: Ledger) -> bool:
    """The `state` shows that it did nothing; or it is a precaution after a restart, or for a try with no result."""
    if ledger.history.restarts or ledger.state_decides(undo):
        return True
    paused = (pause.point for pause in ledger.history.pauses if pause.point.instance == undo.instance)
    if any(point.at.name == undo.step.action and point.at not in ledger.history.calls for point in paused):
        return True  # The saga gave up on a call that a pause had kept from leaving.
    claimed = {call for aim in ledger.aims.values() if aim.fits for call in aim.tries}
    return any(not call.took_effect and call not in claimed for call in ledger.aims[undo].tries)


def doubtful_undos(ledger: Ledger) -> Iterator[Unknown]:
    """Undos that count as having taken back an effect that no `state` shows, on too little evidence."""
    taken = {each.undo: each for each in ledger.effects[::-1] if not (each.states or each.step.match)}
    for undo, effect in taken.items():
        if undo is None or undo.handle is not None:
            continue
        action, aim = effect.call, ledger.aims[undo]
        if aim.fits and aim.unlike:
            yield Unknown("differs", undo, action, aim.unlike)
        elif undo.has_arguments_of(action):
            equal = [each for each in ledger.effects_of(aim.tries) if each.call.has_arguments_of(action)]
            if len(effect.undos) < sum(each.undos == effect.undos and not each.is_repeat for each in equal):
                yield Unknown("one_undo_for_equals", undo, action)
        elif (given := ledger.matcher.given[undo]) and (held := ledger.matcher.held(aim.tries)):
            if given.isdisjoint(held):
                yield Unknown("nothing_in_common", undo, action)
            elif _numbers_beyond(action, given, ledger) and (paths := _new_numbers(undo, held, ledger)):
                yield Unknown("other_name", undo, action, paths)


def _numbers_beyond(call: Call, values: set[Hashable], ledger: Ledger) -> set[Path]:
    return {path for path, number in ledger.numbers_in(call) if reference(number) not in values}


def _new_numbers(undo: Call, held: set[Hashable], ledger: Ledger) -> list[Path]:
    """A field that the saga did not fill in, in the first such command, is not where it puts the amount."""
    first = ledger.history.by_name[undo.name][0]
    new = _numbers_beyond(undo, held, ledger)
    with suppress(ValueError):  # A built-in class has no signature.
        fields = signature(type(first.command)).parameters if new else {}
        new -= {(name,) for name, field in fields.items() if first.args.get(name) is field.default}
    return sorted(new)
