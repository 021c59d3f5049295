"""Bugs that need one count of tries, or one moment on the clock."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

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


@pytest.mark.parametrize("changes", ["its arguments", "its line"])
def test_the_try_at_which_the_saga_changes_course_may_work(changes):
    def place(order, stock, pay):
        stock.do(order)
        for attempt in range(10):
            with suppress(TimeoutError):
                if attempt == 3 and changes == "its line":
                    pay.do(order)
                else:
                    pay.do(order, key="spare" if attempt == 3 else None)
                if attempt != 3:
                    return None
                break
        return stock.undo(order)

    assert plans(shop(place), "lost_request", targets="pay") == [(Fault.lost_request("pay.do", times=3),)]


@pytest.mark.parametrize(("kind", "after"), [("error", 31), ("lost_reply", 61)])
def test_a_failure_may_take_time(kind, after):
    def place(order, stock, pay):
        stock.do(order)
        deadline = time.time() + 30
        try:
            pay.do(order)
        except (Refused, TimeoutError):
            if time.time() < deadline:
                pay.undo(order)
                stock.undo(order)

    graph = CompensationGraph(Step("stock.do", undo="stock.undo"), Step("pay.do", undo="pay.undo", fails_with=Refused))
    harness = SagaHarness(start=place, graph=graph, events=["o1"])
    assert plans(harness, kind, targets="pay.do")[0] == (Fault(kind, "pay.do", after=float(after)),)
    assert not plans(harness, kind, targets="pay.do", max_delay=20)


def test_a_process_may_be_down_for_long_in_a_rollback():
    class Checkout:
        def __init__(self, stock, pay, store):
            self.stock, self.pay, self.store = stock, pay, store

        def place(self, order):
            self.stock.do(order=order)
            try:
                self.pay.do(order=order)
            except Refused:
                self.store[order] = time.time()
                self.recover()

        def recover(self):
            for order in [order for order, at in self.store.items() if time.time() - at < HOUR]:
                self.pay.undo(order=order)
                self.stock.undo(order=order)

    graph = CompensationGraph(Step("stock.do", undo="stock.undo"), Step("pay.do", undo="pay.undo", fails_with=Refused))
    options = {
        "graph": graph,
        "participants": dict.fromkeys(["stock", "pay"], Participant(Service, state=lambda fake: fake.live)),
    }
    harness = SagaHarness(Checkout, start="place", recover="recover", store=dict, events=["o1"], **options)
    found = plans(harness, ["error", "crash_after"], targets=["pay.do", "pay.undo"])
    assert (Fault.error("pay.do"), Fault.crash_after("pay.undo", after=HOUR + 1)) in found


def test_a_reply_may_come_just_before_a_later_event():
    class Booking:
        state = "new"

        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            match self.state, event:
                case "new", "Placed":
                    self.state = "holding"
                    return "Hold"
                case "holding", "Held":
                    self.state = "settling"
                    self.bus.schedule(MINUTE, "Settled")
                case "settling", "Settled":
                    self.state = "done"
                    return "Charge"
                case "holding" | "settling", "Cancel":
                    was, self.state = self.state, "cancelled"
                    return "Free" if was == "holding" else None
            return None

    graph = CompensationGraph(Step("Hold", undo="Free", returns="Held", fails_with=[]), Step("Charge", kind="pivot"))
    harness = SagaHarness(Booking, graph=graph, events=["Placed", timedelta(minutes=5), "Cancel"])
    assert (Fault.slow("Hold", after=299.999),) in plans(harness, "slow", max_faults=1)


class Seats(Service):
    def confirm(self, order):
        if time.time() - self.at > 15 * MINUTE:
            self.live.clear()
            return "expired"
        self.live[order] = "sold"
        return "ok"


@pytest.mark.parametrize("refunds", [True, False])
def test_a_refusal_that_drops_an_expired_hold_is_no_effect(refunds):
    def place(order, seats, pay):
        seats.do(order)
        pay.do(order)
        if seats.confirm(order) != "ok":
            if refunds:
                pay.undo(order)
            seats.undo(order)

    steps = [Step(f"{name}.do", undo=f"{name}.undo") for name in ("seats", "pay")]
    graph = CompensationGraph(*steps, Step("seats.confirm", kind="pivot", fails_with="expired"))
    fakes = dict.fromkeys(["seats", "pay"], Participant(Seats, state=lambda fake: fake.live))
    report = SagaHarness(start=place, graph=graph, participants=fakes).explore("o1", faults="slow", raises=False)
    assert {(each.kind, each.step) for each in report.findings} == (set() if refunds else {("incomplete", "pay.do")})
    assert "held until all else" not in str(report)


def test_a_pass_says_that_no_copy_of_a_call_came_late():
    report = shop(lambda order, stock, pay: (stock.do(order), pay.do(order))).explore(faults="duplicate")
    assert "second copies of a call that arrive at once" in report.bounds
