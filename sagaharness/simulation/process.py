"""One life of the saga, from a start or restart to a crash; or the world outside it, which never dies."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context
from functools import lru_cache
from typing import Any

from sagaharness.model.errors import SetupError
from sagaharness.model.history import Death, History
from sagaharness.simulation.loop import VirtualLoop
from sagaharness.simulation.scheduler import Scheduler, Waiter


class Process:
    def __init__(self, scheduler: Scheduler, history: History, context: Context, *, remote: bool = False) -> None:
        self.scheduler, self.history, self.context, self.remote = scheduler, history, context, remote
        self.loops: list[VirtualLoop] = []
        self.failed: list[Callable[[], Death | None]] = []
        """For each task or pool job that failed, a way to ask whether its exception is still unseen."""
        self.on_death: dict[int, Callable[[], Any]] = {}
        """What the world does on finding that this process has gone."""
        self.locals: dict[Any, Any] = {}
        """What would be module state in a real process, such as the workers of each thread pool."""
        self.resets: list[Callable[[], None]] = []
        """Each puts back some module state that a real process would have taken with it."""
        self.dead = False
        self._loop: VirtualLoop | None = None

    @property
    def loop(self) -> VirtualLoop:
        if self._loop is None or self._loop.is_closed():
            self._loop = VirtualLoop(self, hosted=True)
        return self._loop

    def start_task(self, awaitable: Awaitable[Any]) -> asyncio.Task[Any]:
        return self.loop.create_task(awaitable if asyncio.iscoroutine(awaitable) else awaited(awaitable))

    def wait_for(self, task: asyncio.Task[Any]) -> Any:
        """Block this fiber until the task is done, and return its result."""
        waiter = Waiter(self.scheduler)
        task.add_done_callback(lambda _: waiter.release())
        waiter.wait()
        return task.result()

    def resolve(self, value: Any) -> Any:
        """The value itself, or what it comes to if it must be awaited."""
        kind: Any = type(value)
        return self.wait_for(self.start_task(value)) if is_awaitable(kind) else value

    def discard(self) -> None:
        self.loops.clear()
        self.failed.clear()
        self._loop = None

    def reset_globals(self) -> None:
        for reset in self.resets:
            reset()

    def died(self, where: str, error: BaseException) -> None:
        if is_control_flow(error):
            self.scheduler.failure = self.scheduler.failure or error
        elif not (self.dead or self.remote or self.scheduler.closed):
            self.history.deaths.append(Death(where, error))

    def unseen_deaths(self) -> Iterator[Death]:
        return filter(None, (still_unseen() for still_unseen in self.failed))


@lru_cache(maxsize=1024)
def is_awaitable(kind: type) -> bool:
    return hasattr(kind, "__await__")


async def awaited(awaitable: Awaitable[Any]) -> Any:
    """Any awaitable as a coroutine, which is all that a loop will run."""
    return await awaitable


def is_control_flow(error: BaseException) -> bool:
    """Whether the exception belongs to the test around the saga: Ctrl-C, or a signal to pytest, Hypothesis or us."""
    kind: Any = type(error)
    return _is_control_flow(kind)


@lru_cache(maxsize=1024)
def _is_control_flow(kind: type) -> bool:
    owners = ("hypothesis.", "_pytest.", "sagaharness.simulation.")
    return issubclass(kind, KeyboardInterrupt | SetupError) or any(
        base.__module__.startswith(owners) for base in kind.__mro__
    )
