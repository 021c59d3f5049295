"""What a report says of an exception, a slow reply or a missing step agrees with the run."""

import asyncio
import sqlite3
import time
from contextlib import closing, suppress
from datetime import timedelta
from runpy import run_path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from transitions import Machine

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step, together
from tests.judging.kit import Refused, Service, saga, watched
from tests.reports.sagas import found

A, B = (Step(f"{name}.do", undo=f"{name}.undo", fails_with=Refused) for name in "ab")
START = """\
def start(order, a, b):
    a.do()
    exceptions, own = [], OSError
    try: b.do()
    {}
"""


def report_of(start, *plan, steps=(A, B)):
    return found(SagaHarness(start=start, graph=CompensationGraph(*steps), events=["o1"]), *plan)


@pytest.mark.parametrize(
    ("clauses", "fate"),
    [
        ("except Exception: a.undo()", "was caught by `except Exception: a.undo()` at s.py:5"),
        ("except: return", "was caught by `except: return` at s.py:5"),
        ("except (KeyError, own): pass", "was caught by `except (KeyError, own): pass` at s.py:5"),
        ("except KeyError: pass", "went past `except KeyError: pass` at s.py:5, and escaped start()"),
        (
            "except KeyError: pass\n    except OSError as e: pass",
            "went past `except KeyError: pass` at s.py:5, and was caught by `except OSError as e: pass` at s.py:6",
        ),
        (
            "except OSError: a.undo(); raise",
            "was caught by `except OSError: a.undo(); raise` at s.py:5, and was raised again out of start()",
        ),
        ("except (\n        KeyError,\n    ):\n        pass", "went past `except (` at s.py:5, and escaped start()"),
        ("except (\n        OSError,\n    ):\n        pass", "was caught by `except (` at s.py:5"),
        ("except OSError:\n        exceptions.append(1)", "was caught by `except OSError` at s.py:5"),
        ("except tuple([OSError]): pass", "was raised"),
    ],
)
def test_the_fate_of_an_exception_does_not_depend_on_layout(clauses, fate, tmp_path):
    (path := tmp_path / "s.py").write_text(START.format(clauses))
    start = run_path(str(path))["start"]
    report = saga(start, A, B).explore(faults="lost_reply", targets=["b"], max_faults=1, raises=False)
    assert report.findings[0].clues[0] == f"TimeoutError at s.py:4 {fate}."


@pytest.mark.parametrize(("kind", "fate"), [("OSError", "was caught by `{}`"), ("KeyError", "went past `{}`")])
def test_nor_does_that_of_one_in_a_suppress_on_one_line(kind, fate, tmp_path):
    line = f"with suppress({kind}): b.do()"
    (path := tmp_path / "s.py").write_text(f"def start(order, a, b):\n    a.do()\n    {line}\n")
    start = run_path(str(path), {"suppress": suppress})["start"]
    report = saga(start, A, B).explore(faults="lost_reply", targets=["b"], max_faults=1, raises=False)
    assert report.findings[0].clues[0].startswith(f"TimeoutError at s.py:3 {fate.format(line)}")


@pytest.mark.parametrize("slow", ["a.do", "a.quote"])
def test_a_saga_that_waited_for_a_slow_reply_is_not_said_to_have_timed_out(slow):
    def start(order, a, b):
        until = time.time() + 60
        a.quote()
        a.do()
        if time.time() < until:
            b.do()

    text = str(report_of(start, Fault.slow(slow, after=61)))
    assert f"after a slow reply from {slow}" in text and f"{slow} was slow to answer." in text
    assert not any(untrue in text for untrue in ("stopped waiting", "no answer", "never heard", "unknown outcome"))


def test_a_saga_that_did_time_out_is_told_so():
    async def start(order, a, b):
        with suppress(TimeoutError):
            await asyncio.wait_for(a.do(), 5)

    assert "stopped waiting for a.do" in report_of(start, Fault.slow("a.do", after=61)).findings[0].advice


def test_what_was_sent_while_a_reply_was_slow_is_named():
    class Booking:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "placed":
                self.bus.publish("Hold")
                self.bus.publish("Charge")
                self.bus.schedule(timedelta(hours=1), "too late")
            elif event == "too late":
                self.bus.publish("Refund")

    graph = CompensationGraph(Step("Hold", undo="Release"), Step("Charge", undo="Refund", returns="charged"))
    harness = SagaHarness(Booking, handle="handle", graph=graph, events=["placed"])
    assert "sent Refund, but no Release" in found(harness, Fault.slow("Charge", after=7200)).findings[0].advice


