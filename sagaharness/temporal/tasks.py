"""The workflow tasks of one run: give the workflow what has happened, and take its commands to the server.

A task stays open while local activities run. Until it completes, the server has none of its commands and none of
their results, so a crash loses them all.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

from temporalio.api.failure.v1 import Failure
from temporalio.exceptions import ApplicationError
from temporalio.workflow import ActivityCancellationType, ChildWorkflowCancellationType

from sagaharness.temporal import failures
from sagaharness.temporal.activities import LocalActivity, Origin, resolution
from sagaharness.temporal.clock import Timers, length, timestamp
from sagaharness.temporal.history import Record
from sagaharness.temporal.sdk import Activation, Command, Completion, Job, kind_of, make, tasks_beside
from sagaharness.temporal.worker import Fleet, Worker
from sagaharness.temporal.workflow_code import WorkflowCode

ENDINGS = (
    "complete_workflow_execution",
    "fail_workflow_execution",
    "cancel_workflow_execution",
    "continue_as_new_workflow_execution",
)
EVENTS_OF_A_TASK, LONG_HISTORY = 3, 4096


class Listener(Protocol):
    def load(self) -> WorkflowCode:
        """The workflow's code, with nothing done yet."""

    def activated(self, code: WorkflowCode) -> None: ...

    def completed(self, commands: list[Command]) -> None: ...


@dataclass(eq=False)
class Task:
    taken: list[Job]
    """What the server handed over, and takes back if the task does not complete."""
    jobs: list[Job] = field(default_factory=list)
    """For the next activation."""
    records: list[Record] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    ending: Command | None = None
    resolved: set[Hashable] = field(default_factory=set)
    is_busy: bool = True


