"""`not_idempotent`: an action or an undo that takes effect twice."""

import random
import string
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import product
from uuid import uuid4

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import (
    Refused,
    Service,
    assert_broken,
    assert_sound,
    in_turn,
    kinds_under,
    saga,
    step_of,
    tried,
    watched,
)

LOST = Fault.lost_reply("a.do")
INCIDENTALS = {
    "nothing": lambda: {},
    "timestamp": lambda: {"at": datetime.now()},
    "clock": lambda: {"clock": time.monotonic()},
    "formatted time": lambda: {"label": datetime.now().strftime("%H:%M:%S")},
    "uuid": lambda: {"reference": str(uuid4())},
    "short uuid": lambda: {"reference": f"ch_{uuid4().hex[:12]}"},
    "random number": lambda: {"reference": random.randrange(10**6)},
    "random token": lambda: {"reference": "".join(random.choices(string.ascii_uppercase + string.digits, k=20))},
    "request id": lambda: {"request_id": f"r{int(time.monotonic())}"},
    "nested": lambda: {"meta": {"source": "web", "reference": random.random()}},
}


def retried(arguments, **options):
    def start(order, a):
        for _ in range(2):
            with suppress(TimeoutError):
                return a.do(order=order, **arguments())
            time.sleep(5)

    return saga(start, Step("a.do", "a.undo", **options))


@pytest.mark.parametrize("incidental", INCIDENTALS.values(), ids=INCIDENTALS)
def test_a_retry_is_a_repeat_whatever_incidental_argument_differs(incidental):
    assert kinds_under(retried(incidental), LOST) == ["not_idempotent"]
    assert kinds_under(retried(lambda: {"key": "k", **incidental()}, key="key"), LOST) == []
    assert kinds_under(retried(incidental, idempotent=True), LOST) == []


@pytest.mark.parametrize("incidental", INCIDENTALS.values(), ids=INCIDENTALS)
def test_so_is_a_second_go_after_a_crash_or_a_second_copy_of_the_event(incidental):
    class Saga:
        def __init__(self, a, store):
            self.a, self.store = a, store

        def handle(self, order):
            time.sleep(5)
            self.a.do(order=order, **incidental())
            self.store.clear()

    def make():
        return SagaHarness(Saga, graph=CompensationGraph(Step("a.do", "a.undo")), store=dict, events=["o1"])

    assert kinds_under(make(), Fault.crash_before("store.clear")) == ["not_idempotent"]
    assert kinds_under(make(), Fault.duplicate("o1")) == ["not_idempotent"]


def test_a_key_counts_only_if_each_try_shares_it():
    assert kinds_under(retried(lambda: {"key": uuid4()}, key="key"), LOST) == ["not_idempotent"]
    assert kinds_under(retried(lambda: {"key": f"try-{time.monotonic()}"}, key="key"), LOST) == ["not_idempotent"]


def test_a_fresh_key_after_a_definite_failure_is_sound():
    def start(order, a, support):
        def charge():
            try:
                a.do(order, key=uuid4())
            except Refused:
                a.do(order, key=uuid4())

        in_turn(support, (charge, partial(a.undo, order)))

    for a in watched(), Service:
        assert_sound(saga(start, Step("a.do", "a.undo", key="key", fails_with=Refused), a=a))


def test_an_action_may_be_taken_again_once_it_is_undone():
    def start(order, a):
        try:
            a.do(order=order)
        except TimeoutError:
            a.undo(order=order)
            a.do(order=order)

    assert kinds_under(saga(start, Step("a.do", "a.undo")), LOST) == []


def test_a_best_effort_action_may_not_take_effect_twice_either():
    def start(order, a, mail):
        a.do()
        try:
            mail.send(to="ann")
        except TimeoutError:
            mail.send(to="ann")

    harness = saga(start, Step("a.do", "a.undo"), Step("mail.send", kind="best_effort"))
    assert kinds_under(harness, Fault.lost_reply("mail.send")) == ["not_idempotent"]


@pytest.mark.parametrize(
    ("lines", "incidental"),
    [*product([("mug", "tea"), ("sku1", "sku2")], INCIDENTALS), *product([("mug", "mug")], ["nothing", "uuid"])],
)
def test_one_step_for_each_item_is_no_repeat(lines, incidental):
    def start(lines, a, support):
        def reserve(sku):
            with suppress(Refused):
                return a.do(sku=sku, **INCIDENTALS[incidental]())
            a.do(sku=sku, **INCIDENTALS[incidental]())

        in_turn(support, *((partial(reserve, sku), partial(a.undo, sku=sku)) for sku in lines))

    assert_sound(saga(start, Step("a.do", "a.undo", fails_with=Refused), event=list(lines)))


