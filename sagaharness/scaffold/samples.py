"""Made-up values, as Python: from an annotation, or else from how the code uses a name."""

import ast
import inspect
import re
import zlib
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from sagaharness.inference.refusals import REFUSING
from sagaharness.model.messages import is_record_class
from sagaharness.reports.python_source import PythonSource

DEEPEST = 4
PLAIN = {
    bool: True,
    int: 1,
    float: 1.0,
    bytes: b"1",
    NoneType: None,
    date: date(2030, 1, 1),
}
BUILT = {UUID: "UUID(int={})", Decimal: "Decimal(1)", datetime: "datetime.fromisoformat('2030-01-01T00:00Z')"}
NUMBER = re.compile("amount|price|total|quantity|qty|count$|cents|cost|balance")


def hints_of(subject: Any) -> dict[str, Any]:
    try:
        return get_type_hints(subject)
    except Exception:  # An annotation is any expression, and may name what only a type checker imports.
        return {name: hint for name, hint in getattr(subject, "__annotations__", {}).items() if type(hint) is not str}


def is_record(kind: Any) -> bool:
    return is_record_class(kind) or (isinstance(kind, type) and hasattr(kind, "__required_keys__"))


class Samples:
    def __init__(self, source: PythonSource) -> None:
        self.source = source

    def of(self, expression: str, annotation: Any, scope: ast.AST | None, name: str) -> str:
        """A value for this expression of the function `scope`."""
        is_vague = _holds_anything(annotation) or not self.knows(annotation)
        by_use = self.by_use(expression, scope, name) if is_vague and scope else None
        return by_use or self.by_type(name, annotation) or self.by_name(name)

    def knows(self, annotation: Any) -> bool:
        """Whether it is the type of plain data."""
        return Samples(PythonSource(set())).by_type("", annotation) is not None

    def by_name(self, name: str) -> str:
        if name.lower().endswith("email"):
            return repr("someone@example.com")
        return "1" if NUMBER.search(name.lower()) else self._text(name)

    def _text(self, name: str) -> str:
        return repr(f"{name.removesuffix('_id')}-1")

    def by_type(self, name: str, annotation: Any, depth: int = DEEPEST) -> str | None:
        kind, held = get_origin(annotation) or annotation, get_args(annotation)
        if kind in (Union, UnionType, Annotated):
            return self.by_type(name, held[0], depth)
        if kind is Literal:
            return self.source.of(held[0])
        if not isinstance(kind, type) or not depth:
            return None
        if kind is str:
            return self._text(name)
        if kind in PLAIN:
            return self.source.of(PLAIN[kind])
        if kind in BUILT:
            self.source.of_class(kind)
            return BUILT[kind].format(zlib.crc32(name.encode()))
        if issubclass(kind, Enum):
            return self.source.of(next(iter(kind), None))
        if is_record(kind):
            return self._record(kind, depth)
        if issubclass(kind, Mapping):
            return "{}"
        if issubclass(kind, Sequence | Set):
            item = (self.by_type(name, held[0], depth - 1) if held else None) or self.by_name(name)
            return f"{{{item}}}" if issubclass(kind, Set) else f"({item},)" if kind is tuple else f"[{item}]"
        return None

    def _record(self, kind: type, depth: int) -> str:
        hints = hints_of(kind)
        names = list(hints)
        with suppress(ValueError):  # A TypedDict has no signature.
            names = required_by(kind) or ([] if not issubclass(kind, dict) else names)
        values = (f"{name}={self.by_type(name, hints.get(name), depth - 1) or self.by_name(name)}" for name in names)
        return f"{self.source.of_class(kind)}({', '.join(values)})"

    def by_use(self, expression: str, scope: ast.AST, label: str) -> str | None:
        """A value with the keys, attributes or items that `scope` reads from it; or what it is compared with."""
        keys: dict[Any, str] = {}
        attributes: dict[str, str] = {}
        called = [node.func for node in ast.walk(scope) if isinstance(node, ast.Call)]
        for node in ast.walk(scope):
            match node:
                case (
                    ast.Subscript(value=owner, slice=ast.Constant(value=str(key)))
                    | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=str(key)), *_])
                ) if ast.unparse(owner) == expression:
                    keys.setdefault(key, self._part(node, scope, key))
                case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) == expression and node not in called:
                    attributes.setdefault(name, self._part(node, scope, name))
                case ast.For(target=item, iter=owner) | ast.comprehension(target=item, iter=owner):
                    if ast.unparse(owner) == expression:
                        return f"[{self._part(item, scope, label.removesuffix('s'))}]"
        if keys:
            return "{" + ", ".join(f"{key!r}: {value}" for key, value in keys.items()) + "}"
        if attributes:
            self.source.imports.add("from types import SimpleNamespace")
            return f"SimpleNamespace({', '.join(f'{name}={value}' for name, value in attributes.items())})"
        return _expected(expression, scope)

    def _part(self, node: ast.expr, scope: ast.AST, name: str) -> str:
        return self.by_use(ast.unparse(node), scope, name) or self.by_name(name)


def _holds_anything(annotation: Any) -> bool:
    held = get_args(annotation)
    is_open = annotation in (Any, list) or (get_origin(annotation) or annotation) in (dict, Mapping)
    return is_open or any(map(_holds_anything, held))


def required_by(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return [each.name for each in named if each.default is each.empty]


def _expected(expression: str, scope: ast.AST) -> str | None:
    """What passes the tests that `scope` puts it to."""
    for node in ast.walk(scope):
        match node:
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(value=value)]):
                if ast.unparse(left) == expression and not REFUSING.search(str(value).lower()):
                    return repr(value)
            case ast.If(test=test) | ast.UnaryOp(op=ast.Not(), operand=test) if ast.unparse(test) == expression:
                return repr(not REFUSING.search(expression.lower().rpartition(".")[2]))
    return None
