"""`Temporal`, which stands in the place of a saga's factory."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter
from temporalio.worker import Interceptor, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner
from temporalio.workflow import unsafe

from sagaharness.extend import Runtime, SetupError, World
from sagaharness.temporal import definitions
from sagaharness.temporal.calls import Calls
from sagaharness.temporal.client import Client
from sagaharness.temporal.host import TemporalHost
from sagaharness.temporal.options import Options
from sagaharness.temporal.sandbox import Sandbox
from sagaharness.temporal.sdk import ActivityDefinition, WorkflowDefinition
from sagaharness.temporal.server import Server


class Temporal(Runtime):
    """Runs `workflow`, and the `children` that it starts, with no server.

    The first event is the workflow's argument, and later ones are signals or updates. `activities` are the saga's own
    code: functions, or classes that are built with the participants that they name. Any other activity is a call, by
    its name, to a fake or a stub. The other arguments are those of `Worker` and `Client.start_workflow`, except that
    `id` may be a function of the first event.
    """

    is_durable = True
    bounds = (
        "a Temporal server that never fails",
        "a worker that polls every task queue and runs sync activities in threads",
        "no downtime after a crash, and no failure in an activity that makes no call",
        "one version of the workflow, in which `patched` is true",
    )

    def __init__(
        self,
        workflow: type,
        *children: type,
        activities: Iterable[Any] = (),
        data_converter: DataConverter = DataConverter.default,
        interceptors: Sequence[Interceptor] = (),
        workflow_runner: WorkflowRunner | None = None,
        workflow_failure_exception_types: Sequence[type[BaseException]] = (),
        max_concurrent_activities: int = 100,
        id: str | Callable[[Any], str] | None = None,
        execution_timeout: timedelta | None = None,
        run_timeout: timedelta | None = None,
        retry_policy: RetryPolicy | None = None,
    ) -> None:
        self.options = Options(
            (workflow, *children),
            tuple(activities) if isinstance(activities, Iterable) else (activities,),
            data_converter,
            tuple(interceptors),
            tuple(workflow_failure_exception_types),
            max_concurrent_activities,
            id,
            execution_timeout,
            run_timeout,
            retry_policy,
        )
        _check(self.options)
        runner = workflow_runner or SandboxedWorkflowRunner()
        self.sandbox = Sandbox(runner) if isinstance(runner, SandboxedWorkflowRunner) else None
        self.code = (*self.options.workflows, *self.options.activities)

    @cached_property
    def _declared(self) -> dict[str | None, ActivityDefinition]:
        return definitions.imported_by(self.options.workflows)

    def takes(self, available: Collection[str]) -> Collection[str]:
        names = set(available) - {"bus"}
        definitions.check(self.options.activities, available)
        return names | ({"bus"} & definitions.parameters(self.options.activities))

    def host(self, world: World) -> TemporalHost:
        if unsafe.in_sandbox():
            raise SetupError(
                "The workflow's module runs the harness as it is imported, and the sandbox imports it again. Put that "
                'under `if __name__ == "__main__":`, or in a test.'
            )
        shared = world.scheduler.locals
        if Client not in shared:
            shared[Client] = Client(Server(world, self.options, self.sandbox))
        return TemporalHost(shared[Client], Calls(world, self._declared))


def _is_workflow(given: Any) -> bool:
    return isinstance(given, type) and WorkflowDefinition.from_class(given) is not None


def _check(options: Options) -> None:
    for given in options.workflows:
        if not _is_workflow(given):
            raise SetupError(
                f"{getattr(given, '__qualname__', given)} is not a class with @workflow.defn. Give the workflow's "
                "class first, then those of its children, and its activities as activities=[...]."
            )
    if len(options.definitions) < len(options.workflows):
        raise SetupError("Two of the workflows have one name. Give only one of them.")
    if not isinstance(options.data_converter, DataConverter):
        raise SetupError(f"data_converter cannot be {options.data_converter!r}. Give a DataConverter.")
    for each in options.interceptors:
        if not isinstance(each, Interceptor):
            raise SetupError(f"{each!r} is no temporalio.worker.Interceptor. A client's is not run: leave it out.")
    if type(options.max_concurrent_activities) is not int or options.max_concurrent_activities < 1:
        raise SetupError(f"max_concurrent_activities cannot be {options.max_concurrent_activities!r}. Give 1 or more.")
    for name in "execution_timeout", "run_timeout":
        if not isinstance(getattr(options, name), timedelta | None):
            raise SetupError(f"{name} cannot be {getattr(options, name)!r}. Give a timedelta.")
