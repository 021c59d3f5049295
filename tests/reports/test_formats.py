import json
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaharness import CompensationGraph, Fault, Report, SagaHarness, SetupError, Step
from sagaharness.formats.plans import fault_from_data, fault_to_data, plan_from_json, plan_to_json
from sagaharness.model.fault_kinds import KINDS
from tests.reports.sagas import REPORTS, forgets_the_refund, harness

FORMATS = [Report.__str__, Report.to_json, Report.to_html, Report.to_junit, Report._repr_html_]
COUNTS = st.integers(1, 50)
FAULTS = st.builds(
    lambda kind, target, **options: getattr(Fault, kind)(target, **options),
    st.sampled_from(KINDS),
    st.text(),
    occurrence=COUNTS,
    times=COUNTS,
    after=st.none() | st.floats(min_value=0) | st.text() | st.just("last") | st.tuples(st.text(), COUNTS),
)


def explored():
    return harness(forgets_the_refund).explore(raises=False)


@pytest.mark.parametrize("render", FORMATS)
def test_the_same_search_gives_the_same_bytes(render):
    assert render(explored()) == render(explored())


@pytest.mark.parametrize("make", [explored, *REPORTS.values()], ids=["explored", *REPORTS])
def test_a_stored_report_shows_itself_as_the_original(make):
    report = make()
    stored = Report.from_json(report.to_json())
    assert [render(stored) for render in FORMATS] == [render(report) for render in FORMATS]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(FAULTS, max_size=3))
def test_a_plan_survives_json(plan):
    assert plan_from_json(json.loads(json.dumps(plan_to_json(plan), allow_nan=False))) == tuple(plan)
    assert [fault_from_data(fault_to_data(fault)) for fault in plan] == plan


def test_the_plans_of_a_file_reproduce_its_findings(tmp_path):
    report = explored()
    (tmp_path / "report.json").write_text(report.to_json(), encoding="utf-8-sig")
    assert report.findings
    for finding, plan in zip(report.findings, Report.load_plans(tmp_path / "report.json"), strict=True):
        with harness(forgets_the_refund) as again:
            again.inject(*plan)
            again.run()
            assert finding.message in [each.message for each in again.findings()]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="deep"),
        ("[]", "not a sagaharness report"),
        ('{"version": 2, "verdict": "passed"}', "Upgrade"),
        ('{"version": 1, "findings": [{}]}', "A plan cannot be None"),
        ('{"version": 1, "findings": [{"plan": [{"kind": "mro", "target": "a"}]}]}', "No fault is of the kind"),
        ('{"version": 1, "findings": [{"plan": [{"kind": "slow", "target": "a", "times": 0}]}]}', "times cannot be 0"),
        ('{"version": 1, "findings": [{"plan": [{"kind": "slow", "target": "a", "after": 3}]}]}', "cannot wait for 3"),
    ],
)
def test_a_bad_file_is_a_setup_error(tmp_path, text, complaint):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(SetupError, match=complaint):
        Report.load_plans(tmp_path / "report.json")


@pytest.mark.parametrize(("name", "failures", "errors"), [("passed", 0, 0), ("stuck", 1, 0), ("inconclusive", 0, 1)])
def test_junit_is_green_only_for_a_pass(name, failures, errors):
    suite = fromstring(REPORTS[name]().to_junit()).find("testsuite")
    assert (len(suite.findall("*/failure")), len(suite.findall("*/error"))) == (failures, errors)
    assert [int(suite.get(count)) for count in ("tests", "failures", "errors")] == [len(suite), failures, errors]


@pytest.mark.parametrize("render", FORMATS)
def test_no_format_holds_a_secret(render):
    secrets = ["hunter2hunter2", "4242424242424242", "abcdef0123456789", "issued-by-login"]

    class Vault:
        def login(self):
            return {"token": secrets[3]}

    def pay(order, bank, vault):
        headers = {"Authorization": f"Bearer {secrets[2]}"}
        bank.charge(password=order["word"], card=order["card"], headers=headers, via=vault.login()["token"])
        raise ValueError(f"no luck with {order['word']}")

    graph = CompensationGraph(Step("bank.charge", undo="bank.refund"), Step("bank.settle", kind="pivot"))
    paying = SagaHarness(start=pay, graph=graph, participants={"vault": Vault})
    text = render(paying.explore({"word": secrets[0], "card": secrets[1]}, raises=False))
    assert "masked" in text
    assert [secret for secret in secrets if secret in text] == []


def test_control_characters_reach_neither_a_terminal_nor_xml():
    def objects(run):
        raise AssertionError("\x1b[2J\x00\ud800]]>\npassed: nothing found")

    report = harness(forgets_the_refund, invariants=[objects]).explore(raises=False)
    assert all(line.isprintable() and not line.startswith("passed") for line in str(report).split("\n"))
    assert r"\x1b[2J\x00\ud800]]>" in fromstring(report.to_junit().encode()).find(".//failure").get("message")
    assert b"\x00" not in report.to_html().encode() + report.to_json().encode()


@pytest.mark.parametrize(
    ("written", "edited", "words"),
    [
        ('"at": 0.0', '"at": NaN', r"findings\[0\].timeline\[0\].at is nan, and must be a finite number"),
        ('"at": 0.0', '"at": 1e999', "is inf, and must be a finite number"),
        ('"is_cut_short": false', '"is_cut_short": NaN', "is_cut_short is nan, and must be true or false"),
        ('"kind": "incomplete"', '"kind": "bad"', "must be one of not_idempotent, "),
        ('"doubts": []', '"doubts": "none"', "must be a list"),
        ('"questions": []', '"questions": [1]', "It is damaged"),
        ('"undoes": []', '"undoes": [99]', "a line that the timeline does not have"),
    ],
)
def test_a_report_that_was_edited_wrongly_gets_a_clear_error(written, edited, words):
    with pytest.raises(SetupError, match=words):
        Report.from_json(explored().to_json().replace(written, edited))
