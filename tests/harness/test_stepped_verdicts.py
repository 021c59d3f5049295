"""What the assertions make of a run that is stepped by hand, and how they say it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from sagaharness import CompensationError, CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step
from tests.harness import sagas as s
from tests.judging.probes import answering, command


def failure_of(assertion):
    with pytest.raises(CompensationError) as failure:
        assertion()
    return failure.value.report


def kinds_of(assertion):
    try:
        assertion()
    except CompensationError as failure:
        return [finding.kind for finding in failure.report.findings] or failure.report.reason
    return []


class Shipper:
    """Ships when it is told to, once its stock is reserved."""

    def __init__(self):
        self.seen = []

    def handle(self, event):
        self.seen.append(event)
        if self.seen.count(event) > 1:
            return self.again(event)
        return {"go": "a", "ship": "b" if "a done" in self.seen else None}.get(event)

    def again(self, event):
        return None


class ShipsAgain(Shipper):
    def again(self, event):
        return "b" if event == "ship" and self.seen.index("a done") < self.seen.index("ship") else None


class Panics(Shipper):
    def again(self, event):
        if event == "ship":
            raise LookupError(event)


@pytest.mark.parametrize(("saga", "kinds"), [(Shipper, []), (ShipsAgain, ["not_idempotent"]), (Panics, ["unhandled"])])
def test_assert_idempotent_repeats_each_move_and_reports_whatever_a_copy_breaks(saga, kinds):
    with SagaHarness(saga, graph=CompensationGraph(command("a"), Step("b", kind="pivot"))) as harness:
        harness.advance("go")
        harness.advance()
        harness.advance("ship", expect=["b"])
        assert kinds_of(harness.assert_idempotent) == kinds


def test_the_events_of_a_finding_hold_the_time_between_them():
    with answering({"go": "a"}, Step("a", "undo_a"), Step("b", "undo_b")) as harness:
        harness.advance("go")
        harness.advance_time(5)
        [finding] = harness.findings()
    assert finding.events == ("go", timedelta(seconds=5))


@pytest.mark.parametrize(("releases", "kinds"), [(True, []), (False, ["incomplete"])])
def test_a_refusal_sent_by_hand_is_a_fault_so_one_item_of_two_is_not_enough(releases, kinds):
    class Basket:
        def handle(self, event):
            if event == "go":
                return [s.ReserveStock("x"), s.ReserveStock("y")]
            return s.ReleaseStock("x") if releases else None

    graph = CompensationGraph(Step(s.ReserveStock, s.ReleaseStock, fails_with=s.OutOfStock))
    with SagaHarness(Basket, graph=graph) as harness:
        harness.advance("go")
        harness.advance(s.OutOfStock("y"))
        assert kinds_of(harness.assert_complete) == kinds


def test_a_finding_stands_though_another_fault_never_fired():
    with s.checkout(s.ForgetsRefund) as harness:
        harness.inject(Fault.error("courier.book"), Fault.error("bank.charge", occurrence=2))
        harness.run()
        report = failure_of(harness.assert_complete)
    assert (report.verdict, report.runs) == ("failed", 1)
    assert "never fired: bank.charge came 1 time." in report.notes[0]


def test_a_duplicate_that_never_fired_says_how_often_its_event_came():
    with answering({"go": "a"}, Step("a", "undo_a", idempotent=True), events=["go", "go", "poke"]) as harness:
        harness.inject(Fault.duplicate("go", occurrence=3))
        harness.run()
        assert "go came 2 times" in failure_of(harness.assert_consistent).reason


def test_a_run_with_no_call_is_checked_only_by_an_invariant():
    def start(order):
        raise LookupError("no such order")

    with SagaHarness(start=start, graph=s.CALLS) as harness:
        harness.run("o1")
        assert "It raised LookupError('no such order')" in failure_of(harness.assert_consistent).reason
    with SagaHarness(start=start, graph=s.CALLS, invariants=[lambda run: not run.calls]) as harness:
        harness.run("o1")
        assert kinds_of(harness.assert_consistent) == []


def test_expect_shows_a_class_by_its_name_and_a_command_in_full():
    wanted = r"expected: ReserveStock, ChargeCard\(order_id='o1'\)\n"
    with SagaHarness(s.Careful) as harness, pytest.raises(AssertionError, match=wanted):
        harness.advance(s.OrderPlaced("o1"), expect=[s.ReserveStock, s.ChargeCard("o1")])


def test_an_invariant_that_raises_is_refused_with_the_plan_that_led_to_it():
    harness = s.checkout(invariants=[lambda run: run.result.upper()])
    with pytest.raises(SetupError, match=r'under Fault\.error\("stock\.reserve"\)'):
        harness.explore(faults=["error"])


def test_invariants_are_enough_for_assert_consistent_but_not_for_assert_complete():
    with SagaHarness(
        start=lambda order: "done", events=["o1"], invariants=[lambda run: run.result == "done"]
    ) as harness:
        harness.run()
        assert kinds_of(harness.assert_consistent) == []
        with pytest.raises(SetupError, match="nothing to judge by"):
            harness.assert_complete()


@pytest.mark.parametrize("name", ["bank.refund", "bank.chrage"])
def test_naming_an_undo_or_misspelling_a_step_gets_the_step_as_a_hint(name):
    with s.checkout() as harness:
        harness.run()
        with pytest.raises(SetupError, match=r"Did you mean 'bank\.charge'"):
            harness.assert_compensated(name)


def test_a_saga_that_is_stuck_before_its_first_call_fails():
    async def start(order):
        await asyncio.Event().wait()

    with SagaHarness(start=start, graph=s.CALLS) as harness:
        harness.run("o1")
        report = failure_of(harness.assert_complete)
    assert (report.verdict, [finding.kind for finding in report.findings]) == ("failed", ["stuck"])


class Wallet:
    balance = 100

    def debit(self, amount):
        self.balance -= amount

    def credit(self, amount):
        self.balance += amount


@pytest.mark.parametrize(
    ("debits", "credits", "failing"),
    [
        ([40], [40], []),
        ([40], [35], ["assert_compensated", "assert_complete"]),
        ([40], [40, 40], ["assert_compensated"]),
        ([40, 40], [40], ["assert_compensated", "assert_complete"]),
    ],
)
def test_a_narrow_assertion_sees_that_the_money_is_not_back(debits, credits, failing):
    def start(order, wallet, post):
        for _ in debits:
            with suppress(TimeoutError):
                wallet.debit(40)
                break
        try:
            post.send(order)
        except Exception:
            for amount in credits:
                wallet.credit(amount)

    graph = CompensationGraph(Step("wallet.debit", undo="wallet.credit"), Step("post.send", kind="pivot"))
    wallet = Participant(Wallet, state=lambda wallet: wallet.balance)
    harness = SagaHarness(start=start, graph=graph, participants={"wallet": wallet})
    harness.inject(Fault.error("post.send"), *[Fault.lost_reply("wallet.debit")] * (len(debits) - 1))
    harness.run("o1")
    failed = []
    for name, steps in ("assert_compensated", ["wallet.debit"]), ("assert_complete", []):
        try:
            getattr(harness, name)(*steps)
        except CompensationError:
            failed.append(name)
    assert failed == failing


@pytest.mark.parametrize(("plan", "kinds"), [([], []), ([Fault.error("wallet.debit", occurrence=2)], ["incomplete"])])
def test_an_event_that_the_harness_lists_twice_is_no_copy(plan, kinds):
    class Instalments:
        def __init__(self, wallet):
            self.wallet, self.due = wallet, [30, 40]

        def handle(self, event):
            with suppress(Exception):
                self.wallet.debit(self.due.pop())

    harness = SagaHarness(
        Instalments,
        graph=CompensationGraph(Step("wallet.debit", undo="wallet.credit")),
        participants={"wallet": Participant(Wallet, state=lambda wallet: wallet.balance)},
        events=["month_end", timedelta(days=32), "month_end"],
    )
    harness.inject(*plan)
    harness.run()
    assert [finding.kind for finding in harness.findings()] == kinds
