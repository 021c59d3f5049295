"""Work that would leave a run unseen, and timeouts that would never run out, end in an error or a question."""

import asyncio
import ctypes
import os
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue

import pytest

from sagaharness import CompensationGraph, SagaHarness, SetupError, Step
from tests.simulation.shop import outcome

HOST = "127.0.0.1"
GRAPH = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The client builds Linux's addresses")


def search(forward=lambda: None, backward=lambda: None, **options):
    def buy(order, seats, card):
        seats.hold(order=order)
        forward()
        try:
            card.charge(order=order)
        except Exception:
            backward()
            seats.free(order=order)

    harness = SagaHarness(start=buy, graph=GRAPH, **options)
    return harness.explore("o1", max_faults=1, faults="error", raises=False)


class ClientInC:
    """No list knows it."""

    def __init__(self, port):
        self.libc = ctypes.CDLL(None)
        self.descriptor = self.libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)
        address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(HOST))
        assert self.libc.connect(self.descriptor, address, len(address)) == 0

    def send(self):
        self.libc.write(self.descriptor, b"x", 1)
        self.libc.read(self.descriptor, ctypes.create_string_buffer(1), 1)

    def close(self):
        os.close(self.descriptor)


def send_once(port):
    client = ClientInC(port)
    client.send()
    client.close()


@pytest.fixture
def port():
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            while data := self.request.recv(1):
                self.request.send(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server.server_address[1]
        server.shutdown()


@on_linux
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_any_client_that_connects_in_c_stops_the_search(port, way):
    with pytest.raises(SetupError, match=rf"reached {HOST}:{port} at test_escapes.py:\d+ .* connects in C"):
        search(**{way: lambda: send_once(port)})
    assert search(**{way: lambda: send_once(port)}, allow=[f"localhost:{port}"])


@on_linux
def test_so_does_one_that_only_the_failure_of_an_undo_reaches(port):
    def buy(order, seats, card):
        seats.hold(order=order)
        try:
            card.charge(order=order)
        except Exception:
            for _ in range(3):
                with suppress(Exception):
                    return seats.free(order=order)
            send_once(port)

    with pytest.raises(SetupError, match=f"reached {HOST}:{port}"):
        SagaHarness(start=buy, graph=GRAPH).explore("o1", faults="error")


ONE_CALL = """
#include <arpa/inet.h>
#include <unistd.h>

void send_in_one_call(int port, int kind) {
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, kind, 0);
    connect(descriptor, (struct sockaddr *) &to, sizeof to);
    write(descriptor, "x", 1);
    close(descriptor);
}
"""


@on_linux
@pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler")
@pytest.mark.parametrize(("way", "kind"), [("forward", socket.SOCK_STREAM), ("backward", socket.SOCK_DGRAM)])
def test_and_one_that_connects_and_closes_within_one_call(tmp_path, way, kind):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "c.so"], input=ONE_CALL.encode(), check=True)
    with socket.socket(type=kind) as server:
        server.bind((HOST, 0))
        if kind == socket.SOCK_STREAM:
            server.listen(1000)
        send = partial(ctypes.CDLL(tmp_path / "c.so").send_in_one_call, server.getsockname()[1], kind)
        with pytest.raises(SetupError, match="within one call into C"):
            search(**{way: send})
        assert search(**{way: send}, allow=["native"])


def test_another_threads_new_connections_are_no_escape(port):
    with older_thread(lambda: socket.create_connection((HOST, port)).close() or time.sleep(0.002)):
        assert search(lambda: sum(range(100_000)))


@on_linux
def test_its_connection_may_be_older_than_the_run(port):
    client = ClientInC(port)
    with pytest.raises(SetupError, match=f"reached {HOST}:{port}"):
        search(client.send)
    assert search()
    client.close()


@contextmanager
def older_thread(work):
    stopped = []
    thread = threading.Thread(target=lambda: [work() for _ in iter(lambda: bool(stopped), True)])
    thread.start()
    try:
        yield
    finally:
        stopped.append(True)
        thread.join()


def test_another_threads_own_traffic_is_no_escape(port):
    with socket.create_connection((HOST, port)) as own, older_thread(lambda: own.send(b"x") and own.recv(1)):
        assert search(lambda: sum(range(500_000)))


@pytest.mark.parametrize(("outbox", "put"), [([], "append"), (deque(), "append"), (SimpleQueue(), "put")])
def test_an_older_thread_that_polls_for_the_sagas_work_is_asked_about(outbox, put):
    def drain():
        time.sleep(0.001)
        with suppress(Exception):
            outbox.get_nowait() if put == "put" else outbox.pop()

    with older_thread(drain):
        (question,) = search(lambda: getattr(outbox, put)("o1")).questions
        assert "allow=['threading']" in question.fix
        assert search(lambda: getattr(outbox, put)("o1"), allow=["threading"])
        assert search()


def test_an_older_thread_is_not_woken_by_an_event():
    event = threading.Event()
    (thread := threading.Thread(target=event.wait, daemon=True)).start()
    while not event._cond._waiters:
        time.sleep(0.001)
    with pytest.raises(SetupError, match="real thread through an event"):
        outcome(lambda order: event.set())
    assert not event.is_set()
    outcome(lambda order: event.set(), allow=["threading"])
    thread.join()


def test_an_older_threads_event_loop_is_given_no_work():
    loop, done = asyncio.new_event_loop(), []
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
    with pytest.raises(SetupError, match="real thread through its event loop"):
        outcome(lambda order: loop.call_soon_threadsafe(done.append, order))
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert done == []


@pytest.mark.skipif(os.name != "posix", reason="There are no alarms")
@pytest.mark.parametrize("set_alarm", [lambda seconds: signal.alarm(seconds), lambda s: signal.setitimer(0, s)])
def test_a_timeout_by_alarm_is_refused(set_alarm):
    with pytest.raises(SetupError, match="sets an alarm at test_escapes"):
        search(lambda: set_alarm(600))
    assert search(lambda: set_alarm(0))


def test_trio_is_refused():
    trio = pytest.importorskip("trio")
    with pytest.raises(SetupError, match="starts trio"):
        search(lambda: trio.run(trio.sleep, 0))
    trio.run(trio.sleep, 0)


@pytest.mark.parametrize(("budget", "verdict"), [(300, "failed"), (float("inf"), "passed")])
def test_a_budget_that_is_kept_by_perf_counter_runs_out(budget, verdict):
    def buy(order, seats, card):
        with suppress(Exception):
            seats.hold(order=order)
            return card.charge(order=order)
        began = time.perf_counter()
        while time.perf_counter() - began < budget:
            with suppress(Exception):
                return seats.free(order=order)
            time.sleep(60)
        return None

    assert SagaHarness(start=buy, graph=GRAPH).explore("o1", faults="error", raises=False).verdict == verdict


class Request(threading.local):
    def __init__(self):
        self.key = "none"


class Context:
    request = Request()


def test_a_worker_has_its_own_side_of_a_local_that_another_module_holds():
    def start(order):
        Context.request.key = order
        worker = eval("lambda: context.request.key", {"context": Context})
        return ThreadPoolExecutor().submit(worker).result(), Context.request.key

    assert SagaHarness(start=start).run("o1").result == start("o1") == ("none", "o1")


@on_linux
def test_a_socket_that_c_connects_some_lines_after_it_opens_it_is_seen():
    # Nothing accepts, so no other file of this process is opened while the connection lasts.
    with socket.create_server((HOST, 0)) as server:
        port = server.getsockname()[1]
        with pytest.raises(SetupError, match=f"reached {HOST}:{port}"):
            search(lambda: ClientInC(port).close())
