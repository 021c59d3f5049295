"""What each kind and form of fault adds to a default search, for one saga on plain objects and over HTTP."""

import time
from collections import Counter
from contextlib import suppress
from time import process_time
from unittest import mock

import requests

from sagaharness import CompensationGraph, Participant, SagaHarness, Step
from sagaharness.search.runner import Runner

NAMES = ("stock", "payments")
REST = "the rest"


class Refused(Exception):
    pass


class Busy(Exception):
    pass


class Service:
    """It reads the clock, so slow replies are searched too. It is also its own WSGI app."""

    def __init__(self):
        self.held, self.closed = set(), {}

    def take(self, order):
        if order not in self.closed:
            self.held.add(order)

    def give_back(self, order):
        self.closed[order] = time.time()
        self.held.discard(order)

    def __call__(self, environ, start_response):
        _, method, order = environ["PATH_INFO"].split("/")
        getattr(self, method)(order)
        start_response("200 OK", [("Content-Type", "application/json")])
        return [b"{}"]


class Journal:
    order = None

    def save(self, order):
        self.order = order

    def load(self):
        return self.order


def insist(call, *args):
    while True:
        with suppress(Exception):
            return call(*args)
        time.sleep(5)


class Checkout:
    """Sound: it rolls back after any failure or crash, and never gives an undo up."""

    def __init__(self, store, stock, payments):
        self.store, self.services = store, {"stock": stock, "payments": payments}

    def send(self, name, method, order):
        getattr(self.services[name], method)(order)

    def place(self, order):
        self.store.save(order)
        try:
            for name in NAMES:
                self.send(name, "take", order)
        except Exception:
            return self.recover()
        return insist(self.store.save, None)

    def recover(self):
        if order := insist(self.store.load):
            for name in reversed(NAMES):
                insist(self.send, name, "give_back", order)


class OverHttp(Checkout):
    def __init__(self, store):
        self.store = store

    def send(self, name, method, order):
        requests.post(f"https://{name}.test/{method}/{order}", timeout=5).raise_for_status()


def half_done(failure):
    def partly(fake, call):
        fake.take(call.args["order"])
        return failure

    return partly


def plain():
    def fail_halfway(fake, call):
        raise half_done(Refused())(fake, call)

    failures = {"fails_with": Refused, "unavailable_with": Busy, "partly": fail_halfway}
    steps = [Step(f"{name}.take", undo=f"{name}.give_back", idempotent=True, **failures) for name in NAMES]
    return harness(Checkout, steps, lambda name: None)


def over_http():
    options = {"idempotent": True, "fails_with": 402, "partly": half_done(402)}
    steps = [
        Step(f"{name}.POST /take/{{order}}", undo=f"{name}.POST /give_back/{{order}}", **options) for name in NAMES
    ]
    return harness(OverHttp, steps, "https://{}.test".format)


def harness(saga, steps, url_of):
    participants = {name: Participant(Service, state=lambda fake: fake.held, url=url_of(name)) for name in NAMES}
    graph = CompensationGraph(*steps)
    return SagaHarness(saga, start="place", recover="recover", store=Journal, graph=graph, participants=participants)


def row_of(plan):
    """A plan is charged to the fault that was added last."""
    if not plan:
        return REST
    if any(fault.lasting for fault in plan):
        return "an outage of a month"
    fault = plan[-1]
    if fault.times > 1:
        return "a shorter outage"
    return f"{fault.kind}, {fault.form}" if fault.form else fault.kind


def costs(make):
    plans, seconds, run = Counter(), Counter(), Runner.run

    def timed(runner, plan, **options):
        began = process_time()
        judgement = run(runner, plan, **options)
        plans[row_of(plan)] += 1
        seconds[row_of(plan)] += process_time() - began
        return judgement

    make().explore("o1", max_faults=0)  # So that imports are left out.
    with mock.patch.object(Runner, "run", timed):
        began = process_time()
        make().explore("o1")
        seconds[REST] += process_time() - began - seconds.total()
    plans["all"], seconds["all"] = plans.total(), seconds.total()
    return plans, seconds


def main():
    results = [costs(plain), costs(over_http)]
    rows = sorted({row for plans, _ in results for row in plans} - {REST, "all"})
    print(f"{'':<26}{'plain: plans':>14}{'ms':>9}{'HTTP: plans':>14}{'ms':>9}")
    for row in *rows, REST, "all":
        print(f"{row:<26}" + "".join(f"{plans[row]:>14,}{seconds[row] * 1e3:>9,.0f}" for plans, seconds in results))


if __name__ == "__main__":
    main()
