"""What makes a fiber look like a thread of its own: its identity and its thread-local data."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, Self

from sagaharness.intercept.registry import redirect, registry
from sagaharness.kernel.ctrl_c import uninterrupted
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.source import is_users, owner_of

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
        self._put_away: dict[int, tuple[threading.local, dict[str, Any]]] = {}
        """By id, since a subclass may have no hash: each local, and the side of it that is not in use."""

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
        for local, _ in self._put_away.values():
            self._swap_local(local)

    @uninterrupted
    def separate_locals(self, work: object) -> None:
        """Give this thread its own side of each `threading.local` that the work or a module holds."""
        for local in *_within_reach(work), *_in_modules(len(sys.modules)):
            if _is_local(local) and id(local) not in self._put_away:
                self._put_away[id(local)] = local, {}
                self._swap_local(local)
                try:
                    type(local).__init__(local)
                except TypeError:  # It was given arguments, which cannot be had again.
                    vars(local).update(self._put_away[id(local)][1])

    def _swap_local(self, local: threading.local) -> None:
        data = vars(local)
        theirs = self._put_away[id(local)][1]
        self._put_away[id(local)] = local, data.copy()
        data.clear()
        data.update(theirs)


def _is_local(value: object) -> bool:
    return issubclass(type(value), threading.local) and value is not real_thread


@lru_cache(maxsize=1)
def _in_modules(module_count: int) -> list[Any]:
    """Those of the user's modules, and of the libraries that these import."""
    modules = {name: each for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    values = [value for module in filter(is_users, modules.values()) for value in list(vars(module).values())]
    packages = {_origin(value).partition(".")[0] for value in values}
    libraries = [module for name, module in modules.items() if name.partition(".")[0] in packages]
    return _locals_among(values, depth=2) + [local for module in libraries for local in _in_library(module)]


@cache
def _in_library(module: ModuleType) -> list[Any]:
    is_library = owner_of(vars(module).get("__file__") or "<frozen>") == "library"
    return _locals_among(list(vars(module).values()), depth=1) if is_library else []


def _origin(value: Any) -> str:
    kind = type(value)
    if kind is ModuleType:
        return str(vars(value).get("__name__"))
    return str((value if kind is FunctionType or issubclass(kind, type) else kind).__module__)


def _locals_among(values: list[Any], depth: int) -> list[Any]:
    """And in their attributes, read past any `__getattr__`, so that a lazy proxy stays lazy."""
    found, attributes = list(filter(_is_local, values)), list[Any]()
    for value in {id(each): each for each in values if type(each) is not ModuleType}.values() if depth else ():
        with suppress(AttributeError, TypeError):
            attributes += list(object.__getattribute__(value, "__dict__").values())
    return found + _locals_among(attributes, depth - 1) if attributes else found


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
        for value in gc.get_referents(*work.__closure__ or ()):
            yield value
            yield from getattr(value, "__dict__", {}).values() if is_users(type(value)) else ()


registry.add(
    "Code that keeps something for each thread must be able to tell simulated threads apart.",
    redirect(threading.get_ident, lambda scheduler: (running_thread(scheduler) or real_thread).ident),
)
