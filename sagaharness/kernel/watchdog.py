"""Stop code that computes or blocks for ever. A real thread looks in now and then, so a run pays nothing."""

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import os
import sys
import weakref
from collections.abc import Callable
from time import sleep  # Bound now: many tests replace `time.sleep` with something that returns at once.
from traceback import walk_stack
from types import FrameType

from sagaharness.kernel.killing import Killed, kill_at_each_line
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler, active, current
from sagaharness.kernel.source import line_in, owner_of
from sagaharness.model.errors import SetupError

SETTING = "SAGAHARNESS_WATCHDOG"
DEFAULT_LIMIT, DEAD_CODE_LIMIT, INTERVAL = 10.0, 2.0, 0.1
"""In real seconds."""
EXCUSED = ("bdb", "pdb", "pudb", "pydevd", "_pydevd", "debugpy", "importlib._bootstrap")
"""Time spent in a debugger or on an import does not count."""
NUDGE = getattr(_signal, "SIGURG", None)
"""Breaks the main thread out of a system call. Programs ignore it by default, so an idle handler changes nothing."""

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Stalled(Killed):
    """Raised into the stalled thread. It is built there before any `except` sees it, and stops the fiber first."""

    on_its_way = False

    def __init__(self) -> None:
        _Stalled.on_its_way = False
        if scheduler := current():
            kill_at_each_line() if scheduler.closed else scheduler.halt()


class Watchdog:
    _progress: object = None
    _stalled = 0.0

    def __init__(self, is_needed: Callable[[], object]) -> None:
        self._is_needed = is_needed
        self._on_duty = _thread.allocate_lock()
        self._limit = DEFAULT_LIMIT
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def start(self) -> None:
        setting = os.environ.get(SETTING) or DEFAULT_LIMIT
        try:
            self._limit = float(setting)
        except ValueError:
            raise SetupError(f"{SETTING} cannot be {setting!r}. Set it to seconds, or to 0 for no limit.") from None
        if NUDGE and not callable(_signal.getsignal(NUDGE)) and real_thread.is_main:
            _signal.signal(NUDGE, lambda *_: None)
        if self._limit > 0 and self._on_duty.acquire(blocking=False):
            _thread.start_new_thread(self._serve, ())

    def _after_fork(self) -> None:
        self._on_duty = _thread.allocate_lock()
        if self._is_needed():
            self.start()

    def _serve(self) -> None:
        while True:
            sleep(INTERVAL)
            if self._is_needed():
                self._look()
                continue
            self._on_duty.release()
            # A run that began just now found this thread still on duty, and started no other.
            if not (self._is_needed() and self._on_duty.acquire(blocking=False)):
                return

    def _look(self) -> None:
        scheduler = active.scheduler
        if scheduler is None or scheduler.process is None:
            return
        progress = weakref.ref(scheduler), scheduler.observer.progress(), scheduler.closed and scheduler.serial
        # Another thread's frames are not safe to read while the collector may run, so only a stalled one's are.
        frame = sys._current_frames().get(scheduler.thread) if progress == self._progress else None
        self._stalled = 0 if _is_excused(frame) else self._stalled + INTERVAL
        self._progress = progress
        if 0 < (min(self._limit, DEAD_CODE_LIMIT) if scheduler.closed else self._limit) <= self._stalled:
            # What a dataclass or a named tuple generates has no line to show.
            written = (each for each, _ in walk_stack(frame) if each.f_code.co_filename != "<string>")
            frame = next((each for each in written if owner_of(each.f_code.co_filename) == "user"), frame)
            line = line_in(frame) or line_in(frame, "library")
            self._intervene(scheduler, f"at {line}, {scheduler.observer.circumstances()}")

    def _intervene(self, scheduler: Scheduler, where: str) -> None:
        """Each time, a stronger measure."""
        if not (scheduler.failure or scheduler.closed):
            # Enough for fibers that hand work to each other for ever.
            scheduler.failure = SetupError(
                f"The run made no call and let no time pass for {self._limit:g} real seconds, {where}. It is in an "
                f"endless loop, or blocked on something outside the run. Fix that, or set {SETTING} to more seconds."
            )
        elif not _Stalled.on_its_way:
            _Stalled.on_its_way = True
            _raise_in_thread(scheduler.thread, _Stalled)
        elif NUDGE:
            # It is blocked in C, where the exception cannot arrive.
            _signal.pthread_kill(scheduler.thread, NUDGE)


def _is_excused(frame: FrameType | None) -> bool:
    return frame is None or any(str(f.f_globals.get("__name__")).startswith(EXCUSED) for f, _ in walk_stack(frame))
