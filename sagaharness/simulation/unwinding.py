"""End what is left of a run, in silence. Nothing that the dead code tries has any effect."""

import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from traceback import clear_frames

from greenlet import error as WrongThread

from sagaharness.simulation import running_loop
from sagaharness.simulation.eviction import LAST_WORDS, Killed, evict
from sagaharness.simulation.loop import Task, VirtualLoop
from sagaharness.simulation.patches import Patch, in_runs
from sagaharness.simulation.process import Process
from sagaharness.simulation.scheduler import Scheduler


def unwind(world: Process, processes: Sequence[Process]) -> None:
    scheduler, tracer = world.scheduler, sys.gettrace()
    failure, hook, sys.unraisablehook = scheduler.failure, sys.unraisablehook, lambda _: None

    def start_afresh(process: Process | None) -> None:
        scheduler.process, scheduler.failure, scheduler.last_words = process, None, 0
        scheduler.next_serial()  # The watchdog takes this for progress.
        if sys.gettrace() is not tracer:
            sys.settrace(tracer)

    try:
        with warnings.catch_warnings(action="ignore"):
            for fiber, owner in list(scheduler.parked.items()):
                start_afresh(owner)
                # A fiber belongs to its thread, so one that another thread left can only stay parked.
                with suppress(WrongThread):
                    fiber.throw(Killed)
            for loop in [loop for process in processes for loop in process.loops]:
                for task in list(loop.tasks):
                    start_afresh(None)
                    scheduler.perform(world, _end, (task, loop))
                if under_anyio := sys.modules.get("sagaharness.simulation.under_anyio"):
                    under_anyio.forget(loop)
                loop.forget_work()
            for process in reversed(processes):
                process.reset_globals()
            scheduler.ready.clear()
            scheduler.timers.clear()
    finally:
        start_afresh(None)
        scheduler.failure, sys.unraisablehook = failure, hook


def _end(task: Task, loop: VirtualLoop) -> None:
    if task.done():
        return
    running_loop.rejoin((loop, task))
    try:
        for attempt in count():
            if attempt == LAST_WORDS:
                evict()
            task.get_coro().throw(Killed)  # type: ignore[union-attr, unused-ignore]
    except BaseException as end:
        # A coroutine that it never got to await warns as it is freed, so that must happen now.
        clear_frames(end.__traceback__)
    finally:
        running_loop.leave()
        loop.scheduler.ready.clear()


def _log_unless_dead(scheduler: Scheduler, logger: logging.Logger, record: logging.LogRecord) -> None:
    if not scheduler.closed:
        _real_handle(logger, record)


_real_handle = logging.Logger.handle
PATCHES: list[Patch] = [(logging.Logger, "handle", in_runs(_log_unless_dead, _real_handle))]
