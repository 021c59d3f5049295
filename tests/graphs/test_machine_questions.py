"""What neither the graph nor the machine's shape says is asked, and the answer settles it."""

import random

import pytest

from sagaharness import CompensationGraph, SetupError, Step
from tests.graphs.machines import ORDER, found, machine, order_graph, rows

GRAPH = order_graph()
LEFT = [("left_standing", "charge")]


def asked(graph, subject, **options):
    report = graph.check(subject, raises=False, **{"escalation_states": "escalated"} | options)
    assert (report.verdict, report.doubts) == ("inconclusive", [])
    return [question.fix for question in report.questions]


def charge_triggers(**meanings):
    return order_graph(charge={"machine_triggers": {"timed_out": "unknown"} | meanings})


@pytest.mark.parametrize("name", ["expired", "gateway_unavailable", "card_rejected", "x"])
def test_a_trigger_that_skips_the_undo(name):
    subject = machine(f"charging {name} releasing")
    [fix] = asked(GRAPH, subject)
    assert f"Step('charge') machine_triggers={{'timed_out': 'unknown', '{name}': 'unknown'}}" in fix
    assert found(charge_triggers(**{name: "unknown"}), subject) == LEFT
    assert found(charge_triggers(**{name: "failed"}), subject) == []
    assert found(order_graph(charge={"fails_with": ["declined", name]}), subject) == []


def test_a_trigger_that_is_handled_as_unknown_is_not_asked_about():
    bare = {"machine_triggers": None}
    assert found(order_graph(reserve=bare, charge=bare), machine("reserving x releasing")) == []


def test_two_ways_on():
    subject = machine("charging other confirmed")
    assert len(asked(GRAPH, subject)) == 1
    assert found(charge_triggers(charged="succeeded", other="succeeded"), subject) == []
    assert ("left_standing", "charge") in found(charge_triggers(other="unknown"), subject)


def test_a_stubs_reply_is_a_success():
    [fix] = asked(order_graph(charge={"returns": "charged"}), machine("charging other confirmed"))
    assert "'other'" in fix and "'charged'" not in fix


def test_two_ways_out_of_an_undo():
    subject = machine("releasing other cancelled")
    [fix] = asked(GRAPH, subject)
    assert "undo_machine_triggers" in fix
    for meaning, findings in ("succeeded", []), ("failed", [("left_standing", "reserve")]):
        graph = order_graph(reserve={"undo_machine_triggers": {"released": "succeeded", "other": meaning}})
        assert found(graph, subject) == findings


def test_one_reply_for_both_outcomes():
    subject = machine(
        "charging reply confirmed is_paid; charging reply releasing", "charging charged; charging declined"
    )
    assert len(asked(order_graph(charge={"fails_with": None}), subject)) == 1
    assert found(order_graph(charge={"fails_with": None}, reply="either"), subject) == []
    assert found(order_graph(charge={"fails_with": None}, reply="succeeded"), subject) == LEFT


def test_a_status_query():
    subject = machine("charging timed_out asking; asking found confirmed; asking absent releasing")
    [fix] = asked(GRAPH, subject)
    assert "'found'" in fix and "'absent'" in fix
    assert found(charge_triggers(found="succeeded", absent="failed"), subject) == []


def test_giving_up_between_retries():
    subject = machine("charging timed_out waiting; waiting retry charging; waiting stop releasing")
    assert len(asked(GRAPH, subject)) == 1
    assert found(charge_triggers(stop="unknown"), subject) == LEFT


@pytest.mark.parametrize("final", [(), ("confirmed", "cancelled")])
@pytest.mark.parametrize("name", ["escalated", "parked"])
def test_where_a_person_takes_over(name, final):
    subject = machine(base=ORDER.replace("escalated", name), final=final)
    [fix] = asked(GRAPH, subject, escalation_states=None)
    assert f"escalation_states=['{name}']" in fix
    assert found(GRAPH, subject, escalation_states=[name]) == []
    assert found(GRAPH, subject, escalation_states=[]) != []


@pytest.mark.parametrize(
    ("transitions", "conditions"),
    [
        (
            "reserving out_of_stock hub; charging declined hub; charging timed_out hub; refunding refunded hub;"
            "releasing released hub; hub next refunding charged; hub next releasing reserved; hub next cancelled",
            ["charged", "reserved"],
        ),
        ("* cancel refunding charged; * cancel releasing reserved; * cancel cancelled", ["charged", "reserved"]),
        ("refunding refund_failed releasing; releasing released escalated had_trouble", ["had_trouble"]),
        ("reserving reserved = more_items; reserving out_of_stock releasing any_reserved", ["any_reserved"]),
    ],
)
def test_conditions_that_choose_the_undos(transitions, conditions):
    subject = machine(transitions)
    [fix] = asked(GRAPH, subject)
    assert f"trusted_conditions={conditions}" in fix
    assert found(GRAPH, subject, trusted_conditions=conditions) == []
    assert GRAPH.check(subject, raises=False, escalation_states="escalated", trusted_conditions=[]).findings


