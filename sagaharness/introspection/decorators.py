"""See through decorators and descriptors to the function that the user wrote."""

from collections.abc import Iterator
from functools import partial
from inspect import Parameter, Signature, signature
from types import FunctionType, MethodType
from typing import Any

from sagaharness.introspection.names import closure_of

ANYTHING = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
FIRST: tuple[tuple[Any, ...], dict[str, Any]] = ((None,), {})
"""The arguments that binding a method supplies."""
DEEPEST = 50


def layers(function: Any) -> Iterator[Any]:
    """The function, then what it wraps, and so on inwards."""
    for _ in range(DEEPEST):
        yield function
        if (function := _inside(function)) is None:
            return


def is_bare(function: Any) -> bool:
    """Whether it is a function or a method that holds nothing, and so wraps nothing."""
    plain = function.__func__ if type(function) is MethodType else function
    return type(plain) is FunctionType and not (plain.__closure__ or plain.__dict__ or plain.__name__ == "__call__")


def signature_of(function: Any) -> tuple[Signature, bool]:
    """How it is called, and whether that is certain: a wrapper that takes anything may add arguments, or drop some."""
    supplied: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
    is_certain, lacks_self = True, False
    *_, innermost = layers(function)
    for layer in layers(function):
        if type(layer) is partial:
            supplied.append((layer.args, layer.keywords))
        elif type(layer) is MethodType and not _is_decorators_own(layer):
            supplied.append(FIRST)
            lacks_self = False
        elif type(layer) in (staticmethod, classmethod):
            lacks_self = type(layer) is classmethod
        elif layer is not innermost and _takes_anything(layer):
            is_certain = False
            lacks_self = lacks_self or _holds_instance(layer, innermost)
        else:
            break
    supplied += [FIRST] if lacks_self else []
    try:
        found = signature(layer, follow_wrapped=type(layer) is not FunctionType)
        for args, keywords in reversed(supplied):
            found = _applied(found, args, keywords)
    except (TypeError, ValueError):
        return ANYTHING, False
    return found, is_certain


def _inside(wrapper: Any) -> Any:
    if type(wrapper) is partial:
        return wrapper.func
    if type(wrapper) is MethodType:
        return _inside(wrapper.__self__) if _is_decorators_own(wrapper) else wrapper.__func__
    if isinstance(wrapper, type):
        return None
    if (wrapped := getattr(wrapper, "__wrapped__", None)) is not None:
        return wrapped
    # Without `functools.wraps`, a decorator is known by the one method that it holds.
    methods = [each for each in _held_by(wrapper) if type(each) is FunctionType and _class_name(each)]
    return methods[0] if len(methods) == 1 and _takes_anything(wrapper) else None


def _is_decorators_own(method: Any) -> bool:
    """Whether it is the `__call__` of a decorator that is a class, rather than a method of the user's."""
    return (
        type(method) is MethodType
        and getattr(method, "__name__", None) == "__call__"
        and (_inside(method.__self__) is not None)
    )


def _takes_anything(wrapper: Any) -> bool:
    try:
        parameters = signature(wrapper, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return True
    return any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)


def _held_by(wrapper: Any) -> Iterator[Any]:
    yield from getattr(wrapper, "__dict__", {}).values()
    for value in closure_of(wrapper).values() if type(wrapper) is FunctionType else ():
        yield value
        if hasattr(type(value), "__get__") and type(value) is not FunctionType:
            yield from getattr(value, "__dict__", {}).values()


def _holds_instance(wrapper: Any, function: Any) -> bool:
    """Whether a descriptor made this wrapper for an instance, which it will pass as `self`."""
    owner = _class_name(function)
    return any(kind.__qualname__ == owner for each in _held_by(wrapper) for kind in type(each).__mro__)


def _class_name(function: Any) -> str:
    """The class in whose body the function was written, if any."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return "" if owner.endswith("<locals>") else owner


def _applied(whole: Signature, args: tuple[Any, ...], keywords: dict[str, Any]) -> Signature:
    """What is left of a signature once these arguments are given."""

    def stand_in() -> None: ...

    stand_in.__signature__ = whole  # type: ignore[attr-defined]
    return signature(partial(stand_in, *args, **keywords))
