import asyncio
import os
import pickle
import random
import secrets
import sys
import threading
import time
import weakref
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from inspect import isbuiltin
from random import getstate, seed, setstate
from time import monotonic, sleep
from uuid import uuid4

import backoff
import freezegun
import pytest
import stamina
import tenacity

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step
from tests.simulation.shop import outcome, place, shop

MONTH = timedelta(days=30).total_seconds()


def test_every_clock_follows_the_run_even_if_bound_early():
    def saga(order):
        clocks = monotonic, time.time, lambda: time.monotonic_ns() / 1e9, lambda: datetime.now(UTC).timestamp()
        before = [clock() for clock in clocks]
        sleep(MONTH)
        return [clock() - then for clock, then in zip(clocks, before, strict=True)], date.today()

    assert outcome(saga, now=datetime(2031, 3, 1, 12)) == (([MONTH] * 4, date(2031, 3, 31)), MONTH)


def test_the_clock_stands_still_and_perf_counter_does_not():
    def saga(order):
        now, until = datetime.now(), time.perf_counter() + 0.005
        while time.perf_counter() < until:
            pass
        return datetime.now() - now

    assert outcome(saga) == (timedelta(0), 0)


def test_randomness_follows_the_seed_and_leaves_the_tests_own_alone():
    def saga(order):
        return random.random(), random.gauss(), random.Random().randrange(10**9), uuid4(), secrets.token_hex()

    state = random.getstate()
    first, again, other = (outcome(saga, seed=seed)[0] for seed in (1, 1, 2))
    assert first == again
    assert not set(first) & set(other)
    assert random.getstate() == state


@pytest.mark.parametrize("builtin", [monotonic, sleep, time.time, time.gmtime, os.urandom, threading.get_ident])
def test_a_redirected_builtin_is_still_itself(builtin):
    names, reference = {builtin: "found"}, weakref.ref(builtin)

    def describe(_):
        copies = pickle.loads(pickle.dumps(builtin)), deepcopy(builtin), weakref.ref(builtin)(), reference()
        return copies, names.get(builtin), isbuiltin(builtin), repr(builtin), builtin.__module__, builtin.__doc__

    assert outcome(describe)[0] == describe(None)


def test_seeding_and_rewinding_act_on_the_run_as_on_a_real_process():
    def draw(_):
        seed("a seed")
        first, state = random.gauss(), getstate()
        drawn = random.gauss(), random.random(), random.randrange(10**9)
        setstate(state)
        assert (random.gauss(), random.random(), random.randrange(10**9)) == drawn
        return first, drawn

    before = getstate()
    in_a_run = outcome(draw)[0]
    assert getstate() == before
    assert in_a_run == draw(None)
    setstate(before)


def test_a_run_leaves_no_spare_gaussian_to_the_next():
    drawn = set()
    shop(lambda order, stock, bank, support: drawn.add(random.gauss()) or place(order, stock, bank, support)).explore()
    twin = random.Random(0)
    assert (twin.gauss() in drawn, twin.gauss() in drawn) == (True, False)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The name of a module that is not yet loaded, and that draws a value as it is."""
    (tmp_path / "eager.py").write_text("import random\nID = random.random()")
    monkeypatch.syspath_prepend(tmp_path)
    yield "eager"
    sys.modules.pop("eager", None)


def test_a_first_import_leaves_the_values_of_its_run_alone(library):
    def saga(order):
        return random.random(), import_module(library).ID, uuid4()

    assert outcome(saga) == outcome(saga)


def test_a_module_that_one_run_imports_again_draws_again(library):
    def saga(order):
        return [(import_module(library).ID, sys.modules.pop(library))[0] for _ in range(3)]

    ids = outcome(saga)[0]
    assert len(set(ids)) == 3
    assert outcome(saga)[0] == ids


def test_a_reading_through_a_method_that_was_bound_before_the_run_is_noticed():
    """Only time-machine sees such a reading, and it tells nobody but its traveller."""

    def saga(order, stock, now=datetime.now):
        stock.reserve(order=order, at=now())
        sleep(1)
        stock.release(order=order, at=now())

    with SagaHarness(start=saga, graph=CompensationGraph(Step("stock.reserve", undo="stock.release"))) as harness:
        harness.run("o1")
        assert harness.findings() == []


def test_freezegun_is_refused_by_name():
    # It would otherwise touch each attribute of each module, and so import what others import lazily.
    frozen = freezegun.freeze_time("2020-01-01", ignore=list(sys.modules))
    with frozen, pytest.raises(SetupError, match=r"Take freeze_time off .* now="):
        outcome(lambda order: None)
    assert outcome(lambda order: date.today().year, now=datetime(2040, 6, 1))[0] == 2040


def test_between_calls_the_clock_and_randomness_are_real():
    def saga(order):
        sleep(MONTH)

    with shop(saga, now=datetime(2001, 1, 1)) as harness:
        harness.advance()
        assert datetime.now().year > 2001
        assert uuid4() != uuid4()
        began = monotonic()
        sleep(0.002)
        assert 0.002 <= monotonic() - began < MONTH


RETRIERS = {
    "tenacity": tenacity.retry(wait=tenacity.wait_random(50, 60), stop=tenacity.stop_after_delay(600), reraise=True),
    "backoff": backoff.on_exception(backoff.expo, Exception, factor=50, max_time=600, logger=None),
    "stamina": stamina.retry(on=Exception, attempts=None, timeout=600, wait_initial=50, wait_max=60, wait_jitter=10),
}


def retrying(library, is_async):
    def saga(order, bank):
        return RETRIERS[library](lambda: bank.charge(order) or "paid")()

    async def async_saga(order, bank):
        @RETRIERS[library]
        async def charge():
            return bank.charge(order) or "paid"

        return await charge()

    return async_saga if is_async else saga


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("library", RETRIERS)
def test_retry_libraries_wait_in_virtual_time_with_repeatable_jitter(library, is_async):
    saga, twice = retrying(library, is_async), Fault.error("bank.charge", times=2)
    result, seconds = outcome(saga, twice)
    assert result == "paid"
    assert 1 < seconds <= 150
    assert outcome(saga, twice)[1] == seconds != outcome(saga, twice, seed=1)[1]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("library", RETRIERS)
def test_retry_libraries_give_up_at_their_deadline(library, is_async):
    harness = shop(retrying(library, is_async))
    harness.inject(Fault.lost_request("bank.charge", times=25))
    run = harness.run()
    assert isinstance(run.error, TimeoutError)
    assert 540 <= (run.calls[-1].at - run.calls[0].at).total_seconds() <= 660


def test_timers_fire_in_order_each_at_its_own_time():
    async def saga(order):
        loop, fired = asyncio.get_running_loop(), []
        began = loop.time()
        for position, delay in enumerate([30, 10, 20, 10]):
            loop.call_later(delay, lambda position=position: fired.append((position, monotonic() - began)))
        await asyncio.sleep(60)
        return fired

    assert outcome(saga)[0] == [(1, 10), (3, 10), (2, 20), (0, 30)]
