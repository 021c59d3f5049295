"""Pass the time in which a saga only beats or polls: a month after its last effect, in a few dozen beats.

A timer may always fire late, so each wait can be stretched by a share of the time that has been idle. A timer that has
not been seen to repeat is a deadline, and is never passed. A `CloseLook` finds what the hurry hides.
"""

from typing import Any

from sagaharness.intercept.assumptions import assumed
from sagaharness.introspection.held_values import Reading, counters_in, differences, held_values
from sagaharness.kernel.source import is_users
from sagaharness.kernel.timers import NEVER, SECOND, Timer, micros
from sagaharness.model.fault import MONTH
from sagaharness.model.finding import Question
from sagaharness.model.values import comparable
from sagaharness.world.injector import Injector
from sagaharness.world.livelock import STEP_ROLES

REPEATS = 3
"""How often timers of about one length must have fired, for the next to count as a beat."""
SAMPLE, ON_TIME = 16, 24
"""The beats between these two show what a beat does. None before the second is stretched."""
STRETCH, BLIND_STRETCH = 0.25, 1.0
"""The second is for beats in which nothing reads the clock."""
CATCHING_UP = 48
BUSY_BEATS, PATIENT_BEATS, LONG_BEATS, MOST_BEATS = 1_000, 5_000, 20_000, 200_000
PATIENT_TIME = 25 * 3600 * SECOND
MOST_COUNTED = 50_000
"""Enough for a month of minutes."""
CYCLE = 6
"""Beats between two readings, so that a loop with one, two or three waits is read at the same place each time."""


class Lull:
    """A row of timers with no step and no fault between them."""

    beats = unstretched = usual_work = work = reads = calls = 0
    sample: Any = None
    is_busy = False
    """Whether its beats change a fake, as a lease's renewal or a count of polls does."""
    is_rigid = False
    """Whether it makes up for each beat that it has missed, so that stretching saves nothing."""
    readings: tuple[Reading, ...] = ()
    """Of the saga's variables, in a long row of plain sleeps."""
    gets_on = False
    """Whether those change, as they do in a loop that will end."""

    def __init__(self, since: int, tick: int) -> None:
        self.since, self.tick = since, tick
        self.lengths: dict[int, int] = {}

    def repeats(self, length: int) -> bool:
        return self.lengths.get(length, 0) >= REPEATS


