"""Faults that last, and runs that last: outages, expiries, sweepers and services."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step

MINUTE, HOUR, DAY = 60, 3600, 86_400
GRAPH = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))


def freeing(tries):
    """A saga that tries its undo once for each item of `tries()`."""

    def buy(order, seats, card):
        with suppress(Exception):
            seats.hold(order=order)
            return card.charge(order=order)
        for _ in tries():
            with suppress(Exception):
                return seats.free(order=order)
        return None

    return SagaHarness(start=buy, graph=GRAPH, events=["o1"])


def paced(pause, *, tries=None, seconds=None):
    def each_try():
        began = time.monotonic()
        for number in range(tries) if tries else count():
            if seconds and time.monotonic() - began > seconds:
                return
            yield
            if wait := pause(number):
                time.sleep(wait)

    return each_try


@pytest.mark.parametrize(
    ("tries", "outage"),
    [
        (paced(lambda _: 10, tries=26), "times=1001"),
        (paced(lambda _: 0, tries=1000), "times=1001"),
        (paced(lambda _: DAY, tries=1000), "times=1001"),
        (paced(lambda _: 1, seconds=30 * DAY), "times=25, lasting=2678400"),
        (paced(lambda _: 0, seconds=HOUR), "times=25, lasting=2678400"),
    ],
)
def test_an_outage_outlasts_any_budget(tries, outage):
    (finding,) = freeing(tries).explore(faults="error", raises=False).findings
    assert repr(finding.plan) == f'(Fault.error("card.charge"), Fault.error("seats.free", {outage}))'
    with freeing(tries) as harness:
        harness.inject(*finding.plan)
        harness.run()
        assert [each.kind for each in harness.findings()] == ["incomplete"]


@pytest.mark.parametrize("pause", [lambda _: 0, lambda _: 5, lambda n: 2**n, lambda n: min(0.1 * 2**n, 60)])
def test_a_saga_that_never_gives_up_comes_through(pause):
    assert freeing(paced(pause)).explore(faults="error")


class Bank:
    def __init__(self):
        self.paid = {}

    def pay(self, order, key):
        self.paid[key] = 40


@pytest.mark.parametrize("key_of", [lambda _: int(time.time() // DAY), lambda number: number // 500])
def test_lost_requests_do_not_stand_for_lost_replies_when_the_key_changes(key_of):
    def pay_out(order, bank):
        for number in count():
            with suppress(TimeoutError):
                return bank.pay(order=order, key=f"{order}-{key_of(number)}")
            time.sleep(1)
        return None

    graph = CompensationGraph(Step("bank.pay", kind="pivot", key="key"))
    bank = Participant(Bank, state=lambda bank: bank.paid)
    harness = SagaHarness(start=pay_out, graph=graph, participants={"bank": bank}, events=["o1"])
    report = harness.explore(faults=["lost_request", "lost_reply"], max_faults=1, raises=False)
    assert [(each.kind, each.plan[0].kind) for each in report.findings] == [("not_idempotent", "lost_reply")]


class Depot:
    """A hold that it takes on behalf of another depot lasts for a day."""

    expires = None

    def hold(self, order):
        pass

    def borrow(self, order):
        self.expires = time.time() + DAY


def test_a_month_is_tried_after_each_series_of_steps():
    def buy(order, depot, card):
        try:
            depot.hold(order=order)
        except KeyError:
            depot.borrow(order=order)
        while True:
            with suppress(TimeoutError):
                return card.charge(order=order, key=order), time.time()
            time.sleep(1)

    def charged_in_time(run):
        expires = run.participants["depot"].expires
        return not (run.result and expires) or run.result[1] < expires

    graph = CompensationGraph(
        Step("depot.hold", kind="best_effort", fails_with=KeyError),
        Step("depot.borrow", kind="best_effort", fails_with=[]),
        Step("card.charge", kind="pivot", key="key", fails_with=[]),
    )
    options = {"graph": graph, "participants": {"depot": Depot}, "invariants": [charged_in_time], "events": ["o1"]}
    report = SagaHarness(start=buy, **options).explore(faults=["error", "lost_request"], raises=False)
    assert [[fault.lasting for fault in each.plan] for each in report.findings] == [[None, 31 * DAY]]


def test_a_plan_with_25_tries_means_25():
    harness = freeing(paced(lambda _: 10))
    harness.inject(Fault.error("card.charge"), Fault.error("seats.free", times=25))
    assert [call.seen for call in harness.run().calls if call.name == "seats.free"] == ["failed"] * 25 + ["ok"]


def test_an_outage_of_a_month_takes_a_few_dozen_tries():
    harness = freeing(paced(lambda _: 1))
    began = harness.now
    harness.inject(Fault.error("card.charge"), Fault.error("seats.free", lasting=timedelta(days=30)))
    calls = harness.run().calls
    assert (calls[-1].seen, (calls[-1].at - began).days) == ("ok", 30)
    assert len(calls) < 48


class Seats:
    """A hold lapses after ten minutes."""

    def hold(self, order):
        self.until = time.time() + 10 * MINUTE

    def confirm(self, order):
        self.lapsed = time.time() > self.until


def lapsing(buy, **options):
    graph = CompensationGraph(Step("card.charge", kind="pivot"))

    def hold_lives(run):
        return not getattr(run.participants["seats"], "lapsed", False)

    return SagaHarness(start=buy, graph=graph, participants={"seats": Seats}, invariants=[hold_lives], **options)


def trusting(order, seats, card):
    seats.hold(order)
    card.charge(order=order)
    seats.confirm(order)


def checking_too_late(order, seats, card):
    began = time.time()
    seats.hold(order)
    card.charge(order=order)
    if time.time() - began > 15 * MINUTE:
        raise TimeoutError
    seats.confirm(order)


async def timing_out_too_late(order, seats, card):
    seats.hold(order)
    with suppress(TimeoutError):
        await asyncio.wait_for(card.charge(order=order), 15 * MINUTE)
        seats.confirm(order)


@pytest.mark.parametrize("buy", [trusting, checking_too_late, timing_out_too_late])
def test_a_slow_reply_outlasts_a_hold(buy):
    report = lapsing(buy).explore("o1", faults="slow", targets="card", raises=False)
    ((fault,),) = (finding.plan for finding in report.findings if finding.kind == "invariant")
    assert 10 * MINUTE < fault.after < 15 * MINUTE


@pytest.mark.parametrize("buy", [trusting, timing_out_too_late])
@pytest.mark.parametrize(("most", "verdict"), [(timedelta(minutes=10), "passed"), (11 * MINUTE, "failed")])
def test_max_delay_bounds_a_slow_reply(buy, most, verdict):
    options = {"faults": "slow", "max_faults": 1, "raises": False}
    assert lapsing(buy).explore("o1", max_delay=most, **options).verdict == verdict
    assert lapsing(buy, max_delay=most).explore("o1", **options).verdict == verdict


@pytest.mark.parametrize(("most", "verdict"), [(30, "passed"), (90, "failed"), (None, "failed")])
def test_max_delay_bounds_a_late_request(most, verdict):
    class Unfenced(set):
        def hold(self, order):
            self.add(order)

        def free(self, order):
            self.discard(order)

    def buy(order, seats, card):
        try:
            seats.hold(order)
        except TimeoutError:
            time.sleep(MINUTE)
            return seats.free(order)
        return card.charge(order=order)

    harness = SagaHarness(start=buy, graph=GRAPH, participants={"seats": Participant(Unfenced, state=set)})
    assert harness.explore("o1", faults="late", max_delay=most, raises=False).verdict == verdict


@pytest.mark.parametrize("most", [-1, "60", float("nan")])
def test_a_bad_max_delay(most):
    with pytest.raises(SetupError, match="max_delay cannot be"):
        lapsing(trusting).explore("o1", max_delay=most)


def sweeping(is_due, pause=lambda beat: MINUTE):
    """A service that sells a seat, and whose sweeper frees it all the same once `is_due(beat, age)`."""
    beats = []

    async def serve(order, seats, card):
        await seats.hold(order=order)
        await card.charge(order=order)
        began, freed = time.time(), False
        for beat in count(1):
            await asyncio.sleep(pause(beat))
            beats.append(beat)
            if not freed and (freed := is_due(beat, lambda: time.time() - began)):
                await seats.free(order=order)

    with SagaHarness(start=serve, graph=GRAPH) as harness:
        began = harness.now
        harness.run("o1")
        lasted, length = harness.now - began, len(beats)
        return [finding.kind for finding in harness.findings()], lasted, length


def test_a_month_of_beats_costs_a_few_dozen():
    kinds, lasted, beats = sweeping(lambda _, age: age() < 0)
    assert (kinds, lasted.days) == ([], 31)
    assert beats <= 60


@pytest.mark.parametrize("is_due", [lambda _, age: age() > 30 * DAY, lambda beat, _: beat == 90])
def test_a_sweepers_deadline_comes(is_due):
    assert "asymmetric" in sweeping(is_due)[0]


def test_a_sweeper_that_makes_up_for_missed_beats_is_not_stuck():
    def until_next_hour(beat):
        return max(1_893_456_000 + beat * HOUR - time.time(), 0)

    assert sweeping(lambda *_: False, until_next_hour)[0] == []
    assert "asymmetric" in sweeping(lambda _, age: age() > 29 * DAY, until_next_hour)[0]


def test_a_lease_that_is_renewed_on_time_does_not_lapse():
    class Leased(Seats):
        lapsed = False

        def renew(self, order):
            self.lapsed |= time.time() > self.until
            self.hold(order)

    def buy(order, seats):
        seats.hold(order)
        for _ in range(500):
            time.sleep(5 * MINUTE)
            seats.renew(order)

    assert not SagaHarness(start=buy, participants={"seats": Leased}).run("o1").participants["seats"].lapsed


def test_polling_is_stuck_unless_the_saga_polls_with_no_fault_too():
    def buy(order, seats, card):
        try:
            seats.hold(order=order)
        except Exception:
            while True:
                time.sleep(DAY)
        card.charge(order=order)

    report = SagaHarness(start=buy, graph=GRAPH).explore("o1", faults="error", targets="seats", raises=False)
    assert [finding.kind for finding in report.findings] == ["stuck"]


def test_a_service_that_never_gets_to_its_second_event_is_stuck():
    def serve(order, seats, card):
        seats.hold(order=order)
        card.charge(order=order)
        while True:
            time.sleep(DAY)

    harness = SagaHarness(start=serve, graph=GRAPH)
    assert harness.explore("o1", max_faults=0)
    assert [finding.kind for finding in harness.explore("o1", "o2", raises=False).findings] == ["stuck"]