def test_a_saga_that_went_on_to_read_is_not_said_to_have_sent_nothing():
    def start(order, a, b):
        a.do()
        with suppress(Refused):
            b.do()
        b.status()

    assert "the saga called only b.status." in report_of(start, Fault.error("b.do")).findings[0].advice


def test_a_step_that_was_undone_is_not_said_to_have_been_given_up():
    def start(order, a, b):
        a.do()
        try:
            b.do()
        except TimeoutError:
            a.undo()

    findings = report_of(start, Fault.late("b.do"), steps=(A, Step("b.do", kind="pivot"))).findings
    [finding] = [each for each in findings if each.cause == "unfinished"]
    assert finding.message.endswith("a.do was undone")
    assert finding.advice.startswith("a.do had worked, and the saga undid it with a.undo.")


@pytest.mark.parametrize("folder", ["shop", "sagaharness-demo"])
def test_the_place_of_an_unhandled_exception_does_not_depend_on_its_folders_name(folder, tmp_path):
    (tmp_path / folder).mkdir()
    (path := tmp_path / folder / "s.py").write_text(
        "import threading\ndef start(order):\n    threading.Timer(1, lambda: 1 / 0).start()"
    )
    [finding] = SagaHarness(start=run_path(str(path))["start"]).explore("o1", raises=False).findings
    assert "raised ZeroDivisionError at s.py:3" in finding.message


def test_a_saga_that_did_retry_is_not_told_to():
    def start(order, a, b):
        for _ in range(2):
            with suppress(Exception):
                return a.do(key=order)

    steps, lost = (Step("a.do", undo="a.undo", key="key"), B), Fault.lost_reply("a.do", times=2)
    assert "When the retries run out" in report_of(start, lost, steps=steps).findings[0].advice
    plan = Fault.lost_reply("a.do"), Fault.error("a.do", occurrence=2)
    assert "That a retry failed says nothing of the first" in report_of(start, *plan, steps=steps).findings[0].advice


def test_a_notice_of_the_failure_is_not_taken_for_carrying_on():
    def start(order, a, b, c):
        a.do()
        with suppress(Refused):
            b.do()
        c.tell()

    steps = Step("a.do"), B, Step("c.tell", kind="best_effort")
    advice = report_of(start, Fault.error("b.do"), steps=steps).findings[0].advice
    assert advice.startswith("After b.do failed, the saga sent c.tell.")
    assert "The graph names no undo for a.do" in advice


def test_a_saga_that_raised_is_not_said_to_have_told_nobody():
    def start(order, a, b):
        a.do()
        try:
            b.do()
        except Refused:
            a.undo()

    advice = report_of(start, Fault.error("b.do"), Fault.lost_request("a.undo")).findings[0].advice
    assert "after 1 try, and raised TimeoutError." in advice


def test_the_timer_that_undid_a_finished_saga_is_named():
    class Booking:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "placed":
                self.bus.publish("Hold")
                self.bus.publish("Charge")
                self.bus.schedule(timedelta(hours=1), "expired")
            elif event == "expired":
                self.bus.publish("Release")

    graph = CompensationGraph(Step("Hold", undo="Release"), Step("Charge", undo="Refund", needs=[]))
    [finding] = found(SagaHarness(Booking, handle="handle", graph=graph, events=["placed"])).findings
    assert "sent Release when the timer for expired fired" in finding.advice


def test_the_record_that_a_crash_forestalled_is_named():
    def start(order, a, b, store):
        store.get(order)
        try:
            a.do()
            b.do()
        finally:
            store.update(done=order)

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), store=dict, recover=lambda: None, events=["o1"])
    advice = harness.explore(faults="crash_after", raises=False).findings[0].advice
    assert advice.endswith("With no crash, the next is store.update, after a.do, b.do.")


def test_a_statement_shows_its_table_and_the_sagas_own_line():
    class Base(DeclarativeBase): ...

    class Order(Base):
        __tablename__ = "orders"
        reference_in_the_shop: Mapped[str] = mapped_column(primary_key=True)

    def database():
        Base.metadata.create_all(engine := create_engine("sqlite://"))
        return Session(engine)

    def start(order, a, b, store):
        a.do()
        store.get(Order, order)
        store.add(Order(reference_in_the_shop=order))
        store.commit()

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), store=database, events=["o1"])
    _, select, _, commit = found(harness).findings[0].timeline
    assert select.brief == "store.execute(SELECT ... FROM orders WHER...; 'o1')"
    assert commit.source == f"test_true_accounts.py:{start.__code__.co_firstlineno + 4}"


