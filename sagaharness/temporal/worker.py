"""Run attempts of activities on the SDK's own worker, doing around it what its core does."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol

from temporalio.api.common.v1 import Payload
from temporalio.common import MetricMeter

from sagaharness.extend import Host, SetupError, World, start_task
from sagaharness.temporal.calls import Calls
from sagaharness.temporal.clock import SECOND, Timers, length, shortest, timestamp
from sagaharness.temporal.limits import check_size
from sagaharness.temporal.options import NAMESPACE, TASK_QUEUE, Options
from sagaharness.temporal.sdk import ActivityDefinition, ActivityWorker, Cancel, RunningActivity, Start, build, make
from sagaharness.temporal.threads import activity_executor

GRACE = 5 * SECOND
"""How long after its timeout an attempt runs on, before the worker itself cancels it."""
USUAL_THROTTLE, LONGEST_THROTTLE = 30 * SECOND, 60 * SECOND
CANCELLED = make(Cancel, reason="CANCELLED", details={"is_cancelled": True})
NOT_FOUND = make(Cancel, reason="NOT_FOUND", details={"is_not_found": True})
TIMED_OUT = make(Cancel, reason="TIMED_OUT", details={"is_not_found": True, "is_timed_out": True})


class Owner(Protocol):
    """The activity that an attempt is of."""

    instance: int

    def heartbeat(self, attempt: "Attempt", details: Sequence[Payload]) -> Cancel | None: ...

    def finished(self, attempt: "Attempt", result: Any) -> None: ...


class Attempt:
    _running: Any = None
    is_done = is_cancelled = False
    unsent: Sequence[Payload] | None = None
    """The details of a heartbeat that the throttle holds back."""

    def __init__(self, worker: "Worker", start: Start, owner: Owner) -> None:
        self.worker, self.start, self.owner, self.scheduler = worker, start, owner, worker.world.scheduler
        self.sdk, self.process = worker.sdk, worker.host.process
        self.token = self.scheduler.next_serial().to_bytes(8)
        self.timers = Timers(self.scheduler, self.process)
        self.heartbeat_timeout = length(start.heartbeat_timeout)
        start.started_time.CopyFrom(timestamp(self.scheduler))
        worker.attempts[self.token] = self
        self.scheduler.spawn(self.process, self._begin)

    def _begin(self) -> None:
        self.worker.world.instances.enter(self.owner.instance)
        running = self._running = build(RunningActivity, pending_heartbeats=asyncio.Queue())
        running.task = start_task(self.sdk._handle_start_activity_task(self.token, self.start, running))
        self.sdk._running_activities[self.token] = running
        if not self.start.is_local:
            self._watch()

    def _watch(self) -> None:
        timeout = shortest(self.heartbeat_timeout, length(self.start.start_to_close_timeout))
        self.timers.set("timeout", timeout + GRACE, self.cancel, TIMED_OUT)

    def cancel(self, why: Cancel) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            self.scheduler.spawn(self.process, lambda: self._running.task.get_loop().call_soon(self._cancel, why))

    def _cancel(self, why: Cancel) -> None:
        if not self.is_done:
            self.sdk._handle_cancel_activity_task(self.token, why)

    def heartbeat(self, details: Sequence[Payload]) -> None:
        if self.start.is_local:
            return
        self.unsent = details
        if not self.timers.is_set("throttle"):
            self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        details, self.unsent = self.unsent, None
        if details is None:
            return
        throttle = min(self.heartbeat_timeout * 4 // 5 or USUAL_THROTTLE, LONGEST_THROTTLE)
        self.timers.set("throttle", throttle, self._send_heartbeat)
        if why := self.owner.heartbeat(self, details):
            self.cancel(why)
        elif self.heartbeat_timeout:
            self._watch()

    def finish(self, result: Any) -> None:
        self.is_done = True
        self.timers.clear()
        if self.unsent is not None and not result.HasField("completed"):
            self.owner.heartbeat(self, self.unsent)
        self.owner.finished(self, result)


class Worker:
    """That of one host, through all its processes. To the SDK's worker, it is the bridge to the core."""

    sdk: Any = None
    """None until the process has built its activities."""

    def __init__(self, host: Host, fleet: "Fleet", calls: Calls) -> None:
        self.host, self.fleet, self.world, self.calls = host, fleet, fleet.world, calls
        self.attempts: dict[bytes, Attempt] = {}

    @property
    def is_frozen(self) -> bool:
        return self.host.process.backlog is not None

    @property
    def has_room(self) -> bool:
        busy = sum(not attempt.start.is_local for attempt in self.attempts.values())
        return self.sdk is not None and busy < self.fleet.options.max_concurrent_activities

    def boot(self, activities: Iterable[Callable[..., Any]]) -> None:
        options, activities = self.fleet.options, list(activities)
        definitions = list(map(ActivityDefinition.must_from_callable, activities))
        has_threads = not all(each.is_async for each in definitions)
        self.sdk = build(
            ActivityWorker,
            bridge_worker=lambda: self,
            task_queue=TASK_QUEUE,
            activities=[*activities, self.calls.call] if all(each.name for each in definitions) else activities,
            activity_executor=activity_executor(options.max_concurrent_activities + 100) if has_threads else None,
            shared_state_manager=None,
            data_converter=options.data_converter,
            interceptors=options.interceptors,
            metric_meter=MetricMeter.noop,
            client=_NoClient(self.world),
            encode_headers=False,
        )
        self.fleet.dispatch()

    def crash(self) -> None:
        self.sdk, self.attempts = None, {}

    # What the SDK's worker calls

    def record_activity_heartbeat(self, heartbeat: Any) -> None:
        self.attempts[heartbeat.task_token].heartbeat(heartbeat.details)

    async def complete_activity_task(self, completion: Any) -> None:
        if self.world.scheduler.closed:
            return
        attempt, result = self.attempts.pop(completion.task_token), completion.result
        if result.HasField("will_complete_async"):
            not_modelled(self.world, f"{attempt.start.activity_type} is to be completed later by a client")
        if attempt.token in self.calls.unanswered:
            result.completed.ClearField("result")
        check_size(self.world, result, f"The outcome of {attempt.start.activity_type}")
        attempt.finish(result)
        self.fleet.dispatch()


class Fleet:
    """All the workers. They poll every task queue, and take tasks in turn."""

    def __init__(self, world: World, options: Options) -> None:
        self.world, self.options = world, options
        self.workers: deque[Worker] = deque()
        self.backlog: list[Callable[[Worker], bool]] = []
        """Each is offered a worker, and says whether it has no more need of one."""

    def next_worker(self) -> Worker:
        for _ in range(len(self.workers)):
            self.workers.rotate(-1)
            if not self.workers[-1].is_frozen:
                break
        return self.workers[-1]

    def queue(self, offer: Callable[[Worker], bool]) -> None:
        self.backlog.append(offer)
        self.dispatch()

    def dispatch(self) -> None:
        self.backlog = [
            offer for offer in self.backlog if not any(offer(self.next_worker()) for _ in list(self.workers))
        ]


class _NoClient:
    namespace = NAMESPACE

    def __init__(self, world: World) -> None:
        self._world = world

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_":
            raise AttributeError(name)
        not_modelled(self._world, f"An activity uses activity.client().{name}")


def not_modelled(world: World, what: str) -> NoReturn:
    world.scheduler.abort(
        SetupError(
            f"{what}, which sagaharness.temporal does not model. Leave that activity out of activities=, and give a "
            "fake with a method of its name that returns its result."
        )
    )
