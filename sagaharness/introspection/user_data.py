"""The user's own data that a saga's code can reach outside its run: globals, closures and class attributes."""

import asyncio
import queue
import sys
import threading
from collections import ChainMap, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cache, partial
from itertools import chain
from operator import is_
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from sagaharness.introspection.names import closure_of, names_in
from sagaharness.kernel.source import is_users, owner_of
from sagaharness.model.values import ATOMS

MISSING = object()
CACHED = type(cache(print))


class Checkpoint:
    """Notes all of it that can be reached from `roots`, and puts it back in place. Libraries are left alone."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._restorers: dict[Hashable, partial[bool]] = {}
        """By the id of what each puts back, with the name for a global. Each says whether it had changed."""
        self._attributes: set[str] = set()
        """Those that the code met so far mentions. Only these are looked up in a module."""
        self._modules: list[tuple[ModuleType, set[str]]] = []
        todo, seen = list(roots), dict[int, Any]()
        while todo := todo or list(self._note_modules()):
            value = todo.pop()
            if (type(value) not in ATOMS or type(value) is type) and id(value) not in seen:
                seen[id(value)] = value
                todo += self._note(value)

    def restore(self) -> bool:
        """Put it all back, and say whether any had changed."""
        return sum(restore() for restore in self._restorers.values()) > 0

    def as_it_is_now(self) -> "Checkpoint":
        """The same places, with what they hold now. Nothing is searched for again."""
        later = copy(self)
        later._restorers = {key: _noted_again(restore) for key, restore in self._restorers.items()}
        return later

    def without_caches(self) -> "Checkpoint":
        """A function's cache can be emptied, but not put back."""
        kept = copy(self)
        kept._restorers = {key: restore for key, restore in self._restorers.items() if restore.func is not _empty_cache}
        return kept

    def _note(self, value: Any) -> Iterator[Any]:
        """Keep what `value` holds now, and give the values that it leads to."""
        kind = type(value)
        if issubclass(kind, list | set | deque | dict):
            held = _contents(value)
            self._restorers[id(value)] = partial(_refill, value, held)
            yield from held
        elif issubclass(kind, tuple | frozenset):
            yield from value
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is partial:
            yield from (value.func, value.args, value.keywords)
        elif kind in (staticmethod, classmethod, property):
            yield value.fget if kind is property else value.__func__
        elif kind is FunctionType:
            yield from self._note_function(value)
        elif kind is CACHED:
            yield value.__wrapped__
        elif kind is CellType:
            with suppress(ValueError):
                self._restorers[id(value)] = partial(_reset_cell, value, value.cell_contents)
                yield value.cell_contents
        elif kind is ModuleType:
            self._modules += [(value, set())] if is_users(value) else []
        elif issubclass(kind, type) and is_users(value):
            self._restorers[id(value)] = partial(_reset_class, value, dict(vars(value)))
            yield from value.__bases__
            yield from (each for name, each in vars(value).items() if name[:2] != "__" or callable(each))
        if self._holds_data(kind):
            yield from (kind, getattr(value, "__dict__", None) if not issubclass(kind, type) else None)

    def _holds_data(self, kind: type) -> bool:
        machine = getattr(sys.modules.get("transitions"), "Machine", ())
        is_container = issubclass(kind, (SimpleNamespace, queue.Queue, asyncio.Queue, machine))
        return is_container or is_users(kind) or kind.__module__ == "unittest.mock"

    def _variables_of(self, function: FunctionType) -> frozenset[str]:
        return names_in(function.__code__).variables

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        if owner_of(code.co_filename) == "user":
            self._attributes |= names_in(code).attributes
            yield from filter(None, map(sys.modules.get, names_in(code).attributes))  # Imported inside it.
            yield from (function.__defaults__, function.__kwdefaults__)
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            for name in self._variables_of(function):
                yield cells[name] if name in cells else self._note_global(function.__globals__, name)
        yield getattr(function, "__wrapped__", None)

    def _note_global(self, namespace: dict[str, Any], name: str) -> Any:
        value = namespace.get(name, MISSING)
        self._restorers[id(namespace), name] = partial(_reset_global, namespace, name, value)
        return value

    def _note_modules(self) -> Iterator[Any]:
        for module, noted in list(self._modules):
            for name in (self._attributes & vars(module).keys()) - noted:
                noted.add(name)
                yield self._note_global(vars(module), name)


