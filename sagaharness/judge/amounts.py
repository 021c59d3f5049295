"""A run that commits must do so with the amounts and the answers of the run with no fault, or the user is asked."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from math import isclose

from sagaharness.judge.effect import Effect
from sagaharness.judge.evidence import OTHER_SEED, OTHER_START, Baseline
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Unknown
from sagaharness.model.arguments import Path, contents, reference, references
from sagaharness.model.call import Call
from sagaharness.model.changes import amounts, changes_at, is_opaque, leaves, net_change, total
from sagaharness.model.history import History
from sagaharness.model.values import comparable


def other_amounts(ledger: Ledger, outcomes: Sequence[Outcome], baseline: Baseline) -> Iterator[Unknown]:
    committed = {each.instance: each for each in outcomes if each.committed}
    if not committed or committed.keys() != baseline.committed or any(each.excused for each in outcomes):
        return
    has_same_steps = True
    unusual: list[tuple[Effect, Sequence[Call]]] = []
    for instance, outcome in committed.items():
        for step in (step for step in ledger.graph.steps if step.kind != "best_effort"):
            effects, usual = outcome.wanted.get(step.action, []), baseline.standing.get((instance, step.action), [])
            has_same_steps &= len(effects) == len(usual)
            if not step.varies:
                unusual += [(each, usual) for each in effects if _is_unusual(each, ledger, baseline)]
            elif ledger.evidence.has_invariants:
                continue
            elif len(effects) > len(usual) and not _is_a_split([each.call for each in effects], usual, ledger):
                yield Unknown("other_total", effects[-1].call)
    if not has_same_steps:
        return
    suspects: dict[str | None, Call] = {}
    for effect, usual in unusual:
        if not all(map(is_opaque, effect.remaining)):
            suspects[effect.call.endpoint.participant] = effect.call
        elif not _writes_usual_words(effect, baseline.history) and (paths := _new_numbers(effect.call, usual, ledger)):
            yield Unknown("other_number", effect.call, paths=paths)
    # A call outside the graph, such as one that books a fee, may have been made more often.
    if (side := _side_changes(ledger.history)) and len(side) != len(_side_changes(baseline.history)):
        suspects[side[-1].endpoint.participant] = side[-1]
    for participant, call in suspects.items():
        ours, theirs = _amounts(ledger.history, participant), _amounts(baseline.history, participant)
        rerun = ledger.evidence.rerun(OTHER_START) if ours != theirs and ledger.history.drew else None
        steady = ours & _amounts(rerun, participant) if rerun else ours  # A time in the state is no amount.
        if not steady <= theirs or ours.total() != theirs.total():
            yield Unknown("other_amounts", call)
    for name, state in ledger.history.final.items():
        if state != baseline.history.final[name] and (odd := _did_otherwise(name, ledger, baseline.history)):
            yield Unknown("other_effect", odd)
    if ledger.history.reads_clock:
        yield from (Unknown("other_answer", call) for call in _answered_otherwise(ledger, baseline.history))


def _answered_otherwise(ledger: Ledger, usual: History) -> Iterator[Call]:
    """With no `state`: a fake that was sent the usual steps, only later, and had something else to say to one."""
    for name in dict.fromkeys(call.endpoint.participant for call in usual.calls if not call.endpoint.stateful):
        ours, theirs = _steps_at(name, ledger.history), _steps_at(name, usual)
        if list(map(ledger.item, ours)) != list(map(ledger.item, theirs)):
            continue
        for call, twin in zip(ours, theirs, strict=True):
            is_late = call.step.required and call.micros != twin.micros and not call.step.varies
            new = _answer(call) - _answer(twin) - set(leaves(comparable(call.args), None)) if is_late else set()
            for which in OTHER_START, OTHER_SEED:
                if new and (rerun := ledger.evidence.rerun(which)):  # A time or a random id is no news.
                    new &= set().union(*map(_answer, rerun.by_name.get(call.name, ())))
            if new:
                yield call


def _steps_at(participant: str | None, history: History) -> list[Call]:
    calls = (each.call for each in history.landings if each.call.endpoint.participant == participant)
    return [call for call in calls if call.endpoint.step and not call.endpoint.is_stub]


def _answer(call: Call) -> set[Hashable]:
    return set(leaves(comparable(call.result), None))


def _did_otherwise(participant: str, ledger: Ledger, usual: History) -> Call | None:
    """The same calls have changed its `state` as with no fault, and this one in another way, as after an expiry."""
    history = ledger.history
    ours, theirs = changes_at(participant, history), changes_at(participant, usual)
    if [ledger.item(each.call) for each in ours] != [ledger.item(each.call) for each in theirs]:
        return None
    pairs = zip(ours, theirs, strict=True)
    odd = [one.call for one, other in pairs if net_change([one], history) != net_change([other], usual)]
    steps = [call.endpoint.step for call in odd]
    if not odd or any(step is None or step.kind == "best_effort" or step.varies for step in steps):
        return None
    told = references([(each.call.args, each.call.result) for each in ours])
    is_other = ledger.evidence.ends_otherwise(
        participant, history, usual.final[participant], lambda leaf, _: reference(leaf) in told
    )
    return odd[-1] if is_other else None


def _is_unusual(effect: Effect, ledger: Ledger, baseline: Baseline) -> bool:
    name = effect.call.endpoint.participant or ""
    ends_as_usual = effect.states and ledger.history.final[name] == baseline.history.final[name]
    return not ends_as_usual and (effect.call.is_partial or not ledger.is_usual(effect.call))


def _is_a_split(calls: Sequence[Call], usual: Sequence[Call], ledger: Ledger) -> bool:
    """Whether some argument adds up to what it does with no fault, if any holds a number."""
    ours, theirs = (
        total((name, float(x)) for call in each for name, x in ledger.numbers_in(call)) for each in (calls, usual)
    )
    return not theirs or any(isclose(ours.get(name, 0), amount) for name, amount in theirs.items())


def _writes_usual_words(effect: Effect, usual: History) -> bool:
    """Whether a `state` shows it by values, such as a status, that the run with no fault also leaves there."""
    final = usual.final.get(effect.call.endpoint.participant or "")
    return bool(effect.states) and all(part[-1] in contents(final) for part, by in effect.remaining.items() if by > 0)


def _new_numbers(call: Call, usual: Sequence[Call], ledger: Ledger) -> list[Path]:
    """The arguments with a number that they never hold with no fault. An id that an earlier step handed out is none."""
    known = {(name, number) for each in usual for name, number in ledger.numbers_in(each)}
    ids = set().union(*(ledger.matcher.handed[each.call] for each in ledger.effects if each.tick < call.tick))
    return sorted({name for name, x in ledger.numbers_in(call) if (name, x) not in known and reference(x) not in ids})


def _side_changes(history: History) -> list[Call]:
    return [each.call for each in history.lasting_landings if each.states and each.call.endpoint.role == "read"]


def _amounts(history: History, participant: str | None) -> Counter[float]:
    before, after = history.initial[participant or ""], history.final[participant or ""]
    return Counter(round(each, 6) for each in amounts(before, after))
