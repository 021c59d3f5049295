import itertools
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import five_steps as sagas
from benchmarks.five_steps import ORDER, ORDERS, Order, Service, harness
from sagaharness import CompensationError, CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step
from sagaharness.search.budget import Limits
from sagaharness.search.fuzz.fuzzer import Fuzzer
from sagaharness.strategies import deliveries

ONE_STEP = CompensationGraph(Step("stock.do", undo="stock.undo", idempotent=True), escalation="support.open_ticket")


def one_step(start, **options):
    stock = Participant(Service, state=lambda stock: sorted(stock.held))
    return SagaHarness(start=start, graph=ONE_STEP, participants={"stock": stock}, **options)


def take_back(stock, support, item):
    try:
        stock.undo(item)
    except Exception:
        support.open_ticket()


def only_finding(report):
    """The first, if the others are the same bug under other faults."""
    assert len({(finding.kind, finding.cause) for finding in report.findings}) == 1
    return report.findings[0]


def test_three_faults():
    finding = only_finding(harness(sagas.LosesTheTicketInOneCase).fuzz(seed=0, raises=False))
    undos = Fault.error("points.undo", times=25), Fault.error("stock.undo", times=25)
    assert finding.plan == (Fault.error("courier.do"), *undos)


def test_explore_does_not_reach_three_faults():
    assert harness(sagas.LosesTheTicketInOneCase).explore().verdict == "passed"


@pytest.mark.parametrize("seed", range(2))
def test_data_and_faults_shrink_together(seed):
    with pytest.raises(CompensationError) as caught:
        harness(sagas.KeepsLargeCharges).fuzz(ORDERS, seed=seed, examples=80)
    finding = only_finding(caught.value.report)
    assert (finding.events, finding.plan) == ((Order("a", 1001),), (Fault.lost_reply("card.do"),))
    for printed in "Order(id='a', total=1001)", 'harness.inject(Fault.lost_reply("card.do"))', f"seed={seed}":
        assert printed in str(caught.value)
    again = harness(sagas.KeepsLargeCharges)
    again.inject(*eval(repr(finding.plan)))
    again.run(*finding.events)
    assert [each.kind for each in again.findings()] == ["incomplete"]


def test_a_reply_between_two_timers():
    finding = only_finding(harness(sagas.DropsAnOverdueBooking).fuzz(seed=0, raises=False))
    assert finding.plan == (Fault.slow("courier.do", after=30),)


def test_a_deadline_kept_by_reading_the_clock():
    def place(item, stock, support):
        began = time.monotonic()
        try:
            stock.do(item, 1)
        except Exception:
            return take_back(stock, support, item)
        assert time.monotonic() - began <= 600

    def never_too_late(run):
        assert not isinstance(run.error, AssertionError)

    assert one_step(place, invariants=[never_too_late]).explore("a", max_delay=600).verdict == "passed"
    report = one_step(place, invariants=[never_too_late]).fuzz("a", seed=0, examples=40, raises=False)
    assert only_finding(report).plan == (Fault.slow("stock.do", after=601),)


def test_a_list_shrinks_with_the_occurrence_that_strikes_it():
    def place(items, stock, support):
        for position, item in enumerate(items):
            try:
                stock.do(item, 1)
            except Exception:
                # Only the last one is taken back.
                return take_back(stock, support, items[position])

    baskets = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=6, unique=True)
    for seed in range(3):
        finding = one_step(place).fuzz(baskets, seed=seed, examples=20, raises=False).findings[0]
        assert (finding.events, finding.plan) == ((["a", "b"],), (Fault.error("stock.do", occurrence=2),))


def test_data_that_fails_with_no_fault():
    def place(amount, stock):
        stock.do("a", amount)

    def small(run):
        assert all(call.args["amount"] < 500 for call in run.calls)

    report = one_step(place, invariants=[small]).fuzz(
        st.integers(1, 10**9), max_faults=0, examples=20, seed=1, raises=False
    )
    assert (only_finding(report).events, only_finding(report).plan) == ((500,), ())


def test_deliveries_are_spliced_into_the_events():
    def in_order(run):
        assert run.saga == ["placed", "paid"]

    saga = SagaHarness(list, handle=list.append, invariants=[in_order])
    script = deliveries(["placed", "paid"], duplicates=False, gaps=False)
    assert only_finding(saga.fuzz(script, max_faults=0, seed=0, raises=False)).events == ("paid", "placed")


@pytest.mark.parametrize("saga", [sagas.Sound, sagas.Timed])
def test_sound_twins_pass_in_silence(saga, capfd):
    report = harness(saga).fuzz(ORDERS, seed=0, examples=30)
    assert report.coverage["stock.undo"]["error"] == "tried"
    assert capfd.readouterr() == ("", "")


