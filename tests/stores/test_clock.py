"""A database's own clock is the run's."""

import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from sagaharness import CompensationGraph, SagaHarness, Step
from sagaharness.postgres import Postgres
from tests.stores.conftest import database

HOUR = 3600
HOLDS = "CREATE TABLE holds (id text, since {} DEFAULT CURRENT_TIMESTAMP)"
SCHEMA = f"""
    {HOLDS.format("timestamptz")};
    CREATE TABLE notes (made timestamptz DEFAULT now(), stamped timestamptz);
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN NEW.stamped = CURRENT_TIMESTAMP; RETURN NEW; END$$;
    CREATE TRIGGER stamp BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION stamp();
    CREATE VIEW present AS SELECT now() AS called, CURRENT_TIMESTAMP(3) AS keyword
"""
ON_SQLITE = [
    "CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "datetime()", "date('now', '+1 day')", "time('NOW')",
    "strftime('%Y')", "strftime('now %s', 'now')", "round(julianday('now'), 1)", "date('2020-02-29', '+1 year')",
    "date(NULL)", "datetime(0, 'unixepoch')",
]  # fmt: skip
ON_POSTGRES = [
    "now()", "CURRENT_TIMESTAMP", "current_timestamp(0)", "LOCALTIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "LOCALTIME",
    "statement_timestamp()", "clock_timestamp()", "'current_date'", "1 AS current_date", "age(timestamp '2020-01-01')",
]  # fmt: skip


@pytest.fixture(scope="module")
def clocked(port):
    return database(port, "clocked", SCHEMA)


def in_memory():
    db = sqlite3.connect(":memory:")
    db.execute(HOLDS.format("text"))
    return db


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "sqlite":
        return in_memory
    return Postgres(request.getfixturevalue("clocked"), psycopg.connect)


def result_of(start, store, **options):
    with SagaHarness(start=start, store=store, **options) as harness:
        run = harness.run()
        if run.error:
            raise run.error
        return run.result


@pytest.mark.parametrize(("limit", "verdict"), [(HOUR, "failed"), (3 * HOUR, "passed")])
def test_a_sweeper_goes_by_the_age_that_a_default_gave_its_row(store, limit, verdict):
    def buy(order, store, seats, card):
        seats.hold(order=order)
        store.execute("INSERT INTO holds (id) VALUES ('o1')")
        store.commit()
        card.charge(order=order)
        time.sleep(2 * HOUR)
        [(since, now)] = store.execute("SELECT since, CURRENT_TIMESTAMP FROM holds").fetchall()
        if (datetime.fromisoformat(str(now)) - datetime.fromisoformat(str(since))).total_seconds() > limit:
            with suppress(Exception):
                seats.free(order=order)

    graph = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))
    assert SagaHarness(start=buy, store=store, graph=graph).explore("o1", max_faults=0, raises=False).verdict == verdict


def test_sqlites_functions_give_what_its_own_do_at_that_time():
    sql = f"SELECT datetime('now'), {', '.join(ON_SQLITE)}"
    with closing(sqlite3.connect(":memory:")) as real:
        expected = real.execute(sql).fetchone()
    now = datetime.fromisoformat(expected[0]).replace(tzinfo=UTC)
    assert result_of(lambda store: store.execute(sql).fetchone(), in_memory, now=now) == expected


def test_postgres_gives_the_types_and_values_that_it_would_at_that_time(clocked):
    def read(db):
        cursor = db.execute(f"SELECT {', '.join(ON_POSTGRES)}")
        return [(column.name, column.type_code) for column in cursor.description], cursor.fetchone()

    with psycopg.connect(clocked) as real:
        columns, values = read(real)
    seen = result_of(lambda store: read(store), Postgres(clocked, psycopg.connect), now=values[0])
    assert seen == (columns, (*values[:7], values[0], values[0], *values[9:]))


def test_on_postgres_now_is_when_the_transaction_began(clocked):
    def start(store):
        began = datetime.now(UTC)
        store.execute("SELECT 1")
        time.sleep(HOUR)
        times = store.execute("SELECT now(), statement_timestamp()").fetchone()
        store.commit()
        times += store.execute("INSERT INTO notes DEFAULT VALUES RETURNING *").fetchone()
        times += store.execute("SELECT * FROM present").fetchone()
        return [(each - began) / timedelta(hours=1) for each in times]

    assert result_of(start, Postgres(clocked, psycopg.connect)) == [0, 1, 1, 1, 1, 1]


def test_postgres_parses_the_literal_now_by_its_real_clock_so_that_is_asked_about(clocked):
    def start(event, store, mail):
        store.execute("INSERT INTO holds VALUES ('o1', 'now')")
        mail.send()

    graph = CompensationGraph(Step("mail.send", kind="pivot"))
    harness = SagaHarness(start=start, store=Postgres(clocked, psycopg.connect), graph=graph)
    (question,) = harness.explore("go", max_faults=0, raises=False).questions
    assert "as a parameter" in question.fix
