"""Make the process's clocks, randomness, loops and threads follow a run, and put them back afterwards."""

import sys
import threading
from collections.abc import Callable
from importlib import import_module

from greenlet import getcurrent

from sagaharness.intercept import clocks, event_loops
from sagaharness.intercept.output import HeldOutput
from sagaharness.intercept.registry import Patch, apply, registry
from sagaharness.kernel import running_loop
from sagaharness.kernel.ctrl_c import CtrlC, uninterrupted
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import active
from sagaharness.kernel.watchdog import Watchdog

PATCHING = "libraries", "locks", "pools", "process_globals", "programs", "randomness", "threads", "under_psycopg"
for _patches in PATCHING:
    import_module(f"{__package__}.{_patches}")
registry.when_imported("anyio._backends._asyncio", lambda _: import_module(f"{__package__}.under_anyio"))
registry.when_imported("sqlalchemy.ext.asyncio", lambda _: import_module(f"{__package__}.under_sqlalchemy"))


def _stop_run(error: BaseException) -> None:
    """Raise it from the harness's own method. In a run that is being unwound, return, so that it waits."""
    scheduler = active.scheduler
    if scheduler is None or scheduler.thread != real_thread.ident:
        raise error
    if not scheduler.closed:
        scheduler.failure = error
        if scheduler.process is not None and getcurrent() is not scheduler.hub:
            scheduler.halt()
        scheduler.process = None
        raise error


class Environment:
    """A re-entrant context. A search enters it once; the clock is process-wide, so threads take turns."""

    def __init__(self) -> None:
        self.wall_clock = clocks.WallClock()
        self.lock = threading.RLock()
        """Hold it to keep the runs of other threads out."""
        self._owner = self._depth = 0
        self._deferred: list[Callable[[], None]] = []
        self._streams: list[Patch] = []
        self._ctrl_c = CtrlC(_stop_run)
        self._watchdog = Watchdog(lambda: self._owner)

    @uninterrupted
    def __enter__(self) -> None:
        if self._owner == real_thread.ident:
            self._depth += 1
        else:
            self._begin(wait=True)

    @uninterrupted
    def __exit__(self, *_: object) -> None:
        if self._depth > 1:
            self._depth -= 1
        else:
            self._end()
        if self._ctrl_c.pending:
            self._ctrl_c.deliver()

    @uninterrupted
    def when_free(self, work: Callable[[], None]) -> None:
        """For finalizers, which may be called in the middle of another run, on any thread."""
        self._deferred.append(work)
        if not self._owner and self._begin(wait=False):
            self._end()

    @uninterrupted
    def watch_streams(self) -> None:
        """Until the environment is left, a run can hold what it prints."""
        self._streams = self._streams or apply(HeldOutput.patches())

    def _begin(self, *, wait: bool) -> bool:
        began = False
        self._ctrl_c.guard()
        try:
            while not self.lock.acquire(timeout=0.05 if wait else 0):
                if not wait:
                    return False
                self._ctrl_c.deliver()
            self._owner, self._depth = real_thread.ident, 1
            self._install()
            began = True
        finally:
            if not began:
                self._leave()
        return True

    def _end(self) -> None:
        try:
            while self._deferred:
                self._deferred.pop()()
        finally:
            self._uninstall()
            self._leave()

    def _leave(self) -> None:
        if self._owner == real_thread.ident:
            self._owner = 0
            self.lock.release()
        self._ctrl_c.stand_down()

    def _install(self) -> None:
        self._watchdog.start()
        registry.catch_up()
        event_loops.policy.remember_real()
        registry.put_on()
        try:
            self.wall_clock.start()
        except BaseException:
            registry.take_off()
            raise
        self._outer_loop, self._hooks = running_loop.leave(), sys.get_asyncgen_hooks()

    def _uninstall(self) -> None:
        if self._streams:
            apply(self._streams)
            self._streams = []
        registry.take_off()
        sys.set_asyncgen_hooks(*self._hooks)
        running_loop.rejoin(self._outer_loop)
        self.wall_clock.stop()


environment = Environment()
