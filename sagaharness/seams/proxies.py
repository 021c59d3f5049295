"""What the saga holds in place of an object: the same methods, protocols and type, but each use goes to a link."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import WRAPPER_ASSIGNMENTS, lru_cache, wraps
from types import FunctionType, MethodType
from typing import Any

from sagaharness.introspection.signatures import is_async
from sagaharness.model.values import ATOMS, Uncopied

WATCHED_SPECIALS = ("__call__", "__getitem__", "__setitem__", "__delitem__")
FORWARDED_SPECIALS = (
    "__bool__", "__len__", "__iter__", "__reversed__", "__next__", "__aiter__", "__anext__", "__contains__",
    "__await__", "__int__", "__float__", "__index__", "__fspath__", "__or__", "__ror__", "__truediv__",
)  # fmt: skip


class Proxy(Uncopied):
    __slots__ = ("__weakref__", "_link")
    _link: Any
    """An `objects.Link`, which makes proxies in its turn."""

    def __init__(self, link: Any) -> None:
        _set_link(self, link)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._link.target.__class__

    def __getattr__(self, name: str) -> Any:
        return self._link.attribute(name, self)

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.fence()
        self._link.bypassed()
        setattr(self._link.target, name, value)

    def __delattr__(self, name: str) -> None:
        self._link.fence()
        self._link.bypassed()
        delattr(self._link.target, name)

    def __eq__(self, other: object) -> Any:
        return self._link.target == unwrapped(other)

    def __hash__(self) -> int:
        return hash(self._link.target)

    def __repr__(self) -> str:
        return repr(self._link.target)

    def __str__(self) -> str:
        return str(self._link.target)

    def __dir__(self) -> list[str]:
        return dir(self._link.target)


_set_link = vars(Proxy)["_link"].__set__


def proxy_for(link: Any) -> Proxy:
    kind: Any = type(link.target)
    return _proxy_class(kind)(link)


def unwrapped(value: Any) -> Any:
    return value._link.target if issubclass(type(value), Proxy) else value


def function_for(original: Any, name: str, proxy: Proxy) -> Any:
    """A plain function with the name, signature and nature of `original`. With no `name`, that is the participant."""
    method = MethodType(_method(name, is_async(original)), proxy)
    # A mock has mocks for names.
    names = [each for each in WRAPPER_ASSIGNMENTS if isinstance(getattr(original, each, None), str | dict)]
    disguise = wraps(original, assigned=names, updated=())
    if inspect.iscoroutinefunction(method):

        async def function(*args: Any, **kwargs: Any) -> Any:
            return await method(*args, **kwargs)

        return disguise(function)
    return disguise(lambda *args, **kwargs: method(*args, **kwargs))


def _method(name: str, awaited: bool) -> Callable[..., Any]:
    label = "" if name == "__call__" else name

    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        link = self._link
        function = getattr(link.target, name) if name else link.target
        if not (link.watches_all or link.watches(label)):
            return link.passed(label, function, args, kwargs, self)
        call = link.call(label, function, args, kwargs)
        if call.endpoint.hides_coroutine and link.in_loop:
            return async_method(self, *args, **kwargs)
        value = link.world.call(call)
        if type(value) not in ATOMS:
            value = link.returned(value, self, label)
        return _ready(value) if call.awaitable else value

    async def async_method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        link = self._link
        function = getattr(link.target, name) if name else link.target
        if not (link.watches_all or link.watches(label)):
            return link.returned(await link.passed(label, function, args, kwargs, self), self, label)
        value = await link.world.call_async(link.call(label, function, args, kwargs))
        return value if type(value) in ATOMS else link.returned(value, self, label)

    return async_method if awaited else method


async def _ready(value: Any) -> Any:
    return value


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Proxy, *args: Any) -> Any:
        self._link.fence()
        return getattr(self._link.target, name)(*args)

    return method


def _enter(self: Proxy) -> Any:
    link = self._link
    link.entering()
    with link.own_statements():
        return link.entered(link.target.__enter__(), self, link.target.__exit__)


async def _enter_async(self: Proxy) -> Any:
    link = self._link
    link.entering()
    with link.own_statements():
        return link.entered(await link.target.__aenter__(), self, link.target.__aexit__)


def _exit(self: Proxy, *error: Any) -> Any:
    with self._link.own_statements():
        return self._link.leave(self._link.target.__exit__, error)


async def _exit_async(self: Proxy, *error: Any) -> Any:
    with self._link.own_statements():
        return await self._link.leave(self._link.target.__aexit__, error)


CONTEXT_SPECIALS = {"__enter__": _enter, "__aenter__": _enter_async, "__exit__": _exit, "__aexit__": _exit_async}


@lru_cache(maxsize=256)
def _proxy_class(kind: Any) -> type[Proxy]:
    """A proxy type with just the methods and protocols of `kind`, so that it is truthy and callable when that is."""
    members: dict[str, Any] = {"__slots__": ()}
    declared = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    for name, member in declared.items():
        if member is None:
            continue
        if name in CONTEXT_SPECIALS:
            members[name] = CONTEXT_SPECIALS[name]
        elif name in FORWARDED_SPECIALS:
            members[name] = _forwarded(name)
        elif name in WATCHED_SPECIALS or (name[0] != "_" and isinstance(member, FunctionType)):
            members[name] = wraps(member, updated=())(_method(name, is_async(member)))
    return type(kind.__name__, (Proxy,), members)
