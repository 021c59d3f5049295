"""What the source of a saga or a fake mentions. It only suggests what to try: the runs decide."""

import ast
import builtins
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from textwrap import dedent
from types import CodeType, FunctionType
from typing import Any

from sagaharness.introspection.names import closure_of
from sagaharness.kernel.source import is_users, owner_of


def reachable(roots: Iterable[Any]) -> list[FunctionType]:
    """The user's functions among `roots`, their methods, and all that those name in turn."""
    todo, seen, found = list(roots), dict[int, Any](), []
    for value in todo:
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, FunctionType) and owner_of(value.__code__.co_filename) == "user":
            found.append(value)
            todo += values_named_by(value)
        elif isinstance(value, type):
            todo += (each for base in filter(is_users, value.__mro__) for each in vars(base).values())
        elif is_users(type(value)):
            todo.append(type(value))
        todo += filter(callable, (inspect.getattr_static(value, name, None) for name in ("__wrapped__",)))
        if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
            todo.append(value.__func__)
    return found


def values_named_by(function: FunctionType) -> list[Any]:
    names = list(names_in(function.__code__))
    known = {**vars(builtins), **function.__globals__, **closure_of(function)}
    values = [known.get(name) for name in names]
    values += [each for value in values if type(value) is tuple for each in value]  # As in `except REFUSALS`.
    return values + [vars(module).get(name) for module in values if inspect.ismodule(module) for name in names]


def classes_named_by(functions: Iterable[FunctionType]) -> list[type]:
    values = (value for function in functions for value in values_named_by(function))
    return list(dict.fromkeys(value for value in values if isinstance(value, type)))


def names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def nodes_in(functions: Iterable[Any]) -> Iterator[ast.AST]:
    """Of those whose source can be found."""
    for function in functions:
        with suppress(OSError, TypeError, SyntaxError):
            yield from ast.walk(ast.parse(dedent(inspect.getsource(function))))


def literals_under(node: ast.AST) -> Iterator[Any]:
    return (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))


def compared_in(functions: Iterable[Any]) -> list[Any]:
    """The literals that something is compared or matched with."""
    found: list[Any] = []
    for node in nodes_in(functions):
        if isinstance(node, ast.Compare):
            sides = (side for side in (node.left, *node.comparators) if not _is_a_look_up(side))
            found += (literal for side in sides for literal in literals_under(side))
        elif isinstance(node, ast.MatchValue):
            found += literals_under(node)
    return found


def _is_a_look_up(node: ast.expr) -> bool:
    """Its literals are keys, as in `reply["status"]` and `reply.get("status")`."""
    return isinstance(node, ast.Subscript) or (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))


def returned_by(functions: Iterable[Any]) -> list[ast.expr]:
    """What follows each `return`, with the branches of a conditional apart."""
    todo = [node.value for node in nodes_in(functions) if isinstance(node, ast.Return) and node.value]
    for node in todo:
        if isinstance(node, ast.IfExp):
            todo += node.body, node.orelse
    return [node for node in todo if not isinstance(node, ast.IfExp)]
