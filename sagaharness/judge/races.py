"""The instances that committed must have done what they could have done one after another."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sagaharness.judge.evidence import Evidence, Rerun, Summary
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.serial_orders import SerialOrders, serial_orders
from sagaharness.judge.summaries import has_same_calls, key_of, sends_as_in, summary_of, swaps
from sagaharness.judge.violation import Unknown, Violation
from sagaharness.model.arguments import reference, references
from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call
from sagaharness.model.changes import change_between, total
from sagaharness.model.fault import Fault, Plan
from sagaharness.model.history import History
from sagaharness.model.instance import name_at
from sagaharness.model.values import hashable


class Serializability:
    def __init__(self, ledger: Ledger, outcomes: Sequence[Outcome]) -> None:
        self.ledger, self.history, self.evidence = ledger, ledger.history, ledger.evidence
        self.outcomes = outcomes
        self.overwritten = {each.instance for each in outcomes if not each.committed and self._wrote_in_vain(each)}
        """Instances that went through every step, though one wrote what another had just written."""
        self.committed = {each.instance for each in outcomes if each.committed} | self.overwritten

    @cached_property
    def orders(self) -> SerialOrders:
        return serial_orders(self.history)

    @cached_property
    def summary(self) -> Summary:
        return summary_of(self.ledger, self.committed)

    def accounts_for(self, violation: Violation) -> bool:
        call = violation.call or violation.other
        return violation.kind == "incomplete" and call is not None and call.instance in self.overwritten

    def violation(self) -> Violation | Unknown | None:
        if not self.committed:
            return None
        usual = self.ledger.baseline
        if (
            usual
            and usual.is_serial
            and usual.committed == self.committed
            and usual.history.final == self.history.final
        ):
            return self._mix_up()
        keys = self._keys()
        unlike: list[tuple[bool, str]] = []
        for serial in self._serial_runs():
            if serial is None:
                return None
            if keys <= serial.committed:
                compared = () if serial.final == self.history.final else self._compared()
                participant = next((name for name in compared if not self._agree(name, serial)), None)
                if participant is None:
                    return self._mix_up()
                unlike.append((all(serial.steps[key] == self.summary.steps[key] for key in keys), participant))
        if not unlike:
            instances = self.history.instances
            names = [str(name_at(at, instances)) for at in sorted(self.committed) if instances[1:]]
            return self._blame("could_not_all_commit", None, " and ".join(names) or "the saga")
        has_same_steps, participant = max(unlike)
        # After a failure or a rollback, an instance may rightly have gone another way than it would alone.
        is_comparable = has_same_steps or not self._was_disturbed()
        return self._blame("other_state", participant, participant) if is_comparable else None

    def _mix_up(self) -> Violation | Unknown | None:
        """Instances that share memory may swap what they send, which leaves the usual values in the wrong places."""
        if len(self.committed) < 2 or (self.ledger.baseline and self.ledger.is_as_usual):
            return None
        serials = (self._serial(Rerun(turns=turns)) for turns in self.orders.of(self.committed))
        if (first := next(serials)) is None or not (swap := next(swaps(self.ledger, self.summary, first), None)):
            return None
        if any(each is None or has_same_calls(self.summary, each) for each in serials):
            return None
        call, name = swap
        events = [references(each.event) for each in self.history.instances]
        if references(call.args[name]) & set().union(*events) - events[call.instance]:
            return Violation("race", "anothers_value", call, detail=name)
        return Unknown("swapped", call, paths=[(name,)])  # It may be a count that the saga keeps for all.

    def ends_as_if_alone(self, participant: str) -> bool:
        """Whether the `state` is what the instances that committed would have left, with no others and no fault."""
        for turns in self.orders.of(self.committed) if self.committed else ():
            if (serial := self._serial(Rerun(turns=turns))) is None:
                break
            if self._keys() <= serial.committed and self._agree(participant, serial):
                return True
        return False

    def _keys(self) -> set[Hashable]:
        return {key_of(instance, self.history) for instance in self.committed}

    def _serial_runs(self) -> Iterator[Summary | None]:
        """Those that committed, alone; then all, each with its own faults. None for a run that is yet to be made."""
        for turns in self.orders.of(self.committed):
            yield self._serial(Rerun(turns=turns))
        for faults in dict.fromkeys(_plans_in_turn(self.history)):
            if faults or len(self.committed) < len(self.outcomes):
                for turns in self.orders.of(range(len(self.outcomes))):
                    yield self._serial(Rerun(turns=turns, faults=faults))

    def _serial(self, which: Rerun) -> Summary | None:
        baseline = self.ledger.baseline
        serials = self.evidence.serials if baseline else {}
        if which not in serials and (history := self.evidence.rerun(which)):
            # What the baseline says of an instance goes by its position, which is another here.
            baseline = baseline and replace(baseline, standing={}, committed=frozenset(), items=Counter())
            ledger = Ledger(history, self.ledger.graph, Evidence(baseline, self.evidence.origins))
            instances = range(len(history.instances) or 1)
            serials[which] = summary_of(ledger, {each for each in instances if Outcome(each, ledger).committed})
        return serials.get(which)

    def _was_disturbed(self) -> bool:
        history = self.history
        return bool(self.ledger.aims) or any(not fault.is_pause or fault.after is not None for fault in history.fired)

    def _compared(self) -> list[str]:
        """The participants with a `state`, but for those where something else than a race may have left its mark."""
        history, left = self.history, dict[str | None, list[Any]]()
        for _, _, call, _, states in history.lasting_landings:
            if states and (call.instance not in self.committed or call.endpoint.role == "escalation"):
                name = call.endpoint.participant
                left.setdefault(name, []).extend(change_between(*states, history.initial[name or ""]).items())
        marked = {name for name, parts in left.items() if total(parts)}
        if self._was_disturbed():
            marked.update(each.call.endpoint.participant for each in self.ledger.effects if each.step.varies)
        return [name for name in history.final if name not in marked]

    def _agree(self, participant: str, serial: Summary) -> bool:
        """Whether the two states hold the same, but for its order, for ids that were handed out, and for times."""
        history = self.history
        if participant not in history.final:
            return sends_as_in(serial, self.summary, participant, self.ledger)
        return not self.evidence.ends_otherwise(
            participant, history, serial.final[participant], partial(self._was_handed_out, participant, serial)
        )

    def _was_handed_out(self, participant: str, serial: Summary, leaf: Hashable, missing: set[Hashable]) -> bool:
        """Whether a call gave one instance this value, where in the serial run it gave one of those that we lack."""
        value, calls = reference(leaf), self.history.calls
        told = [call for call in calls if value in references(call.result)]
        # Counters coincide, so the participant's own word counts first.
        for call in [each for each in told if each.endpoint.participant == participant] or told:
            is_its_alone = all(other.instance == call.instance for other in told if other.name == call.name)
            instead = serial.answers.get((key_of(call.instance, self.history), call.name), set())
            if is_its_alone and not missing.isdisjoint(instead) and self._came_from(call, value, participant):
                return True
        return False

    def _came_from(self, source: Call, value: Hashable, participant: str) -> bool:
        """Whether the participant made the value up itself, or was passed it by the one instance that was told it."""
        there = [call for call in self.history.calls if call.endpoint.participant == participant]
        sent = [(call, name) for call in there for name, held in call.args.items() if value in references(held)]
        if source in there:
            return source.endpoint.step is not None or all(call.tick >= source.tick for call, _ in sent)
        own = {(call.name, name) for call, name in sent if call.instance == source.instance and call.tick > source.tick}
        return bool(own - {(call.name, name) for call, name in sent if call.instance != source.instance})

    def _wrote_in_vain(self, outcome: Outcome) -> bool:
        """Whether each step that it lacks was answered as one that works is, and it never looked again."""
        calls = [call for call in self.history.calls if call.instance == outcome.instance]
        if any(call.endpoint.role == "undo" for call in calls):
            return False
        for step in (step for step in self.ledger.graph.steps if step.required and not outcome.is_done(step)):
            last = next((call for call in reversed(calls) if call.name == step.action), None)
            if last is None or last.seen != "ok" or not last.took_effect or last in self.ledger.by_call:
                return False
            worked = (each.call for each in self.ledger.effects if each.step is step and each.states)
            later = (call.endpoint for call in calls if call.tick > last.tick)
            if not any(hashable(call.result) == hashable(last.result) for call in worked) or any(
                each.participant == last.endpoint.participant and each.role == "read" for each in later
            ):
                return False
        return True

    def _blame(self, rule: str, participant: str | None, detail: str) -> Violation:
        """The step is the first in the graph that was taken more than once, at that participant if one is given."""
        steps = [call for call in self.history.calls if call.endpoint.role == "action" and call.took_effect]
        steps = [call for call in steps if call.instance in self.committed]
        there = [call for call in steps if call.endpoint.participant == participant] or steps
        pairs = ((call, other) for call in there for other in there if other.tick < call.tick)
        rivals: list[tuple[Call, Call]] = [pair for pair in pairs if pair[0].name == pair[1].name]
        order = [step.action for step in self.ledger.graph.steps]
        call, other = min(rivals, key=lambda pair: order.index(pair[0].name), default=(next(iter(there), None), None))
        return Violation("race", rule, call, other, detail)


def _plans_in_turn(history: History) -> Iterator[Plan]:
    """The run's faults. An outage that struck several instances goes whole to the first, or to each for its tries."""
    faults = {fault: history.by_instance(fault) for fault in history.fired if not fault.is_pause}
    yield tuple(faults.values())
    whole, shared = list[Fault](), list[Fault]()
    for fault, first in faults.items():
        struck = [call for call in history.calls if call.fault == fault]
        if len(tries := Counter(call.instance for call in struck)) < 2:
            whole.append(first)
            shared.append(first)
            continue
        whole.append(replace(first, times=len(struck), lasting=None))
        for instance, times in tries.items():
            occurrence = history.own_occurrence(next(call for call in struck if call.instance == instance))
            name = name_at(instance, history.instances)
            shared.append(replace(fault, instance=name, occurrence=occurrence, times=times, lasting=None))
    yield from (tuple(whole), tuple(shared))
