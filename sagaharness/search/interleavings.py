"""Add pauses to a plan that passed, fewest first, so that its instances and replicas meet in every order.

The reduction learns from runs. A participant answers by what it has been sent, so an order need not be run if each
participant has already had its calls in that order, and gave the same answers and ended in the same state. Such an
order is still followed to those that a further pause makes of it. None of that holds for participants that share data.
"""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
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


@dataclass(slots=True)
class Segment:
    """What an instance does from one point at which it could pause to the next."""

    instance: int
    micros: int
    pause: Fault | None
    landings: list[tuple[str, int]]
    """Each with its participant, and a number that stands for the call and its answer."""


class Forecast(NamedTuple):
    """An order that did not have to be run."""

    segments: Sequence[Segment]
    final: Mapping[str, Any]
    first: int = 0
    """The position of the first segment before which another pause may come."""


class Interleavings:
    """The search around one plan. What comes of it depends on nothing else, so it is the same in any process."""

    def __init__(
        self,
        recipe: Recipe,
        run: Callable[[Plan], Judgement],
        keep: KeepPoints,
        fakes_share: Callable[[], bool],
        max_pauses: int,
        *,
        reduces: bool,
    ) -> None:
        self.fakes_share = fakes_share
        self.recipe, self.run, self.keep, self.max_pauses, self.reduces = recipe, run, keep, max_pauses, reduces
        self.with_new_calls: list[tuple[Plan, int, int]] = []
        """Each plan that led to a call which none before it did, with the tick before that call, and its last tick."""
        self._made: set[Hashable] = set()
        self._numbers: dict[Hashable, int] = {}
        self._orders: set[Hashable] = set()
        self._endings: dict[tuple[str, tuple[int, ...]], Any] = {}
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
            # The saga's own memory is not watched, so with no fault each single pause is run.
            if forecast and len(plan) > 1 and self._is_known(forecast) and not self.fakes_share():
                self._queue_forecasts(plan, forecast)
            elif not (judgement := self.run(plan)).violations and plan[-1] in judgement.history.fired:
                self._note_new_calls(plan, judgement.history)
                self._follow(plan, judgement.history)

    def _note_new_calls(self, plan: Plan, history: History) -> None:
        made = self._made
        if not made.issuperset(map(_identity, history.pause_points)):
            first = next(point for point in history.pause_points if _identity(point) not in made)
            made.update(map(_identity, history.pause_points))
            self.with_new_calls.append((plan, max(first.tick - 1, history.pauses[-1].point.tick), history.tick))

    def _follow(self, plan: Plan, history: History) -> None:
        numbers = [self._number(each.call) for each in history.landings]
        order = (*numbers, *[each.micros for each in history.landings])
        if self.reduces and order in self._orders:
            return
        self._orders.add(order)
        long = history.pauses[-1] if history.pauses and history.pauses[-1].fault.after is not None else None
        # A second pause says where a long one ends. With a fault, it lasts to the end.
        if long and (faults_in(plan) or (self.reduces and _only_waited(long, history))):
            return
        may_grow = len(plan) < self._longest
        points = points_after_last_pause(history, self.recipe, self.keep) if may_grow else []
        segments = _segments(history, points, numbers) if self.reduces else None
        if segments:
            for participant, calls in _by_participant(segments):
                self._endings[participant, calls] = history.final.get(participant)
            self._queue_forecasts(plan, Forecast(segments, history.final))
        if may_grow:
            if not segments:
                self._todo += (((*plan, pause_at(point, history)), None) for point in points if point.has_rival)
            self._todo += [((*plan, pause), None) for pause in long_pauses(points, history, self.recipe)]

    def _number(self, call: Call) -> int:
        error = type(call.error).__name__
        step = call.endpoint.step
        request = (
            (call.name, hashable(call.args)) if step and step.incidental else item_of(call)
        )  # The judge's is kept.
        mark = call.instance, request, call.seen, hashable(call.result), error
        return self._numbers.setdefault(mark, len(self._numbers))

    def _queue_forecasts(self, plan: Plan, forecast: Forecast) -> None:
        segments = forecast.segments
        for at in range(forecast.first, len(segments)) if len(plan) < self._longest else ():
            if (pause := segments[at].pause) and (paused := _with_pause(segments, at)):
                self._todo.append(((*plan, pause), Forecast(paused, forecast.final, at)))

    def _is_known(self, forecast: Forecast) -> bool:
        endings, final = self._endings, forecast.final
        for order in _by_participant(forecast.segments):
            if order not in endings or not same_state(endings[order], final.get(order[0])):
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
    return blake2b(repr((*calls, *landings, *events, *kinds)).encode(), digest_size=16).hexdigest()


def _only_waited(pause: Pause, history: History) -> bool:
    """Whether a long pause was spent on asking the same again, so that a brief one does as much."""
    if history.reads_clock or any(pause.point.tick < tick < pause.end for tick, _, _ in history.restarts):
        return False
    asked = {(call.instance, call.name, call.seen) for call in history.calls if call.micros <= pause.micros}
    later = [call for call in history.calls if call.micros > pause.micros and call.tick < pause.end]
    return all(call.endpoint.step is None and (call.instance, call.name, call.seen) in asked for call in later)


_identity = attrgetter("instance", "at.name", "own")


def _segments(history: History, points: list[PausePoint], numbers: list[int]) -> list[Segment] | None:
    """None unless each instance is one thread of calls, so that it is plain what a pause would do to the order."""
    if history.restarts or history.reacts or len(history.deliveries) != len(history.instances):
        return None
    if any(pause.fault.after is not None for pause in history.pauses):
        return None
    for call, later in pairwise(history.calls):
        if call.landed > later.tick and not (call.fault and call.fault.kind == "late"):
            return None
    pauses = {point.at: pause_at(point, history) for point in points}
    begun: list[Call | Delivery] = sorted([*history.calls, *history.deliveries], key=attrgetter("tick"))
    ticks = [each.tick for each in begun]
    segments = [Segment(each.instance or 0, each.micros, pauses.get(each), []) for each in begun]
    segments.append(Segment(-1, -1, None, []))
    last, at = [wait.call for wait in history.waits if wait.end > ticks[-1]], 0
    for (tick, _, call, _, _), number in zip(history.landings, numbers, strict=True):
        if at < len(begun):
            at = max(bisect(ticks, tick) - 1, 0)
            at = len(begun) if call in last and call is not begun[at] else at  # It waits for all, in any order.
        if not call.endpoint.is_stub:  # A stub keeps nothing, so the order of its calls cannot matter.
            segments[at].landings.append((str(call.endpoint.participant), number))
    return segments


def _with_pause(segments: Sequence[Segment], at: int) -> list[Segment] | None:
    """The instance does the rest of this instant's work after the others have done theirs. None if they have none."""
    first, end = segments[at], at
    while segments[end].micros == first.micros:
        end += 1
    others = [segment for segment in segments[at:end] if segment.instance != first.instance]
    rest = [segment for segment in segments[at + 1 : end] if segment.instance == first.instance]
    if not others:
        return None
    return [
        *segments[:at],
        *others,
        Segment(first.instance, first.micros, None, first.landings),
        *rest,
        *segments[end:],
    ]


def _by_participant(segments: Sequence[Segment]) -> Iterator[tuple[str, tuple[int, ...]]]:
    calls = defaultdict(list)
    for segment in segments:
        for participant, call in segment.landings:
            calls[participant].append(call)
    return zip(calls, map(tuple, calls.values()), strict=True)
