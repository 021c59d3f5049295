"""What a function takes, worked out once."""

import dis
import inspect
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from sagaharness.introspection.decorators import ANYTHING, is_bare, layers, signature_of

MOST_PATTERNS = 1000
LOADS_OF_CONSTANTS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")


@dataclass(frozen=True, eq=False)
class Shape:
    signature: inspect.Signature
    positional: tuple[str, ...]
    names: tuple[str, ...]
    required: frozenset[str]
    variadic: bool
    counts: range
    is_certain: bool
    """False behind a wrapper that takes anything, where only the call itself shows what is accepted."""
    _names: dict[Hashable, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, signature: inspect.Signature, is_certain: bool) -> "Shape":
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
            is_certain,
        )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name. Raises the `TypeError` that the function itself would."""
        pattern = (len(args), *kwargs) if kwargs else len(args)
        names = self._names.get(pattern)
        if names is None:
            names = self._positional_names(args, kwargs)
            if len(self._names) < MOST_PATTERNS:
                self._names[pattern] = names
        bound = {}
        for position, name in enumerate(names):
            bound[name] = args[position]
        return bound | kwargs if kwargs else bound

    def _positional_names(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, ...]:
        known = self.positional[: len(args)]
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError:
            if self.is_certain:
                raise
            # The wrapper adds or drops arguments. Unless only keywords, nothing says where.
            known = known if len(args) == len(self.positional) and kwargs.keys().isdisjoint(known) else ()
        return (*known, *(f"arg{position}" for position in range(len(known), len(args))))

    def accepts(self, count: int) -> bool:
        """Whether it can be called with this many positional arguments and no more."""
        return count in self.counts


UNKNOWN = Shape.of(ANYTHING, False)
_shapes: list[WeakKeyDictionary[Any, Shape]] = [WeakKeyDictionary(), WeakKeyDictionary()]
"""Of functions, and of methods. Weak, since a closure may hold a whole run."""


def shape_of(function: Callable[..., Any]) -> Shape:
    is_method = type(function) is MethodType
    subject = function.__func__ if is_method else function  # type: ignore[attr-defined]
    # The `__call__` of a decorator that is a class serves many functions.
    if not isinstance(subject, (FunctionType, type)) or subject.__name__ == "__call__":
        return Shape.of(*signature_of(function))
    known = _shapes[is_method]
    return known.get(subject) or known.setdefault(subject, Shape.of(*signature_of(function)))


def is_mock(value: Any) -> bool:
    return type(value).__module__ == "unittest.mock"


def is_async(function: Any) -> bool:
    if is_mock(function):
        return hasattr(type(function), "assert_awaited")  # A mock says yes to any other question.
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def hides_coroutine(function: Any) -> bool:
    """Whether this is an `async def` behind a sync decorator."""
    return not (is_bare(function) or is_mock(function) or is_async(function)) and any(map(is_async, layers(function)))


def never_awaits(function: Any) -> bool:
    """Whether this is an `async def` whose body has no `await`."""
    code = _code_of(function)
    return code is not None and _never_awaits(code)


def returns_nothing(function: Any) -> bool:
    """Whether its body has no `return` with a value."""
    code = _code_of(function)
    return code is not None and _returns_nothing(code)


@lru_cache(maxsize=1024)
def _returns_nothing(code: CodeType) -> bool:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return False
    for before, instruction in pairwise(dis.get_instructions(code)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return False
        gives_none = before.opname in LOADS_OF_CONSTANTS and before.argval is None and not instruction.is_jump_target
        if instruction.opname == "RETURN_VALUE" and not gives_none:
            return False
    return True


def _code_of(function: Any) -> CodeType | None:
    """The code that a call runs. A wrapper object may show that of the function inside it, so it has none."""
    plain = function.__func__ if type(function) is MethodType else function
    return plain.__code__ if type(plain) is FunctionType else None


@lru_cache(maxsize=1024)
def _never_awaits(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE) and dis.opmap["SEND"] not in code.co_code[::2]
