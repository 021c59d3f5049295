"""Pass idle time slowly, to see what a run that hurried through it may have missed.

A sweeper may go by the time of day, or count its beats. And a saga whose beats change nothing is not woken by them.
"""

from collections.abc import Hashable, Iterator
from math import ceil

from sagaharness.intercept.guard import Guard
from sagaharness.introspection.held_values import Place, Reading, counters_in, differences, held_values
from sagaharness.kernel.source import is_users
from sagaharness.kernel.timers import SECOND, Timer, micros
from sagaharness.model.call import Call
from sagaharness.model.fault import MONTH
from sagaharness.model.finding import Question
from sagaharness.world.idle import (
    CYCLE,
    MOST_BEATS,
    MOST_COUNTED,
    PATIENT_BEATS,
    PATIENT_TIME,
    IdleTime,
    Lull,
    too_many_beats,
)
from sagaharness.world.livelock import STEP_ROLES
from sagaharness.world.routes import STORE
from sagaharness.world.sql import Statement
from sagaharness.world.world import World

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
ON_TIME = 100
IN_STORE = "the store"
"""The root of the places in a database, which a seam reads."""


class CloseLook(IdleTime):
    def __init__(self, world: World) -> None:
        super().__init__(world.injector, world.participants, world.recipe.max_beats)
        self.hosts, self.on_time = world.cluster.hosts, max(self.on_time, ON_TIME)
        self.history.beats_before = {}
        self._readers = Guard(self.scheduler).want_store_readers()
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
        reading = held_values(self.scheduler, [*(host.saga for host in self.hosts), self.fakes.get(STORE)])
        for read in self._readers.values():
            for table, values in read().items():
                reading[IN_STORE, table] = len(values)
                reading.update(((IN_STORE, table, place), value) for place, value in values.items())
        return reading

    def _delays(self) -> list[int]:
        return [max(timer.delay, 1) for *_, timer in self.scheduler.timers if timer.live]

    def _ending(self, lull: Lull) -> Iterator[int]:
        """The beats that follow the month. Their waits grow, so a time grows ever faster, and a count does not."""
        last_calls, readings = len(self.history.calls), [self._read()]
        for stretch in () if lull.is_rigid else (1, 2, 4):
            for _ in range(CYCLE):
                yield self.scheduler.now + stretch * max(self._delays())
            readings.append(self._read())
        restless, counters = differences(*readings), counters_in(readings)
        if (counters or lull.is_rigid) and self.max_beats is None:
            yield from self._made_up(lull, counters)
        if self.history.reacts and self._did_nothing(readings[-1], restless, last_calls):
            self._take_for_idle(lull)
        lull.work = 0  # Or all of this would look like one beat that catches up.

    def _made_up(self, lull: Lull, counters: list[str]) -> Iterator[int]:
        in_a_month = sum(micros(MONTH) // delay for delay in self._delays())
        most = MOST_COUNTED if in_a_month <= MOST_COUNTED else PATIENT_BEATS
        while lull.unstretched < micros(MONTH) and (timer := self.scheduler.next_timer()):
            if lull.beats >= most:
                # A reply that is held for a month is no end of the saga, and the verdict says that beats were sampled.
                return None if self.injector.holds else self.history.ask(too_many_beats(counters))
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
        lasting = {place for place in differences(first, now) if type(place[0]) is int or place[0] == IN_STORE}
        changed = (differences(second, now) | lasting) - restless
        # A table's size tells nothing that its values do not. And if each beat adds a row, it has many more by now.
        in_store = (place for place in changed if place[0] == IN_STORE)
        usual_changes = {place for place in in_store if not place[2:] or (place[:2] in restless and place not in first)}
        calls = self.history.calls
        usual = set(map(self._kind_of, calls[last_calls:]))
        return changed <= usual_changes and all(self._kind_of(call) in usual for call in calls[self._first_call :])

    def _kind_of(self, call: Call) -> Hashable:
        """What is sent to a store that can be read does not matter: the readings show what it did."""
        return STORE if self._readers and call.endpoint.participant == STORE else (call.name, str(call.args.get("sql")))

    def _take_for_idle(self, lull: Lull) -> None:
        calls = self.history.calls
        unseen = next((call for call in calls[self._first_call :] if not self._shows_its_effect(call)), None)
        last = next((call for call in reversed(calls) if call.endpoint.role in STEP_ROLES), None)
        if unseen is None:
            self._forget_beats(lull)
        elif last and last.endpoint.is_command and last.fault and last.fault.does.caller == "timeout" and not last.seen:
            self.history.ask(_unseen_timeout(unseen))

    def _shows_its_effect(self, call: Call) -> bool:
        """Whether it changed nothing, or only what a reading holds."""
        if self._readers or call.endpoint.participant != STORE or call.name == f"{STORE}.commit":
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


def _unseen_timeout(call: Call) -> Question:
    return Question(
        f"A command went unanswered, and after it the saga's timer only calls {call.name}.",
        "The harness cannot read that store, so a timeout there cannot be told from a heartbeat.",
        "Let the saga's timeout take a step or escalate, or give as store= a class of your own.",
    )
