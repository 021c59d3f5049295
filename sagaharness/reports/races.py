"""Who did what in a run with several instances or replicas, and which two of their calls conflict."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sagaharness.judge.violation import Violation
from sagaharness.model.call import Call
from sagaharness.model.history import Delivery, History
from sagaharness.model.instance import name_at


class Conflict(NamedTuple):
    earlier: Call | None
    """The lane's own last call to that participant before the other's."""
    intruder: Call
    later: Call


def lane_of(subject: Call | Delivery, history: History) -> str:
    """Its instance, or its replica if all is one instance's. Empty if there is only one of each."""
    if len(history.instances) > 1:
        return "any" if subject.instance is None else str(name_at(subject.instance, history.instances))
    return f"replica {subject.replica + 1}" if history.replicas > 1 else ""


def conflict_in(history: History, violation: Violation) -> Conflict | None:
    """A call that came after another lane's to the same participant, which a pause let go first."""
    changing = {landing.call for landing in history.landings if landing.states}

    def likelihood(conflict: Conflict) -> tuple[object, ...]:
        earlier, intruder, later = conflict
        is_blamed = violation.call in (intruder, later)
        was_held = any(pause.point.at is later for pause in history.pauses)
        is_write = intruder in changing or intruder.name == later.name
        return is_write, earlier is not None, is_blamed, was_held, intruder.tick - later.tick

    return max(_overtakings(history), key=likelihood, default=None)


def _overtakings(history: History) -> Iterator[Conflict]:
    for pause in history.pauses:
        held, lane = pause.point.at, lane_of(pause.point.at, history)
        calls = [call for call in history.calls if call.landed and not call.endpoint.is_stub]
        # Of each row of retries or polls, one is enough.
        during = {call.name: call for call in calls if pause.point.tick < call.tick < pause.end}
        after = {call.name: call for call in calls[::-1] if call.tick > pause.end and lane_of(call, history) == lane}
        before = [call for call in calls if call.tick < pause.point.tick and lane_of(call, history) == lane]
        for later in after.values():
            there = later.endpoint.participant
            earlier = next((call for call in reversed(before) if call.endpoint.participant == there), None)
            for intruder in during.values():
                if intruder.endpoint.participant == there and intruder is not held:
                    yield Conflict(earlier, intruder, later)


def race_clues(history: History, violation: Violation, describe: Callable[[Call], str]) -> Iterator[str]:
    def whose(call: Call) -> str:
        return " of ".join(filter(None, [describe(call), lane_of(call, history)]))

    if conflict := conflict_in(history, violation):
        place = f"between {conflict.earlier.name} and" if conflict.earlier else "before"
        yield f"Two calls conflict: {whose(conflict.intruder)} came {place} {whose(conflict.later)}."
    elif history.may_race and not history.pauses and len(history.instances) > 1:
        if history.instances_overlap:
            yield "It needs no pause: the instances overlap by themselves, while one of them waits."
        elif history.is_spread and violation.kind == "race":
            yield "It needs two replicas: the instances ran one after another, and would end otherwise on one."
        else:
            yield "It needs no race: the instances ran one after another."
