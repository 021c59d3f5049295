"""Copy and compare users' values, which may be mutable, cyclic or without an `__eq__`."""

from __future__ import annotations

import copy
import math
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

from sagaharness.model.messages import fields_of

ATOMS = frozenset({NoneType, bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta, type})
SCALARS = (*ATOMS, Enum)
DEEPEST = 40
only_atoms = ATOMS.issuperset


class Uncopied:
    """A live part of the run, such as a participant. Copies of the saga's state share it."""

    __slots__ = ()

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


def one_or_many(given: Any) -> tuple[Any, ...]:
    """For an option that takes a list, or one name, class or function alone."""
    return (given,) if isinstance(given, str) or callable(given) or not isinstance(given, Iterable) else tuple(given)


def copied(value: Any) -> Any:
    """A deep copy, or the value itself if it cannot change or cannot be copied."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is list or kind is set:
        if only_atoms(map(type, value)):
            return value.copy()
    elif kind is dict and only_atoms(map(type, value.values())):
        return value.copy()
    try:
        if kind in (list, set, dict):
            return _copied_container(value) if len(value) < 8 else copy.deepcopy(value)
        return value if callable(value) or _is_constant(value) else copy.deepcopy(value)
    except Exception:
        return value.copy() if kind in (list, set, dict) else value


def _copied_container(value: Any) -> Any:
    if all(map(_is_constant, value.values() if type(value) is dict else value)):
        return value.copy()
    return copy.deepcopy(value)


def _is_constant(value: Any) -> bool:
    kind: Any = type(value)
    if kind is not tuple and not _is_frozen(kind):
        return kind in ATOMS or issubclass(kind, (Enum, Uncopied))
    parts = value if kind is tuple else (getattr(value, "__dict__", None) or fields_of(value)).values()
    for part in parts:  # noqa: SIM110  # `all` takes twice as long, and each argument of each call comes here.
        if type(part) not in ATOMS and not _is_constant(part):
            return False
    return True


@lru_cache(maxsize=1024)
def _is_frozen(kind: type) -> bool:
    return getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def comparable(value: Any, _walk: _Walk | None = None, *, strict: bool = False) -> Any:
    """A copy that `==` compares by content: scalars, built-in containers, and a namespace for each object.

    A part that cannot be read stands as the name of its class, or with `strict` raises.
    """
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is list or kind is set:
        if only_atoms(map(type, value)):
            return value.copy()
    elif kind is dict and only_atoms(map(type, value.values())) and only_atoms(map(type, value)):
        return value.copy()
    walk = _walk or _Walk(strict)
    if issubclass(kind, Uncopied) or not walk.enter(value):
        return ...
    try:
        return _content(value, walk)
    except Exception:
        if walk.strict:
            raise
        return kind.__name__
    finally:
        walk.path.popitem()


class _Walk:
    """Keeps the walk over one value finite, and linear even if its parts share parts."""

    spare_revisits = 1000

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.path: dict[int, bool] = {}
        """The ids of the values on the way here, and whether each had been seen before."""
        self.seen: dict[int, Any] = {}

    def enter(self, value: Any) -> bool:
        if id(value) in self.path or len(self.path) > DEEPEST:
            return False
        again = id(value) in self.seen
        if not (again and any(self.path.values())):
            self.spare_revisits += 10
        elif self.spare_revisits:
            self.spare_revisits -= 1
        else:
            return False
        self.seen[id(value)], self.path[id(value)] = value, again
        return True


def _content(value: Any, walk: _Walk) -> Any:
    kind = type(value)
    if issubclass(kind, SCALARS) and kind.__hash__ is not None:
        hash(value)  # A subclass may still refuse.
        return value
    if isinstance(value, Mapping):
        pairs = (pair for pair in value.items() if kind is not Counter or pair[1])
        return {hashable(key, walk): comparable(item, walk) for key, item in pairs}
    if isinstance(value, Set):
        return {hashable(item, walk) for item in value}
    if isinstance(value, list | tuple | deque | ValuesView):
        return (tuple if isinstance(value, tuple) else list)(comparable(item, walk) for item in value)
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__
    fields = getattr(value, "__dict__", {}) | fields_of(value)
    if not fields:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    # SQLAlchemy keeps a live session behind `_sa_instance_state`.
    return SimpleNamespace(**{name: comparable(item, walk) for name, item in fields.items() if name[:4] != "_sa_"})


def state_copy(value: Any) -> Any:
    """What a `state` function returned, made safe to keep."""
    if type(value) is not list and isinstance(value, Iterator):
        value = list(value)
    return comparable(value, strict=True)


def hashable(value: Any, _walk: _Walk | None = None) -> Hashable:
    """A key that is equal for values with equal content."""
    atom: Hashable = value
    return atom if type(value) in ATOMS and value == value else _frozen(comparable(value, _walk))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, set):
        return frozenset(value)
    # Containers compare by identity first, so one NaN stands for all.
    scalar: Hashable = math.nan if isinstance(value, float | Decimal) and value != value else value
    return scalar


def same_state(one: Any, other: Any) -> bool:
    """Equality of two `comparable` values, forgiving the rounding that adding and taking back a float leaves."""
    if one == other:
        return True
    match one, other:
        case (float(), float() | int()) | (int(), float()):
            return math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-9) or (one != one and other != other)
        case SimpleNamespace(), SimpleNamespace():
            return same_state(vars(one), vars(other))
        case dict(), dict():
            return one.keys() == other.keys() and all(same_state(one[key], other[key]) for key in one)
        case list() | tuple(), list() | tuple():
            return len(one) == len(other) and all(map(same_state, one, other))
    return False
