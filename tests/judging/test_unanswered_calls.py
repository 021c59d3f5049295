"""Calls that hang, and what a saga can learn of a call that it never heard back from."""

import asyncio
from contextlib import suppress

import pytest

from sagaharness import Fault, Step
from tests.judging.kit import Refused, kinds_under, saga, watched


@pytest.mark.parametrize(("budget", "verdict"), [(25, "failed"), (60, "passed")])
def test_each_lost_try_may_use_up_its_deadline_and_so_the_budget_of_the_rollback(budget, verdict):
    async def undo(a, support):
        for _ in range(3):
            with suppress(TimeoutError):
                return await asyncio.wait_for(a.undo(), 10)
        await support.open_ticket()

    async def start(order, a, support):
        try:
            await a.do()
        except TimeoutError:
            with suppress(TimeoutError):
                await asyncio.wait_for(undo(a, support), budget)

    report = saga(start, Step("a.do", "a.undo")).explore(faults=["lost_request", "lost_reply"], raises=False)
    assert report.verdict == verdict
    assert all(finding.plan[-1].times > 1 and finding.plan[-1].after for finding in report.findings)


class Voucher:
    def __init__(self):
        self.held = set()

    def do(self, order):
        if order in self.held:
            raise Refused(order)
        self.held.add(order)


class Silent(Voucher):
    def do(self, order):
        super().do(order)
        raise Refused(order)


@pytest.mark.parametrize("unanswered", [1, 2])
@pytest.mark.parametrize(("fake", "kinds"), [(Voucher, []), (Silent, ["incomplete"])])
def test_a_refused_retry_tells_of_the_first_try_however_many_went_unanswered(unanswered, fake, kinds):
    def start(order, a):
        for _ in range(3):
            with suppress(TimeoutError):
                return a.do(order)

    harness = saga(start, Step("a.do", kind="pivot"), a=watched(fake))
    assert kinds_under(harness, Fault.lost_reply("a.do", times=unanswered)) == kinds


@pytest.mark.parametrize(("is_awaited", "kinds"), [(True, set()), (False, {"unhandled"})])
def test_a_shielded_task_may_raise_to_a_caller_that_has_gone(is_awaited, kinds):
    async def flow(a):
        try:
            await a.do()
        except Refused:
            await a.undo()
            raise

    async def start(order, a):
        task = asyncio.ensure_future(flow(a))
        await (asyncio.shield(task) if is_awaited else asyncio.sleep(1))

    harness = saga(start, Step("a.do", "a.undo", fails_with=Refused, undo_fails_with=[]))
    assert {each.kind for each in harness.explore(faults=["error", "cancel"], raises=False).findings} == kinds
