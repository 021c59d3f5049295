"""The ways in which a plan can grow, read off the run that it gave.

A plan's decisions are made in the order of time. Its `frontier` is the tick of the last one, and only later
decisions may follow, so no plan is reached twice.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sagaharness.model.arguments import item_of, references
from sagaharness.model.call import Call
from sagaharness.model.eligibility import why_not
from sagaharness.model.fault import INSTANT, LAST, MONTH, OUTAGE, Fault, Moment, Plan, kinds_in, with_fault_at
from sagaharness.model.fault_kinds import FAULTS, KINDS, OUTAGE_KINDS, FaultKind
from sagaharness.model.history import History, Wait, WaitPoint
from sagaharness.model.messages import name_of
from sagaharness.model.values import hashable, one_or_many
from sagaharness.search.pruning import changes_nothing

ALIKE = 4
"""Where a long row of like calls or timers is sampled, so many of the first are tried, and the last."""

RowOf = Callable[[Any], Hashable]
Choice = tuple[Fault, int]
"""A fault, and the tick of the call or event that it strikes."""


class Timing(NamedTuple):
    """A moment at which a fault can let go."""

    after: Moment
    tick: int
    row: Hashable
    """Equal for moments that are alike."""
    is_own: bool = False
    """Whether it is a call on the participant whose call is held."""


KeepTimings = Callable[[Fault, list[Timing]], list[Timing]]


@dataclass(frozen=True)
class Scope:
    """The part of all faults that a search is asked to try."""

    kinds: tuple[FaultKind, ...] = KINDS
    targets: frozenset[str] | None = None
    longest_delay: float = MONTH
    has_rare_forms: bool = False

    @classmethod
    def of(cls, faults: Any, targets: Any) -> "Scope":
        kinds = kinds_in(faults)
        names = None if targets is None else frozenset(map(name_of, one_or_many(targets)))
        return cls(tuple(kind for kind in KINDS if kind in kinds), names)

    def why_not(self, kind: FaultKind, name: str, participant: str | None) -> str | None:
        if kind not in self.kinds:
            return "left out by faults="
        if self.targets is not None and name not in self.targets and participant not in self.targets:
            return "left out by targets="
        return None


def new_faults(
    history: History, frontier: int, scope: Scope, skipped: dict[tuple[str, str], str], *, thins: bool = True
) -> Iterator[Choice]:
    """Each fault that can be added, with its tick. `skipped` collects why others cannot.

    `thins` leaves out the middle of each long row of equal calls or events, such as polls.
    """
    for call in _distinct(history.calls) if thins else history.calls:
        if call.tick <= frontier or call.fault:
            continue
        endpoint = call.endpoint
        for kind in KINDS:
            reason = scope.why_not(kind, call.name, endpoint.participant)
            if not (forms := endpoint.forms(kind, call)):
                reason = why_not(kind, call, history) or "the call cannot fail in this way"
            if scope.has_rare_forms:
                forms = [*forms, *endpoint.rare_forms(kind, call)]
            forms = [] if reason else forms
            if reason := reason or why_not(kind, call, history):
                skipped.setdefault((call.name, kind), reason)
                forms = [form for form in forms if form and not why_not(kind, call, history, form)]
            # With nothing to overtake it, a reply that waits for all else would let no time pass.
            after = scope.longest_delay if kind == "slow" and not call.contested else None
            for form in forms:
                yield Fault(kind, call.name, call.occurrence, after=after, form=form), call.tick
            if forms and _could_come_late(kind, call):
                yield Fault(kind, call.name, call.occurrence, after=LAST, form=forms[0]), call.tick
    alike = len(history.wait_points) if scope.has_rare_forms and not thins else 1 if thins else ALIKE
    yield from in_waits(history, frontier, scope, alike)
    events = [event for event in history.deliveries if event.occurrence and not event.fault]
    if thins:
        events = thinned(events, lambda event: event.name if event.origin != "outside" else id(event))
    for event in events:
        if event.arrived > frontier:
            sender = event.call.endpoint.participant if event.call else None
            if reason := scope.why_not("duplicate", event.name, sender):
                skipped.setdefault((event.name, "duplicate"), reason)
            else:
                yield Fault("duplicate", event.name, event.occurrence), event.arrived


def in_waits(history: History, frontier: int, scope: Scope, alike: int) -> list[Choice]:
    """A cancellation in each wait. Waits at the same lines, with no new step between them, are a row to be thinned."""
    points = [each for each in history.wait_points if each.tick > frontier and not (each.fault or each.is_for_a_call)]
    points = [each for each in points if not scope.why_not("cancel", each.call.name, each.call.endpoint.participant)]
    if not points:
        return []
    steps = {(item_of(call), call.took_effect): call.tick for call in reversed(history.calls) if call.endpoint.step}
    news = sorted(steps.values())

    def row(point: WaitPoint) -> Hashable:
        return point.call.instance, point.site, bisect_left(news, point.tick)

    kept = thinned(points, row, alike)
    return [(Fault("cancel", each.call.name, each.call.occurrence, wait=each.number), each.tick) for each in kept]


def _could_come_late(kind: FaultKind, call: Call) -> bool:
    if call.endpoint.role == "store":
        return False
    if FAULTS[kind].caller == "failure":
        return call.contested
    return kind in OUTAGE_KINDS and call.concurrent and not call.endpoint.is_command


def ends_of_rows(_: Fault, timings: list[Timing]) -> list[Timing]:
    return thinned(timings, lambda timing: timing.row)


def variations(
    plan: Plan, history: History, frontier: int, *, pruned: bool = False, keep: KeepTimings = ends_of_rows
) -> Iterator[tuple[Plan, int]]:
    """The plans with the same faults, but one of them timed differently or drawn out into an outage.

    `pruned` leaves out those that would give this very run again, and is for plans that will not grow.
    """
    for position, fault in enumerate(plan):
        for outage, tick in _outages(fault, history, frontier) if fault.kind in OUTAGE_KINDS else ():
            yield with_fault_at(plan, position, outage), tick
    for wait in (each for each in history.waits if each.fault.times == 1):
        position = plan.index(wait.fault)
        options = [(after, tick) for after, tick in moments(wait, history, keep) if tick > frontier]
        if wait.call is None and wait.start == frontier and position == len(plan) - 1:
            options.append((0.0, frontier))
        for after, tick in options:
            if not (pruned and changes_nothing(wait, after, tick, history)):
                yield with_fault_at(plan, position, replace(wait.fault, after=after)), tick


def _outages(fault: Fault, history: History, frontier: int) -> Iterator[Choice]:
    """The fault for other numbers of tries, each with the tick at which its run parts from this one."""
    tries = history.by_name.get(fault.target, ())
    if fault.times == 1 and fault.after is None and len(tries) > fault.occurrence:
        first, retry = tries[fault.occurrence - 1], tries[fault.occurrence]
        if retry.tick > frontier:
            yield (outage := replace(fault, times=OUTAGE)), retry.tick
            # To hang changes the run from the first try on, so it is decided there.
            if first.tick >= frontier and _could_hang(fault, first, history):
                yield replace(outage, after=LAST), first.tick
    for call in _tries_that_may_work(fault, history) if fault.times >= OUTAGE else ():
        if call.tick > frontier:
            failed = sum(each.fault == fault for each in tries[: call.occurrence - 1])
            yield replace(fault, times=failed, lasting=None), call.tick
    if fault.times == OUTAGE and not fault.lasting and history.restarts:
        # The outage may be over by the time that the saga is back.
        crash = next((tick for tick, _, crashed in history.restarts if crashed), 0)
        struck = [call for call in tries if call.fault == fault]
        before = sum(call.tick < crash for call in struck)
        if 1 < before < len(struck) and struck[before].tick > frontier:
            yield replace(fault, times=before), struck[before].tick


def _tries_that_may_work(outage: Fault, history: History) -> Iterator[Call]:
    """Where the saga could go another way if the outage ended: as it changes course, and as it gives up."""
    calls = history.by_name.get(outage.target, [])
    if len(struck := [call for call in calls if call.fault == outage]) < 3:
        return
    first = struck[0]
    # An undo's last try is taken for a success or a failure, as in other plans. Only its time can be new.
    if first.endpoint.role == "undo" and not (history.reads_clock and struck[-1].micros > first.micros):
        return
    tries = [call for call in calls[first.occurrence - 1 :] if call.instance == first.instance]
    if len(tries) < 3:
        return
    ends = {len(tries) - 1}
    for mark in item_of, attrgetter("stack"):
        change = next((at for at in range(2, len(tries)) if mark(tries[at]) != mark(tries[at - 1])), 0)
        if change > 2 or mark(first) == mark(tries[1]):  # Else each try may have its own number.
            ends |= {change - 1, change}
    for at in sorted(ends):
        if 1 < at < outage.times and at != OUTAGE and tries[at].fault == outage:
            yield tries[at]


def _could_hang(fault: Fault, call: Call, history: History) -> bool:
    """Whether a lost call failed at once, though each try might as well have used up a deadline of the saga's own."""
    is_lost = fault.does.caller == "timeout" and fault.form is None
    has_timer = call.contested and not (history.waits or history.delays)  # What another fault holds is no deadline.
    return is_lost and has_timer and not (call.expired or call.endpoint.is_command)


