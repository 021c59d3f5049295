"""The strategies reach what `explore` does with time: long outages, expiries and late copies."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.stateful import run_state_machine_as_test

from sagaharness import CompensationError, CompensationGraph, Fault, SagaHarness, Step
from sagaharness.strategies import SagaMachine, fault_plans
from tests.judging.kit import Refused, watched

GRAPH = CompensationGraph(
    Step("stock.do", undo="stock.undo", key="key", fails_with=Refused),
    Step("card.do", kind="pivot", key="key", fails_with=Refused),
)
QUICK = settings(
    database=None, deadline=None, derandomize=True, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def insist(call, *args, tries=10**6, **options):
    for _ in range(tries):
        try:
            return call(*args, **options)
        except Refused:
            raise
        except Exception:
            time.sleep(60)


def shop(start, **options):
    participants = {"stock": watched(), "card": watched()}
    return SagaHarness(start=start, graph=GRAPH, participants=participants, events=["o1"], **options)


def drops_the_undo_after_an_hour(order, stock, card):
    try:
        insist(stock.do, order, key=order)
        insist(card.do, order, key=order)
    except Refused:
        insist(stock.undo, order, tries=60)


def drops_a_stale_order(order, stock, card):
    try:
        while True:
            sent = time.time()
            with suppress(TimeoutError):
                stock.do(order, key=order)
                break
        if time.time() - sent < 900:
            insist(card.do, order, key=order)
    except Refused:
        insist(stock.undo, order)


def under_every_drawn_plan(make, source, **options):
    @settings(QUICK, max_examples=1000)
    @given(fault_plans(source, **options))
    def test(plan):
        with make() as harness:
            harness.inject(*plan)
            harness.run()
            harness.assert_consistent()

    test()


@pytest.mark.parametrize("source", [GRAPH, shop(drops_the_undo_after_an_hour)], ids=["graph", "harness"])
def test_an_outage_outlasts_a_budget(source):
    with pytest.raises(CompensationError, match="times=1001"):
        under_every_drawn_plan(lambda: shop(drops_the_undo_after_an_hour), source, faults=["error"], max_faults=2)


def test_a_drawn_delay_fires_though_the_clock_is_first_read_after_it():
    def start(order, stock, card):
        stock.do(order, key=order)
        if time.localtime().tm_mday == 1:
            card.do(order, key=order)

    harness = shop(start)
    harness.inject(replace(Fault.slow("stock.do", after=timedelta(days=2)), drawn=True))
    harness.run()
    assert [finding.kind for finding in harness.findings()] == ["incomplete"]


@pytest.mark.parametrize("of_harness", [False, True])
def test_drawn_delays_keep_to_max_delay(of_harness):
    def draw(**bound):
        source = shop(drops_a_stale_order, **bound) if of_harness else GRAPH
        under_every_drawn_plan(lambda: shop(drops_a_stale_order, **bound), source, faults=["slow"], max_faults=1)

    draw(max_delay=60)
    with pytest.raises(CompensationError):
        draw()


def test_a_machine_leaves_no_call_unanswered_past_max_delay():
    def run(**bound):
        class Machine(SagaMachine):
            max_faults = 0

            def make_harness(self):
                return shop(drops_a_stale_order, **bound)

        run_state_machine_as_test(Machine, settings=settings(QUICK, max_examples=60, stateful_step_count=8))

    run(max_delay=60)
    with pytest.raises(CompensationError):
        run()


class Forgetful:
    def __init__(self, card):
        self.card, self.seen = card, {}

    def handle(self, order):
        if time.time() - self.seen.get(order, 0) > timedelta(days=3).total_seconds():
            self.seen[order] = time.time()
            self.card.do(order)


def forgetful(**options):
    graph = CompensationGraph(Step("card.do", kind="pivot"))
    return SagaHarness(Forgetful, graph=graph, participants={"card": watched()}, events=["o1"], **options)


def test_a_copy_comes_after_the_saga_has_forgotten_the_event():
    report = forgetful().fuzz(faults=["duplicate"], seed=0, examples=20, raises=False)
    assert [finding.kind for finding in report.findings] == ["not_idempotent"]
    with pytest.raises(CompensationError, match="not_idempotent"):
        under_every_drawn_plan(forgetful, forgetful(), faults=["duplicate"])


def test_assert_idempotent_sends_that_copy_too():
    bounded, unbounded = forgetful(max_delay=timedelta(days=1)), forgetful()
    bounded.run()
    bounded.assert_idempotent()
    unbounded.run()
    with pytest.raises(CompensationError, match="not_idempotent"):
        unbounded.assert_idempotent()
