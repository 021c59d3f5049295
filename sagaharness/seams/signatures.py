"""What a function takes, worked out once."""

import dis
import inspect
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

Parameter = inspect.Parameter
ANYTHING = inspect.Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
MOST_PATTERNS = 1000

Binder = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Shape:
    signature: inspect.Signature
    positional: tuple[str, ...]
    names: tuple[str, ...]
    required: frozenset[str]
    variadic: bool
    counts: range
    _binders: dict[Hashable, Binder] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, signature: inspect.Signature) -> "Shape":
        parameters = signature.parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        positional = [p for p in named if p.kind is not p.KEYWORD_ONLY]
        required = [p for p in named if p.default is p.empty]
        most = sys.maxsize if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(positional) + 1
        return cls(
            signature,
            tuple(p.name for p in positional),
            tuple(p.name for p in named),
            frozenset(p.name for p in required),
            len(named) < len(parameters),
            range(0) if any(p.kind is p.KEYWORD_ONLY for p in required) else range(len(required), most),
        )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name. Raises the `TypeError` that the function itself would."""
        pattern = (len(args), *kwargs) if kwargs else len(args)
        return (self._binders.get(pattern) or self._admit(pattern, args, kwargs))(args, kwargs)

    def _admit(self, pattern: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binder:
        """Check this way of calling once, and keep a function that names its arguments."""
        self.signature.bind(*args, **kwargs)
        names = [*self.positional[: len(args)], *(f"arg{n}" for n in range(len(self.positional), len(args)))]
        binder = _binder(tuple(names), bool(kwargs))
        if len(self._binders) < MOST_PATTERNS:
            self._binders[pattern] = binder
        return binder

    def accepts(self, count: int) -> bool:
        """Whether it can be called with this many positional arguments and no more."""
        return count in self.counts


@lru_cache(maxsize=1024)
def _binder(names: tuple[str, ...], has_keywords: bool) -> Binder:
    """A dict display, which is three times as fast as `dict(zip(...))`. The names are only quoted in it."""
    items = [f"{name!r}: args[{position}]" for position, name in enumerate(names)] + ["**kwargs"] * has_keywords
    binder: Binder = eval(f"lambda args, kwargs: {{{', '.join(items)}}}")
    return binder


UNKNOWN = Shape.of(ANYTHING)
_shapes: list[WeakKeyDictionary[Any, Shape]] = [WeakKeyDictionary(), WeakKeyDictionary()]
"""Of functions, and of methods. Weak, since a closure may hold a whole run."""


def shape_of(function: Callable[..., Any]) -> Shape:
    is_method = type(function) is MethodType
    subject = function.__func__ if is_method else function  # type: ignore[attr-defined]
    if type(subject) is not FunctionType and not isinstance(subject, type):
        return _shape(subject, is_method)
    known = _shapes[is_method]
    return known.get(subject) or known.setdefault(subject, _shape(subject, is_method))


def _shape(function: Callable[..., Any], is_method: bool) -> Shape:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return UNKNOWN
    parameters = list(signature.parameters.values())
    if is_method and parameters and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        signature = signature.replace(parameters=parameters[1:])
    return Shape.of(signature)


def is_mock(value: Any) -> bool:
    return type(value).__module__ == "unittest.mock"


def is_async(function: Any) -> bool:
    if is_mock(function):
        return hasattr(type(function), "assert_awaited")  # A mock says yes to any other question.
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def hides_coroutine(function: Any) -> bool:
    """Whether this is an `async def` behind a sync decorator."""
    is_decorated = not is_mock(function) and hasattr(function, "__wrapped__") and inspect.isroutine(function)
    return is_decorated and not is_async(function) and is_async(inspect.unwrap(function))


def never_awaits(function: Any) -> bool:
    """Whether this is an `async def` whose body has no `await`."""
    code = getattr(function, "__code__", None)
    return inspect.iscode(code) and _never_awaits(code)


@lru_cache(maxsize=1024)
def _never_awaits(code: Any) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE) and dis.opmap["SEND"] not in code.co_code[::2]