def moments(wait: Wait, history: History, keep: KeepTimings = ends_of_rows) -> list[tuple[Moment, int]]:
    """Each moment during the wait at which letting go could make a difference, with its tick."""
    held = wait.call
    # The saga never hears of a direct call that lands late, so only its place among that participant's calls matters.
    unheard = held is not None and wait.fault.kind == "late" and not held.endpoint.is_command
    end = wait.end or history.tick
    found: list[Timing] = []
    held_values = cache(lambda: references(held.args) if held else set())
    counts: dict[str, int] = {}
    for tick, _, call, _, _ in history.landings:
        if tick == call.landed and call.took_effect and call.endpoint.role != "store":
            count = counts[call.name] = counts.get(call.name, 0) + 1
            is_own = held is not None and call.endpoint.participant == held.endpoint.participant
            if wait.start < tick < end and (is_own or not unheard):
                # In a loop, the calls for the held call's own item make a row of their own.
                is_loop = len(history.by_name[call.name]) > ALIKE + 1
                shared = is_loop and frozenset(held_values() & references(call.args))
                found.append(Timing(_nth(call.name, count), tick, (call.name, shared), is_own))
    if not unheard:
        for event in history.deliveries:
            if event.origin == "outside":
                count = counts[event.name] = counts.get(event.name, 0) + 1
                if wait.start < event.arrived < end and event.name not in history.by_name:
                    if (seconds := (event.micros - wait.micros) / 1e6) > INSTANT:
                        # So that the event finds the saga in whatever wait follows the reply.
                        found.append(Timing(round(seconds - INSTANT, 6), event.arrived - 1, id(event)))
                    found.append(Timing(_nth(event.name, count), event.tick, id(event)))
        last = wait.micros
        for tick, micros, delay in history.alarms:
            if wait.start < tick < end and micros > last:
                found.append(Timing((micros - wait.micros) / 1e6, tick, delay.bit_length()))
                last = micros
    return [(timing.after, timing.tick) for timing in keep(wait.fault, found)]


