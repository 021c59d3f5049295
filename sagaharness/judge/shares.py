"""Where other steps stand than with no fault, what they carry must still add up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from math import isclose

from sagaharness.judge.ledger import Ledger
from sagaharness.judge.substitutions import StepOutcome
from sagaharness.judge.violation import Unknown
from sagaharness.model.arguments import Path
from sagaharness.model.call import Call
from sagaharness.model.changes import numbers
from sagaharness.model.history import History

Share = tuple[int, str, Path]
"""An instance, an action, and an argument of that."""


def other_price(steps: list[StepOutcome], ledger: Ledger, base: History) -> Iterator[Unknown]:
    """A step that stands in for others, as a second provider does, must carry the amount that the event gave them."""
    stand_ins = [effect.call for each in steps if not (each.usual or each.step.varies) for effect in each.effects]
    missing = _shares((call for each in steps if not each.effects for call in each.usual), ledger) if stand_ins else {}
    asked = set(map(float, numbers(base.events))) if missing else set()
    for (instance, name, path), amount in _shares(stand_ins, ledger).items():
        usual = [number for share, number in missing.items() if share[::2] == (instance, path)]
        if asked.intersection(usual) and amount not in asked and not isclose(amount, sum(usual)):
            yield Unknown("other_price", ledger.history.by_name[name][-1], paths=[path])


def missing_shares(steps: list[StepOutcome], ledger: Ledger, base: History) -> Iterator[Unknown]:
    """Where the saga works out one step's share of an amount in the event, the shares must still add up to it."""
    asked = set(map(float, numbers(base.events)))
    old = _shares((call for each in steps for call in each.usual), ledger)
    new = _shares((effect.call for each in steps for effect in each.effects), ledger)
    for lost in (each for each in old if old[each] and each not in new):
        rest = [each for each in old if each[0] == lost[0] and each[1] != lost[1] and old[each]]
        for shares in ((lost, *others) for count in (1, 2) for others in combinations(rest, count)):
            whole = round(sum(old[each] for each in shares), 6)
            worked_out = [each for each in shares if old[each] not in asked]
            if whole in asked and worked_out and not isclose(whole, sum(new.get(each, 0) for each in shares)):
                yield Unknown("missing_share", base.by_name[lost[1]][-1], base.by_name[shares[-1][1]][-1])
                return


def unadjusted(steps: list[StepOutcome], ledger: Ledger) -> Iterator[Unknown]:
    """An item of a required step is missing, or a step that a varying one may hang on, and nothing else changed."""
    standing = [effect.call for each in steps for effect in each.effects]
    for step, effects, usual in steps if all(map(ledger.is_usual, standing)) else ():
        if len(effects) < len(usual) and (tries := ledger.history.tries(step.action)):
            later = (each for each in standing if each.tick > tries[-1].tick and each.instance == usual[0].instance)
            for call in filter(ledger.numbers_in, later):
                if step.required or call.step.varies:
                    yield Unknown("not_adjusted", tries[-1], call)


def _shares(calls: Iterable[Call], ledger: Ledger) -> dict[Share, float]:
    sums = defaultdict[Share, float](float)
    for call in calls:
        for path, number in ledger.numbers_in(call):
            sums[call.instance, call.name, path] += float(number)
    return sums
