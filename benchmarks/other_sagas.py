"""Sagas for the rows on growth, and for the ways in that the reference saga does not use."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from uuid import uuid4

from benchmarks.reference import Refused, Service, total
from sagaharness import CompensationGraph, Participant, SagaHarness, Step


def chain(steps):
    """So many steps, each on its own participant."""
    names = [f"s{number}" for number in range(steps)]
    graph = CompensationGraph(*(Step(f"{name}.take", undo=f"{name}.give_back", fails_with=Refused) for name in names))
    participants = {name: Participant(Service, state=total) for name in names}

    def run(order_id, services):
        with suppress(Refused, TimeoutError):
            for position, service in enumerate(services):  # noqa: B007
                service.take(order_id, 40)
            return
        for service in reversed(services[: position + 1]):
            service.give_back(order_id)

    start = eval(f"lambda order_id, {', '.join(names)}: run(order_id, [{', '.join(names)}])", {"run": run})
    return SagaHarness(start=start, graph=graph, participants=participants, events=["o1"])


class Shelf:
    def __init__(self):
        self.held, self.count = set(), 0

    def reserve(self, order_id, sku):
        self.count += sku not in self.held
        self.held.add(sku)

    def release(self, order_id, sku):
        self.count -= sku in self.held
        self.held.discard(sku)


def basket(items):
    """One reservation for each item, then a charge."""

    def run(skus, shelf, payments):
        for sku in skus:
            shelf.reserve("o1", sku)
        try:
            payments.charge(order_id="o1")
        except Refused:
            for sku in reversed(skus):
                shelf.release("o1", sku)

    graph = CompensationGraph(
        Step("shelf.reserve", undo="shelf.release", idempotent=True),
        Step("payments.charge", kind="pivot", fails_with=Refused),
    )
    participants = {"shelf": Participant(Shelf, state=lambda shelf: shelf.count)}
    skus = tuple(f"sku-{number}" for number in range(items))
    return SagaHarness(start=run, graph=graph, participants=participants, events=[skus])


@dataclass
class Line:
    sku: str
    quantity: int


@dataclass
class Order:
    id: str
    total: Decimal
    lines: list[Line]


class Desk(Service):
    def take(self, order, key):
        super().take(order.id, {"total": order.total, "skus": [line.sku for line in order.lines]})
        return Line(f"receipt-{key}", len(order.lines))

    def give_back(self, order):
        super().give_back(order.id)


def with_records():
    """Mutable dataclasses as arguments and results, and nested dicts as `state`: all must be copied and compared."""
    names = ("stock", "payments", "courier")

    def run(order, stock, payments, courier, support):
        begun = []
        with suppress(Refused, TimeoutError):
            for desk in stock, payments, courier:
                begun.append(desk)
                desk.take(order, key=str(uuid4()))
            return
        for desk in reversed(begun):
            try:
                desk.give_back(order)
            except Exception:
                support.open_ticket(order_id=order.id)

    steps = (Step(f"{name}.take", undo=f"{name}.give_back", key="key", fails_with=Refused) for name in names)
    return SagaHarness(
        start=run,
        graph=CompensationGraph(*steps, escalation="support.open_ticket"),
        participants={name: Participant(Desk, state=lambda desk: desk.held) for name in names},
        events=[Order("o1", Decimal(40), [Line("mug", 1), Line("tea", 2)])],
    )
