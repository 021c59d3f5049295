"""`incomplete`, `committed`, and what escalating excuses."""

import time
from contextlib import suppress
from functools import partial

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import (
    TICKET,
    Refused,
    Service,
    assert_broken,
    assert_sound,
    in_turn,
    kinds_under,
    saga,
    step_of,
    tried,
    unwind,
    watched,
)

A, B = Step("a.do", "a.undo", fails_with=Refused), Step("b.do", "b.undo", fails_with=Refused)
either_way = pytest.mark.parametrize("fake", [watched(), Service], ids=["state", "calls"])


def careful(order, a, b, support):
    in_turn(support, step_of(a), step_of(b))


@either_way
def test_a_step_whose_outcome_is_unknown_is_undone_and_one_that_was_refused_need_not_be(fake):
    def make(spared):
        def start(order, a, support):
            try:
                a.do(order)
            except spared:
                pass
            except Exception:
                unwind(support, partial(a.undo, order))

        return saga(start, A, B, a=fake)

    assert kinds_under(make(Refused), Fault.error("a.do")) == []
    assert kinds_under(make(Refused), Fault.lost_reply("a.do")) == []
    assert kinds_under(make(TimeoutError), Fault.lost_reply("a.do")) == ["incomplete"]
    assert_sound(saga(careful, A, B, a=fake, b=fake))


def test_the_status_that_the_saga_reports_does_not_count():
    def start(order, a, b):
        with suppress(Exception):
            a.do(item=order)
            b.do(item=order)
        return "cancelled"

    assert saga(start, A, B).run().committed
    assert_broken(saga(start, A, B), "incomplete", Fault.error("b.do"), faults="error")


def test_a_required_step_must_stand_as_often_as_with_no_fault():
    def start(order, a):
        for item in "xy":
            with suppress(Refused):
                a.do(item=item)

    assert kinds_under(saga(start, A), Fault.error("a.do", occurrence=2)) == ["incomplete"]
    assert kinds_under(saga(start, A), Fault.error("a.do", times=2)) == []


@either_way
@pytest.mark.parametrize("reaction", ["ignores", "undoes", "asks", "lists"])
def test_an_optional_step_whose_success_was_never_learned_is_undone_even_if_committed(fake, reaction):
    class Insurer(Service):
        def status(self, item):
            return "insured" if item in self.held else None

        def policies(self):
            return list(self.held)

    def start(order, a, b):
        try:
            a.do(order)
        except TimeoutError:
            reactions = {"undoes": partial(a.undo, order), "asks": partial(a.status, order), "lists": a.policies}
            reactions.get(reaction, list)()
        b.do(item=order)

    harness = saga(start, Step("a.do", "a.undo", optional=True), B, a=Insurer if fake is Service else watched(Insurer))
    assert kinds_under(harness, Fault.lost_reply("a.do")) == ["incomplete"] * (reaction == "ignores")


@either_way
@pytest.mark.parametrize(
    ("options", "kinds"), [({"kind": "best_effort"}, []), ({"undo": "a.undo", "optional": True}, ["incomplete"])]
)
def test_only_best_effort_effects_may_stand_in_a_run_that_is_not_committed(fake, options, kinds):
    def start(order, a, b):
        a.do(order)
        b.do(item=order)

    assert kinds_under(saga(start, Step("a.do", **options), B, a=fake), Fault.error("b.do")) == kinds


class Unfenced(Service):
    def undo(self, item):
        self.held.pop(item, None)


class IgnoresLateActions(Service):
    def do(self, item):
        with suppress(Refused):
            super().do(item)


def test_a_late_action_must_be_fenced_off_and_the_finding_teaches_it():
    assert_sound(saga(careful, A, B, a=watched(IgnoresLateActions)))
    finding = assert_broken(saga(careful, A, B, a=watched(Unfenced)), "incomplete", Fault.late("a.do"))
    assert "fence" in finding.advice


def test_an_undo_that_does_not_put_the_state_back():
    class KeepsAFee(Service):
        def undo(self, item):
            if item in self.held:
                self.held[item] = 0.1
            self.closed.add(item)

    assert_broken(saga(careful, A, B, a=watched(KeepsAFee)), "incomplete")


def test_a_refund_may_leave_ledger_rows_behind():
    class Ledger(Service):
        rows = ()

        def undo(self, item):
            self.rows += (item,)
            super().undo(item)

    assert_sound(saga(careful, A, B, a=watched(Ledger)))


def test_a_call_outside_the_graph_may_not_leave_a_state_changed():
    class Metered(Service):
        def quote(self):
            self.held["fee"] = 1

    def start(order, a, b, support):
        in_turn(support, (a.quote, None), step_of(a), step_of(b))

    assert "a.quote" in assert_broken(saga(start, A, B, a=watched(Metered)), "incomplete").message


def test_effects_that_cancel_out_in_the_state_still_stand():
    class Bank:
        total = 100

        def debit(self):
            self.total -= 40

        def credit(self):
            self.total += 40

        refund, reclaim = credit, debit

    def start(order, bank, b):
        bank.debit()
        bank.credit()
        b.do(item=order)

    steps = Step("bank.debit", "bank.refund"), Step("bank.credit", "bank.reclaim"), B
    bank = Participant(Bank, state=lambda bank: bank.total)
    assert kinds_under(saga(start, *steps, bank=bank), Fault.error("b.do")) == ["incomplete"]


