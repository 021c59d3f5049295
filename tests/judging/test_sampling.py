"""Where a search samples its pairs, it says so, and it finds what an exhaustive search does."""

from contextlib import suppress
from unittest.mock import Mock

import pytest

from benchmarks import reference
from benchmarks.sampling_accuracy import compare
from benchmarks.sized_sagas import Refused, harness, line_items, numbered, steps_in_a_row, undo
from sagaharness import CompensationGraph, Report, SagaHarness, Step
from sagaharness.reports import estimate
from sagaharness.search import explore
from sagaharness.search.session import session


def test_a_small_search_tries_every_pair():
    report = reference.harness().explore()
    assert report.sampled == []
    assert report.runs == reference.harness().explore(exhaustive=True).runs


def test_the_verdict_and_the_coverage_say_what_was_sampled():
    report = line_items(7).explore()
    assert str(report).splitlines()[0].endswith(" runs, pairs and timings sampled (exhaustive=True tries all)")
    assert report.coverage["stock.give_back"]["pairs"] == "sampled"
    assert "stock.give_back (pairs sampled)" in report.to_html()
    assert Report.from_json(report.to_json()).sampled == ["pairs", "timings"]


def test_an_exhaustive_search_samples_nothing(monkeypatch):
    monkeypatch.setattr(explore, "MOST_PAIRS", 0)
    sampled, whole = (line_items(10).explore(faults="error", exhaustive=each) for each in (False, True))
    assert (sampled.sampled, whole.sampled) == (["pairs"], [])
    assert whole.runs > 2 * sampled.runs


def test_workers_take_the_same_sample():
    assert line_items(7).explore(workers=2).to_json() == line_items(7).explore().to_json()


def giving_up_on(sku):
    def careless(service, item, support):
        if item != sku:
            return undo(service, item, support)
        with suppress(Exception):
            return service.give_back(item)

    return careless


@pytest.mark.parametrize("sku", ["sku-0", "sku-6", "sku-11"])
def test_an_undo_that_is_careless_for_one_item_is_found(sku):
    report = line_items(12, giving_up_on(sku)).explore(raises=False)
    assert "pairs" in report.sampled
    assert {(finding.kind, finding.step) for finding in report.findings} == {("incomplete", "stock.take")}


@pytest.mark.parametrize(("failed", "neglected"), [(5, 2), (3, 0), (7, 6)])
def test_a_bug_that_needs_one_step_and_one_undo_in_particular_is_found(failed, neglected):
    def start(event, support, **services):
        begun = []
        try:
            for service in services.values():
                begun.append(service)
                service.take(event)
        except (Refused, TimeoutError):
            for position, service in reversed(list(enumerate(begun))):
                is_neglected = (len(begun) - 1, position) == (failed, neglected)
                undo(service, event, Mock() if is_neglected else support)

    report = harness(start, numbered(10)).explore(raises=False)
    assert "pairs" in report.sampled
    assert {(finding.kind, finding.step) for finding in report.findings} == {("incomplete", f"s{neglected}.take")}


@pytest.mark.parametrize("seed", [12, 102, 131])
def test_a_sample_shows_the_causes_in_a_random_mutant(seed):
    comparison = compare(seed, max_runs=1500)
    assert comparison.sampled.runs < comparison.whole.runs
    assert comparison.grade == "the same causes"


def test_a_long_search_says_so_once(monkeypatch):
    monkeypatch.setattr(estimate, "SETTLED", 0)
    monkeypatch.setattr(estimate, "LONG", 0)
    said = []
    monkeypatch.setattr(session, "announce", said.append)
    steps_in_a_row(3).explore(exhaustive=True)
    [message] = said
    assert "the plans of 1 fault will take about" in message
    assert "leave out exhaustive=True" in message


def test_a_sample_repeats_the_replies_of_the_participant_that_a_fault_struck(monkeypatch):
    class Counts:
        def __init__(self, bus):
            self.bus, self.signed, self.is_open = bus, 0, False

        def handle(self, event):
            if event == "open" and not self.is_open:
                self.is_open = True
                self.bus.publish("Sign", party="buyer")
                self.bus.publish("Sign", party="seller")
                self.bus.schedule(60, "due")
            elif event == "signed":
                self.signed += 1
                if self.signed == 2:
                    self.bus.publish("Record")
            elif event == "due" and self.signed < 2:
                self.signed = 3
                self.bus.publish("Unsign", party="seller")
                self.bus.publish("Unsign", party="buyer")

    monkeypatch.setattr("sagaharness.search.explore.MOST_PAIRS", 0)
    sign = Step("Sign", undo="Unsign", returns="signed", fails_with=[])
    graph = CompensationGraph(sign, Step("Record", kind="pivot", fails_with=[]))
    report = SagaHarness(Counts, graph=graph).explore("open", raises=False)
    assert "pairs" in report.sampled
    assert ["lost_request", "duplicate"] in [[fault.kind for fault in each.plan] for each in report.findings]
