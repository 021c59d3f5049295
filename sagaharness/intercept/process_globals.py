"""What a real process keeps to itself and takes with it: its semaphores, its signal handlers, its voice."""

import asyncio
import logging
import os
import signal
import threading
from asyncio import mixins
from collections.abc import Callable
from functools import partial
from typing import Any

from sagaharness.intercept.assumptions import assumed
from sagaharness.intercept.network import at_line
from sagaharness.intercept.registry import Patch, redirect, registry, replace
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.model.errors import SetupError


def _acquire(real: Callable[..., Any], counter: str, scheduler: Scheduler, gate: Any, *args: Any, **kwargs: Any) -> Any:
    process, used_by_world = scheduler.running, scheduler.locals.setdefault(_acquire, set())
    if process.remote:
        used_by_world.add(gate)
    elif gate not in process.locals:
        process.locals[gate] = True
        process.resets.append(partial(_reset, gate, counter, getattr(gate, counter), used_by_world))
    return real(gate, *args, **kwargs)


def _reset(gate: Any, counter: str, value: int, used_by_world: set[Any]) -> None:
    if gate not in used_by_world:
        setattr(gate, counter, value)
        if waiters := getattr(gate, "_cond", gate)._waiters:
            waiters.clear()


def _watched(kind: type, method: str, counter: str) -> Patch:
    return replace(kind, method, partial(_acquire, getattr(kind, method), counter))


def _log_unless_dead(scheduler: Scheduler, logger: logging.Logger, record: logging.LogRecord) -> None:
    if not scheduler.closed:
        _real_handle(logger, record)


def _set_handler(scheduler: Scheduler, *_: object) -> signal.Handlers:
    assumed(scheduler).add("no signal, though the saga sets a handler")
    return signal.SIG_DFL


def _alarm(scheduler: Scheduler, seconds: float) -> int:
    if seconds:
        scheduler.abort(
            SetupError(
                f"The run sets an alarm{at_line()}, but no signal reaches a simulated process, so that timeout would "
                "never run out. Use the client's own timeout, asyncio.timeout, or a future's result(timeout=)."
            )
        )
    return 0


def _interval_timer(scheduler: Scheduler, which: int, seconds: float, interval: float = 0) -> tuple[float, float]:
    return _alarm(scheduler, seconds), 0


_real_handle = logging.Logger.handle
registry.add(
    "A semaphore or an asyncio lock in a global is as good as new after a crash, and in the next run.",
    _watched(asyncio.Lock, "acquire", "_locked"),
    _watched(asyncio.Semaphore, "acquire", "_value"),
    _watched(threading.Semaphore, "acquire", "_value"),
    _watched(threading.Semaphore, "__enter__", "_value"),
    # Each run has new loops, so nothing may stay bound to the first that waited on it.
    replace(vars(mixins)["_LoopBoundMixin"], "_get_loop", lambda *_: asyncio.get_running_loop()),
)
registry.add(
    "No signal reaches a simulated process.",
    replace(signal, "signal", _set_handler),
    *([redirect(signal.alarm, _alarm), redirect(signal.setitimer, _interval_timer)] if os.name == "posix" else []),
)
registry.add("Dead code logs nothing as it is unwound.", replace(logging.Logger, "handle", _log_unless_dead))
