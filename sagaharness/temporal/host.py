"""A Temporal worker as a process of the simulation."""

import os
import re

from temporalio.api.failure.v1 import Failure

from sagaharness.extend import Delivery, Host, SetupError, is_control_flow
from sagaharness.temporal import definitions, failures, stack_traces  # noqa: F401  # The last adds a patch.
from sagaharness.temporal.calls import Calls
from sagaharness.temporal.client import Client
from sagaharness.temporal.worker import Worker


class TemporalHost(Host):
    def __init__(self, client: Client, calls: Calls) -> None:
        self.client, self.server, self.world = client, client.server, client.world
        self.worker = Worker(self, self.server.fleet, calls)
        client.hosts.append(self)
        self.server.fleet.workers.append(self.worker)

    def boot(self) -> None:
        try:
            self.worker.boot(definitions.built(self.server.options.activities, self.world.provide()))
        except Exception as error:
            if self.world.is_injected(error, loosely=True):
                return self.world.restart(self)
            if is_control_flow(error):
                raise
            raise SetupError(
                f"Building the activities raised {error!r}. Fix activities=, or what it is given."
            ) from error

    def deliver(self, delivery: Delivery) -> bool:
        return self.client.deliver(delivery)

    def crash(self) -> None:
        self.worker.crash()
        for execution in self.server.latest.values():
            execution.tasks.lose(self.worker)

    def can_cancel(self, instance: int) -> bool:
        execution = self.server.latest.get(self.client.ids.get(instance, ""))
        return execution is not None and not (execution.status or execution.cancel_requested)

    def cancel_instance(self, instance: int) -> None:
        self.client.cancel(instance)

    @property
    def waiting(self) -> str | None:
        unfinished = self.server.open
        return f"the workflow {unfinished[-1].init.workflow_type}" if unfinished else None

    @property
    def trouble(self) -> str | None:
        for execution in self.server.open:
            if failure := execution.tasks.failure:
                return f"the workflow task of {execution.init.workflow_type} keeps failing with {_described(failure)}"
            for activity in *execution.activities.values(), *execution.tasks.local.values():
                if failure := activity.last_failure:
                    return f"the activity {activity.command.activity_type} keeps failing with {_described(failure)}"
        return None


def _described(failure: Failure) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', failure.stack_trace)
    own = [(file, line) for file, line in frames if not re.search(r"[/\\](temporalio|sagaharness|asyncio)[/\\]", file)]
    return failures.in_words(failure) + (f" at {os.path.basename(own[-1][0])}:{own[-1][1]}" if own else "")