class IdleTime:
    def __init__(self, injector: Injector, fakes: dict[str, Any], max_beats: int | None) -> None:
        self.injector, self.scheduler, self.history, self.fakes = injector, injector.scheduler, injector.history, fakes
        self.max_beats, self.on_time = max_beats, max(max_beats or 0, ON_TIME)
        self.lull: Lull | None = None
        self._lengths: dict[int, int] = {}
        """Of all timers that have fired."""
        self._calls_seen = 0

    def count(self, timer: Timer) -> None:
        lull = self.lull = self._current() or Lull(self.scheduler.now, self.history.tick)
        length = timer.delay.bit_length()
        self._lengths[length] = self._lengths.get(length, 0) + 1
        lull.lengths[length] = lull.lengths.get(length, 0) + 1
        lull.beats += 1

    def _current(self) -> Lull | None:
        calls = self.history.calls
        for call in calls[self._calls_seen :] if self.lull else ():
            if call.fault or call.endpoint.role in STEP_ROLES:
                self.lull = None
        self._calls_seen = len(calls)
        return self.lull

    def wake_time(self, timer: Timer, *, waits: bool, patient: bool) -> int | None:
        """When the next timer is to fire, or None if the run is over. `waits` says that the saga has not ended."""
        lull, now = self._current(), self.scheduler.now
        if self.injector.hurry_to > now:
            return max(timer.when, min(self.injector.hurry_to, self._deadline(self._lengths) - 1))
        if lull is None:
            return timer.when
        lull.unstretched += timer.when - now
        if lull.beats < SAMPLE:
            return timer.when
        self._observe(lull)
        deadline, end = self._deadline(lull.lengths), lull.since + micros(MONTH)
        if lull.beats >= MOST_BEATS:
            if deadline < NEVER:
                self.history.doubt(
                    f"A timer fired {MOST_BEATS:,} times while a far longer one was pending. "
                    "Lengthen the first or shorten the second in the test."
                )
            return None
        if deadline == NEVER and (now >= end or lull.is_rigid) and self._has_beaten_enough(lull, waits, patient):
            self._note_hurry(lull, deadline)
            assumed(self.scheduler).add("timers that act within 31 days of the last step")
            return None
        is_working = waits and deadline < NEVER and self._only_sleeps(lull)
        if is_working and not self.injector.holds and self._may_end_by_itself(lull):
            return timer.when
        needs_each_beat = (is_working or (lull.is_busy and (waits or deadline < NEVER))) and not self.injector.holds
        if lull.beats < max(BUSY_BEATS * needs_each_beat, self.on_time) or lull.is_rigid:
            return timer.when
        when = min(self._stretched(lull), end if deadline == NEVER else deadline - 1)
        if when > timer.when:
            self._note_hurry(lull, deadline)
        return max(timer.when, when)

    def _only_sleeps(self, lull: Lull) -> bool:
        """With no answer to wait for, that may be work of a fixed length, which must not be pushed past a deadline."""
        calls = self.history.calls
        return len(calls) == lull.calls and not self._reads_clock(lull) and (not calls or calls[-1].seen is not None)

    def _may_end_by_itself(self, lull: Lull) -> bool:
        """Past the beats that are on time anyway, a loop over a range or a list is told from a heartbeat."""
        if self.max_beats is not None:
            return False
        if len(lull.readings) < 3 and lull.beats >= BUSY_BEATS - CYCLE * (3 - len(lull.readings)):
            lull.readings += (held_values(self.scheduler, ()),)
            lull.gets_on = bool(differences(*lull.readings))
        if lull.gets_on and lull.beats >= MOST_COUNTED:
            lull.gets_on = False
            if counters := counters_in(lull.readings):
                self.history.ask(too_many_beats(counters))
        return lull.gets_on

    def _stretched(self, lull: Lull) -> int:
        now = self.scheduler.now
        return now + int((now - lull.since) * (STRETCH if self._reads_clock(lull) else BLIND_STRETCH))

    def _reads_clock(self, lull: Lull) -> bool:
        return self.scheduler.clock_reads > lull.reads

    def _note_hurry(self, lull: Lull, deadline: int) -> None:
        history = self.history
        if history.hurried_after is None:
            history.hurried_after = lull.calls
        if lull.unstretched < micros(MONTH):
            is_awaited = deadline < NEVER or bool(self.injector.holds)
            history.samples_beats |= self._reads_clock(lull) or len(history.calls) > lull.calls or is_awaited

    def _deadline(self, lengths: dict[int, int]) -> int:
        live = (timer for *_, timer in self.scheduler.timers if timer.live)
        return min(
            (each.when for each in live if each.last or lengths.get(each.delay.bit_length(), 0) < REPEATS),
            default=NEVER,
        )

    def _observe(self, lull: Lull) -> None:
        work = self.history.tick + self.scheduler.clock_reads
        done, lull.work = work - (lull.work or work), work
        if lull.sample is None:
            lull.sample = [self._fakes_now()]
            lull.reads, lull.calls = self.scheduler.clock_reads, len(self.history.calls)
        elif lull.beats >= ON_TIME and lull.sample:
            lull.is_busy = lull.sample.pop() != self._fakes_now()
        if lull.beats <= ON_TIME:
            lull.usual_work = max(lull.usual_work, done)
        lull.is_rigid |= done > 4 * lull.usual_work + CATCHING_UP

    def _fakes_now(self) -> Any:
        return comparable([getattr(fake, "__dict__", None) for fake in self.fakes.values() if is_users(type(fake))])

    def _has_beaten_enough(self, lull: Lull, waits: bool, patient: bool) -> bool:
        """Code that counts its beats, and reads no clock, cannot be hurried."""
        wants_month = (patient and waits) or (lull.is_rigid and not self.injector.faults)
        if wants_month and lull.beats < LONG_BEATS and lull.unstretched < micros(MONTH):
            return False
        if patient:
            return lull.beats >= max(PATIENT_BEATS, self.on_time) and lull.unstretched >= PATIENT_TIME
        return lull.beats >= self.on_time


def too_many_beats(counters: list[str]) -> Question:
    does = f"keeps a count, {counters[0]}" if counters else "makes up for each beat that it misses"
    return Question(
        f"A timer repeats again and again, and its code {does}.",
        "A month of its beats is too many to play, and it may act after any number of them.",
        "Give the harness max_beats=, the most beats after which it acts, or max_beats=0 if it never does.",
    )
