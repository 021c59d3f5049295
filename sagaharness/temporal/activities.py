"""An activity from its scheduling to its result: attempts, timeouts, retries and cancellation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.exceptions import RetryState, TimeoutType
from temporalio.workflow import ActivityCancellationType

from sagaharness.temporal import failures, retries
from sagaharness.temporal.clock import SECOND, Timers, duration, length, shortest, since, timestamp
from sagaharness.temporal.limits import PRIORITY
from sagaharness.temporal.options import NAMESPACE
from sagaharness.temporal.sdk import Cancel, InitializeWorkflow, Job, Start, make
from sagaharness.temporal.worker import CANCELLED, NOT_FOUND, TIMED_OUT, Attempt, Fleet, Worker

LOCAL_RETRY_THRESHOLD = 60 * SECOND
ON_TIME, LONGEST_WAIT = 100, 31 * 86_400 * SECOND
OF_ONE_ATTEMPT = TimeoutType.SCHEDULE_TO_START, TimeoutType.START_TO_CLOSE, TimeoutType.HEARTBEAT


class Origin(NamedTuple):
    """The run of a workflow that an activity belongs to."""

    init: InitializeWorkflow
    run_id: str
    instance: int


def resolution(seq: int, *, is_local: bool = False, **result: Any) -> Job:
    job: Job = make(Job, resolve_activity={"seq": seq, "result": result, "is_local": is_local})
    return job


class _Scheduled:
    is_local = is_over = False
    attempt: Attempt | None = None
    last_failure: Failure | None = None
    _last_to_call = _calls_before = 0
    """The last attempt during which a call was made, and how many calls came before the current one."""

    def __init__(self, command: Any, origin: Origin, fleet: Fleet, timers: Timers, tell: Callable[[Job], None]) -> None:
        self.command, self.origin, self.fleet, self.timers, self.tell = command, origin, fleet, timers, tell
        self.instance, self.scheduler = origin.instance, timers.scheduler
        self.policy = retries.with_defaults(command.retry_policy)
        self.number, self.scheduled = 1, timestamp(self.scheduler)
        self.to_close = length(command.schedule_to_close_timeout)
        self.start_to_close = shortest(length(command.start_to_close_timeout), self.to_close)

    def _task(self, **more: Any) -> Start:
        command, (init, run_id, _) = self.command, self.origin
        self._calls_before = len(self.fleet.world.history.calls)
        start: Start = make(
            Start,
            workflow_namespace=NAMESPACE,
            workflow_type=init.workflow_type,
            workflow_execution={"workflow_id": init.workflow_id, "run_id": run_id},
            activity_id=command.activity_id,
            activity_type=command.activity_type,
            header_fields=command.headers,
            input=command.arguments,
            scheduled_time=self.scheduled,
            current_attempt_scheduled_time=timestamp(self.scheduler),
            attempt=self.number,
            schedule_to_close_timeout=duration(self.to_close),
            start_to_close_timeout=duration(self.start_to_close),
            retry_policy=self.policy,
            is_local=self.is_local,
            **more,
        )
        return start

    def _backoff(self, failure: Failure) -> int | None:
        """Endless attempts that reach no participant come ever later, and end once a month has not mended them."""
        delay = retries.backoff(self.policy, self.number, failure)
        is_endless = not (self.policy.maximum_attempts or self.to_close)
        if len(self.fleet.world.history.calls) > self._calls_before:
            self._last_to_call = self.number
        elif is_endless and (overdue := self.number - self._last_to_call - ON_TIME) > 0:
            delay <<= overdue
            return delay if delay < LONGEST_WAIT else None
        return delay

    def _resolve(self, **result: Any) -> None:
        self.abandon()
        self.tell(resolution(self.command.seq, is_local=self.is_local, **result))

    def abandon(self) -> None:
        """Nothing more is tried or told. An attempt that has begun runs on."""
        self.is_over, self.attempt = True, None
        self.timers.clear()


class Activity(_Scheduled):
    """The server keeps it, and learns of a dead worker only from a timeout."""

    cancel_requested = False
    details: Sequence[Payload] = ()

    def begin(self) -> None:
        self.to_close = self.to_close or length(self.origin.init.workflow_run_timeout)
        self._limit(TimeoutType.SCHEDULE_TO_CLOSE, self.to_close)
        self._queue()

    def _limit(self, kind: TimeoutType, timeout: int) -> None:
        self.timers.limit(kind, timeout, self._time_out, kind)

    def _queue(self) -> None:
        self._limit(TimeoutType.SCHEDULE_TO_START, length(self.command.schedule_to_start_timeout))
        self.fleet.queue(self._offer)

    def _offer(self, worker: Worker) -> bool:
        if self.is_over or not worker.has_room:
            if worker.sdk and not self.is_over and self.command.priority.priority_key:
                worker.world.history.ask(PRIORITY)
            return self.is_over
        heartbeat = self.command.heartbeat_timeout
        self.attempt = Attempt(worker, self._task(heartbeat_timeout=heartbeat, heartbeat_details=self.details), self)
        self.timers.cancel(TimeoutType.SCHEDULE_TO_START)
        self._limit(TimeoutType.START_TO_CLOSE, self.start_to_close)
        self._limit(TimeoutType.HEARTBEAT, length(heartbeat))
        return True

    def cancel(self) -> None:
        """An attempt hears of it only in the answer to a heartbeat."""
        self.cancel_requested = True
        if not (self.attempt or self.is_over):
            self._resolve(cancelled={"failure": failures.of_cancelled_activity(self.command, failures.NOT_STARTED)})

    def heartbeat(self, attempt: Attempt, details: Sequence[Payload]) -> Cancel | None:
        if attempt is not self.attempt:
            return NOT_FOUND  # type: ignore[no-any-return]
        self.details = details
        self._limit(TimeoutType.HEARTBEAT, length(self.command.heartbeat_timeout))
        return CANCELLED if self.cancel_requested else None

    def finished(self, attempt: Attempt, result: Any) -> None:
        if attempt is not self.attempt:
            return
        if result.HasField("completed"):
            self._resolve(completed=result.completed)
        elif result.HasField("cancelled"):
            self._resolve(cancelled={"failure": failures.of_cancelled_activity(self.command)})
        elif state := self._retry(result.failed.failure):
            self._fail("Activity task failed", result.failed.failure, state)

    def _time_out(self, kind: TimeoutType) -> None:
        is_of_attempt = kind in (TimeoutType.START_TO_CLOSE, TimeoutType.HEARTBEAT)
        message = f"activity {failures.spelled(kind)} timeout"
        state = self._retry(failures.timed_out(message, kind)) if is_of_attempt else RetryState.TIMEOUT
        if state is None:
            return
        if is_of_attempt and state == RetryState.TIMEOUT:
            kind, message = TimeoutType.SCHEDULE_TO_CLOSE, "Not enough time to schedule next retry"
        if self.cancel_requested:
            state = RetryState.CANCEL_REQUESTED
        self._fail("Activity task timed out", failures.timed_out(message, kind, self.last_failure, self.details), state)

    def _retry(self, failure: Failure) -> RetryState | None:
        """Set the next attempt going, or say why there is none."""
        if self.cancel_requested:
            return RetryState.CANCEL_REQUESTED
        left = self.to_close - since(self.scheduler, self.scheduled) if self.to_close else None
        if (state := retries.retry_state(self.policy, self.number, failure, left)) != RetryState.IN_PROGRESS:
            return state
        self.timers.cancel(*OF_ONE_ATTEMPT)
        if (delay := self._backoff(failure)) is not None:
            self.timers.set("backoff", delay, self._queue)
        self.attempt, self.last_failure, self.number = None, failure, self.number + 1
        return None

    def _fail(self, message: str, cause: Failure, state: RetryState) -> None:
        self._resolve(failed={"failure": failures.of_activity(message, self.command, cause, state)})


class LocalActivity(_Scheduled):
    """The worker that runs its workflow keeps it, and the server never hears of its attempts."""

    is_local = True

    def begin(self, worker: Worker) -> None:
        self.worker = worker
        if self.command.attempt:
            self.number, self.scheduled = self.command.attempt, self.command.original_schedule_time
        kind, left = TimeoutType.SCHEDULE_TO_CLOSE, self.to_close - since(self.scheduler, self.scheduled)
        if self.to_close and left <= 0:
            self._time_out(kind)
            return
        self.timers.limit(kind, self.to_close and left, self._meet_deadline)
        # Not at once, since the same activation may go on to cancel it.
        self.scheduler.spawn(self.timers.process, self.fleet.queue, self._offer)

    def _meet_deadline(self) -> None:
        """The core misses a deadline that passes between two attempts, and goes on retrying."""
        if self.attempt:
            self._time_out(TimeoutType.SCHEDULE_TO_CLOSE)

    def _offer(self, _: Worker) -> bool:
        if self.is_over or self.worker.sdk is None:
            return self.is_over
        self.attempt = Attempt(self.worker, self._task(), self)
        kind = TimeoutType.START_TO_CLOSE
        self.timers.limit(kind, self.start_to_close, self._time_out, kind)
        return True

    def cancel(self) -> None:
        kind, attempt = self.command.cancellation_type, self.attempt
        if attempt and kind != ActivityCancellationType.ABANDON:
            attempt.cancel(CANCELLED)
        if not (attempt and kind == ActivityCancellationType.WAIT_CANCELLATION_COMPLETED):
            self._cancelled()

    def interrupt(self) -> None:
        """Its workflow has left the worker's memory."""
        if self.attempt:
            self.attempt.cancel(CANCELLED)
        self.abandon()

    def heartbeat(self, attempt: Attempt, details: Sequence[Payload]) -> None:
        pass

    def finished(self, attempt: Attempt, result: Any) -> None:
        if attempt is not self.attempt:
            return
        if result.HasField("completed"):
            self._resolve(completed=result.completed)
        elif result.HasField("cancelled"):
            self._cancelled()
        elif not self._retry(result.failed.failure):
            self._resolve(failed={"failure": result.failed.failure})

    def _cancelled(self) -> None:
        self._resolve(cancelled={"failure": failures.of_cancelled_activity(self.command)})

    def _time_out(self, kind: TimeoutType) -> None:
        if self.attempt:
            self.attempt.cancel(TIMED_OUT)
        cause = failures.timed_out("Activity timed out", kind)
        if not (kind == TimeoutType.START_TO_CLOSE and self._retry(cause)):
            failure = failures.of_activity("Local Activity timed out", self.command, cause, RetryState.CANCEL_REQUESTED)
            self._resolve(failed={"failure": failure})

    def _retry(self, failure: Failure) -> bool:
        if not retries.is_retried_locally(self.policy, self.number, failure):
            return False
        delay = self._backoff(failure)
        self.attempt, self.last_failure, self.number = None, failure, self.number + 1
        self.timers.cancel(TimeoutType.START_TO_CLOSE)
        if delay is None:
            return True
        if delay > (length(self.command.local_retry_threshold) or LOCAL_RETRY_THRESHOLD):
            # The workflow sleeps on a timer of the server's, and then schedules it again.
            backoff = {"backoff_duration": duration(delay), "original_schedule_time": self.scheduled}
            self._resolve(backoff={"attempt": self.number, **backoff})
        else:
            self.timers.set("backoff", delay, self.fleet.queue, self._offer)
        return True
