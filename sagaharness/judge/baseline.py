"""The run with no fault says what a whole run is. Draw that from it, and hold other runs against it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from sagaharness.judge.escalation import escalations
from sagaharness.judge.evidence import OTHER_START, Baseline
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Unknown
from sagaharness.model.call import Call
from sagaharness.model.changes import amounts
from sagaharness.model.history import History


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
    return Baseline(ledger.history, standing, committed, items, shown)


def other_amounts(ledger: Ledger, outcomes: Sequence[Outcome], baseline: Baseline) -> Iterator[Unknown]:
    """Where the same steps stand as with no fault, with other arguments, and a `state` holds other amounts."""
    history, committed = ledger.history, {each.instance for each in outcomes if each.committed}
    if not committed or committed != baseline.committed or any(each.excused for each in outcomes):
        return
    suspects: dict[str, Call] = {}
    for outcome in (each for each in outcomes if each.committed):
        for step in (step for step in ledger.graph.steps if step.kind != "best_effort"):
            effects = outcome.wanted.get(step.action, ())
            if len(effects) != len(baseline.standing.get((outcome.instance, step.action), ())):
                return
            for call in (each.call for each in effects if each.states and not step.varies):
                if call.is_partial or not ledger.is_usual(call):
                    suspects[str(call.endpoint.participant)] = call
    # A call outside the graph, such as one that books a fee, may have been made more often.
    if (side := _side_changes(history)) and len(side) != len(_side_changes(baseline.history)):
        suspects[str(side[-1].endpoint.participant)] = side[-1]
    for participant, call in suspects.items():
        ours, theirs = _amounts(history, participant), _amounts(baseline.history, participant)
        rerun = ledger.evidence.rerun(OTHER_START) if ours != theirs and history.drew else None
        steady = ours & _amounts(rerun, participant) if rerun else ours  # A time in the state is no amount.
        if not steady <= theirs or ours.total() != theirs.total():
            yield Unknown("other_amounts", call)


def _side_changes(history: History) -> list[Call]:
    return [each.call for each in history.lasting_landings if each.states and each.call.endpoint.role == "read"]


def _amounts(history: History, participant: str) -> Counter[float]:
    return Counter(round(each, 6) for each in amounts(history.initial[participant], history.final[participant]))


def unusual_two_way_calls(ledger: Ledger) -> Iterator[Unknown]:
    """A call that can be an action or an undo was taken for the action, with arguments that it never has as one."""
    for call in (call for name in ledger.graph.two_way for call in ledger.history.tries(name)):
        step = ledger.graph.by_undo[call.name][0]
        if not (step.match or ledger.is_usual(call)) and (tries := ledger.history.tries(step.action)):
            yield Unknown("action_or_undo", call, tries[0])
