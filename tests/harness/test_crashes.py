"""A crash takes all that the process held, and nothing that lives elsewhere."""

import asyncio
import io
import logging
import os
import queue
import sqlite3
import threading
from collections import UserDict
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from unittest.mock import Mock

import cachetools
import fastapi
import pytest
import requests
from sortedcontainers import SortedDict
from transitions import Machine

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step

ORDERS, COUNT, QUEUE, ROWS, WATCHED, SPY = {}, 0, queue.Queue(), [], [], Mock()
DATABASE = None


class Log:
    def note(self):
        pass


class Registry:
    orders = set()  # noqa: RUF012


@cache
def cached_orders():
    return []


def in_a_dict():
    ORDERS[len(ORDERS)] = "o1"
    return len(ORDERS)


def in_a_number():
    global COUNT
    COUNT += 1
    return COUNT


def in_a_queue():
    QUEUE.put("o1")
    return QUEUE.qsize()


def in_a_simple_queue(orders):
    return lambda: orders.put("o1") or orders.qsize()


def in_an_event(event):
    return lambda: (event.is_set(), event.set())[0]


def in_a_class():
    Registry.orders.add(len(Registry.orders))
    return len(Registry.orders)


def in_a_cache():
    cached_orders().append("o1")
    return len(cached_orders())


def in_a_closure(orders):
    return lambda: orders.append("o1") or len(orders)


def counts_across_a_crash(remember, store=Log):
    """How many more orders the second process remembers than the first, each having added one."""
    seen = []

    def start(order, store):
        seen.append(remember())
        store.note()

    with SagaHarness(start=start, store=store) as harness:
        harness.inject(Fault.crash_after("store.note"))
        harness.run("o1")
    first, second = seen
    return second - first


@pytest.mark.parametrize("remember", [in_a_dict, in_a_number, in_a_queue, in_a_class, in_a_closure([])])
def test_it_takes_the_sagas_own_memory(remember):
    assert counts_across_a_crash(remember) == 0


@dataclass(slots=True)
class Slotted:
    count: int = 0


def in_slots(held):
    def remember():
        held.count += 1
        return held.count

    return remember


def in_a_mapping(orders):
    return lambda: orders.update({len(orders): "o1"}) or len(orders)


def in_attributes(held):
    return lambda: setattr(held, "count", getattr(held, "count", 0) + 1) or held.count


def in_a_librarys_closure():
    orders = cachetools.cached({})(lambda: [])
    return lambda: orders().append("o1") or len(orders())


def in_the_environment():
    os.environ["SAGA_ORDERS"] = os.environ.get("SAGA_ORDERS", "") + "o"
    return len(os.environ["SAGA_ORDERS"])


def on_a_module():
    logging.orders = getattr(logging, "orders", 0) + 1
    return logging.orders


def on_a_librarys_class():
    import requests

    requests.Session.orders += 1
    return requests.Session.orders


def on_a_client(session):
    def remember():
        session.orders = getattr(session, "orders", 0) + 1
        return session.orders

    return remember


def in_a_context_variable(orders):
    return lambda: orders.get().append("o1") or len(orders.get())


@pytest.mark.parametrize(
    "remember",
    [
        in_the_environment,
        on_a_module,
        on_a_librarys_class,
        on_a_client(requests.Session()),
        in_a_context_variable(ContextVar("orders", default=[])),  # noqa: B039
    ],
)
def test_it_takes_what_the_saga_puts_into_a_library(remember, monkeypatch):
    monkeypatch.setenv("SAGA_ORDERS", "")
    monkeypatch.setattr(logging, "orders", 0, raising=False)
    monkeypatch.setattr(requests.Session, "orders", 0, raising=False)
    assert counts_across_a_crash(remember) == 0


def behind_a_librarys_object():
    (app := fastapi.FastAPI()).get("/")(in_a_dict)
    return lambda: app.routes[-1].endpoint()


