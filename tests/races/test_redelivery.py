"""An event that comes again may reach another replica, even while the first is at work on it."""

from dataclasses import dataclass

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import watched

GRAPH = CompensationGraph(Step("card.do", kind="pivot"))


class Rows(dict):
    def put(self, key, value):
        self[key] = value

    def claim(self, key):
        is_new, self[key] = key not in self, True
        return is_new


class Claims:
    def __init__(self, store, card):
        self.store, self.card, self.cache = store, card, {}

    def handle(self, order):
        if self.claim(order):
            self.card.do(order)

    def claim(self, order):
        return self.store.claim(order)


class ChecksThenWrites(Claims):
    def claim(self, order):
        if is_new := not self.store.get(order):
            self.store.put(order, True)
        return is_new


class CachesTheRow(Claims):
    def handle(self, event):
        if "o1" not in self.cache:
            self.cache["o1"] = self.store.get("o1")
        if event == "placed" and not self.cache["o1"]:
            self.store.put("o1", "claimed")
            self.cache["o1"] = "claimed"
            self.card.do("o1")
            self.store.put("o1", "paid")


def shop(saga, *events, replicas=2):
    return SagaHarness(
        saga, graph=GRAPH, participants={"card": watched()}, store=Rows, replicas=replicas, events=events
    )


def test_a_copy_races_with_its_event():
    assert shop(Claims, "o1").explore(faults=["duplicate"])
    (finding,) = shop(ChecksThenWrites, "o1").explore(faults=["duplicate"], raises=False).findings
    assert finding.plan == (Fault.duplicate("o1", after=0), Fault.pause("store.put"))


@pytest.mark.parametrize(("replicas", "charged"), [(1, 1), (2, 2)])
@pytest.mark.parametrize("fault", [Fault.error, Fault.crash_before])
def test_the_next_replica_gets_an_event_that_was_not_acknowledged(fault, replicas, charged):
    harness = shop(CachesTheRow, "viewed", "placed", replicas=replicas)
    harness.inject(fault("store.put", occurrence=2))
    assert harness.run().participants["card"].held == {"o1": charged}


@dataclass(frozen=True)
class Hold:
    order: str


@dataclass(frozen=True)
class Free:
    order: str


class Rooms(set):
    def hold(self, command: Hold):
        self.add(command.order)
        return "held"

    def free(self, command: Free):
        self.discard(command.order)


@pytest.mark.parametrize(("sets_a_timer", "kinds"), [(True, []), (False, ["stuck"])])
def test_a_timeout_that_came_while_the_sender_stalled_counts(sets_a_timer, kinds):
    class Holds:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "placed" and sets_a_timer:
                self.bus.schedule(600, "expired")
            return {"placed": Hold("o1"), "expired": Free("o1")}.get(event)

    graph, rooms = CompensationGraph(Step(Hold, undo=Free)), Participant(Rooms, state=set)
    harness = SagaHarness(Holds, graph=graph, participants={"rooms": rooms}, replicas=2)
    harness.inject(Fault.pause("Hold", after=601), Fault.lost_request("Hold"))
    harness.run("placed")
    assert [finding.kind for finding in harness.findings()] == kinds
