import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import psutil
import pytest
from hypothesis import strategies as st

from sagaharness import CompensationGraph, Participant, SagaHarness, SetupError, Step
from sagaharness.campaigns.spread import batches, worker
from sagaharness.search import branch_queue
from sagaharness.search.fuzz import examples as fuzz_examples
from tests.campaigns import chain as chain_module
from tests.campaigns.chain import Service, chain, watched
from tests.campaigns.processes import ENVIRONMENT, ROOT, all_end, held_workers, runs_by_process

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only there is a worker a copy of its parent")
service = None


def explored(harness, **options):
    return harness.explore(raises=False, **options).to_json()


@pytest.fixture(scope="module")
def elsewhere():
    """Processes that share nothing with this one."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


class Inline(Executor):
    def submit(self, function, *args):
        future = Future()
        future.set_result(function(*args))
        return future


def test_workers_share_the_runs_and_give_the_same_report(tmp_path):
    alone = chain(3, forgets=[1]).explore(raises=False)
    children = set(psutil.Process().children())
    assert explored(watched(tmp_path), workers=2) == alone.to_json()
    assert alone.verdict == "failed"
    runs = runs_by_process(tmp_path)
    assert runs.pop(os.getpid()) < alone.runs / 10
    assert len(runs) == 2
    assert set(psutil.Process().children()) <= children


def test_plans_of_one_fault_are_spread_too(tmp_path):
    watched(tmp_path).explore(max_faults=1, workers=2)
    assert len(runs_by_process(tmp_path)) == 3


@pytest.mark.parametrize("seed", range(8))
def test_the_report_does_not_depend_on_batches_pages_or_limits(seed, monkeypatch):
    dice = random.Random(seed)
    harness = chain(dice.randint(1, 3), forgets=dice.sample(range(3), dice.randint(0, 2)))
    options = {"max_faults": dice.randint(2, 3), "max_runs": dice.choice([dice.randint(1, 60), dice.randint(60, 900)])}
    alone = explored(harness, **options)
    monkeypatch.setattr(batches, "BATCH_SECONDS", dice.choice([0, 0.005, 10]))
    monkeypatch.setattr(branch_queue, "PAGE", dice.randint(1, 9))
    assert explored(harness, workers=dice.randint(2, 4), **options) == alone


def test_a_limit_that_is_just_enough_cuts_nothing_short():
    runs = chain(2).explore().runs
    assert chain(2).explore(max_runs=runs, workers=2).verdict == "passed"
    assert "max_runs" in chain(2).explore(max_runs=runs - 1, workers=2, raises=False).reason


@pytest.mark.parametrize("make", [Inline, ThreadPoolExecutor, lambda: ProcessPoolExecutor(1)])
def test_any_executor_gives_the_same_report(make):
    with make() as executor:
        assert explored(chain(forgets=[0]), executor=executor) == explored(chain(forgets=[0]))


def test_a_harness_in_a_test_module_travels_with_its_patch(elsewhere):
    def place(order, tries=2):
        try:
            service.do(order)
        except Exception:
            return tries > 1 and place(order, tries - 1)

    harness = SagaHarness(
        start=place,
        graph=CompensationGraph(Step("service.do", undo="service.undo")),
        participants={"service": Participant(Service, state=lambda fake: fake.held, patch=f"{__name__}.service")},
        events=["o1"],
    )
    assert explored(harness, executor=elsewhere) == explored(harness)
    assert "Fault.lost_reply" in explored(harness)


NOTEBOOK = """
import multiprocessing, threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from hypothesis import strategies as st
from sagaharness import *

@dataclass(frozen=True)
class Order:
    total: int

class Bank:
    balance = 100
    def charge(self, total): self.balance -= total
    def refund(self, total): self.balance += total

bank = threading.Lock()  # Like a real client, it cannot be pickled.

def place(order):
    try:
        bank.charge(order.total)
    except TimeoutError:
        bank.charge(order.total)

