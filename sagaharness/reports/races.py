"""Who did what in a run with several instances or replicas, and which two of their calls conflict."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sagaharness.judge.violation import Violation
from sagaharness.model.call import Call
from sagaharness.model.history import Delivery, History
from sagaharness.model.instance import name_at
from sagaharness.world.sql import Statement

TABLE = re.compile(r"""\b(?:from|into|update|join)\s+["`]?([\w.]+)""")


class Conflict(NamedTuple):
    earlier: Call | None
    """The lane's own last read of that participant before the other's call."""
    intruder: Call
    later: Call


def lane_of(subject: Call | Delivery, history: History) -> str:
    """Its instance; or, if all is one instance's, its replica or its racing event. Empty if there is one of each."""
    if len(history.instances) > 1:
        return "any" if subject.instance is None else str(name_at(subject.instance, history.instances))
    if history.replicas > 1:
        return f"replica {subject.replica + 1}"
    rivals = [start.arrived for start in history.starts if start.group]
    own = subject.start if isinstance(subject, Call) else subject.arrived
    return f"event {rivals.index(own) + 1}" if rivals[1:] and own in rivals else ""


def as_seen_by(instance: int, history: History) -> History:
    """Without the calls of the other instances."""
    if len(history.instances) < 2:
        return history
    twin = history.frozen()
    by_name = {name: [call for call in calls if call.instance == instance] for name, calls in history.by_name.items()}
    vars(twin).update(calls=[call for call in history.calls if call.instance == instance], by_name=by_name)
    return twin


def conflict_in(history: History, violation: Violation) -> Conflict | None:
    """A call that came after another lane's to the same participant, which a pause let go first."""
    changing = {landing.call for landing in history.landings if landing.states}
    # A write may happen to change nothing, as when the other lane has just written the same.
    writing = {_row(call) for call in history.calls if call in changing or _writes(call)}
    writes = {call for call in history.calls if _row(call) in writing}

    def likelihood(conflict: Conflict) -> tuple[object, ...]:
        earlier, intruder, later = conflict
        is_blamed = violation.call in (intruder, later)
        was_held = any(pause.point.at is later for pause in history.pauses)
        return intruder in writes, later in writes, bool(earlier), is_blamed, was_held, intruder.tick - later.tick

    conflicts = (each for each in _overtakings(history, writes) if writes & {each.intruder, each.later})
    return max(conflicts, key=likelihood, default=None)


def _writes(call: Call) -> bool:
    """Whether it is known to."""
    if isinstance(sql := call.args.get("sql"), str):
        return any(statement.kind == "write" for statement in Statement.all_in(sql))
    return bool(call.wrote or call.endpoint.step)


def _reads(call: Call) -> bool:
    if isinstance(sql := call.args.get("sql"), str):
        return any(statement.kind == "read" for statement in Statement.all_in(sql))
    is_known = call.wrote is False or call.endpoint.role == "read"
    return is_known and not call.endpoint.step


def _overtakings(history: History, writes: set[Call]) -> Iterator[Conflict]:
    for pause in history.pauses:
        held, lane = pause.point.at, lane_of(pause.point.at, history)
        calls = [call for call in history.calls if call.landed and not call.endpoint.is_stub]
        # Of each row of retries or polls, one is enough.
        during = {_row(call): call for call in calls if pause.point.tick < call.tick < pause.end}
        own = [call for call in calls if lane_of(call, history) == lane]
        after = {_row(call): call for call in own[::-1] if call.tick > pause.end}
        before = [call for call in own if call.tick < pause.point.tick and call not in writes and _reads(call)]
        for later in after.values():
            for intruder in during.values():
                if _share_data(intruder, later) and intruder is not held:
                    outdated = (call for call in reversed(before) if intruder in writes and _share_data(call, intruder))
                    yield Conflict(next(outdated, None), intruder, later)


def _share_data(one: Call, other: Call) -> bool:
    """Whether they go to one participant and, if both are statements, to one table."""
    tables = [set(TABLE.findall(str(call.args["sql"]).lower())) for call in (one, other) if "sql" in call.args]
    return one.endpoint.participant == other.endpoint.participant and (len(tables) < 2 or bool(tables[0] & tables[1]))


def _row(call: Call) -> tuple[str, str]:
    return call.name, str(call.args.get("sql"))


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
