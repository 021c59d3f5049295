"""Ways in which workflow libraries drive a saga."""

import asyncio
import time
from contextlib import suppress

import pytest

from sagaharness import CompensationGraph, Fault, SagaHarness, Step
from tests.judging.kit import kinds_under

PAY = CompensationGraph(Step("payments.charge", kind="pivot"), escalation=TimeoutError)
SHIP = CompensationGraph(Step("payments.charge", undo="payments.refund"), Step("shipping.book", kind="pivot"))


@pytest.mark.parametrize("made_before", [False, True])
def test_a_loop_kept_in_a_global(made_before):
    loops = [asyncio.new_event_loop()] if made_before else []

    def run_sync(coroutine):
        loops.extend([] if loops else [asyncio.new_event_loop()])
        return loops[0].run_until_complete(coroutine)

    async def pay(order_id, payments):
        await asyncio.sleep(3600)
        await payments.charge(order_id)

    harness = SagaHarness(start=lambda order_id, payments: run_sync(pay(order_id, payments)), graph=PAY)
    assert harness.explore("o1").verdict == "passed"
    assert run_sync(asyncio.sleep(0, "outside")) == "outside"
    loops[0].close()


def test_a_task_whose_error_start_raises_did_not_die_unseen():
    async def start(order_id, payments):
        async def work():
            try:
                done.set_result(await payments.charge(order_id))
            except Exception as error:
                done.set_exception(error)
                raise

        done = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(work())
        return await done, task

    assert SagaHarness(start=start, graph=PAY).explore("o1", faults=["error"]).verdict == "passed"


class ResumesForward:
    """Logs its steps but not its rollback, so after a crash it goes forward again."""

    def __init__(self, payments, shipping, store):
        self.payments, self.shipping, self.store = payments, shipping, store

    def run(self, order_id):
        if "charged" not in self.store:
            self.payments.charge(order_id=order_id)
            self.store["charged"] = True
        for _ in range(3):
            with suppress(Exception):
                return self.shipping.book(order_id=order_id)
        return self.payments.refund(order_id=order_id)


def test_an_outage_that_is_over_after_the_restart():
    harness = SagaHarness(ResumesForward, graph=SHIP, store=dict)
    report = harness.explore(
        "o1", faults=["error", "crash_after"], targets=["shipping", "payments.refund"], raises=False
    )
    assert (Fault.error("shipping.book", times=3), Fault.crash_after("payments.refund")) in [
        finding.plan for finding in report.findings
    ]


def test_fuzz_does_not_hold_a_reply_through_a_day_of_heartbeats():
    beats = []

    async def start(order_id, payments):
        async def beat():
            while True:
                await asyncio.sleep(1)
                beats[-1] += 1

        beats.append(0)
        heart = asyncio.create_task(beat())
        try:
            await payments.charge(order_id)
        finally:
            heart.cancel()

    SagaHarness(start=start, graph=PAY).fuzz("o1", examples=40, seed=0)
    assert sum(count > 1000 for count in beats) <= 2  # A close look for each ending.
    assert sum(20 < count < 1000 for count in beats) > 2


def test_an_error_that_nobody_waited_for_is_not_shown_as_raised():
    async def start(order_id, payments, shipping):
        await payments.charge(order_id)
        await asyncio.wait_for(shipping.book(order_id), 30)

    harness = SagaHarness(start=start, graph=SHIP)
    harness.inject(Fault.error("shipping.book", after=60))
    harness.run("o1")
    assert harness.findings()[0].timeline[-1].outcome == "failed, but its caller had stopped waiting"


def test_one_slip_in_shared_code_is_printed_once():
    def start(order_id, a, b, c):
        done = []
        with suppress(Exception):
            for service in a, b, c:
                service.do(order_id)
                done.append(service)
            return
        for service in reversed(done):
            service.undo(order_id)

    graph = CompensationGraph(*(Step(f"{name}.do", undo=f"{name}.undo") for name in "abc"))
    report = SagaHarness(start=start, graph=graph).explore("o1", max_faults=1, raises=False)
    assert str(report).count("incomplete:") == 1
    assert [f'Fault.lost_reply("{name}.do")' in str(report) for name in "abc"] == [True] * 3


def test_the_finalizer_of_a_stranger_does_not_run_on_the_sagas_clock():
    class Stranger:
        def __del__(self):
            time.sleep(0.001)

    def start(order_id, payments):
        began = time.monotonic()
        strangers.clear()
        for _ in range(200):
            garbage.append([[] for _ in range(5000)])
        return time.monotonic() - began

    garbage, strangers = [], [Stranger()]
    strangers[0].itself = strangers[0]
    assert SagaHarness(start=start, graph=PAY).run("o1").result == 0


def test_a_repeat_that_needs_no_fault_is_still_found_under_one():
    def start(order_id, payments):
        with suppress(TimeoutError):
            payments.charge(order_id=order_id)
        payments.charge(order_id=order_id)

    harness = SagaHarness(start=start, graph=PAY)
    harness.inject(Fault.lost_reply("payments.charge"))
    harness.run("o1")
    assert [finding.kind for finding in harness.findings()] == ["not_idempotent"]


def test_the_watchdog_keeps_real_time_when_sleep_is_mocked(monkeypatch):
    def start(order_id, payments):
        until = time.perf_counter() + 0.3
        while time.perf_counter() < until:
            pass
        payments.charge(order_id)

    harness = SagaHarness(start=start, graph=PAY)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert harness.run("o1").committed


@pytest.mark.parametrize(("recorded", "kinds"), [("confirmed", []), ("cancelled", ["misreported"])])
def test_what_recovery_records_is_held_against_the_steps(recorded, kinds):
    def place(order, post, store, status="confirmed"):
        post.send(order)
        store.update({order: status})

    harness = SagaHarness(
        start=place,
        recover=lambda post, store: place("o1", post, store, recorded),
        store=dict,
        graph=CompensationGraph(Step("post.send", kind="pivot", idempotent=True)),
        succeeded=lambda run: run.participants["store"].get("o1") == "confirmed",
        events=["o1"],
    )
    assert kinds_under(harness, Fault.crash_after("post.send")) == kinds
