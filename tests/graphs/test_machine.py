from enum import Enum

import pytest
from transitions import Machine
from transitions.extensions import AsyncMachine, HierarchicalAsyncMachine, HierarchicalMachine, LockedMachine
from transitions.extensions.states import Timeout, add_state_features

from sagaharness import CompensationError, CompensationGraph, SetupError, Step
from sagaharness.machines.chart import read_chart
from tests.graphs.machines import ORDER, found, machine, order_graph, rows

TIMEOUT = {"timed_out": "unknown"}
GRAPH = order_graph()
SHIPPING = order_graph(
    Step("ship", kind="pivot", fails_with="no_courier", machine_state="shipping", machine_triggers=TIMEOUT),
    Step("bill", kind="retriable", fails_with="bill_failed", machine_state="billing"),
    Step("mail", kind="best_effort", machine_state="confirmed"),
)
SHIPS = "charging charged shipping; shipping shipped billing; shipping no_courier refunding; billing billed confirmed;"
NO_FAILS_WITH = {"fails_with": None, "undo_fails_with": None}
UNNAMED = order_graph(reserve=NO_FAILS_WITH, charge=NO_FAILS_WITH, fail="failed")
ONE_FAILURE = order_graph(reserve={"fails_with": "fail"}, charge={"fails_with": "fail", "undo_fails_with": None})
NO_FAILURES = "reserving out_of_stock; charging declined"
FINALS = ["confirmed", "cancelled", "escalated"]


def twins(cause, step, broken, sound, drop="", graph=GRAPH, **options):
    return pytest.param(cause, step, broken, sound, drop, graph, options, id=f"{cause}: {broken or drop}"[-90:])


TWINS = [
    twins("no_way_out", "charge", "", "charging declined releasing", "charging declined"),
    twins(
        "no_way_out",
        "charge",
        "charging declined -",
        "charging declined - is_old; charging declined releasing",
        "charging declined",
    ),
    twins(
        "no_way_out",
        "charge",
        "charging declined = again",
        "charging declined = again; * declined releasing",
        "charging declined",
    ),
    twins("no_way_out_of_undo", "charge", "", "refunding refund_failed =", "refunding refund_failed"),
    twins("no_way_out", "bill", SHIPS, SHIPS + "billing bill_failed =", graph=SHIPPING),
    twins(
        "dead_end", "reserve", "reserving out_of_stock cancelled", "releasing released cancelled", "releasing released"
    ),
    twins("dead_end", None, "charging declined limbo", "charging declined limbo; limbo go releasing", final=FINALS),
    twins("dead_end", None, "new look a; a go b; b go a", "new look a; a go b; b go a; b place reserving"),
    twins("left_standing", "reserve", "charging declined cancelled", ""),
    twins("left_standing", "reserve", "charging declined cancelled vip", "charging declined releasing vip"),
    twins("left_standing", "reserve", "charging declined escalated", "charging timed_out escalated"),
    twins("left_standing", "reserve", "charging declined confirmed", "charging declined = again"),
    twins("left_standing", "reserve", "charging declined new", "cancelled reset new; confirmed reset new"),
    twins("left_standing", "reserve", "reserving timed_out cancelled", "reserving timed_out releasing"),
    twins("left_standing", "reserve", "* declined cancelled", "* declined releasing; * out_of_stock cancelled"),
    twins("left_standing", "reserve", "releasing timed_out cancelled", "releasing timed_out escalated"),
    twins("left_standing", "charge", "charging timed_out releasing", "charging timed_out = again"),
    twins("left_standing", "charge", "confirmed cancel releasing", "confirmed cancel refunding"),
    twins("left_standing", "charge", "refunding refund_failed releasing", "refunding declined releasing"),
    twins(
        "left_standing",
        "reserve",
        "reserving fail cancelled; charging fail cancelled",
        "reserving fail cancelled; charging fail releasing",
        NO_FAILURES,
        UNNAMED,
    ),
    twins(
        "left_standing",
        "reserve",
        "* fail cancelled",
        "charging fail releasing; * fail cancelled",
        NO_FAILURES,
        ONE_FAILURE,
    ),
    twins(
        "left_standing",
        "ship",
        SHIPS + "billing bill_failed cancelled",
        SHIPS + "billing bill_failed escalated",
        graph=SHIPPING,
    ),
    twins(
        "left_standing",
        "ship",
        SHIPS + "billing bill_failed =; shipping timed_out refunding",
        SHIPS + "billing bill_failed =; shipping timed_out =",
        graph=SHIPPING,
    ),
    twins(
        "undo_after_pivot",
        "ship",
        SHIPS + "billing bill_failed refunding",
        SHIPS + "billing bill_failed =",
        graph=SHIPPING,
    ),
    twins("undo_never_done", "charge", "reserving timed_out refunding", "reserving timed_out releasing"),
    twins(
        "undo_never_done",
        "charge",
        "charging declined refunding",
        "charging timed_out = again; charging declined releasing",
    ),
    twins("undo_never_done", "reserve", "new cancel releasing", "new cancel cancelled"),
]


