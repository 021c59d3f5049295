import gc
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    Interceptor,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
)

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step, together
from sagaharness.temporal import Query, Signal, Temporal, Update, replies
from sagaharness.temporal.versions import NEWEST, OLDEST
from tests.temporal import workflows as w

ROOT = Path(__file__).parents[2]
ORDER = w.Order("o1")
GRAPH = CompensationGraph(
    Step("reserve", undo="release", idempotent=True), Step("charge", undo="refund", idempotent=True)
)


def harness_for(workflow, *children, graph=GRAPH, participants=None, events=(ORDER,), **options):
    runtime = Temporal(workflow, *children, **options)
    return SagaHarness(runtime, graph=graph, participants=participants, events=events)


def names(calls):
    return [call.name for call in calls]


def found(harness, **options):
    return harness.explore(raises=False, **{"max_faults": 1} | options).findings


class Stock:
    def __init__(self):
        self.held = set()

    def reserve(self, order):
        if self.held - {order.order_id}:
            raise ApplicationError("sold out", non_retryable=True)
        self.held.add(order.order_id)
        return activity.info().workflow_id

    async def release(self, order: w.Order):
        self.held.discard(order.order_id)


class Oversold(Stock):
    def reserve(self, order):
        self.held.add(order.order_id)
        return "ok"


# Activities that are calls


@pytest.mark.parametrize("workflows", [[w.Checkout], [w.Parent, w.Checkout], [w.LogsBeforeItUndoes]])
def test_a_sound_workflow_passes_on_stubs(workflows):
    assert harness_for(*workflows).explore(max_faults=1).runs > 10


def test_a_stub_gets_the_arguments_that_its_activity_declares():
    run = harness_for(w.Checkout).run()
    assert [(call.name, call.args) for call in run.calls] == [
        ("reserve", {"order": ORDER}),
        ("charge", {"order": ORDER}),
    ]
    assert run.result == "placed"
    assert run.calls[0].source.startswith("workflows.py:")


@pytest.mark.parametrize("prefix", ["", "stock."])
def test_a_fake_answers_the_activity_that_its_method_is_named_for(prefix):
    graph = CompensationGraph(Step(f"{prefix}reserve", undo=f"{prefix}release", idempotent=True), GRAPH.steps[1])
    stock = Participant(Stock, state=lambda stock: stock.held)
    with harness_for(w.Checkout, graph=graph, participants={"stock": stock}, id="o1") as harness:
        harness.inject(Fault.error("charge", times=2))
        run = harness.run()
        harness.assert_consistent()
    assert names(run.calls) == [f"{prefix}reserve", "charge", "charge", "refund", f"{prefix}release"]
    assert (run.calls[0].result, type(run.error)) == ("o1", ActivityError)


@pytest.mark.parametrize(
    ("name", "participants"),
    [
        ("text.upper", {"text": lambda: type("Text", (), {"upper": staticmethod(str.upper)})()}),
        ("ToUpper", {"text": lambda: type("Text", (), {"to_upper": staticmethod(str.upper)})()}),
        ("shout", {"shout": lambda text: text.upper()}),
    ],
)
def test_other_ways_to_name_a_fake(name, participants):
    assert SagaHarness(Temporal(w.Runs), participants=participants).run((name, "hi")).result == "HI"


def test_a_lost_call_is_an_attempt_that_times_out():
    with harness_for(w.Checkout) as harness:
        harness.inject(Fault.lost_reply("reserve"))
        first, second, _ = harness.run().calls
    assert second.at - first.at == timedelta(seconds=31)


def test_a_local_activity_fails_with_its_own_error():
    (finding,) = found(harness_for(w.LocalCheckout), faults="error")
    assert (finding.kind, finding.step) == ("incomplete", "reserve")


def test_a_crash_repeats_the_local_activities_of_an_open_task():
    with harness_for(w.LocalCheckout) as harness:
        harness.inject(Fault.crash_before("charge"))
        assert names(call for call in harness.run().calls if call.took_effect) == ["reserve", "reserve", "charge"]


def test_an_exception_of_the_workflows_own_can_be_the_escalation():
    step = Step("reserve", undo="release", idempotent=True)
    assert found(harness_for(w.Escalates, graph=CompensationGraph(step)), max_faults=2, faults="lost_reply") == []
    assert found(harness_for(w.Escalates, graph=CompensationGraph(step)), max_faults=2, faults=["lost_reply", "error"])
    graph = CompensationGraph(step, escalation=w.NeedsHuman)
    assert harness_for(w.Escalates, graph=graph).explore(faults=["lost_reply", "error"])


# Activities that are the saga's own code


class Desk:
    def __init__(self, bank):
        self.bank = bank

    @activity.defn
    def pay(self, account: str) -> None:
        self.bank.pay(account=account)


