"""Add pauses to a plan that passed, fewest first, so that its instances and replicas meet in every order.

The reduction learns from runs. A participant answers by what it has been sent, so an order need not be run if each
participant has already had its calls in that order, and gave the same answers and ended in the same state. Such an
order is still followed to those that a further pause makes of it. None of that holds where data is shared.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from sagaharness.assembly.recipe import Recipe
from sagaharness.judge.judgement import Judgement
from sagaharness.model.arguments import item_of
from sagaharness.model.call import Call
from sagaharness.model.fault import Fault, Plan, faults_in
from sagaharness.model.history import Delivery, History, Pause, PausePoint
from sagaharness.model.values import hashable, same_state
from sagaharness.search.pause_points import KeepPoints, long_pauses, pause_at, points_after_last_pause, sticky_pauses


@dataclass(slots=True, eq=False)
class Mark:
    """A call and its answer. All runs that have it share one."""

    participant: str | None
    """None for a stub. It keeps nothing, so the order of its calls cannot matter."""
    request: int
    """The same whatever the answer."""


@dataclass(slots=True)
class Segment:
    """What an instance does from one point at which it could pause to the next."""

    instance: int
    micros: int
    pause: Fault | None
    landings: list[Mark]


class Forecast(NamedTuple):
    """An order that did not have to be run."""

    segments: Sequence[Segment]
    final: Mapping[str, Any]
    first: int = 0
    """The position of the first segment before which another pause may come."""


_call, _tick, _micros, _landings, _has_rival = map(attrgetter, ("call", "tick", "micros", "landings", "has_rival"))
_participant, _request = map(attrgetter, ("participant", "request"))
_identity = attrgetter("instance", "at.name", "own")


class Interleavings:
    """The search around one plan. What comes of it depends on nothing else, so it is the same in any process."""

    def __init__(
        self,
        recipe: Recipe,
        run: Callable[[Plan], Judgement],
        keep: KeepPoints,
        shares_data: Callable[[], bool],
        max_pauses: int,
        *,
        reduces: bool,
    ) -> None:
        self.shares_data = shares_data
        self.recipe, self.run, self.keep, self.max_pauses, self.reduces = recipe, run, keep, max_pauses, reduces
        self.with_new_calls: list[tuple[Plan, int, int]] = []
        """Each plan that led to a call which none before it did, with the tick before that call, and its last tick."""
        self._made: set[Hashable] = set()
        self._marks: dict[Hashable, Mark] = {}
        self._requests: dict[Hashable, int] = {}
        self._orders: set[Hashable] = set()
        self._request_orders: set[tuple[int, ...]] = set()
        self._endings: dict[tuple[Mark, ...], Any] = {}
        self._todo: deque[tuple[Plan, Forecast | None]] = deque()

    def search(self, plan: Plan, history: History) -> None:
        """`history` is the run of this plan."""
        self._longest = len(faults_in(plan)) + self.max_pauses
        self._made.update(map(_identity, history.pause_points))
        plan = tuple(history.by_instance(each) if each.times == 1 else each for each in plan)
        self._follow(plan, history)
        self._todo += [((*plan, pause), None) for pause in sticky_pauses(history)]
        while self._todo:
            plan, forecast = self._todo.popleft()
            # Not all of the saga's memory can be watched, so with no fault each single pause is run.
            if forecast and len(plan) > 1:
                marks = list(chain.from_iterable(map(_landings, forecast.segments)))
                if tuple(map(_request, marks)) in self._request_orders and not self.shares_data():
                    continue  # Its pause only takes back an earlier one.
                if self._is_known(marks, forecast.final) and not self.shares_data():
                    self._queue_forecasts(plan, forecast)
                    continue
            if not (judgement := self.run(plan)).violations and plan[-1] in judgement.history.fired:
                self._note_new_calls(plan, judgement.history)
                self._follow(plan, judgement.history)

    def _note_new_calls(self, plan: Plan, history: History) -> None:
        made = self._made
        if not made.issuperset(map(_identity, history.pause_points)):
            first = next(point for point in history.pause_points if _identity(point) not in made)
            made.update(map(_identity, history.pause_points))
            self.with_new_calls.append((plan, max(first.tick - 1, history.pauses[-1].point.tick), history.tick))

    def _follow(self, plan: Plan, history: History) -> None:
        marks = list(map(self._mark, map(_call, history.landings)))
        order = (*marks, *map(_micros, history.landings))
        if self.reduces and order in self._orders:
            return
        self._orders.add(order)
        long = history.pauses[-1] if history.pauses and history.pauses[-1].fault.after is not None else None
        # A second pause says where a long one ends. With a fault, it lasts to the end.
        if long and (faults_in(plan) or (self.reduces and _only_waited(long, history))):
            return
        may_grow = len(plan) < self._longest
        points = points_after_last_pause(history, self.recipe, self.keep) if may_grow else []
        if self.reduces and _can_be_foreseen(history):
            self._request_orders.add(tuple(map(_request, marks)))
            for participant, calls in _by_participant(marks):
                self._endings[calls] = history.final.get(participant)
            if any(map(_has_rival, points)):
                self._queue_forecasts(plan, Forecast(_segments(history, points, marks), history.final))
        else:
            self._todo += (((*plan, pause_at(point, history)), None) for point in filter(_has_rival, points))
        for pause in long_pauses(points, history, self.recipe):
            self._todo.append(((*plan, pause), None))

    def _mark(self, call: Call) -> Mark:
        endpoint = call.endpoint
        is_all_item = not (endpoint.step and endpoint.step.incidental)
        request = call.instance, item_of(call) if is_all_item else (call.name, hashable(call.args))
        answer = hashable(call.result) if call.error is None else (type(call.error).__name__,)
        if not (mark := self._marks.get(key := (request, call.seen, answer))):
            number = self._requests.setdefault(request, len(self._requests))
            mark = self._marks[key] = Mark(None if endpoint.is_stub else str(endpoint.participant), number)
        return mark

    def _queue_forecasts(self, plan: Plan, forecast: Forecast) -> None:
        segments = forecast.segments
        for at in range(forecast.first, len(segments)) if len(plan) < self._longest else ():
            if (pause := segments[at].pause) and (paused := _with_pause(segments, at)):
                self._todo.append(((*plan, pause), Forecast(paused, forecast.final, at)))

    def _is_known(self, marks: list[Mark], final: Mapping[str, Any]) -> bool:
        endings = self._endings
        for participant, calls in _by_participant(marks):
            if calls not in endings or not same_state(endings[calls], final.get(participant)):
                return False
        return True


def outline(history: History) -> str:
    """Equal for runs that differ only in how often or how soon a call was repeated, or in the form of a failure."""
    if not history.may_race:
        return ""
    calls = dict.fromkeys(
        (call.instance, call.process, call.name, call.seen, call.took_effect) for call in history.calls
    )
    landings = dict.fromkeys((each.call.instance, each.call.name, each.states is None) for each in history.landings)
    events = [(each.name, each.origin) for each in history.deliveries if each.origin in ("copy", "outside")]
    kinds = [(fault.kind if fault.is_pause else fault.does[:2], fault.target) for fault in history.fired]
    # A copy of an event that comes at once can race with the first, though with no pause it ends as a later one does.
    rivalled = dict.fromkeys((each.instance, each.at.name) for each in history.pause_points if each.has_rival)
    return blake2b(repr((*calls, *landings, *events, *kinds, *rivalled)).encode(), digest_size=16).hexdigest()


def _only_waited(pause: Pause, history: History) -> bool:
    """Whether a long pause was spent on asking the same again, so that a brief one does as much."""
    if history.reads_clock or any(pause.point.tick < tick < pause.end for tick, _, _ in history.restarts):
        return False
    asked = {(call.instance, call.name, call.seen) for call in history.calls if call.micros <= pause.micros}
    later = [call for call in history.calls if call.micros > pause.micros and call.tick < pause.end]
    return all(call.endpoint.step is None and (call.instance, call.name, call.seen) in asked for call in later)


def _can_be_foreseen(history: History) -> bool:
    """Whether each instance is one thread of calls, so that it is plain what a pause would do to the order."""
    if history.restarts or history.reacts or len(history.deliveries) != len(history.instances):
        return False
    for call, later in pairwise(history.calls):
        if call.landed > later.tick and not (call.fault and call.fault.kind == "late"):
            return False
    return all(pause.fault.after is None for pause in history.pauses)


def _segments(history: History, points: list[PausePoint], marks: list[Mark]) -> list[Segment]:
    pauses = {point.at: pause_at(point, history) for point in points}
    begun: list[Call | Delivery] = sorted([*history.calls, *history.deliveries], key=_tick)
    ticks = list(map(_tick, begun))
    segments = [Segment(each.instance or 0, each.micros, pauses.get(each), []) for each in begun]
    segments.append(Segment(-1, -1, None, []))
    last, at = [wait.call for wait in history.waits if wait.end > ticks[-1]], 0
    for landing, mark in zip(history.landings, marks, strict=True):
        if at < len(begun):
            at = bisect(ticks, landing.tick, lo=1) - 1
            if last and landing.call in last and landing.call is not begun[at]:
                at = len(begun)  # It waits for all, in any order.
        segments[at].landings.append(mark)
    return segments


def _with_pause(segments: Sequence[Segment], at: int) -> list[Segment] | None:
    """The instance does the rest of this instant's work after the others have done theirs. None if they have none."""
    first, end = segments[at], at + 1
    own, others = [Segment(first.instance, first.micros, None, first.landings)], list[Segment]()
    while (segment := segments[end]).micros == first.micros:
        (own if segment.instance == first.instance else others).append(segment)
        end += 1
    return [*segments[:at], *others, *own, *segments[end:]] if others else None


def _by_participant(marks: Iterable[Mark]) -> list[tuple[str, tuple[Mark, ...]]]:
    in_turn = groupby(sorted(filter(_participant, marks), key=_participant), _participant)
    return [(participant, tuple(own)) for participant, own in in_turn]
