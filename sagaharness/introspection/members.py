"""What can be called on a fake, as far as that shows without running it."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from sagaharness.introspection.decorators import layers
from sagaharness.introspection.names import closure_of


def find(fake: Any, name: str) -> Any:
    """The function behind a call's name: on the fake, or on a class whose instances it could return."""
    target = fake
    for part in name.split(".")[1:]:
        if not hasattr(target, part):
            held = getattr(fake, "__dict__", {}).values()
            handles = _classes_near([type(target), type(fake), target, *held, *map(type, held)])
            target = next((kind for kind in handles if hasattr(kind, part)), None)
            if target is None:
                return None
        target = getattr(target, part)
    return target if is_method(target) else None


def _classes_near(values: list[Any], depth: int = 3) -> Iterator[type]:
    """The classes among the values, and those that their code mentions."""
    for value in values:
        if getattr(value, "__module__", "builtins") == "builtins":
            continue
        if isinstance(value, type):
            yield value
            functions: list[Any] = [function for _, function in inspect.getmembers(value, is_method)]
        else:
            functions = [value] if is_method(value) else []
        if depth:
            mentioned = {id(each): each for function in functions for each in _mentioned_by(function, value)}
            yield from _classes_near(list(mentioned.values()), depth - 1)


def _mentioned_by(function: Any, owner: Any) -> Iterator[Any]:
    *_, function = layers(function)
    if type(function) is not FunctionType:
        return
    returns = function.__annotations__.get("return")
    yield function.__globals__.get(returns) if isinstance(returns, str) else returns
    for name in function.__code__.co_names:
        yield function.__globals__.get(name, getattr(owner, name, None))
    yield from closure_of(function).values()


def public_methods(fake: Any) -> list[str]:
    return [name for name in dir(fake) if name[0] != "_" and is_method(inspect.getattr_static(fake, name, None))]


def is_method(member: Any) -> bool:
    """A descriptor such as `partialmethod` gives a method, though it cannot be called itself."""
    if member is None or callable(member):
        return member is not None
    return inspect.ismethoddescriptor(member) and not isinstance(member, cached_property)


def calls_of(owner: str, fake: Any) -> list[str]:
    return [f"{owner}.{method}" for method in public_methods(fake)]