def desk_methods(bank):
    return [Desk(bank).pay]


@pytest.mark.parametrize("given", [Desk, desk_methods, lambda bank: Desk(bank)])
def test_activities_are_built_with_the_participants_that_they_name(given):
    graph = CompensationGraph(Step("bank.pay", kind="retriable"))
    harness = harness_for(w.Runs, activities=[given], graph=graph, events=[("pay", "ann")])
    assert {finding.kind for finding in found(harness, faults="crash_after")} == {"not_idempotent"}


def test_an_activity_that_keeps_failing_is_named():
    with harness_for(w.Checkout, activities=[w.refund]) as harness:
        harness.inject(Fault.error("charge", times=2))
        harness.run()
        stuck = next(finding for finding in harness.findings() if finding.kind == "stuck")
    assert "the activity refund keeps failing with NotImplementedError('') at workflows.py:" in stuck.message


# Determinism


def test_the_sandbox_sees_a_path_that_only_a_fault_takes():
    harness = harness_for(w.ReadsTheClockToUndo)
    assert harness.explore(max_faults=0, raises=False).findings == []
    finding = found(harness, faults="error")[0]
    assert finding.kind == "stuck"
    assert "datetime.datetime.now" in finding.message


def test_a_failed_task_is_reported_though_a_later_event_or_a_timeout_ends_it():
    mended = found(harness_for(w.ReadsTheClockToUndo), faults="cancel")
    timed_out = found(harness_for(w.ReadsTheClockToUndo, run_timeout=timedelta(hours=1)), faults="error")
    for findings in mended, timed_out:
        assert "datetime.now" in next(each.message for each in findings if each.kind == "unhandled")


def test_a_worker_with_no_sandbox_allows_it():
    assert found(harness_for(w.ReadsTheClockToUndo, workflow_runner=UnsandboxedWorkflowRunner()), faults="error") == []


def test_state_on_the_class_is_each_runs_own_as_in_the_sandbox():
    with harness_for(w.KeepsItsUndosOnTheClass) as harness:
        harness.run()
        harness.close()
        harness.inject(Fault.error("reserve", times=2))
        assert names(harness.run().calls) == ["reserve", "reserve", "release"]


@pytest.mark.parametrize("workflow", [w.TossesACoin, w.WaitsForTheMorning])
def test_a_replay_that_differs_is_a_finding_with_no_fault(workflow):
    (finding,) = found(harness_for(workflow), max_faults=0)
    assert (finding.kind, finding.plan) == ("unhandled", ())
    assert "start_timer" in finding.message


def test_after_a_crash_it_is_stuck():
    with harness_for(w.WaitsForTheMorning) as harness:
        harness.advance(ORDER)
        harness.advance_time(timedelta(hours=9))
        harness.inject(Fault.crash_after("reserve"))
        harness.run()
        assert "NondeterminismError" in next(each.message for each in harness.findings() if each.kind == "stuck")


def test_ids_and_patches_from_temporal_survive_a_replay():
    plan = Fault.crash_after("reserve"), Fault.error("charge", times=2)
    for workflow, ids in (w.AsksTemporalForAnId, 1), (w.MakesItsOwnId, 2):
        with harness_for(workflow) as harness:
            harness.inject(*plan)
            assert len({call.args["order"].order_id for call in harness.run().calls}) == ids


def test_a_call_from_the_workflows_own_code_fails_its_task():
    bank = Participant(lambda: type("Bank", (), {"pay": lambda _: None})(), patch=f"{w.__name__}.bank")
    with SagaHarness(Temporal(w.CallsTheBankItself), participants={"bank": bank}) as harness:
        harness.run()
        assert "called bank.pay, outside any activity" in harness.findings()[0].message


def test_a_workflow_that_the_sandbox_cannot_import_is_a_question(monkeypatch):
    monkeypatch.setattr(w.Checkout, "__module__", "typed_at_a_prompt")
    report = harness_for(w.Checkout).explore(max_faults=1, raises=False)
    assert report.verdict == "inconclusive"
    assert "cannot import Checkout" in report.questions[0].seen


ONE_FILE = """
import uuid
from temporalio import workflow
from sagaharness import SagaHarness
from sagaharness.temporal import Temporal

@workflow.defn
class Draws:
    @workflow.run
    async def run(self) -> None:
        uuid.uuid4()

harness = SagaHarness(Temporal(Draws))
"""


def test_the_workflow_may_share_a_test_module_with_its_harness(tmp_path, monkeypatch):
    (file := tmp_path / "one.py").write_text(ONE_FILE)
    spec = spec_from_file_location("my-tests.one", file)
    monkeypatch.setitem(sys.modules, spec.name, module := module_from_spec(spec))
    spec.loader.exec_module(module)
    assert "uuid.uuid4" in found(module.harness)[0].message


