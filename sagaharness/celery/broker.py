"""The broker: it holds each task until it is due and a worker is free, and outlives the workers."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from celery import Celery
from celery.result import ResultBase
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu import Message

from sagaharness.extend import Delivery, Question, SetupError, World, micros, suggestion

VISIBILITY_TIMEOUTS = {"redis": 3600, "rediss": 3600, "redis+socket": 3600, "sentinel": 3600, "sqs": 1800}
"""The brokers that do not notice a worker's death, and the seconds after which they deliver its messages again."""


@dataclass(eq=False)
class Job:
    message: Message
    instance: int | None

    @property
    def name(self) -> str:
        return str(self.message.headers["task"])

    @property
    def id(self) -> str:
        return str(self.message.headers["id"])

    @property
    def priority(self) -> int:
        return int(self.message.properties.get("priority") or 0)

    @property
    def polls_for_ever(self) -> bool:
        if self.name != "celery.chord_unlock" or not self.message.headers["retries"]:
            return False
        _args, kwargs, _embedded = self.message.decode()
        return kwargs.get("max_retries") is None


class Broker:
    def __init__(self, world: World, app: Celery) -> None:
        self.world, self.app = world, app
        self.events = world.inbox("celery")
        self.ready: deque[Job] = deque()
        self.delayed: list[Job] = []
        self.polls: dict[Job, float] = {}
        """Each `chord_unlock` that found its chord unfinished, and its interval. Only another task can change that."""
        self.idle: deque[Callable[[Delivery | Job], None]] = deque()
        """How to give work to each free worker. They take turns."""
        self.results: dict[int, ResultBase] = {}
        """By instance, what `start` returned, until it is ready."""
        scheme = str(app.conf.broker_transport or app.conf.broker_url).partition("://")[0]
        usual = VISIBILITY_TIMEOUTS.get(scheme, 0)
        self.visibility_timeout = usual and app.conf.broker_transport_options.get("visibility_timeout", usual)
        if app.conf.beat_schedule:
            self._ask(
                f"The app's beat_schedule has {', '.join(map(repr, app.conf.beat_schedule))}.",
                "Beat does not run, so what those tasks would do to the saga was never tested.",
                "Set app.conf.beat_schedule = {} in the test, and have start send each task that touches the saga, "
                "with a countdown.",
            )

    def publish(self, message: Message) -> None:
        job, delay = Job(message, self.world.instances.entered), 0.0
        if eta := message.headers.get("eta"):
            delay = (maybe_make_aware(maybe_iso8601(eta), self.app.timezone) - datetime.now(UTC)).total_seconds()
        self._check(job, delay)
        if job.polls_for_ever:
            self.polls[job] = delay
        else:
            self._enqueue(job, delay)

    def resume_polls(self, ended: Job | None) -> None:
        if ended is None or all(job.id != ended.id for job in self.polls):
            polls, self.polls = self.polls, {}
            for job, interval in polls.items():
                self._enqueue(job, interval)

    def requeue(self, job: Job, delay: float = 0) -> None:
        job.message.delivery_info["redelivered"] = True
        self._enqueue(job, delay)

    def _enqueue(self, job: Job, delay: float) -> None:
        if delay > 0:
            self.delayed.append(job)
            self.world.scheduler.call_later(micros(delay), self.world.outside, self._come_due, job)
        else:
            self.ready.append(job)
            self.dispatch()

    def _come_due(self, job: Job) -> None:
        self.delayed.remove(job)
        self._enqueue(job, 0)

    def dispatch(self) -> None:
        while self.idle and (self.events or self.ready):
            if not self.events and len({job.priority for job in self.ready}) > 1:
                self._ask(
                    "Tasks of different priorities wait for a worker at once.",
                    "Which goes first depends on the broker and on what the worker has prefetched.",
                    "To search each order of them, give the harness as many replicas= as there are tasks at once.",
                )
            self.idle.popleft()(self.events.take() if self.events else self.ready.popleft())

    def _check(self, job: Job, delay: float) -> None:
        if job.name not in self.app.tasks:
            self.world.scheduler.abort(
                SetupError(
                    f"The saga sends the task {job.name!r}, which the app does not have. Import its module or, for "
                    f"another service's, define a task of that name. {suggestion(job.name, self.app.tasks)}"
                )
            )
        if self.app.tasks[job.name].rate_limit and not self.app.conf.worker_disable_rate_limits:
            self._ask(
                f"{job.name} has a rate_limit.",
                "How long that holds it back depends on other traffic.",
                "To judge it with no limit, set app.conf.worker_disable_rate_limits = True in the test.",
            )
        if 0 < self.visibility_timeout <= delay:
            self._ask(
                f"{job.name} is delayed beyond the broker's visibility timeout of {self.visibility_timeout} seconds.",
                "The broker would deliver it more than once, and how often is not modelled.",
                'Raise "visibility_timeout" in broker_transport_options, or shorten the countdown.',
            )

    def check_duration(self, job: Job, unacknowledged: int) -> None:
        """An outage can make any task last that long, so only the run with no fault is asked about."""
        if 0 < micros(self.visibility_timeout) <= unacknowledged and not self.world.history.fired:
            self._ask(
                f"{job.name} outlasts the broker's visibility timeout of {self.visibility_timeout} seconds.",
                "The broker would give it to a second worker meanwhile, which is not modelled.",
                'Raise "visibility_timeout" in broker_transport_options, or shorten the task.',
            )

    def _ask(self, seen: str, why: str, fix: str) -> None:
        self.world.history.ask(Question(seen, why, fix))
