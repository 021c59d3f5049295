"""Any event may go to any replica, also to the one that had the last."""

import sqlite3
import time
from datetime import timedelta

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step, together

STICKY = Fault.pause("o1", form="sticky")


class Refused(Exception):
    pass


class Service:
    def __init__(self):
        self.held = set()

    def take(self, order_id):
        self.held.add(order_id)

    def free(self, order_id):
        self.held.discard(order_id)


class Checkout:
    def __init__(self, stock, card):
        self.stock, self.card, self.reserved = stock, card, []

    def undo_list(self):
        return []

    def run(self, order_id):
        reserved = self.undo_list()
        try:
            self.stock.take(order_id)
            reserved.append(order_id)
            self.card.take(order_id)
        except Refused:
            while reserved:
                self.stock.free(reserved.pop())


class KeepsItsUndoList(Checkout):
    def undo_list(self):
        return self.reserved


def shop(saga, events):
    names = "stock", "card"
    return SagaHarness(
        saga,
        graph=CompensationGraph(*(Step(f"{name}.take", undo=f"{name}.free", fails_with=Refused) for name in names)),
        participants=dict.fromkeys(names, Participant(Service, state=lambda service: service.held)),
        replicas=2,
        events=events,
    )


@pytest.mark.parametrize("events", [["o1", "o2"], [together("o1", "o2")]], ids=["in a row", "together"])
@pytest.mark.parametrize("search", ["explore", "fuzz"])
def test_an_order_that_undoes_the_last_one_on_its_replica(events, search):
    options = {"faults": ["error"], "max_faults": 1, "raises": False} | ({"seed": 0} if search == "fuzz" else {})
    assert getattr(shop(Checkout, events), search)(**options).verdict == "passed"
    report = getattr(shop(KeepsItsUndoList, events), search)(**options)
    finding = report.findings[0]
    assert finding.plan[1:] == (STICKY,)
    assert "It needs one replica: if they take turns, the run passes." in str(report)
    again = shop(KeepsItsUndoList, events)
    again.inject(*eval(repr(finding.plan)))
    again.run()
    assert finding.kind in [each.kind for each in again.findings()]


def test_a_busy_replica_is_skipped_even_so():
    harness = shop(Checkout, [together("o1", "o2")])
    harness.inject(STICKY)
    assert {call.replica for call in harness.run().calls} == {0}
    harness.close()
    harness.inject(STICKY, Fault.pause("card.take"))
    assert {call.replica for call in harness.run().calls} == {0, 1}


@pytest.mark.parametrize("options", [{"form": "stiky"}, {"form": "sticky", "after": 3}])
def test_a_pause_has_no_other_form(options):
    with pytest.raises(SetupError, match='one form, "sticky"'):
        Fault.pause("o1", **options)


class Account:
    def __init__(self):
        self.balance = 100

    def read(self):
        return self.balance

    def write(self, order_id, balance):
        self.balance = balance


class Teller:
    def __init__(self, account):
        self.account = account

    def run(self, order_id):
        self.account.write(order_id, self.account.read() - 10)


class CachingTeller(Teller):
    balance = None

    def run(self, order_id):
        self.balance = (self.balance or self.account.read()) - 10
        self.account.write(order_id, self.balance)


@pytest.mark.parametrize(
    ("saga", "replicas", "kinds"), [(CachingTeller, 2, ["race"]), (CachingTeller, 1, []), (Teller, 2, [])]
)
def test_a_cache_goes_stale_though_no_two_orders_overlap(saga, replicas, kinds):
    report = SagaHarness(
        saga,
        graph=CompensationGraph(Step("account.write", kind="pivot")),
        participants={"account": Participant(Account, state=Account.read)},
        replicas=replicas,
    ).explore("o1", "o2", "o3", max_faults=0, raises=False)
    assert [finding.kind for finding in report.findings] == kinds
    assert ("It needs two replicas" in str(report)) == bool(kinds)
    assert bool(report) != bool(kinds)


def outbox():
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.execute("CREATE TABLE outbox (order_id TEXT PRIMARY KEY)")
    return database


class Post:
    def __init__(self):
        self.sent = []

    def send(self, order_id):
        self.sent.append(order_id)


@pytest.mark.parametrize(("claims", "kinds"), [(True, set()), (False, {"not_idempotent"})])
def test_a_row_that_one_order_relays_for_another_is_the_others(claims, kinds):
    def place(order_id, store, card, post):
        card.take(order_id)
        store.execute("INSERT INTO outbox VALUES (?)", (order_id,))
        for (found,) in store.execute("SELECT order_id FROM outbox").fetchall():
            if store.execute("DELETE FROM outbox WHERE order_id = ?", (found,)).rowcount or not claims:
                post.send(found)

    report = SagaHarness(
        start=place,
        store=outbox,
        graph=CompensationGraph(Step("card.take", kind="pivot"), Step("post.send", kind="retriable")),
        participants={"card": Service, "post": Participant(Post, state=lambda post: post.sent)},
        replicas=2,
    ).explore(together("o1", "o2"), max_faults=0, raises=False)
    assert {finding.kind for finding in report.findings} == kinds
    assert bool(report) != bool(kinds)


class Table(dict):
    def load(self, order_id):
        return self.get(order_id)

    def save(self, order_id, status):
        self[order_id] = status


class Resender:
    def __init__(self, store, bus):
        self.store, self.bus = store, bus

    def handle(self, event):
        status = self.store.load(event["id"])
        if event["type"] == "Charged":
            self.store.save(event["id"], "done")
        elif status != "done":
            self.bus.publish("Charge", key=event["id"])


@pytest.mark.parametrize(("lost", "kinds"), [(1, []), (2, ["stuck"])])
def test_a_spare_copy_needs_no_answer_once_its_twin_has_one(lost, kinds):
    charge = Step("Charge", kind="pivot", key="key", returns={"type": "Charged", "id": "o1"})
    harness = SagaHarness(Resender, store=Table, graph=CompensationGraph(charge), replicas=2, correlate="id")
    # The paused copy leaves last.
    harness.inject(Fault.pause("Charge"), Fault.lost_reply("Charge", occurrence=3 - lost, times=lost))
    run = harness.run(together({"type": "Placed", "id": "o1"}, {"type": "Nudged", "id": "o1"}))
    assert len([call for call in run.calls if call.name == "Charge"]) == 2
    assert [finding.kind for finding in harness.findings()] == kinds


class Claims(dict):
    def note(self, order, status):
        self[order] = status, time.time()

    def stale(self):
        return [order for order, (status, at) in self.items() if status == "open" and time.time() - at > 60]


class Swept:
    def __init__(self, store, stock, post):
        self.store, self.stock, self.post = store, stock, post

    def handle(self, event):
        if "order" in event:
            self.store.note(event["order"], "open")
            self.stock.hold(order=event["order"])
            self.post.send(order=event["order"])
            self.store.note(event["order"], "done")
        else:
            for order in self.store.stale():
                self.stock.free(order=order)


def test_a_sweeper_that_is_a_later_event_overtakes_a_stalled_worker():
    graph = CompensationGraph(Step("stock.hold", undo="stock.free"), Step("post.send", kind="pivot"))
    events = [{"type": "Placed", "order": "o1"}, timedelta(minutes=5), {"type": "Sweep"}]
    harness = SagaHarness(Swept, graph=graph, store=Claims, replicas=2, correlate="order", events=events)
    (pause,) = harness.explore(max_faults=0, raises=False).findings[0].plan
    assert (pause.kind, pause.after >= 300) == ("pause", True)
