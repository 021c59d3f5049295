"""What makes a fiber look like a thread of its own: its identity and its thread-local data."""

import gc
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import chain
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
        self._locals: dict[int, threading.local] = {}
        """By id, since a subclass may have no hash."""
        self._sides: list[tuple[dict[str, Any], dict[str, Any]]] = []
        """Of each of those: the data that it shows, and the data that is put away."""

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
        for shown, put_away in self._sides:
            if shown or put_away:
                _exchange(shown, put_away)

    @uninterrupted
    def separate_locals(self, work: object) -> None:
        """Give this thread its own side of each `threading.local` that the work or a module holds."""
        for local in *_locals_among(_within_reach(work)), *_in_modules(len(sys.modules)):
            if id(local) not in self._locals:
                self._locals[id(local)] = local
                shown, put_away = vars(local), dict[str, Any]()
                self._sides.append((shown, put_away))
                _exchange(shown, put_away)
                try:
                    type(local).__init__(local)
                except TypeError:  # It was given arguments, which cannot be had again.
                    shown.update(put_away)


def _exchange(one: dict[str, Any], other: dict[str, Any]) -> None:
    kept = one.copy()
    one.clear()
    one.update(other)
    other.clear()
    other.update(kept)


@lru_cache(maxsize=1)
def _in_modules(module_count: int) -> list[Any]:
    """Those of the user's modules, and of the libraries that these import."""
    modules = {name: each for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    values = [value for module in filter(is_users, modules.values()) for value in list(vars(module).values())]
    packages = {_origin(value).partition(".")[0] for value in values}
    libraries = [module for name, module in modules.items() if name.partition(".")[0] in packages]
    found = _locals_among(values, depth=2) + [local for module in libraries for local in _in_library(module)]
    return list({id(local): local for local in found}.values())


@cache
def _in_library(module: ModuleType) -> list[Any]:
    is_library = owner_of(vars(module).get("__file__") or "<frozen>") == "library"
    return _locals_among(list(vars(module).values()), depth=1) if is_library else []


def _origin(value: Any) -> str:
    kind = type(value)
    if kind is ModuleType:
        return str(vars(value).get("__name__"))
    return str((value if kind is FunctionType or issubclass(kind, type) else kind).__module__)


def _locals_among(values: list[Any], depth: int = 0) -> list[Any]:
    """And in their attributes, read past any `__getattr__`, so that a lazy proxy stays lazy."""
    found = [each for each in values if issubclass(type(each), threading.local) and each is not real_thread]
    attributes: list[Any] = []
    for value in {id(each): each for each in values if type(each) is not ModuleType}.values() if depth else ():
        with suppress(AttributeError, TypeError):
            attributes += list(object.__getattribute__(value, "__dict__").values())
    return found + _locals_among(attributes, depth - 1) if attributes else found


def _within_reach(work: object) -> list[Any]:
    if isinstance(work, partial):
        return [value for part in (work.func, *work.args) for value in _within_reach(part)]
    if type(work) is MethodType:
        return [*getattr(work.__self__, "__dict__", {}).values(), *_within_reach(work.__func__)]
    if type(work) is not FunctionType:
        return [work]
    held = gc.get_referents(*work.__closure__ or ())
    attributes = (getattr(value, "__dict__", {}).values() for value in held if is_users(type(value)))
    return [*work.__globals__.values(), *held, *chain.from_iterable(attributes)]


registry.add(
    "Code that keeps something for each thread must be able to tell simulated threads apart.",
    redirect(threading.get_ident, lambda scheduler: (running_thread(scheduler) or real_thread).ident),
)