def _nth(name: str, count: int) -> Moment:
    return name if count == 1 else (name, count)


def _distinct(calls: list[Call]) -> list[Call]:
    """Without the middle of each long row of like calls. A new step begins new rows."""
    if len(calls) <= 2 * ALIKE or max(call.occurrence for call in calls) <= ALIKE + 1:
        return calls
    steps: set[Hashable] = set()

    polls = _polls(calls)

    def row(call: Call) -> Hashable:
        item = polls.get(call) or item_of(call)
        if call.endpoint.step:
            steps.add(item)
        return item, len(steps)

    return thinned(calls, row)


def _polls(calls: list[Call]) -> dict[Call, Hashable]:
    """For a read that is made time after time between two steps, its arguments less those that never recur."""
    found: dict[Call, Hashable] = {}
    for is_step, between in groupby(calls, key=lambda call: call.endpoint.step is not None):
        reads = [] if is_step else list(between)
        if len({call.micros for call in reads}) > 2 * ALIKE:
            facts = {call: [(call.name, name, hashable(value)) for name, value in call.args.items()] for call in reads}
            times = Counter(fact for fact, _ in {(fact, call.micros) for call in reads for fact in facts[call]})
            found |= {call: (call.name, *(fact for fact in facts[call] if times[fact] > 1)) for call in reads}
    return found


def thinned(things: list[Any], row_of: RowOf, alike: int = ALIKE) -> list[Any]:
    if len(things) <= alike + 1:
        return things
    rows: dict[Hashable, list[int]] = {}
    for position, thing in enumerate(things):
        rows.setdefault(row_of(thing), []).append(position)
    kept = {position for row in rows.values() for position in (*row[:alike], row[-1])}
    return [things[position] for position in sorted(kept)]
