"""A heartbeat is no timeout, and a count is a count, wherever the saga keeps them."""

import sqlite3
import time
from collections import UserDict
from itertools import product

import psycopg
import pytest

from sagaharness import CompensationGraph, SagaHarness, Step
from sagaharness.postgres import Postgres
from sagaharness.redis import Redis
from tests.stores.conftest import database

HOUR, DAY = 3600, 86_400
SCHEMA = """
    CREATE TABLE orders (since float); CREATE TABLE beats (at float);
    CREATE TABLE worker (seen float, beats int); INSERT INTO worker VALUES (0, 0)
"""


class InSql:
    def __init__(self, db):
        self.db = db

    def run(self, sql):
        self.db.execute(sql)
        self.db.commit()

    def note_order(self):
        self.run(f"INSERT INTO orders VALUES ({time.time()})")

    def touch(self):
        self.run(f"UPDATE worker SET seen = {time.time()}")

    def append(self):
        self.run(f"INSERT INTO beats VALUES ({time.time()})")

    def sweep_in_vain(self):
        self.run("DELETE FROM orders WHERE since < 0")

    def give_up(self):
        self.touch()
        self.run(f"DELETE FROM orders WHERE since < {time.time() - 2 * DAY}")

    def count_to(self, most):
        self.run("UPDATE worker SET beats = beats + 1")
        return bool(self.db.execute(f"SELECT 1 FROM worker WHERE beats = {most}").fetchall())


class InRedis:
    def __init__(self, client):
        self.client = client

    def note_order(self):
        self.client.zadd("orders", {"o1": time.time()})

    def touch(self):
        self.client.set("seen", time.time(), ex=DAY)

    def append(self):
        self.client.xadd("beats", {"at": time.time()})

    def sweep_in_vain(self):
        self.client.zremrangebyscore("orders", -1, 0)

    def give_up(self):
        self.touch()
        self.client.zremrangebyscore("orders", 0, time.time() - 2 * DAY)

    def count_to(self, most):
        return self.client.incr("beats") == most


def in_sqlite(path):
    db = sqlite3.connect(path)
    db.execute("PRAGMA synchronous = OFF")
    db.executescript("DROP TABLE IF EXISTS orders; DROP TABLE IF EXISTS beats; DROP TABLE IF EXISTS worker;" + SCHEMA)
    return db


@pytest.fixture(scope="module")
def beats_dsn(port):
    return database(port, "beats", SCHEMA)


@pytest.fixture
def stack(request, tmp_path):
    if request.param == "redis":
        return Redis(), InRedis
    if request.param == "postgres":
        return Postgres(request.getfixturevalue("beats_dsn"), psycopg.connect), InSql
    return lambda: in_sqlite(tmp_path / "db" if request.param == "file" else ":memory:"), InSql


def losing_a_command(store, note_order, beat):
    def handle(event, bus, store):
        if event == "placed":
            note_order(store)
            bus.publish("Charge")
        if event == "tick":
            beat(store)
        if event != "charged":
            bus.schedule(6 * HOUR, "tick")

    graph = CompensationGraph(Step("Charge", kind="pivot", returns="charged"))
    harness = SagaHarness(handle=handle, store=store, graph=graph)
    return harness.explore("placed", faults="lost_request", raises=False)


@pytest.mark.parametrize(
    ("stack", "beat"),
    [
        *product(["memory", "redis"], ["touch", "append", "sweep_in_vain", "give_up"]),
        *product(["file", "postgres"], ["sweep_in_vain", "give_up"]),
    ],
    indirect=["stack"],
)
def test_a_lost_command_is_stuck_unless_a_beat_gives_it_up(stack, beat):
    store, using = stack
    report = losing_a_command(store, lambda db: using(db).note_order(), lambda db: getattr(using(db), beat)())
    assert [finding.kind for finding in report.findings] == ["stuck"] * (beat != "give_up")
    assert report.questions == []


def test_a_store_that_cannot_be_read_is_asked_about():
    report = losing_a_command(UserDict, lambda store: None, lambda store: store.update(seen=time.time()))
    (question,) = report.questions
    assert "store.update" in question.seen


@pytest.mark.parametrize("stack", ["memory", "redis"], indirect=True)
@pytest.mark.parametrize(("most", "verdict"), [(300, "failed"), (-1, "passed")])
def test_a_count_of_beats_in_the_store_is_made_up(stack, most, verdict):
    store, using = stack

    def serve(order, store, seats, card):
        seats.hold(order=order)
        card.charge(order=order)
        while True:
            time.sleep(2 * HOUR)
            if using(store).count_to(most):
                seats.free(order=order)

    graph = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))
    harness = SagaHarness(start=serve, store=store, graph=graph)
    assert harness.explore("o1", max_faults=0, raises=False).verdict == verdict
