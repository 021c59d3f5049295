"""No verdict turns silently on which field of a dict is taken for its name."""

import pytest

from sagaharness import CompensationGraph, SagaHarness, Step
from sagaharness.extend import register_message


def insuring(insure):
    """It never cancels the insurance."""

    def handle(event):
        return [insure, {"type": "Ship"}] if event == "go" else None

    steps = Step("Insure", "Cancel", optional=True), Step("Ship", kind="pivot", fails_with="refused")
    return SagaHarness(handle=handle, graph=CompensationGraph(*steps), events=["go"])


@pytest.mark.parametrize(
    ("insure", "verdict"),
    [
        ({"type": "Insure", "before": "Ship"}, "failed"),
        ({"command": "Insure"}, "failed"),
        ({"op": "Insure"}, "inconclusive"),
        ({"command": "Insure", "kind": "gold"}, "inconclusive"),
        ({"op": "Insure", "type": "gold"}, "inconclusive"),
    ],
    ids=str,
)
def test_a_step_is_not_lost_under_another_name(insure, verdict):
    report = insuring(insure).explore(faults="error", raises=False)
    assert (report.verdict, len(report.questions)) == (verdict, verdict == "inconclusive")


def test_the_line_that_the_question_gives_settles_it(monkeypatch):
    monkeypatch.setattr("sagaharness.model.messages._readers", {})
    register_message(dict, dict, name=lambda message: message.get("op") or message.get("type", ""))
    report = insuring({"op": "Insure", "type": "gold"}).explore(faults="error", raises=False)
    assert (report.verdict, report.questions) == ("failed", [])


@pytest.mark.parametrize("field", ["type", "event", "status"])
def test_a_fakes_refusal_is_known_in_any_field(field):
    class Cards:
        def charge(self, command):
            return {field: "declined", "kind" if field == "status" else "card": "gold"}

    graph = CompensationGraph(Step("charge", kind="pivot", fails_with="declined"))
    with SagaHarness(
        handle=lambda event: ["charge"] * (event == "go"), graph=graph, participants={"cards": Cards}
    ) as harness:
        assert not harness.run("go").committed


@pytest.mark.parametrize(("status", "is_reply"), [("charged", True), ("expired", False)])
def test_an_event_with_no_name_is_not_taken_for_any_reply_with_none(status, is_reply):
    def handle(event):
        heard.append(event)
        return "charge" if event == "go" else None

    heard, graph = [], CompensationGraph(Step("charge", kind="pivot", returns={"status": "charged"}))
    with SagaHarness(handle=handle, graph=graph) as harness:
        harness.advance("go")
        harness.advance({"status": status})
        harness.run()
    assert heard[1:] == [{"status": status}] + [{"status": "charged"}] * (not is_reply)
