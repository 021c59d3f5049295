"""A run that commits with other values than the run with no fault, such as a second address or date."""

from functools import partial
from uuid import uuid4

import pytest

from sagaharness import CompensationGraph, Participant, SagaHarness, Step
from tests.judging.kit import saga, tried, watched
from tests.judging.test_amounts import asked


class Post:
    def __init__(self):
        self.parcels = {}

    def send(self, order, to):
        self.parcels[order] = to

    def recall(self, order):
        self.parcels.pop(order, None)

    def nearest_locker(self):
        return "Locker 9"


PARCEL = {"id": "o1", "home": "1 Elm Row", "work": "2 Mill Lane"}
LOST = {"faults": "lost_request", "max_faults": 1, "raises": False}
PARCELS = Participant(Post, state=lambda post: post.parcels)


def redirecting(second, post, **options):
    def start(order, post):
        tried(partial(post.send, order["id"], order["home"]), 1) or post.send(order["id"], second(order, post))

    return saga(start, Step("post.send", "post.recall", **options), event=PARCEL, post=post)


@pytest.mark.parametrize("post", [PARCELS, Post], ids=["state", "calls"])
@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (lambda order, post: "Head office", "inconclusive"),
        (lambda order, post: None, "inconclusive"),
        (lambda order, post: order["home"], "passed"),
        (lambda order, post: order["work"], "passed"),
        (lambda order, post: post.nearest_locker(), "passed"),
    ],
    ids=["its own", "none", "the same", "the event's other", "a reply's"],
)
def test_a_retry_that_drops_what_the_event_asked_for_is_a_question(post, second, verdict):
    assert redirecting(second, post).explore(**LOST).verdict == verdict
    assert redirecting(second, post, varies=True).explore(**LOST).verdict == "passed"


def test_a_refusal_is_reason_enough_for_a_choice_of_the_sagas_own():
    assert asked(redirecting(lambda order, post: "Head office", PARCELS)) == ("passed", "")
    busy = redirecting(lambda order, post: "Head office", PARCELS, unavailable_with=ConnectionError)
    assert asked(busy)[0] == "inconclusive"


def test_a_state_that_leaves_out_what_was_dropped_decides():
    orders = Participant(Post, state=lambda post: set(post.parcels))
    assert redirecting(lambda order, post: "Head office", orders).explore(**LOST).verdict == "passed"


class Log:
    def __init__(self):
        self.rows = {}

    def put(self, name, value):
        self.rows[name] = value

    def get(self, name):
        return self.rows.get(name)


@pytest.mark.parametrize(("field", "verdict"), [("home", "passed"), ("work", "inconclusive")])
def test_a_recovery_has_no_reason_for_another_of_the_events_values(field, verdict):
    def start(order, post, store):
        store.put("order", order)
        post.send(order["id"], order["home"])
        store.put("order", None)

    def recover(post, store):
        if order := store.get("order"):
            post.recall(order["id"])
            post.send(order["id"], order[field])

    graph = CompensationGraph(Step("post.send", "post.recall"))
    harness = SagaHarness(start=start, recover=recover, store=Log, graph=graph, participants={"post": PARCELS})
    assert harness.explore(PARCEL, faults=["crash_before"], max_faults=1, raises=False).verdict == verdict


@pytest.mark.parametrize("fakes", [{}, {"a": watched(), "b": watched()}], ids=["calls", "state"])
@pytest.mark.parametrize(
    ("second", "ignore", "verdict"),
    [
        (lambda case, day: day, None, "passed"),
        (lambda case, day: case["day"], None, "inconclusive"),
        (lambda case, day: case["day"], ["item"], "passed"),
        (lambda case, day: tuple(case.values()), None, "passed"),
    ],
    ids=["follows", "stays", "need not agree", "has both"],
)
def test_the_other_steps_must_follow_a_second_choice(fakes, second, ignore, verdict):
    def start(case, a, b):
        day = next(day for day in case.values() if tried(partial(a.do, item=day), 1))
        tried(partial(b.do, item=second(case, day)), 1) or a.undo(item=day)

    steps = Step("a.do", "a.undo"), Step("b.do", kind="pivot", ignore=ignore)
    assert asked(saga(start, *steps, event={"day": "mon", "backup": "tue"}, **fakes))[0] == verdict


@pytest.mark.parametrize("second", [lambda: "west", uuid4], ids=["a constant", "drawn"])
@pytest.mark.parametrize(("follows", "verdict"), [(True, "passed"), (False, "inconclusive")])
def test_a_second_choice_need_not_come_from_the_event(second, follows, verdict):
    def start(order, a, b):
        if not tried(partial(a.do, order=order, zone=(zone := "east")), 1):
            a.do(order=order, zone=(zone := second()))
        b.do(order=order, zone=zone if follows else "east")

    assert asked(saga(start, Step("a.do", "a.undo"), Step("b.do", kind="pivot", fails_with=[])))[0] == verdict


@pytest.mark.parametrize(("pick", "verdict"), [(-1, "passed"), (0, "inconclusive"), (slice(None), "passed")])
def test_a_later_step_must_not_be_given_the_id_of_an_undone_try(pick, verdict):
    def start(order, a, b, c):
        labels = []
        for carrier in "xy":
            labels.append(a.do(carrier=carrier))
            if tried(partial(b.do, carrier=carrier), 1):
                return c.do(label=labels[pick])
            a.undo(carrier=carrier)

    label = Step("a.do", "a.undo", returns=lambda call: f"label {call.occurrence}")
    steps = label, Step("b.do", kind="pivot"), Step("c.do", kind="retriable", fails_with=[])
    assert asked(saga(start, *steps))[0] == verdict
