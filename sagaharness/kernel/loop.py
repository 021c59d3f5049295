"""asyncio's own loop, with time and waiting replaced."""

from __future__ import annotations

import asyncio
import sys
from asyncio.events import _set_running_loop
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, Protocol
from weakref import ref

from sagaharness.kernel.process import Process, Uncaught
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler, current
from sagaharness.kernel.source import users_lines
from sagaharness.kernel.timers import SECOND, Timer, micros
from sagaharness.kernel.waiting import Waiter

SPINNING = 1000
"""Turns without a wait after which the loop counts as busy-waiting, and lets time pass."""

OWN_LOOP: ContextVar[int | None] = ContextVar("own_loop", default=None)
"""Code with another number here runs on another loop of its process, as it would on another thread."""


class Future(asyncio.Future[Any]):
    """Hashed by age, since `asyncio.wait` and `as_completed` iterate over sets."""

    serial = 0

    def __hash__(self) -> int:
        return self.serial


class Task(asyncio.Task[Any]):
    def __init__(self, coroutine: Any, loop: VirtualLoop, **options: Any) -> None:
        self.serial = loop.scheduler.next_serial()
        self.lines = users_lines() if loop.scheduler.tracing else ()
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self.serial


def _unretrieved(task: Any) -> Uncaught | None:
    if task is None or not task._log_traceback:
        return None
    return f"the task running {getattr(task.get_coro(), '__qualname__', 'a coroutine')}", task._exception


class _TimerHandle(asyncio.TimerHandle):
    __slots__ = ("timer",)
    timer: Timer


class Watcher(Protocol):
    def before_turn(self) -> None: ...

    def after_callback(self, handle: Any) -> None: ...

    def after_turn(self, is_quiet: bool) -> None:
        """The loop `is_quiet` if no callback is ready."""


