"""One small saga for each thing that a draft must get right, or ask about."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

import pytest

from sagaharness import CompensationGraph, Participant, SagaHarness, SetupError, Step
from tests.cases.test_known_verdicts import known_cases
from tests.inference.test_infer import with_stubs, without_graph


class Status(Enum):
    PAID = 1
    DECLINED = 2


@dataclass(frozen=True)
class Receipt:
    order: str
    status: Status


def harness_of(start, events=("o1",), **fakes):
    return SagaHarness(start=start, participants={"stock": Participant()} | fakes, events=events)


def refusals(graph):
    return {step.action: step.fails_with for step in graph.steps if step.fails_with is not None}


def asked(graph):
    return " ".join(map(str, graph.questions))


def as_printed(graph):
    namespace = {}
    exec(graph.to_python(), namespace)
    return namespace["graph"]


def says_yes(order, stock, payments):
    stock.reserve(order)
    if not payments.charge(order):
        stock.release(order)


def says_ok(order, stock, payments):
    stock.reserve(order)
    if not payments.charge(order)["ok"]:
        stock.release(order)


def says_paid(order, stock, payments):
    stock.reserve(order)
    if payments.charge(order)["status"] != "paid":
        stock.release(order)


def says_rejected(order, stock, payments):
    stock.reserve(order)
    if payments.charge(order) == "rejected":
        stock.release(order)


def gives_a_receipt(order, stock, payments):
    stock.reserve(order)
    if payments.charge(order).status is not Status.PAID:
        stock.release(order)


@pytest.mark.parametrize(
    ("saga", "success", "refusal"),
    [
        (says_yes, True, False),
        (says_ok, {"ok": True, "id": 7}, {"ok": False, "id": 7}),
        (says_paid, {"status": "paid"}, {"status": "declined"}),
        (says_rejected, "taken", "rejected"),
        (gives_a_receipt, Receipt("o1", Status.PAID), Receipt("o1", Status.DECLINED)),
    ],
)
def test_a_refusal_that_is_a_return_value(saga, success, refusal):
    class Payments:
        def charge(self, order):
            return success

    graph = harness_of(saga, payments=Payments).infer_graph()
    steps = Step("stock.reserve", "stock.release"), Step("payments.charge", kind="pivot", fails_with=refusal)
    assert graph.steps == steps == as_printed(graph).steps


def takes_no_notice(order, payments, stock):
    payments.charge(order)
    stock.reserve(order)


def test_a_no_that_the_saga_misses_is_still_a_refusal():
    class Payments:
        def charge(self, order):
            if order == "poor":
                return False
            self.charged = order
            return True

    assert refusals(harness_of(takes_no_notice, payments=Payments).infer_graph()) == {"payments.charge": False}


def test_another_answer_that_the_saga_misses_is_a_question():
    class Payments:
        def charge(self, order):
            return "pending" if order == "slow" else "paid"

    graph = harness_of(takes_no_notice, payments=Payments).infer_graph()
    assert not refusals(graph)
    assert "can also answer 'pending'" in asked(graph)
    assert "# QUESTION: Its fake can also answer" in graph.to_python()


class Services:
    def reserve(self, command):
        return "stock_reserved"

    def charge(self, command):
        return "card_charged"

    def release(self, command):
        pass


def test_a_refusal_that_is_a_reply():
    def handle(event, bus):
        if event == "placed":
            bus.publish("reserve")
        elif event == "stock_reserved":
            bus.publish("charge")
        elif event == "card_declined":
            bus.publish("release")
        elif event == "stock_refused":
            pass

    graph = SagaHarness(handle=handle, participants={"services": Services}).infer_graph("placed")
    assert graph.steps == (
        Step("reserve", "release", fails_with="stock_refused"),
        Step("charge", kind="pivot", fails_with="card_declined"),
    )


def test_a_reply_that_is_not_found_is_a_question():
    def handle(event, bus):
        return "reserve" if event == "placed" else None

    graph = SagaHarness(handle=handle, participants={"services": Services}).infer_graph("placed")
    assert "Give that reply as fails_with=" in asked(graph)


def test_a_refusal_that_is_a_status_or_a_body_and_paths_with_ids(tmp_path):
    flask, requests = pytest.importorskip("flask"), pytest.importorskip("requests")

    def shop():
        app = flask.Flask("shop")
        app.post("/items/<sku>/hold", endpoint="hold")(lambda sku: {"held": True})
        app.post("/items/<sku>/release", endpoint="release")(lambda sku: {})
        app.post("/charges", endpoint="charge")(lambda: {})
        return app

    def place(order):
        def post(path):
            return requests.post(f"http://shop.test{path}", timeout=5)

        held = []
        for line in order["lines"]:
            if not post(f"/items/{line['sku']}/hold").json().get("held"):
                break
            held.append(line["sku"])
        if len(held) < len(order["lines"]) or post("/charges").status_code == 402:
            for sku in held:
                post(f"/items/{sku}/release")

    order = {"lines": [{"sku": "mug"}, {"sku": "tea"}]}
    graph = SagaHarness(start=place, participants={"shop": Participant(shop, url="http://shop.test")}).infer_graph(
        order
    )
    assert graph.steps == (
        Step("shop.POST /items/{sku}/hold", "shop.POST /items/{sku}/release", fails_with=(200, {"held": False})),
        Step("shop.POST /charges", kind="pivot", fails_with=402),
    )
    assert as_printed(graph) == graph
    assert "fails_with=(200, {'held': False})" in repr(graph)
    (file := tmp_path / "graph.yaml").write_text(graph.to_yaml())
    assert CompensationGraph.load(file) == graph


def test_an_id_that_the_service_gave_is_not_named_after_a_quantity_that_equals_it():
    flask, requests = pytest.importorskip("flask"), pytest.importorskip("requests")

    def shop():
        app = flask.Flask("shop")
        app.post("/holds", endpoint="hold")(lambda: {"id": 1})
        app.delete("/holds/<hold>", endpoint="release")(lambda hold: {})
        return app

    def place(order, payments):
        hold = requests.post("http://shop.test/holds", json=order, timeout=5).json()["id"]
        try:
            payments.charge()
        except Exception:
            requests.delete(f"http://shop.test/holds/{hold}", timeout=5)

    participants = {"shop": Participant(shop, url="http://shop.test"), "payments": Participant()}
    graph = SagaHarness(start=place, participants=participants).infer_graph({"quantity": 1})
    assert graph.steps[0].undo == "shop.DELETE /holds/{id}"


class OneWay:
    def book(self, order): ...


@pytest.mark.parametrize(
    ("last", "earlier", "undo"),
    [(Participant(), 2, "cars.cancel"), (Participant(), 1, None), (Participant(OneWay), 2, None)],
)
def test_the_last_of_several_like_steps_is_undone_like_the_others_unless_its_fake_cannot(last, earlier, undo):
    def place(order, stock, hotels, cars):
        done = []
        try:
            for service in *[stock, hotels][:earlier], cars:
                service.book(order=order)
                done.append(service)
        except Exception:
            for service in reversed(done):
                service.cancel(order=order)

    assert harness_of(place, hotels=Participant(), cars=last).infer_graph().steps[-1].undo == undo


def test_a_word_that_every_step_has_does_not_make_a_notice_an_undo():
    class Stock:
        def order_created(self, command):
            return "held" if command else "sold_out"

        def release_stock(self, command): ...

    class Cards:
        def order_priced(self, command):
            return "paid" if command else "declined"

    def handle(event):
        return {
            "placed": ["OrderCreated"],
            "held": ["OrderPriced"],
            "paid": ["OrderConfirmed"],
            "sold_out": ["OrderDropped"],
            "declined": ["ReleaseStock", "OrderDropped"],
        }[event]

    graph = SagaHarness(handle=handle, participants={"stock": Stock, "cards": Cards}).infer_graph("placed")
    assert [step.undo for step in graph.steps] == ["ReleaseStock", None, None]


def test_progress_in_a_shared_context_is_ignored_but_an_amount_is_not():
    def place(order, stock, payments):
        context = {"order": order, "stage": "holding", "quantity": 2}
        stock.reserve(context=context)
        context.update(stage="paying", quantity=1)
        try:
            payments.charge(context=context)
        except Exception:
            stock.release(context=context)

    assert harness_of(place, payments=Participant()).infer_graph().steps[0].ignore == ("stage",)


def drafted(name):
    (case,) = (case.values[0] for case in known_cases() if case.id == name)
    return SagaHarness(**without_graph(case["make"]())).infer_graph()


def test_an_undo_that_leaves_a_part_of_the_state_alone_is_not_that_steps():
    graph = drafted("case_best_effort_masks_state: refunds 4000 cents")
    assert [step.undo for step in graph.steps] == [None, "wallet.refund", None]
    assert [question.step for question in graph.questions if "best_effort" in question.fix] == [
        "wallet.add_visit_point"
    ]


def test_a_read_that_lists_the_work_is_no_step():
    graph = drafted("case_equal_lines_from_a_read: equal lines that a read returned")
    assert graph == CompensationGraph(Step("stock.reserve", "stock.release"), escalation="support.open_ticket")
    assert "Give the step returns=" in asked(graph)


def test_a_split_payment_varies():
    assert drafted("case_split_tender: card pays all when the voucher is refused").steps[0].varies


def test_a_line_that_is_just_left_out_is_a_question():
    def hold(lines, stock):
        for line in lines:
            with suppress(Exception):
                stock.reserve(line)

    graph = harness_of(hold, [["mug", "tea"]]).infer_graph()
    assert not graph.steps[0].varies
    assert "varies=True" in asked(graph)


def test_a_counter_and_a_remark_are_ignored_but_no_amount():
    def place(order, payments, stock):
        for number in 1, 2, 3:
            with suppress(TimeoutError):
                payments.charge(order=order, n=number, amount=40, text="Your order")
                break
        try:
            stock.reserve(order=order)
        except Exception:
            payments.refund(order=order, amount=4, text="We are sorry")

    assert set(harness_of(place, payments=Participant()).infer_graph().steps[0].ignore) == {"n", "text"}


class Deduplicating:
    def __init__(self):
        self.charges = {}

    def charge(self, order, token):
        self.charges[token] = order


def test_a_key_is_known_by_what_it_does():
    def pay(order, payments):
        token = str(uuid.uuid4())
        for _ in range(3):
            with suppress(TimeoutError):
                return payments.charge(order, token=token)

    payments = Participant(Deduplicating, state=lambda fake: fake.charges)
    assert harness_of(pay, payments=payments).infer_graph().steps[0].key == "token"
    unsure = harness_of(pay, payments=Participant()).infer_graph()
    assert unsure.steps[0].key is None
    assert "add key='token'" in asked(unsure)


def test_two_chains_side_by_side():
    async def book(trip, flights, hotels):
        async def chain(supplier):
            await supplier.hold(trip)
            await supplier.pay(trip)

        if any(await asyncio.gather(chain(flights), chain(hotels), return_exceptions=True)):
            for supplier in flights, hotels:
                await supplier.refund_pay(trip)
                await supplier.release_hold(trip)

    graph = with_stubs(book, "flights", "hotels").infer_graph()
    assert graph.needs == {
        "flights.hold": (),
        "hotels.hold": (),
        "flights.pay": ("flights.hold",),
        "hotels.pay": ("hotels.hold",),
    }
    assert graph.by_action["hotels.pay"] == Step("hotels.pay", "hotels.refund_pay", needs=["hotels.hold"])


def test_steps_in_a_pool_that_nothing_undoes_are_not_excused():
    def book(trip, flights, hotels):
        with ThreadPoolExecutor() as pool:
            pool.submit(flights.book, trip).add_done_callback(lambda job: job.exception())
            pool.submit(hotels.book, trip).add_done_callback(lambda job: job.exception())

    graph = with_stubs(book, "flights", "hotels").infer_graph()
    assert graph.steps[0] == Step("flights.book")
    assert graph.check(raises=False).verdict == "failed"


def test_a_notice_of_either_ending_is_no_pivot():
    def place(order, stock, payments, feed):
        try:
            stock.reserve(order)
            payments.charge(order)
        except Exception:
            stock.release(order)
        feed.post(order)

    graph = with_stubs(place, "stock", "payments", "feed").infer_graph()
    assert [step.kind for step in graph.steps] == ["compensable", "pivot", "best_effort"]


class Shipping:
    def book(self, order):
        pass

    def cancel(self, order):
        pass


def test_the_undo_of_the_last_step_which_no_run_needs():
    def place(order, stock, shipping):
        done = []
        try:
            for action, undo in (stock.reserve, stock.release), (shipping.book, shipping.cancel):
                action(order)
                done.append(undo)
        except Exception:
            for undo in done:
                undo(order)

    assert harness_of(place, shipping=Shipping).infer_graph().steps[1] == Step("shipping.book", "shipping.cancel")


class Rejected(Exception):
    pass


def test_an_error_that_every_failure_ends_in_is_no_escalation():
    def place(order, stock, payments):
        stock.reserve(order)
        try:
            payments.charge(order)
        except Exception as error:
            try:
                stock.release(order)
            finally:
                raise Rejected from error

    assert with_stubs(place, "stock", "payments").infer_graph().escalation is None


SEEN = set()
BREAKER = {"failures": 0}


def remembers(order, stock):
    if order not in SEEN:
        SEEN.add(order)
        stock.reserve(order)


def breaks_the_circuit(order, stock):
    if not BREAKER["failures"]:
        try:
            stock.reserve(order)
        except TimeoutError:
            BREAKER["failures"] += 1


@pytest.mark.parametrize(("saga", "name"), [(remembers, "SEEN"), (breaks_the_circuit, "BREAKER")])
def test_state_that_outlives_a_run_is_named(saga, name):
    with pytest.raises(SetupError, match=rf"Some state outlives a run. These changed: \S+\.{name}\. "):
        harness_of(saga).infer_graph()


class Numbered:
    last = 0

    def run(self, order):
        Numbered.last += 1
        self.stock.reserve(order, number=Numbered.last)

    def __init__(self, stock):
        self.stock = stock


def test_a_counter_that_outlives_a_run_is_a_question():
    assert "Numbered.last" in asked(SagaHarness(Numbered, participants={"stock": Participant()}).infer_graph("o1"))


def test_a_handlers_exception_is_shown():
    def handle(event, bus):
        bus.publish("reserve") if event == "placed" else event.order_id

    with pytest.raises(SetupError, match=r"(?s)With no fault .* raised AttributeError.*event.order_id"):
        SagaHarness(handle=handle, participants={"services": Services}).infer_graph("placed")


def test_an_exception_that_the_saga_swallows_is_shown():
    def place(order, stock):
        with suppress(Exception):
            return stock.reserve(order)["id"]

    assert "With no fault, TypeError: 'NoneType' object is not subscriptable" in asked(harness_of(place).infer_graph())


def test_a_slip_in_the_rollback_is_shown():
    def place(order, stock, payments):
        stock.reserve(order)
        try:
            payments.charge(order)
        except Exception:
            stock.release(order.id)

    assert "AttributeError: 'str' object has no attribute 'id'" in " ".join(
        with_stubs(place, "stock", "payments").infer_graph().remarks
    )


def test_a_guess_that_would_excuse_a_bug_is_a_question():
    class Books(set):
        def take(self, order):
            self.add(order)

        def release(self, order):
            self.discard(order)

    def start(order, stock, card, post, gifts, metrics):
        stock.take(order)
        try:
            with suppress(Exception):
                card.take(order)
            post.take(order)
        except Exception:
            try:
                card.release(order)
                stock.release(order)
            except Exception:
                metrics.increment()
        finally:
            gifts.take(order)

    fakes = dict.fromkeys(("stock", "card", "post", "gifts"), Participant(Books, state=set))
    questions = harness_of(start, metrics=Participant(), **fakes).infer_graph().questions
    assert {
        ("card.take", "If it must happen, take out optional=True."),
        ("gifts.take", 'If it belongs only to a success, write kind="pivot".'),
        (None, "If no person acts on it, take it out."),
    } <= {(question.step, question.fix) for question in questions}
