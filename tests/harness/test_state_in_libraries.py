"""What a saga keeps in a library's own globals is lost in a real crash, and is not shared by real replicas."""

import importlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from sagaharness import CompensationGraph, SagaHarness, SetupError, Step, together

LIBRARY = """
import functools, threading

_notes, _local, _formats, _memo = {}, threading.local(), {}, {}

def in_a_global():
    return _notes

def in_a_local():
    return vars(_local).setdefault("notes", {})

@functools.cache
def in_a_cached_call():
    return {}

class Registry:
    notes = {}

class Client:
    def __init__(self):
        self.notes, self.sender = {}, threading.Thread()

def in_a_class():
    return Registry.notes

def in_a_late_module():
    from NAME import late
    return late.notes

def label(order):
    from NAME import late
    if order not in _memo:
        _memo[order] = _formats["label"](order)
    return _memo[order]
"""
LATE = """
import NAME
NAME._formats["label"] = str.upper
notes = {}
"""
PLACES = ["in_a_global", "in_a_local", "in_a_cached_call", "in_a_class", "in_a_late_module"]
GRAPH = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))


@pytest.fixture
def library(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "notebook_kit").mkdir(parents=True)
    (package / "__init__.py").write_text(LIBRARY.replace("NAME", package.name))
    (package / "late.py").write_text(LATE.replace("NAME", package.name))
    monkeypatch.syspath_prepend(package.parent)
    yield importlib.import_module(package.name)
    for name in package.name, f"{package.name}.late":
        sys.modules.pop(name, None)


class Log:
    def __init__(self):
        self.orders = set()

    def add(self, order):
        self.orders.add(order)

    def all(self):
        return sorted(self.orders)


def search(remember, recall, store=Log, **options):
    def buy(order, store, seats, card):
        store.add(order)
        remember(order)
        seats.hold(order=order)
        card.charge(order=order)

    def recover(store, seats):
        for order in store.all():
            if recall(order):
                seats.free(order=order)

    harness = SagaHarness(start=buy, recover=recover, store=store, graph=GRAPH, **options)
    return harness.explore("o1", max_faults=1, faults="crash_before", targets=["seats", "card"], raises=False)


@pytest.mark.parametrize("place", PLACES)
def test_an_undo_log_there_is_refused(library, place):
    def notes():
        return getattr(library, place)()

    with pytest.raises(SetupError, match=r"memory of notebook_kit.*crash_before\(.card.charge"):
        search(lambda order: notes().update({order: True}), lambda order: order in notes())
    assert notes() == {"o1": True} or place == "in_a_cached_call"


def test_so_is_one_inside_a_client():
    session = requests.Session()
    with pytest.raises(SetupError, match=r"requests\.sessions"):
        search(lambda order: session.headers.update({order: "held"}), lambda order: order in session.headers)
    assert search(lambda order: session.headers.update({"trace": order}), bool)


def test_unless_the_user_says_that_it_lives_elsewhere(library):
    notes = library.in_a_global
    assert search(lambda order: notes().update({order: True}), lambda order: order in notes(), allow=["notebook_kit"])


def test_or_the_store_is_built_on_that_library(library):
    class InLibrary:
        def __init__(self):
            library.in_a_global().clear()

        def add(self, order):
            library.in_a_global()[order] = True

        def all(self):
            return list(library.in_a_global())

    assert search(lambda order: library.Registry, bool, InLibrary)


def test_a_librarys_own_caches_and_what_its_imports_register_are_no_state(library):
    assert search(library.label, library.label)
    assert library.label("o2") == "O2"


@pytest.mark.parametrize("in_library", [True, False])
def test_replicas_do_not_share_a_claim_there(library, in_library):
    class Claims(Log):
        def claim(self, order):
            return order not in self.orders and not self.add(order)

    def pay(order, store, card):
        busy = library.in_a_global()
        if order not in busy:
            busy[order] = True
            if order not in store.all() if in_library else store.claim(order):
                card.charge(order=order)
                store.add(order)
            del busy[order]

    harness = SagaHarness(
        start=pay, store=Claims, replicas=2, graph=CompensationGraph(Step("card.charge", kind="pivot"))
    )
    if in_library:
        with pytest.raises(SetupError, match="A real replica has its own"):
            harness.explore(together("o1", "o1"), max_faults=0)
    else:
        assert harness.explore(together("o1", "o1"), max_faults=0)


def test_a_worker_has_its_own_side_of_a_librarys_local(library, monkeypatch):
    monkeypatch.setitem(globals(), "kit", library)
    importlib.import_module("notebook_kit.late")

    def start(order):
        library.in_a_local()["order"] = order
        return ThreadPoolExecutor().submit(lambda: dict(library.in_a_local())).result(), library.in_a_local()

    assert SagaHarness(start=start).run("o1").result == start("o1") == ({}, {"order": "o1"})


IN_DJANGO = """
from django.conf import settings
from django.core.cache import cache
from tests.harness.test_state_in_libraries import SetupError, search

settings.configure()
try:
    search(lambda order: cache.set(order, True), lambda order: cache.get(order))
except SetupError as error:
    print(error)
print(search(lambda order: cache.set(order, True), lambda order: cache.get_or_set(order, True)).verdict)
"""


def test_djangos_cache_in_memory():
    pytest.importorskip("django")
    output = subprocess.run([sys.executable, "-c", IN_DJANGO], capture_output=True, text=True, check=True).stdout
    refusal, verdict = output.splitlines()
    assert "memory of django.core.cache.backends.locmem" in refusal
    assert verdict == "passed"


def test_an_undo_log_in_a_librarys_object_that_holds_a_thread_is_refused(library):
    client = library.Client()
    with pytest.raises(SetupError, match="memory of notebook_kit"):
        search(lambda order: client.notes.update({order: True}), lambda order: order in client.notes)
    assert search(lambda order: client.notes.update({order: True}), bool)
