"""The search, which leaves out orders, against trying every order of small programs on shared registers."""

from itertools import combinations
from math import comb
from random import Random

from sagaharness import CompensationGraph, SagaHarness, Step, together

REGISTERS, OPERATIONS = ("x", "y", "z"), ("read", "write", "add", "swap", "note")


class Register:
    def __init__(self):
        self.value, self.notes = 0, set()

    def read(self, number):
        return self.value

    def write(self, number):
        self.value = number

    def add(self, number):
        self.value += number

    def swap(self, number):
        old, self.value = self.value, number
        return old

    def note(self, number):
        self.notes.add(number)


def programs(seed):
    dice = Random(seed)
    return [[(dice.choice(REGISTERS), dice.choice(OPERATIONS), dice.randint(1, 9)) for _ in range(4)] for _ in range(2)]


def answers_in_every_order(both):
    found = set()
    for places in combinations(range(8), 4):
        registers, answers = {name: Register() for name in REGISTERS}, [[], []]
        for turn in range(8):
            own = answers[worker := turn in places]
            register, operation, number = both[worker][len(own)]
            own.append(getattr(registers[register], operation)(number))
        found.add(tuple(map(tuple, answers)))
    return found


def search(both):
    ends = []

    def start(worker, x, y, z, log):
        registers = {"x": x, "y": y, "z": z}
        answers = tuple(getattr(registers[name], operation)(number) for name, operation, number in both[worker])
        log.done(worker=worker)
        ends.append((worker, answers))

    graph = CompensationGraph(Step("log.done", kind="pivot"))
    harness = SagaHarness(start=start, graph=graph, participants=dict.fromkeys(REGISTERS, Register))
    report = harness.explore(together(0, 1), max_faults=0, max_pauses=8)
    runs = (sorted(ends[at : at + 2]) for at in range(0, len(ends), 2))
    return {(first, second) for (_, first), (_, second) in runs}, report.runs


def test_the_search_meets_all_that_any_order_can_give_in_fewer_runs():
    total = 0
    for both in map(programs, range(40)):
        found, runs = search(both)
        assert found == answers_in_every_order(both), both
        total += runs
    assert total < 40 * comb(8, 4) * 0.75


def test_calls_that_cannot_affect_each_other_are_not_reordered_beyond_one_pause():
    _, runs = search([[(register, "add", number) for number in range(4)] for register in ("x", "y")])
    assert runs == 7  # With no pause, and with one before the first worker's event and each of its five calls.


def test_no_order_is_left_out_where_two_fakes_share_their_data():
    shared, answers = {}, [[], []]

    class Reader:
        def __init__(self):
            shared.update(a=0, b=0)

        def read(self, key):
            return shared[key]

    class Writer:
        def write(self, key, number):
            shared[key] = number

    def start(worker, reader, writer, log):
        for _ in range(2 - worker):
            writer.write("a", worker + 1)
        answers[worker].append(reader.read("a"))
        if worker:
            reader.read("b")
        log.done(worker=worker)

    graph = CompensationGraph(Step("log.done", kind="pivot"))
    harness = SagaHarness(start=start, graph=graph, participants={"reader": Reader, "writer": Writer})
    harness.explore(together(0, 1), max_faults=0)
    assert set(zip(*answers, strict=True)) == {(1, 1), (1, 2), (2, 2)}
