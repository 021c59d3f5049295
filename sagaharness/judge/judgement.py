"""Apply every rule to one history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sagaharness.judge.amounts import other_amounts
from sagaharness.judge.baseline import unusual_two_way_calls
from sagaharness.judge.completeness import left_behind, not_back, residues
from sagaharness.judge.evidence import Evidence
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.liveness import stuck, unhandled
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.races import Serializability
from sagaharness.judge.repeats import late_copies, repeated_actions, repeated_undos, spent_keys, swallowed
from sagaharness.judge.serial_orders import is_serial
from sagaharness.judge.strays import doubtful_undos, misdirected, settle_sums
from sagaharness.judge.symmetry import after_pivot, by_another_instance, out_of_order
from sagaharness.judge.violation import Unknown, Violation
from sagaharness.kernel.exception_trace import Raised
from sagaharness.model.cause import Cause
from sagaharness.model.graph import Graph
from sagaharness.model.history import History

PRECEDENCE = ("not_idempotent", "asymmetric", "stuck", "incomplete", "race")


@dataclass(slots=True, eq=False)
class Judgement:
    history: History
    ledger: Ledger | None = None
    outcomes: Sequence[Outcome] = ()
    """One for each instance."""
    violations: list[Violation] = field(default_factory=list)
    unknowns: list[Unknown] = field(default_factory=list)
    machine_parts: frozenset[str] = frozenset()
    """The states and transitions that the run reached, if the saga is a `transitions` model."""
    raised: Sequence[Raised] | None = None
    output: Sequence[str] = ()
    """Of a run that was traced: the exceptions in the saga's code, and the last lines that were printed."""

    @property
    def causes(self) -> list[Cause]:
        return [violation.cause(self.history) for violation in self.violations]

    @property
    def committed(self) -> bool:
        return bool(self.outcomes) and all(outcome.committed for outcome in self.outcomes)

    @property
    def escalated(self) -> bool:
        return any(outcome.escalated for outcome in self.outcomes)


def judge(history: History, graph: Graph | None, evidence: Evidence) -> Judgement:
    """The judgement is final if it leaves nothing in `evidence.wanted`."""
    judgement = Judgement(history)
    found = judgement.violations
    if graph is not None:
        ledger = judgement.ledger = Ledger(history, graph, evidence)
        if ledger.strays:
            settle_sums(ledger)
        outcomes = judgement.outcomes = [Outcome(instance, ledger) for instance in range(len(history.instances) or 1)]
        races = Serializability(ledger, outcomes) if history.may_race else None
        # If it is not known which calls were the undos, nothing else is.
        for each in (graph.two_way and list(unusual_two_way_calls(ledger))) or _compensation_faults(
            ledger, outcomes, races
        ):
            found.append(each) if isinstance(each, Violation) else judgement.unknowns.append(each)
        # Any other violation says more. But what an overwritten instance left standing is only the race's doing.
        if races and not (history.endless or history.waiting or is_serial(history)):
            race = races.violation() if all(map(races.accounts_for, found)) else None
            if isinstance(race, Violation):
                found[:], judgement.unknowns = [race], []
            elif race:
                judgement.unknowns.append(race)
    if history.reacts or history.waiting or history.endless:
        usual = evidence.baseline
        serves = usual.history.polls and bool(usual.committed) if usual else judgement.committed
        found += stuck(history, judgement.outcomes, all_undone=not found, serves=serves)
    if len(found) > 1:
        found[:] = _one_for_each_cause(found)
    if history.deaths or history.unseen:
        found += unhandled(history)
    return judgement


def _compensation_faults(
    ledger: Ledger, outcomes: Sequence[Outcome], races: Serializability | None
) -> Iterator[Violation | Unknown]:
    unaccounted = residues(ledger, outcomes)
    if races and unaccounted and not is_serial(ledger.history):
        # Changes that overwrite one another do not add up.
        unaccounted = {name: rest for name, rest in unaccounted.items() if not races.ends_as_if_alone(str(name))}
    yield from repeated_actions(ledger, unaccounted)
    unmended = [each for outcome in outcomes if not outcome.excused for each in left_behind(outcome, unaccounted)]
    if ledger.strays:
        yield from misdirected(ledger, {call for violation in unmended for call in violation.left}, outcomes)
    if ledger.baseline is None or not unmended:
        yield from swallowed(ledger)
    if ledger.aims:
        yield from repeated_undos(ledger)
        yield from doubtful_undos(ledger)
        yield from late_copies(ledger, outcomes)
        yield from spent_keys(ledger, outcomes)
        yield from by_another_instance(ledger) if len(outcomes) > 1 else ()
        for outcome in outcomes:
            yield from out_of_order(outcome)
            yield from after_pivot(outcome, outcome.pivot) if outcome.pivot else ()
    yield from unmended
    for each in filter(None, (not_back(name, residue, ledger, outcomes) for name, residue in unaccounted.items())):
        is_moot = unmended or outcomes[each.call.instance if each.call else -1].excused
        if not is_moot or (isinstance(each, Violation) and each.kind != "incomplete"):
            yield each
    for unknown in other_amounts(ledger, outcomes, ledger.baseline) if ledger.baseline and not unmended else ():
        # No serial run says whether an answer is a refusal.
        participant = str(unknown.call.endpoint.participant)
        if not races or unknown.rule == "other_answer" or not races.ends_as_if_alone(participant):
            yield unknown


def _one_for_each_cause(found: list[Violation]) -> list[Violation]:
    roots: dict[Violation, Violation] = {}
    for violation in sorted(found, key=lambda each: PRECEDENCE.index(each.kind)):
        # What follows from a consequence follows from its cause.
        root = roots[violation] = next((roots[each] for each in roots if _explains(each, violation)), violation)
        root.left, root.implies = root.left or violation.left, (*root.implies, violation.kind, *violation.implies)
    return list(dict.fromkeys(roots.values()))


def _explains(first: Violation, second: Violation) -> bool:
    if first.step == second.step or second.rule == "never_stops" or first.kind == "stuck":
        return True
    if second.kind != "incomplete":
        return first.rule == second.rule
    if first.rule == "after_pivot" or (first.rule, second.rule) == ("action_twice", "surplus"):
        return True
    ours, theirs = (each.call.endpoint.participant if each.call else each.detail for each in (first, second))
    return ours is not None and ours == theirs