@pytest.mark.parametrize("name", ["instalment", "seq", "sequence", "version"])
def test_numbered_calls_are_different_items(name):
    def start(order, a, support):
        in_turn(support, *((partial(a.do, amount=10, **{name: n}), partial(a.undo, **{name: n})) for n in (1, 2, 3)))

    assert_sound(saga(start, Step("a.do", "a.undo")))


def test_another_choice_from_the_events_is_no_repeat_of_the_one_in_doubt():
    def start(hotels, a):
        try:
            a.do(hotel=hotels[0])
        except TimeoutError:
            a.do(hotel=hotels[1])

    assert kinds_under(saga(start, Step("a.do", "a.undo"), event=["h1", "h2"]), LOST) == ["incomplete"]


def test_the_same_call_twice_with_no_fault_is_a_finding():
    def start(order, a):
        a.do(order=order)
        a.do(order=order)

    assert assert_broken(saga(start, Step("a.do", "a.undo")), "not_idempotent").plan == ()


class IgnoresKeys(Service):
    def do(self, item, amount=1, key=None):
        super().do(item, amount)


class UndoesAgain(Service):
    def undo(self, item):
        self.closed.add(item)
        if item in self.held:
            self.held[item] -= 1


def two_steps(order, a, b, support):
    in_turn(support, step_of(a, key="k"), step_of(b))


def test_with_state_the_service_is_judged_too():
    def make(fake):
        a = Participant(fake, state=lambda service: sum(service.held.values()))
        return saga(two_steps, Step("a.do", "a.undo", key="key"), Step("b.do", "b.undo"), a=a)

    assert_sound(make(Service))
    assert_broken(make(IgnoresKeys), "not_idempotent", Fault.duplicate("a.do"))
    assert_broken(make(UndoesAgain), "not_idempotent")


def test_an_undo_is_not_repeated_once_seen_to_succeed_unless_a_state_shows_it_harmless():
    def start(order, a, b, support):
        def undo_twice():
            a.undo(item=order)
            a.undo(item=order)

        in_turn(support, (partial(a.do, item=order), undo_twice), step_of(b))

    steps = Step("a.do", "a.undo"), Step("b.do", "b.undo")
    assert_broken(saga(start, *steps), "not_idempotent")
    assert_sound(saga(start, *steps, a=watched()))


@pytest.mark.parametrize("name", ["reason", "leg"])
@pytest.mark.parametrize("ignored", [True, False])
def test_an_undo_that_is_sent_again_with_another_argument_is_a_repeat_or_a_question(name, ignored):
    def start(order, a, b):
        a.do(order=order)
        a.undo(order=order, **{name: "one"}), a.undo(order=order, **{name: "two"})

    step = Step("a.do", "a.undo", ignore=[name] * ignored)
    report = saga(start, step, Step("b.do", "b.undo")).explore(max_faults=0, raises=False)
    assert [finding.kind for finding in report.findings] == ["not_idempotent"] * ignored
    assert len(report.questions) == (not ignored)


@pytest.mark.parametrize(
    ("options", "verdict"), [({}, "inconclusive"), ({"ignore": ["n"]}, "failed"), ({"varies": True}, "passed")]
)
def test_a_best_effort_call_that_follows_one_in_doubt_may_be_its_repeat(options, verdict):
    def start(order, a, mail):
        a.do()
        for number in 1, 2:
            with suppress(TimeoutError):
                return mail.send(to="ann", n=number)

    harness = saga(start, Step("a.do", "a.undo"), Step("mail.send", kind="best_effort", **options))
    assert harness.explore(faults="lost_reply", targets="mail", raises=False).verdict == verdict


@pytest.mark.parametrize(("keys", "verdict"), [("kl", "passed"), ("kk", "inconclusive")])
def test_a_key_that_was_undone_may_be_spent(keys, verdict):
    def start(order, a, b):
        for key in keys:
            a.do(key=key)
            if tried(b.do, 1):
                return
            a.undo(key=key)

    harness = saga(start, Step("a.do", "a.undo", key="key"), Step("b.do", kind="pivot"))
    assert harness.explore(faults="error", max_faults=1, raises=False).verdict == verdict


@pytest.mark.parametrize(("renumbers", "verdict"), [(False, "passed"), (True, "inconclusive")])
def test_a_retry_under_the_key_of_another_item_is_a_question(renumbers, verdict):
    def start(order, a):
        for position, item in enumerate("xy"):
            while not tried(partial(a.do, item=item, key=position), 1):
                position = 0 if renumbers else position

    harness = saga(start, Step("a.do", kind="retriable", key="key"))
    assert harness.explore(faults="lost_request", max_faults=1, raises=False).verdict == verdict