class WorkflowTasks:
    code: WorkflowCode | None = None
    task: Task | None = None
    failure: Failure | None = None
    """Why the last task failed. It is tried again when there is something new, since nothing else could help."""
    is_closed = False
    worker: Worker

    def __init__(self, origin: Origin, fleet: Fleet, listener: Listener, delay: int) -> None:
        self.origin, self.fleet, self.listener = origin, fleet, listener
        self.world, self.scheduler, self.worker = fleet.world, fleet.world.scheduler, fleet.next_worker()
        self.timeout = length(origin.init.workflow_task_timeout)
        self.timers = Timers(self.scheduler, self.world.outside)
        self.history: list[Record] = []
        self.events = self.size = 0
        """About how many events the server's history would have, and how many bytes."""
        self.jobs: list[Job] = []
        self.queries: list[Job] = []
        self.local: dict[int, LocalActivity] = {}
        self._unfinished: list[Any] = []
        """The local activities that were still running when the last task completed."""
        self._sent: dict[Hashable, Any] = {}
        self._resolved: set[Hashable] = set()
        self.timers.limit("delay", delay, self._schedule)
        self.post(Job(initialize_workflow=origin.init))

    # From the server

    def post(self, job: Job) -> None:
        if job.HasField("query_workflow"):
            self.queries.append(job)
        elif not self.is_closed:
            self.jobs.append(job)
        self._schedule()

    def lose(self, worker: Worker) -> None:
        """That worker has died. The server finds out when the task times out."""
        if worker is self.worker:
            if self.task:
                self.timers.set("delay", self.timeout, self._schedule)
            self._forget()
            self.worker = self.fleet.next_worker()

    def close(self) -> None:
        self.is_closed = True
        self._own_up()
        self._forget()
        self.jobs, self._unfinished = [], []
        self.timers.clear()

    def _schedule(self) -> None:
        if (self.jobs or self._unfinished or self.queries) and not (self.task or self.timers.is_set("delay")):
            if self.worker.is_frozen:
                self._forget()
                self.worker = self.fleet.next_worker()
            self.task = Task([])
            self.scheduler.spawn(self.worker.host.process, self._begin, self.task)

    def _forget(self) -> None:
        if self.task:
            self.jobs[:0] = self.task.taken
        for activity in self.local.values():
            activity.interrupt()
        self.timers.cancel("heartbeat")
        self.task, self.code, self.local = None, None, {}

    # On the worker

    def _begin(self, task: Task) -> None:
        if self.task is not task:
            return
        task.taken, self.jobs = self.jobs, []
        task.jobs += task.taken
        if self.code is None:
            code = self.code = self.listener.load()
            failed = code.replay(self.history)
            if self.task is not task:
                return
            if failed:
                return self._fail(failed)
            for command in self._unfinished:
                self._start_local(command)
        self._work(task)

    def _work(self, task: Task) -> None:
        while self.task is task and (jobs := self._news(task)):
            activation, completion = self._activate(jobs)
            if self.task is not task:
                return
            if completion.HasField("failed"):
                return self._fail(completion)
            task.records.append(Record(activation, completion))
            for command in completion.successful.commands:
                self._take(command, task)
        if self.task is not task:
            return
        task.is_busy = False
        if task.ending or not self.local:
            self._complete(task)
        elif not self.timers.is_set("heartbeat"):
            self.timers.set("heartbeat", self.timeout * 4 // 5, self._wake, task, self._complete)
        if main := self.code and self.code.instance and self.code.instance.loaded.task:
            self.world.note_wait(self.origin.instance, main, tasks_beside(main))

    def _wake(self, task: Task, job: Callable[[Task], None]) -> None:
        if not task.is_busy:
            task.is_busy = True
            self.scheduler.spawn(self.worker.host.process, job, task)

    def _news(self, task: Task) -> list[Job]:
        """In the core's order, and without the result of what the workflow has cancelled and stopped waiting for."""
        jobs, task.jobs = [job for job in task.jobs if self._is_news(job, task)], []
        task.resolved.update(filter(None, map(_subject, jobs)))
        return [] if task.ending else sorted(jobs, key=_rank)

    def _is_news(self, job: Job, task: Task) -> bool:
        subject = _subject(job)
        return subject not in self._resolved and subject not in task.resolved

    def _activate(self, jobs: list[Job]) -> Record:
        code = self.code
        assert code
        activation = Activation(
            run_id=self.origin.run_id,
            timestamp=timestamp(self.scheduler),
            jobs=jobs,
            history_length=self.events + len(jobs) + EVENTS_OF_A_TASK - 1,
            history_size_bytes=self.size,
            continue_as_new_suggested=self.events >= LONG_HISTORY,
        )
        self.world.instances.enter(self.origin.instance)
        completion = code.activate(activation)
        self.listener.activated(code)
        return Record(activation, completion)

    def _fail(self, completion: Completion) -> None:
        self._forget()
        self.failure = completion.failed.failure
        queries, self.queries = self.queries, []
        answers = ({"query_id": job.query_workflow.query_id, "failed": self.failure} for job in queries)
        self.listener.completed([make(Command, respond_to_query=answer) for answer in answers])

    def _own_up(self) -> None:
        """A later event or a timeout has ended a row of failed tasks. The bug is there, though nothing is stuck."""
        if failure := self.failure:
            error = ApplicationError(failure.message, type=failure.application_failure_info.type or None)
            where = f"a workflow task of {self.origin.init.workflow_type}"
            self.scheduler.uncaught(self.worker.host.process, where, error)
            self.failure = None

    def _complete(self, task: Task) -> None:
        if self.task is not task:
            return
        if task.ending and any(self._is_news(job, task) for job in self.jobs):
            # The server lets no workflow close before it has seen what came meanwhile.
            self._forget()
            return self._schedule()
        while self.queries and self.task is task:
            task.commands += self._activate([self.queries.pop(0)]).completion.successful.commands
        self._own_up()
        self.history += task.records
        self.events += _events_in(task)
        self.size += sum(record.activation.ByteSize() + record.completion.ByteSize() for record in task.records)
        self._resolved |= task.resolved
        waiting = [job.resolve_activity.seq for job in task.jobs if job.resolve_activity.is_local]
        self._unfinished = [activity.command for activity in self.local.values()]
        self._unfinished += [self._sent["local", seq] for seq in waiting]
        self.jobs[:0] = task.jobs
        self.timers.cancel("heartbeat")
        self.task = None
        self.listener.completed([*task.commands, *filter(None, [task.ending])])
        self._schedule()

    # The commands that the core deals with before the server hears of them

    def _take(self, command: Command, task: Task) -> None:
        kind = kind_of(command)
        body = getattr(command, kind)
        if kind in ENDINGS:
            task.ending = task.ending or command
        elif kind == "schedule_local_activity":
            self._start_local(body)
        elif kind == "request_cancel_local_activity":
            if activity := self.local.get(body.seq):
                activity.cancel()
        elif kind == "request_cancel_activity":
            self._cancel_activity(command, self._sent["schedule_activity", body.seq], task)
        elif kind == "cancel_child_workflow_execution":
            self._cancel_child(command, self._sent["start_child_workflow_execution", body.child_workflow_seq], task)
        elif kind == "cancel_signal_workflow":
            if _withdraw(task, "signal_external_workflow_execution", body.seq):
                failure = failures.cancelled("Signal was cancelled before being sent")
                task.jobs.append(make(Job, resolve_signal_external_workflow={"seq": body.seq, "failure": failure}))
        else:
            task.commands.append(command)
            if kind in ("schedule_activity", "start_child_workflow_execution"):
                self._sent[kind, body.seq] = body

    def _start_local(self, command: Any) -> None:
        timers = Timers(self.scheduler, self.worker.host.process)
        self._sent["local", command.seq] = command
        activity = self.local[command.seq] = LocalActivity(command, self.origin, self.fleet, timers, self._local_ended)
        activity.begin(self.worker)

    def _local_ended(self, job: Job) -> None:
        assert self.task
        del self.local[job.resolve_activity.seq]
        self.task.jobs.append(job)
        self._wake(self.task, self._work)

    def _cancel_activity(self, cancel: Command, scheduled: Any, task: Task) -> None:
        is_withdrawn, kind = _withdraw(task, "schedule_activity", scheduled.seq), scheduled.cancellation_type
        if not (is_withdrawn or kind == ActivityCancellationType.ABANDON):
            task.commands.append(cancel)
        if is_withdrawn or kind != ActivityCancellationType.WAIT_CANCELLATION_COMPLETED:
            task.jobs.append(
                resolution(scheduled.seq, cancelled={"failure": failures.of_cancelled_activity(scheduled)})
            )

    def _cancel_child(self, cancel: Command, started: Any, task: Task) -> None:
        seq, kind = started.seq, started.cancellation_type
        cancelled = {"cancelled": {"failure": failures.of_cancelled_child(started)}}
        if _withdraw(task, "start_child_workflow_execution", seq):
            task.resolved.add(("child", seq))
            task.jobs.append(make(Job, resolve_child_workflow_execution_start={"seq": seq, **cancelled}))
            return
        if kind != ChildWorkflowCancellationType.ABANDON:
            task.commands.append(cancel)
        if kind in (ChildWorkflowCancellationType.ABANDON, ChildWorkflowCancellationType.TRY_CANCEL):
            task.jobs.append(make(Job, resolve_child_workflow_execution={"seq": seq, "result": cancelled}))


def _withdraw(task: Task, kind: str, seq: int) -> bool:
    """Take back a command that the server has not had yet, and say whether there was one."""
    kept = [each for each in task.commands if not (kind_of(each) == kind and getattr(each, kind).seq == seq)]
    was_there, task.commands = len(kept) < len(task.commands), kept
    return was_there


def _subject(job: Job) -> Hashable:
    """What the job is the result of, if that can be resolved only once."""
    if job.HasField("resolve_activity"):
        return "activity", job.resolve_activity.seq
    if job.HasField("resolve_child_workflow_execution"):
        return "child", job.resolve_child_workflow_execution.seq
    return None


def _rank(job: Job) -> int:
    return {"initialize_workflow": 0, "signal_workflow": 1, "do_update": 1}.get(kind_of(job), 2)


def _events_in(task: Task) -> int:
    jobs = [job for record in task.records for job in record.activation.jobs]
    started = sum(job.HasField("resolve_activity") and not job.resolve_activity.is_local for job in jobs)
    return EVENTS_OF_A_TASK + len(jobs) + started + len(task.commands) if jobs else 0
