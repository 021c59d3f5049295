"""Runs that are dropped halfway leave nothing behind and make no noise."""

import asyncio
import gc
import logging
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import cache
from types import SimpleNamespace

import anyio
import pytest

from benchmarks import reference
from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.simulation.shop import Bank, kinds, place, shop

pytestmark = pytest.mark.filterwarnings("error")
log = logging.getLogger(__name__)
LOCK = threading.Lock()


def swallows_everything(order, stock):
    while True:
        try:
            while True:
                try:
                    stock.reserve(order)
                except:  # noqa: E722
                    log.exception("again")
        except:  # noqa: E722
            time.sleep(1)


async def swallows_everything_async(order, stock):
    async def inner():
        while True:
            try:
                await asyncio.Event().wait()
            except:  # noqa: E722
                log.exception("again")

    while True:
        with suppress(BaseException):
            await inner()


async def has_tasks_and_generators(order, stock):
    async def ticks():
        try:
            while True:
                yield
        finally:
            await asyncio.sleep(1)

    never_started = asyncio.sleep(1)
    await anext(generator := ticks())
    async with asyncio.TaskGroup() as group, asyncio.timeout(60):
        group.create_task(asyncio.wait_for(asyncio.sleep(5), 10))
        group.create_task(asyncio.to_thread(stock.reserve, order))
        stock.reserve(order)
    await never_started
    await generator.aclose()


async def uses_anyio(order, stock):
    with anyio.fail_after(60):
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep, 10)
            await anyio.to_thread.run_sync(stock.reserve, order)


def runs_its_own_loop(order, stock):
    asyncio.run(has_tasks_and_generators(order, stock))


def holds_a_lock_and_a_pool(order, stock):
    LOCK.acquire()
    with ThreadPoolExecutor() as pool:
        pool.submit(stock.reserve, order).result()


SAGAS = [
    place,
    swallows_everything,
    swallows_everything_async,
    has_tasks_and_generators,
    uses_anyio,
    runs_its_own_loop,
    holds_a_lock_and_a_pool,
]


recipe_of = cache(lambda saga: shop(saga))


def abandon(saga):
    harness = copy(recipe_of(saga))
    harness.advance()
    return weakref.ref(harness.participants["stock"])


@pytest.mark.parametrize("saga", SAGAS)
def test_an_abandoned_run_is_freed_in_silence(saga, caplog, capfd):
    fakes = [abandon(saga) for _ in range(20)]
    gc.collect()
    gc.collect()
    assert not any(fake() for fake in fakes)
    assert not LOCK.locked()
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_ten_thousand_abandoned_runs_leak_nothing():
    def objects_after(count):
        for number in range(count):
            abandon(swallows_everything if number % 20 == 0 else place)
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(100)
    assert objects_after(10_000) - settled < 100


def test_a_crashed_saga_cleans_up_nothing_and_logs_nothing(caplog):
    async def saga(order, stock, bank):
        stock.reserve(order)
        try:
            await asyncio.to_thread(bank.charge, order)
        finally:
            log.error("cleaning up")
            stock.release(order)

    with shop(saga, store=dict, recover=lambda: None) as harness:
        harness.inject(Fault.crash_after("bank.charge"))
        harness.run()
    gc.collect()
    assert (harness.participants["stock"].held, caplog.text) == ({"o1"}, "")
    assert harness.saga is None


def test_the_collector_stays_off_dead_code():
    """Hypothesis's callback reads the clock, which there could crash CPython 3.11."""
    collects = []

    def saga(order, stock):
        try:
            stock.reserve(order)
        finally:
            collects.append(gc.isenabled())

    with shop(saga) as harness:
        harness.advance()
    assert (collects, gc.isenabled()) == ([False], True)


def test_dead_code_may_import():
    def saga(order, stock):
        try:
            stock.reserve(order)
        finally:
            with suppress(ImportError):
                import a_module_that_is_not_installed  # noqa: F401

    assert [abandon(saga) for _ in range(2)]
    assert shop(saga).run().error is None


def test_a_search_that_leaves_runs_paused_puts_patched_globals_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "patched_shop", module := SimpleNamespace(bank="the real bank"))

    def saga(order, stock):
        module.bank.charge(order)
        threading.Event().wait()

    report = shop(saga, participants={"bank": Participant(Bank, patch="patched_shop.bank")}).explore(raises=False)
    assert (kinds(report), module.bank) == (["stuck"], "the real bank")


@pytest.mark.parametrize("make", [reference.harness, reference.async_harness])
def test_a_search_frees_its_runs_without_the_collector(make):
    make().explore(max_faults=1)
    gc.collect()
    gc.disable()
    try:
        runs = make().explore(faults=["error", "lost_reply", "late", "duplicate"]).runs
        assert gc.collect() < runs
    finally:
        gc.enable()


@pytest.mark.parametrize("kept", ["bus", "bank", "support"])
def test_a_participant_that_outlives_its_run_makes_the_search_inconclusive(kept):
    class Mail:
        def send_mail(self, command):
            pass

    first = {}

    def saga(order, bus, bank, support):
        given = {"bus": bus, "bank": bank, "support": support}
        given[kept] = first.setdefault(kept, given[kept])
        given["bus"].publish("SendMail")
        given["bank"].charge(order)
        given["support"].page(order)

    graph = CompensationGraph(Step("bank.charge", undo="bank.refund"), escalation="support.page")
    harness = SagaHarness(start=saga, graph=graph, participants={"bank": Bank, "mail": Mail})
    report = harness.explore("o1", raises=False)
    assert report.verdict == "inconclusive"
    assert "gave two different runs" in str(report)
    assert harness.run("o1").error is None
