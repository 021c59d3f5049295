"""Each ends in a verdict or an error, and the process is as it was (see conftest.py)."""

import asyncio
import io
import os
import pdb
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from queue import Queue

import pytest
from hypothesis.errors import UnsatisfiedAssumption

from sagaharness import Fault, Participant, SagaHarness, SetupError
from tests.simulation.shop import GRAPH, Bank, Stock, Support, kinds, outcome, place, shop


def findings_of(saga, **options):
    return kinds(shop(saga, **options).explore(max_faults=1, raises=False))


@pytest.fixture
def short_leash(monkeypatch):
    monkeypatch.setenv("SAGAHARNESS_WATCHDOG", "0.2")


@pytest.mark.parametrize("clock", [time.monotonic, time.time, lambda: datetime.now().timestamp()])
def test_a_loop_that_polls_the_clock_sees_it_move(clock):
    def saga(order):
        deadline = clock() + 3600
        while clock() < deadline:
            pass

    assert 3600 <= outcome(saga)[1] < 3600 * 1.26


def test_reading_the_clock_often_does_not_move_it():
    assert outcome(lambda order: len({time.time() for _ in range(5000)})) == (1, 0)


@pytest.mark.parametrize("step", [time.monotonic, lambda: time.sleep(1), lambda: time.sleep(0)])
def test_an_endless_loop_that_polls_or_sleeps_is_stuck(step):
    def saga(order, stock):
        stock.reserve(order)
        while True:
            step()

    harness = shop(saga)
    harness.run()
    assert [finding.kind for finding in harness.findings()] == ["stuck"]


@pytest.mark.parametrize("delay", [0, 1])
def test_an_endless_async_loop_is_stuck(delay):
    async def saga(order, stock):
        stock.reserve(order)
        while True:
            await asyncio.sleep(delay)

    harness = shop(saga)
    harness.run()
    assert [finding.kind for finding in harness.findings()] == ["stuck"]


def compute():
    while True:
        pass


def compute_and_swallow():
    while True:
        try:
            while True:
                with suppress(BaseException):
                    sum(range(100))
        except:  # noqa: E722
            pass


def block_in_c():
    reader, writer = os.pipe()
    try:
        os.read(reader, 1)
    finally:
        os.close(reader)
        os.close(writer)


def pass_work_back_and_forth():
    there, back = Queue(), Queue()
    threading.Timer(0, lambda: [back.put(item) for item in iter(there.get, None)]).start()
    while True:
        there.put(1)
        back.get()


@pytest.mark.parametrize("hang", [compute, compute_and_swallow, block_in_c, pass_work_back_and_forth])
def test_the_watchdog_names_the_line_and_the_fault(hang, short_leash):
    def saga(order, stock, bank):
        stock.reserve(order)
        try:
            bank.charge(order)
        except Exception:
            hang()

    with pytest.raises(SetupError, match=r"0.2 real seconds, at test_bad_sagas.py:\d+, under Fault.error\(.bank"):
        shop(saga).explore(targets=["bank"])


@pytest.mark.parametrize("on_ctrl_c", [signal.SIG_IGN, signal.SIG_DFL])
def test_the_watchdog_does_not_need_ctrl_c(on_ctrl_c, short_leash):
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        with pytest.raises(SetupError, match="blocked on something outside the run"):
            outcome(lambda order: block_in_c())
    finally:
        signal.signal(signal.SIGINT, previous)


def test_the_watchdog_stops_a_task_on_another_thread(short_leash):
    async def saga(order):
        compute_and_swallow()

    def search():
        with pytest.raises(SetupError) as raised:
            shop(saga).explore()
        errors.append(raised.value)

    errors, thread = [], threading.Thread(target=search, daemon=True)
    thread.start()
    thread.join(30)
    assert "endless loop" in str(errors[0])


