"""The user's own data that a saga's code can reach outside its run: globals, closures and class attributes."""

import asyncio
import os
import queue
import sys
import threading
from collections import ChainMap, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakSet

from sagaharness.intercept.registry import registry
from sagaharness.introspection.dotted_names import dotted_names, members_of
from sagaharness.introspection.library_data import (
    CACHED,
    LibraryData,
    contents_of,
    is_left_alone,
    is_librarys,
    is_sealed,
    module_of,
)
from sagaharness.introspection.names import closure_of, names_in
from sagaharness.introspection.restorers import (
    MISSING,
    contents,
    empty_cache,
    noted_again,
    queued_in,
    refill,
    reset_attribute,
    reset_cell,
    reset_environment,
    reset_global,
    reset_members,
    reset_queue,
    reset_slots,
    slots_in,
    slots_of,
)
from sagaharness.kernel.scheduler import current
from sagaharness.kernel.source import is_users, owner_of
from sagaharness.model.values import ATOMS

EVENTS = (asyncio.Event, threading.Event)
GATES = (*EVENTS, asyncio.Lock, asyncio.Semaphore, threading.Semaphore)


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
        self.reached: dict[int, Any] = {}
        self._walk(roots)

    def _walk(self, roots: Iterable[Any]) -> None:
        todo, seen = list(roots), self.reached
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
        later._restorers = {key: noted_again(restore) for key, restore in self._restorers.items()}
        return later

    @staticmethod
    def in_common(checkpoints: Iterable["Checkpoint"]) -> "Checkpoint":
        """The places that several of them have noted."""
        common, noted = Checkpoint(()), set[Hashable]()
        for checkpoint in checkpoints:
            common._restorers |= {key: restore for key, restore in checkpoint._restorers.items() if key in noted}
            noted.update(checkpoint._restorers)
        return common

    def without_caches(self) -> "Checkpoint":
        """A function's cache can be emptied, but not put back."""
        kept = copy(self)
        kept._restorers = {key: restore for key, restore in self._restorers.items() if restore.func is not empty_cache}
        return kept

    def _note(self, value: Any) -> Iterator[Any]:
        """Keep what `value` holds now, and give the values that it leads to."""
        kind = type(value)
        if issubclass(kind, list | set | deque | dict):
            held = contents(value)
            self._restorers[id(value)] = partial(refill, value, held)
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
                self._restorers[id(value)] = partial(reset_cell, value, value.cell_contents)
                yield value.cell_contents
        elif kind is ModuleType:
            self._modules += [(value, set())] if is_users(value) else []
        elif issubclass(kind, type) and is_users(value):
            self._restorers[id(value)] = partial(reset_members, value, dict(vars(value)))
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
        if slots_in(type(value)):
            held = slots_of(value)
            self._restorers[id(value), "__slots__"] = partial(reset_slots, value, held)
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
        self._restorers[id(namespace), name] = partial(reset_global, namespace, name, value)
        return value

    def _note_modules(self) -> Iterator[Any]:
        for module, noted in list(self._modules):
            for name in (self._attributes & vars(module).keys()) - noted:
                noted.add(name)
                yield self._note_global(vars(module), name)