class ProcessMemory(Checkpoint):
    """The part that a crash takes: what the saga's code can read, less what lives `elsewhere` or is `patched`."""

    def __init__(self, code: Iterable[Any], elsewhere: Iterable[Any], patched: Iterable[tuple[Any, str]]) -> None:
        super().__init__(code)
        spared = set(Checkpoint(elsewhere)._restorers)
        for owner, name in patched:
            members = id(getattr(owner, "__dict__", owner))
            spared |= {id(owner), members, (members, name)}
        self._restorers = {key: restore for key, restore in self._restorers.items() if key not in spared}

    def _note(self, value: Any) -> Iterator[Any]:
        if type(value) is CACHED:
            self._restorers[id(value)] = partial(_empty_cache, value)
        return super()._note(value)

    # A mock, or a list or dict that the saga only adds to, is how a test watches it.

    def _holds_data(self, kind: type) -> bool:
        is_gate = issubclass(kind, asyncio.Lock | asyncio.Semaphore | threading.Semaphore)
        return is_gate or (kind.__module__ != "unittest.mock" and super()._holds_data(kind))

    def _variables_of(self, function: FunctionType) -> frozenset[str]:
        names = names_in(function.__code__)
        values = ChainMap(closure_of(function), function.__globals__)
        records = {name for name in names.only_assigned_into if _is_plain_dict(values.get(name))}
        return names.variables - names.only_appended - records


def slots_of(value: Any) -> dict[str, Any]:
    """What it holds outside a `__dict__`."""
    held = {}
    for owner in type(value).__mro__:
        for name, member in vars(owner).items() if "__slots__" in vars(owner) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    held[name] = member.__get__(value)
    return held


def _is_plain_dict(value: Any) -> bool:
    """Another `__setitem__` may act on what it holds, and so read it."""
    return isinstance(value, dict) and type(value).__setitem__ is dict.__setitem__


def _noted_again(restore: "partial[bool]") -> "partial[bool]":
    place = restore.args[0]
    if restore.func is _reset_global:
        return partial(_reset_global, place, restore.args[1], place.get(restore.args[1], MISSING))
    if restore.func is _reset_cell:
        return partial(_reset_cell, place, place.cell_contents)
    return partial(restore.func, place, dict(vars(place)) if restore.func is _reset_class else _contents(place))


def _contents(container: Any) -> list[Any]:
    """A dict's keys and values come in turn."""
    return list(chain.from_iterable(dict.items(container)) if isinstance(container, dict) else container)


def _refill(container: Any, held: list[Any]) -> bool:
    now = _contents(container)
    if len(now) == len(held) and all(map(is_, now, held)):
        return False
    container.clear()
    if isinstance(container, dict):
        for name, value in zip(held[::2], held[1::2], strict=True):
            container[name] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(held)
    return True


def _empty_cache(function: Any) -> bool:
    function.cache_clear()
    return False  # Every process would have filled it alike.


def _reset_global(namespace: dict[str, Any], name: str, value: Any) -> bool:
    if namespace.get(name, MISSING) is value:
        return False
    namespace.pop(name) if value is MISSING else namespace.update({name: value})
    return True


def _reset_cell(cell: CellType, value: Any) -> bool:
    with suppress(ValueError):  # It has been emptied.
        if cell.cell_contents is value:
            return False
    cell.cell_contents = value
    return True


def _reset_class(cls: type, held: dict[str, Any]) -> bool:
    now = vars(cls)
    if len(now) == len(held) and all(map(is_, now.values(), held.values())):
        return False
    changed = [name for name in now.keys() | held.keys() if now.get(name, MISSING) is not held.get(name, MISSING)]
    changed = [name for name in changed if name[:2] != "__"]
    for name in changed:
        setattr(cls, name, held[name]) if name in held else delattr(cls, name)
    return bool(changed)
