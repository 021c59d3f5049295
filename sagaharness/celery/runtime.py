"""`CeleryWorker`, which stands in the place of a saga's factory."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

from celery import Celery, Signature, Task

from sagaharness.celery.broker import Broker
from sagaharness.celery.worker import Worker
from sagaharness.extend import Runtime, SetupError, World, is_async


class CeleryWorker(Runtime):
    """Runs the tasks of `app` with no broker. `start` is given each event, and sends the first tasks.

    A crash kills the whole worker or, with `crash="child"`, only the process of its pool that runs the task.
    """

    is_durable = True
    bounds: Sequence[str] = (
        "a broker and a result backend that never fail",
        "no second delivery of a task that is still running",
        "workers that run one task at a time, take from every queue, and have no command-line options",
        "a start that takes up a worker, so that only replicas= lets a task overtake it",
    )

    def __init__(
        self, app: Celery, start: Callable[[Any], Any], *, crash: Literal["worker", "child"] = "worker"
    ) -> None:
        if not isinstance(app, Celery):
            raise SetupError(f"{app!r} is no Celery app. Write CeleryWorker(app, start).")
        if not callable(start) or is_async(start) or isinstance(start, Task | Signature):
            raise SetupError(f"start cannot be {start!r}. Give a plain function that sends tasks, or a task's .delay.")
        if crash not in ("worker", "child"):
            raise SetupError(f'crash cannot be {crash!r}. Give "worker" or "child".')
        app.loader.import_default_modules()
        app.finalize(auto=True)
        self.app, self.start, self.loses_child = app, start, crash == "child"
        dies = "the pool's process" if self.loses_child else "the whole worker"
        self.bounds = (*self.bounds, f'crashes of {dies} (crash="{crash}")')
        tasks = [task for name, task in app.tasks.items() if not name.startswith("celery.")]
        self.code = (start, *(task.run for task in tasks), *(type(task).__base__ for task in tasks))

    def takes(self, available: Collection[str]) -> Collection[str]:
        """A task is handed nothing: it reaches its participants through globals or URLs."""
        return ()

    def host(self, world: World) -> Worker:
        if self.app.conf.task_always_eager:
            raise SetupError("task_always_eager ignores countdowns and never redelivers. Turn it off for this test.")
        if self.app.conf.task_protocol != 2:
            raise SetupError("Only version 2 of Celery's messages is modelled. Set task_protocol to 2.")
        shared = world.scheduler.locals
        if Broker not in shared:
            shared[Broker] = Broker(world, self.app)
        return Worker(shared[Broker], self.start, loses_child=self.loses_child)