def test_a_script_that_searches_as_it_is_imported_is_told_what_to_do(tmp_path):
    (file := tmp_path / "script.py").write_text(f"{ONE_FILE}print(harness.explore(raises=False))")
    said = subprocess.run([sys.executable, file], capture_output=True, text=True, cwd=ROOT).stdout
    assert 'if __name__ == "__main__"' in said


# Events


@pytest.mark.parametrize(
    ("event", "approver"),
    [
        ("wave_through", "nobody"),
        (w.Approved.wave_through, "nobody"),
        (w.Approval("o1", "bob"), "bob"),
        (("approved", w.Approval("o1")), "ann"),
        (Signal(w.Approved.approved, w.Approval("o1")), "ann"),
    ],
)
def test_a_later_event_is_a_signal(event, approver):
    assert harness_for(w.Approved).run(ORDER, event).result == [approver]


def test_a_list_is_one_argument_and_a_tuple_several():
    assert SagaHarness(Temporal(w.Counts)).run(["a", "b"]).result == 2
    assert SagaHarness(Temporal(w.Counts)).run((["a", "b"], 5)).result == 7


def test_a_run_that_never_commits_names_the_activitys_own_error():
    assert "NotImplementedError" in str(
        harness_for(w.Checkout, activities=[w.reserve]).explore(max_faults=0, raises=False)
    )


def test_updates_and_queries_are_answered():
    events = Update(w.Approved.discount, 5), ("discount", 99), 1, Query("total"), "wave_through", "total"
    first, refusal, *rest = replies(harness_for(w.Approved).run(ORDER, *events))
    assert (first, refusal.type, rest) == (35, "ValueError", [34, w.Order("total", 34), w.Order("total", 34)])


def test_it_is_stepped_one_activity_at_a_time():
    with harness_for(w.Approved) as harness:
        assert harness.advance(ORDER) == []
        assert names(harness.advance("wave_through")) == ["reserve"]
        assert harness.snapshots[-1] == {"approvers": ["nobody"], "amount": 40}
        assert names(harness.advance()) == ["charge"]
        assert harness.advance() == []
        assert (harness.result, harness.saga.total().amount) == (["nobody"], 40)


def test_a_signal_that_never_comes_is_stuck():
    assert "the workflow Approved waits" in found(harness_for(w.Approved))[0].message


def test_a_run_that_is_left_halfway_ends_in_silence():
    harness = harness_for(w.Checkout)
    harness.advance(ORDER)
    unraisable, hook, sys.unraisablehook = [], sys.unraisablehook, lambda what: unraisable.append(what)
    try:
        del harness
        gc.collect()
    finally:
        sys.unraisablehook = hook
    assert unraisable == []


def test_its_graph_is_inferred():
    steps = SagaHarness(Temporal(w.Checkout)).infer_graph(ORDER).steps
    assert [(step.action, step.undo) for step in steps] == [("reserve", "release"), ("charge", "refund")]


@pytest.mark.parametrize(("replicas", "max_pauses"), [(None, 2), (2, 0)])
def test_two_workflows_race_for_the_last_item(replicas, max_pauses):
    def report(fake):
        return SagaHarness(
            Temporal(w.Approved),
            graph=GRAPH,
            participants={"stock": Participant(fake, state=lambda stock: stock.held)},
            invariants=[lambda run: len(run.participants["stock"].held) < 2],
            correlate="order_id",
            replicas=replicas,
            events=[ORDER, w.Order("o2"), together(w.Approval("o1"), w.Approval("o2"))],
        ).explore(max_faults=0, max_pauses=max_pauses, raises=False)

    assert report(Stock).verdict == "passed"
    assert report(Oversold).findings[0].kind == "invariant"


def test_while_one_worker_is_frozen_another_retries_its_attempt():
    with SagaHarness(Temporal(w.Checkout), graph=GRAPH, replicas=2) as harness:
        harness.inject(Fault.pause("reserve", after=600))
        calls = harness.run(ORDER).calls
    assert [(call.name, (call.at - calls[0].at).seconds) for call in calls[:2]] == [("reserve", 0), ("charge", 0)]


def test_a_search_is_spread_and_fuzzed():
    harness = harness_for(w.LocalCheckout)
    assert found(harness, faults="error", workers=2)[0].step == "reserve"
    assert harness.fuzz(max_faults=1, examples=10, seed=1, faults="error", raises=False).findings[0].step == "reserve"


# Converters and interceptors


class Reversing(PayloadCodec):
    def __init__(self):
        self.decoded = 0

    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        self.decoded += len(payloads)
        return [Payload.FromString(each.data[::-1]) for each in payloads]


