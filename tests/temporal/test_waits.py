"""A workflow that is cancelled between two activities."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner

from sagaharness import CompensationGraph, Fault, SagaHarness, Step
from sagaharness.temporal import Signal, Temporal

LIMIT = {"start_to_close_timeout": timedelta(seconds=10)}
GRAPH = CompensationGraph(Step("hold", undo="free", idempotent=True), Step("charge", undo="refund", idempotent=True))


@activity.defn
async def price(order: str) -> int:
    return 40


@workflow.defn
class Careless:
    is_approved = False

    @workflow.signal
    def approve(self) -> None:
        self.is_approved = True

    @workflow.run
    async def run(self, wait: str) -> None:
        await self.guarded(workflow.execute_activity("hold", "o1", **LIMIT))
        await self.between(getattr(self, wait)())
        await self.guarded(workflow.execute_activity("charge", "o1", **LIMIT), "refund")

    async def between(self, wait):
        await wait

    async def guarded(self, work, *undos):
        try:
            await work
        except BaseException:
            for undo in *undos, "free":
                await workflow.execute_activity(undo, "o1", **LIMIT)
            raise

    async def timer(self):
        await workflow.sleep(3600)

    async def deadline(self):
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(lambda: False, timeout=60)

    async def approval(self):
        await workflow.wait_condition(lambda: self.is_approved)

    async def pricing(self):
        await workflow.execute_activity(price, "o1", **LIMIT)

    async def local_pricing(self):
        await workflow.execute_local_activity(price, "o1", **LIMIT)

    async def nothing(self):
        pass


@workflow.defn
class Careful(Careless):
    @workflow.run
    async def run(self, wait: str) -> None:
        await super().run(wait)

    async def between(self, wait):
        await self.guarded(wait)


def harness_for(saga, wait):
    runtime = Temporal(saga, activities=[price], workflow_runner=UnsandboxedWorkflowRunner())
    return SagaHarness(runtime, graph=GRAPH, events=[wait, *[Signal("approve")] * (wait == "approval")])


def cancelled(saga, wait):
    return harness_for(saga, wait).explore(faults="cancel", max_faults=1, raises=False)


@pytest.mark.parametrize("wait", ["timer", "deadline", "approval", "pricing"])
def test_a_wait_outside_the_try_is_found(wait):
    (finding,) = cancelled(Careless, wait).findings
    assert finding.plan == (Fault.cancel("hold", wait=1),)
    assert finding.timeline[-1].source.startswith("test_waits.py:")


@pytest.mark.parametrize("wait", ["timer", "deadline", "approval", "pricing", "local_pricing"])
def test_a_wait_inside_the_try_passes(wait):
    report = cancelled(Careful, wait)
    assert (report.verdict, report.runs) == ("passed", 4)


def test_a_workflow_with_no_wait_gets_no_more_runs():
    assert cancelled(Careless, "nothing").runs == 3


def test_it_can_be_cancelled_between_two_attempts():
    harness = harness_for(Careless, "nothing")
    harness.inject(Fault.lost_request("charge"), Fault.cancel("charge", wait=1))
    run = harness.run()
    assert [call.name for call in run.calls] == ["hold", "charge", "refund", "free"]


@workflow.defn
class Shielded:
    @workflow.run
    async def run(self, order: str) -> None:
        job = workflow.start_activity("hold", order, **LIMIT)
        while not job.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(job)


def test_an_outage_that_hangs_does_not_move_a_wait_that_was_cancelled():
    runtime = Temporal(Shielded, workflow_runner=UnsandboxedWorkflowRunner())
    graph = CompensationGraph(Step("hold", kind="pivot", idempotent=True))
    assert SagaHarness(runtime, graph=graph).explore("o1", faults=["lost_request", "cancel"], raises=False)
