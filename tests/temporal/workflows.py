"""Small workflows for the tests of the wiring. Nothing here knows of the harness."""

import asyncio
import random
import time
import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar

from temporalio import activity, workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

LIMIT = {"start_to_close_timeout": timedelta(seconds=30)}
TWICE = {"retry_policy": RetryPolicy(maximum_attempts=2), **LIMIT}
bank = None


@dataclass
class Order:
    order_id: str
    amount: int = 40


@dataclass
class Approval:
    order_id: str
    by: str = "ann"


class NeedsHuman(ApplicationError):
    pass


@activity.defn
async def reserve(order: Order) -> str:
    raise NotImplementedError


@activity.defn
async def release(order: Order) -> None:
    raise NotImplementedError


@activity.defn
async def charge(order: Order) -> None:
    raise NotImplementedError


@activity.defn
async def refund(order: Order) -> None:
    raise NotImplementedError


async def checkout(order, execute=workflow.execute_activity, before_undoing=lambda: None, undos=None):
    undos = [] if undos is None else undos
    try:
        for action, undo in (reserve, release), (charge, refund):
            undos.append(undo)
            await execute(action, order, **TWICE)
    except ActivityError:
        before_undoing()
        for undo in reversed(undos):
            await workflow.execute_activity(undo, order, **LIMIT)
        raise
    return "placed"


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(order)


@workflow.defn
class LocalCheckout:
    """A local activity's own error is not wrapped in an `ActivityError`."""

    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(order, workflow.execute_local_activity)


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, order: Order) -> str:
        return await workflow.execute_child_workflow(Checkout.run, order)


@workflow.defn
class ReadsTheClockToUndo:
    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(order, before_undoing=datetime.now)


@workflow.defn
class LogsBeforeItUndoes:
    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(order, before_undoing=lambda: workflow.logger.warning("undoing"))


@workflow.defn
class KeepsItsUndosOnTheClass:
    """The sandbox gives each run a class of its own."""

    undos: ClassVar[list] = []

    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(order, undos=self.undos)


@workflow.defn(sandboxed=False)
class TossesACoin:
    @workflow.run
    async def run(self, order: Order) -> str:
        if random.random() < 0.5:
            await asyncio.sleep(1)
        return await checkout(order)


@workflow.defn(sandboxed=False)
class WaitsForTheMorning:
    @workflow.run
    async def run(self, order: Order) -> str:
        if time.gmtime().tm_hour < 8:
            await asyncio.sleep(3600)
        return await checkout(order)


@workflow.defn(sandboxed=False)
class MakesItsOwnId:
    """A replay does not compare arguments, so only a crash between the two shows that they differ."""

    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(Order(str(uuid.uuid4())))


@workflow.defn
class AsksTemporalForAnId:
    @workflow.run
    async def run(self, order: Order) -> str:
        return await checkout(Order(str(workflow.uuid4()))) if workflow.patched("ids") else "old"


@workflow.defn(sandboxed=False)
class CallsTheBankItself:
    @workflow.run
    async def run(self) -> None:
        bank.pay()


@workflow.defn
class Escalates:
    @workflow.run
    async def run(self, order: Order) -> None:
        try:
            await workflow.execute_activity(reserve, order, **TWICE)
        except ActivityError as error:
            try:
                await workflow.execute_activity(release, order, **TWICE)
            except ActivityError:
                raise NeedsHuman("release failed") from error


@workflow.defn
class Approved:
    def __init__(self) -> None:
        self.approvers, self.amount = [], 0

    @workflow.run
    async def run(self, order: Order) -> list[str]:
        self.amount = order.amount
        await workflow.wait_condition(lambda: self.approvers)
        await checkout(Order(order.order_id, self.amount))
        return self.approvers

    @workflow.signal
    def approved(self, approval: Approval) -> None:
        self.approvers.append(approval.by)

    @workflow.signal
    def wave_through(self) -> None:
        self.approvers.append("nobody")

    @workflow.update
    def discount(self, by: int) -> int:
        self.amount -= by
        return self.amount

    @discount.validator
    def check_discount(self, by: int) -> None:
        if by > self.amount:
            raise ValueError("too much")

    @workflow.query
    def total(self) -> Order:
        return Order("total", self.amount)


@workflow.defn
class Runs:
    """It runs the activity that it is told to."""

    @workflow.run
    async def run(self, name: str, argument: str) -> object:
        return await workflow.execute_activity(name, argument, **LIMIT)


@workflow.defn
class Counts:
    @workflow.run
    async def run(self, items: list[str], done: int = 0) -> int:
        if items:
            workflow.continue_as_new(args=[items[1:], done + 1])
        return done


@workflow.defn
class Does:
    @workflow.run
    async def run(self, what: str) -> None:
        if what == "cron":
            await workflow.start_child_workflow(Does.run, "nothing", cron_schedule="* * * * *")
        elif what == "stranger":
            await workflow.get_external_workflow_handle("stranger").signal("hello")
        elif what == "nexus":
            await workflow.create_nexus_client(service="shop", endpoint="shop").execute_operation("sell", 1)


@workflow.defn
class Bulky:
    """Sends so many bytes to an activity, with a priority, beside another."""

    @workflow.run
    async def run(self, size: int, priority: int | None) -> None:
        options = {"start_to_close_timeout": timedelta(seconds=30), "priority": Priority(priority)}
        await asyncio.gather(
            *(workflow.execute_activity(name, b"x" * size, **options) for name in ("reserve", "charge"))
        )
