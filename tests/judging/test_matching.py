"""Which effects an undo belongs to."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step
from sagaharness.judge import matching
from tests.judging.kit import Refused, Service, assert_broken, assert_sound, in_turn, kinds_under, saga, unwind, watched

LAST = Step("last.do", kind="pivot")
FAILS = Fault.error("last.do")


def rolled_back(forward, back, *steps, plan=(), **participants):
    """The findings when `forward` goes through, the next step fails, and `back` is given what `forward` returned."""

    def start(order, a, last):
        returned = forward(a)
        try:
            last.do()
        except Exception:
            back(a, returned)

    return kinds_under(saga(start, *steps or [Step("a.do", "a.undo")], LAST, **participants), FAILS, *plan)


@pytest.mark.parametrize(
    ("action", "undo", "kinds"),
    [
        ({"id": 1, "amount": 40}, {"id": 1, "amount": 40}, []),
        ({"id": 1, "amount": 40}, {"id": 1}, []),
        ({"id": 1, "amount": 40}, {"id": 1, "amount": 39}, ["asymmetric"]),
        ({"id": 1, "amount": 40}, {"id": 2}, ["asymmetric"]),
        ({"id": 1, "key": "charge"}, {"id": 1, "key": "refund"}, []),
        ({"id": 1, "reason": "order"}, {"id": 1, "reason": "rollback"}, ["asymmetric"]),
        ({"id": 1, "remark": "order"}, {"id": 1, "remark": "rollback"}, []),
        ({"body": {"id": 1, "remark": "order"}}, {"body": {"id": 1, "remark": "rollback"}}, []),
        ({"request_id": "r17"}, {"request_id": "r18"}, ["asymmetric"]),
        ({"id": 1, "request_id": uuid4().hex}, {"id": 1, "request_id": uuid4().hex}, ["asymmetric"]),
        ({"id": 1, "kind": "database"}, {"id": 1, "kind": "cache"}, ["asymmetric"]),
        ({"id": 1, "seats": [1, 2]}, {"id": 1, "seats": [2, 1]}, []),
        ({"id": 1, "seats": [1, 2]}, {"id": 1, "seats": [1]}, ["asymmetric"]),
        ({"body": {"id": 1, "amount": 40}}, {"body": {"id": 1}}, []),
        ({"body": {"id": 1, "amount": 40}}, {"body": {"id": 1, "amount": 4}}, ["asymmetric"]),
    ],
)
def test_an_undo_agrees_on_each_same_named_argument_but_the_key_and_the_ignored(action, undo, kinds):
    step = Step("a.do", "a.undo", key="key", ignore=["remark"])
    assert rolled_back(lambda a: a.do(**action), lambda a, _: a.undo(**undo), step) == kinds


def test_a_mismatch_in_a_stubs_positional_arguments_alone_is_no_finding():
    assert rolled_back(lambda a: a.do("o1", 40), lambda a, _: a.undo(40, "other")) == []
    assert rolled_back(lambda a: a.do("o1", amount=40), lambda a, _: a.undo("o1", amount=4)) == ["asymmetric"]


def each_line(a):
    return [a.do(order="o1", sku=sku, key=f"k-{sku}") for sku in ("mug", "tea", "pot")]


BY_REFERENCE = Step("a.do", "a.undo", key="key", returns=lambda call: {"id": uuid4().hex, "currency": "EUR"})


@pytest.mark.parametrize(("count", "kinds"), [(3, []), (2, ["incomplete"])])
@pytest.mark.parametrize(
    "back",
    [
        lambda a, holds: [a.undo(hold=hold["id"]) for hold in holds],
        lambda a, holds: [a.undo(hold) for hold in holds],
        lambda a, holds: [a.undo(order="o1", hold=hold["id"], currency="EUR") for hold in holds],
        lambda a, holds: a.undo(holds=[hold["id"] for hold in holds]),
        lambda a, holds: a.undo(order="o1", skus=["mug", "tea", "pot"][: len(holds)]),
        lambda a, holds: [a.undo("o1", sku) for sku in ["mug", "tea", "pot"][: len(holds)]],
        lambda a, holds: [a.undo(order="o1", key=f"k-{sku}") for sku in ["mug", "tea", "pot"][: len(holds)]],
    ],
    ids=["id", "whole result", "id and a common part", "list of ids", "list of items", "positional", "key"],
)
def test_an_undo_takes_back_only_the_effects_that_it_names(back, count, kinds):
    assert rolled_back(each_line, lambda a, holds: back(a, holds[:count]), BY_REFERENCE) == kinds


def test_one_undo_for_many_effects_may_say_which_one_failed():
    step = Step("a.do", "a.undo", ignore=["failed_sku"])
    assert rolled_back(each_line, lambda a, _: a.undo(order="o1", failed_sku="tea"), step) == []


def test_one_undo_for_many_effects_is_needed_only_once():
    assert rolled_back(each_line, lambda a, _: [a.undo(order="o1") for _ in range(2)]) == ["not_idempotent"]


def test_effects_with_equal_results_take_an_undo_each():
    step = Step("a.do", "a.undo", returns="hold")
    assert rolled_back(each_line, lambda a, holds: [a.undo(hold=hold) for hold in holds], step) == []


@pytest.mark.parametrize(("amount", "kinds"), [(40, []), (30, ["asymmetric"])])
def test_an_undo_that_was_handed_the_result_must_still_mirror_its_action(amount, kinds):
    step = Step("a.do", "a.undo", returns="ch_1")
    assert rolled_back(lambda a: a.do(amount=40), lambda a, id: a.undo(id=id, amount=amount), step) == kinds


@pytest.mark.parametrize("result", [None, True])
def test_none_and_bools_are_no_references(result):
    step = Step("a.do", "a.undo", returns=result)
    assert rolled_back(lambda a: a.do(id=1), lambda a, got: a.undo(id=2, force=got), step) == ["asymmetric"]


@pytest.mark.parametrize(("shares", "kinds"), [((30, 10), []), ((20, 20), []), ((30, 5), ["asymmetric"])])
def test_two_refunds_for_one_charge_must_add_up(shares, kinds):
    assert rolled_back(lambda a: a.do(amount=40), lambda a, _: [a.undo(amount=each) for each in shares]) == kinds


@pytest.mark.parametrize(("total", "kinds"), [(40, []), (35, ["asymmetric"])])
def test_one_refund_for_two_charges_must_add_up(total, kinds):
    assert rolled_back(lambda a: [a.do(amount=30), a.do(amount=10)], lambda a, _: a.undo(amount=total)) == kinds


@pytest.mark.parametrize(("amount", "kinds"), [(-40, []), (40, ["asymmetric"])])
def test_match_replaces_the_default(amount, kinds):
    step = Step("a.do", "a.undo", match=lambda action, undo: action.args["amount"] == -undo.args["amount"])
    assert rolled_back(lambda a: a.do(amount=40), lambda a, _: a.undo(amount=amount), step) == kinds


def test_a_match_that_raises_is_a_mistake_in_the_set_up():
    step = Step("a.do", "a.undo", returns="ch_1", match=lambda action, undo: undo.args["missing"])
    with pytest.raises(SetupError, match=r"match of Step\('a.do'\)"):
        rolled_back(lambda a: a.do(), lambda a, _: a.undo(), step)


def test_a_match_on_the_result_allows_undoing_a_try_that_never_arrived():
    def start(order, a, b, support):
        in_turn(support, (a.do, partial(a.undo, id="a-o1")), (b.do, b.undo))

    step = Step("a.do", "a.undo", returns="a-o1", match=lambda action, undo: undo.args["id"] == action.result)
    assert_sound(saga(start, step, Step("b.do", "b.undo")))


@dataclass
class Order:
    id: str
    total: int
    status: str = "new"
    paid: bool = False


@pytest.mark.parametrize(
    ("change", "asked_about"), [({"status": "failed"}, []), ({"total": 0}, ["total"]), ({"paid": True}, ["paid"])]
)
def test_an_object_that_is_updated_in_between_is_a_question_unless_the_field_is_ignored(change, asked_about):
    def start(_, a, last):
        a.do(order=(order := Order("o1", 40)))
        vars(order).update(change)
        try:
            last.do()
        except Exception:
            a.undo(order=order)

    harness = saga(start, Step("a.do", "a.undo", ignore=["status"]), LAST)
    report = harness.explore(faults="error", max_faults=1, raises=False)
    assert not report.findings
    assert [f"ignore={asked_about}" in question.fix for question in report.questions] == [True] * len(asked_about)


def test_a_list_that_is_emptied_before_the_undo_does_not_mirror_the_action():
    def forward(a):
        a.do(seats=(seats := [1, 2]))
        seats.clear()
        return seats

    assert rolled_back(forward, lambda a, seats: a.undo(seats=seats)) == ["asymmetric"]


class Wallet:
    def __init__(self):
        self.held = 0

    def do(self, amount):
        self.held += amount

    def undo(self, amount):
        self.held -= amount


@pytest.mark.parametrize(
    ("shares", "kinds"), [((30, 10), []), ((20, 20), []), ((30, 5), ["incomplete"]), ((40, 40), ["not_idempotent"])]
)
def test_with_match_and_state_a_refund_may_come_in_parts(shares, kinds):
    step = Step("a.do", "a.undo", match=lambda action, undo: True)
    assert rolled_back(lambda a: a.do(40), lambda a, _: list(map(a.undo, shares)), step, a=watched(Wallet)) == kinds


class Strict(Service):
    def undo(self, item):
        if item != "o1":
            raise Refused(item)
        super().undo(item)


@pytest.mark.parametrize("participant", [watched(Strict), Participant(Strict)])
def test_a_ticket_does_not_excuse_an_undo_that_was_refused_for_its_wrong_arguments(participant):
    def make(item):
        def start(order, a, b, support):
            in_turn(support, (partial(a.do, order), partial(a.undo, item)), (b.do, b.undo))

        return saga(start, Step("a.do", "a.undo"), Step("b.do", "b.undo"), a=participant)

    assert_sound(make("o1"))
    assert_broken(make("o2"), "asymmetric")


def test_with_state_every_line_may_be_released_whether_or_not_it_was_tried():
    def start(order, a, support):
        try:
            for item in "xyz":
                a.do(item)
        except Exception:
            unwind(support, *(partial(a.undo, item) for item in "zyx"))

    assert_sound(saga(start, Step("a.do", "a.undo"), a=watched()))
    assert_broken(saga(start, Step("a.do", "a.undo"), a=Service), "asymmetric")


@pytest.mark.parametrize(
    ("undone", "kinds"), [(["vm", "net"], []), (["vm"], ["incomplete"]), (["net", "vm"], ["asymmetric"])]
)
def test_steps_that_share_an_undo_are_each_undone_and_in_order(undone, kinds):
    steps = Step("a.network", "a.delete", returns="net"), Step("a.machine", "a.delete", returns="vm")
    assert (
        rolled_back(lambda a: [a.network(), a.machine()], lambda a, _: [a.delete(id=id) for id in undone], *steps)
        == kinds
    )


def test_one_call_of_a_shared_undo_may_take_back_every_step():
    steps = Step("a.network", "a.destroy"), Step("a.machine", "a.destroy")
    assert rolled_back(lambda a: [a.network(env=1), a.machine(env=1)], lambda a, _: a.destroy(env=1), *steps) == []


@pytest.mark.parametrize(
    ("legs", "kinds"), [(["in", "out"], []), (["in"], ["incomplete"]), (["out", "in"], ["asymmetric"])]
)
def test_a_shared_undo_may_name_its_step_by_that_steps_key(legs, kinds):
    def forward(bank):
        bank.debit(account="ann", key="out")
        bank.credit(account="bob", key="in")

    steps = Step("a.debit", "a.reverse", key="key"), Step("a.credit", "a.reverse", key="key")
    assert rolled_back(forward, lambda bank, _: [bank.reverse(key=leg) for leg in legs], *steps) == kinds


@pytest.mark.parametrize(("undone", "kinds"), [(["m2", "m1"], []), (["m2"], ["incomplete"])])
def test_equal_items_may_differ_only_in_the_key_that_their_undos_quote(undone, kinds):
    def forward(a):
        a.do(size="small", id="m1"), a.do(size="small", id="m2")

    assert (
        rolled_back(forward, lambda a, _: [a.undo(id=id) for id in undone], Step("a.do", "a.undo", key="id")) == kinds
    )


def test_an_undo_may_quote_the_key_of_a_try_that_was_refused():
    def forward(a):
        try:
            a.do(order="o1", key="first")
        except Refused:
            a.do(order="o1", key="second")

    step = Step("a.do", "a.undo", key="key", fails_with=Refused)
    assert rolled_back(forward, lambda a, _: a.undo(order="o1", key="first"), step, plan=[Fault.error("a.do")]) == []


def test_a_count_that_equals_a_row_id_is_no_reference():
    def back(a, _):
        a.undo(sku="tea", count=1), a.undo(sku="mug", count=2)

    step = Step("a.do", "a.undo", returns=lambda call: call.occurrence)
    assert rolled_back(lambda a: [a.do(sku="mug"), a.do(sku="tea")], back, step) == []


@pytest.mark.parametrize(("amount", "verdict"), [(40, "passed"), (4, "inconclusive")])
def test_another_number_in_the_same_place_of_a_stubs_undo_is_a_question(amount, verdict):
    def start(order, a, last):
        a.do(order, 40)
        try:
            last.do()
        except Exception:
            a.undo(order, amount)

    harness = saga(start, Step("a.do", "a.undo"), LAST)
    assert harness.explore(faults="error", max_faults=1, raises=False).verdict == verdict


def test_a_match_that_fits_the_tries_of_two_orders_takes_back_only_its_own():
    def start(order, a, last):
        a.do(order=order)
        try:
            last.do()
        except Exception:
            a.undo()

    with saga(start, Step("a.do", "a.undo", match=lambda action, undo: True), LAST) as harness:
        harness.inject(Fault.error("last.do", occurrence=2))
        harness.run("o1", "o2")
        assert harness.findings() == []


def test_a_long_row_of_failed_tries_is_held_against_each_undo_once(monkeypatch):
    compared, real = [], matching.differences
    monkeypatch.setattr(matching, "differences", lambda *pair: compared.append(pair) or real(*pair))

    def start(order, a):
        while True:
            with suppress(Exception):
                return a.do(item=order)
            a.undo(item=order)

    harness = SagaHarness(start=start, graph=CompensationGraph(Step("a.do", "a.undo")), events=["o1"])
    assert kinds_under(harness, Fault.lost_request("a.do", times=200)) == []
    assert 200 <= len(compared) < 1000
