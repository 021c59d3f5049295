"""A run that commits must do so with the amounts and the answers of the run with no fault, or the user is asked."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from math import isclose

from sagaharness.judge.answers import other_answers
from sagaharness.judge.effect import Effect
from sagaharness.judge.evidence import Baseline
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.shares import missing_shares, other_price, unadjusted
from sagaharness.judge.substitutions import StepOutcome, substitutions, undone_results
from sagaharness.judge.violation import Unknown
from sagaharness.model.arguments import Path, contents, reference, references
from sagaharness.model.call import Call
from sagaharness.model.changes import amounts, changes_at, is_amount, is_opaque, net_change
from sagaharness.model.history import History, Landing

Totals = dict[Path, tuple[float, float]]
"""For each argument that holds other numbers than with no fault, their sum in this run and in that."""


def other_amounts(ledger: Ledger, outcomes: Sequence[Outcome], baseline: Baseline) -> Iterator[Unknown]:
    committed = {each.instance: each for each in outcomes if each.committed}
    if not committed or committed.keys() != baseline.committed or any(each.excused for each in outcomes):
        return
    steps = [
        StepOutcome(step, outcome.wanted.get(step.action, []), baseline.standing.get((instance, step.action), []))
        for instance, outcome in committed.items()
        for step in ledger.graph.steps
        if step.kind != "best_effort"
    ]
    recounted = {step.action for step, effects, usual in steps if len(effects) != len(usual)}
    for step, effects, usual in steps:
        if step.varies and effects and not ledger.evidence.has_invariants:
            yield from _other_total(effects, usual, ledger, may_be_less=bool(recounted - {step.action}))
        elif not (step.varies or recounted):
            yield from () if ledger.is_as_usual else _other_numbers(effects, usual, ledger, baseline.history)
            yield from other_answers(effects, usual, ledger, baseline.history) if step.required else ()
    if not ledger.is_as_usual:
        yield from substitutions(steps, ledger, baseline.history)
    yield from undone_results(steps, ledger) if ledger.aims else ()
    yield from other_price(steps, ledger, baseline.history) if recounted else ()
    if recounted and not ledger.evidence.has_invariants:
        yield from [*missing_shares(steps, ledger, baseline.history)] or unadjusted(steps, ledger)
    for name, state in () if recounted else ledger.history.final.items():
        if state != baseline.history.final[name] and not _was_varied(name, ledger):
            yield from _other_state(name, ledger, baseline.history)


def _other_total(effects: list[Effect], usual: Sequence[Call], ledger: Ledger, may_be_less: bool) -> Iterator[Unknown]:
    """A step that varies may be dearer, or cheaper for want of another step. Otherwise some argument must add up."""
    if not (totals := _totals(effects, usual, ledger).values()):
        return
    falls_short = not may_be_less and any(abs(ours) < abs(theirs) for ours, theirs in totals)
    if (falls_short or len(effects) > (len(usual) or 1)) and not any(isclose(*pair) for pair in totals):
        yield Unknown("other_total", effects[-1].call)


def _totals(effects: list[Effect], usual: Sequence[Call], ledger: Ledger) -> Totals:
    """An id that an earlier step handed out is no amount."""
    calls = [each.call for each in effects]
    if list(map(ledger.item, calls)) == list(map(ledger.item, usual)):
        return {}
    ids = set().union(*(ledger.matcher.handed[each.call] for each in ledger.effects if each.tick < calls[-1].tick))
    ours, theirs = ([pair for call in each for pair in ledger.numbers_in(call)] for each in (calls, usual))
    totals = {}
    for path in sorted({path for path, _ in ours + theirs}):
        new, old = (Counter(number for at, number in each if at == path) for each in (ours, theirs))
        if new != old and not (new - old and ids.issuperset(map(reference, new - old))):
            totals[path] = sum(map(float, new.elements())), sum(map(float, old.elements()))
    return totals


def _other_numbers(effects: list[Effect], usual: Sequence[Call], ledger: Ledger, base: History) -> Iterator[Unknown]:
    """Where no `state` shows the amounts, the arguments must hold the usual ones."""
    odd = [each for each in effects if not ledger.is_usual(each.call) and not any(map(is_amount, each.remaining))]
    if not odd:
        return
    paths, name = list(_totals(effects, usual, ledger)), odd[0].call.endpoint.participant or ""
    if all(_shows_by_words(each, base) for each in odd):
        # The `state` decides, unless it ends otherwise and leaves out a number that the event asked for.
        asked = references(base.events) if ledger.history.final[name] != base.final[name] else ()
        wanted = {path for call in usual for path, number in ledger.numbers_in(call) if reference(number) in asked}
        paths = [path for path in paths if path in wanted]
    if paths:
        yield Unknown("other_number", odd[-1].call, paths=paths)


def _shows_by_words(effect: Effect, usual: History) -> bool:
    """Whether a `state` shows it by rows, or by values such as a status that the run with no fault also leaves."""
    words = list(contents(usual.final.get(effect.call.endpoint.participant or "")))
    added = (part for part, by in effect.remaining.items() if by > 0)
    return bool(effect.states) and all(not is_opaque(part) or part[-1] in words for part in added)


def _was_varied(participant: str, ledger: Ledger) -> bool:
    """Whether a step that varies did so here. Later steps, such as a capture, then move other amounts too."""
    calls = (each.call for each in ledger.effects if each.step.varies)
    return any(call.endpoint.participant == participant and not ledger.is_usual(call) for call in calls)


def _other_state(participant: str, ledger: Ledger, usual: History) -> Iterator[Unknown]:
    """The usual calls must leave the usual values. Others, as to a second warehouse, must leave the usual amounts."""
    history, evidence = ledger.history, ledger.evidence
    ours, theirs = _binding_changes(participant, history), _binding_changes(participant, usual)
    if [ledger.item(each.call) for each in ours] == [ledger.item(each.call) for each in theirs]:
        pairs = zip(ours, theirs, strict=True)
        odd = [one.call for one, other in pairs if net_change([one], history) != net_change([other], usual)]
        told = references([(each.call.args, each.call.result) for each in ours]) if odd else set()
        final = usual.final[participant]
        if odd and evidence.ends_otherwise(participant, history, final, lambda leaf, _: reference(leaf) in told):
            yield Unknown("other_effect", odd[-1])
    elif (new := _amounts(participant, history)) != (old := _amounts(participant, usual)):
        extra = evidence.steady(set(new - old), partial(_amounts, participant)) if history.drew else new - old
        if extra or new.total() != old.total():
            calls = [each.call for each in ours or theirs]
            odd = [call for call in calls if call.endpoint.role != "undo" and not ledger.is_usual(call)]
            yield Unknown("other_amounts", (odd or calls)[-1])


def _binding_changes(participant: str, history: History) -> list[Landing]:
    """Without those that the graph leaves free."""
    changes = ((each, each.call.endpoint.step) for each in changes_at(participant, history))
    kept = (each for each, step in changes if not (step and (step.varies or step.kind == "best_effort")))
    return [each for each in kept if each.call.endpoint.role != "escalation"]


def _amounts(participant: str, history: History) -> Counter[float]:
    return Counter(round(each, 6) for each in amounts(net_change(_binding_changes(participant, history), history)))
