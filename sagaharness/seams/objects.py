"""Stand between the saga and a participant that is an object or a function, and all that it hands out."""

from __future__ import annotations

import inspect
import sys
from asyncio.events import _get_running_loop
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from sagaharness.intercept.assumptions import assumed
from sagaharness.introspection.members import is_method
from sagaharness.introspection.signatures import is_mock
from sagaharness.model.call import Call
from sagaharness.model.values import ATOMS, only_atoms
from sagaharness.seams.proxies import Proxy, function_for, proxy_for, unwrapped
from sagaharness.seams.storage.drivers import DRIVERS, driver_of, held_by, is_database
from sagaharness.seams.storage.scope import Scope, is_transaction
from sagaharness.seams.storage.tracking import track
from sagaharness.world.database import DatabaseConnection
from sagaharness.world.routes import STORE, Routes
from sagaharness.world.world import World

PLAIN_DATA = ATOMS - {type} | {list, dict, set, tuple, frozenset}
PLACES = (str, PurePath)
ROUTINES = (FunctionType, MethodType, BuiltinFunctionType)


class Link:
    """What a proxy stands for. An inactive one watches only the calls that the graph names."""

    def __init__(self, target: Any, path: str, routes: Routes, world: World) -> None:
        self.target, self.path, self.routes, self.world = target, path, routes, world
        self.known = routes.methods.get(path) or routes.methods.setdefault(path, {})
        self.active = self.watches_all = True
        self.handle: Any = None
        self.scope: Scope | None = None
        """Where transactions may be involved."""

    @property
    def owner(self) -> str:
        return self.path.partition(".")[0]

    @property
    def in_loop(self) -> bool:
        return _get_running_loop() is not None

    def call(self, method: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        route = self.known.get(method) or self.known.setdefault(method, self.routes.method(self.path, method, function))
        if not (self.scope or self.world.lends_handles):
            return Call(route, route.shape.bind(args, kwargs), (function, args, kwargs))
        args, kwargs = tuple(map(self._as_given, args)), {name: self._as_given(value) for name, value in kwargs.items()}
        call = Call(route, {name: _shown(value) for name, value in route.shape.bind(args, kwargs).items()})
        call.work, call.handle = (function, args, kwargs), self.handle
        track(self.world, call, method, self.scope)
        return call

    def _as_given(self, value: Any) -> Any:
        """A participant gets its own objects back. Another's stay watched in the store, since the saga reloads them."""
        if self.owner == STORE and isinstance(value, Proxy) and value._link.owner != STORE:
            return unwrapped(value) if driver_of(value._link.target) else value
        return unwrapped(value)

    def watches(self, method: str) -> bool:
        if f"{self.path}.{method}" in self.routes.named:
            return True
        return self.active and not (self.scope and self.scope.is_local(method))

    def passed(self, method: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], proxy: Proxy) -> Any:
        """Use a method that is no call."""
        self.fence()
        work = partial(function, *args, **kwargs)
        with self.own_statements():
            return self.returned(self.scope.run_locally(method, work) if self.scope else work(), proxy, method)

    def own_statements(self) -> AbstractContextManager[None]:
        """What a participant sends to its own database is no call to the store, although it runs in the saga."""
        return nullcontext() if self.owner == STORE else DatabaseConnection.unfaulted()

    def returned(self, value: Any, proxy: Proxy | None, method: str, *, entered: bool = False) -> Any:
        """What the saga gets for a returned value: a proxy, if effects could slip past through it."""
        if value is self.target and proxy is not None:
            return proxy
        kind = type(value)
        if kind in self.routes.inert and not entered and not self.routes.names_under(self.path):
            return value
        if kind in PLAIN_DATA or issubclass(kind, Proxy | type):
            may_hold_handles = kind in (list, tuple, dict) and self.routes.names_under(self.path)
            return self._holding_handles(value, method) if may_hold_handles else value
        path = f"{self.path}.{method}".rstrip(".")
        is_client = bool(self.routes.names_under(path) and (method or is_mock(value)))
        path = path if is_client else self.path
        driver = driver_of(value)
        active = is_client or hasattr(kind, "commit") or hasattr(kind, "execute")
        active = active or (entered and not (driver or _is_data(value)))
        is_context = hasattr(kind, "__enter__") or hasattr(kind, "__aenter__")
        # A database library's results are contexts too, and hold only data.
        is_context = is_context and (not driver or method in driver.OPENERS)
        if not (active or is_context or self._has_named_method(value)):
            if not (driver or entered):
                self.routes.inert.add(kind)
            return value
        self.world.lends_handles = True
        return self._child(value, path, active=active, made_by=method)

    def _has_named_method(self, value: Any) -> bool:
        for name in self.routes.names_under(self.path):
            first, nested, _ = name.partition(".")
            if is_method(getattr(type(value), first, None)) or (nested and hasattr(value, first)):
                return not _is_builtin(value)
        return False

    def _holding_handles(self, container: Any, method: str) -> Any:
        items = container.values() if type(container) is dict else container
        if only_atoms(map(type, items)) or not any(map(self._has_named_method, items)):
            return container
        watched = (item if type(item) in PLAIN_DATA else self.returned(item, None, method) for item in items)
        return dict(zip(container, watched, strict=True)) if type(container) is dict else type(container)(watched)

    def _child(self, value: Any, path: str, *, active: bool, made_by: str | None) -> Proxy:
        """`made_by` is the method that returned it, or None for an attribute."""
        link = Link(value, path, self.routes, self.world)
        link.active = link.watches_all = active
        link.handle = self.handle if made_by is None else value
        if link.handle is not None:
            # Handles of several types share one path, and may differ in the signature of a method.
            link.known = self.routes.methods.setdefault(f"{path} {type(value).__qualname__}", {})
        if self.scope or made_by is not None or is_transaction(value):
            link.enclose(self, made_by)
        return proxy_for(link)

    def enclose(self, parent: Link | None, made_by: str | None) -> None:
        if parent and not parent.scope:
            parent.enclose(None, None)
        outer = parent.scope if parent else None
        self.scope = Scope(self.target, self.path, self.routes, self.world, outer, made_by)
        self.watches_all = False

    def attribute(self, name: str, proxy: Proxy) -> Any:
        if self.world.on_bypass:
            self.world.on_bypass(self.owner)
        value = getattr(self.target, name)
        if name[0] == "_" or type(value) in PLAIN_DATA or isinstance(value, Proxy):
            if self._is_way_in(name, value):
                self.bypassed()
            return value
        path = f"{self.path}.{name}"
        is_part = self.active and not (_is_data(value) or driver_of(self.target))
        if not inspect.isroutine(value) and (self.routes.names_under(path) or (is_part and not callable(value))):
            return self._child(value, path, active=True, made_by=None)
        if _is_callable_object(value):
            is_watched = path in self.routes.named or is_part
            return self._child(value, path, active=True, made_by=None) if is_watched else value
        if callable(value) and (not isinstance(value, type) or path in self.routes.named):
            return function_for(value, name, proxy)
        return value

    def _is_way_in(self, name: str, value: Any) -> bool:
        """Whether reading the attribute runs the fake's code, or gives the saga something to change."""
        if self.handle is not None or name[:2] == "__" or isinstance(value, Proxy):
            return False
        is_constant = type(value) in ATOMS or type(value) in (tuple, frozenset)
        return not is_constant or isinstance(getattr(type(self.target), name, None), property)

    def bypassed(self) -> None:
        if self.world.in_sagas_work and not driver_of(self.target):
            assumed(self.world.scheduler).add(bypass_bound(self.owner))

    def entering(self) -> None:
        self.fence()
        if self.scope is None:
            self.enclose(None, None)
        assert self.scope is not None
        self.scope.entering()

    def entered(self, value: Any, proxy: Proxy, exit_method: Callable[..., Any]) -> Any:
        self.active = True
        assert self.scope is not None
        self.scope.enter(value, exit_method)
        return self.returned(value, proxy, "__enter__", entered=True)

    def leave(self, exit_method: Callable[..., Any], error: tuple[Any, ...]) -> Any:
        self.fence()
        return self.scope.leave(exit_method, error) if self.scope else exit_method(*error)

    def fence(self) -> None:
        """For what goes straight to the participant, and not as a call."""
        world = self.world
        if world.scheduler.closed and world.scheduler.process:
            world.scheduler.refuse()
        world.states.stale = True
        if world.on_bypass:
            world.on_bypass(self.owner)


