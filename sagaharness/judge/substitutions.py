"""A run may commit with a second choice, such as another warehouse, if the saga had reason and keeps to it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.violation import Unknown
from sagaharness.model.arguments import references
from sagaharness.model.call import Call
from sagaharness.model.changes import numbers
from sagaharness.model.fault_kinds import UNAVAILABLE
from sagaharness.model.history import History
from sagaharness.model.step import Step

Values = set[Hashable]


class StepOutcome(NamedTuple):
    """What stands of a step in an instance that committed: in this run, and with no fault."""

    step: Step
    effects: list[Effect]
    usual: Sequence[Call]


def substitutions(steps: list[StepOutcome], ledger: Ledger, base: History) -> Iterator[Unknown]:
    history, asked = ledger.history, references(base.events)
    for step, effects, usual in steps:
        if not (odd := [each for each in effects if not ledger.is_usual(each.call)]):
            continue
        call = odd[-1].call
        if odd[-1].states and history.final[name := call.endpoint.participant or ""] == base.final[name]:
            continue
        ours, theirs = _values_in((each.call for each in effects), ledger), _values_in(usual, ledger)
        is_free = step.varies or any(map(_was_refused, history.tries(call.name)))
        for name in theirs:
            dropped, chosen = theirs[name].difference(*ours.values()), ours[name] - theirs[name]
            if dropped & asked and not (is_free or set() < chosen <= _offered(call, history)):
                yield Unknown("other_value", call, paths=[(name,)])
            elif dropped and (chosen or any(map(ledger.is_drawn, references(call.args.get(name))))):
                others = (each for other in steps if not other.step.varies for each in other.effects)
                yield from _stale(call, dropped, chosen, others, ledger, asked)


def _stale(
    moved: Call, dropped: Values, chosen: Values, others: Iterable[Effect], ledger: Ledger, asked: Values
) -> Iterator[Unknown]:
    """The calls that still name the first choice, unless they carry the second too, or the whole event."""
    for call in (each.call for each in others if each.call.instance == moved.instance):
        held = _values_in([call], ledger)
        paths = [(name,) for name in held if held[name] & dropped and not asked <= references(call.args.get(name))]
        if paths and not chosen & references(call.args):
            yield Unknown("stale_value", moved, call, paths)


def undone_results(steps: list[StepOutcome], ledger: Ledger) -> Iterator[Unknown]:
    """A step that stands was given an id which only an undone try of another step handed out, and not the new one."""
    handed, given = ledger.matcher.handed, ledger.matcher.given
    standing = [effect.call for each in steps for effect in each.effects]
    kept = [call for each in ledger.effects if not each.undone for call in each.calls]
    for effect in (each for each in ledger.effects if each.undone and handed[each.call]):
        known = references([ledger.history.events, numbers([call.result for call in effect.calls])])
        void = set().union(*map(handed.__getitem__, effect.calls)).difference(known, *map(handed.__getitem__, kept))
        new = set().union(*(handed[call] for call in kept if call.name == effect.call.name)) - handed[effect.call]
        for call in (each for each in standing if each.tick > effect.tick and each.name != effect.call.name):
            if void & given[call] and not new & given[call]:
                paths = [(name,) for name, value in call.args.items() if void & references(value)]
                yield Unknown("undone_result", effect.call, call, paths)


def _values_in(calls: Iterable[Call], ledger: Ledger) -> defaultdict[str, Values]:
    """By argument. Numbers are left to the rules on amounts."""
    found = defaultdict[str, Values](set)
    for name, value in (pair for call in calls for pair in ledger.item(call)[1]):
        found[name] |= references(value) - references(numbers(value))
    return found


def _was_refused(call: Call) -> bool:
    return call.seen == "failed" and not (call.fault and str(call.fault.form).startswith(UNAVAILABLE))


def _offered(call: Call, history: History) -> Values:
    """What the saga was told before this call. After a mere crash, it has no reason to choose anew from what it had."""
    told = [each for each in history.calls if 0 < each.seen_tick < call.tick]
    if all(fault.does.caller == "crash" for fault in history.fired):
        return references([each.result for each in told if each.endpoint.role != "store"])
    return references([*(each.event for each in history.deliveries), *(each.result for each in told)])
