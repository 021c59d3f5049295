"""A DBOS application as a process of the simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dbos import DBOS, Serializer, SetWorkflowID

from sagaharness.dbos.database import Database
from sagaharness.dbos.launch import launch, patch, poll_on_demand
from sagaharness.extend import NO_EVENT, Delivery, Host, SetupError, World, is_async, is_control_flow, resolve

UNFINISHED = "status IN ('PENDING', 'ENQUEUED', 'DELAYED')"


@dataclass(frozen=True)
class Send:
    """An event that is given to `DBOS.send`, for the workflow that was started last."""

    message: Any
    topic: str | None = None


class DBOSHost(Host):
    is_up = False
    database: Database

    def __init__(
        self,
        world: World,
        workflow: Callable[..., Any],
        after_launch: Callable[[], Any] | None,
        serializer: Serializer | None,
    ) -> None:
        self.world, self.scheduler, self.history = world, world.scheduler, world.history
        self.workflow, self.after_launch, self.serializer = workflow, after_launch, serializer
        self.inbox = world.inbox("dbos")
        self.running: dict[str, int] = {}
        """The instance of each workflow that an event started, until it ends."""

    @property
    def waiting(self) -> str | None:
        return next((f"the workflow {name}" for name in self.database.workflows(UNFINISHED).values()), None)

    def boot(self) -> None:
        if self.incarnation == 0:
            self.database = self.scheduler.local(Database)
            patch(self.world)
        instance = launch(self.world, self.serializer)
        if self.after_launch:
            resolve(self.after_launch())
        self.is_up = True
        self.scheduler.spawn(self.process, poll_on_demand, self.world, instance, self.database)
        self.scheduler.spawn(self.process, self._collect_results)
        self._serve()

    def crash(self) -> None:
        self.is_up = False
        self.database.rollback()

    def starts_instance(self, delivery: Delivery) -> bool:
        return delivery.origin in ("outside", "copy") and not isinstance(delivery.event, Send)

    def deliver(self, delivery: Delivery) -> bool:
        if delivery.origin not in ("outside", "copy"):
            return False
        if self.starts_instance(delivery):
            delivery.starts, delivery.instance = True, self.world.instances.add(delivery.event)
            self.history.starts.append(delivery)
        elif not self.history.starts:
            self.scheduler.abort(SetupError("Send(...) came before any workflow. Give the workflow's argument first."))
        elif delivery.instance is None:
            delivery.instance = self.history.starts[-1].instance
        self.inbox.append(delivery)
        self.scheduler.spawn(self.process, self._serve)
        return not delivery.starts

    def _serve(self) -> None:
        while self.is_up and self.inbox:
            delivery = self.inbox.take()
            event, instance = delivery.event, delivery.instance or 0
            workflow_id = f"workflow-{instance + 1}"
            if isinstance(event, Send):
                DBOS.send(workflow_id, event.message, event.topic)
                continue
            start: Any = DBOS.start_workflow_async if is_async(self.workflow) else DBOS.start_workflow
            with SetWorkflowID(workflow_id):
                resolve(start(self.workflow, *(() if event is NO_EVENT else (event,))))
            self.running[workflow_id] = instance
            self.database.changed.wake()

    def _ended(self) -> list[str]:
        unfinished = self.database.workflows(UNFINISHED)
        return [workflow_id for workflow_id in self.running if workflow_id not in unfinished]

    def _collect_results(self) -> None:
        while self.database.changed.wait(self.scheduler, self._ended):
            workflow_id = self._ended()[0]
            instance, error = self.running.pop(workflow_id), None
            result: Any = None
            self.world.instances.enter(instance)
            try:
                result = DBOS.retrieve_workflow(workflow_id).get_result()
            except Exception as raised:
                if is_control_flow(raised):
                    raise
                self.world.escalates(error := raised)
            for record in self.history, self.history.instances[instance]:
                record.result, record.error = result, error
