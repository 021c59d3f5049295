"""A pass names what its search took for granted, and only where that applies."""

import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from transitions import Machine

from sagaharness import CompensationGraph, Participant, SagaHarness, Step, together
from sagaharness.programs import Program

CHARGE = Step("card.charge", kind="pivot", fails_with=ValueError)
ALWAYS = ["up to 1 fault in a run", "one instance at a time", "no crash, since there is no store= or recover="]


class Card(list):
    def charge(self, order):
        self[:] = [order]

    def limit(self):
        return 100

    @contextmanager
    def session(self):
        yield


def bounds(start, *steps, escalation=TimeoutError, state=list, **options):
    graph = CompensationGraph(*steps, CHARGE, escalation=escalation)
    harness = SagaHarness(start=start, graph=graph, participants={"card": Participant(Card, state=state)}, **options)
    return [bound for bound in harness.explore("o1", max_faults=1).bounds if bound not in ALWAYS]


def pay(order, card):
    card.charge(order)


def in_a_pool(order, card):
    ThreadPoolExecutor().submit(card.charge, order).result()


def with_a_handler(order, card):
    signal.signal(signal.SIGTERM, print)
    card.charge(order)


def in_a_block(order, card):
    with card.session():
        card.charge(order)


def for_ever(order, card):
    while True:
        with suppress(TimeoutError):
            return card.charge(order)
        time.sleep(1)


def with_a_heartbeat(order, card):
    def beat():
        threading.Timer(60, beat).start()

    beat()
    card.charge(order)


def test_a_plain_saga_has_three():
    harness = SagaHarness(
        start=pay,
        graph=CompensationGraph(CHARGE, escalation=TimeoutError),
        participants={"card": Participant(Card, state=list)},
    )
    assert harness.explore("o1", max_faults=1).bounds == ALWAYS


@pytest.mark.parametrize(
    ("start", "bound"),
    [
        (in_a_pool, "threads that give way only at a call or a wait"),
        (with_a_handler, "no signal, though the saga sets a handler"),
        (in_a_block, "no failure of a with block or a rollback on card"),
        (for_ever, "outages of up to 1,000 tries or 30 days"),
        (with_a_heartbeat, "timers that act within 31 days of the last step"),
    ],
)
def test_what_a_run_took_for_granted(start, bound):
    assert bound in bounds(start)


def test_a_step_that_no_run_reached():
    def never_coupon(order, card, coupon):
        card.charge(order)

    assert bounds(never_coupon, Step("coupon.use", undo="coupon.restore", optional=True)) == [
        "runs that never reach coupon.use"
    ]


def test_the_escalation():
    def escalating(order, card, desk):
        try:
            card.charge(order)
        except TimeoutError:
            desk.ticket(order)

    assert bounds(escalating, escalation="desk.ticket") == ["no failure of desk.ticket"]


def test_calls_with_no_state():
    def reading(order, card):
        card.limit()
        card.charge(order)

    assert bounds(reading) == []
    assert bounds(reading, state=None) == [
        "no late or duplicate call where there is no state (card.charge)",
        "no effect of a call outside the graph (card.limit)",
    ]


def test_commands_that_cannot_fail_are_listed_in_short():
    graph = CompensationGraph(*(Step(name, kind="best_effort") for name in "ABCD"), Step("E", kind="pivot"))
    harness = SagaHarness(start=lambda event, bus: [bus.publish(name) for name in "ABCDE"], graph=graph)
    report = harness.explore("go", max_faults=1, raises=False)
    assert "no refusal of A, B or 3 more" in report.bounds
    assert "no loss of a command that has no reply (A, B or 3 more)" in report.bounds


def test_fuzzing_says_that_it_drew_its_plans():
    harness = SagaHarness(start=pay, graph=CompensationGraph(CHARGE, escalation=TimeoutError))
    assert harness.fuzz("o1", examples=5).bounds[0] == "the plans that were drawn"


def test_a_store_and_a_handler():
    class Log:
        def note(self):
            pass

    def handle(order, store, card):
        store.note()
        card.charge(order)

    cast, graph = {"card": Participant(Card, state=list)}, CompensationGraph(CHARGE, escalation=ValueError)
    report = SagaHarness(handle=handle, store=Log, graph=graph, participants=cast).explore("o1", max_faults=1)
    assert "store calls that write nothing when they fail" in report.bounds
    assert "redelivery of an event after a failure or a crash" in report.bounds


def test_a_race():
    harness = SagaHarness(start=pay, graph=CompensationGraph(CHARGE, escalation=TimeoutError))
    found = harness.explore(together("o1", "o2")).bounds
    assert "up to 2 pauses beside 1 fault, never between two lines of code" in found
    assert "one instance at a time" not in found


def test_a_program():
    harness = SagaHarness(
        start=lambda order: subprocess.run(["card", "charge", order], check=True),
        graph=CompensationGraph(Step("card.charge", kind="pivot")),
        participants={"card": Participant(Card, seam=Program())},
    )
    assert "programs whose output comes all at once" in harness.explore("o1", faults="error").bounds


def test_the_check_of_a_machine():
    moves = [["placed", "new", "paying"], ["paid", "paying", "done"], ["declined", "paying", "failed"]]
    machine = Machine(states=["new", "paying", "done", "failed"], initial="new", transitions=moves)
    graph = CompensationGraph(Step("Pay", kind="pivot", returns="paid", fails_with="declined", machine_state="paying"))
    assert "The pass holds for the machine's chart alone" in str(graph.check(machine))
    assert not graph.check().bounds


def test_a_keyed_retry_that_is_never_refused_is_a_bound_and_many_bounds_get_a_line_each():
    def start(order, post):
        while True:
            with suppress(TimeoutError):
                return post.send(order=order)

    graph = CompensationGraph(Step("post.send", kind="pivot", key="order", fails_with=LookupError))
    text = str(SagaHarness(start=start, graph=graph).explore("o1"))
    assert "The pass holds for:\n    - up to 2 faults in a run\n" in text
    assert "\n    - no refusal of a keyed or idempotent repeat whose first try has worked or is on its way\n" in text
