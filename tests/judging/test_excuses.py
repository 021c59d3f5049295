"""What a ticket excuses, and which effects a run may leave standing."""

import time
from contextlib import suppress
from functools import partial

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import Refused, Service, saga, tried, unwind, watched
from tests.judging.probes import A, B, answering, causes_under, command, commits_under

LEFT = [("a.do", "not_undone")]
OPTIONAL = Step("a.do", "a.undo", optional=True)


@pytest.mark.parametrize(("error", "causes"), [(TimeoutError, []), (Refused, LEFT)])
def test_a_fakes_own_timeout_is_an_unknown_outcome(error, causes):
    class Failing(Service):
        def do(self, item):
            raise error

    def start(order, a, b, support):
        a.do(order)
        if not tried(partial(b.do, order), 1):
            support.open_ticket()

    assert causes_under(saga(start, A, B, b=Failing)) == causes


@pytest.mark.parametrize(("failing", "causes"), [("c.do", []), ("a.do", [("c.do", "unfinished")])])
def test_a_failure_that_was_overcome_before_the_pivot_excuses_nothing_after_it(failing, causes):
    def start(order, a, b, c, support):
        if troubled := not tried(a.do, 1):
            a.do()
        b.do()
        if troubled or not tried(c.do, 1):
            support.open_ticket()

    harness = saga(start, A, Step("b.do", kind="pivot"), Step("c.do", kind="retriable"))
    assert causes_under(harness, Fault.error(failing)) == causes


class Unyielding(Service):
    def undo(self, item):
        raise Refused(item)


@pytest.mark.parametrize(("escalates", "causes"), [(True, []), (False, [("a.do", "undo_failed")])])
def test_an_undo_that_the_fake_itself_refuses_undoes_nothing_and_may_be_escalated(escalates, causes):
    def start(order, a, b, support):
        a.do(item=order)
        if not tried(b.do, 1) and not tried(partial(a.undo, item=order), 1) and escalates:
            support.open_ticket()

    assert causes_under(saga(start, A, B, a=Unyielding), Fault.error("b.do")) == causes


def test_a_lost_mail_leaves_the_saga_stuck_only_if_it_had_not_given_up():
    steps = command("a"), command("mail", kind="best_effort")
    apologises = answering({"go": "a", "a refused": "mail"}, *steps)
    assert causes_under(apologises, Fault.error("a"), Fault.lost_request("mail")) == []
    waits = answering({"go": "mail", "mail done": "a"}, *steps)
    assert causes_under(waits, Fault.lost_request("mail")) == [("mail", "no_timeout")]


@pytest.mark.parametrize(
    ("asked", "question", "causes"),
    [("a", "has", []), ("a", "lacks", []), ("a", "is_open", LEFT), ("b", "has", LEFT)],
)
def test_a_read_tells_of_a_lost_reply_only_if_its_answer_depends_on_it(asked, question, causes):
    class Askable(Service):
        def has(self, item):
            return item in self.held

        def lacks(self, item):
            return item not in self.held

        def is_open(self, item):
            return {"item": item, "open": True}

    def start(order, a, b):
        if not tried(partial(a.do, order), 1):
            getattr({"a": a, "b": b}[asked], question)(order)
        b.do(order)

    assert causes_under(saga(start, OPTIONAL, B, a=Askable, b=Askable), Fault.lost_reply("a.do")) == causes


@pytest.mark.parametrize(("options", "causes"), [({"kind": "best_effort"}, []), ({"undo": "a.undo"}, LEFT)])
def test_an_optional_step_in_doubt_may_stand_if_it_has_no_undo(options, causes):
    def start(order, a, b):
        tried(a.do, 1)
        b.do()

    assert causes_under(saga(start, Step("a.do", optional=True, **options), B), Fault.lost_reply("a.do")) == causes


def test_an_optional_command_that_has_no_reply_is_not_in_doubt():
    assert causes_under(answering({"go": ["a", "b"]}, Step("a", "undo_a", optional=True), command("b"))) == []


