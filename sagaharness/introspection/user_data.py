"""The user's own data that a saga's code can reach outside its run: globals, closures and class attributes."""

import asyncio
import queue
import sys
import threading
from collections import ChainMap, OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cache, partial
from itertools import chain
from operator import is_
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from sagaharness.introspection.library_data import LibraryData, contents_of, is_librarys, is_sealed
from sagaharness.introspection.names import closure_of, names_in
from sagaharness.kernel.source import is_users, owner_of
from sagaharness.model.values import ATOMS

MISSING = object()
CACHED = type(cache(print))
BASES = (OrderedDict, dict, list, set, deque)


class Checkpoint:
    """Notes all of it that can be reached from `roots`, and puts it back in place. Libraries are left alone."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._restorers: dict[Hashable, partial[bool]] = {}
        """By the id of what each puts back, with the name for a global. Each says whether it had changed."""
        self.empty: set[int] = set()
        """The ids of the containers that held nothing."""
        self._attributes: set[str] = set()
        """Those that the code met so far mentions. Only these are looked up in a module."""
        self._modules: list[tuple[ModuleType, set[str]]] = []
        todo, seen = list(roots), dict[int, Any]()
        self.reached = seen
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
            self.empty.update(() if held else [id(value)])
            yield from held
        elif kind is queue.SimpleQueue:
            self.empty.update([id(value)] if value.empty() else ())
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
        if self._holds_data(value):
            yield kind
            yield from () if issubclass(kind, type) else self._note_attributes(value)

    def _note_attributes(self, value: Any) -> Iterator[Any]:
        # Past any `__getattr__`, so that a lazy proxy is not made to find what it stands for.
        base: Any = threading.local if issubclass(type(value), threading.local) else object
        with suppress(AttributeError, TypeError):
            yield base.__getattribute__(value, "__dict__")
        if _slots_in(type(value)):
            held = slots_of(value)
            self._restorers[id(value), "__slots__"] = partial(_reset_slots, value, held)
            yield from held.values()

    def _holds_data(self, value: Any) -> bool:
        kind, machine = type(value), getattr(sys.modules.get("transitions"), "Machine", ())
        is_container = issubclass(kind, (SimpleNamespace, queue.Queue, asyncio.Queue, machine))
        return is_container or is_users(kind) or kind.__module__ == "unittest.mock"

    def _variables_of(self, function: FunctionType) -> frozenset[str]:
        return names_in(function.__code__).variables

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        if owner_of(code.co_filename) == "user":
            self._attributes |= names_in(code).attributes
            yield from filter(None, map(sys.modules.get, names_in(code).attributes))  # Imported inside it.
            yield from (function.__defaults__, function.__kwdefaults__, function.__dict__ or None)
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


class _WithLibraries(Checkpoint):
    """It also goes into the objects and closures of other libraries."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._libraries = LibraryData()
        self._sealed: dict[int, tuple[Any, object]] = {}
        super().__init__(roots)

    def _note(self, value: Any) -> Iterator[Any]:
        if is_sealed(type(value)):
            self._sealed[id(value)] = value, contents_of(value)
        elif type(value) is FunctionType and is_librarys(value.__globals__.get("__name__")):
            yield from value.__closure__ or ()
        yield from super()._note(value)

    def _holds_data(self, value: Any) -> bool:
        return super()._holds_data(value) or self._libraries.includes(value)