@pytest.mark.parametrize(("deletes_anyway", "kinds"), [(False, ["incomplete"]), (True, ["asymmetric"])])
def test_a_false_in_the_answer_does_not_show_that_an_action_did_nothing(deletes_anyway, kinds):
    class Buckets(Service):
        def __init__(self):
            super().__init__()
            self.held["o1"] = 1

        def do(self, item):
            return {"name": item, "created": False}

    def start(order, a, b):
        created = a.do(order)["created"]
        try:
            b.do(item=order)
        except Refused:
            if created or deletes_anyway:
                a.undo(order)

    assert kinds_under(saga(start, A, B, a=watched(Buckets)), Fault.error("b.do")) == kinds


def test_a_step_that_the_state_leaves_out_is_judged_by_its_calls():
    def start(order, a, b):
        a.do(order)
        b.do(item=order)

    blind = Participant(Service, state=lambda service: 0)
    assert kinds_under(saga(start, A, B, a=blind), Fault.error("b.do")) == ["incomplete"]
    assert "changed no `state`" in str(assert_sound(saga(careful, A, B, a=blind)))


class NeedsOperator(Exception):
    pass


PIVOT, RETRIABLE = Step("b.do", kind="pivot", fails_with=Refused), Step("c.do", kind="retriable", idempotent=True)


@pytest.mark.parametrize("escalation", [TICKET, NeedsOperator])
@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        (Fault.error("b.do"), ["incomplete"]),
        (Fault.error("a.look", times=25), ["incomplete"]),
        (Fault.error("mail.send"), ["incomplete"]),
        (Fault.lost_request("b.do"), []),
        (Fault.lost_reply("b.do"), []),
        (Fault.error("c.do"), []),
    ],
    ids=repr,
)
def test_escalating_excuses_only_what_the_saga_may_be_unable_to_mend(escalation, fault, kinds):
    def start(order, a, b, c, mail, support=None):
        try:
            a.do(item=order)
            if not tried(a.look):
                raise Refused
            b.do()
            mail.send()
            c.do()
        except Exception as error:
            if support is None:
                raise NeedsOperator from error
            support.open_ticket()

    steps = A, PIVOT, Step("mail.send", kind="best_effort"), RETRIABLE
    assert kinds_under(saga(start, *steps, escalation=escalation), fault) == kinds


@pytest.mark.parametrize("stops", [True, False])
@pytest.mark.parametrize("escalates", [True, False])
def test_after_a_failed_undo_the_saga_may_stop_or_carry_on_if_it_escalates(stops, escalates):
    def start(order, a, b, c, support):
        a.do(), b.do()
        try:
            c.do()
        except Exception:
            undone = map(tried, [b.undo, a.undo])
            if not all(undone if stops else list(undone)) and escalates:
                support.open_ticket()

    plan = Fault.error("c.do"), Fault.error("b.undo", times=25)
    assert kinds_under(saga(start, A, B, Step("c.do", "c.undo")), *plan) == ["incomplete"] * (not escalates)


def test_a_ticket_opened_before_the_fault_excuses_nothing():
    def start(order, a, b, support):
        support.open_ticket()
        a.do(), b.do()

    assert kinds_under(saga(start, A, B), Fault.lost_request("b.do")) == ["incomplete"]


def test_a_read_that_the_undo_needs_can_block_it():
    def start(order, a, b, support):
        in_turn(support, (a.do, lambda: a.undo(id=a.find())), (b.do, b.undo))

    assert_sound(saga(start, A, B))


@pytest.mark.parametrize(("tries", "verdict"), [(3, "failed"), (10**6, "passed")])
def test_in_an_outage_bounded_retries_run_out_and_endless_ones_come_through(tries, verdict):
    def start(order, b, c):
        if tried(b.do, 10**6):
            for _ in range(tries):
                if tried(c.do, 1):
                    return
                time.sleep(60)

    report = saga(start, Step("b.do", kind="pivot", idempotent=True), RETRIABLE).explore(raises=False)
    assert report.verdict == verdict
    assert [(finding.cause, finding.trigger) for finding in report.findings[:2]] == [
        ("unfinished", "refusal"),
        ("unfinished", "unknown outcome"),
    ] * (tries == 3)
    assert all(fault.target == "c.do" and fault.times > 3 for finding in report.findings[:2] for fault in finding.plan)


@pytest.mark.parametrize(("key", "kinds"), [("o1-{}", []), ("o1", ["incomplete"])])
def test_an_action_that_is_swallowed_because_another_used_its_key(key, kinds):
    def start(order, a):
        for item in "xy":
            a.do(item, key=key.format(item))

    assert kinds_under(saga(start, Step("a.do", "a.undo", key="key"), a=watched())) == kinds


def test_an_action_that_is_sent_after_its_undo_and_changes_nothing_was_fenced_off():
    def start(order, a, b):
        a.undo(order)
        a.do(order)

    assert kinds_under(saga(start, A, B, a=watched(IgnoresLateActions))) == []
    assert kinds_under(saga(start, A, B, a=watched(Unfenced))) == ["incomplete"]


@pytest.mark.parametrize(("crash", "kinds"), [(Fault.crash_before, []), (Fault.crash_after, ["incomplete"])])
def test_a_recovery_may_go_forward_if_no_undo_has_left(crash, kinds):
    def start(order, a, b):
        a.do(item=order)
        tried(lambda: b.do(item=order), 1) or a.undo(item=order)

    graph = CompensationGraph(Step("a.do", "a.undo"), Step("b.do", kind="pivot"))
    harness = SagaHarness(start=start, recover=lambda b: b.do(item="o1"), store=dict, graph=graph, events=["o1"])
    assert kinds_under(harness, Fault.error("b.do"), crash("a.undo")) == kinds
