import itertools

import pytest

from sagaharness import CompensationError, CompensationGraph, Fault, SagaHarness, SetupError, Step
from tests.harness import sagas as s

NO_LATE = ["error", "lost_request", "lost_reply", "duplicate"]


def test_one_cause_gives_one_finding_with_the_fewest_faults():
    with pytest.raises(CompensationError) as failure:
        s.checkout(s.ForgetsRefund).explore(faults=NO_LATE)
    assert [(finding.kind, finding.step, finding.plan) for finding in failure.value.report.findings] == [
        ("incomplete", "bank.charge", (Fault.error("courier.book"),)),
        ("incomplete", "bank.charge", (Fault.lost_reply("bank.charge"),)),
        ("incomplete", "bank.charge", (Fault.lost_request("courier.book"),)),
    ]


def test_runs_counts_each_plan_once():
    # No fault; three steps that each fail; and for each of those, each undo failing: 1, 2 and 3 of them.
    assert [s.checkout().explore(faults=["error"], max_faults=depth).runs for depth in (0, 1, 2)] == [1, 4, 10]


def test_coverage_says_what_was_tried_or_why_not():
    coverage = s.checkout().explore(faults=NO_LATE, max_faults=1).coverage
    assert coverage["bank.charge"]["lost_reply"] == "tried"
    assert coverage["bank.charge"]["late"] == "left out by faults="
    assert coverage["courier.book"]["duplicate"] == "the participant has no state"
    assert "fault to spare" in coverage["bank.refund"]["error"]
    assert coverage["support.open_ticket"]["error"] == "the escalation is never faulted"


@pytest.mark.parametrize(("targets", "verdict"), [(["stock"], "passed"), (["courier.book"], "failed")])
def test_targets_narrow_the_search(targets, verdict):
    assert s.checkout(s.ForgetsRefund).explore(faults=NO_LATE, targets=targets, raises=False).verdict == verdict


def test_a_pass_says_what_it_could_not_verify():
    assert "Judged by calls alone: courier.book" in str(s.checkout().explore(faults=NO_LATE))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"faults": ["lost_repyl"]}, "Did you mean 'lost_reply'"),
        ({"targets": ["bank.chrage"]}, r"Did you mean 'bank\.charge'"),
        ({"targets": ["bnak"]}, "bank"),
        ({"faults": 3}, "Choose from"),
        ({"max_faults": -1}, "whole number"),
        ({"max_faults": "2"}, "whole number"),
        ({"max_seconds": 0}, "above 0"),
    ],
)
def test_a_mistake_in_the_options(options, remedy):
    with pytest.raises(SetupError, match=remedy):
        s.checkout().explore(raises=False, **options)


class Closed(s.Stock):
    def reserve(self, order_id):
        raise ConnectionError("closed for stocktaking")


class Full:
    def book(self, order_id):
        raise LookupError("no courier is free")

    def cancel(self, order_id):
        pass


def counting():
    numbers = itertools.count()
    return s.checkout(start=lambda saga, event: saga.run(f"o{next(numbers)}"))


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda: s.checkout(participants={"stock": Closed}), {}, "No run reached bank.charge.*stocktaking"),
        (lambda: s.checkout(participants={"courier": Full}), {"max_faults": 0}, "No run committed"),
        (counting, {}, "two different runs"),
        (s.checkout, {"faults": ["cancel"]}, "No fault could be injected"),
        (s.checkout, {"faults": ["error"], "max_runs": 6}, "max_runs=6.*up to 1 fault"),
        (s.checkout, {"faults": ["error"], "max_seconds": 1e-9}, "max_seconds.*only the run with no fault"),
        (lambda: SagaHarness(s.Careful, events=[s.OrderPlaced("o1")]), {}, "no graph"),
    ],
)
def test_a_search_that_checked_nothing_is_inconclusive(make, options, reason):
    assert make().explore(raises=False, **options).verdict == "inconclusive"
    with pytest.raises(CompensationError, match=reason):
        make().explore(**options)


def test_what_was_found_before_a_limit_still_fails():
    report = s.checkout(s.ForgetsRefund).explore(faults=NO_LATE, max_runs=12, raises=False)
    assert (report.verdict, report.runs) == ("failed", 12)


def test_ctrl_c_prints_what_the_search_has(capsys):
    runs = itertools.count()

    def start(saga, event):
        if next(runs) == 50:
            raise KeyboardInterrupt
        return saga.run(event)

    with pytest.raises(KeyboardInterrupt):
        s.checkout(s.ForgetsRefund, start=start).explore(faults=NO_LATE)
    printed = capsys.readouterr().err
    assert "incomplete: bank.charge" in printed
    assert "cut short by Ctrl-C" in printed


def test_each_run_gets_its_own_copy_of_the_events():
    def saga(basket, stock):
        stock.reserve(order_id=basket.pop())

    basket = ["o1"]
    graph = CompensationGraph(Step("stock.reserve", kind="pivot"), escalation=TimeoutError)
    assert SagaHarness(start=saga, graph=graph, events=[basket]).explore().verdict == "passed"
    harness = SagaHarness(start=saga, graph=graph, events=[basket])
    assert (harness.run().error, basket) == (None, ["o1"])


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda: Step("a.b", undoo="a.c"), "Did you mean 'undo'"),
        (lambda: Step("a.b", kind="pivto"), '"pivot"'),
        (lambda: Step("a.b", needs="a.c"), "a list"),
        (lambda: Step("a.b", undo="a.c", kind="pivot"), "Remove undo="),
        (lambda: Step(print), "a call name"),
        (lambda: CompensationGraph(), "Add one"),
        (lambda: CompensationGraph([Step("a.b")]), r"\*steps"),
        (lambda: CompensationGraph(Step("a.b"), Step("a.b")), "Keep one"),
        (lambda: CompensationGraph(Step("a.book"), Step("a.c", needs=["a.bok"])), r"Did you mean 'a\.book'"),
        (lambda: s.checkout(events="o1"), "list"),
        (lambda: s.checkout(events=s.OrderPlaced("o1")), "list"),
    ],
)
def test_a_mistake_is_refused_as_it_is_built(build, remedy):
    with pytest.raises(SetupError, match=remedy):
        build()


def test_a_pass_names_its_bounds():
    def place(order, card):
        card.charge(order=order)

    harness = SagaHarness(start=place, graph=CompensationGraph(Step("card.charge", kind="pivot")), max_delay=90)
    report = harness.explore("o1", max_faults=1, faults="error")
    bounds = "holds for up to 1 fault in a run; only those in faults=; one instance at a time; delays of up to 90 s"
    assert bounds in str(report)
    assert bounds in str(type(report).from_json(report.to_json()))
    assert "The pass holds" not in str(harness.explore("o1", raises=False))
