import asyncio
import gc
import random
import signal
import sys
import threading
from contextlib import suppress

import pytest

from tests.simulation.process_state import process_state
from tests.simulation.shop import outcome, place, shop

LOCK = threading.RLock()


@pytest.fixture(autouse=True)
def ctrl_c_is_not_ignored():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_a_bare_except_cannot_swallow_ctrl_c():
    def saga(order, stock, bank, support):
        with suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        place(order, stock, bank, support)

    with pytest.raises(KeyboardInterrupt):
        shop(saga).explore()


def test_a_handler_of_the_tests_own_still_gets_the_signal():
    received = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        assert outcome(lambda order: signal.raise_signal(signal.SIGINT)) == (None, 0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert received == [signal.SIGINT]


def test_the_sagas_own_signal_handlers_are_not_installed():
    def saga(order):
        signal.signal(signal.SIGTERM, print)
        return signal.getsignal(signal.SIGTERM)

    assert outcome(saga)[0] is not print


def press_at(moment, work):
    """Run the work, with Ctrl-C pressed as its nth function starts or as a built-in returns to it."""
    seen = finalizers = 0

    def count(frame, event, _):
        nonlocal seen, finalizers
        if frame.f_code.co_name == "__del__":  # Python drops an exception that is raised in one.
            finalizers += (event == "call") - (event == "return")
        if event in ("call", "c_return") and not finalizers:
            seen += 1
            if seen == moment:
                sys.setprofile(None)
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return seen


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_ctrl_c_at_any_moment_comes_through_and_leaves_the_process_as_it_was():
    def locked(*arguments):
        with LOCK:
            place(*arguments)

    async def saga(order, stock, bank, support):
        asyncio.get_running_loop().call_later(5, print)
        await asyncio.to_thread(locked, order, stock, bank, support)

    def work():
        with harness:
            harness.advance()
            harness.advance()

    harness, before = shop(saga), process_state()
    work()
    gc.disable()  # Python drops an exception that is raised in a finalizer.
    try:
        moments = press_at(0, work)
        for moment in random.Random(0).sample(range(1, moments - 20), 500):
            with pytest.raises(KeyboardInterrupt):
                press_at(moment, work)
            assert process_state() == before, moment
            assert not LOCK._is_owned(), moment
            harness.close()
    finally:
        gc.enable()
    gc.collect()
    assert shop(place).explore(max_faults=1).verdict == "passed"