def test_payloads_pass_through_the_codec():
    converter = replace(DataConverter.default, payload_codec=(codec := Reversing()))
    harness = harness_for(w.Approved, data_converter=converter, events=[ORDER, ("discount", 5), "wave_through"])
    run = harness.run()
    assert (run.result, replies(run), run.calls[-1].args) == (["nobody"], [35], {"order": w.Order("o1", 35)})
    assert codec.decoded > 5
    assert harness.explore(max_faults=1, faults=["error", "crash_after", "cancel"])


class Marking(Interceptor):
    class Workflows(WorkflowInboundInterceptor):
        async def execute_workflow(self, input):
            return f"{await super().execute_workflow(input)}!"

    class Activities(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            return f"<{await super().execute_activity(input)}>"

    def workflow_interceptor_class(self, input):
        return self.Workflows

    def intercept_activity(self, next):
        return self.Activities(next)


def test_interceptors_wrap_workflows_and_activities():
    harness = SagaHarness(Temporal(w.Runs, interceptors=[Marking()]), participants={"say": lambda word: word})
    assert harness.run(("say", "hi")).result == "<hi>!"


# What is refused


@activity.defn
async def finish_later(_: str) -> None:
    activity.raise_complete_async()


@activity.defn
async def use_the_client(_: str) -> None:
    activity.client().get_workflow_handle("other")


@pytest.mark.parametrize(
    ("make", "events", "words"),
    [
        (lambda: Temporal(w.reserve), [], "not a class with @workflow.defn"),
        (lambda: Temporal(w.Checkout, [w.reserve]), [], "activities=[...]"),
        (lambda: Temporal(w.Runs, activities=[Desk.pay]), [], "activities=[Desk]"),
        (lambda: Temporal(w.Runs, activities=[Desk]), [], "participants={'bank': YourFake}"),
        (lambda: Temporal(w.Runs, activities=[lambda: 1]), [("a", "b")], "@activity.defn"),
        (lambda: Temporal(w.Runs, run_timeout=5), [], "Give a timedelta"),
        (lambda: Temporal(w.Runs), ["pay"], "events=[(name, argument)]"),
        (lambda: Temporal(w.Checkout), [object()], "cannot be converted"),
        (lambda: Temporal(w.Parent), [ORDER], "The workflow Checkout is not given"),
        (lambda: Temporal(w.Approved), [ORDER, "wave_trough"], "Did you mean 'wave_through'?"),
        (lambda: Temporal(w.Approved), [ORDER, Signal("aproved")], "Did you mean 'approved'?"),
        (lambda: Temporal(w.Approved), [Signal("approved")], "Give its argument first"),
        (lambda: Temporal(w.Approved), [together(ORDER, w.Order("o2")), "wave_through"], "'Approved-1', 'Approved-2'"),
        (lambda: Temporal(w.Does), ["cron"], "cron schedule"),
        (lambda: Temporal(w.Does), ["nexus"], "schedule_nexus_operation"),
        (lambda: Temporal(w.Does), ["stranger"], "never started"),
        (lambda: Temporal(w.Runs, activities=[finish_later]), [("finish_later", "")], "completed later"),
        (lambda: Temporal(w.Runs, activities=[use_the_client]), [("use_the_client", "")], "activity.client()"),
    ],
)
def test_a_mistake_or_what_is_not_modelled_is_a_clear_error(make, events, words):
    with pytest.raises(SetupError) as raised:
        SagaHarness(make()).run(*events)
    assert words in str(raised.value)


@pytest.mark.parametrize(("version", "words"), [("1.9.0", "ImportError"), ("2.0.0", "UserWarning")])
def test_an_untested_sdk_is_named_at_import(version, words, tmp_path):
    (tmp_path / f"temporalio-{version}.dist-info").mkdir()
    (tmp_path / f"temporalio-{version}.dist-info/METADATA").write_text(f"Name: temporalio\nVersion: {version}\n")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import sagaharness.temporal"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stderr
    assert words in said
    assert f"{version} is installed" in said


def test_ci_runs_the_releases_that_are_declared():
    assert "temporalio=={}.{}.0".format(*OLDEST) in (ROOT / ".ci/run").read_text("utf-8")
    assert "temporalio>={}.{},<{}.{}".format(*OLDEST, NEWEST[0], NEWEST[1] + 1) in (ROOT / "pyproject.toml").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("event", "options", "seen"),
    [
        ((2_200_000, None), {}, "more than 2 MB"),
        ((2_000_000, None), {}, None),
        ((1, 1), {"max_concurrent_activities": 1}, "has a priority"),
        ((1, 1), {}, None),
        ((1, None), {"max_concurrent_activities": 1}, None),
    ],
)
def test_what_the_server_would_refuse_or_reorder_is_a_question(event, options, seen):
    report = harness_for(w.Bulky, events=[event], **options).explore(max_faults=0, raises=False)
    assert [seen in question.seen for question in report.questions] == [True] * bool(seen)
    assert seen or "one version of the workflow" in str(report)
