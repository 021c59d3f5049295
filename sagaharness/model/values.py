"""Compare users' values, which may be mutable, cyclic or without an `__eq__`."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import chain
from types import BuiltinMethodType, MethodType, NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

from sagaharness.model.messages import fields_of, reader_of

ATOMS = frozenset({NoneType, bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta, type})
SCALARS = (*ATOMS, Enum)
DEEPEST = 40
LONG_LIST = 16
only_atoms = ATOMS.issuperset
only_keys = (ATOMS - {float, Decimal}).issuperset
"""Of those that equal themselves, which a NaN does not."""


def is_table(rows: Sequence[Any]) -> bool:
    """Whether it is a long list of flat dicts. A large payload mostly is, and then needs no walk in Python."""
    if len(rows) < LONG_LIST or set(map(type, rows)) != {dict}:
        return False
    return only_atoms(map(type, chain.from_iterable(map(dict.values, rows)))) and only_atoms(
        map(type, set().union(*rows))
    )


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


def alternatives(given: Any) -> list[Any]:
    """For an option that takes any one value, or a list of them."""
    return given if type(given) is list else [] if given is None else [given]


def comparable(value: Any, _walk: _Walk | None = None) -> Any:
    """A copy that `==` compares by content: scalars, built-in containers, and a namespace for each object.

    A part that cannot be read stands as the name of its class.
    """
    kind: Any = type(value)
    if kind in ATOMS:
        return value
    if kind is list or kind is set:
        if only_atoms(map(type, value)):
            return value.copy()
        if kind is list and is_table(value):
            return list(map(dict.copy, value))
    elif kind is dict and only_atoms(map(type, value.values())) and only_atoms(map(type, value)):
        return value.copy()
    walk = _walk or _Walk(strict=False)
    read = _reader(kind)
    if read is None or not walk.enter(value):
        return ...
    try:
        return read(value, walk)
    except Exception:
        if walk.strict:
            raise
        return kind.__name__
    finally:
        walk.path.popitem()


class _Walk:
    """Keeps the walk over one value finite, and linear even if its parts share parts."""

    def __init__(self, strict: bool) -> None:
        self.strict, self.spare_revisits = strict, 1000
        self.path: dict[int, bool] = {}
        """The ids of the values on the way here, and whether each had been seen before."""
        self.seen: dict[int, Any] = {}
        self.blind_spots: list[str] = []

    def enter(self, value: Any) -> bool:
        mark, path = id(value), self.path
        again = mark in self.seen
        if again and mark in path:
            return False
        if len(path) > DEEPEST:
            self.blind_spots.append(f"values nested more than {DEEPEST} deep")
            return False
        if not (again and any(path.values())):
            self.spare_revisits += 10
        elif self.spare_revisits:
            self.spare_revisits -= 1
        else:
            return False
        self.seen[mark], path[mark] = value, again
        return True


@lru_cache(maxsize=1024)
def _reader(kind: Any) -> Callable[[Any, _Walk], Any] | None:
    """What makes values of this class comparable, unless they are live parts of the run."""
    if issubclass(kind, Uncopied):
        return None
    if issubclass(kind, SCALARS) and kind.__hash__ is not None:
        return _read_scalar
    if issubclass(kind, Mapping):
        return _read_without_defaults if issubclass(kind, Counter | defaultdict) else _read_mapping
    if issubclass(kind, Set):
        return lambda items, walk: {hashable(item, walk) for item in items}
    if issubclass(kind, tuple):
        return lambda items, walk: tuple(_read_list(items, walk))
    return _read_list if issubclass(kind, list | deque | ValuesView) else _read_object


def _read_scalar(value: Any, walk: _Walk) -> Any:
    hash(value)  # A subclass may still refuse.
    return value


def _read_without_defaults(mapping: Any, walk: _Walk) -> dict[Any, Any]:
    """An entry that equals its container's default is no entry."""
    entries, factory = _read_mapping(mapping, walk), getattr(mapping, "default_factory", int)
    if not entries or factory is None or hasattr(factory, "__self__"):  # A method, such as a counter's, has no default.
        return entries
    default = comparable(factory())
    return {key: item for key, item in entries.items() if not same_state(item, default)}


def _read_mapping(mapping: Mapping[Any, Any], walk: _Walk) -> dict[Any, Any]:
    return {
        key if type(key) is str else hashable(key, walk): item if type(item) in ATOMS else comparable(item, walk)
        for key, item in mapping.items()
    }


def _read_list(items: Iterable[Any], walk: _Walk) -> list[Any]:
    return [item if type(item) in ATOMS else comparable(item, walk) for item in items]


def _read_object(value: Any, walk: _Walk) -> Any:
    if reader_of(type(value)):
        return SimpleNamespace(**_read_mapping(fields_of(value), walk))
    if callable(value) and hasattr(value, "__qualname__"):
        if isinstance(value, MethodType | BuiltinMethodType):
            walk.blind_spots.append(f"the method {value.__qualname__}")
        return value.__qualname__
    if hasattr(type(value), "tolist"):  # The text of a long array leaves out its middle.
        return comparable(value.tolist(), walk)
    fields = getattr(value, "__dict__", {}) | fields_of(value)
    if not fields:
        return repr(value).replace(_address(value), "")
    if "_sa_instance_state" in fields:  # SQLAlchemy keeps a live session behind it.
        fields = {name: item for name, item in fields.items() if name[:4] != "_sa_"}
    return SimpleNamespace(**(fields if only_atoms(map(type, fields.values())) else _read_mapping(fields, walk)))


def _address(value: Any) -> str:
    return object.__repr__(value).rpartition(" object")[2].removesuffix(">")


def state_copy(value: Any) -> tuple[Any, str | None]:
    """What a `state` function returned, made safe to keep; and a part of it in which no change would show."""
    kind = type(value)
    if kind in (dict, list, set) and only_atoms(map(type, value.values() if kind is dict else value)):
        return comparable(value), None
    if isinstance(value, Iterator):
        value = list(value)
    walk = _Walk(strict=True)
    copy = comparable(value, walk)
    if type(copy) is str and not isinstance(value, str) and (callable(value) or _address(value) in repr(value)):
        walk.blind_spots.append("a function" if callable(value) else f"a {kind.__name__}, which has no fields")
    return copy, next(iter(walk.blind_spots), None)


def hashable(value: Any, _walk: _Walk | None = None) -> Hashable:
    """A key that is equal for values with equal content."""
    kind = type(value)
    atom: Hashable = value
    if kind in ATOMS and value == value:
        return atom
    if kind is dict and only_keys(map(type, value.values())) and only_keys(map(type, value)):
        return frozenset(value.items())
    return _frozen(comparable(value, _walk))


def _frozen(value: Any) -> Hashable:
    kind = type(value)
    if kind is SimpleNamespace or kind is dict:
        fields = value if kind is dict else vars(value)
        return frozenset([(key, item if type(item) in (str, int) else _frozen(item)) for key, item in fields.items()])
    if kind is list or kind is tuple:
        return tuple(map(_frozen, value))
    if kind is set:
        return frozenset(value)
    # Containers compare by identity first, so one NaN stands for all.
    scalar: Hashable = math.nan if isinstance(value, (float, Decimal)) and value != value else value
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