harness = SagaHarness(
    start=place,
    graph=CompensationGraph(Step("bank.charge", undo="bank.refund")),
    participants={"bank": Participant(Bank, state=lambda bank: bank.balance, patch="__main__.bank")},
    events=[Order(40)],
)
orders = st.builds(Order, st.sampled_from([5, 7]))
with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
    for options in {}, {"workers": 2}, {"executor": pool}:
        report = harness.explore(raises=False, **options)
        fuzzed = harness.fuzz(orders, examples=10, seed=1, raises=False, **options)
        print(report.verdict, hash(report.to_json()), hash(fuzzed.to_json()), fuzzed.findings[0].events == (Order(5),))
"""


def test_a_harness_with_no_file_travels_with_its_patch_and_its_classes():
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, *others = done.stdout.splitlines()
    assert first.startswith("failed") and first.endswith("True") and others == [first, first]


SCRIPT = """
import shutil, sys
from concurrent.futures import ThreadPoolExecutor
import sagaharness.campaigns.spread.relay
from shop.sagas import orders
sys.modules["orders"] = orders
from wiring import harness

class Elsewhere(ThreadPoolExecutor):
    def submit(self, relay, token, request, parcel):
        if parcel:
            shutil.rmtree("shop", ignore_errors=True)
        return super().submit(relay, token, request, parcel)