class _WithLibraries(Checkpoint):
    """It also goes into the objects and closures of other libraries."""

    _notes_reads = False

    def __init__(self, roots: Iterable[Any]) -> None:
        self._libraries = LibraryData()
        self._sealed: dict[int, tuple[Any, object]] = {}
        super().__init__(roots)

    def _note(self, value: Any) -> Iterator[Any]:
        if is_sealed(type(value)):
            self._sealed[id(value)] = value, contents_of(value)
        elif type(value) is FunctionType and is_librarys(value.__globals__.get("__name__")):
            yield from value.__closure__ or ()
        elif type(value) is ContextVar:
            with suppress(LookupError):
                yield value.get()  # Each process is given the variable afresh, but with this very value.
        elif value is os.environ:
            self._restorers[id(value)] = partial(reset_environment, value, dict(vars(value)["_data"]))
        yield from super()._note(value)

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        yield from super()._note_function(function)
        if owner_of(function.__code__.co_filename) == "user":
            visible = ChainMap(closure_of(function), function.__globals__, sys.modules)
            for (variable, *path), is_assigned in dotted_names(function.__code__):
                yield from self._note_path(visible.get(variable), path, is_assigned)

    def _note_path(self, value: Any, path: list[str], is_assigned: bool) -> Iterator[Any]:
        """What the code finds in a library by a dotted name is as much its own as what it imports from there."""
        for position, name in enumerate(path, 1):
            if (members := members_of(value)) is None:
                return
            held, is_code = members.get(name, MISSING), issubclass(type(value), ModuleType | type)
            is_noted = is_users(value) if is_code else self._holds_data(value)
            if position == len(path) and (is_assigned or self._notes_reads) and not is_noted:
                self._restorers[id(value), name] = partial(reset_attribute, value, name, held)
            if is_code:
                yield held
            value = held

    def _holds_data(self, value: Any) -> bool:
        return super()._holds_data(value) or self._libraries.includes(value)


class _Elsewhere(_WithLibraries):
    """A library's object may lead on to any code, such as the saga's own, and that does not make it a fake's."""

    _notes_reads = True

    def __init__(self, roots: Iterable[Any]) -> None:
        self._own = Checkpoint(roots)
        super().__init__(self._own.reached.values())

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        return super()._note_function(function) if id(function) in self._own.reached else iter(())


class ProcessMemory(_WithLibraries):
    """The part that a crash takes: what the saga's code can read, less what lives `elsewhere` or is `patched`."""

    _changed: set[Hashable] | None = None

    def __init__(self, code: Iterable[Any], elsewhere: Iterable[Any], patched: Iterable[tuple[Any, str]]) -> None:
        super().__init__(code)
        others = _Elsewhere(elsewhere)
        spared = {*others._restorers, *others._sealed}
        self.is_shared = not self.empty.isdisjoint(spared)
        """Whether it leaves out a container that is empty at rest, as an undo log is."""
        spared |= {id(each) for each in others.reached.values() if type(each) is queue.SimpleQueue}
        spared |= {id(vars(each)) for each in others.reached.values() if issubclass(type(each), EVENTS)}
        for owner, name in patched:
            members = id(getattr(owner, "__dict__", owner))
            spared |= {id(owner), members, (members, name), (id(owner), name)}
        self._restorers = {key: restore for key, restore in self._restorers.items() if key not in spared}
        self._sealed = {key: each for key, each in self._sealed.items() if key not in spared}
        scheduler = current()
        is_search = scheduler is not None and not scheduler.tracing
        self.libraries = LibraryMemory(self, others, spared) if is_search else None
        """Only a search probes it."""

    def with_libraries(self, places: Collection[Hashable], changed: set[Hashable]) -> "ProcessMemory":
        """For a probe, in which a crash takes those places too. Each that it finds changed is added to `changed`."""
        assert self.libraries is not None
        wider = copy(self)
        wider._restorers = self._restorers | {key: self.libraries._restorers[key] for key in places}
        wider._changed = changed
        return wider

    def restore(self) -> bool:
        if self._changed is None:
            return super().restore()
        self._changed.update(changed := [key for key, restore in self._restorers.items() if restore()])
        return bool(changed)

    def survivors(self) -> list[type]:
        """The classes of the containers that have changed, and cannot be put back."""
        return [type(value) for value, held in self._sealed.values() if contents_of(value) != held]

    def _note(self, value: Any) -> Iterator[Any]:
        if type(value) is CACHED:
            self._restorers[id(value)] = partial(empty_cache, value)
        elif type(value) is queue.SimpleQueue:
            self._restorers[id(value)] = partial(reset_queue, value, queued_in(value))
        return super()._note(value)

    # A mock, or a list or dict that the saga only adds to, is how a test watches it.

    def _holds_data(self, value: Any) -> bool:
        is_gate = issubclass(type(value), GATES)
        return is_gate or (type(value).__module__ != "unittest.mock" and super()._holds_data(value))

    def _variables_of(self, function: FunctionType) -> frozenset[str]:
        names = names_in(function.__code__)
        values = ChainMap(closure_of(function), function.__globals__)
        records = {name for name in names.only_assigned_into if _is_plain_dict(values.get(name))}
        return names.variables - names.only_appended - records