def test_a_saga_that_gave_up_waiting_with_no_fault_is_told_to_undo():
    async def start(order, a, b):
        await a.do()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 60)
            await b.do()

    place = f"test_true_accounts.py:{start.__code__.co_firstlineno + 3}"
    [finding] = saga(start, A, B).explore(raises=False).findings
    assert finding.advice.endswith(f"give up when its wait at {place} ran out, it must undo a.do.")


def test_a_suppress_of_other_kinds_is_not_said_to_have_caught_it():
    def start(order, a, b):
        a.do()
        with suppress(KeyError, IndexError):
            b.do()

    [finding] = saga(start, A, B).explore(faults="error", targets=["b"], max_faults=1, raises=False).findings
    assert "went past `with suppress(KeyError, IndexError)`" in finding.clues[0]
    assert finding.clues[0].endswith("and escaped start().")


@pytest.mark.parametrize(("options", "is_advised"), [({"idempotent": True}, True), ({}, False)])
def test_a_failure_of_a_repeat_that_the_graph_leaves_open_is_pointed_out(options, is_advised):
    def start(order, a, b):
        a.do()
        for _ in range(2):
            with suppress(TimeoutError):
                return b.do()

    plan = Fault.lost_reply("b.do"), Fault.error("b.do", occurrence=2)
    advice = report_of(start, *plan, steps=(A, Step("b.do", kind="pivot", **options))).findings[0].advice
    assert ("Step('b.do', ..., fails_with=...)" in advice) == is_advised


@pytest.mark.parametrize("target", ["b.undo", "c.look"])
def test_a_saga_that_was_cancelled_in_its_rollback_is_told_to_shield_all_of_it(target):
    async def start(order, a, b, c):
        try:
            await a.do()
            await b.do()
            await c.do()
        except BaseException:
            for call in b.undo, c.look, a.undo:
                await asyncio.shield(call())

    steps = A, B, Step("c.do", kind="pivot")
    [finding] = report_of(start, Fault.error("c.do"), Fault.cancel(target), steps=steps).findings
    assert finding.advice.startswith("The cancellation cut the rollback short. The shield at test_true_accounts.py:")
    assert "asyncio.shield" not in finding.advice


@pytest.mark.parametrize(("wait", "is_said"), [(0, False), (90_000, True)])
def test_a_service_that_acted_twice_a_day_apart_may_have_let_the_key_expire(wait, is_said):
    class Forgetful:
        def __init__(self):
            self.charged, self.until = 0, 0

        def do(self, key):
            self.charged += time.time() >= self.until
            self.until = time.time() + min(wait, 86_400)

    def start(order, a):
        try:
            a.do(key=order)
        except TimeoutError:
            time.sleep(wait)
            a.do(key=order)

    harness = saga(start, Step("a.do", kind="pivot", key="key"), a=Participant(Forgetful, state=lambda a: a.charged))
    [finding] = found(harness, Fault.lost_reply("a.do")).findings
    assert ("landed 1 day, 1:00:00 apart" in finding.advice) == is_said


def test_a_key_that_must_outlive_the_saga_is_to_come_from_the_event():
    def handle(event):
        return {"type": "Charge", "key": uuid4()}

    harness = SagaHarness(
        handle=handle, graph=CompensationGraph(Step("Charge", kind="pivot", key="key")), events=["go"]
    )
    assert "Work the key out from the event" in found(harness, Fault.duplicate("go")).findings[0].advice


@pytest.mark.parametrize("key", ["k1", "k2"])
def test_an_undo_in_vain_that_has_the_key_of_its_action_is_pointed_out(key):
    class Deaf(Service):
        def undo(self, item, key): ...

    def start(order, a, b):
        a.do(order, key="k1")
        try:
            b.do()
        except Refused:
            a.undo(order, key=key)

    harness = saga(start, Step("a.do", "a.undo", key="key"), B, a=watched(Deaf))
    assert ("the key of its action" in found(harness, Fault.error("b.do")).findings[0].advice) == (key == "k1")