@pytest.mark.parametrize(("tries", "causes"), [(2, []), (1, LEFT)])
def test_a_retry_under_a_fresh_key_that_changes_nothing_confirms_the_first_try(tries, causes):
    class OnePerItem(Service):
        def do(self, item, key):
            self.held[item] = 1

    def start(order, a, b):
        any(tried(partial(a.do, order, key=f"k{n}"), 1) for n in range(tries))
        b.do()

    harness = saga(start, Step("a.do", "a.undo", optional=True, key="key"), B, a=watched(OnePerItem))
    assert causes_under(harness, Fault.lost_reply("a.do")) == causes


class Unseen(Service):
    """Its `state` leaves out what `do` does."""

    def do(self, item, amount=1):
        pass


@pytest.mark.parametrize("amount", [0, 0.0, 5, False, None, [], ["x"]])
def test_an_action_that_the_state_does_not_show_needs_its_undo_whatever_it_asked_for(amount):
    def start(order, a, b):
        a.do(order, amount)
        tried(b.do, 1)

    assert causes_under(saga(start, A, B, a=watched(Unseen)), Fault.error("b.do")) == LEFT


@pytest.mark.parametrize(("back", "causes"), [(-5, []), (-4, LEFT)])
def test_an_action_that_is_reversed_by_itself_does_not_stand(back, causes):
    def start(order, a, b):
        a.do(order, 5)
        if not tried(b.do, 1):
            a.do(order, back)

    total = Participant(Service, state=lambda service: sum(service.held.values()))
    assert causes_under(saga(start, A, B, a=total), Fault.error("b.do")) == causes


class Quiet(Service):
    """Says nothing when it ignores an item."""

    def do(self, item):
        if item != "sold out":
            super().do(item)


@pytest.mark.parametrize(
    ("fake", "fallback", "committed"), [(Quiet, "y", True), (Quiet, "sold out", False), (Unseen, "sold out", True)]
)
def test_a_fallback_that_changes_no_state_counts_only_if_the_step_never_changes_any(fake, fallback, committed):
    def start(order, a):
        if not tried(partial(a.do, "x"), 1):
            a.do(fallback)

    assert commits_under(saga(start, A, a=watched(fake)), Fault.error("a.do")) is committed


class UnseenAndUnyielding(Unseen, Unyielding): ...


@pytest.mark.parametrize(
    ("fake", "undone", "committed"), [(Unseen, "o1", False), (Unseen, "o2", True), (UnseenAndUnyielding, "o1", True)]
)
def test_with_no_fault_an_action_is_fenced_off_only_by_its_own_undo(fake, undone, committed):
    def start(order, a):
        with suppress(Refused):
            a.undo(undone)
        a.do(order)

    assert commits_under(saga(start, A, a=watched(fake))) is committed


@pytest.mark.parametrize(("faults", "committed"), [([], False), ([Fault.error("b.do")], True)])
def test_a_step_that_only_a_failure_leads_to_is_needed_once(faults, committed):
    def start(order, a, b):
        if not tried(b.do, 1):
            a.do()

    assert commits_under(saga(start, Step("b.do", "b.undo", optional=True), A), *faults) is committed


def test_a_step_that_the_state_leaves_out_is_no_reuse_of_a_key():
    class Noting(Service):
        def note(self, text):
            pass

    def start(order, a):
        a.do(order)
        a.note("gift")

    assert causes_under(saga(start, A, Step("a.note", kind="best_effort"), a=watched(Noting))) == []


@pytest.mark.parametrize(("faults", "kinds"), [([], 0), ([Fault.error("b.do")], 1)])
def test_a_state_that_changes_between_calls_is_a_finding_only_if_the_run_does_not_commit(faults, kinds):
    class Drafts(Service):
        def do(self, item):
            return self.held

    def start(order, a, b, support):
        draft = a.do(order)
        if not tried(b.do, 1):
            unwind(support, partial(a.undo, order))
        draft["seen"] = True

    assert len(causes_under(saga(start, A, B, a=watched(Drafts)), *faults)) == kinds


