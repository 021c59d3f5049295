"""Where a pause can be added to a plan, read off the run that it gave."""

from collections.abc import Callable, Hashable, Iterator
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

from sagaharness.assembly.recipe import Recipe
from sagaharness.model.arguments import item_of
from sagaharness.model.call import Call
from sagaharness.model.fault import LAST, Fault, InstanceName
from sagaharness.model.fault_kinds import STICKY
from sagaharness.model.history import History, PausePoint
from sagaharness.model.instance import name_at
from sagaharness.search.choices import ALIKE, thinned

KeepPoints = Callable[[list[PausePoint]], list[PausePoint]]


def without_repeats(points: list[PausePoint]) -> list[PausePoint]:
    """Without the middle of each long row of equal calls or events, such as polls."""
    if all(point.own <= ALIKE + 1 for point in points):
        return points
    return thinned(points, _row)


def _row(point: PausePoint) -> Hashable:
    return point.instance, item_of(point.at) if isinstance(point.at, Call) else point.at.name


def _last_news(history: History) -> int:
    """After this tick the run only polls: each call is one that was made before, at an earlier time."""
    first_times: dict[Hashable, int] = {}
    news = history.deliveries[-1].tick
    if history.calls and history.calls[0].micros == history.calls[-1].micros:
        return max(news, history.calls[-1].tick)
    for call in history.calls:
        if (
            first_times.setdefault((call.process, call.instance, call.name), call.micros) == call.micros
            or call.endpoint.step
            or call.fault
            or call.seen != "ok"
        ):
            news = max(news, call.tick)
    last_time = max((call.micros for call in history.calls if call.tick <= news), default=0)
    return max([news, *(call.tick for call in history.calls if call.micros <= last_time)])


def _worth_trying(points: list[PausePoint], history: History, replicas: int) -> Iterator[PausePoint]:
    just_handled = None
    for point in points:
        at, previous, just_handled = point.at, just_handled, None
        if isinstance(at, Call):
            # To hold a handler at its first call is to hold its event.
            if point.instance != previous and at.endpoint.role != "escalation":
                yield point
        elif at.tick and (at.group or (at.origin == "reply" and replicas == 1 and len(history.instances) > 1)):
            just_handled = None if at.starts or replicas > 1 else point.instance
            yield point


def next_pauses(history: History, recipe: Recipe) -> list[Fault]:
    """Each that could follow those of this run."""
    points = points_after_last_pause(history, recipe)
    brief = [pause_at(point, history) for point in points if point.has_rival]
    return [*brief, *long_pauses(points, history, recipe), *sticky_pauses(history)]


def pauses_behind(history: History) -> list[Fault]:
    """Those that would bring about the order of these calls, which a test has made by hand."""
    last: dict[int, Call] = {}
    held = []
    for before, call in pairwise(history.calls):
        last[before.instance] = before
        if call.instance != before.instance and call.instance in last:
            name = name_at(call.instance, history.instances)
            held.append((last[call.instance].tick, _pause(call.name, history.own_occurrence(call), None, name)))
    return [pause for _, pause in sorted(held, key=itemgetter(0))]


def sticky_pauses(history: History) -> list[Fault]:
    """Replicas take events in turn, which hides what one event leaves in memory for the next."""
    if history.pauses or not any(delivery.replica for delivery in history.deliveries):
        return []
    return [Fault("pause", history.deliveries[0].name, form=STICKY)]


def points_after_last_pause(history: History, recipe: Recipe, keep: KeepPoints = without_repeats) -> list[PausePoint]:
    if not (history.deliveries and history.pause_points):
        return []
    begin = max(history.deliveries[0].arrived, history.pauses[-1].point.tick + 1 if history.pauses else 0)
    end = _last_news(history)
    within = [point for point in history.pause_points if begin <= point.tick <= end]
    return keep(list(_worth_trying(within, history, recipe.replicas or 1)))


def long_pauses(points: list[PausePoint], history: History, recipe: Recipe) -> list[Fault]:
    """Only a plan's first pause may be long."""
    if history.pauses:
        return []
    after = LAST if recipe.max_delay is None else recipe.max_delay
    return [pause_at(point, history, after) for point in points if _may_outlast(point, history)]


def _may_outlast(point: PausePoint, history: History) -> bool:
    """Whether time, and not only another's work, could make a difference to a call that waits here."""
    can_be_taken_over = history.can_take_over or point.has_timer or _time_comes_next(point, history)
    return isinstance(point.at, Call) and (can_be_taken_over or (history.reads_clock and point.has_rival))


def _time_comes_next(point: PausePoint, history: History) -> bool:
    """Whether the test lets time pass and then sends an event, such as a sweeper's tick, that could overtake it."""
    later = [each.position for each in history.deliveries if each.position and each.arrived > point.tick]
    return bool(later) and isinstance(history.script[min(later) - 1], timedelta)


def pause_at(point: PausePoint, history: History, after: float | None = None) -> Fault:
    if len(history.instances) < 2 or point.at.instance is None:
        return _pause(point.at.name, point.occurrence, after, None)
    return _pause(point.at.name, point.own, after, name_at(point.instance, history.instances))


@lru_cache(maxsize=1024)
def _pause(target: str, occurrence: int, after: float | None, instance: InstanceName | None) -> Fault:
    """Every run of a search offers the same few."""
    return Fault("pause", target, occurrence, after=after, instance=instance)
