"""A saga that has a recovery is crashed, and loses its globals, whether or not it has a store."""

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step

GRAPH = CompensationGraph(Step("seats.hold", undo="seats.free"), Step("card.charge", kind="pivot"))


class Seats(set):
    def hold(self, order):
        self.add(order)

    def free(self, order):
        self.discard(order)

    def held(self):
        return sorted(self)


def harness_for(*, asks_the_service, seats=Seats):
    pending = set()

    def buy(order, seats, card):
        pending.add(order)
        seats.hold(order)
        card.charge(order)

    def recover(seats):
        for order in seats.held() if asks_the_service else sorted(pending):
            seats.free(order)

    cast = {"seats": Participant(seats(pending) if seats is not Seats else seats, state=set)}
    return SagaHarness(start=buy, recover=recover, graph=GRAPH, participants=cast, events=["o1"])


def search(**options):
    return harness_for(**options).explore(max_faults=1, faults=["error", "crash_before"], raises=False)


def test_a_recovery_that_reads_memory_fails():
    assert (Fault.crash_before("card.charge"),) in [each.plan for each in search(asks_the_service=False).findings]


def test_one_that_asks_the_service_passes():
    report = search(asks_the_service=True)
    assert report
    assert report.coverage["card.charge"]["crash_before"] == "tried"
    assert not any("crash" in bound for bound in report.bounds)


def test_a_pass_says_so_if_a_fake_keeps_the_memory_alive():
    report = search(asks_the_service=False, seats=lambda pending: lambda: pending.clear() or Seats())
    assert report
    assert "globals that outlive a crash, since a fake or the store shares them" in report.bounds


@pytest.mark.parametrize("has_recovery", [True, False])
def test_a_crash_by_hand_takes_the_globals(has_recovery):
    tried, seen = set(), []

    def buy(order, seats):
        seen.append(order in tried)
        tried.add(order)
        seats.hold(order)

    recover = (lambda seats: buy("o1", seats)) if has_recovery else None
    harness = SagaHarness(start=buy, recover=recover, participants={"seats": Seats})
    harness.inject(Fault.crash_after("seats.hold"))
    harness.run("o1")
    assert seen == [False, False]