@pytest.mark.parametrize("refused", [2, 3])
def test_an_undo_with_the_key_of_one_try_and_the_amount_of_another_has_the_wrong_amount(refused):
    class Account:
        def __init__(self):
            self.held, self.billed = 0, set()

        def do(self, ref, cents):
            self.billed.add(ref)
            self.held += cents

        def undo(self, ref, cents):
            self.held -= cents * (ref in self.billed)

    def start(order, a):
        try:
            for ref, cents in ("r1", 35), ("r2", 33), ("r3", 33):
                a.do(ref, cents)
        except Exception:
            for ref in "r3", "r2", "r1":
                a.undo(ref, 33)

    harness = saga(start, Step("a.do", "a.undo", key="ref"), a=watched(Account))
    [finding] = found(harness, Fault.error("a.do", occurrence=refused)).findings
    assert finding.message.endswith("a.do(ref='r1', cents=35): they differ in cents")


def test_a_retry_that_outlived_the_rollback_is_not_said_to_have_gone_on_as_if_it_had_worked():
    async def patiently(call):
        try:
            await call()
        except TimeoutError:
            await asyncio.sleep(5)
            await call()

    async def start(order, a, b):
        try:
            await asyncio.gather(a.do(), patiently(b.do))
        except Refused:
            await b.undo()

    [finding] = report_of(start, Fault.error("a.do"), Fault.lost_request("b.do")).findings
    assert finding.advice.startswith("The saga sent b.do after b.undo, and never undid it.")


def line_after(function, lines):
    return f"test_true_accounts.py:{function.__code__.co_firstlineno + lines}"


def test_a_call_that_had_ended_is_not_said_to_be_under_way():
    async def abandons(order, a, b):
        task = asyncio.create_task(a.do())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(60)
        await b.do()

    [finding] = report_of(abandons, Fault.error("b.do")).findings
    assert finding.advice.startswith("The saga had no answer from a.do when b.do failed, yet it took effect.")


def test_a_saga_that_waited_for_every_answer_is_not_said_to_lack_one():
    async def start(order, a, b):
        results = await asyncio.gather(a.do(), b.do(), return_exceptions=True)
        for service, result in zip((a, b), results, strict=True):
            if result:
                break
            await service.undo()

    [finding] = report_of(start, Fault.error("a.do")).findings
    assert finding.advice.startswith("b.do answered after a.do had failed.")


def test_the_run_that_passes_is_said_to_send_the_rest_of_a_loop():
    def start(order, a, b):
        for item in "xyz":
            a.do(item=item)
        b.do()

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), events=["o1"])
    text = str(harness.explore(faults="error", targets="a", raises=False))
    assert "After a.do, that run sends another a.do, b.do; this one stops." in text


def test_a_copy_that_comes_at_once_is_not_called_delayed():
    class Counting:
        replies = 0

        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "Order":
                return "Hold"
            self.replies += 1
            if self.replies == 1:
                self.bus.schedule(timedelta(minutes=1), "Tick")
            return "Charge" if event == "Tick" and self.replies == 2 else None

    graph = CompensationGraph(Step("Hold", undo="Free", returns="Held", fails_with=[]), Step("Charge", kind="pivot"))
    text = str(
        SagaHarness(Counting, graph=graph, events=["Order"]).explore(faults="duplicate", targets="Held", raises=False)
    )
    assert "If the second copy of Held is held until all else has happened, the run passes." in text


def test_a_rollback_that_went_on_under_its_shield_was_not_cut_short():
    async def start(order, a, b, c):
        async def roll_back():
            await b.undo()
            await c.undo()

        try:
            await a.do()
            await b.do()
            await c.do()
        except TimeoutError:
            shielded = asyncio.shield(roll_back())
            await shielded
            await a.undo()

    steps = A, B, Step("c.do", undo="c.undo")
    findings = report_of(start, Fault.lost_reply("c.do"), Fault.cancel("b.undo"), steps=steps).findings
    assert findings and not any("asyncio.shield" in finding.advice for finding in findings)


def test_a_call_has_the_line_that_wanted_it_and_not_a_helpers():
    async def retried(call):
        return await asyncio.wait_for(attempt(call), 5)

    async def attempt(call):
        return await call()

    async def start(order, a, b):
        await retried(a.do)
        await retried(b.do)

    [finding] = report_of(start, Fault.error("b.do")).findings
    assert [entry.source for entry in finding.timeline] == [line_after(start, 1), line_after(start, 2)]


