"""The private names of the SDK that we use. Its protocol buffers are what its Rust core would send and receive."""

import inspect
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

from temporalio import activity, workflow
from temporalio.bridge.proto.activity_result import ActivityResolution
from temporalio.bridge.proto.activity_task import Cancel, Start
from temporalio.bridge.proto.workflow_activation import InitializeWorkflow
from temporalio.bridge.proto.workflow_activation import WorkflowActivation as Activation
from temporalio.bridge.proto.workflow_activation import WorkflowActivationJob as Job
from temporalio.bridge.proto.workflow_commands import WorkflowCommand as Command
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion as Completion
from temporalio.bridge.runtime import Runtime as BridgeRuntime
from temporalio.common import RawValue
from temporalio.worker._activity import _ActivityWorker as ActivityWorker
from temporalio.worker._activity import _RunningActivity as RunningActivity
from temporalio.worker._workflow import _WorkflowWorker as WorkflowWorker

__all__ = [
    "Activation", "ActivityContext", "ActivityDefinition", "ActivityResolution", "ActivityWorker", "BridgeRuntime",
    "Cancel", "Command", "Completion", "InitializeWorkflow", "Job", "RunningActivity", "Start", "WorkflowDefinition",
    "WorkflowWorker", "build", "dynamic_activity", "kind_of", "make", "tasks_beside",
]  # fmt: skip

ActivityContext = activity._Context
ActivityDefinition = activity._Definition
WorkflowDefinition = workflow._Definition


def build(cls: Callable[..., Any], **arguments: Any) -> Any:
    """Call it with those of the arguments that it has in this release."""
    known = _parameters(cls)
    return cls(**{name: value for name, value in arguments.items() if name in known})


@cache
def _parameters(cls: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(cls).parameters)


def dynamic_activity(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return activity.defn(dynamic=True)(function)
    except TypeError:
        # Older releases know only this spelling of its parameter's type.
        function.__annotations__["payloads"] = typing.Sequence[RawValue]
        return activity.defn(dynamic=True)(function)


def make(message: Callable[..., Any], /, **fields: Any) -> Any:
    """A protocol buffer whose parts may be given as dicts, which its type stubs do not allow."""
    return message(**fields)


def tasks_beside(task: Any) -> list[Any]:
    """All those of its workflow."""
    return list(task.get_loop()._tasks)


def kind_of(message: Job | Command) -> str:
    return message.WhichOneof("variant") or ""