@pytest.mark.parametrize(("step", "causes"), [(Step("b.do", kind="retriable"), []), (B, LEFT)])
def test_a_ticket_excuses_a_blocked_retriable_step_but_not_the_mere_passing_of_time(step, causes):
    def start(order, a, b, support):
        a.do()
        time.sleep(60)
        if not tried(b.do, 1):
            support.open_ticket()

    assert causes_under(saga(start, Step("a.do", "a.undo", returns="ok"), step), Fault.error("b.do")) == causes


@pytest.mark.parametrize(("failing", "causes"), [("store.do", []), ("b.do", LEFT)])
def test_a_ticket_excuses_a_blocked_store(failing, causes):
    def start(order, a, b, store, support):
        a.do()
        if not (tried(partial(store.do, order), 1) and tried(b.do, 1)):
            support.open_ticket()

    graph = CompensationGraph(A, B, escalation="support.open_ticket")
    harness = SagaHarness(start=start, graph=graph, store=Service, events=["o1"])
    assert causes_under(harness, Fault.error(failing)) == causes


@pytest.mark.parametrize(("calls", "causes"), [("do has", []), ("has do", LEFT), ("do tag", LEFT)])
def test_only_a_read_that_follows_a_lost_reply_tells_of_it(calls, causes):
    class Agreeable(Service):
        def has(self, item):
            return item in self.held

        def tag(self, item):
            return True

    def start(order, a, b):
        for name in calls.split():
            tried(partial(getattr(a, name), order), 1)
        b.do()

    harness = saga(start, OPTIONAL, Step("a.tag", kind="best_effort"), B, a=Agreeable)
    assert causes_under(harness, Fault.lost_reply("a.do")) == causes


@pytest.mark.parametrize(("more", "causes"), [([], []), ([Fault.lost_request("b")], [("b", "no_timeout")])])
def test_a_lost_fallback_leaves_the_saga_stuck_though_nothing_stands(more, causes):
    harness = answering({"go": "a", "a refused": "b"}, command("a", optional=True), command("b"))
    assert causes_under(harness, Fault.error("a"), *more) == causes


@pytest.mark.parametrize(("undoes", "causes"), [(True, []), (False, LEFT)])
def test_a_handler_whose_direct_call_timed_out_is_not_waiting_for_it(undoes, causes):
    class Saga:
        def __init__(self, a):
            self.a = a

        def handle(self, event):
            if not tried(self.a.do, 1) and undoes:
                self.a.undo()

    harness = SagaHarness(Saga, graph=CompensationGraph(Step("a.do", "a.undo", returns="ok"), B), events=["go"])
    assert causes_under(harness, Fault.lost_reply("a.do")) == causes


SHIP = Step("post.send", kind="pivot", fails_with=Refused)


RECALLABLE = Step("post.send", "post.recall")


@pytest.mark.parametrize(
    ("refunds", "ship", "causes"),
    [
        (False, RECALLABLE, []),
        (True, RECALLABLE, [("post.send", "not_undone")]),
        (False, SHIP, [("a.do", "unfinished")]),
    ],
)
def test_a_ticket_does_not_cover_shipping_after_a_refund_or_for_good(refunds, ship, causes):
    def start(order, a, post, support):
        if not tried(partial(a.do, order), 1):
            if refunds:
                a.undo(order)
            support.open_ticket()
        post.send(order)

    assert causes_under(saga(start, A, ship, a=watched()), Fault.lost_request("a.do")) == causes


@pytest.mark.parametrize(("ending", "causes"), [("", LEFT), ("undo", []), ("ticket", [])])
def test_an_early_ticket_does_not_cover_a_later_refusal(ending, causes):
    def start(order, a, post, support):
        while not tried(partial(a.do, order, key=order), 1):
            support.open_ticket()
        if not tried(partial(post.send, order), 1):
            {"undo": partial(a.undo, order), "ticket": support.open_ticket}.get(ending, str)()

    harness = saga(start, Step("a.do", "a.undo", key="key"), SHIP, a=watched())
    assert causes_under(harness, Fault.lost_reply("a.do"), Fault.error("post.send")) == causes
