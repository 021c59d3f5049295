"""Temporal's server: it carries out each workflow's commands, and outlives every worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, Literal, NamedTuple
from uuid import UUID

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import RetryState, TimeoutType
from temporalio.workflow import ParentClosePolicy

from sagaharness.extend import SetupError, World
from sagaharness.temporal import failures, retries
from sagaharness.temporal.activities import Activity, Origin
from sagaharness.temporal.clock import SECOND, Timers, duration, length, shortest, since, timestamp
from sagaharness.temporal.limits import check_size
from sagaharness.temporal.options import NAMESPACE, Options
from sagaharness.temporal.replays import check_replays
from sagaharness.temporal.sandbox import Sandbox
from sagaharness.temporal.sdk import Command, InitializeWorkflow, Job, kind_of, make
from sagaharness.temporal.tasks import WorkflowTasks
from sagaharness.temporal.worker import Fleet
from sagaharness.temporal.workflow_code import WorkflowCode

TASK_TIMEOUT = 10 * SECOND
SHORTEST_RUN = SECOND
"""A run that continues as new sooner holds up its successor."""
MOST_EVENTS = 51_200
Status = Literal["completed", "failed", "cancelled", "timed out", "terminated", "continued"]
Reply = Callable[[Payload | Failure], None]


class Ending(NamedTuple):
    status: Status
    result: Payload | None = None
    failure: Failure | None = None
    retry_state: RetryState = RetryState.NON_RETRYABLE_FAILURE
    error: BaseException | None = None
    """What the workflow raised, before it was made a failure."""


@dataclass(eq=False)
class Chain:
    """What the runs of one workflow share, through its retries and each time that it continues as new."""

    instance: int
    on_end: Callable[[Ending], None]
    on_object: Callable[[Any], None] = lambda _: None
    deadline: int | None = None


class Server:
    def __init__(self, world: World, options: Options, sandbox: Sandbox | None) -> None:
        self.world, self.scheduler, self.options, self.sandbox = world, world.scheduler, options, sandbox
        self.fleet = Fleet(world, options)
        self.latest: dict[str, Execution] = {}
        """By workflow id."""
        self.random = Random(self.scheduler.seed)
        world.on_close(self._evict_all)

    @property
    def open(self) -> list[Execution]:
        return [execution for execution in self.latest.values() if execution.status is None]

    def start(self, init: InitializeWorkflow, chain: Chain, reuse: int = 0) -> Execution | None:
        """None if its id is taken."""
        definitions = self.options.definitions
        if init.workflow_type not in definitions and None not in definitions:
            self.refuse(
                f"The workflow {init.workflow_type} is not given. Add it: Temporal(Main, {init.workflow_type})."
            )
        check_size(self.world, init, f"The input of {init.workflow_type}")
        if (earlier := self.latest.get(init.workflow_id)) and not _may_reuse(earlier.status, reuse):
            return None
        if timeout := length(init.workflow_execution_timeout):
            chain.deadline = self.scheduler.now + timeout
            init.workflow_run_timeout.CopyFrom(duration(shortest(length(init.workflow_run_timeout), timeout)))
        init.workflow_task_timeout.CopyFrom(duration(length(init.workflow_task_timeout) or TASK_TIMEOUT))
        return Execution(self, init, chain)

    def refuse(self, message: str) -> None:
        self.scheduler.abort(SetupError(message))

    def _evict_all(self) -> None:
        for execution in self.latest.values():
            execution.evict()


def _may_reuse(status: Status | None, policy: int) -> bool:
    if status is None or policy == WorkflowIDReusePolicy.REJECT_DUPLICATE:
        return False
    return status != "completed" or policy != WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY


class Execution:
    """One run of a workflow. Each command is carried out by the method of its name."""

    status: Status | None = None
    cancel_requested = False

    def __init__(self, server: Server, init: InitializeWorkflow, chain: Chain, delay: int = 0) -> None:
        self.server, self.scheduler, self.init, self.chain = server, server.scheduler, init, chain
        self.run_id = str(UUID(int=server.random.getrandbits(128), version=4))
        init.randomness_seed, init.attempt = server.random.getrandbits(63), init.attempt or 1
        init.first_execution_run_id = init.first_execution_run_id or self.run_id
        init.start_time.CopyFrom(timestamp(self.scheduler))
        self.origin = Origin(init, self.run_id, chain.instance)
        self.timers = self._new_timers()
        self.activities: dict[int, Activity] = {}
        self.children: dict[int, Any] = {}
        """The commands that started those which are open."""
        self.asked: dict[str, Reply] = {}
        """The updates and queries that are not answered yet."""
        self._loaded: list[WorkflowCode] = []
        self._inherited = InitializeWorkflow(memo=init.memo, search_attributes=init.search_attributes)
        server.latest[init.workflow_id] = self
        if chain.deadline is not None:
            self.timers.set("execution", chain.deadline - self.scheduler.now, self._time_out)
        if timeout := length(init.workflow_run_timeout):
            self.timers.set("run", delay + timeout, self._time_out)
        self.tasks = WorkflowTasks(self.origin, server.fleet, self, delay)

    def _new_timers(self) -> Timers:
        return Timers(self.scheduler, self.server.world.outside)

    # From a client or another workflow

    def signal(self, name: str, args: Any, headers: Any = None) -> None:
        job = make(Job, signal_workflow={"signal_name": name, "input": args, "headers": headers})
        check_size(self.server.world, job, f"The signal {name}")
        if hasattr(job.signal_workflow, "originating_event_id"):
            job.signal_workflow.originating_event_id = self.tasks.events + len(self.tasks.jobs) + 1
        self.tasks.post(job)

    def update(self, name: str, args: Any, reply: Reply) -> None:
        if self.status:
            return reply(failures.application("workflow execution already completed", "NotFound"))
        self.asked[key := str(self.scheduler.next_serial())] = reply
        self._post(
            do_update={"id": key, "protocol_instance_id": key, "name": name, "input": args, "run_validator": True}
        )

    def query(self, name: str, args: Any, reply: Reply) -> None:
        self.asked[key := str(self.scheduler.next_serial())] = reply
        self._post(query_workflow={"query_id": key, "query_type": name, "arguments": args})

    def cancel(self) -> None:
        if not self.cancel_requested:
            self.cancel_requested = True
            self._post(cancel_workflow={})

    def terminate(self) -> None:
        self._end(Ending("terminated", failure=failures.terminated()))

    def _post(self, **job: Any) -> None:
        self.tasks.post(make(Job, **job))

    # From its tasks

    def load(self) -> WorkflowCode:
        self._loaded.append(code := WorkflowCode(self.server.world, self.server.options, self.server.sandbox))
        return code

    def activated(self, code: WorkflowCode) -> None:
        if code.instance and code.instance.loaded.object is not None:
            self.chain.on_object(code.instance.loaded.object)

    def completed(self, commands: list[Command]) -> None:
        for command in commands:
            kind = kind_of(command)
            if not hasattr(self, f"_{kind}"):
                self.server.refuse(
                    f"{self.init.workflow_type} sends the command {kind}, which sagaharness.temporal does not model. "
                    "Move that work into an activity."
                )
            if kind != "schedule_local_activity":  # Its arguments never leave the worker.
                check_size(self.server.world, command, f"The command {kind} of {self.init.workflow_type}")
            getattr(self, f"_{kind}")(getattr(command, kind))
        if self.tasks.events > MOST_EVENTS and not self.status:
            self.server.world.history.doubt(
                f"The history of {self.init.workflow_type} passed {MOST_EVENTS:,} events, where Temporal terminates a "
                "workflow. Make it continue as new."
            )
            self.terminate()

    def evict(self) -> None:
        while self._loaded:
            self._loaded.pop().evict()

    # Commands

    def _start_timer(self, command: Any) -> None:
        fire = partial(self._post, fire_timer={"seq": command.seq})
        self.timers.set(command.seq, length(command.start_to_fire_timeout), fire)

    def _cancel_timer(self, command: Any) -> None:
        self.timers.cancel(command.seq)

    def _schedule_activity(self, command: Any) -> None:
        if any(each.command.activity_id == command.activity_id for each in self.activities.values()):
            self.server.refuse(
                f"{self.init.workflow_type} gives two open activities the id {command.activity_id!r}, which the server "
                "refuses. Give each its own activity_id."
            )
        activity = Activity(command, self.origin, self.server.fleet, self._new_timers(), self._activity_ended)
        self.activities[command.seq] = activity
        activity.begin()

    def _activity_ended(self, job: Job) -> None:
        del self.activities[job.resolve_activity.seq]
        self.tasks.post(job)

    def _request_cancel_activity(self, command: Any) -> None:
        if activity := self.activities.get(command.seq):
            activity.cancel()

    def _respond_to_query(self, command: Any) -> None:
        self.asked.pop(command.query_id)(command.failed if command.HasField("failed") else command.succeeded.response)

    def _update_response(self, command: Any) -> None:
        if not command.HasField("accepted"):
            self.asked.pop(command.protocol_instance_id)(getattr(command, command.WhichOneof("response")))

    def _set_patch_marker(self, command: Any) -> None:
        """The history has it, which is all that a replay needs."""

    def _upsert_workflow_search_attributes(self, command: Any) -> None:
        attributes = command.search_attributes
        _merge(self._inherited.search_attributes.indexed_fields, getattr(attributes, "indexed_fields", attributes))

    def _modify_workflow_properties(self, command: Any) -> None:
        _merge(self._inherited.memo.fields, command.upserted_memo.fields)

    def _start_child_workflow_execution(self, command: Any) -> None:
        if command.cron_schedule:
            self.server.refuse(
                f"The child {command.workflow_type} has a cron schedule, which sagaharness.temporal does not model. "
                "Test that workflow on its own."
            )
        this = {"workflow_id": self.init.workflow_id, "run_id": self.run_id}
        init = make(
            InitializeWorkflow,
            workflow_type=command.workflow_type,
            workflow_id=command.workflow_id,
            arguments=command.input,
            headers=command.headers,
            parent_workflow_info={"namespace": NAMESPACE, **this},
            root_workflow=self.init.root_workflow if self.init.HasField("root_workflow") else this,
            workflow_execution_timeout=command.workflow_execution_timeout,
            workflow_run_timeout=command.workflow_run_timeout,
            workflow_task_timeout=command.workflow_task_timeout,
            retry_policy=retries.with_defaults(command.retry_policy) if command.HasField("retry_policy") else None,
        )
        _label(init, command)
        chain = Chain(self.chain.instance, partial(self._child_ended, command))
        if child := self.server.start(init, chain, command.workflow_id_reuse_policy):
            self.children[command.seq] = command
            outcome: Any = {"succeeded": {"run_id": child.run_id}}
        else:
            cause = "START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS"
            named = {"workflow_id": command.workflow_id, "workflow_type": command.workflow_type}
            outcome = {"failed": {**named, "cause": cause}}
        self._post(resolve_child_workflow_execution_start={"seq": command.seq, **outcome})

    def _child_ended(self, command: Any, ending: Ending) -> None:
        del self.children[command.seq]
        if ending.failure is None:
            result: Any = {"completed": {"result": ending.result}}
        elif ending.status == "cancelled":
            result = {"cancelled": {"failure": failures.of_cancelled_child(command)}}
        else:
            run_id = self.server.latest[command.workflow_id].init.first_execution_run_id
            failure = failures.of_child(ending.status, command, ending.failure, ending.retry_state, run_id)
            result = {"failed": {"failure": failure}}
        self._post(resolve_child_workflow_execution={"seq": command.seq, "result": result})

    def _cancel_child_workflow_execution(self, command: Any) -> None:
        if child := self.children.get(command.child_workflow_seq):
            self.server.latest[child.workflow_id].cancel()

    def _signal_external_workflow_execution(self, command: Any) -> None:
        target = self._target(command.child_workflow_id or command.workflow_execution.workflow_id)
        failure = None
        if target.status or command.workflow_execution.run_id not in ("", target.run_id):
            message = "Unable to signal external workflow because it was not found"
            failure = failures.application(message, "ExternalWorkflowExecutionNotFound")
        else:
            target.signal(command.signal_name, command.args, command.headers)
        self._post(resolve_signal_external_workflow={"seq": command.seq, "failure": failure})

    def _request_cancel_external_workflow_execution(self, command: Any) -> None:
        target = self._target(command.workflow_execution.workflow_id)
        if command.workflow_execution.run_id in ("", target.run_id):
            target.cancel()
        self._post(resolve_request_cancel_external_workflow={"seq": command.seq})

    def _target(self, workflow_id: str) -> Execution:
        if workflow_id not in self.server.latest:
            self.server.refuse(
                f"{self.init.workflow_type} sends to the workflow {workflow_id!r}, which was never started in this "
                "run. Start it too, as a child or with together(...) and id=, or send to it from an activity."
            )
        return self.server.latest[workflow_id]

    # Endings

    def _complete_workflow_execution(self, command: Any) -> None:
        self._end(Ending("completed", command.result))

    def _cancel_workflow_execution(self, command: Any) -> None:
        self._end(Ending("cancelled", failure=failures.cancelled("Workflow cancelled")))

    def _fail_workflow_execution(self, command: Any) -> None:
        code = self.tasks.code
        error = code.instance.loaded.error if code and code.instance else None
        self._retry_or_end(Ending("failed", failure=command.failure, error=error))

    def _time_out(self) -> None:
        self._retry_or_end(Ending("timed out", failure=failures.timed_out("Timed out", TimeoutType.START_TO_CLOSE)))

    def _retry_or_end(self, ending: Ending) -> None:
        assert ending.failure is not None
        init, deadline = self.init, self.chain.deadline
        left = None if deadline is None else deadline - self.scheduler.now
        if ending.status == "timed out" and left is not None and left <= 0:
            state = RetryState.TIMEOUT
        elif not init.HasField("retry_policy"):
            state = RetryState.RETRY_POLICY_NOT_SET
        elif self.cancel_requested:
            state = RetryState.CANCEL_REQUESTED
        else:
            state = retries.retry_state(init.retry_policy, init.attempt, ending.failure, left)
        if state != RetryState.IN_PROGRESS:
            return self._end(ending._replace(retry_state=state))
        successor = self._successor(init.attempt + 1)
        successor.continued_failure.CopyFrom(ending.failure)
        self._close(ending.status)
        Execution(self.server, successor, self.chain, retries.backoff(init.retry_policy, init.attempt, ending.failure))

    def _continue_as_new_workflow_execution(self, command: Any) -> None:
        successor = self._successor(1)
        successor.workflow_type = command.workflow_type or successor.workflow_type
        for name in "arguments", "headers", "continued_failure":
            successor.ClearField(name)
        successor.MergeFrom(InitializeWorkflow(arguments=command.arguments, headers=command.headers))
        for name in "workflow_run_timeout", "workflow_task_timeout":
            if command.HasField(name):
                getattr(successor, name).CopyFrom(getattr(command, name))
        if command.HasField("retry_policy"):
            successor.retry_policy.CopyFrom(retries.with_defaults(command.retry_policy))
        successor.memo.CopyFrom(self._inherited.memo)
        successor.search_attributes.CopyFrom(self._inherited.search_attributes)
        _label(successor, command)
        asked = length(command.backoff_start_interval) if hasattr(command, "backoff_start_interval") else 0
        delay = max(asked, SHORTEST_RUN - since(self.scheduler, self.init.start_time))
        self._close("continued")
        Execution(self.server, successor, self.chain, delay)

    def _successor(self, attempt: int) -> InitializeWorkflow:
        successor = InitializeWorkflow()
        successor.CopyFrom(self.init)
        successor.attempt, successor.continued_from_execution_run_id = attempt, self.run_id
        return successor

    def _end(self, ending: Ending) -> None:
        self._close(ending.status)
        self.chain.on_end(ending)

    def _close(self, status: Status) -> None:
        self.status = status
        instances = [code.instance for code in self._loaded if code.instance]
        if status not in ("timed out", "terminated"):
            check_replays(self.server.world, self.init.workflow_type, self.tasks.history, instances, self.load)
        self.tasks.close()
        self.timers.clear()
        self.evict()
        for activity in self.activities.values():
            activity.abandon()
        queries = {job.query_workflow.query_id for job in self.tasks.queries}
        for key in [key for key in self.asked if key not in queries]:
            unfinished = "Workflow Update failed because the Workflow completed before the Update completed."
            self.asked.pop(key)(failures.application(unfinished, "AcceptedUpdateCompletedWorkflow", non_retryable=True))
        for command in list(self.children.values()):
            if command.parent_close_policy == ParentClosePolicy.REQUEST_CANCEL:
                self.server.latest[command.workflow_id].cancel()
            elif command.parent_close_policy != ParentClosePolicy.ABANDON:
                self.server.latest[command.workflow_id].terminate()


def _label(init: InitializeWorkflow, command: Any) -> None:
    """Give a run the memo and the search attributes that its command has."""
    attributes = getattr(command.search_attributes, "indexed_fields", command.search_attributes)
    for own, given in (init.memo.fields, command.memo), (init.search_attributes.indexed_fields, attributes):
        if given:
            own.clear()
            _merge(own, given)


def _merge(payloads: Any, more: Any) -> None:
    for name, payload in more.items():
        payloads[name].CopyFrom(payload)
