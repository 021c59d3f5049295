"""A run that commits for other amounts than the run with no fault, and states in which amounts do not show."""

from functools import partial

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import Service, saga, tried, watched
from tests.judging.probes import A, B

AS_TEXT = Participant(Service, state=lambda service: repr(service.held))


def asked(harness):
    """The verdict under single refusals, and the lines that it asks for."""
    report = harness.explore(faults="error", max_faults=1, raises=False)
    return report.verdict, " ".join(question.fix for question in report.questions)


def retrying(first, second, step=A, **participants):
    def start(order, a):
        tried(partial(a.do, **first), 1) or a.do(**second)

    return saga(start, step, **participants)


@pytest.mark.parametrize("a", [Participant(), Service, AS_TEXT], ids=["stub", "fake", "text"])
@pytest.mark.parametrize(("item", "amount", "verdict"), [("x", 80, "inconclusive"), ("y", 40, "passed")])
def test_a_retry_for_another_amount_is_a_question_though_no_state_shows_amounts(a, item, amount, verdict):
    assert asked(retrying({"item": "x", "amount": 40}, {"item": item, "amount": amount}, a=a))[0] == verdict


@pytest.mark.parametrize("wrap", [float, lambda amount: {"lines": [("mug", amount)]}], ids=["plain", "nested"])
def test_the_question_names_the_argument_and_either_answer_settles_it(wrap):
    make = partial(retrying, {"card": "visa", "x": wrap(1)}, {"card": "amex", "x": wrap(2)})
    assert "ignore=['x']" in asked(make())[1]
    assert asked(make(Step("a.do", "a.undo", ignore=["x"])))[0] == "passed"
    assert asked(make(Step("a.do", "a.undo", varies=True)))[0] == "passed"


def test_a_state_of_statuses_decides_though_the_tries_are_numbered():
    statuses = Participant(Service, state=lambda service: dict.fromkeys(service.held, "held"))
    assert asked(retrying({"item": "x", "key": 1}, {"item": "y", "key": 2}, a=statuses)) == ("passed", "")


def test_a_row_id_that_an_earlier_step_handed_out_is_no_amount():
    def start(order, a, b):
        for _ in range(2):
            if tried(partial(b.do, row=(row := a.do(order=order))), 1):
                return
            a.undo(row=row)

    assert asked(saga(start, Step("a.do", "a.undo", returns=lambda call: 100 + call.occurrence), B)) == ("passed", "")


@pytest.mark.parametrize("a", [Participant(), watched()], ids=["calls", "state"])
@pytest.mark.parametrize(("shares", "verdict"), [((25, 15), "passed"), ((40, 40), "inconclusive")])
def test_a_step_that_varies_must_add_up_or_have_an_invariant(a, shares, verdict):
    def start(order, a):
        if not tried(partial(a.do, item="visa", amount=40), 1):
            for card, share in zip(["amex", "voucher"], shares, strict=True):
                a.do(item=card, amount=share)

    def charges_40(run):
        assert sum(call.args["amount"] for call in run.calls if call.took_effect) in (0, 40)

    graph = CompensationGraph(Step("a.do", "a.undo", varies=True))
    make = partial(SagaHarness, start=start, graph=graph, participants={"a": a}, events=["o1"])
    assert asked(make())[0] == verdict
    assert asked(make(invariants=[charges_40])) == (verdict.replace("inconclusive", "failed"), "")


@pytest.mark.parametrize("a", [Participant(), watched()], ids=["calls", "state"])
@pytest.mark.parametrize("order", ["o1", 7])
@pytest.mark.parametrize(
    ("usual", "instead", "verdict"),
    [
        ([10, 30], [40], "passed"),
        ([10, 30], [30], "inconclusive"),
        ([10, 30], [15, 25], "passed"),
        ([10, 30], [5, 30], "inconclusive"),
        ([20, 20], [20], "inconclusive"),
        ([40], [25], "inconclusive"),
        ([40], [45], "passed"),
    ],
)
def test_a_step_that_varies_and_falls_short_is_a_question(a, order, usual, instead, verdict):
    def start(_, a, b):
        for card, share in zip("xy", usual if tried(b.offer, 1) else instead, strict=False):
            a.do(item=(order, card), amount=share)

    harness = saga(start, Step("a.do", "a.undo", varies=True), a=a, b=Participant())
    report = harness.explore(targets="b", max_faults=1, raises=False)
    assert report.verdict == verdict
    assert ["invariant" in question.fix for question in report.questions] == [True] * (verdict != "passed")


def test_a_step_that_varies_may_be_cheaper_for_want_of_an_optional_one():
    def start(_, a, b):
        a.do(item="x", amount=85 if tried(b.do, 1) else 60)

    steps = Step("b.do", "b.undo", optional=True), Step("a.do", "a.undo", varies=True)
    assert saga(start, *steps, a=watched()).explore(faults="error", targets="b")


def test_a_step_that_varies_may_change_what_a_later_step_moves():
    class Card(Service):
        def capture(self):
            self.held = {"taken": sum(self.held.values())}

    def start(_, a, b):
        a.do(item="x", amount=40 if tried(b.offer, 1) else 45)
        a.capture()

    steps = Step("a.do", "a.undo", varies=True), Step("a.capture", kind="pivot")
    assert saga(start, *steps, a=watched(Card), b=Participant()).explore(targets="b", max_faults=1)