def test_the_watchdog_waits_for_a_debugger(short_leash):
    class SlowTypist(io.StringIO):
        def readline(self):
            until = time.perf_counter() + 0.8
            while time.perf_counter() < until:
                pass
            return "continue\n"

    def saga(order):
        pdb.Pdb(stdin=SlowTypist(), stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        return "done"

    tracer = sys.gettrace()
    assert outcome(saga) == ("done", 0)
    sys.settrace(tracer)


def test_a_bad_watchdog_setting_is_refused(monkeypatch):
    monkeypatch.setenv("SAGAHARNESS_WATCHDOG", "soon")
    with pytest.raises(SetupError, match="Set it to seconds"):
        shop(place).run()


def test_a_bare_except_hides_neither_a_crash_nor_a_mistake():
    def saga(order, stock, bank):
        stock.reserve(order)
        while True:
            try:
                return bank.charge(order)
            except:  # noqa: E722
                stock.release(order)

    harness = shop(saga, store=dict, recover=lambda: None)
    harness.inject(Fault.crash_before("bank.charge"))
    harness.run()
    harness.close()
    assert harness.participants["stock"].held == {"o1"}

    broken = Participant(Bank, state=lambda bank: bank.charged and 1 / 0)
    with pytest.raises(SetupError, match="state function of 'bank' raised ZeroDivisionError"):
        shop(saga, participants={"bank": broken}).explore()


def test_a_bare_except_does_not_catch_a_signal_to_hypothesis():
    class PickyBank(Bank):
        def charge(self, order):
            raise UnsatisfiedAssumption

    def saga(order, bank):
        with suppress(BaseException):
            bank.charge(order)

    with pytest.raises(UnsatisfiedAssumption):
        shop(saga, participants={"bank": PickyBank}).run()


def test_deadlocks_are_stuck():
    def with_itself(order, stock):
        stock.reserve(order)
        with (lock := threading.Lock()), lock:
            pass

    async def between_tasks(order, stock):
        async def take(first, second):
            async with first:
                await asyncio.sleep(1)
                async with second:
                    pass

        stock.reserve(order)
        one, other = asyncio.Lock(), asyncio.Lock()
        await asyncio.gather(take(one, other), take(other, one))

    assert findings_of(with_itself) == findings_of(between_tasks) == ["stuck"]


def test_endless_recursion_is_the_error_of_the_run():
    def saga(order, stock):
        def again():
            again()

        stock.reserve(order)
        again()

    assert isinstance(shop(saga).run().error, RecursionError)
    assert findings_of(saga) == ["incomplete"]


@pytest.mark.parametrize("frames_per_call", [1, 10, 11, 12])
def test_endless_recursion_through_calls_gives_a_finding(frames_per_call):
    def saga(order, stock):
        def again(depth):
            if depth % frames_per_call == 0:
                stock.reserve(order)
            again(depth + 1)

        again(0)

    assert findings_of(saga) in (["stuck"], ["incomplete"])


@pytest.mark.parametrize("frames_per_try", range(4, 10))
def test_a_retry_that_overflows_the_stack_and_is_caught_gives_the_same_run_each_time(frames_per_try):
    def saga(order, stock, bank):
        def charge(frames=0):
            if frames:
                return charge(frames - 1)
            try:
                bank.charge(order)
            except TimeoutError:
                charge(frames_per_try - 1)

        stock.reserve(order)
        try:
            charge()
        except Exception:
            stock.release(order)

    report = shop(saga).explore(max_faults=1, faults="lost_reply", targets=["bank.charge"], raises=False)
    assert (report.verdict, report.reason) == ("failed", "")
    assert [finding.plan for finding in report.findings] == [(Fault.lost_reply("bank.charge", times=1001),)]


def test_a_recursion_gets_as_far_on_a_fiber_that_was_made_deep_in_the_tests_stack():
    def saga(order, stock):
        def again():
            stock.reserve(order)
            nested(5, again)

        with ThreadPoolExecutor(40) as pool:  # More fibers than are kept between runs, so the last is a new one.
            for _ in range(39):
                pool.submit(time.sleep, 1)
            pool.submit(again).exception()

    def nested(frames, function):
        return nested(frames - 1, function) if frames else function()

    assert len(nested(300, shop(saga).run).calls) == len(shop(saga).run().calls) > 100


def test_sys_exit_ends_only_the_saga():
    def sync(order, stock):
        stock.reserve(order)
        sys.exit(3)

    async def in_a_task(order, stock):
        sync(order, stock)

    def under_asyncio_run(order, stock):
        asyncio.run(in_a_task(order, stock))

    for saga in sync, in_a_task, under_asyncio_run:
        assert shop(saga).run().error.code == 3
        assert findings_of(saga) == ["incomplete"]


@pytest.mark.parametrize(
    "options",
    [
        {"factory": lambda stock, bank, support: sys.exit()},
        {"participants": {"bank": lambda: sys.exit()}},
        {"participants": {"bank": Participant(Bank, state=lambda bank: sys.exit())}},
        {"invariants": [lambda run: sys.exit()]},
    ],
)
def test_sys_exit_in_the_set_up_is_a_mistake(options):
    fakes = {"stock": Stock, "bank": Bank, "support": Support} | options.get("participants", {})
    start = (lambda saga, order: None) if "factory" in options else place
    with pytest.raises(SetupError, match=r"sys\.exit|SystemExit"):
        SagaHarness(**options | {"start": start, "graph": GRAPH, "participants": fakes}).explore("o1")


def refuse(*_):
    raise RuntimeError("not this")


class Hostile:
    __deepcopy__ = __copy__ = __eq__ = __hash__ = __repr__ = __bool__ = refuse


class HostileText(str):
    __eq__ = __hash__ = __repr__ = refuse


class HostileMapping(dict):
    items = __iter__ = __deepcopy__ = refuse


@dataclass(frozen=True)
class Link:
    next: object


def nested(wrap, depth):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


def cyclic():
    value = []
    value.append(value)
    return value


AWKWARD = {
    "hostile": Hostile,
    "text": lambda: HostileText("x"),
    "mapping": lambda: HostileMapping(a=1),
    "lock": threading.Lock,
    "generator": lambda: (n for n in range(3)),
    "nan": lambda: float("nan"),
    "cycle": cyclic,
    "deep list": lambda: nested(lambda inner: [inner], 2000),
    "deep tuple": lambda: nested(lambda inner: (inner,), 2000),
    "deep record": lambda: nested(Link, 2000),
}


class Anything:
    def reserve(self, order): ...
    def release(self, order): ...
    def charge(self, order): ...
    def refund(self, order): ...


@pytest.mark.parametrize("name", AWKWARD)
def test_arguments_that_cannot_be_copied_compared_or_printed(name):
    def sound(order, stock, bank, support):
        place(AWKWARD[name](), stock, bank, support)

    def forgetful(order, stock, bank):
        stock.reserve(value := AWKWARD[name]())
        bank.charge(value)

    fakes = {"stock": Anything, "bank": Anything}
    assert shop(sound, participants=fakes).explore(max_faults=1).verdict == "passed"
    report = shop(forgetful, participants=fakes).explore(max_faults=1, raises=False)
    assert kinds(report) == ["incomplete"]
    assert "stock.reserve(" in str(report)


def test_an_argument_whose_parts_share_parts_is_compared_quickly():
    def saga(order, stock, bank, support):
        place(nested(lambda inner: [inner, inner], 35), stock, bank, support)

    assert shop(saga, participants={"stock": Anything, "bank": Anything}).explore(max_faults=1).verdict == "passed"


def test_a_state_that_cannot_be_read_is_a_mistake():
    bank = Participant(Bank, state=lambda bank: [HostileMapping(a=1)])
    with pytest.raises(SetupError, match="state function of 'bank'"):
        shop(place, participants={"bank": bank}).explore()


def test_state_kept_in_a_global_is_inconclusive():
    seen = set()

    def saga(order, stock, bank, support):
        if order not in seen:
            seen.add(order)
            place(order, stock, bank, support)

    report = shop(saga).explore(raises=False)
    assert report.verdict == "inconclusive"
    assert "global" in str(report)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_fake_may_call_another_participant(is_async):
    handed = {}

    class Ledger(Support):
        def note(self, order):
            time.sleep(60)
            return "noted"

    class AsyncLedger(Support):
        async def note(self, order):
            await asyncio.sleep(60)
            return "noted"

    class NotingBank(Bank):
        def charge(self, order):
            return handed["support"].note(order)

    class AsyncNotingBank(Bank):
        async def charge(self, order):
            return await handed["support"].note(order)

    async def saga(order, bank, support):
        handed["support"] = support
        return await bank.charge(order) if is_async else bank.charge(order)

    fakes = {"bank": AsyncNotingBank, "support": AsyncLedger} if is_async else {"bank": NotingBank, "support": Ledger}
    run = shop(saga, participants=fakes).run()
    assert (run.result, [call.name for call in run.calls]) == ("noted", ["bank.charge"])
