"""Run by test_django.py, in a Python of their own, once for each kind of database."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.test import TestCase
from shop.models import Customer, Order

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step, together
from sagaharness.django import Database

ON_POSTGRES = connection.vendor == "postgresql"
GRAPH = CompensationGraph(
    Step("payments.charge", kind="pivot", idempotent=True), Step("shipping.dispatch", kind="retriable", idempotent=True)
)
CRASHES = ["crash_before", "crash_after"]


def statuses():
    return list(Order.objects.order_by("pk").values_list("status", flat=True))


def insist(call, **named):
    while True:
        with suppress(Exception):
            return call(**named)
        time.sleep(5)


class Checkout:
    def __init__(self, payments, shipping):
        self.payments, self.shipping = payments, shipping

    def place(self, name):
        Order.objects.create(customer=Customer.objects.get(name=name))
        self.recover()

    def recover(self):
        with transaction.atomic():
            for order in Order.objects.select_for_update().exclude(status="done"):
                insist(self.payments.charge, order=order.pk)
                transaction.on_commit(lambda order=order: self.ship(order))

    def ship(self, order):
        insist(self.shipping.dispatch, order=order.pk)
        order.status = "done"
        order.save()


class OneBigTransaction(Checkout):
    place = transaction.atomic(Checkout.place)


def harness(saga, **options):
    return SagaHarness(saga, start="place", recover="recover", store=Database(), graph=GRAPH, events=["Ada"], **options)


class UnderTestCase(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.customer = Customer.objects.create(name="Ada")

    def test_a_sound_saga_passes_and_leaves_no_row(self):
        def only_one_order(run):
            return Order.objects.count() <= 1

        assert harness(Checkout, invariants=[only_one_order]).explore(faults=CRASHES, max_faults=1).verdict == "passed"
        assert (statuses(), Customer.objects.get()) == ([], self.customer)

    def test_a_crash_loses_the_open_transaction(self):
        report = harness(OneBigTransaction).explore(faults=CRASHES, max_faults=1, raises=False)
        assert (Fault.crash_after("payments.charge"),) in [finding.plan for finding in report.findings]

    def test_workers_see_the_rows_too(self):
        assert harness(Checkout).explore(faults=["crash_after"], max_faults=1, workers=2).verdict == "passed"


@pytest.mark.parametrize("commits", [False, True], ids=["in a transaction", "transactional"])
def test_the_test_can_look_at_a_runs_rows(commits, request):
    request.getfixturevalue("transactional_db" if commits else "db")
    Order.objects.create(customer=Customer.objects.create(name="Ada"), status="done")
    with harness(Checkout) as checkout:
        run = checkout.run()
        assert (run.error, checkout.findings()) == (None, [])
        with run.participants["store"]:
            assert statuses() == ["done", "done"]
    assert statuses() == ["done"]


def test_one_store_starts_each_harness_from_the_rows_of_its_time(db):
    store = Database("default")
    for count in 1, 2:
        Order.objects.create()
        with SagaHarness(start=lambda event: Order.objects.count(), store=store) as counting:
            assert counting.run("go").result == count


def test_a_crash_forgets_the_hooks_and_the_depth_of_atomic(db):
    seen = []

    def start(event):
        with transaction.atomic():
            transaction.on_commit(lambda: seen.append("hook"))
            Order.objects.create(status="lost")

    def recover():
        seen.append(connection.in_atomic_block)
        with transaction.atomic():
            Order.objects.create(status="kept")
        seen.append(statuses())

    with SagaHarness(start=start, recover=recover, store=Database()) as crashing:
        crashing.inject(Fault.crash_before("store.commit"))
        assert crashing.run("go").error is None
    assert seen == [False, ["kept"]]


def test_an_async_saga(db):
    async def start(event, mail):
        await Order.objects.acreate()
        assert await Order.objects.acount() == 1
        await mail.send()

    graph = CompensationGraph(Step("mail.send", kind="pivot"))
    harness = SagaHarness(start=start, recover=lambda: None, store=Database(), graph=graph)
    report = harness.explore("go", faults=["error"], max_faults=1)
    assert (report.verdict, report.runs) == ("passed", 5)


def test_the_orm_with_no_store_is_asked_about(db):
    def start(event, payments, shipping):
        Order.objects.count()
        insist(payments.charge)
        insist(shipping.dispatch)

    report = SagaHarness(start=start, graph=GRAPH).explore("go", targets=["payments"], raises=False)
    assert report.verdict == "inconclusive"
    assert 'Give store=sagaharness.django.Database("default").' in [question.fix for question in report.questions]


def test_an_unknown_alias_is_refused(db):
    with pytest.raises(SetupError, match="Did you mean 'default'"):
        SagaHarness(start=lambda event: None, store=Database("defualt")).run("go")


@pytest.mark.parametrize(("options", "expected"), [({}, (1, 60)), ({"skip_locked": True}, (2, 1))])
def test_select_for_update(options, expected, db):
    def take(after, **options):
        time.sleep(after)
        with transaction.atomic():
            number = Order.objects.select_for_update(**options).order_by("pk").first().pk
            taken = time.monotonic()
            time.sleep(60)
        return number, taken

    def start(event):
        began = time.monotonic()
        with ThreadPoolExecutor() as pool:
            pool.submit(take, 0)
            number, taken = pool.submit(take, 1, **options).result()
        return number, round(taken - began)

    Order.objects.bulk_create([Order(pk=1), Order(pk=2)])
    with SagaHarness(start=start, store=Database()) as racing:
        # SQLite has no row locks, so there Django leaves the clause out.
        assert racing.run("go").result == (expected if ON_POSTGRES else (1, 1))


@pytest.mark.parametrize("replicas", [None, 2])
def test_racing_orders_do_not_share_a_transaction(replicas, db):
    seen = []

    def start(order):
        with transaction.atomic():
            seen.append((order, statuses(), len(connection.atomic_blocks)))
            if order == "o1":
                Order.objects.create()
                time.sleep(5)

    with SagaHarness(start=start, store=Database(), replicas=replicas) as racing:
        assert racing.run(together("o1", "o2")).error is None
    assert seen == [("o1", [], 1), ("o2", [], 1)]


# Against a database that really fails


@contextmanager
def noting(seen):
    try:
        yield
        seen.append("ok")
    except DatabaseError as error:
        seen.append(type(error))


def write(seen, savepoint):
    with noting(seen), transaction.atomic():
        transaction.on_commit(lambda: seen.append("hook"))
        with noting(seen), transaction.atomic(savepoint=savepoint):
            transaction.on_commit(lambda: seen.append("inner hook"))
            Order.objects.create(status="first")
        with noting(seen):
            Order.objects.create(status="second")
    return seen


@contextmanager
def failing_on_postgres(call):
    body, trigger = {
        "execute": (
            "PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(10)",
            "TRIGGER t BEFORE INSERT ON shop_order",
        ),
        "commit": ("RAISE disk_full", "CONSTRAINT TRIGGER t AFTER INSERT ON shop_order INITIALLY DEFERRED"),
    }[call]
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; END'")
        cursor.execute(f"CREATE {trigger} FOR EACH ROW WHEN (new.status = 'first') EXECUTE FUNCTION fail()")
        yield
        cursor.execute("DROP FUNCTION fail CASCADE")


@contextmanager
def failing_on_sqlite(call):
    def let_go_after_one(execute, sql, *others):
        try:
            return execute(sql, *others)
        finally:
            if call == "execute" and sql.startswith("INSERT"):
                other.rollback()

    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as other:
        other.executescript("BEGIN IMMEDIATE" if call == "execute" else "BEGIN; SELECT * FROM shop_order")
        with connection.execute_wrapper(let_go_after_one):
            yield


@pytest.mark.parametrize("savepoint", [False, True])
@pytest.mark.parametrize("call", ["execute", "commit"])
def test_against_a_real_failure(call, savepoint, transactional_db):
    with SagaHarness(start=lambda event: (write([], savepoint), statuses()), store=Database()) as writing:
        writing.inject(Fault.error(f"store.{call}"))
        simulated = writing.run("go").result
    with (failing_on_postgres if ON_POSTGRES else failing_on_sqlite)(call):
        seen = write([], savepoint)
    assert simulated == (seen, statuses())
    assert statuses() == ["second"] * (call == "execute" and savepoint)
