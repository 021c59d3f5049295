"""The plain values that waiting code holds, by where it holds them. Two readings show what it did in between."""

import asyncio
import itertools
import threading
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from math import isclose
from numbers import Number
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from sagaharness.intercept.thread_identity import ThreadIdentity
from sagaharness.introspection.names import closure_of, names_in
from sagaharness.introspection.restorers import slots_of
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.source import is_users, owner_of

Place = tuple[Hashable, ...]
"""A root, and the names and keys that lead on from it."""
Reading = dict[Place, Any]
PLAIN = (str, bytes, Number, date, timedelta, Enum, type(None))
MOST_VALUES, MOST_ITEMS = 5_000, 100


def held_values(scheduler: Scheduler, objects: Iterable[Any]) -> Reading:
    """Those in the objects, and in the user's frames and timers of each process that is not remote."""
    todo: deque[tuple[Place, Any]] = deque(((position,), each) for position, each in enumerate(objects))
    alike = Counter[str]()
    for name, root in _waiting_code(scheduler):
        alike[name] += 1
        todo.append(((f"{name}#{alike[name]}",), root))
    found: Reading = {}
    seen: dict[int, Any] = {}
    while todo and len(found) + len(seen) < MOST_VALUES:
        place, value = todo.popleft()
        if issubclass(type(value), PLAIN):
            found[place] = value
        elif id(value) not in seen:
            seen[id(value)] = value
            todo.extend(((*place, name), part) for name, part in _parts(value))
    return found


def differences(*readings: Reading) -> set[Place]:
    """The places that differ between any two readings in a row."""
    return {
        place
        for one, other in itertools.pairwise(readings)
        for place in one.keys() | other.keys()
        if one.get(place, one) != other.get(place, other)
    }


def counters_in(readings: Sequence[Reading]) -> list[str]:
    """The names of the numbers that change by the same step from each reading to the next."""
    return sorted(_named(place) for place in differences(*readings) if _counts([each.get(place) for each in readings]))


def _counts(values: list[Any]) -> bool:
    numbers = [each.total_seconds() if isinstance(each, timedelta) else each for each in values]
    if not all(isinstance(each, int | float | Decimal) for each in numbers):
        return False
    first, *steps = (float(later) - float(earlier) for earlier, later in itertools.pairwise(numbers))
    return all(isclose(step, first, rel_tol=1e-4) for step in steps)


def _named(place: Place) -> str:
    root, *path = place
    name = ".".join(str(part) for part in path if type(part) is str)
    return f"`{name}`" + (f" in {root.partition('#')[0]}" if type(root) is str else "")


def _waiting_code(scheduler: Scheduler) -> Iterator[tuple[str, Any]]:
    for frame in _frames(scheduler):
        if owner_of(frame.f_code.co_filename) == "user":
            yield frame.f_code.co_qualname, frame
    for *_, timer in sorted(scheduler.timers, key=lambda entry: entry[3].delay):
        if timer.live:
            yield "timer", timer.args


def _frames(scheduler: Scheduler) -> Iterator[FrameType]:
    for fiber, process in scheduler.parked.items():
        frame = None if process.dead or process.remote else fiber.gr_frame
        while frame:
            yield frame
            frame = frame.f_back
    for loop in scheduler.loops:
        for task in () if loop.process.dead or loop.process.remote else loop.tasks:
            coroutine = task.get_coro()
            while frame := getattr(coroutine, "cr_frame", None):
                yield frame
                coroutine = coroutine.cr_await


def _parts(value: Any) -> Iterator[tuple[Hashable, Any]]:
    kind = type(value)
    if kind is FrameType:
        yield from _variables(value.f_code, {**value.f_globals, **value.f_locals}, value.f_code.co_varnames)
    elif kind is FunctionType and owner_of(value.__code__.co_filename) == "user":
        yield from _variables(value.__code__, value.__globals__ | closure_of(value))
    elif kind is MethodType:
        yield from (("self", value.__self__), ("method", value.__func__))
    elif kind is partial:
        yield from enumerate((value.func, value.args, value.keywords))
    elif kind is itertools.count:
        with suppress(ValueError):
            yield "next", float(repr(value).removeprefix("count(").rstrip(")").partition(",")[0])
    elif issubclass(kind, asyncio.Handle):
        yield from enumerate((value._callback, value._args))
    elif issubclass(kind, dict | list | tuple | deque | set | frozenset):
        yield "length", len(value)
        items = dict.values(value) if issubclass(kind, dict) else () if issubclass(kind, set | frozenset) else value
        yield from enumerate(itertools.islice(items, MOST_ITEMS))
    elif issubclass(kind, ModuleType | type):
        yield from ((name, each) for name, each in vars(value).items() if name[:2] != "__") if is_users(value) else ()
    elif kind is ThreadIdentity and isinstance(timer := value.thread, threading.Timer):
        yield from enumerate((timer.function, timer.args, timer.kwargs))
    if not issubclass(kind, type) and (kind is SimpleNamespace or is_users(kind)):
        yield from {**getattr(value, "__dict__", {}), **slots_of(value), "class": kind}.items()


def _variables(code: Any, visible: dict[str, Any], own: Iterable[str] = ()) -> Iterator[tuple[Hashable, Any]]:
    """A list that the code only appends to tells it nothing."""
    names = names_in(code)
    for name in (*own, *sorted(names.variables - names.only_appended)):
        if name in visible:
            yield name, visible[name]
