"""Each way to a database is either seen, or asked about."""

import sqlite3
import sys
from contextlib import closing, suppress
from sqlite3 import connect as imported_connect
from types import ModuleType

import psycopg
import psycopg2
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step
from tests.stores.clients import Base, Row
from tests.stores.postgres_server import HOST

GRAPH = CompensationGraph(Step("mail.send", kind="pivot", idempotent=True))


class OwnConnection(sqlite3.Connection):
    pass


OLDER = sqlite3.connect(":memory:", check_same_thread=False)
OPENERS = {
    "sqlite3.connect": lambda: sqlite3.connect(":memory:"),
    "imported": lambda: imported_connect(":memory:"),
    "subclass": lambda: sqlite3.connect(":memory:", factory=OwnConnection),
    "class": lambda: sqlite3.Connection(":memory:"),
    "older than the run": lambda: OLDER,
}


@pytest.mark.parametrize("opener", OPENERS)
def test_statements_on_the_sagas_own_connection_are_calls(opener):
    def start(event):
        with OPENERS[opener]() as db:
            db.execute("CREATE TABLE IF NOT EXISTS log (entry)")
            db.cursor().executemany("INSERT INTO log VALUES (?)", iter([("a",)]))

    with SagaHarness(start=start) as harness:
        harness.inject(Fault.error("store.commit"))
        run = harness.run("go")
    assert [call.name for call in run.calls] == ["store.execute", "store.execute", "store.commit"]
    assert run.calls[1].args == {"sql": "INSERT INTO log VALUES (?)", "parameters": [("a",)]}
    assert isinstance(run.error, sqlite3.OperationalError)
    assert OLDER.execute("PRAGMA busy_timeout").fetchall() == [(5000,)]


def session():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    return orm.Session(engine)


def test_a_write_through_query_is_a_call():
    run = SagaHarness(start=lambda event, store: store.query(Row).delete(), store=session).run("go")
    assert [call.args["sql"] for call in run.calls] == ["DELETE FROM log"]


class Repository:
    def __init__(self):
        self.session = session()

    def save(self, entry):
        self.session.add(Row(entry=entry))
        self.session.commit()


class CarefulRepository(Repository):
    def save(self, entry):
        try:
            super().save(entry)
        except sa.exc.OperationalError:
            self.session.rollback()
            raise


@pytest.mark.parametrize(
    ("store", "error"), [(Repository, sa.exc.PendingRollbackError), (CarefulRepository, type(None))]
)
def test_a_session_behind_a_method_that_failed_must_be_rolled_back(store, error):
    def start(event, store):
        with pytest.raises(sa.exc.OperationalError):
            store.save("a")
        store.save("a")

    harness = SagaHarness(start=start, store=store)
    harness.inject(Fault.error("store.save"))
    assert type(harness.run("go").error) is error


def test_a_sessions_methods_are_not_the_names_of_calls():
    harness = SagaHarness(start=lambda event, store: None, store=session)
    with pytest.raises(SetupError, match=r"store\.commit, store\.execute"):
        harness.inject(Fault.error("store.flush"))
        harness.run("go")


def fixes(use, **options):
    def start(event, mail):
        use()
        while True:
            with suppress(Exception):
                return mail.send()

    report = SagaHarness(start=start, graph=GRAPH, **options).explore("go", targets=["mail"], raises=False)
    assert report.verdict == "inconclusive"
    return " ".join(question.fix for question in report.questions)


@pytest.mark.parametrize("driver", [psycopg, psycopg2])
@pytest.mark.parametrize("is_older", [False, True], ids=["opened in the run", "older"])
def test_a_server_that_is_only_allowed_is_asked_about(driver, is_older, dsn, port):
    with closing(driver.connect(dsn)) as older:

        def use():
            (older if is_older else driver.connect(dsn)).cursor().execute("SELECT 1")

        assert "Postgres(dsn)" in fixes(use, allow=[f"{HOST}:{port}"])


@pytest.mark.parametrize("is_store", [False, True], ids=["a participant's", "the store's"])
def test_a_server_behind_a_class_is_asked_about_only_if_that_is_the_store(is_store, dsn, port):
    class Log:
        def send(self):
            with psycopg.connect(dsn) as db:
                db.execute("SELECT 1")

    def start(event, store, mail):
        (store if is_store else mail).send()

    cast = {"store": Log, "participants": {"mail": Log}, "allow": [f"{HOST}:{port}"]}
    report = SagaHarness(start=start, graph=GRAPH, **cast).explore("go", max_faults=0, raises=False)
    assert ["Postgres(dsn)" in question.fix for question in report.questions] == [True] * is_store


def test_any_other_driver_is_asked_about(monkeypatch):
    driver = ModuleType("otherdb")
    vars(driver).update(apilevel="2.0", connect=lambda: None)
    monkeypatch.setitem(sys.modules, "otherdb", driver)
    assert "SQLite or PostgreSQL" in fixes(lambda: driver.connect())
    assert "SQLite or PostgreSQL" in fixes(lambda: None, store=lambda: [driver.connect()])


def test_a_driver_that_the_run_is_the_first_to_import_is_asked_about(monkeypatch, tmp_path):
    (tmp_path / "latedb.py").write_text("apilevel = '2.0'\nconnect = dict\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "SQLite or PostgreSQL" in fixes(lambda: __import__("latedb").connect())