def test_all_is_asked_at_once():
    subject = machine(
        "releasing x cancelled; charging y releasing; reserving out_of_stock releasing any; reserving reserved = more"
    )
    assert len(asked(GRAPH, subject, escalation_states=None)) == 4


def test_a_finding_is_not_hidden_by_a_question():
    subject = machine("charging x releasing; charging timed_out later; later go releasing")
    report = GRAPH.check(subject, raises=False, escalation_states="escalated")
    assert ([finding.step for finding in report.findings], len(report.questions)) == (["charge"], 1)


def test_mistaken_answers():
    with pytest.raises(SetupError, match="Did you mean 'is_paid'"):
        GRAPH.check(machine("charging charged confirmed is_paid"), trusted_conditions=["is_payd"])
    with pytest.raises(SetupError, match='"succeeded", "failed", "unknown" or "either"'):
        order_graph(timed_out="timeout")


def test_answers_are_kept_in_a_file(tmp_path):
    graph = order_graph(charge={"undo_machine_triggers": {"no": "failed"}})
    (tmp_path / "graph.yaml").write_text(graph.to_yaml())
    assert CompensationGraph.load(tmp_path / "graph.yaml") == graph


LOADED = [
    "timed_out",
    "expired",
    "deadline",
    "no_reply",
    "unknown",
    "gave_up",
    "failed",
    "declined",
    "rejected",
    "refused",
    "gateway_unavailable",
    "out_of_stock",
    "error",
    "aborted",
    "cancelled",
    "escalated",
    "manual_review",
    "needs_human",
    "ok",
    "done",
    "succeeded",
    "confirmed",
    "retry",
    "final",
]


def random_design(rng):
    """The order saga with a few more transitions, and with a part of what they mean declared."""
    states = [*dict.fromkeys(row[1] for row in rows(ORDER)), "confirmed", "cancelled", "escalated", "spare"]
    triggers = ["timed_out", "declined", "charged", "one", "two"]
    added = [
        [rng.choice([*states[:5], "*"]), rng.choice(triggers), rng.choice(states), *rng.choice([[], [], ["is_so"]])]
        for _ in range(rng.randint(1, 3))
    ]
    used = [trigger for trigger in ("timed_out", "one", "two") if trigger in ["timed_out", *(row[1] for row in added)]]
    meanings = {each: rng.choice(["succeeded", "failed", "unknown", "either"]) for each in used if rng.random() < 0.3}
    return [*added, *(line.split() for line in ORDER.strip().splitlines())], meanings, rng.random() < 0.7


def verdict_of(design, name):
    transitions, meanings, names_escalation = design
    text = ";".join(" ".join(word if word == "*" else name(word) for word in row) for row in transitions)
    subject = machine(text, base=" ".join(map(name, ["new", "place", "reserving"])), auto_transitions=False)
    steps = [
        Step(
            action,
            f"un{action}",
            fails_with=name(failure),
            machine_state=name(state),
            undo_machine_state=name(undo_state),
            machine_triggers={name(trigger): meaning for trigger, meaning in meanings.items()},
        )
        for action, failure, state, undo_state in [
            ("reserve", "out_of_stock", "reserving", "releasing"),
            ("charge", "declined", "charging", "refunding"),
        ]
    ]
    escalation_states = [name("escalated")] if names_escalation else None
    report = CompensationGraph(*steps, escalation="ticket").check(
        subject, raises=False, escalation_states=escalation_states
    )
    return (
        report.verdict,
        [(each.cause, each.step) for each in report.findings],
        [each.step for each in report.questions],
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_survives_renaming_every_state_and_trigger(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(60):
        design = random_design(rng)
        expected = verdict_of(design, str)
        words = sorted({word for row in design[0] for word in row})
        for pool in LOADED, [f"n{number}" for number in range(len(LOADED))]:
            names = dict(zip(words, rng.sample(pool, len(words)), strict=True))
            assert verdict_of(design, names.__getitem__) == expected, (design, names)
        verdicts.add(expected[0])
    assert verdicts == {"passed", "failed", "inconclusive"}


def test_a_failure_whose_only_way_out_has_a_condition():
    subject = machine("charging declined releasing is_final", "charging declined")
    [fix] = asked(GRAPH, subject)
    assert "trusted_conditions=['is_final']" in fix
    assert found(GRAPH, subject, trusted_conditions=["is_final"]) == []
    assert found(GRAPH, subject, trusted_conditions=[]) == [("no_way_out", "charge")]


@pytest.mark.parametrize("answer", [{"key": "order"}, {"idempotent": True}, {"varies": True}])
def test_a_step_that_begins_again_after_its_success(answer):
    subject = machine("charging declined reserving may_retry", "reserving out_of_stock")
    [fix] = asked(order_graph(reserve={"fails_with": []}), subject, trusted_conditions=["may_retry"])
    assert "Step('reserve') varies=True" in fix
    assert found(order_graph(reserve={"fails_with": [], **answer}), subject, trusted_conditions=["may_retry"]) == []
