"""Bugs that need one count of tries, or one moment on the clock."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step

MINUTE, HOUR, DAY = 60, 3600, 86_400


class Refused(Exception):
    pass


class Service:
    def __init__(self):
        self.live, self.at = {}, None

    def do(self, order, key=None):
        self.live[key or order], self.at = 1, time.time()

    def undo(self, order):
        self.live.clear()


class Slow(Service):
    async def do(self, order, key=None):
        super().do(order, key)


def shop(start, *, fake=Service, key=None, **options):
    pay = Step("pay.do", kind="pivot", fails_with=[], key=key, idempotent=not key)
    graph = CompensationGraph(Step("stock.do", undo="stock.undo", fails_with=[]), pay)
    service = Participant(fake, state=lambda service: service.live)
    return SagaHarness(
        start=start, graph=graph, participants={"stock": service, "pay": service}, events=["o1"], **options
    )


def plans(harness, faults, **options):
    return [finding.plan for finding in harness.explore(faults=faults, raises=False, **options).findings]


def paid_within(seconds):
    def paid_in_time(run):
        stock, pay = run.participants["stock"], run.participants["pay"]
        return not pay.live or pay.at - stock.at <= seconds

    return [paid_in_time]


@pytest.mark.parametrize("tries", [4, 9, 60])
def test_the_last_try_may_work(tries):
    def place(order, stock, pay):
        stock.do(order)
        for attempt in range(1, tries + 1):  # noqa: B007  # The bug is in its use after the loop.
            with suppress(TimeoutError):
                pay.do(order)
                break
        if attempt == tries:
            stock.undo(order)

    assert plans(shop(place), "lost_request", targets="pay") == [(Fault.lost_request("pay.do", times=tries - 1),)]


def test_a_backoff_may_outlast_a_hold():
    def place(order, stock, pay):
        stock.do(order)
        for minutes in 1, 2, 4, 8, 0:
            with suppress(TimeoutError):
                return pay.do(order)
            time.sleep(minutes * MINUTE)
        return stock.undo(order)

    found = plans(shop(place, invariants=paid_within(10 * MINUTE)), "lost_request", targets="pay")
    assert found == [(Fault.lost_request("pay.do", times=4),)]
    assert not plans(shop(place, invariants=paid_within(16 * MINUTE)), "lost_request", targets="pay")


def keyed(key_of, *, is_made_once):
    def place(order, stock, pay):
        stock.do(order)
        key = key_of()
        for _ in range(3):
            with suppress(TimeoutError):
                return pay.do(order, key=key if is_made_once else key_of())
        raise Refused

    return place


@pytest.mark.parametrize(("unit", "after"), [(1, 2), (MINUTE, 61), (DAY, DAY + 1)])
def test_a_key_that_holds_the_time_changes_between_two_tries(unit, after):
    def first_plan(is_made_once):
        harness = shop(keyed(lambda: int(time.time() // unit), is_made_once=is_made_once), key="key")
        report = harness.explore(faults="lost_reply", targets="pay", max_faults=1, raises=False)
        return [each.plan for each in report.findings if each.kind == "not_idempotent"], report.questions

    assert first_plan(is_made_once=False) == ([(Fault.lost_reply("pay.do", after=after),)], [])
    assert first_plan(is_made_once=True) == ([], [])


def test_a_key_that_holds_the_date_is_asked_about_behind_a_deadline():
    async def place(order, stock, pay):
        await stock.do(order)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    return await pay.do(order, key=datetime.now(UTC).date())

    harness = shop(place, fake=Slow, key="key")
    [question] = harness.explore(faults="lost_reply", targets="pay", max_faults=1, raises=False).questions
    now = datetime(2029, 12, 31, 23, 59, 59, 999_000, tzinfo=UTC)
    assert question.fix.endswith(f"now={now!r}.")
    with shop(place, fake=Slow, key="key", now=now) as harness:
        harness.inject(*question.plan)
        harness.run()
        assert [each.kind for each in harness.findings()] == ["not_idempotent"]


def test_a_delay_may_do_harm_only_within_a_window():
    def place(order, stock, pay):
        token = time.time()
        stock.do(order)
        if time.time() - token > HOUR:
            token = time.time()
        if time.time() - token < 30 * MINUTE:
            pay.do(order)

    assert plans(shop(place), "slow", max_faults=1) == [(Fault.slow("stock.do", after=30 * MINUTE + 1),)]


def test_two_delays_add_up():
    async def place(order, stock, fraud, pay):
        with suppress(TimeoutError):
            for service in stock, fraud:
                await asyncio.wait_for(service.do(order), 30)
            return await pay.do(order)
        return stock.undo(order)

    graph = CompensationGraph(Step("stock.do", undo="stock.undo"), Step("pay.do", kind="pivot"))
    options = {"graph": graph, "participants": dict.fromkeys(["stock", "fraud", "pay"], Slow), "events": ["o1"]}
    [plan] = plans(SagaHarness(start=place, invariants=paid_within(45), **options), "slow")
    assert [fault.target for fault in plan] == ["stock.do", "fraud.do"]


def test_a_copy_of_an_event_may_come_once_the_first_is_forgotten():
    class Forgetful:
        seen = 0

        def handle(self, event):
            if time.time() - self.seen > 10 * MINUTE:
                self.seen = time.time()
                return "Charge"
            return None

    harness = SagaHarness(Forgetful, graph=CompensationGraph(Step("Charge", kind="pivot")), events=["Placed"])
    assert plans(harness, "duplicate") == [(Fault.duplicate("Placed", after=601),)]
    assert not plans(harness, "duplicate", max_delay=5 * MINUTE)


class Depot:
    def __init__(self):
        self.held = 0

    def hold(self, sku, site, count):
        self.held += count

    def free(self, sku, site, count):
        self.held -= count


def test_a_sample_pairs_the_item_that_has_the_largest_number():
    def place(lines, depot, pay):
        held = []
        try:
            for sku, count in lines:
                try:
                    depot.hold(sku, "east", count)
                    held.append((sku, "east", count))
                except Refused:
                    depot.hold(sku, "west", count)
                    held.append((sku, "west", 1))
            pay.do()
        except Refused:
            for line in reversed(held):
                depot.free(*line)

    hold = Step("depot.hold", undo="depot.free", fails_with=Refused, varies=True)
    graph = CompensationGraph(hold, Step("pay.do", kind="pivot", fails_with=Refused))
    lines = [(f"s{number}", 3 if number == 30 else 1) for number in range(60)]
    depot = Participant(Depot, state=lambda depot: depot.held)
    harness = SagaHarness(start=place, graph=graph, participants={"depot": depot}, events=[lines])
    report = harness.explore(faults="error", raises=False)
    assert "pairs" in report.sampled
    assert (Fault.error("depot.hold", occurrence=31), Fault.error("pay.do")) in [each.plan for each in report.findings]
