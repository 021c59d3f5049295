"""Every patch that is in place during a run, each with its reason."""

import sys
from collections import deque
from collections.abc import Callable
from functools import cache, partial, wraps
from itertools import repeat
from operator import call, is_not
from types import ModuleType
from typing import Any

from sagaharness.intercept.imports import first_import
from sagaharness.intercept.native import Override, Redirection, members_of
from sagaharness.kernel.ctrl_c import uninterrupted
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import current

ABSENT: Any = object()
Patch = tuple[Any, str, Any]
"""An object, the name of an attribute, and the value to give it."""


def in_runs(virtual: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `virtual`, given the scheduler first, inside a run, and `real` everywhere else."""

    @wraps(real)
    def either(*args: Any, **kwargs: Any) -> Any:
        scheduler = current()
        return virtual(scheduler, *args, **kwargs) if scheduler else real(*args, **kwargs)

    return either


def replace(owner: Any, name: str, virtual: Callable[..., Any]) -> Patch:
    """Inside a run, the function or method is `virtual`, which is given the scheduler first."""
    return owner, name, in_runs(virtual, getattr(owner, name))


def redirect(builtin: Any, virtual: Callable[..., Any]) -> Redirection:
    """The same for a built-in function, however it was imported."""
    return Redirection(builtin, partial(in_runs, virtual))


def override(builtin: type, **virtual: Callable[..., Any]) -> Override:
    """The same for those of these methods that a built-in class has."""
    real = vars(builtin)
    return Override(builtin, {name: in_runs(method, real[name]) for name, method in virtual.items() if name in real})


def apply(patches: list[Patch]) -> list[Patch]:
    """Set each attribute, and return the patches that undo this."""
    undo = []
    for owner, name, value in patches:
        undo.append((owner, name, owner.__dict__.get(name, ABSENT)))
        if value is ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, value)
    undo.reverse()
    return undo


class _Batch:
    """Patches that go on and off often, each time a test steps its saga. The loops over them run in C."""

    def __init__(self, patches: list[Patch | Redirection | Override]) -> None:
        natives = [_steps_of(patch) for patch in patches if not isinstance(patch, tuple)]
        self._on, self._off = ([step for steps in side for step in steps] for side in zip(*natives, strict=True))
        attributes = [patch for patch in patches if isinstance(patch, tuple)]
        self._owners, self._names, self._values = zip(*attributes, strict=True)
        self._members = list(map(members_of, self._owners))
        self._found: list[Any] = []

    def put_on(self) -> None:
        found = list(map(dict.get, self._members, self._names, repeat(ABSENT)))
        if not self._found or any(map(is_not, found, self._found)):
            self._found = found
            before = list(zip(self._owners, self._names, found, strict=True))
            self._restore = list(zip(*(each for each in before if each[2] is not ABSENT), strict=True))
            self._remove = list(zip(*(each[:2] for each in before if each[2] is ABSENT), strict=True))
        _each(map(setattr, self._owners, self._names, self._values))
        _each(map(call, self._on))

    def take_off(self) -> None:
        _each(map(call, self._off))
        _each(map(setattr, *self._restore))
        _each(map(delattr, *self._remove))


_each = deque[object](maxlen=0).extend
_steps_of = cache(lambda native: native.steps())


class Registry:
    def __init__(self) -> None:
        self.patches: dict[str, list[Patch | Redirection | Override]] = {}
        """By their reason."""
        self._in_order: list[Patch | Redirection | Override] = []
        """A later one covers an earlier one, whatever their reasons."""
        self._awaited: dict[str, list[Callable[[ModuleType], object]]] = {}
        self._by_trait: list[tuple[str, Callable[[ModuleType], object], set[str]]] = []
        """Each with the modules that it has been called for."""
        self._caught_up_to: tuple[int, str] | None = None
        self._stale = True
        self._on_for = 0

    @uninterrupted
    def add(self, reason: str, *patches: Patch | Redirection | Override) -> None:
        """Each must do nothing outside a run, since other threads see it too."""
        self.patches.setdefault(reason, []).extend(patches)
        self._in_order += patches
        self._stale = True
        if self._on_for == real_thread.ident:
            self.take_off()
            self.put_on()

    def member(self, owner: type, name: str) -> Any:
        """What the class has under this name during a run, for a new `Override` to fall back on."""
        patches = (patch for patch in self._in_order if isinstance(patch, Override))
        overrides = [patch.methods[name] for patch in patches if patch.builtin is owner and name in patch.methods]
        return overrides[-1] if overrides else vars(owner)[name]

    def when_imported(self, library: str, add_patches: Callable[[ModuleType], object]) -> None:
        """Call `add_patches(the module)` once: before the first run that could use it, or as a run imports it."""
        self._awaited.setdefault(library, []).append(add_patches)
        self._caught_up_to = None

    def when_any_defines(self, name: str, add_patches: Callable[[ModuleType], object]) -> None:
        """The same for each module that has this global, as those that follow one standard do."""
        self._by_trait.append((name, add_patches, set()))
        self._caught_up_to = None

    def catch_up(self, *libraries: str) -> None:
        """With none named, on all that were imported between runs."""
        if not libraries and (newest := (len(_modules), next(reversed(_modules)))) != self._caught_up_to:
            self._caught_up_to, libraries = newest, tuple(_modules)
        for library in libraries:
            if (module := _modules.get(library)) is None:
                continue
            for add_patches in self._awaited.pop(library, ()):
                add_patches(module)
            for name, add_patches, done in self._by_trait:
                if type(module) is ModuleType and name in vars(module) and library not in done:
                    done.add(library)
                    add_patches(module)

    def put_on(self) -> None:
        if self._stale:
            self._batch, self._stale = _Batch(self._in_order), False
        self._batch.put_on()
        self._on_for = real_thread.ident

    def take_off(self) -> None:
        self._on_for = 0
        self._batch.take_off()

    def _load(self, name: str, *args: Any, **options: Any) -> Any:
        with first_import(name):
            module = _real_load(name, *args, **options)
        if self._on_for == real_thread.ident:
            self.catch_up(name)
        return module


registry = Registry()
_modules = sys.modules
"""Temporal's sandbox puts another object in its place."""
_importer = sys.modules["_frozen_importlib"]
_real_load = _importer._find_and_load_unlocked
registry.add(
    "A library that is first imported during a run needs its patches at once, and must not change that run.",
    (_importer, "_find_and_load_unlocked", registry._load),
)
