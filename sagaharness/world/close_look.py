"""Pass idle time slowly, to see what a run that hurried through it may have missed.

A sweeper may go by the time of day, or count its beats. And a saga whose beats change nothing is not woken by them.
"""

from collections.abc import Hashable, Iterator
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from math import ceil, isclose
from typing import Any

from sagaharness.introspection.held_values import Place, held_values
from sagaharness.kernel.source import is_users
from sagaharness.kernel.timers import SECOND, Timer, micros
from sagaharness.model.call import Call
from sagaharness.model.fault import MONTH
from sagaharness.model.finding import Question
from sagaharness.world.idle import MOST_BEATS, PATIENT_BEATS, PATIENT_TIME, IdleTime, Lull
from sagaharness.world.routes import STORE
from sagaharness.world.sql import Statement
from sagaharness.world.world import World

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
ON_TIME = 100
MOST_MADE_UP = 50_000
"""Enough for a month of minutes."""
CYCLE = 6
"""Beats between two readings, so that a loop with one, two or three waits is read at the same place each time."""

Reading = dict[Place, Any]


class CloseLook(IdleTime):
    def __init__(self, world: World) -> None:
        super().__init__(world.injector, world.participants, world.recipe.max_beats)
        self.hosts, self.on_time = world.cluster.hosts, max(self.on_time, ON_TIME)
        self.history.beats_before = {}
        self._endings: dict[tuple[Lull | None, bool], Iterator[int]] = {}
        self._began: list[Reading] = []
        """Before the first beat of this lull, and after it."""
        self._first_call = self._woken = 0
        self._last_fired: dict[int, int] = {}
        """By their length, the tick of the last of this lull's timers."""

    def count(self, timer: Timer) -> None:
        super().count(timer)
        if lull := self.lull:
            on_time = ceil(lull.beats * max((self.scheduler.now - lull.since) / max(lull.unstretched, 1), 1))
            self.history.beats_before[len(self.history.calls)] = on_time
        if not timer.process.remote:
            self._last_fired[timer.delay.bit_length()] = self.history.tick + 1

    def wake_time(self, timer: Timer, *, waits: bool, patient: bool) -> int | None:
        stage = (lull := self._current()), patient
        if stage in self._endings:
            return next(self._endings[stage], None)
        if self.history.reacts:
            self._note_beginning()
        when = super().wake_time(timer, waits=waits, patient=patient)
        if when is None and lull and lull.beats < MOST_BEATS:
            self._endings[stage] = self._ending(lull)
            return next(self._endings[stage], None)
        return when

    def _stretched(self, lull: Lull) -> int:
        """To the next round time, since that is when a job that goes by the clock is due."""
        first_day, later = (HOUR, 6 * HOUR) if self.injector.faults else (MINUTE, HOUR)
        now = self.scheduler.now
        if now - lull.since > PATIENT_TIME and not self._reads_clock(lull):
            return super()._stretched(lull)
        step = later if now - lull.since > PATIENT_TIME else first_day
        return now + step - (self.scheduler.epoch + now) % step

    def _read(self) -> Reading:
        return held_values(self.scheduler, [*(host.saga for host in self.hosts), self.fakes.get(STORE)])

    def _delays(self) -> list[int]:
        return [max(timer.delay, 1) for *_, timer in self.scheduler.timers if timer.live]

    def _ending(self, lull: Lull) -> Iterator[int]:
        """The beats that follow the month. Their waits grow, so a time grows ever faster, and a count does not."""
        last_calls, readings = len(self.history.calls), [self._read()]
        for stretch in () if lull.is_rigid else (1, 2, 4):
            for _ in range(CYCLE):
                yield self.scheduler.now + stretch * max(self._delays())
            readings.append(self._read())
        restless = {place for one, other in pairwise(readings) for place in _differences(one, other)}
        counters = sorted(_named(place) for place in restless if _counts([each.get(place) for each in readings]))
        if (counters or lull.is_rigid) and self.max_beats is None:
            yield from self._made_up(lull, counters)
        if self.history.reacts and self._did_nothing(readings[-1], restless, last_calls):
            self._forget_beats(lull)
        lull.work = 0  # Or all of this would look like one beat that catches up.

    def _made_up(self, lull: Lull, counters: list[str]) -> Iterator[int]:
        in_a_month = sum(micros(MONTH) // delay for delay in self._delays())
        most = MOST_MADE_UP if in_a_month <= MOST_MADE_UP else PATIENT_BEATS
        while lull.unstretched < micros(MONTH) and (timer := self.scheduler.next_timer()):
            if lull.beats >= most:
                # A reply that is held for a month is no end of the saga, and the verdict says that beats were sampled.
                return None if self.injector.holds else self.history.ask(_too_many_beats(counters))
            lull.unstretched += timer.when - self.scheduler.now
            yield timer.when
        return None

    # Whether the beats woke the saga

    def _note_beginning(self) -> None:
        if self.lull is None:
            self._began, self._last_fired = [self._read()], {}
            self._first_call, self._woken = len(self.history.calls), self.history.last_alarm
        elif len(self._began) == 1:
            self._began.append(self._read())

    def _did_nothing(self, now: Reading, restless: set[Place], last_calls: int) -> bool:
        """Whether each beat of the lull was like its last ones. The first also clears a loop's own variables."""
        if len(self._began) < 2:
            return False
        first, second = self._began
        changed = _differences(second, now) | {place for place in _differences(first, now) if type(place[0]) is int}
        calls = self.history.calls
        usual = set(map(_kind_of, calls[last_calls:]))
        return changed <= restless and all(
            _kind_of(call) in usual and self._shows_its_effect(call) for call in calls[self._first_call :]
        )

    def _shows_its_effect(self, call: Call) -> bool:
        """Whether it changed nothing, or only what a reading holds."""
        if call.endpoint.participant != STORE or call.name == f"{STORE}.commit":
            return True
        if isinstance(sql := call.args.get("sql"), str):
            return all(statement.kind != "write" for statement in Statement.all_in(sql))
        return is_users(type(self.fakes[STORE]))

    def _forget_beats(self, lull: Lull) -> None:
        history = self.history
        alarms = [tick for length, tick in self._last_fired.items() if not lull.repeats(length)]
        history.last_alarm = max([self._woken, *alarms])
        beats = {each.name for each in history.deliveries[-CYCLE:] if each.origin == "timer" and each.tick > lull.tick}
        events = [each.tick for each in history.deliveries if each.tick < lull.tick or each.name not in beats]
        history.last_wake = max([history.last_alarm, *events])


def _differences(one: Reading, other: Reading) -> set[Place]:
    return {place for place in one.keys() | other.keys() if one.get(place, one) != other.get(place, other)}


def _counts(values: list[Any]) -> bool:
    numbers = [each.total_seconds() if isinstance(each, timedelta) else each for each in values]
    if not all(isinstance(each, int | float | Decimal) for each in numbers):
        return False
    first, *steps = (float(later) - float(earlier) for earlier, later in pairwise(numbers))
    return all(isclose(step, first, rel_tol=1e-4) for step in steps)


def _kind_of(call: Call) -> Hashable:
    return call.name, str(call.args.get("sql"))


def _named(place: Place) -> str:
    root, *path = place
    name = ".".join(str(part) for part in path if type(part) is str)
    return f"`{name}`" + (f" in {root.partition('#')[0]}" if type(root) is str else "")


def _too_many_beats(counters: list[str]) -> Question:
    does = f"keeps a count, {counters[0]}" if counters else "makes up for each beat that it misses"
    return Question(
        f"A timer repeats for ever, and its code {does}.",
        "A month of its beats is too many to play, and it may act after any number of them.",
        "Give the harness max_beats=, the most beats after which it acts, or max_beats=0 if it never does.",
    )
