"""Make the process's clocks, randomness, loops and threads follow a run, and put them back afterwards."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from greenlet import getcurrent

from sagaharness.simulation import (
    clocks,
    locks,
    loop_policy,
    pools,
    randomness,
    running_loop,
    semaphores,
    threads,
    unwinding,
)
from sagaharness.simulation.ctrl_c import CtrlC, uninterrupted
from sagaharness.simulation.native import Override, Redirection, real_ident, twin
from sagaharness.simulation.patches import Patch, Patchwork, in_runs
from sagaharness.simulation.scheduler import active
from sagaharness.simulation.watchdog import Watchdog

PATCHES: list[Patch] = [
    # No signal reaches a simulated process, and its handlers must not outlive it.
    (signal, "signal", in_runs(lambda *_: signal.SIG_DFL, signal.signal)),
    *unwinding.PATCHES,
    *loop_policy.PATCHES,
    *randomness.PATCHES,
    *threads.PATCHES,
    *pools.PATCHES,
    *locks.PATCHES,
    *semaphores.PATCHES,
]
"""In place for as long as the environment is entered. A seam may add its own."""


@cache
def _prepare() -> list[Redirection | Override]:
    """The part of the set-up that waits for the first run. Returns the changes to built-ins."""
    if find_spec("anyio"):
        from sagaharness.simulation import under_anyio

        PATCHES.extend(under_anyio.PATCHES)
    builtins = clocks.BUILTINS | randomness.BUILTINS
    return [*locks.OVERRIDES, *(Redirection(real, in_runs(virtual, twin(real))) for real, virtual in builtins.items())]


def _stop_run(error: BaseException) -> None:
    """Raise it from the harness's own method. In a run that is being unwound, return, so that it waits."""
    scheduler = active.scheduler
    if scheduler is None or scheduler.thread != real_ident():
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
        self._patchwork = Patchwork(PATCHES)
        self._ctrl_c = CtrlC(_stop_run)
        self._watchdog = Watchdog(lambda: self._owner, self._ctrl_c)

    @uninterrupted
    def __enter__(self) -> None:
        if self._owner == real_ident():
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

    def _begin(self, *, wait: bool) -> bool:
        began = False
        self._ctrl_c.guard()
        try:
            while not self.lock.acquire(timeout=0.05 if wait else 0):
                if not wait:
                    return False
                self._ctrl_c.deliver()
            self._owner, self._depth = real_ident(), 1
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
        if self._owner == real_ident():
            self._owner = 0
            self.lock.release()
        self._ctrl_c.stand_down()

    def _install(self) -> None:
        builtins = _prepare()
        self._watchdog.start()
        self.wall_clock.start()
        self._outer_loop, self._hooks = running_loop.leave(), sys.get_asyncgen_hooks()
        loop_policy.policy.real = vars(asyncio.events)["_event_loop_policy"]
        if self._patchwork.size != len(PATCHES):
            self._patchwork = Patchwork(PATCHES)
        self._patchwork.put_on()
        for builtin in builtins:
            builtin.turn(True)

    def _uninstall(self) -> None:
        for builtin in _prepare():
            builtin.turn(False)
        self._patchwork.take_off()
        sys.set_asyncgen_hooks(*self._hooks)
        running_loop.rejoin(self._outer_loop)
        self.wall_clock.stop()


environment = Environment()
