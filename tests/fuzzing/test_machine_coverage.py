import pytest
from transitions import Machine, Transition
from transitions.extensions import AsyncMachine, HierarchicalAsyncMachine, HierarchicalMachine, LockedMachine

from sagaharness import CompensationGraph, SagaHarness, Step


def notes(kind, events, search="explore", **definition):
    class Model:
        def __init__(self):
            kind(self, ignore_invalid_triggers=True, **definition)

        def is_large(self):
            return False

    harness = SagaHarness(Model, events=events, invariants=[lambda run: True])
    return getattr(harness, search)(max_faults=0).notes


@pytest.mark.parametrize("search", ["explore", "fuzz"])
@pytest.mark.parametrize("kind", [Machine, LockedMachine, AsyncMachine, HierarchicalMachine])
def test_what_no_run_reached(kind, search):
    transitions = [["place", "new", "review", "is_large"], ["place", "new", "paid"], ["ping", "paid", None]]
    transitions += [["approve", "review", "paid"], ["refund", "paid", "="]]
    definition = {"states": ["new", "review", "paid"], "transitions": transitions, "initial": "new"}
    assert notes(kind, ["place", "ping"], search, **definition) == [
        "States of the machine that no run reached: review.",
        "Transitions of the machine that no run took: new --place [is_large]--> review; paid --refund--> paid; "
        "review --approve--> paid.",
    ]


@pytest.mark.parametrize("kind", [HierarchicalMachine, HierarchicalAsyncMachine])
def test_nested_states(kind):
    paying = {"name": "paying", "children": ["card", "bank", "cash"], "initial": "card"}
    paying["transitions"] = [["switch", "card", "bank"], ["switch", "bank", "cash"]]
    definition = {"states": ["new", paying], "transitions": [["place", "new", "paying"]], "initial": "new"}
    assert notes(kind, ["place", "switch"], **definition) == [
        "States of the machine that no run reached: paying_cash.",
        "Transitions of the machine that no run took: paying_bank --switch--> paying_cash.",
    ]


def test_an_automatic_trigger_reaches_a_state_and_nothing_is_left_patched():
    before = dict(vars(Transition))
    assert notes(Machine, ["to_paid"], states=["new", "paid"], initial="new") == []
    assert vars(Transition) == before


@pytest.mark.parametrize(("is_final", "verdict"), [(True, "passed"), (False, "inconclusive")])
def test_a_machine_that_ends_in_no_final_state_is_asked_about(is_final, verdict):
    class Order:
        def __init__(self, bus):
            holding = {"name": "holding", "on_enter": lambda *_: bus.publish("Hold", order="o1")}
            states = ["new", holding, {"name": "done", "final": True}, {"name": "refused", "final": is_final}]
            moves = [["placed", "new", "holding"], ["held", "holding", "done"], ["sold_out", "holding", "refused"]]
            Machine(self, states=states, transitions=moves, initial="new")

    graph = CompensationGraph(Step("Hold", undo="Free", returns="held", fails_with="sold_out"))
    report = SagaHarness(Order, graph=graph).explore("placed", faults="error", raises=False)
    assert report.verdict == verdict
    assert [each.seen for each in report.questions] == ["After a fault, the machine stays in refused for ever."][
        is_final:
    ]
