"""What a race costs: two five-step orders against one, and the orders run each second against frontrun's.

frontrun needs its own launcher: `frontrun python -m benchmarks.races --frontrun`. Times are CPU times.
"""

import argparse
from collections.abc import Callable
from time import process_time

from benchmarks import five_steps
from sagaharness import CompensationGraph, Participant, SagaHarness, Step, together

STEPS = 5


def fastest(search: Callable[[], int], tries: int = 3) -> tuple[int, float]:
    """The runs that a search makes, and its seconds."""
    results = []
    for _ in range(tries):
        began = process_time()
        results.append((search(), process_time() - began))
    return min(results, key=lambda result: result[1])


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
    return harness.explore(together("o1", "o2"), max_faults=0, max_pauses=2 * STEPS).runs


def frontrun_orders() -> int:
    import frontrun

    workers = [lambda counter: worker("o1", counter), lambda counter: worker("o2", counter)]
    options = {"stop_on_first": False, "max_executions": 250, "reproduce_on_failure": 0}
    return frontrun.explore(setup=Counter, workers=workers, invariant=lambda _: True, **options).num_explored


def show_rate(name: str, search: Callable[[], int]) -> None:
    runs, seconds = fastest(search)
    print(f"{name}: {runs:,} orders in {seconds:.2f} s, {runs / seconds:,.0f} a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races", description=__doc__)
    parser.add_argument("--frontrun", action="store_true", help="measure frontrun, and nothing else")
    if parser.parse_args().frontrun:
        return show_rate("frontrun", frontrun_orders)
    show_rate("sagaharness", our_orders)
    first, second = five_steps.ORDER, five_steps.Order("o2", 25)
    alone = fastest(lambda: five_steps.harness(five_steps.Sound).explore(first).runs)
    both = fastest(lambda: five_steps.harness(five_steps.Sound).explore(together(first, second)).runs, tries=1)
    print(f"one order: {alone[0]:,} runs in {alone[1]:.2f} s")
    print(f"two at once: {both[0]:,} runs in {both[1]:.2f} s, {both[1] / alone[1]:.1f} times as long")
    return None


if __name__ == "__main__":
    main()