def test_a_call_that_only_a_library_makes_has_no_line():
    def build(a, b):
        machine = Machine(states=["new", "done"], initial="new")
        machine.add_transition("go", "new", "done", before=a.do, after=b.do)
        return SimpleNamespace(run=machine.go)

    harness = SagaHarness(build, start="run", graph=CompensationGraph(A, B), events=["o1"])
    [finding] = found(harness, Fault.error("b.do")).findings
    assert [entry.source for entry in finding.timeline] == [None, None]


def test_a_star_clause_is_named_once():
    async def start(order, a, b):
        await a.do()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(b.do())
        except* Refused:
            with suppress(KeyError):
                await a.look()
            order = None  # noqa: F841
        except* KeyError:
            raise

    [finding] = saga(start, A, B).explore(faults="error", max_faults=1, raises=False).findings
    assert finding.clues[0].endswith(
        f"{line_after(start, 3)} was caught by `except* Refused` at {line_after(start, 5)}."
    )


def test_a_refusal_that_comes_after_the_deadline_is_headed_so():
    async def start(order, a, b):
        await a.do()
        await asyncio.wait_for(b.do(), 5)

    report = report_of(start, Fault.error("b.do", after=60))
    assert "after a refusal of b.do that came too late to be heard" in str(report)
    assert "gave no answer in time" in report.findings[0].advice


def test_a_step_with_no_undo_is_not_said_to_be_never_undone():
    def start(order, a, b):
        with suppress(Refused):
            a.do(item=order)
        a.do(item="another")

    def halfway(fake, call):
        fake.do(**call.args)
        raise Refused

    harness = saga(start, Step("a.do", kind="retriable", partly=halfway, varies=True), a=watched(), b=watched())
    [finding] = found(harness, Fault.partial("a.do")).findings
    assert finding.message == "a.do(item='o1') did only part of its work"
    assert "undo" not in finding.advice.lower()


def test_a_first_try_with_no_key_has_none_of_its_own():
    def start(order, a):
        try:
            a.do(item=order)
        except TimeoutError:
            a.do(item=order, key="k")

    harness = saga(start, Step("a.do", kind="pivot", key="key"), a=watched())
    [finding] = found(harness, Fault.lost_reply("a.do")).findings
    assert finding.advice.startswith("It was sent again for want of an answer. Make the key once")


class Table:
    def __init__(self):
        self.rows = {}

    def get(self, key):
        return self.rows.get(key)

    def version(self):
        return 1

    def put(self, key):
        self.rows[key] = True


def click(event, store, a):
    if not store.get(event["order"]):
        store.version()
        a.do(item=event["order"])
        store.put(event["order"])


def test_a_double_click_has_two_lanes_and_its_conflict_is_a_write():
    events = [together({"order": "o1"}, {"order": "o1"})]
    harness = SagaHarness(start=click, store=Table, graph=CompensationGraph(A), events=events)
    [finding] = found(harness, Fault.pause("store.version")).findings
    assert [(each.lane, each.name) for each in finding.timeline if each.conflicts] == [
        ("event 2", "store.put"),
        ("event 1", "store.put"),
    ]
    assert finding.advice.startswith("What store.get told the saga was out of date by store.put.")


def test_an_event_with_no_name_is_not_called_dict():
    def handle(event, a):
        a.do(item=event["order"])

    harness = SagaHarness(handle=handle, graph=CompensationGraph(A), events=[{"order": "o1"}])
    text = str(found(harness, Fault.duplicate("dict")))
    assert "> {'order': 'o1'}" in text
    assert "dict" not in text.replace('Fault.duplicate("dict")', "")


def test_what_went_out_of_date_is_a_read_of_the_table_that_was_written(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as db:
        db.executescript("create table stock(n); insert into stock values(1); create table log(entry);")

    def start(order, store, a):
        with closing(sqlite3.connect(store, isolation_level=None)) as db:
            [(left,)] = db.execute("select n from stock")
            db.execute("begin")
            db.execute("insert into log values(?)", (order,))
            db.commit()
            if left:
                a.do(item=order)
                db.execute("update stock set n = 0")

    harness = SagaHarness(start=start, store=lambda: path, graph=CompensationGraph(A), events=[together("o1", "o2")])
    [finding] = found(harness, Fault.pause("a.do")).findings
    assert finding.advice.startswith(
        "What store.execute(sql='select n from stock') told the saga was out of date by store.execute(sql='update stock"
    )


def test_advice_is_about_one_instance():
    def start(order, a, b):
        a.do(item=order)
        with suppress(Refused):
            b.do(item=order)

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), events=[together("o1", "o2")])
    [finding] = found(harness, Fault.error("b.do")).findings
    assert finding.advice.startswith("After b.do failed, the saga sent nothing more.")


