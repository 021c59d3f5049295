"""What a comparison of values alone would miss in a race, and what it must not blame."""

import subprocess
import sys
import time
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step, together

ORDERS = together({"id": "x", "to": "Elm Street", "count": 2}, {"id": "y", "to": "Oak Road", "count": 3})
GRAPH = CompensationGraph(Step("till.put", kind="pivot", key="ref"), Step("van.put", kind="retriable", key="ref"))


class Book:
    def __init__(self):
        self.rows, self.last = {}, 0

    def put(self, ref, value=None):
        self.rows.setdefault(ref, value)

    def next(self):
        self.last += 1
        return self.last

    def peek(self):
        return len(self.rows) + 100


def shop(factory=None, *, has_state=True, graph=GRAPH, **options):
    book = Participant(Book, state=(lambda book: book.rows) if has_state else None)
    options = {"start": "place", "events": [ORDERS], "replicas": 1, **options}
    return SagaHarness(factory, graph=graph, participants={"till": book, "van": book}, **options)


def passing_on(value_of, *, is_shared):
    class Shop:
        def __init__(self, till, van):
            self.till, self.van, self.queue = till, van, []

        def place(self, order):
            queue = self.queue if is_shared else []
            queue.append(value_of(order, self.till))
            self.till.put(ref=order["id"])
            self.van.put(ref=order["id"], value=queue.pop(0))

    return Shop


VALUES = {
    "from the event": (lambda order, till: order["to"], "failed"),
    "worked out": (lambda order, till: order["count"] * 15, "inconclusive"),
    "handed out": (lambda order, till: till.next(), "inconclusive"),
}


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize("source", VALUES)
def test_instances_that_swap_their_values_do_not_pass(source, has_state):
    value_of, verdict = VALUES[source]
    swapped = shop(passing_on(value_of, is_shared=True), has_state=has_state).explore(max_faults=0, raises=False)
    assert swapped.verdict == verdict
    assert [(each.kind, each.step) for each in swapped.findings] == [("race", "van.put")] * (verdict == "failed")
    assert shop(passing_on(value_of, is_shared=False), has_state=has_state).explore(max_faults=0)


@pytest.mark.parametrize("has_state", [True, False])
def test_random_values_go_to_whichever_instance_asks_first(has_state):
    assert shop(passing_on(lambda *_: str(uuid.uuid4()), is_shared=False), has_state=has_state).explore(max_faults=0)


def numbering(order, till, van):
    number = van.peek()
    till.put(ref=order["id"])
    van.put(ref=order["id"], value=number)


def test_with_no_state_a_number_that_two_instances_read_is_asked_about():
    report = shop(start=numbering, has_state=False).explore(max_faults=0, raises=False)
    assert [each.step for each in report.questions] == ["van.put"]


def test_a_plan_that_shows_a_race_asks_nothing_about_its_amounts():
    report = shop(start=numbering).explore(max_faults=0, raises=False)
    assert ([each.kind for each in report.findings], report.questions) == (["race"], [])


def test_a_race_that_was_stepped_by_hand_replays_from_its_plan():
    with shop(start=numbering) as harness:
        harness.advance(ORDERS)
        harness.run()
        [found] = harness.findings()
    with shop(start=numbering) as harness:
        harness.inject(*found.plan)
        harness.run()
        assert [each.identity for each in harness.findings()] == [found.identity]


def insist(call, **arguments):
    while True:
        with suppress(TimeoutError):
            return call(**arguments)
        time.sleep(1)


class Dockets:
    count = 0

    def __init__(self, till, van):
        self.till, self.van = till, van

    def place(self, order):
        self.count += 1
        insist(self.till.put, ref=order["id"], value=self.count)
        self.van.put(ref=order["id"])


def invoicing(order, till, van):
    till.put(ref=order["id"], value=f"INV-{insist(till.next):05d}")
    van.put(ref=order["id"])


@pytest.mark.parametrize(
    ("saga", "plan"),
    [
        ({"factory": Dockets}, [Fault.lost_request("till.put", times=25), Fault.error("till.put", occurrence=27)]),
        ({"start": invoicing}, [Fault.lost_reply("till.next", times=25, lasting=timedelta(days=31))]),
    ],
)
def test_an_outage_that_two_instances_share_is_no_race(saga, plan):
    with shop(**saga) as harness:
        harness.inject(*plan)
        harness.run()
        assert harness.findings() == []


def test_a_count_that_the_saga_keeps_for_all_may_go_in_either_order():
    assert shop(Dockets).explore(max_faults=0)


def test_each_instance_is_given_its_own_result():
    def place(order, till, van):
        till.put(ref=order["id"])
        van.put(ref=order["id"])
        return order["count"]

    report = shop(start=place, succeeded=lambda run: run.result == 3).explore(max_faults=0, raises=False)
    assert "Instance x returned 2. Instance y returned 3." in str(report)


def test_a_pass_says_that_it_did_not_compare_the_store():
    report = shop(passing_on(lambda *_: None, is_shared=False), store=dict).explore(max_faults=0)
    assert "no race that shows only in the store, which an invariant could check" in report.bounds


def test_a_harness_that_is_left_open_ends_quietly():
    script = f"from {__name__} import *\nimport hypothesis.stateful\nh = shop(start=numbering)\nh.run()\nsys.kept = h"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""


class Undoing:
    def __init__(self, stock, pay):
        self.stock, self.pay = stock, pay

    def place(self, order):
        kept = self.memory()
        kept[:] = [order]
        self.stock.hold(order=order)
        try:
            self.pay.charge(order=order)
        except KeyError:
            for each in kept:
                self.stock.free(order=each)
        kept.clear()


SHARED = []


class OnTheObject(Undoing):
    def memory(self):
        return vars(self).setdefault("kept", [])


class InAGlobal(Undoing):
    def memory(self):
        return SHARED


@pytest.mark.parametrize(("saga", "replicas"), [(OnTheObject, 1), (InAGlobal, None)])
def test_orders_that_stubs_cannot_tell_apart_are_run_where_instances_share_memory(saga, replicas):
    charge = Step("pay.charge", kind="pivot", fails_with=KeyError)
    graph = CompensationGraph(Step("stock.hold", undo="stock.free"), charge)
    harness = SagaHarness(saga, start="place", graph=graph, replicas=replicas, events=[together("o1", "o2")])
    report = harness.explore(faults="error", targets="pay", raises=False)
    assert [fault.kind for fault in report.findings[0].plan] == ["error", "pause"]
