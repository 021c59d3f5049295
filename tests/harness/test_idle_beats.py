"""What skipping idle beats could hide: a count of them, a job at a time of day, a saga that they do not wake."""

import asyncio
import itertools
import random
import sqlite3
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step

MINUTE, HOUR, DAY = 60, 3600, 86_400
HOLD, CHARGE = Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot")
GRAPH = CompensationGraph(HOLD, CHARGE)


def in_a_local(beats, act):
    for beat in itertools.count(1):
        time.sleep(HOUR)
        if beat == beats:
            act()


def in_seconds_waited(beats, act):
    async def sweep():
        waited = 0.0
        while True:
            await asyncio.sleep(HOUR)
            waited, _last_beat = waited + HOUR, time.time()
            if waited == beats * HOUR:
                await asyncio.to_thread(act)

    asyncio.run(sweep())


def in_a_timers_argument(beats, act):
    def beat(left):
        if not left:
            act()
        threading.Timer(HOUR, beat, [left - 1]).start()

    beat(beats)


def in_a_list(beats, act):
    misses = []
    while True:
        time.sleep(HOUR / 2)
        time.sleep(HOUR / 2)
        misses.append("missed")
        if len(misses) == beats:
            act()


def selling(sweep, *, frees=True, graph=GRAPH, **options):
    """A seat is sold, and then `sweep` is given a way to free it, which a sound saga does not use."""

    def serve(order, seats, card):
        seats.hold(order=order)
        card.charge(order=order)
        sweep(lambda: frees and seats.free(order=order))

    return SagaHarness(start=serve, graph=graph, events=["o1"], **options)


def kinds(report):
    return [finding.kind for finding in report.findings]


def replayed(harness, *plan):
    harness.inject(*plan)
    harness.run()
    return [finding.kind for finding in harness.findings()]


@pytest.mark.parametrize("sweeper", [in_a_local, in_seconds_waited, in_a_timers_argument, in_a_list])
def test_a_count_of_beats_is_made_up(sweeper):
    def sweep(act):
        sweeper(700, act)

    assert "asymmetric" in kinds(selling(sweep).explore(max_faults=0, raises=False))
    assert "asymmetric" in replayed(selling(sweep))
    assert selling(sweep, frees=False).explore(max_faults=0)


def counting_fast(act):
    for beat in itertools.count(1):
        time.sleep(50)
        if beat == 6000:
            act()


def test_a_count_that_is_too_fast_to_make_up_is_asked_about():
    (question,) = selling(counting_fast).explore(max_faults=0, raises=False).questions
    assert "`beat` in counting_fast" in question.seen
    assert "max_beats=" in question.fix
    assert "asymmetric" in kinds(selling(counting_fast, max_beats=6000).explore(max_faults=0, raises=False))
    assert selling(counting_fast, frees=False, max_beats=0).explore(max_faults=0)


def test_a_time_or_a_random_pause_is_no_count():
    def sweep(act):
        began = time.time()
        while True:
            pause = 1 + random.random()
            time.sleep(pause)
            _now, _days = datetime.now(UTC), (time.time() - began) // DAY

    report = selling(sweep).explore(max_faults=0)
    assert report.sampled == ["beats"]
    assert "idle beats sampled" in str(report)


def test_a_heartbeat_that_reads_no_clock_costs_three_dozen_beats_and_loses_nothing():
    beats = []

    def sweep(act):
        while True:
            time.sleep(10)
            beats.append(1)

    selling(sweep).run()
    assert len(beats) < 40
    assert selling(sweep).explore(max_faults=0).sampled == []


def at_night(act):
    is_done = False
    while True:
        time.sleep(MINUTE)
        if not is_done and (is_done := f"{datetime.now(UTC):%H:%M}" == "03:17"):
            act()


def test_a_job_at_a_time_of_day_is_run():
    assert "asymmetric" in kinds(selling(at_night).explore(max_faults=0, raises=False))
    assert selling(at_night, frees=False).explore(max_faults=0)


def test_a_step_that_only_punctual_beats_reach_is_asked_about():
    def serve(order, card, mail):
        card.charge(order=order)
        at_night(lambda: mail.send(order=order))

    def search(**options):
        graph = CompensationGraph(CHARGE, Step("mail.send", kind="best_effort"))
        harness = SagaHarness(start=serve, graph=graph, **options)
        return harness.explore("o1", faults="error", targets="mail", raises=False)

    (question,) = search().questions
    report = search(max_beats=int(question.fix.rpartition("=")[2].rstrip(".")))
    assert (report.verdict, report.coverage["mail.send"]["error"]) == ("passed", "tried")