@pytest.mark.parametrize(
    "remember",
    [
        in_slots(Slotted()),
        in_a_simple_queue(queue.SimpleQueue()),
        in_an_event(threading.Event()),
        in_an_event(asyncio.Event()),
        in_a_mapping(cachetools.TTLCache(10, 60)),
        in_a_mapping(cachetools.LRUCache(10)),
        in_a_mapping(SortedDict()),
        in_a_mapping(UserDict()),
        in_attributes(threading.local()),
        in_attributes(fastapi.FastAPI().state),
        in_a_librarys_closure(),
        behind_a_librarys_object(),
    ],
)
def test_it_takes_what_the_saga_keeps_in_any_other_object(remember):
    assert counts_across_a_crash(remember) == 0


def logging_undos_in(log, store=Log):
    def buy(order, store, seats, card):
        log[order] = "holding"
        seats.hold(order=order)
        store.note()
        card.charge(order=order)
        del log[order]

    def recover(seats):
        for order in list(log):
            seats.free(order=order)
            del log[order]

    graph = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))
    harness = SagaHarness(start=buy, recover=recover, store=store, graph=graph)
    return harness.explore("o1", max_faults=1, faults="crash_before", raises=False)


def test_an_undo_log_in_a_librarys_cache_is_lost_unless_the_store_holds_it():
    log = cachetools.LRUCache(10)

    class Holder(Log):
        rows = log

    assert {finding.kind for finding in logging_undos_in(log).findings} == {"incomplete"}
    assert logging_undos_in(log, Holder).verdict == "passed"


@pytest.mark.parametrize("is_written", [True, False])
def test_a_container_in_c_that_has_changed_is_asked_about(is_written):
    journal = io.StringIO("o0")

    def start(order, store, card):
        journal.write(order * is_written)
        store.note()
        card.charge(order=order)

    harness = SagaHarness(start=start, store=Log, graph=CompensationGraph(Step("card.charge", kind="pivot")))
    report = harness.explore("o1", max_faults=1, faults="crash_before", raises=False)
    assert ["StringIO" in question.seen for question in report.questions] == [True] * is_written


@pytest.mark.parametrize("is_the_store", [True, False])
def test_a_database_in_memory_is_asked_about_unless_it_is_the_store(is_the_store):
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("CREATE TABLE log (order_id)")

    def start(order, card):
        db.execute("INSERT INTO log VALUES (?)", [order])
        card.charge(order=order)

    harness = SagaHarness(
        start=start,
        recover=lambda: db.execute("DELETE FROM log"),
        store=(lambda: db) if is_the_store else Log,
        graph=CompensationGraph(Step("card.charge", kind="pivot")),
    )
    report = harness.explore("o1", max_faults=1, faults="crash_before", raises=False)
    db.close()
    assert ["in memory" in question.seen for question in report.questions] == [True] * (not is_the_store)


def test_it_empties_a_cache():
    cached_orders.cache_clear()
    assert counts_across_a_crash(in_a_cache) == 0


def test_it_leaves_what_the_store_holds():
    class Table(Log):
        def __init__(self):
            self.rows = ROWS

    assert counts_across_a_crash(lambda: ROWS.append("o1") or len(ROWS), Table) == 1


def test_an_attribute_of_the_store_is_no_global_of_that_name():
    class Table(Log):
        def __init__(self):
            self.ORDERS = {}

    assert counts_across_a_crash(in_a_dict, Table) == 0


def test_it_leaves_a_patched_global_and_what_the_test_watches():
    def start(order):
        WATCHED.append(order)
        SPY(order)
        DATABASE.note()

    with SagaHarness(start=start, store=Participant(Log, patch=f"{__name__}.DATABASE")) as harness:
        harness.inject(Fault.crash_after("store.note"))
        assert len(harness.run("o1").calls) == 2
    assert (WATCHED, SPY.call_count) == (["o1", "o1"], 2)


def test_it_takes_the_queue_of_a_shared_machine():
    machine = Machine(model=None, states=["new", "paid"], initial="new", queued=True)
    machine.add_transition("pay", "new", "paid", before="note")

    class Order:
        def __init__(self, store):
            self.note = store.note
            machine.add_model(self)

    with SagaHarness(Order, store=Log) as harness:
        harness.inject(Fault.crash_before("store.note"))
        assert harness.run("pay").saga.state == "paid"
