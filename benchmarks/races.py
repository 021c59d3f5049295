"""What a race costs: two five-step orders against one, and the orders run each second against frontrun's.

The second needs `pip install frontrun`. Each pair is timed in turns, in CPU time, at its best.
"""

import shutil
import subprocess
import sys
from math import comb

from benchmarks import five_steps
from benchmarks.speed import costs, times
from sagaharness import CompensationGraph, Participant, SagaHarness, Step, together

STEPS = 5


class Counter:
    def __init__(self) -> None:
        self.count = 0

    def add(self, order_id: str) -> int:
        self.count += 1
        return self.count

    def take_back(self, order_id: str) -> None:
        self.count -= 1


def worker(order_id: str, counter: Counter) -> None:
    """Each call conflicts with each of the other worker's, so neither tool can leave out an order."""
    for _ in range(STEPS):
        counter.add(order_id)


def our_orders() -> int:
    graph = CompensationGraph(Step("counter.add", undo="counter.take_back", varies=True))
    counter = Participant(Counter, state=lambda counter: counter.count)
    harness = SagaHarness(start=worker, graph=graph, participants={"counter": counter})
    runs = harness.explore(together("o1", "o2"), max_faults=0, max_pauses=2 * STEPS).runs
    return min(runs, comb(2 * STEPS, STEPS))  # A few runs repeat an order.


def frontrun_orders() -> int:
    import frontrun

    workers = [lambda counter: worker("o1", counter), lambda counter: worker("o2", counter)]
    options = {"stop_on_first": False, "max_executions": 250, "reproduce_on_failure": 0}
    return frontrun.explore(setup=Counter, workers=workers, invariant=lambda _: True, **options).num_explored


def frontrun_cost() -> float:
    """It needs a process that its own launcher has started."""
    code = "from benchmarks.races import *; print(*costs(frontrun_orders, rounds=1))"
    return float(subprocess.check_output(["frontrun", "python", "-c", code], stderr=subprocess.DEVNULL))


def against_frontrun(rounds: int = 5) -> None:
    pairs = [(*costs(times(5, our_orders), rounds=1), frontrun_cost()) for _ in range(rounds)]
    ours, theirs = (1e6 / min(each) for each in zip(*pairs, strict=True))
    print(f"orders a second: {ours:,.0f} against frontrun's {theirs:,.0f}, {ours / theirs:.1f} times as many")


def against_one_order() -> None:
    runs = {}

    def search(event: object) -> int:
        runs[event] = five_steps.harness(five_steps.Sound).explore(event).runs
        return 1

    one, two = five_steps.ORDER, together(five_steps.ORDER, five_steps.Order("o2", 25))
    alone, both = (cost / 1e6 for cost in costs(lambda: search(one), lambda: search(two)))
    print(f"one order: {runs[one]:,} runs in {alone:.2f} s")
    print(f"two at once: {runs[two]:,} runs in {both:.2f} s, {both / alone:.1f} times as long")


if __name__ == "__main__":
    against_one_order()
    if not shutil.which("frontrun"):
        sys.exit("frontrun is not installed, so it was not timed. Run: pip install frontrun")
    against_frontrun()
