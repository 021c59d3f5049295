"""`Thread` and `Timer`, as fibers that run in a fixed order."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import ref

from sagaharness.intercept.assumptions import THREADS, assumed
from sagaharness.intercept.registry import registry, replace
from sagaharness.intercept.thread_identity import ThreadIdentity
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.scheduler import Scheduler, current
from sagaharness.kernel.source import calling_line, owner_of
from sagaharness.kernel.timers import Timer, micros
from sagaharness.kernel.waiting import Waiters

ORDERLY = ("anyio.", "aiosqlite.", "dbos.")
"""Libraries whose threads only do what another thread hands them, so that they add no race."""
RAW_THREAD: ContextVar[str | None] = ContextVar("raw thread", default=None)
"""In a raw thread, the line that started it. One that makes no call, as a progress bar's, is harmless."""
_real_start = threading.Thread.start


def _start(scheduler: Scheduler, thread: Any) -> None:
    process, work = scheduler.running, _work_of(thread)
    raw_origin = None
    if not (isinstance(thread, threading.Timer) or str(getattr(work, "__module__", "")).startswith(ORDERLY)):
        if not process.remote:
            raw_origin = calling_line() or "an unknown line"
        elif hasattr(work, "__code__") and owner_of(work.__code__.co_filename) == "library":
            # A participant's driver may block in C, where a fiber would freeze the run. The saga's own threads are
            # never real, since one that outlived the run would find the real services in place of the fakes.
            with scheduler.outside():
                return _real_start(thread)
    _SimulatedThread(scheduler, thread, raw_origin)
    return None


def _work_of(thread: Any) -> Any:
    work = thread._target or thread.run
    while isinstance(work, partial):
        work = work.func
    return work


def _call_excepthook(error: BaseException, thread: threading.Thread) -> None:
    """Python's own hook, and pytest's, would only repeat what the report says."""
    hook: Any = threading.excepthook
    if not (is_control_flow(error) or getattr(hook, "func", hook).__module__.startswith(("_thread", "_pytest."))):
        with suppress(Exception):
            hook(threading.ExceptHookArgs((type(error), error, error.__traceback__, thread)))


class _SimulatedThread:
    """Stands in for the operating system's thread behind a `Thread` or `Timer`.

    The thread holds it, so it does not hold the thread: a cycle would keep the whole run for the collector.
    """

    def __init__(self, scheduler: Scheduler, thread: Any, raw_origin: str | None) -> None:
        if "join" in vars(thread):
            raise RuntimeError("threads can only be started once")
        self.scheduler, process = scheduler, scheduler.running
        identity = ThreadIdentity(scheduler, thread)
        self.process, self.alive, self.joiners = process, True, Waiters()
        self.raw_origin = raw_origin
        assumed(scheduler).add(THREADS)
        thread.is_alive, thread.join = self.is_alive, self.join
        if type(thread).run is threading.Timer.run:
            timer = scheduler.call_later(
                micros(thread.interval), process, scheduler.spawn, process, self.ring, identity
            )
            thread.cancel = partial(self.cancel, thread.finished, ref(timer))
        else:
            scheduler.spawn(process, self.run, identity, thread._target or thread.run, thread.run)

    def ring(self, identity: ThreadIdentity) -> None:
        thread = identity.thread

        def work() -> None:
            if not thread.finished.is_set():
                thread.function(*thread.args, **thread.kwargs)

        self.run(identity, thread.function, work)
        thread.finished.set()

    def cancel(self, finished: threading.Event, pending: Callable[[], Timer | None]) -> None:
        finished.set()
        if (timer := pending()) and timer.live:
            timer.cancel()
            self.end()

    def run(self, identity: ThreadIdentity, target: object, work: Callable[[], object]) -> None:
        RAW_THREAD.set(self.raw_origin)
        with identity:
            identity.separate_locals(target)
            try:
                work()
            except SystemExit:
                pass
            except BaseException as error:
                where = "a timer" if isinstance(identity.thread, threading.Timer) else "a thread"
                self.scheduler.uncaught(self.process, where, error)
                _call_excepthook(error, identity.thread)
        self.end()

    def end(self) -> None:
        self.alive = False
        self.joiners.wake()

    def is_alive(self) -> bool:
        return self.alive and not (self.process.dead or self.scheduler.closed)

    def join(self, timeout: float | None = None) -> None:
        if scheduler := current():
            self.joiners.wait(scheduler, lambda: not self.is_alive(), timeout)


registry.add("A thread is a fiber, and ends with its process.", replace(threading.Thread, "start", _start))
