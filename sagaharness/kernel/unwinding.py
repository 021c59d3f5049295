"""End what is left of a run, in silence. Nothing that the dead code tries has any effect."""

import gc
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from traceback import clear_frames

from greenlet import error as WrongThread

from sagaharness.kernel import running_loop
from sagaharness.kernel.killing import MOST_SWALLOWED, Killed, kill_at_each_line
from sagaharness.kernel.loop import Task, VirtualLoop
from sagaharness.kernel.process import Process
from sagaharness.kernel.scheduler import Scheduler

before_loop_ends: list[Callable[[VirtualLoop], None]] = []
"""For a library that keeps notes on a loop until its tasks finish, which these never will."""


def is_suspended(scheduler: Scheduler) -> bool:
    """Whether any code is left halfway, and would run its `finally` blocks if it were collected."""
    for loop in scheduler.loops:
        if loop.tasks:
            return True
    return bool(scheduler.parked)


def unwind(scheduler: Scheduler, world: Process) -> None:
    tracer, collects = sys.gettrace(), gc.isenabled()
    failure, hook, sys.unraisablehook = scheduler.failure, sys.unraisablehook, lambda _: None

    def start_afresh(process: Process | None) -> None:
        scheduler.process, scheduler.failure, scheduler.kills_swallowed = process, None, 0
        scheduler.next_serial()  # The watchdog takes this for progress.
        if sys.gettrace() is not tracer:
            sys.settrace(tracer)

    try:
        gc.disable()  # As on any fiber.
        with warnings.catch_warnings(action="ignore"):
            for fiber, owner in list(scheduler.parked.items()):
                start_afresh(owner)
                # A fiber belongs to its thread, so one that another thread left can only stay parked.
                with suppress(WrongThread):
                    fiber.throw(Killed)
            for loop in list(scheduler.loops):
                for task in list(loop.tasks):
                    start_afresh(None)
                    scheduler.perform(world, _end, (task, loop))
                for forget in before_loop_ends:
                    forget(loop)
                loop.forget_work()
            for process in reversed(scheduler.processes):
                process.kill()
            scheduler.ready.clear()
            scheduler.timers.clear()
    finally:
        start_afresh(None)
        scheduler.failure, sys.unraisablehook = failure, hook
        if collects:
            gc.enable()


def _end(task: Task, loop: VirtualLoop) -> None:
    if task.done():
        return
    running_loop.rejoin((loop, task))
    try:
        for attempt in count():
            if attempt == MOST_SWALLOWED:
                kill_at_each_line()
            task.get_coro().throw(Killed)  # type: ignore[union-attr, unused-ignore]
    except BaseException as end:
        # A coroutine that it never got to await warns as it is freed, so that must happen now.
        clear_frames(end.__traceback__)
    finally:
        running_loop.leave()
        loop.scheduler.ready.clear()
