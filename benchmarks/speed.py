"""Each figure is a ratio to an alternative that is timed in the same run, in turns, on CPU time."""

import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

from hypothesis import given, seed, settings

from benchmarks import alternatives, other_sagas, reference
from benchmarks.reference import Command, Event, Relay
from sagaharness import Fault, SagaHarness
from sagaharness.strategies import fault_plans

CASES = Path(__file__).parent.parent / "tests" / "cases"
Work = Callable[[], int]
"""Does something, and returns how many units of it."""


class Figure(NamedTuple):
    name: str
    value: float
    target: float | None
    detail: str
    more_is_better: bool = True


def costs(*works: Work, rounds: int = 5) -> list[float]:
    """The microseconds that one unit of each work takes, at its best."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for position, work in enumerate(works):
            began = process_time()
            units = work()
            best[position] = min(best[position], (process_time() - began) / units * 1e6)
    return best


def race(name: str, ours: Work, theirs: Work, target: float | None) -> Figure:
    our_cost, their_cost = costs(ours, theirs)
    return Figure(name, their_cost / our_cost, target, f"{our_cost:,.0f} µs against {their_cost:,.0f}")


def growth(name: str, small: Work, large: Work) -> Figure:
    small_cost, large_cost = costs(small, large, rounds=3)
    return Figure(name, large_cost / small_cost, 1.5, f"{large_cost:,.1f} µs against {small_cost:,.1f}", False)


def times(count: int, work: Work) -> Work:
    return lambda: sum(work() for _ in range(count))


def explored(make: Callable[[], SagaHarness], **options: int) -> Work:
    return lambda: make().explore(**options).runs


def stepped(events: int) -> int:
    harness = SagaHarness(Relay)
    for number in range(events):
        harness.advance(Event("o1", number), expect=[Command("o1", number)])
    return events


def rolled_back(harness: SagaHarness, failing: str) -> Work:
    def work() -> int:
        with harness:
            harness.inject(Fault.error(failing))
            calls = len(harness.run().calls)
            harness.assert_consistent()
        return calls

    return work


def drawn_plans() -> int:
    plans = set()

    @seed(0)
    @settings(alternatives.QUICK, max_examples=1000)
    @given(fault_plans(reference.GRAPH))
    def test(plan: tuple[Fault, ...]) -> None:
        harness = reference.harness()
        harness.inject(*plan)
        harness.run()
        harness.assert_consistent()
        plans.add(plan)

    test()
    return len(plans)


def case(folder: str, name: str) -> Callable[[], SagaHarness]:
    sys.path.append(str(CASES / folder))
    return import_module(name).CASES[0]["make"]


def against_alternatives() -> Iterator[Figure]:
    def fuzzed() -> int:
        return reference.harness().fuzz(seed=0).runs

    by_hand = alternatives.hypothesis_test
    yield race("explore, sync / @given", explored(reference.harness), by_hand, 10)
    yield race("explore, async / @given", explored(reference.async_harness), lambda: by_hand(awaited=True), 6)
    yield race("five advances / Mock", times(200, lambda: stepped(5) // 5), times(200, alternatives.mock_test), 1)
    yield race("fuzz / @given", fuzzed, by_hand, 1)
    yield race("fuzz / RuleBasedStateMachine", fuzzed, alternatives.state_machine_test, 10)
    yield race(
        "explore, async / agent-saga", explored(reference.async_harness), times(20, alternatives.agent_saga_proof), 2
    )


def other_ways_in() -> Iterator[Figure]:
    for name, make, depth in (
        ("dataclasses", other_sagas.with_records, 2),
        ("a bus", case("messages", "case_bus_timeouts"), 2),
        ("transitions", case("messages", "case_machine"), 2),
        ("a store", case("calls", "case_write_ahead_log"), 2),
        ("HTTP", case("http", "case_http_clients"), 1),
    ):
        yield race(
            f"explore with {name} / @given", explored(make, max_faults=depth), alternatives.hypothesis_test, None
        )
    yield race("fault_plans under @given / @given", drawn_plans, alternatives.hypothesis_test, 1)


def scaling() -> Iterator[Figure]:
    short, long = (rolled_back(other_sagas.chain(steps), f"s{steps - 1}.take") for steps in (5, 50))
    yield growth("a call, 50 steps / 5", times(100, short), times(10, long))
    few, many = (rolled_back(other_sagas.basket(items), "payments.charge") for items in (10, 1000))
    yield growth("a call, 1,000 items / 10", times(50, few), many)
    yield growth("an event, 100,000 / 1,000", lambda: stepped(1000), lambda: stepped(100_000))


def imports() -> Iterator[Figure]:
    def seconds(statement: str) -> float:
        code = f"from time import perf_counter as now; began = now(); {statement}; print(now() - began)"
        # With bytecode cached, as it is for an installed package.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return min(float(subprocess.check_output([sys.executable, "-c", code], env=environment)) for _ in range(7))

    theirs = seconds("import hypothesis")
    for statement, target in ("import sagaharness", 2), ("from sagaharness import SagaHarness", None):
        ours = seconds(statement)
        yield Figure(
            f"{statement} / hypothesis", theirs / ours, target, f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f}"
        )


def memory() -> Iterator[Figure]:
    search = "harness().explore(max_faults=5, max_runs=200_000, raises=False)"
    code = f"from benchmarks.reference import harness; print({search}.runs)"
    runs = int(subprocess.check_output([sys.executable, "-c", code]))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    yield Figure("peak MB of a long search", peak, 200, f"{runs:,} runs", False)


def known_cases() -> Iterator[Figure]:
    began, runs = perf_counter(), 0
    for file in [*CASES.glob("calls/case_*.py"), *CASES.glob("messages/case_*.py")]:
        sys.path.append(str(file.parent))
        for known in import_module(file.stem).CASES:
            runs += known["make"]().explore(faults=known.get("faults"), raises=False).runs
    yield Figure("seconds for the calls and messages cases", perf_counter() - began, 30, f"{runs:,} runs", False)


# Memory comes first: it reads the largest child so far, and a child starts as large as its parent.
GROUPS = (memory, against_alternatives, other_ways_in, scaling, imports, known_cases)