class _Elsewhere(_WithLibraries):
    """A library's object may lead on to any code, such as the saga's own, and that does not make it a fake's."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._own = Checkpoint(roots)
        super().__init__(self._own.reached.values())

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        return super()._note_function(function) if id(function) in self._own.reached else iter(())


class ProcessMemory(_WithLibraries):
    """The part that a crash takes: what the saga's code can read, less what lives `elsewhere` or is `patched`."""

    def __init__(self, code: Iterable[Any], elsewhere: Iterable[Any], patched: Iterable[tuple[Any, str]]) -> None:
        super().__init__(code)
        others = _Elsewhere(elsewhere)
        spared = {*others._restorers, *others._sealed}
        for owner, name in patched:
            members = id(getattr(owner, "__dict__", owner))
            spared |= {id(owner), members, (members, name)}
        self._restorers = {key: restore for key, restore in self._restorers.items() if key not in spared}
        self._sealed = {key: each for key, each in self._sealed.items() if key not in spared}

    def survivors(self) -> list[type]:
        """The classes of the containers that have changed, and cannot be put back."""
        return [type(value) for value, held in self._sealed.values() if contents_of(value) != held]

    def _note(self, value: Any) -> Iterator[Any]:
        if type(value) is CACHED:
            self._restorers[id(value)] = partial(_empty_cache, value)
        return super()._note(value)

    # A mock, or a list or dict that the saga only adds to, is how a test watches it.

    def _holds_data(self, value: Any) -> bool:
        is_gate = issubclass(type(value), asyncio.Lock | asyncio.Semaphore | threading.Semaphore)
        return is_gate or (type(value).__module__ != "unittest.mock" and super()._holds_data(value))

    def _variables_of(self, function: FunctionType) -> frozenset[str]:
        names = names_in(function.__code__)
        values = ChainMap(closure_of(function), function.__globals__)
        records = {name for name in names.only_assigned_into if _is_plain_dict(values.get(name))}
        return names.variables - names.only_appended - records


def slots_of(value: Any) -> dict[str, Any]:
    """What it holds outside a `__dict__`."""
    held = {}
    for name, slot in _slots_in(type(value)).items():
        with suppress(AttributeError):
            held[name] = slot.__get__(value)
    return held


def _slots_in(kind: type) -> dict[str, Any]:
    members = (each for owner in kind.__mro__ if "__slots__" in vars(owner) for each in vars(owner).items())
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


def _is_plain_dict(value: Any) -> bool:
    """Another `__setitem__` may act on what it holds, and so read it."""
    return isinstance(value, dict) and type(value).__setitem__ is dict.__setitem__


def _noted_again(restore: "partial[bool]") -> "partial[bool]":
    place = restore.args[0]
    if restore.func is _reset_global:
        return partial(_reset_global, place, restore.args[1], place.get(restore.args[1], MISSING))
    if restore.func is _reset_slots:
        return partial(_reset_slots, place, slots_of(place))
    if restore.func is _reset_cell:
        return partial(_reset_cell, place, place.cell_contents)
    return partial(restore.func, place, dict(vars(place)) if restore.func is _reset_class else _contents(place))


def _contents(container: Any) -> list[Any]:
    """A dict's keys and values come in turn."""
    base = _base_of(container)
    return list(chain.from_iterable(base.items(container)) if issubclass(base, dict) else base.__iter__(container))


def _base_of(container: Any) -> Any:
    """A subclass's own methods may keep books in its attributes, which are put back too."""
    kind = type(container)
    return kind if kind in BASES else next(base for base in BASES if issubclass(kind, base))


def _refill(container: Any, held: list[Any]) -> bool:
    now = _contents(container)
    if len(now) == len(held) and all(map(is_, now, held)):
        return False
    base = _base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for name, value in zip(held[::2], held[1::2], strict=True):
            base.__setitem__(container, name, value)
    else:
        (base.update if base is set else base.extend)(container, held)
    return True


def _empty_cache(function: Any) -> bool:
    function.cache_clear()
    return False  # Every process would have filled it alike.


def _reset_global(namespace: dict[str, Any], name: str, value: Any) -> bool:
    if namespace.get(name, MISSING) is value:
        return False
    namespace.pop(name) if value is MISSING else namespace.update({name: value})
    return True


def _reset_slots(value: Any, held: dict[str, Any]) -> bool:
    now, slots = slots_of(value), _slots_in(type(value))
    changed = [name for name in slots if now.get(name, MISSING) is not held.get(name, MISSING)]
    for name in changed:
        slots[name].__set__(value, held[name]) if name in held else slots[name].__delete__(value)
    return bool(changed)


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