class VirtualLoop(asyncio.BaseEventLoop):
    """A `hosted` loop runs whenever it has work. Any other runs while its process drives it, as `asyncio.run` does."""

    _ready: deque[Any]
    _stopping: bool
    _thread_id: int | None
    _default_executor: Any
    _exception_handler: Any
    _task_factory: Any
    watcher: Watcher | None = None

    def __init__(self, scheduler: Scheduler, process: Process, *, hosted: bool = False) -> None:
        super().__init__()
        self._debug = False
        self.process, self.scheduler, self.hosted = process, scheduler, hosted
        self.tasks: dict[Task, None] = {}
        self.callbacks_run = self._turns = self._naps = 0
        self._awake = self._driven = False
        self.due: list[asyncio.TimerHandle] = []
        self._waiter: Waiter | None = None
        self._nap: Timer | None = None
        scheduler.loops.append(self)

    def time(self) -> float:
        # asyncio itself only turns a delay into a deadline.
        if sys._getframe(1).f_globals.get("__package__") != "asyncio":
            self.scheduler.drew = True
            self.scheduler.clock_reads += 1
        return self.scheduler.monotonic()

    def call_soon(self, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        if not self._awake:
            self._wake()
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if self.scheduler.closed:
            self.scheduler.refuse()
        if self.scheduler.process is not self.process and (world := self._world_if_borrowed()):
            return world.call_at(when, callback, *args, context=context)
        handle = _TimerHandle(when, callback, args, self, context)
        handle.timer = self.scheduler.call_later(
            micros(when - self.scheduler.monotonic()), self.process, self._ring, handle
        )
        return handle

    def _timer_handle_cancelled(self, handle: _TimerHandle) -> None:
        handle.timer.cancel()
        del handle.timer  # Each holds the other.

    def _ring(self, handle: asyncio.TimerHandle) -> None:
        self.due.append(handle)
        self._wake()

    def _take_due(self) -> None:
        """As in asyncio, a turn takes every timer that is due, by deadline, after the callbacks that are ready."""
        for timer in self.scheduler.due_timers() if self.scheduler.due_timer() else ():
            if timer.job == self._ring:
                self.scheduler.fire(timer)
        if len(self.due) > 1:
            self.due.sort(key=lambda handle: round(handle.when() * SECOND))
        self._ready.extend(self.due)
        self.due.clear()

    def _wake(self) -> None:
        if self._waiter:
            self._waiter.release()
        elif self.hosted and not (self._awake or self._driven):
            self._awake = True
            self.scheduler.spawn(self.process, self._pump)

    def _pump(self) -> None:
        if self._driven:
            self._awake = False
            return
        self._thread_id = real_thread.ident
        _set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._asyncgen_finalizer_hook)
        try:
            while self._turn():
                pass
        finally:
            self._awake, self._thread_id = False, None
            _set_running_loop(None)

    def _run_once(self) -> None:
        if not self._turn() and not self._stopping:
            self._waiter = Waiter(self.scheduler)
            self._waiter.wait()
            self._waiter = None

    def _turn(self) -> bool:
        """Run the callbacks that are ready, and say whether to go straight on."""
        ready = self._ready
        if self._nap:
            self._nap.cancel()
        if self.due or (self.scheduler.timers and self.scheduler.due_timer()):
            self._take_due()
        if watcher := self.watcher:
            watcher.before_turn()
        for _ in range(len(ready)):
            handle = ready.popleft()
            if self.scheduler.closed:
                self.scheduler.refuse()
            if not handle._cancelled:
                self.callbacks_run += 1
                try:
                    handle._run()
                except SystemExit:
                    # On a hosted loop it is only its task's exception. It must not end the tests.
                    if self._driven:
                        raise
                if watcher:
                    watcher.after_callback(handle)
        if watcher:
            watcher.after_turn(not (ready or self.due))
        if not (ready or self.due):
            self._turns = self._naps = 0
            return False
        self._turns += 1
        if self._turns < SPINNING:
            return True
        self._turns, self._naps = SPINNING - 5, min(self._naps + 1, 10)
        self._nap = self.scheduler.call_later((SECOND // 1000) << self._naps, self.process, self._wake)
        return False

    def run_until_complete(self, future: Any) -> Any:
        """A global may keep this loop after its run. Outside all runs, a real loop then does the work."""
        if self.scheduler.closed and not current():
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                return runner.run(future)
        return super().run_until_complete(future)

    def run_forever(self) -> None:
        self._driven, self._awake = True, False
        try:
            super().run_forever()
        finally:
            self._driven = False

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The current fiber is one long callback of this hosted loop, which does nothing else meanwhile."""
        self._driven, self._thread_id = True, real_thread.ident
        _set_running_loop(self)
        try:
            yield
        finally:
            self._driven, self._thread_id = False, None
            _set_running_loop(None)
            self._wake()

    def create_future(self) -> asyncio.Future[Any]:
        future = Future(loop=self)
        future.serial = self.scheduler.next_serial()
        return future

    def create_task(self, coro: Any, **options: Any) -> Task:
        if self.scheduler.closed:
            coro.close()
            self.scheduler.refuse()
        if world := self._world_if_borrowed():
            return world.create_task(coro, **options)
        if self._task_factory is None:
            task = Task(coro, self, **options)
        elif self._task_factory is getattr(asyncio, "eager_task_factory", None):
            task = Task(coro, self, **options | {"eager_start": options.get("eager_start") is not False})
        else:
            task = super().create_task(coro, **options)  # type: ignore[assignment]
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _world_if_borrowed(self) -> VirtualLoop | None:
        """What a remote process starts on another's running loop must outlive that one."""
        running = self.scheduler.process
        borrowed = running is not self.process and running is not None and running.remote and self.is_running()
        return loop_of(self.scheduler, running) if running and borrowed else None

    def _forget(self, task: Any) -> None:
        del self.tasks[task]
        if task._log_traceback:
            # A handler hears of it as the task is freed. Else the task is kept, to be asked when the run ends.
            find = ref(task) if self._exception_handler else lambda: task
            self.process.failed.append(lambda: _unretrieved(find()))

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        if pool := self._default_executor:
            done = self.create_future()

            def shut_down() -> None:
                pool.shutdown()
                done.set_result(None)

            self.scheduler.spawn(self.process, shut_down)
            await done

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A handler is a last resort: what reaches it was still not caught."""
        error, scheduler = context.get("exception"), self.scheduler
        if error is not None and "handle" in context:
            scheduler.uncaught(self.process, "a callback on the event loop", error)
        if not self._exception_handler or scheduler.closed:
            return
        if error is not None and isinstance(context.get("future"), asyncio.Task):
            self.process.failed.append(lambda: ("a task", error))
        if scheduler.process is self.process:
            super().call_exception_handler(context)

    def add_signal_handler(self, sig: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        """No signal reaches a simulated process."""

    def remove_signal_handler(self, sig: Any) -> bool:
        return False

    def close(self) -> None:
        for *_, timer in self.scheduler.timers:
            if timer.job == self._ring:
                timer.cancel()
        super().close()

    def __del__(self) -> None:
        """It holds no socket, so there is nothing to warn about."""

    def _asyncgen_finalizer_hook(self, generator: Any) -> None:
        if not (self.scheduler.closed or self.process.dead):
            super()._asyncgen_finalizer_hook(generator)  # type: ignore[misc]

    def forget_work(self) -> None:
        self.tasks.clear()
        self._ready.clear()
        self.due.clear()


def loop_of(scheduler: Scheduler, process: Process) -> VirtualLoop:
    """The process's hosted loop or, for code that `OWN_LOOP` sets apart, one of its own."""
    key = VirtualLoop if process.remote or (own := OWN_LOOP.get()) is None else (VirtualLoop, own)
    loop: VirtualLoop | None = process.locals.get(key)
    if loop is None or loop.is_closed():
        loop = process.locals[key] = VirtualLoop(scheduler, process, hosted=True)
    return loop