@pytest.mark.parametrize(("hours", "verdict"), [(2, "failed"), (-2, "passed")])
def test_a_poll_does_not_overshoot_its_deadline(hours, verdict):
    class Bank:
        def __init__(self):
            self.arrives = time.time() + 7 * DAY + hours * HOUR

        def has_paid(self):
            return time.time() > self.arrives

    def buy(order, seats, bank, card):
        seats.hold(order=order)
        deadline = time.time() + 7 * DAY
        while not bank.has_paid():
            if time.time() > deadline:
                return None
            time.sleep(10 * MINUTE)
        return card.charge(order=order)

    harness = SagaHarness(start=buy, graph=GRAPH, participants={"bank": Bank})
    assert harness.explore("o1", max_faults=0, raises=False).verdict == verdict


@pytest.mark.parametrize("forgets", [True, False])
def test_a_count_that_only_a_fault_starts_is_made_up(forgets):
    def serve(order, seats, card):
        seats.hold(order=order)
        ages = {}
        try:
            card.charge(order=order)
        except Exception:
            seats.free(order=order)
            ages = {order: 0} if forgets else {}
        while True:
            time.sleep(HOUR)
            for each in ages:
                ages[each] += 1
                if ages[each] == 300:
                    seats.hold(order=each)

    harness = SagaHarness(start=serve, graph=GRAPH, events=["o1"])
    report = harness.explore(faults="error", targets="card", raises=False)
    assert kinds(report) == ["incomplete"] * forgets
    assert replayed(harness, Fault.error("card.charge")) == kinds(report)


class Ticking:
    """Sends a command, and has a timer that repeats."""

    def __init__(self, bus, store):
        self.bus, self.store, self.pending, self.last_tick = bus, store, {}, None

    def handle(self, event):
        if event == "placed" and self.last_tick is None:
            self.pending["o1"] = time.time()
            self.bus.publish("Charge")
        if event == "charged":
            self.pending.clear()
        elif event == "tick" or self.last_tick is None:
            self.last_tick = time.time()
            with suppress(sqlite3.Error):
                self.sweep()
            self.bus.schedule(MINUTE, "tick")

    def sweep(self):
        self.store.execute("SELECT 1")


class GivesUpInMemory(Ticking):
    def sweep(self):
        self.pending = {order: since for order, since in self.pending.items() if time.time() - since < 30}


class GivesUpInTheStore(Ticking):
    def sweep(self):
        self.store.execute("DELETE FROM pending WHERE since < ?", [time.time() - HOUR])


def table():
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE pending (since)")
    db.execute("INSERT INTO pending VALUES (?)", [time.time()])
    return db


@pytest.mark.parametrize(("saga", "found"), [(Ticking, ["stuck"]), (GivesUpInMemory, []), (GivesUpInTheStore, [])])
def test_beats_that_change_nothing_are_no_timeout(saga, found):
    graph = CompensationGraph(Step("Charge", kind="pivot", returns="charged"))
    harness = SagaHarness(saga, handle="handle", store=table, graph=graph, events=["placed"])
    report = harness.explore(faults="lost_request", raises=False)
    assert (kinds(report), report.questions) == (found, [])
    assert replayed(harness, Fault.lost_request("Charge")) == found


@pytest.mark.parametrize("most", [-1, 1.5, True, 10**6])
def test_a_bad_max_beats(most):
    with pytest.raises(SetupError, match="max_beats cannot be"):
        selling(at_night, max_beats=most)


@pytest.mark.parametrize(("naps", "limit"), [(36, 10), (30, 20), (900, 240), (3000, 760), (3000, DAY)])
def test_a_row_of_sleeps_is_not_stretched_past_its_deadline(naps, limit):
    async def start(order, bank):
        await bank.charge(order)
        async with asyncio.timeout(limit):
            for _ in range(naps):
                await asyncio.sleep(0.25)

    harness = SagaHarness(start=start, graph=CompensationGraph(Step("bank.charge", kind="pivot")))
    began = harness.now
    assert harness.run("o1").error is None
    assert (harness.now - began).total_seconds() == naps / 4


def napping(items, **options):
    async def start(order, bank):
        await bank.charge(order)
        async with asyncio.timeout(DAY):
            for _item in items:
                await asyncio.sleep(0.25)

    return SagaHarness(start=start, graph=CompensationGraph(Step("bank.charge", kind="pivot")), **options)


def test_nor_is_a_row_that_goes_through_a_list():
    assert napping([f"item {number}" for number in range(2000)]).run("o1").error is None


def test_a_row_that_is_too_long_to_play_is_asked_about():
    (question,) = napping(range(51_000)).explore("o1", max_faults=0, raises=False).questions
    assert "max_beats=" in question.fix
    assert napping(range(51_000), max_beats=51_000).run("o1").error is None


def test_a_row_with_no_end_meets_its_deadline():
    assert isinstance(napping(itertools.repeat(None)).run("o1").error, TimeoutError)