@pytest.mark.parametrize("seconds", [5, 50])
def test_a_block_that_ends_an_exception_has_caught_it(seconds):
    async def start(order, a, b):
        await a.do()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.Lock():
                await asyncio.sleep(10)
                await b.do()

    text = str(saga(start, A, B).explore(faults="error", max_faults=1, raises=False))
    assert ("was caught by `async with asyncio.timeout(seconds)" in text) == (seconds < 10)
    assert ("went past `with suppress(TimeoutError)`" in text and "escaped start()" in text) == (seconds > 10)


def test_a_pivot_that_follows_a_failure_is_the_thing_to_change():
    def start(order, a, b):
        with suppress(Refused):
            a.do()
        b.do()

    text = str(report_of(start, Fault.error("a.do"), steps=(A, Step("b.do", kind="pivot"))))
    assert "The saga sent b.do though it had not seen the last a.do work. Roll back, or retry first." in text


def test_a_pivot_that_follows_an_undo_is_the_thing_to_change():
    def start(order, a, b):
        try:
            a.do()
        except TimeoutError:
            a.undo()
        b.do()

    text = str(report_of(start, Fault.lost_reply("a.do"), steps=(A, Step("b.do", kind="pivot"))))
    assert "The saga sent b.do after a.undo. Once it rolls back, let nothing move it forward." in text


def test_two_undos_for_one_item_name_the_item_that_got_none():
    def start(order, a):
        legs = []
        try:
            for leg in "xy":
                legs.append(leg)
                a.do(leg=leg)
        except Refused:
            for _ in legs:
                a.undo(leg=leg)

    assert "No undo was for a.do(leg='x')." in str(report_of(start, Fault.error("a.do", occurrence=2), steps=(A,)))


def test_a_block_with_its_body_on_its_line_catches_too(tmp_path):
    body = "async def start(order, a):\n    await a.do()\n    async with timeout(5): await sleep(10)\n"
    (path := tmp_path / "s.py").write_text(f"from asyncio import sleep, timeout\n{body}")
    report = saga(run_path(str(path))["start"], A, B).explore(raises=False)
    assert "was caught by `async with timeout(5): await sleep(10)`" in report.findings[0].clues[0]


def test_the_item_that_a_step_lacks_is_named():
    def start(order, a):
        for holder in "xy":
            with suppress(Refused):
                a.do(holder=holder)

    text = str(report_of(start, Fault.error("a.do"), steps=[Step("a.do", kind="retriable", fails_with=Refused)]))
    assert "With no fault a.do(holder='x') stands too, and here it does not." in text


def test_a_note_on_a_step_with_the_name_of_a_secret_is_whole():
    def start(order, card):
        card.auth(order=order)

    report = saga(start, Step("card.auth", "card.void", varies=True)).explore(faults="error", raises=False)
    assert len(report.notes) == 2
    assert "masked" not in str(report)


def test_none_is_shown_where_another_such_call_got_an_answer():
    class Flags(set):
        def set_once(self, name):
            return None if name in self else (self.add(name), "OK")[1]

    def start(order, a, b, store):
        a.do()
        store.set_once(order)
        store.set_once(order)

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), store=Flags)
    harness.run("o1")
    assert [entry.outcome for entry in harness.findings()[0].timeline[:3]] == ["ok", "ok: 'OK'", "ok: None"]


def test_a_repeat_by_another_replica_is_no_retry():
    def start(click, a, store):
        if not store.get(click["order"]):
            with suppress(TimeoutError):
                a.do(click["order"])
            store.update({click["order"]: True})

    clicks = together({"order": "o1", "click": 1}, {"order": "o1", "click": 2})
    harness = SagaHarness(start=start, graph=CompensationGraph(A), store=dict, replicas=2, correlate="order")
    harness.inject(Fault.lost_reply("a.do", after=30))
    harness.run(clicks)
    assert harness.findings()[0].advice.startswith("Each of two replicas sent it.")
