"""Deep copies of users' values. Each argument of each call needs one, and `copy.deepcopy` alone would double a run."""

import copy
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from operator import countOf
from typing import Any

from sagaharness.model.messages import fields_of
from sagaharness.model.values import ATOMS, LONG_LIST, Uncopied, is_table, only_atoms

COPY_HOOKS = ("__deepcopy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__new__")

Memo = dict[int, Any]
"""As for `copy.deepcopy`, which shares it: the copy of each value by its id."""
Copier = Callable[[Any, Memo], Any]
READ_ONLY = 0
"""In a memo, where it is no value's id."""
_tables: deque[list[Any]] = deque(maxlen=4)
"""Copies of the last few. A payload is passed on from call to call, and to compare it is quicker than to copy it."""


def copied(value: Any, *, read_only: bool = False) -> Any:
    """A deep copy, or the value itself if it cannot change or cannot be copied. `read_only` ones may share parts."""
    kind: Any = type(value)
    if kind in ATOMS or callable(value):
        return value
    try:
        return _copier(kind)(value, {READ_ONLY: read_only})
    except Exception:
        return value.copy() if kind in (list, set, dict) else value


def _copy(value: Any, memo: Memo) -> Any:
    if id(value) not in memo:
        kind: Any = type(value)
        memo[id(value)] = _copier(kind)(value, memo)
    return memo[id(value)]


@lru_cache(maxsize=1024)
def _copier(kind: Any) -> Copier:
    if kind in ATOMS or issubclass(kind, Enum | Uncopied):
        return lambda value, memo: value
    if kind is tuple or getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return _copy_frozen
    containers: dict[type, Copier] = {list: _copy_list, dict: _copy_dict, set: _copy_set}
    return containers.get(kind) or _record_copier(kind)


@lru_cache(maxsize=1024)
def _record_copier(kind: Any) -> Copier:
    if getattr(getattr(kind, "__deepcopy__", None), "__module__", None) == "pydantic.main":
        return _copy_model
    is_plain = all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in COPY_HOOKS)
    has_only_a_dict = kind.__dictoffset__ and not any(vars(base).get("__slots__") for base in kind.__mro__)
    return _copy_record if is_plain and has_only_a_dict and hasattr(kind, "__dataclass_fields__") else copy.deepcopy


def _copy_frozen(value: Any, memo: Memo) -> Any:
    kind: Any = type(value)
    for part in value if kind is tuple else (getattr(value, "__dict__", None) or fields_of(value)).values():
        if type(part) not in ATOMS and _copy(part, memo) is not part:
            return memo[id(value)] if id(value) in memo else _record_copier(kind)(value, memo)
    return value


def _copy_list(value: list[Any], memo: Memo) -> list[Any]:
    if len(value) >= LONG_LIST and type(value[0]) is dict and (table := _table_like(value)):
        if memo[READ_ONLY]:
            return table
        if countOf(map(type, value), dict) == len(value):  # A row of a subclass is equal too.
            return list(map(memo.setdefault, map(id, value), map(dict.copy, value)))
    twin = memo[id(value)] = value.copy()
    if not only_atoms(map(type, value)):
        twin[:] = [_copy(item, memo) for item in value]
    return twin


def _table_like(rows: list[Any]) -> list[Any] | None:
    with suppress(Exception):  # Another list may hold what cannot be compared, such as an array.
        return _tables[_tables.index(rows)]
    if not is_table(rows):
        return None
    _tables.appendleft(table := list(map(dict.copy, rows)))
    return table


def _copy_set(value: set[Any], memo: Memo) -> set[Any]:
    return value.copy() if only_atoms(map(type, value)) else {_copy(item, memo) for item in value}


def _copy_dict(value: dict[Any, Any], memo: Memo) -> dict[Any, Any]:
    twin = memo[id(value)] = value.copy()
    if not only_atoms(map(type, value.values())):
        _fill(twin, value, memo)
    return twin


def _copy_record(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = object.__new__(type(value))
    _fill(twin.__dict__, value.__dict__, memo)
    return twin


def _copy_model(value: Any, memo: Memo) -> Any:
    if value.__pydantic_extra__ or getattr(value, "__pydantic_private__", None):
        return copy.deepcopy(value, memo)
    twin = memo[id(value)] = value.__copy__()
    _fill(twin.__dict__, value.__dict__, memo)
    return twin


def _fill(twin: dict[Any, Any], original: dict[Any, Any], memo: Memo) -> None:
    for key, item in original.items():
        twin[key] = item if type(item) in ATOMS else _copy(item, memo)