print("begun")
sagaharness.campaigns.spread.relay.CAN_FORK = False
print(harness.explore(executor=Elsewhere(2), raises=False).verdict)
"""


def test_a_fresh_worker_needs_no_files_and_does_not_run_the_script_again(tmp_path):
    (tmp_path / "shop" / "sagas").mkdir(parents=True)  # `shop` is a namespace package.
    (tmp_path / "shop" / "sagas" / "__init__.py").touch()
    shutil.copy(chain_module.__file__, tmp_path / "shop" / "sagas" / "orders.py")
    (tmp_path / "wiring.py").write_text("import orders\nharness = orders.chain(forgets=[0], each_run=lambda: None)")
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=ENVIRONMENT, text=True)
    assert printed.split() == ["begun", "failed"]


@pytest.mark.parametrize("file", ["harness.py", "search/fuzz/corpus.py", "strategies/plans.py"])
def test_a_worker_with_other_code_of_sagaharness_is_refused(file, tmp_path):
    shutil.copytree(ROOT / "sagaharness", tmp_path / "sagaharness")
    with (tmp_path / "sagaharness" / file).open("a") as source:
        source.write("EDITED = True\n")
    put_first = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exec, (put_first,))
    with pool, pytest.raises(SetupError, match="A worker has another version of sagaharness"):
        chain().explore(executor=pool)


@linux_only
def test_a_worker_that_ended_for_idleness_is_not_blamed(monkeypatch):
    class Slow(Inline):
        def submit(self, function, *args):
            time.sleep(0.05)
            return super().submit(function, *args)

    monkeypatch.setattr(worker, "IDLE_SECONDS", 0.02)
    assert explored(chain(2), executor=Slow()) == explored(chain(2))


def test_what_cannot_travel_is_named(elsewhere):
    lock = threading.Lock()
    with pytest.raises(SetupError, match=r"cannot be sent to a worker: cannot pickle '_thread.lock'"):
        chain(each_run=lambda: lock.locked()).explore(executor=elsewhere)


@linux_only
def test_local_workers_see_the_harness_exactly_as_it_is(monkeypatch):
    lock = threading.Lock()
    monkeypatch.setattr(chain_module, "TRIES", 1)
    harness = chain(forgets=[0], each_run=lambda: lock.locked())
    assert explored(harness, workers=2) == explored(harness)


def test_a_worker_that_sees_another_saga_is_refused(elsewhere, monkeypatch):
    monkeypatch.setattr(chain_module, "went_through", lambda call, order: [call(order), call(order)])
    with pytest.raises(SetupError, match="runs differently in a worker"):
        chain().explore(executor=elsewhere)


def test_a_setup_error_in_a_worker_comes_through_as_itself():
    harness = chain(invariants=[lambda run: 1 / run.committed])
    with pytest.raises(SetupError) as alone:
        harness.explore()
    with pytest.raises(SetupError) as spread:
        harness.explore(workers=2)
    assert str(spread.value) == str(alone.value)


@linux_only
def test_a_saga_that_is_not_deterministic_never_passes():
    runs = count()
    harness = chain(each_run=lambda: next(runs) < 6 or time.sleep(1) or 1 / 0)
    assert "not deterministic" in harness.explore(workers=2, raises=False).reason


def test_a_killed_worker_is_replaced(tmp_path):
    (tmp_path / "hold").touch()

    def kill_one():
        try:
            psutil.Process(held_workers(tmp_path, 1)[0]).kill()
        finally:
            (tmp_path / "hold").unlink()

    with ThreadPoolExecutor() as killer:
        killed = killer.submit(kill_one)
        report = explored(watched(tmp_path, free_runs=60), workers=2)
    killed.result()
    assert report == explored(chain(3, forgets=[1]))
    assert len(runs_by_process(tmp_path)) == 4


@linux_only
def test_a_saga_that_kills_every_worker_is_blamed():
    parent = os.getpid()
    with pytest.raises(SetupError, match="workers died on the same plans, the last with exit status 7"):
        chain(each_run=lambda: os.getpid() == parent or os._exit(7)).explore(workers=2)


def test_max_seconds_ends_a_search_whose_workers_hang(tmp_path):
    (tmp_path / "hold").touch()
    report = watched(tmp_path, free_runs=20).explore(workers=2, max_seconds=0.5, raises=False)
    assert report.verdict == "inconclusive" and "max_seconds=0.5" in report.reason
    assert all_end(runs_by_process(tmp_path).keys() - {os.getpid()})


def test_workers_die_with_their_parent(tmp_path):
    (tmp_path / "hold").touch()
    script = "from tests.campaigns.chain import watched; watched(free_runs=60).explore(workers=2)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT) as parent:
        try:
            workers = held_workers(tmp_path, 2)
        finally:
            parent.kill()
    assert all_end(workers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers cannot be 0"),
        ({"workers": "2"}, "workers cannot be '2'"),
        ({"executor": "tcp://127.0.0.1"}, "Give a concurrent.futures.Executor"),
        ({"workers": 2, "executor": Inline()}, "Leave out workers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SetupError, match=message):
        chain().explore(**options)


def test_a_closed_executor():
    with ThreadPoolExecutor() as pool:
        pass
    with pytest.raises(SetupError, match="The executor stopped working"):
        chain().explore(executor=pool)


def test_fuzz_gives_the_same_report_however_it_is_spread(elsewhere, monkeypatch):
    monkeypatch.setattr(fuzz_examples, "BATCH", 15)

    @dataclass(frozen=True)
    class Order:
        number: int

    def fuzzed(**options):
        orders = st.builds(Order, st.integers(0, 99))  # Too small to be drawn from the literals of loaded modules.
        return chain(2, forgets=[0]).fuzz(orders, max_faults=2, examples=45, seed=3, raises=False, **options)

    alone = fuzzed()
    for spread in fuzzed(workers=2), fuzzed(executor=elsewhere):
        assert spread.findings[0].events == (Order(0),)
        assert spread.to_json() == alone.to_json()


@linux_only
def test_ctrl_c_ends_the_workers_and_shows_what_was_found(tmp_path):
    (tmp_path / "hold").touch()
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from tests.campaigns.chain import watched; watched(free_runs=60).explore(workers=2)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as parent:
        try:
            workers = held_workers(tmp_path, 2)
            parent.send_signal(signal.SIGINT)
            _, printed = parent.communicate(timeout=60)
        finally:
            parent.kill()
    assert "cut short by Ctrl-C. It had finished every plan of up to 1 fault" in printed
    assert all_end(workers)
