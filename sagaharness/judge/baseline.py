"""The run with no fault says what a whole run is."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from sagaharness.judge.escalation import escalations
from sagaharness.judge.evidence import Baseline
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.serial_orders import is_serial
from sagaharness.judge.violation import Unknown


def as_baseline(ledger: Ledger, outcomes: Sequence[Outcome]) -> Baseline:
    items: Counter[tuple[int, Hashable]] = Counter()
    changes: dict[Hashable, set[bool]] = {}
    # A repeat that is wrong already with no fault does not make repeats right.
    for effect in (effect for effect in ledger.effects if not effect.is_repeat):
        items[effect.call.instance, ledger.item(effect.call)] += 1
        for subject in effect.call.name, ledger.item(effect.call), (effect.step.undo,):
            changes.setdefault(subject, set()).add(bool(effect.states))
    shown = {subject: True in seen for subject, seen in changes.items() if len(seen) == 1}
    standing = {}
    for outcome in outcomes:
        for action, effects in outcome.wanted.items():
            standing[outcome.instance, action] = [each.call for each in effects if not each.is_repeat]
        for item, ticks in escalations(outcome.instance, ledger).items():
            items[outcome.instance, item] = 0 if outcome.excused else len(ticks)
    committed = frozenset(outcome.instance for outcome in outcomes if outcome.committed)
    history = ledger.history
    return Baseline(history, standing, committed, items, shown, history.may_race and is_serial(history))


def unusual_two_way_calls(ledger: Ledger) -> Iterator[Unknown]:
    """A call that can be an action or an undo was taken for the action, with arguments that it never has as one."""
    for call in (call for name in ledger.graph.two_way for call in ledger.history.tries(name)):
        step = ledger.graph.by_undo[call.name][0]
        if not (step.match or ledger.is_usual(call)) and (tries := ledger.history.tries(step.action)):
            yield Unknown("action_or_undo", call, tries[0])
