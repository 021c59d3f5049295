"""Runs that look like the run with no fault, or like a full rollback, and are neither."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step, together


def insist(call, *args):
    while True:
        with suppress(Exception):
            return call(*args)
        time.sleep(1)


class Theatre:
    def __init__(self):
        self.until, self.status, self.barred = {}, {}, set()

    def hold(self, booking):
        if booking not in self.status and booking not in self.barred:
            self.until[booking], self.status[booking] = time.time() + 600, "held"

    def release(self, booking):
        self.barred.add(booking)
        self.status.pop(booking, None)

    def confirm(self, booking):
        if self.status[booking] == "held":
            self.status[booking] = "sold" if time.time() < self.until[booking] else "lapsed"
        return self.status[booking] == "sold"

    def with_status(self, wanted):
        return {booking for booking, status in self.status.items() if status == wanted}


def theatre(fake, state):
    def buy(booking, seats):
        try:
            seats.hold(booking)
        except Exception:
            return insist(seats.release, booking)
        return insist(seats.confirm, booking)

    graph = CompensationGraph(
        Step("seats.hold", undo="seats.release"), Step("seats.confirm", kind="retriable", idempotent=True)
    )
    return SagaHarness(start=buy, graph=graph, participants={"seats": Participant(fake, state=state)}, events=["b1"])


@pytest.mark.parametrize(
    "state",
    [
        lambda fake: fake.status,
        lambda fake: (fake.with_status("held"), fake.with_status("sold")),
        lambda fake: (len(fake.with_status("held")), len(fake.with_status("sold"))),
    ],
)
def test_a_confirmation_that_only_drops_an_expired_hold_is_a_question(state):
    report = theatre(Theatre, state).explore(max_faults=1, raises=False)
    assert report.verdict == "inconclusive"
    assert [question.step for question in report.questions] == ["seats.confirm"]


@pytest.mark.parametrize("stamp", [time.time, lambda: time.strftime("%F %T"), uuid.uuid4])
def test_a_time_or_a_random_id_in_the_state_is_no_other_effect(stamp):
    class Stamping(Theatre):
        def confirm(self, booking):
            mark = stamp()
            if self.status[booking] == "held":
                self.status[booking] = ["sold", mark]

    assert theatre(Stamping, lambda fake: fake.status).explore(max_faults=1)


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (lambda is_in_time: is_in_time, "inconclusive"),
        (lambda is_in_time: "firm" if is_in_time else None, "inconclusive"),
        (lambda is_in_time: {"status": "firm" if is_in_time else "lapsed", "at": time.time()}, "inconclusive"),
        (lambda is_in_time: {"status": "firm", "at": time.time(), "id": uuid.uuid4()}, "passed"),
    ],
)
def test_with_no_state_another_answer_to_a_later_call_is_a_question(answer, verdict):
    class Answering(Theatre):
        def confirm(self, booking):
            return answer(time.time() < self.until[booking])

    assert theatre(Answering, None).explore(max_faults=1, raises=False).verdict == verdict


@dataclass
class Granted:
    number: int


@dataclass
class Denied:
    number: int


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (True, False, "inconclusive"),
        ("r1", None, "inconclusive"),
        ({"ok": True, "id": 7}, {"ok": False, "id": 8}, "inconclusive"),
        (Granted(7), Denied(7), "inconclusive"),
        ({"ok": True, "id": 7}, {"ok": True, "id": 8}, "passed"),
        (Granted(7), Granted(8), "passed"),
        ("r1", "r2", "passed"),
    ],
)
def test_with_no_state_a_second_try_may_get_another_id_but_no_other_kind_of_answer(first, second, verdict):
    class Seats:
        answer = first

        def hold(self, booking):
            return self.answer

        def release(self, booking):
            self.answer = second

    def buy(booking, seats):
        try:
            seats.hold(booking)
        except Exception:
            seats.release(booking)
            seats.hold(booking)

    graph = CompensationGraph(Step("seats.hold", undo="seats.release"))
    harness = SagaHarness(start=buy, graph=graph, participants={"seats": Seats})
    assert harness.explore("b1", faults="error", targets="seats.hold", max_faults=1, raises=False).verdict == verdict


def test_nor_is_an_id_that_the_participant_hands_out():
    class Numbering(Theatre):
        def __init__(self):
            super().__init__()
            self.numbers = count(1)

        def hold(self, booking):
            next(self.numbers)
            super().hold(booking)

        def confirm(self, booking):
            if self.status[booking] == "held":
                self.status[booking] = f"ticket-{next(self.numbers)}"
            return self.status[booking]

    with theatre(Numbering, lambda fake: fake.status) as harness:
        harness.inject(Fault.duplicate("seats.hold", after=0))
        assert harness.run().result == "ticket-3"
        harness.assert_consistent()


def catering(refund, **options):
    def order(event, billing, kitchen):
        billing.charge(order=event["id"], amount=event["gross"])
        try:
            kitchen.queue(order=event["id"])
        except Exception:
            refund(billing, event["id"])

    graph = CompensationGraph(
        Step("billing.charge", undo="billing.refund", **options), Step("kitchen.queue", kind="pivot")
    )
    event = {"id": "c1", "net": 80, "gross": 88}
    return SagaHarness(start=order, graph=graph).explore(event, faults=["error"], max_faults=1, raises=False)


@pytest.mark.parametrize(
    ("refund", "verdict"),
    [
        (lambda billing, order: billing.refund(order=order, back=80), "inconclusive"),
        (lambda billing, order: billing.refund(order, 80), "inconclusive"),
        (lambda billing, order: billing.refund(order=order, back=88), "passed"),
        (lambda billing, order: billing.refund(order=order, back=88, net=80), "passed"),
        (lambda billing, order: billing.refund(order=order, back=88 * 0.9), "inconclusive"),
        (lambda billing, order: billing.refund(order=order), "passed"),
    ],
)
def test_an_undo_with_a_new_number_in_place_of_the_actions_is_a_question(refund, verdict):
    assert catering(refund).verdict == verdict


@dataclass
class Duty:
    parcel: str
    cents: int


@dataclass
class Claim:
    parcel: str
    back: int


@pytest.mark.parametrize(
    ("paid", "claimed", "verdict"),
    [
        ([Duty("p1", 8160)], [Duty("p1", 8160)], "passed"),
        ([Duty("p1", 8160)], [Claim("p1", 8160)], "passed"),
        ([Duty("p1", 8160)], [Duty("p1", 99)], "inconclusive"),
        ([Duty("p1", 8160)], [Duty("p2", 8160)], "inconclusive"),
        ([Duty("p1", 8160)], [Claim("p1", 8000)], "inconclusive"),
        (["eu", Duty("p1", 8160)], [Duty("p1", 99)], "inconclusive"),
        ([{"parcel": "p1", "cents": 8160}], [{"parcel": "p1", "cents": 99}], "inconclusive"),
    ],
)
def test_records_that_a_stub_is_passed_by_position_are_read_by_their_fields(paid, claimed, verdict):
    def clear(event, treasury, customs):
        treasury.prepay(*paid)
        try:
            customs.file()
        except Exception:
            treasury.reclaim(*claimed)

    graph = CompensationGraph(Step("treasury.prepay", undo="treasury.reclaim"), Step("customs.file", kind="pivot"))
    report = SagaHarness(start=clear, graph=graph).explore({"net": 8000}, faults=["error"], max_faults=1, raises=False)
    assert report.verdict == verdict


@dataclass(frozen=True)
class Charge:
    order: str
    amount: int


@dataclass(frozen=True)
class Refund:
    order: str
    back: int = 0


@pytest.mark.parametrize(
    ("fields", "verdict"), [({}, "passed"), ({"back": 88}, "passed"), ({"back": 79}, "inconclusive")]
)
def test_a_field_that_the_saga_leaves_at_its_default_is_no_new_number(fields, verdict):
    def handle(event):
        return {"placed": Charge("c1", 88), "charged": "Cook", "closed": Refund("c1", **fields)}.get(event)

    steps = Step(Charge, undo=Refund, returns="charged"), Step("Cook", kind="pivot", fails_with="closed")
    harness = SagaHarness(handle=handle, graph=CompensationGraph(*steps), events=["placed"])
    assert harness.explore(faults="error", raises=False).verdict == verdict


def test_ignore_answers_that_question():
    assert catering(lambda billing, order: billing.refund(order=order, net=80), ignore=["net"])


def test_a_pass_says_that_nothing_checks_the_total_of_a_step_that_varies():
    report = catering(lambda billing, order: billing.refund(order=order), varies=True)
    assert "With varies=True and no invariant, the total is not verified for billing.charge." in report.notes


@pytest.mark.parametrize(("form", "kinds"), [("unavailable", []), (None, ["incomplete"])])
def test_escalating_is_excused_after_a_step_was_unavailable_but_not_after_its_refusal(form, kinds):
    def top_up(order, wallet, carrier, desk):
        wallet.lock(order=order)
        try:
            carrier.send(order=order)
        except Exception:
            desk.flag(order=order)

    pivot = Step("carrier.send", kind="pivot", fails_with=ValueError, unavailable_with=ConnectionError)
    graph = CompensationGraph(Step("wallet.lock", undo="wallet.unlock"), pivot, escalation="desk.flag")
    with SagaHarness(start=top_up, graph=graph) as harness:
        harness.inject(Fault.error("carrier.send", form=form))
        harness.run("t1")
        assert [finding.kind for finding in harness.findings()] == kinds


def test_an_undo_that_writes_a_zero_is_not_blamed_for_what_another_instance_escalated():
    class Cores(dict):
        def boot(self, project):
            self.setdefault(project, 4)

        def destroy(self, project):
            self[project] = 0

    def create(project, cores, quota, desk):
        try:
            cores.boot(project)
        except Exception:
            return cores.destroy(project)
        try:
            quota.record(project)
        except Exception:
            desk.page(project)

    steps = Step("cores.boot", undo="cores.destroy"), Step("quota.record", kind="retriable")
    graph, fakes = CompensationGraph(*steps, escalation="desk.page"), {"cores": Participant(Cores, state=dict)}
    with SagaHarness(start=create, graph=graph, participants=fakes) as harness:
        harness.inject(Fault.error("cores.boot"), Fault.error("quota.record"))
        harness.run(together("a", "b"))
        harness.assert_consistent()