def bypass_bound(owner: str) -> str:
    return f"no failure where the saga uses {owner} with no call"


def watch(target: Any, name: str, routes: Routes, world: World) -> Any:
    """What the saga is handed in place of `target`."""
    kind = type(target)
    if proxy_class := routes.plain.get((name, kind)):
        return proxy_class(Link(target, name, routes, world))
    if name not in routes.transactional:
        may_hold_database = not sys.modules.keys().isdisjoint(DRIVERS)
        routes.drivers[name] = next((driver for driver, _ in held_by([target])), None) if may_hold_database else None
        routes.transactional[name] = bool(routes.drivers[name]) or is_transaction(target)
    is_place = issubclass(kind, PLACES)  # Such as that of a database which the saga opens by itself.
    if is_place or (name == STORE and is_database(target) and not routes.names_under(STORE)):
        world.lends_handles = True
        return target  # Statements are seen in the driver.
    link = Link(target, name, routes, world)
    if routes.transactional[name]:
        link.enclose(None, None)
    proxy = proxy_for(link)
    if kind in ROUTINES:
        return function_for(target, "", proxy)
    if not link.scope:
        routes.plain[name, kind] = type(proxy)
    return proxy


def _shown(value: Any) -> Any:
    """An argument as the history keeps it. A statement or a session leads to the whole database."""
    if not driver_of(value):
        return value
    return str(value) if hasattr(value, "compile") else f"<{type(value).__name__}>"


def _is_callable_object(value: Any) -> bool:
    """One that is more than a function, and so has attributes and a type that the saga may use."""
    is_function = inspect.isroutine(value) or isinstance(value, type | partial) or is_mock(value)
    return callable(value) and not is_function


def _is_builtin(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in sys.stdlib_module_names and not is_mock(value)


def _is_data(value: Any) -> bool:
    kind = type(value)
    if kind is SimpleNamespace or hasattr(kind, "execute"):
        return False
    is_record = any(hasattr(kind, mark) for mark in ("__pydantic_fields__", "_fields", "__mapper__"))
    return is_record or _is_builtin(value) or isinstance(value, (*PLAIN_DATA, Enum, BaseException))
