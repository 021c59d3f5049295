"""What the saga does to a fake with no call gets a question if the `state` shows it, and a bound if not."""

import asyncio
import copy
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest

from sagaharness import CompensationGraph, Participant, SagaHarness, Step

GRAPH = CompensationGraph(Step("stock.hold", undo="stock.free"), Step("card.charge", kind="pivot"))
BOUND = "no failure where the saga uses stock with no call"


@dataclass
class Ticket:
    stock: "Stock"

    def cancel(self):
        self.stock.holds.clear()


@dataclass
class Receipt:
    ticket: Ticket


class Stock:
    region = "eu"

    def __init__(self):
        self.holds, self.headers, self.timeout = {}, {}, 0

    def hold(self, order):
        self.holds[order] = 1

    def free(self, order):
        self.holds.pop(order, None)

    def _free(self):
        self.holds.clear()

    @property
    def freed(self):
        return self.holds.clear()

    @property
    def count(self):
        return len(self.holds)

    def freeing(self):
        yield self.holds.clear()

    def listing(self):
        yield from list(self.holds)

    def receipt(self):
        return Receipt(Ticket(self))

    def table(self):
        return self.holds

    def closure(self):
        return {"cancel": lambda: self.holds.clear()}


def search(give_up, fake=Stock, state=lambda stock: stock.holds, method="explore"):
    def buy(order, stock, card):
        stock.hold(order)
        try:
            card.charge(order)
        except Exception:
            give_up(stock)
            stock.free(order)

    harness = SagaHarness(start=buy, graph=GRAPH, participants={"stock": Participant(fake, state=state)})
    return getattr(harness, method)("o1", faults="error", targets="card", raises=False)


WAYS_IN = {
    "assignment": lambda stock: setattr(stock, "holds", {}),
    "container": lambda stock: stock.holds.clear(),
    "private method": lambda stock: stock._free(),
    "property": lambda stock: stock.freed,
    "generator": lambda stock: list(stock.freeing()),
    "handle in a field": lambda stock: stock.receipt().ticket.cancel(),
    "its own table": lambda stock: stock.table().clear(),
    "closure": lambda stock: stock.closure()["cancel"](),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_change_of_the_state_is_a_question(way):
    report = search(WAYS_IN[way])
    (question,) = report.questions
    assert report.verdict == "inconclusive"
    assert "changes the state of stock with no call" in question.seen
    assert [fault.target for fault in question.plan] == ["card.charge"]


def test_fuzzing_asks_too():
    assert search(WAYS_IN["container"], method="fuzz").questions


@pytest.mark.parametrize("way", WAYS_IN)
def test_with_no_state_it_is_a_bound(way):
    report = search(WAYS_IN[way], state=None)
    assert report
    assert BOUND in report.bounds


@pytest.mark.parametrize(
    "use",
    [
        lambda stock: setattr(stock, "timeout", 5),
        lambda stock: stock.headers.update(trace="t1"),
        lambda stock: stock.count,
        lambda stock: len(stock.holds),
    ],
)
def test_so_is_a_setting_or_a_read(use):
    report = search(use)
    assert report
    assert BOUND in report.bounds


@pytest.mark.parametrize(
    "use", [lambda stock: stock.region, lambda stock: list(stock.listing()), lambda stock: dict(stock.table()).clear()]
)
def test_a_constant_or_an_answer_that_is_only_read_is_neither(use):
    report = search(use)
    assert report
    assert BOUND not in report.bounds


def test_what_a_fake_does_by_itself_is_not_the_sagas():
    class Expiring(Stock):
        def hold(self, order):
            super().hold(order)
            threading.Timer(5, self.holds.clear).start()

    def wait(stock):
        stock.headers.update(trace="t1")
        time.sleep(10)
        stock.headers.update(trace="t2")

    assert not search(wait, Expiring).questions


def test_nor_is_the_work_of_an_async_fake_or_of_the_sagas_factory():
    class Slow(Stock):
        async def hold(self, order):
            self.holds[order] = 0
            await asyncio.sleep(1)
            self.holds[order] = 1

    class Buy:
        def __init__(self, stock, card):
            self.stock, self.card, stock.holds = stock, card, {"o0": 1}

        async def run(self, order):
            await asyncio.gather(self.stock.hold(order), asyncio.sleep(0.5))
            try:
                await self.card.charge(order)
            except Exception:
                self.stock.free(order)

    stock = Participant(Slow, state=lambda stock: stock.holds.get("o1"))
    harness = SagaHarness(Buy, graph=GRAPH, participants={"stock": stock})
    assert BOUND not in harness.explore("o1", faults="error", targets="card").bounds


def test_the_saga_may_change_its_own_object_that_a_fake_has_kept():
    class Keeping(Stock):
        def hold(self, order):
            self.holds[order["id"]] = order
            return order

        def free(self, order):
            del self.holds[order["id"]]

    def buy(order, stock, card):
        stock.hold(order)
        order["status"] = "held"
        try:
            card.charge(order)
        except Exception:
            stock.free(order)

    stock = Participant(Keeping, state=lambda stock: stock.holds)
    harness = SagaHarness(start=buy, graph=GRAPH, participants={"stock": stock})
    assert BOUND in harness.explore({"id": "o1"}, faults="error", targets="card").bounds


class Records:
    keep = staticmethod(lambda record: record)

    def __init__(self):
        self.rows = {}

    def save(self, record):
        self.rows[record["id"]] = self.keep(record)

    def all(self):
        return self.keep(list(self.rows.values()))


class Copies(Records):
    keep = staticmethod(copy.deepcopy)


def recovering(store, *, reads_status):
    def buy(order, store, stock, card):
        store.save(record := {"id": order, "status": "new"})
        record["status"] = "holding"
        stock.hold(order)
        with suppress(Exception):
            card.charge(order)

    def recover(store, stock):
        for record in store.all():
            if record["status"] == "holding" or not reads_status:
                stock.free(record["id"])

    stock = Participant(Stock, state=lambda stock: stock.holds)
    harness = SagaHarness(start=buy, recover=recover, store=store, graph=GRAPH, participants={"stock": stock})
    return harness.explore("o1", max_faults=1, faults="crash_after", targets="stock", raises=False)


def test_recovery_by_a_change_that_was_never_saved_is_a_question():
    (question,) = recovering(Records, reads_status=True).questions
    assert "copies" in question.fix
    assert recovering(Copies, reads_status=True).findings[0].plan == question.plan


@pytest.mark.parametrize("store", [Records, Copies])
def test_a_store_need_not_copy_if_recovery_does_not_depend_on_that(store):
    assert recovering(store, reads_status=False)