@pytest.mark.parametrize("cls", [Machine, HierarchicalAsyncMachine])
@pytest.mark.parametrize(("cause", "step", "broken", "sound", "drop", "graph", "options"), TWINS)
def test_a_broken_machine_and_its_sound_twin(cause, step, broken, sound, drop, graph, options, cls):
    assert found(graph, machine(broken, drop, cls=cls, **options)) == [(cause, step)]
    assert found(graph, machine(sound, drop, cls=cls, **options)) == []


def test_undos_out_of_order():
    backwards = machine(
        "confirmed cancel releasing; releasing released refunding charged; refunding refunded cancelled",
        base="new place reserving; reserving reserved charging; charging charged confirmed",
    )
    plain = NO_FAILS_WITH | {"machine_triggers": None}
    [finding] = order_graph(reserve=plain, charge=plain).check(backwards, raises=False).findings
    assert (finding.kind, finding.message) == (
        "asymmetric",
        "undos out of order: reserve is undone before charge, which needs it",
    )
    assert found(order_graph(reserve=plain, charge=plain | {"needs": []}), backwards) == []


SOUND = {
    "a person closes the case": machine("escalated resolved cancelled"),
    "one final state for both outcomes": machine("charging charged cancelled"),
    "an internal wildcard": machine("* ping -; * timed_out - stale"),
    "the machine is used again": machine("confirmed place reserving; cancelled place reserving", final=FINALS),
    "a late reply is undone": machine("cancelled charged refunding"),
    "a wildcard reset": machine("confirmed reset new; cancelled reset new; escalated reset new"),
    "a review between steps": machine("reserving reserved review; review approve charging; review reject releasing"),
}


@pytest.mark.parametrize("design", SOUND)
def test_sound_designs_pass(design):
    assert found(GRAPH, SOUND[design]) == []


def test_one_state_may_undo_several_steps():
    graph = order_graph(charge={"undo_machine_state": "releasing", "undo_fails_with": None})
    assert found(graph, machine("charging timed_out releasing")) == []


def test_an_optional_step_may_be_skipped_but_not_forgotten():
    graph = order_graph(charge={"optional": True})
    assert found(graph, machine("reserving reserved confirmed free; charging declined confirmed")) == []
    assert found(graph, machine("charging timed_out confirmed")) == [("left_standing", "charge")]
    assert found(GRAPH, machine("reserving reserved confirmed free")) == [("left_standing", "reserve")]


def test_a_finding_shows_its_shortest_path():
    broken = machine("reserving reserved a slow; a go b; b go charging; charging declined cancelled")
    with pytest.raises(CompensationError) as raised:
        GRAPH.check(broken, escalation_states="escalated")
    assert str(raised.value).splitlines()[:3] == [
        "incomplete: the saga ends in cancelled with reserve standing and never undone",
        "",
        "  new --place--> reserving --reserved [not slow]--> charging --declined--> cancelled",
    ]


def test_escalation_excuses_only_if_the_graph_has_one():
    assert ("left_standing", "charge") in found(order_graph(escalation=None), machine())


def test_a_timeout_state_declares_its_trigger():
    @add_state_features(Timeout)
    class Timed(Machine):
        pass

    timed = machine("charging ring forgotten", cls=Timed)
    timed.get_state("charging").on_timeout = "ring"
    assert ("left_standing", "charge") in found(GRAPH, timed)


def test_failures_may_be_classes():
    class Declined:
        pass

    class GatewayError(Exception):
        pass

    graph = order_graph(charge={"fails_with": Declined})
    assert found(graph, machine()) == []
    assert found(graph, machine(drop="charging declined")) == [("no_way_out", "charge")]
    graph = order_graph(charge={"fails_with": GatewayError}, declined="failed")
    report = graph.check(machine(), escalation_states="escalated")
    assert "charge names no trigger in fails_with" in report.notes[0]