class LibraryMemory(_WithLibraries):
    """The globals of the libraries that the saga's code leads to, as they were before it ran.

    Much there is the library's own business, so no ordinary run puts any of it back.
    """

    def __init__(self, own: Checkpoint, elsewhere: Checkpoint, spared: set[Hashable]) -> None:
        self._homes: dict[int, str] = {}
        self._home, self._waiting = "", list[ModuleType]()
        self._spared = spared | own._restorers.keys()
        self._shared = {module_of(value) for value in elsewhere.reached.values()}
        """The modules that a fake or the store is built on. What those hold may live elsewhere."""
        super().__init__(filter(None, map(module_of, own.reached.values())))
        for value in own.reached.values():
            home = type(value).__module__
            is_wired_outside = is_librarys(home) and not self._libraries.includes(value)
            if (is_left_alone(home) or is_wired_outside) and id(value) not in elsewhere.reached:
                self._home = home
                parts = [*(members_of(value) or {}).values(), *[value] * is_wired_outside]
                self._walk(filter(self._is_collection, parts))
        _awaiting_imports.add(self)

    @property
    def places(self) -> dict[Hashable, str]:
        """With the module that holds each."""
        homes = {key: self._homes.get(key[0] if type(key) is tuple else key, "") for key in self._restorers}  # type: ignore[arg-type]
        return {
            key: home
            for key, home in homes.items()
            if key not in self._spared and sys.modules.get(home) not in self._shared
        }

    def note_import(self, module: ModuleType) -> None:
        self._walk([module])

    def _note(self, value: Any) -> Iterator[Any]:
        self._homes[id(value)], kind = self._home, type(value)
        if module := module_of(value):
            yield module
        if kind is ModuleType:
            self._waiting += [value] if module else []
        elif issubclass(kind, type):
            yield from self._note_members(value) if module else ()
        else:
            if kind is CACHED and module and not value.cache_info().currsize:
                self._restorers[id(value)] = partial(empty_cache, value)
            yield from super()._note(value)

    def _holds_data(self, value: Any) -> bool:
        return super()._holds_data(value) or self._is_collection(value)

    @staticmethod
    def _is_collection(value: Any) -> bool:
        """The saga may fill one even in a client that is otherwise left alone, as it may a session's headers."""
        return issubclass(type(value), MutableMapping | MutableSequence | MutableSet)

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        if module_of(function):
            yield from (function.__defaults__, function.__kwdefaults__, function.__dict__ or None)

    def _note_modules(self) -> Iterator[Any]:
        """One at a time, so that each place has a home."""
        if self._waiting:
            module = self._waiting.pop()
            self._home = self._homes[id(module)] = module.__name__
            yield from (None, *self._note_members(module))

    def _note_members(self, owner: type | ModuleType) -> Iterator[Any]:
        self._restorers[id(owner)] = partial(reset_members, owner, members := dict(vars(owner)))
        return (each for name, each in members.items() if name[:2] != "__")


def _note_import(module: ModuleType) -> None:
    """A library may load the module that holds its data only when it is first used."""
    for memory in _awaiting_imports if current() else ():
        memory.note_import(module)


_awaiting_imports: WeakSet[LibraryMemory] = WeakSet()
registry.when_any_defines("__file__", _note_import)


def _is_plain_dict(value: Any) -> bool:
    """Another `__setitem__` may act on what it holds, and so read it."""
    return isinstance(value, dict) and type(value).__setitem__ is dict.__setitem__
