"""What makes a fiber look like a thread of its own: its identity and its thread-local data."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, Self

from sagaharness.intercept.registry import redirect, registry
from sagaharness.kernel.ctrl_c import uninterrupted
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.source import is_users

FIRST_IDENT = 2**40
RUNNING_THREADS: dict[int, threading.Thread] = vars(threading)["_active"]


class Threads:
    """Knows which simulated thread of a run is running. None is the main one."""

    running: "ThreadIdentity | None" = None

    def __init__(self, scheduler: Scheduler) -> None:
        scheduler.fiber_states.append(self)

    @uninterrupted
    def put_away(self) -> "ThreadIdentity | None":
        if identity := self.running:
            identity.swap()
        return identity

    def take_back(self, identity: "ThreadIdentity | None") -> None:
        if identity:
            identity.swap()


def running_thread(scheduler: Scheduler) -> "ThreadIdentity | None":
    threads: Threads | None = scheduler.locals.get(Threads)
    return threads.running if threads else None


class ThreadIdentity:
    """A context in which the fiber is `thread`."""

    def __init__(self, scheduler: Scheduler, thread: Any) -> None:
        self.threads, self.thread = scheduler.local(Threads), thread
        self.ident = thread._ident = FIRST_IDENT + scheduler.next_serial()
        self._put_away: dict[threading.local, dict[str, Any]] = {}

    @uninterrupted
    def __enter__(self) -> Self:
        self.swap()
        return self

    @uninterrupted
    def __exit__(self, *_: object) -> None:
        self.swap()

    @uninterrupted
    def swap(self) -> None:
        """Change places with the main thread."""
        entering = self.threads.running is not self
        self.threads.running = self if entering else None
        if entering:
            RUNNING_THREADS[self.ident] = self.thread
        else:
            del RUNNING_THREADS[self.ident]
        for local in self._put_away:
            self._swap_local(local)

    @uninterrupted
    def separate_locals(self, work: object) -> None:
        """Give this thread its own side of each `threading.local` that the work or a module of the user's holds."""
        for local in *_within_reach(work), *_in_users_modules(len(sys.modules)):
            if _is_local(local) and local not in self._put_away:
                self._put_away[local] = {}
                self._swap_local(local)
                with suppress(TypeError):  # It was given arguments, which cannot be had again.
                    type(local).__init__(local)

    def _swap_local(self, local: threading.local) -> None:
        data = vars(local)
        theirs, self._put_away[local] = self._put_away[local], data.copy()
        data.clear()
        data.update(theirs)


def _is_local(value: object) -> bool:
    kind = type(value)
    return kind is threading.local or (issubclass(kind, threading.local) and is_users(kind))


@lru_cache(maxsize=1)
def _in_users_modules(module_count: int) -> list[Any]:
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType and is_users(each)]
    values = [value for module in modules for value in list(vars(module).values())]
    owners = (value for value in values if is_users(value if type(value) is type else type(value)))
    values += [value for owner in owners for value in getattr(owner, "__dict__", {}).values()]
    return list(filter(_is_local, values))


def _within_reach(work: object) -> Iterator[Any]:
    yield work
    if isinstance(work, partial):
        for part in work.func, *work.args:
            yield from _within_reach(part)
    elif type(work) is MethodType:
        yield from getattr(work.__self__, "__dict__", {}).values()
        yield from _within_reach(work.__func__)
    elif type(work) is FunctionType:
        yield from work.__globals__.values()
        for cell in work.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                yield (value := cell.cell_contents)
                yield from getattr(value, "__dict__", {}).values() if is_users(type(value)) else ()


registry.add(
    "Code that keeps something for each thread must be able to tell simulated threads apart.",
    redirect(threading.get_ident, lambda scheduler: (running_thread(scheduler) or real_thread).ident),
)