def test_runs_are_distinct_plans():
    def place(item, stock, support):
        try:
            stock.do(item, 1)
        except Exception:
            take_back(stock, support, item)

    saga = one_step(place, events=["a"])
    options = {"faults": ["duplicate"], "max_faults": 1}
    assert saga.fuzz(examples=450, **options).runs == saga.explore(**options).runs == 2


def test_faults_and_targets_narrow_it():
    report = harness(sagas.KeepsLargeCharges).fuzz(ORDERS, faults=["error"], targets=["card"], examples=20)
    tried = {(name, kind) for name, kinds in report.coverage.items() for kind, why in kinds.items() if why == "tried"}
    assert tried == {("card.do", "error")}


@pytest.mark.parametrize(
    ("event", "extra"),
    [("Order('a', 2000)", "import tests.fuzzing.test_fuzz;"), ("ORDERS", "")],
    ids=["plans, whatever else is imported", "data, in the same program"],
)
def test_a_seed_repeats(event, extra):
    search = f"print(harness(KeepsLargeCharges).fuzz({event}, seed=3, examples=60, max_faults=2, raises=False))"
    scripts = (f"from benchmarks.five_steps import *; {before}{search}" for before in ("", extra))
    one, other = (subprocess.check_output([sys.executable, "-c", script], text=True) for script in scripts)
    assert one == other
    assert "failed" in one


def test_results_travel_and_add_up():
    saga = harness(sagas.KeepsLargeCharges)
    fuzzer = Fuzzer(saga.recipe, [ORDERS], saga.scope(), Limits(1), 10, 0)
    one, other = (pickle.loads(pickle.dumps(fuzzer.tally_for(seed, 15))) for seed in (1, 2))
    assert fuzzer.report([one, one]).runs == one.runs < fuzzer.report([one, other]).runs
    assert only_finding(fuzzer.report([one, other])).events == (Order("a", 1001),)


@settings(max_examples=3, deadline=None, database=None)
@given(total=st.integers(1001, 2000))
def test_inside_another_hypothesis_test(total):
    orders = st.builds(Order, st.just("a"), st.integers(total, 3000))
    finding = only_finding(harness(sagas.KeepsLargeCharges).fuzz(orders, max_faults=1, examples=10, raises=False))
    assert (finding.events, finding.plan) == ((Order("a", total),), (Fault.lost_reply("card.do"),))


def test_from_several_threads():
    def search(_):
        return str(harness(sagas.KeepsLargeCharges).fuzz(ORDERS, seed=0, max_faults=1, examples=20, raises=False))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(search, range(3))) == {search(None)}


def test_a_saga_that_swallows_everything_is_still_caught():
    def place(amount, stock):
        with suppress(BaseException):
            stock.do("a", amount)
            stock.do("b", amount)

    assert one_step(place).fuzz(st.integers(1, 9), seed=0, examples=10, raises=False).verdict == "failed"


def test_state_kept_between_runs_is_inconclusive():
    counter = itertools.count()
    report = one_step(lambda item, stock: stock.do(item, next(counter))).fuzz("a", raises=False)
    assert (report.verdict, "two different runs" in report.reason) == ("inconclusive", True)


def test_a_step_never_reached_is_inconclusive():
    report = one_step(lambda amount, stock: None).fuzz(st.integers(), examples=5, raises=False)
    assert (report.verdict, "No run reached stock.do" in report.reason) == ("inconclusive", True)


@pytest.mark.parametrize("limit", [{"max_runs": 20}, {"max_seconds": 1e-6}])
def test_a_limit_is_inconclusive(limit):
    report = harness(sagas.Sound).fuzz(raises=False, **limit)
    assert report.verdict == "inconclusive"
    assert 1 <= report.runs <= 20


def test_time_may_stand_among_the_events():
    assert harness(sagas.Sound).fuzz(st.timedeltas(timedelta(0), timedelta(1)), ORDER, examples=5).verdict == "passed"


@pytest.mark.parametrize(
    ("events", "options", "words"),
    [([], {"examples": 0}, "examples cannot"), ([], {"seed": "x"}, "seed cannot"), ([st.nothing()], {}, "no value")],
)
def test_mistakes(events, options, words):
    with pytest.raises(SetupError, match=words):
        harness(sagas.Sound).fuzz(*events, **options)


def test_ctrl_c_prints_what_was_found(capsys):
    runs = itertools.count()

    def place(item, stock):
        if next(runs) == 20:
            raise KeyboardInterrupt
        stock.do(item, 1)

    with pytest.raises(KeyboardInterrupt):
        one_step(place).fuzz("a", seed=0)
    assert "cut short by Ctrl-C" in capsys.readouterr().err
