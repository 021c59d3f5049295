from datetime import timedelta
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, find, given, seed, settings
from hypothesis import strategies as st

from benchmarks import five_steps as sagas
from benchmarks.five_steps import GRAPH, ORDERS, Order, harness
from sagaharness import CompensationError, Fault, SagaHarness, SetupError
from sagaharness.strategies import delays, deliveries, fault_plans, single_faults
from sagaharness.strategies.durations import durations_around

QUICK = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
SOURCES = pytest.mark.parametrize("source", [GRAPH, harness(sagas.Sound)], ids=["graph", "harness"])


def sample(strategy, count=100, start=0):
    values = []

    @seed(start)
    @settings(QUICK, max_examples=count)
    @given(strategy)
    def collect(value):
        values.append(value)

    collect()
    return values


def smallest(strategy, condition):
    options = settings(QUICK, max_examples=1000, phases=[Phase.generate, Phase.shrink])
    return find(strategy, condition, settings=options, random=Random(0))


@SOURCES
@pytest.mark.parametrize("start", range(3))
def test_each_plan_is_new_its_failures_fire_and_a_sound_saga_passes(source, start):
    plans = sample(fault_plans(source, min_faults=1, faults=["error", "lost_request", "lost_reply"]), 150, start)
    assert len(set(plans)) == len(plans)
    on_undos = 0
    for plan in plans:
        with harness(sagas.Sound) as saga:
            saga.inject(*plan)
            struck = {call.fault for call in saga.run().calls}
            saga.assert_consistent()
        # An undo that stays down ends the rollback, and with it the chance of a third fault.
        assert set(plan[:2]) <= struck
        on_undos += any(fault.target.endswith(".undo") for fault in struck - {None})
    assert on_undos


@SOURCES
def test_a_failure_shrinks_and_prints_as_python(source):
    @seed(0)
    @settings(QUICK, max_examples=500, phases=[Phase.generate, Phase.shrink])
    @given(order=ORDERS, plan=fault_plans(source))
    def test(order, plan):
        saga = harness(sagas.KeepsLargeCharges)
        saga.inject(*plan)
        saga.run(order)
        saga.assert_consistent()

    with pytest.raises(CompensationError) as caught:
        test()
    (finding,) = caught.value.findings
    assert (finding.events, finding.plan) == ((Order("a", 1001),), (Fault.lost_reply("card.do"),))
    printed = caught.value.__notes__[0].partition("test(")[2]
    assert eval(f"dict({printed}", {"Order": Order, "Fault": Fault})["plan"] == finding.plan


@pytest.mark.parametrize("start", range(5))
def test_a_fault_that_plays_no_part_is_shrunk_away(start):
    def is_slow(plan):
        return any((fault.kind, fault.target) == ("slow", "courier.do") for fault in plan)

    options = settings(QUICK, max_examples=1000, phases=[Phase.generate, Phase.shrink])
    plan = find(fault_plans(GRAPH), is_slow, settings=options, random=Random(start))
    assert plan == (Fault.slow("courier.do"),)


@SOURCES
def test_bounds_and_filters(source):
    plans = sample(fault_plans(source, min_faults=1, max_faults=2, faults=["error"], targets=["card", "stock.undo"]))
    assert {len(plan) for plan in plans} == {1, 2}
    assert {(fault.kind, fault.target) for plan in plans for fault in plan} == {
        ("error", "card.do"),
        ("error", "stock.undo"),
    }


@SOURCES
def test_a_single_fault_is_never_on_an_undo(source):
    assert {fault.target for fault in sample(single_faults(source))} == set(GRAPH.by_action)


def test_a_harness_knows_its_store_and_reads():
    class Prices:
        def get(self):
            return 1

    class Store:
        def save(self):
            pass

    saga = SagaHarness(
        start=lambda prices, store: (prices.get(), store.save()), participants={"prices": Prices}, store=Store
    )
    faults = {(fault.kind, fault.target) for fault in sample(single_faults(saga))}
    assert {("error", "prices.get"), ("crash_after", "store.save")} <= faults
    assert ("lost_reply", "store.save") not in faults


@pytest.mark.parametrize("around", [(30, timedelta(minutes=1)), (harness(sagas.Timed),)], ids=["given", "found"])
def test_delays_cluster_around_timeouts(around):
    seconds = [delay.total_seconds() for delay in sample(delays(*around))]
    assert {29.999, 30, 30.001, 45, 59.999, 60, 60.001} <= set(seconds)


def test_deliveries_repeat_reorder_and_pause():
    scripts = deliveries(["a", "b"], gaps=st.just(timedelta(1)))
    assert smallest(scripts, lambda _: True) == ["a", "b"]
    assert smallest(scripts, lambda script: script[0] == "b") == ["b", "a"]
    assert smallest(scripts, lambda script: script.count("a") == 2) == ["a", "a", "b"]
    assert smallest(scripts, lambda script: timedelta(1) in script) == ["a", timedelta(1), "b"]
    assert all({"a", "b"} <= set(script) for script in sample(scripts))


def test_each_mishap_can_be_turned_off():
    assert sample(deliveries(["a", st.just("b")], duplicates=False, reorder=False, gaps=False)) == [["a", "b"]]
    dropping = deliveries(["a", "b"], duplicates=False, reorder=False, gaps=False, drops=True)
    assert set(map(tuple, sample(dropping))) == {("a", "b"), ("a",), ("b",)}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fault_plans(harness), r"Call it: fault_plans\(harness\(\)\)"),
        (lambda: fault_plans(GRAPH, min_faults=4), "the lesser first"),
        (lambda: fault_plans(GRAPH, faults=["eror"]), "Did you mean 'error'"),
        (lambda: fault_plans(GRAPH, targets=["cart.do"]), "Did you mean 'card.do'"),
        (lambda: fault_plans(harness(sagas.Sound), events=[ORDERS]), "real events"),
        (lambda: sample(fault_plans(harness(sagas.Sound), faults=["crash_after"])), "No fault can be drawn"),
        (lambda: delays(-1), "A timeout cannot be"),
        (lambda: deliveries([]), "one event or more"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises(SetupError, match=words):
        make()


def test_a_harness_with_no_events_lends_its_graph_and_says_so():
    eventless = SagaHarness(start=lambda order: None, graph=GRAPH)
    with pytest.warns(UserWarning, match=r"drawn from its graph. Pass events="):
        plans = fault_plans(eventless)
    assert sample(plans, 20) == sample(fault_plans(GRAPH), 20)


def test_kinds_that_are_no_list_are_refused():
    with pytest.raises(SetupError, match="lost_reply"):
        sample(fault_plans(GRAPH, faults=5))


def test_whole_seconds_as_timeouts_give_durations_that_a_fault_can_hold():
    assert {type(seconds) for seconds in durations_around([7, 11])} == {float}