@pytest.mark.parametrize("cls", [Machine, LockedMachine, AsyncMachine, HierarchicalMachine, HierarchicalAsyncMachine])
def test_a_model_stands_for_its_machine_and_is_left_alone(cls):
    class Model:
        def vip(self):
            raise AssertionError("a condition was called")

    model = Model()
    machine("charging declined cancelled vip", cls=cls, model=model)
    assert found(GRAPH, model) == [("left_standing", "reserve")]
    assert model.state == "new"


@pytest.mark.parametrize("cls", [Machine, HierarchicalMachine])
def test_enum_states(cls):
    states = Enum("states", list(machine().states))
    transitions = [[trigger, states[source], states[dest]] for trigger, source, dest, _ in rows(ORDER)]
    graph = order_graph(charge={"machine_state": states.charging, "undo_machine_state": states.refunding})
    assert found(graph, cls(states=states, transitions=transitions, initial=states.new)) == []
    transitions.insert(0, ["declined", states.charging, states.cancelled])
    assert found(graph, cls(states=states, transitions=transitions, initial=states.new)) == [
        ("left_standing", "reserve")
    ]


@pytest.mark.parametrize(
    ("graph", "subject", "reason"),
    [
        (CompensationGraph(Step("a", undo="b")), machine(), "a has no machine_state"),
        (order_graph(Step("c", undo="d")), machine(), "c has no machine_state"),
        (GRAPH, machine("reserving reserved releasing"), "No path reaches charging"),
        (GRAPH, machine(drop="charging charged"), "No path goes on from charging"),
        (order_graph(reserve={"undo_machine_state": None}), machine(), "an undo_machine_state"),
    ],
)
def test_what_was_not_checked_does_not_pass(graph, subject, reason):
    with pytest.raises(CompensationError, match=reason) as raised:
        graph.check(subject)
    assert raised.value.report.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("graph", "subject", "message"),
    [
        (order_graph(charge={"machine_state": "chargin"}), machine(), "Did you mean 'charging'"),
        (order_graph(charge={"undo_machine_state": "charging"}), machine(), "both under way"),
        (order_graph(timed_ou="unknown"), machine(), "Did you mean 'timed_out'"),
        (GRAPH, Machine, "no `transitions` machine"),
        (GRAPH, Machine(states=["a"], transitions=[["go", "a", "b"]], initial="a"), "leads to no state"),
    ],
)
def test_mistakes_in_the_set_up(graph, subject, message):
    with pytest.raises(SetupError, match=message):
        graph.check(subject)


def test_a_chart_lists_states_and_transitions():
    chart = read_chart(machine(base="a go b ready; * ping -"))
    assert list(chart.states) == ["a", "b"]
    assert list(map(str, chart.transitions)) == [
        "a --go [ready]--> b",
        "a --ping--> (internal)",
        "b --ping--> (internal)",
    ]


def test_500_states_with_more_paths_than_could_ever_be_walked():
    steps, lines = [], ["new go fork0", "fork166 go done", "undo0 undone cancelled"]
    for n in range(166):
        states = {"machine_state": f"do{n}", "undo_machine_state": f"undo{n}"}
        steps.append(Step(f"s{n}", f"u{n}", fails_with="fail", **states))
        back = f"undo{n - 1}" if n else "cancelled"
        lines += [f"fork{n} left do{n}", f"fork{n} right do{n}", f"do{n} ok fork{n + 1}", f"do{n} fail {back}"]
        lines += [f"do{n} timed_out undo{n}", f"undo{n} undone {back}"]
    graph, base = CompensationGraph(*steps), ";".join(lines)
    assert found(graph, machine(base=base, auto_transitions=False)) == []
    broken = machine("undo100 undone undo98", base=base, auto_transitions=False)
    assert found(graph, broken) == [("left_standing", "s99")]


@pytest.mark.parametrize(("state", "causes"), [("charging", []), ("reserving", [("no_way_out", "reserve")])])
def test_a_timeout_needs_a_transition(state, causes):
    subject = machine(cls=add_state_features(Timeout)(type("Timed", (Machine,), {})))
    subject.states[state].timeout, subject.states[state].on_timeout = 60, "timed_out"
    assert found(order_graph(), subject) == causes


def test_a_final_state_cannot_take_the_failure_of_what_it_sends():
    subject = machine("", "releasing released", final=["releasing", "confirmed", "cancelled", "escalated"])
    assert found(order_graph(), subject) == []
    may_fail = order_graph(reserve={"undo_fails_with": "release_failed"})
    assert found(may_fail, subject) == [("no_way_out_of_undo", "reserve")]
