"""The plans that a search must try, and those that it must spare."""

import time
from functools import partial

import pytest

from sagaharness import CompensationGraph, Fault, SagaHarness, Step
from tests.judging.kit import saga, tried, unwind, watched
from tests.judging.probes import A, B, C, answering, command


def plans_found(harness, **options):
    report = harness.explore(raises=False, **{"max_faults": 1} | options)
    assert not report.doubts
    return [finding.plan for finding in report.findings]


def deaf_after(count, *, timers=0, pokes=0):
    """A saga that drops its reply if just so many timers or pokes came before it."""

    class Saga:
        def __init__(self, bus):
            self.bus, self.passed = bus, 0

        def handle(self, event):
            if event == "go":
                for number in range(1, timers + 1):
                    self.bus.schedule(30 * number, "tick")
                return "a"
            self.passed += event in ("tick", "poke")
            return "b" if event == "a done" and self.passed != count else None

    graph = CompensationGraph(command("a"), Step("b", kind="pivot"))
    return SagaHarness(Saga, graph=graph, events=["go", *["poke"] * pokes])


@pytest.mark.parametrize(("count", "after"), [(1, 30), (2, 60), (None, None)])
def test_a_slow_reply_is_tried_between_each_two_timers(count, after):
    plans = [(Fault.slow("a", after=after),)] if count else []
    assert plans_found(deaf_after(count, timers=3), faults=["slow"]) == plans


@pytest.mark.parametrize(("count", "after"), [(1, "poke"), (2, ("poke", 2)), (None, None)])
def test_a_late_command_is_tried_between_each_two_events(count, after):
    plans = [(Fault.late("a", after=after),)] if count else []
    assert plans_found(deaf_after(count, pokes=3), faults=["late"]) == plans


def test_a_long_row_of_timers_is_thinned():
    assert deaf_after(None, timers=100).explore(faults=["slow"], max_faults=1).runs < 50


def test_a_late_call_is_tried_only_among_the_calls_of_its_own_participant():
    def runs(asides):
        def start(order, a, b, support):
            if not tried(partial(a.do, order), 1):
                for _ in range(asides):
                    time.sleep(5)
                    b.log()
                unwind(support, partial(a.undo, order))

        steps = A, Step("b.do", kind="best_effort")
        return saga(start, *steps, a=watched()).explore(faults=["late"], max_faults=1).runs

    assert runs(3) == runs(0)


def test_a_call_that_an_outage_strikes_gets_no_second_fault():
    harness = saga(lambda order, a: tried(a.do, 3), Step("a.do", kind="pivot"))
    # No fault; the first try fails once, twice or for good; it fails once and so does the second, once or for good.
    assert harness.explore(faults=["error"]).runs == 6


def test_a_saga_that_is_wrong_with_no_fault_is_searched_no_further():
    report = saga(lambda order, a: (a.do(), a.do()), A).explore(raises=False)
    assert (report.verdict, report.runs) == ("failed", 1)


@pytest.mark.parametrize(("idempotent", "plans"), [(False, [(Fault.duplicate("go"),)]), (True, [])])
def test_one_fault_is_enough_to_duplicate_an_event(idempotent, plans):
    harness = answering({"go": "a"}, Step("a", "undo_a", idempotent=idempotent))
    assert plans_found(harness, faults=["duplicate"]) == plans


@pytest.mark.parametrize(("dedupes", "plans"), [(True, []), (False, [(Fault.duplicate("go", after=0),)])])
def test_a_second_copy_is_tried_right_behind_the_first(dedupes, plans):
    class Batch:
        def __init__(self):
            self.waiting, self.closed = [], False

        def handle(self, event):
            if event == "go":
                self.waiting = ["a"] if dedupes else [*self.waiting, "a"]
            elif not self.closed:
                self.closed = True
                return self.waiting

    harness = SagaHarness(Batch, graph=CompensationGraph(Step("a", "undo_a")), events=["go", "close"])
    assert plans_found(harness, faults=["duplicate"]) == plans


@pytest.mark.parametrize(("target", "verdict"), [("stock", "failed"), ("bank", "passed")])
def test_a_participant_as_a_target_takes_in_its_replies(target, verdict):
    class Stock:
        def reserve(self, command):
            return "reserved"

    class Bank:
        def charge(self, command):
            return "charged"

    class Saga:
        def handle(self, event):
            return {"go": "reserve", "reserved": "charge"}.get(event)

    graph = CompensationGraph(Step("reserve", "release"), Step("charge", kind="pivot"))
    harness = SagaHarness(Saga, graph=graph, participants={"stock": Stock, "bank": Bank}, events=["go"])
    assert harness.explore(faults=["duplicate"], targets=[target], max_faults=1, raises=False).verdict == verdict


def test_of_two_refusals_the_plainer_comes_first():
    def start(order, a, b, c):
        a.do()
        if tried(b.do, 3) and not tried(c.do, 1):
            b.undo()

    plans = plans_found(saga(start, A, B, C), faults=["error"])
    assert plans == [(Fault.error("c.do"),), (Fault.error("b.do", times=25),)]


@pytest.mark.parametrize(("shared", "verdict"), [(False, "passed"), (True, "inconclusive")])
def test_a_run_that_parts_from_its_parent_before_the_new_fault_raises_a_doubt(shared, verdict):
    tripped = []

    def start(order, a, b):
        breaker = tripped if shared else []
        if breaker:
            a.ping()
        if not tried(a.do, 1):
            breaker.append(True)
        elif not tried(b.do, 1):
            a.undo()

    report = saga(start, A, B).explore(faults=["error"], max_faults=1, raises=False)
    assert (report.verdict, "they part before b.do" in report.reason) == (verdict, shared)


def test_each_first_fault_of_a_long_saga_is_run_once():
    harness = saga(lambda order, a: [a.do(letter) for letter in "abcdefghijkl"], Step("a.do", kind="best_effort"))
    assert harness.explore(faults=["lost_reply"], max_faults=1).runs == 1 + 12


def test_coverage_says_why_an_event_was_not_duplicated():
    coverage = answering({"go": "a"}, command("a")).explore(faults=["error"]).coverage
    assert coverage["go"]["duplicate"] == "left out by faults="


@pytest.mark.parametrize(("undos", "kinds"), [(0, ["incomplete", "not_idempotent"]), (1, ["not_idempotent"])])
def test_a_bug_that_needs_a_pair_is_not_hidden_by_one_that_its_part_shows(undos, kinds):
    def start(order, a, b):
        troubled = not tried(a.ping, 1)
        a.do()
        if not tried(b.do, 1):
            for _ in range(2 if troubled else undos):
                tried(a.undo, 1)

    report = saga(start, A, B).explore(faults=["error"], targets=["a.ping", "b.do"], raises=False)
    assert [finding.kind for finding in report.findings] == kinds
