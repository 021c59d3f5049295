"""A worker whose prefork pool has one child. Celery's own `Request` decides what is acknowledged, and when."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, cast

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery import signals
from celery.backends.base import DisabledBackend
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded, WorkerLostError
from celery.result import ResultBase, allow_join_result
from celery.utils.imports import symbol_by_name
from kombu import Message

from sagaharness.celery.broker import Broker, Job
from sagaharness.celery.patches import patch
from sagaharness.extend import (
    NO_EVENT,
    STORE,
    Call,
    Delivery,
    FaultKind,
    Host,
    Interrupts,
    Route,
    SetupError,
    Timer,
    is_control_flow,
    micros,
)


class CrashPoint(Route):
    """What the worker tells the broker is a call only so that the worker can die just before it."""

    def forms(self, kind: FaultKind, call: Call) -> Sequence[str | None]:
        return (None,) if kind == "crash_before" else ()


@dataclass
class Attempt:
    """What the worker's main process knows of the task that its child runs."""

    job: Job
    began: int
    """The run's tick."""
    is_settled: bool = False
    """Whether the broker has been told to drop the message, or to deliver it again."""
    on_child_lost: Callable[[], None] | None = None
    has_timed_out: bool = False


class Worker(Host):
    def __init__(self, broker: Broker, start: Callable[[Any], Any], *, loses_child: bool) -> None:
        self.broker, self.world, self.app = broker, broker.world, broker.app
        self.start, self.loses_child = start, loses_child
        self.starting: Delivery | None = None
        self.attempt: Attempt | None = None

    @property
    def waiting(self) -> str | None:
        jobs = [self.attempt.job] if self.attempt else [*self.broker.ready, *self.broker.delayed, *self.broker.polls]
        return "start" if self.starting else f"the task {jobs[0].name}" if jobs else None

    def boot(self) -> None:
        if self.incarnation == 0:
            patch(self.world, self.app, lambda message: cast(Worker, self.world.host)._publish(message))
        signals.worker_process_init.send(sender=None)
        if (attempt := self.attempt) and (report := attempt.on_child_lost):
            attempt.on_child_lost = None
            self.world.instances.enter(attempt.job.instance)
            report()
        self._become_idle()

    def starts_instance(self, delivery: Delivery) -> bool:
        return delivery.origin == "outside"

    def deliver(self, delivery: Delivery) -> bool:
        if self.starts_instance(delivery):
            delivery.starts, delivery.instance = True, self.world.instances.add(delivery.event)
            self.world.history.starts.append(delivery)
            self.broker.events.append(delivery)
            self.broker.dispatch()
        return False

    def crash(self) -> None:
        broker, attempt = self.broker, self.attempt
        with suppress(ValueError):
            broker.idle.remove(self._take)
        if self.starting:
            broker.events.put_back(self.starting)
            self.starting = None
        if attempt and not (attempt.on_child_lost and (self.loses_child or attempt.has_timed_out)):
            self.attempt = None
            if not attempt.is_settled:
                broker.requeue(attempt.job, broker.visibility_timeout)

    def _take(self, work: Delivery | Job) -> None:
        if isinstance(work, Job):
            self.attempt = Attempt(work, self.world.history.tick)
            self.world.scheduler.spawn(self.process, self._execute, self.attempt)
        else:
            self.starting = work
            self.world.scheduler.spawn(self.process, self._start, work)

    def _become_idle(self) -> None:
        self.broker.resume_polls(self.attempt.job if self.attempt else None)
        self.starting = self.attempt = None
        self._collect_results()
        self.broker.idle.append(self._take)
        self.broker.dispatch()

    # The client

    def _start(self, delivery: Delivery) -> None:
        instance = delivery.instance or 0
        self.world.instances.enter(instance)
        try:
            value = self.start() if delivery.event is NO_EVENT else self.start(delivery.event)  # type: ignore[call-arg]
        except Exception as error:
            self._notice(error)
            self._conclude(instance, None, error)
        else:
            if not isinstance(value, ResultBase):
                self._conclude(instance, value, None)
            elif not isinstance(self.app.backend, DisabledBackend):
                self.broker.results[instance] = value
        self._become_idle()

    def _collect_results(self) -> None:
        for instance, result in list(self.broker.results.items()):
            if result.ready():
                del self.broker.results[instance]
                try:
                    with allow_join_result():
                        self._conclude(instance, result.get(), None)
                except Exception as error:
                    self._conclude(instance, None, error)

    def _conclude(self, instance: int, result: Any, error: Exception | None) -> None:
        history = self.world.history
        for record in history, history.instances[instance]:
            record.result, record.error = result, error

    def _notice(self, error: BaseException) -> None:
        """Celery catches all that a task raises, but some of it is meant for the harness."""
        if is_control_flow(error):
            raise error
        self.world.escalates(error)

    # The consumer

    def _execute(self, attempt: Attempt) -> None:
        def settle(logger: object, errors: object, requeue: bool = False) -> None:
            attempt.is_settled = True
            if requeue:
                self.broker.requeue(attempt.job)

        self.world.instances.enter(attempt.job.instance)
        task, message = self.app.tasks[attempt.job.name], attempt.job.message
        message._decoded_cache = None  # An earlier attempt may have changed its arguments in place.
        request = symbol_by_name(task.Request)(message, on_ack=settle, on_reject=settle, app=self.app, task=task)
        with suppress(TaskRevokedError):
            request.execute_using_pool(self)
        self._become_idle()

    # The pool, as `Request` uses it

    def apply_async(
        self,
        trace: Callable[..., Any],
        args: tuple[Any, ...],
        *,
        accept_callback: Callable[[int, float], None],
        timeout_callback: Callable[..., None],
        callback: Callable[[Any], None],
        error_callback: Callable[[ExceptionInfo], None],
        soft_timeout: float | None,
        timeout: float | None,
        **_: Any,
    ) -> None:
        attempt, scheduler, interrupts = self.attempt, self.world.scheduler, Interrupts()
        assert attempt
        soft_timeout, timeout = (
            soft_timeout or self.app.conf.task_soft_time_limit,
            timeout or self.app.conf.task_time_limit,
        )

        def report(error: Exception) -> None:
            try:
                raise error
            except Exception:
                self._call_back(error_callback, ExceptionInfo())
            if attempt.has_timed_out:
                self._call_back(timeout_callback, soft=False, timeout=timeout)

        def kill_child() -> None:
            attempt.has_timed_out, attempt.on_child_lost = True, partial(report, TimeLimitExceeded(timeout))
            self.world.restart(self)

        accepted = scheduler.now
        accept_callback(self.incarnation + 1, scheduler.monotonic())
        attempt.on_child_lost = partial(report, WorkerLostError("Worker exited prematurely: signal 9 (SIGKILL)."))
        limits = self._after(soft_timeout, interrupts.throw, SoftTimeLimitExceeded()) + self._after(timeout, kill_child)
        try:
            outcome = has_failed, value, _runtime = trace(*args, app=self.app)
        except SystemExit:
            scheduler.abort(SetupError(f"{attempt.job.name} calls sys.exit, which is not modelled. Make it raise."))
        for timer in limits:
            timer.cancel()
        if has_failed:
            error = value.exception
            self._notice(error.exc if isinstance(error, ExceptionWithTraceback) else error)
        if not attempt.is_settled:
            self.broker.check_duration(attempt.job, scheduler.now - accepted)
            self._may_crash("ack", attempt)
        attempt.on_child_lost = None
        self._call_back(callback, outcome)

    def _publish(self, message: Message) -> None:
        attempt, calls = self.attempt, self.world.history.calls
        if attempt and attempt.is_settled and self.world.in_saga and not attempt.job.name.startswith("celery."):
            own = takewhile(lambda call: call.tick > attempt.began, reversed(calls))
            if all(call.replica != self.replica for call in own):
                self._may_crash("publish", attempt)  # A task that made no call would otherwise never be lost.
        self.broker.publish(message)

    def _may_crash(self, name: str, attempt: Attempt) -> None:
        route = self.world.route(f"{STORE}.{name}", CrashPoint)
        self.world.call(Call(route, {"task": attempt.job.name}, (lambda: None, (), {})))

    def _after(self, seconds: float | None, job: Callable[..., None], *args: Any) -> list[Timer]:
        return [self.world.scheduler.call_later(micros(seconds), self.process, job, *args)] if seconds else []

    def _call_back(self, callback: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """It may run an errback, whose exception the pool only logs."""
        try:
            callback(*args, **kwargs)
        except Exception as error:
            self._notice(error)
