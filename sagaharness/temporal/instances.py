"""The SDK's instance of a workflow, run outside the sandbox for as long as that makes no difference."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from io import StringIO
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    StartActivityInput,
    StartLocalActivityInput,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from sagaharness.extend import Question, World
from sagaharness.temporal import failures
from sagaharness.temporal.calls import note_line
from sagaharness.temporal.clock import SECOND
from sagaharness.temporal.history import Record
from sagaharness.temporal.sandbox import Sandbox
from sagaharness.temporal.sdk import Activation, Completion, kind_of, make

DEADLOCK = 2 * SECOND
EVICTION = make(Activation, jobs=[{"remove_from_cache": {}}])


class Loaded:
    """One instance, with what only an interceptor can see of it."""

    current: ContextVar["Loaded"] = ContextVar("loaded")
    object: Any = None
    task: asyncio.Task[Any] | None = None
    error: BaseException | None = None

    def __init__(self, create: Any, details: WorkflowInstanceDetails) -> None:
        # The SDK notes the instance on the running loop while it builds the interceptors.
        running = asyncio._get_running_loop()
        asyncio._set_running_loop(asyncio.AbstractEventLoop())  # type: ignore[abstract]
        try:
            self.instance: WorkflowInstance = create(details)
        finally:
            asyncio._set_running_loop(running)

    def activate(self, activation: Activation) -> Completion:
        token = self.current.set(self)
        try:
            return self.instance.activate(activation)
        finally:
            self.current.reset(token)


class _NoteLines(WorkflowOutboundInterceptor):
    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        note_line(workflow.info().run_id, input.activity)
        return super().start_activity(input)

    def start_local_activity(self, input: StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        note_line(workflow.info().run_id, input.activity)
        return super().start_local_activity(input)


class _Watch(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_NoteLines(outbound))

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        loaded = Loaded.current.get()
        loaded.object, loaded.task = workflow.instance(), asyncio.current_task()
        try:
            return await super().execute_workflow(input)
        except Exception as error:
            loaded.error = error
            raise


class Watcher(Interceptor):
    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return _Watch


class CheckedInstance:
    """Each new path is replayed in the sandbox. Where that does something else, the sandbox takes over."""

    has_drawn = has_read_clock = False
    """Whether its code has gone round `workflow.random()` or `workflow.now()`, if only to log."""
    _twin: Loaded | None = None

    def __init__(self, world: World, details: WorkflowInstanceDetails, sandbox: Sandbox | None) -> None:
        self.world, self.details = world, details
        self.sandbox = sandbox if details.defn.sandboxed else None
        self.loaded = Loaded(UnsandboxedWorkflowRunner().create_instance, details)
        self._all = [self.loaded]
        self._records: list[Record] = []
        self._path, self._followed = hash(details.defn.name), 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loaded.instance, name)

    def activate(self, activation: Activation) -> Completion:
        scheduler, calls = self.world.scheduler, self.world.history.calls
        made, began, reads = len(calls), scheduler.now, scheduler.clock_reads
        scheduler.drew = False
        completion = self.loaded.activate(activation)
        # It is left true, since `workflow.now()` and `workflow.random()` follow the run's clock and seed.
        drew, scheduler.drew = scheduler.drew, True
        if scheduler.clock_reads > reads:
            self.has_read_clock = True
        elif drew:
            self.has_drawn = True
        if self.sandbox:
            completion = self._checked(self.sandbox, Record(activation, completion), drew)
        if scheduler.now - began > DEADLOCK and not completion.HasField("failed"):
            return failed("DeadlockError", "the workflow's code blocked for more than 2 seconds")
        if len(calls) > made and scheduler.now == began:
            return failed("NondeterminismError", f"the workflow's code called {calls[made].name}, outside any activity")
        return completion

    def _checked(self, sandbox: Sandbox, record: Record, drew: bool) -> Completion:
        activation, completion = record
        answer = _answer(completion)
        self._records.append(record)
        self._path = hash((self._path, drew, answer, *map(kind_of, activation.jobs)))
        if self._path in sandbox.agreed:
            return completion
        with self._unseen():
            replayed = self._follow(sandbox)
            if replayed is not None and _answer(replayed) == answer:
                sandbox.agreed.add(self._path)
                return completion
            self.sandbox = None
            if replayed is None or (drew and not replayed.HasField("failed")):
                return completion
            self.loaded = self._load(sandbox)
            for earlier in self._records[:-1]:
                self.loaded.activate(earlier.replayed())
        return self.loaded.activate(activation)

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        """A run must be the same whether or not the sandbox has been this way before."""
        level = logging.root.manager.disable
        with self.world.scheduler.outside(), redirect_stdout(StringIO()):
            logging.disable()
            try:
                yield
            finally:
                logging.disable(level)

    def _follow(self, sandbox: Sandbox) -> Completion | None:
        """Bring the sandbox's instance up to date, and give its last answer."""
        if not (self._twin or sandbox.refusal):
            try:
                self._twin = self._load(sandbox)
            except Exception as error:
                sandbox.refusal = repr(error)
        if self._twin is None:
            self.world.history.ask(_not_loaded(self.details.info.workflow_type, sandbox.refusal))
            return None
        behind, self._followed = self._records[self._followed :], len(self._records)
        return [self._twin.activate(record.replayed()) for record in behind][-1]

    def _load(self, sandbox: Sandbox) -> Loaded:
        self._all.append(loaded := Loaded(sandbox.load, self.details))
        return loaded

    def evict(self) -> None:
        """End its coroutines as a worker does. Left to the collector, their `finally` blocks would run anywhere."""
        with self.world.scheduler.outside(), redirect_stdout(StringIO()):
            while self._all:
                with suppress(RuntimeError):
                    self._all.pop().activate(EVICTION)


def _answer(completion: Completion) -> bytes:
    answer = completion.failed.failure if completion.HasField("failed") else completion.successful
    return answer.SerializeToString(deterministic=True)


def failed(kind: str, message: str) -> Completion:
    completion: Completion = make(Completion, failed={"failure": failures.application(message, kind)})
    return completion


def _not_loaded(name: str, reason: str | None) -> Question:
    return Question(
        f"Temporal's sandbox cannot import {name}: {reason}",
        "A real worker would not start, and calls that the sandbox forbids would go unnoticed here.",
        "Move the workflow to a module that the sandbox can import, or give your worker's own "
        "Temporal(..., workflow_runner=).",
    )