def test_a_number_that_only_the_fallback_has_is_a_question():
    assert "ignore=['fee']" in asked(retrying({"item": "x", "amount": 40}, {"item": "y", "amount": 40, "fee": 3}))[1]


@pytest.mark.parametrize("state", [set, lambda held: dict.fromkeys(held, "held")], ids=["rows", "statuses"])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "passed"), (2, "inconclusive")])
def test_a_state_that_leaves_out_the_amount_of_the_event_does_not_hide_another(state, factor, verdict):
    def start(total, a):
        tried(partial(a.do, "visa", total, key=1), 1) or a.do("amex", total * factor, key=2)

    fake = Participant(Service, state=lambda service: state(service.held))
    assert asked(saga(start, A, event=40, a=fake))[0] == verdict


def test_a_best_effort_step_that_failed_is_no_other_amount_of_a_fallback():
    class Tips(Service):
        def tip(self, amount):
            self.held["tip"] = amount

    def start(_, a):
        tried(partial(a.do, "visa", 40), 1) or a.do("amex", 40)
        tried(partial(a.tip, 5), 1)

    assert saga(start, A, Step("a.tip", kind="best_effort"), a=watched(Tips)).explore(faults="error")


@pytest.mark.parametrize("instead", [[30, 30], [20, 20]])
def test_the_usual_numbers_or_their_sum_in_another_mix_are_other_amounts(instead):
    def start(_, a, b):
        for item, amount in zip("xy", [10, 30] if tried(b.offer, 1) else instead, strict=True):
            a.do(item=item, amount=amount)

    [question] = saga(start, A, b=Participant()).explore(targets="b", max_faults=1, raises=False).questions
    assert "ignore=['amount']" in question.fix


@pytest.mark.parametrize(
    ("moves", "kinds", "asks"), [("undo do", [], False), ("do undo", [], True), ("do", ["incomplete"], False)]
)
def test_a_state_that_is_a_text_cannot_show_what_a_fallback_left(moves, kinds, asks):
    def start(_, a, b):
        a.do("east", 2)
        if not tried(b.do, 1):
            for move in moves.split():
                a.undo("east") if move == "undo" else a.do("west", 2)
            b.do()

    with saga(start, A, B, a=AS_TEXT) as harness:
        harness.inject(Fault.error("b.do"))
        harness.run()
        assert [finding.kind for finding in harness.findings()] == kinds
    report = saga(start, A, B, a=AS_TEXT).explore(faults="error", targets="b.do", max_faults=1, raises=False)
    assert ["Let the state" in question.fix for question in report.questions] == [True] * asks


@pytest.mark.parametrize("fakes", [{}, {"a": watched(), "b": watched()}], ids=["calls", "state"])
@pytest.mark.parametrize(
    ("fare", "makes_up", "verdict"),
    [(300, True, "passed"), (300, False, "inconclusive"), (None, False, "passed")],
    ids=["made up", "short", "no share of anything"],
)
def test_the_shares_of_an_amount_must_add_up_without_an_optional_step(fakes, fare, makes_up, verdict):
    def start(order, a, b):
        has_miles = tried(partial(a.do, item="miles", amount=order["miles"]), 1)
        if not tried(partial(b.do, item="card", amount=300 - order["miles"] * (has_miles or not makes_up)), 1):
            a.undo(item="miles")

    steps = Step("a.do", "a.undo", optional=True), Step("b.do", kind="pivot", varies=makes_up)
    assert asked(saga(start, *steps, event={"fare": fare, "miles": 120}, **fakes))[0] == verdict


@pytest.mark.parametrize(("bills_all", "verdict"), [(False, "passed"), (True, "inconclusive")])
def test_a_bill_must_follow_a_basket_that_lost_an_item(bills_all, verdict):
    def start(basket, a, b):
        if packed := [item for item in basket if tried(partial(a.do, item=item), 1)]:
            b.do(item="bill", amount=40 * len(basket if bills_all else packed))

    steps = Step("a.do", "a.undo", varies=True), Step("b.do", kind="pivot", varies=True, fails_with=[])
    assert asked(saga(start, *steps, event=["x", "y"], b=watched()))[0] == verdict


@pytest.mark.parametrize(("varies", "verdict"), [(False, "passed"), (True, "inconclusive")])
def test_a_step_that_varies_and_ignores_a_missing_amount_is_a_question(varies, verdict):
    def start(order, a, b):
        tried(partial(a.do, item="miles", amount=4000), 1)
        b.do(item="card", amount=230)

    steps = Step("a.do", "a.undo", optional=True), Step("b.do", kind="pivot", varies=varies, fails_with=[])
    assert asked(saga(start, *steps))[0] == verdict


@pytest.mark.parametrize(
    ("factor", "varies", "verdict"), [(1, False, "passed"), (100, False, "inconclusive"), (100, True, "passed")]
)
def test_a_second_provider_must_get_the_amount_of_the_first(factor, varies, verdict):
    def start(order, a, b):
        tried(partial(a.do, amount=order["total"]), 1) or b.do(amount=order["total"] * factor)

    steps = Step("a.do", "a.undo", optional=True), Step("b.do", "b.undo", optional=True, varies=varies, fails_with=[])
    assert asked(saga(start, *steps, event={"total": 40}))[0] == verdict
