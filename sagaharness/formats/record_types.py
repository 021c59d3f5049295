"""Hold a record that was read from a file, and may have been edited there, to its annotations."""

import reprlib
import sys
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

PLAIN = {str: "text", int: "a whole number", float: "a finite number", bool: "true or false", NoneType: "null"}
_fields_of = cache(get_type_hints)


def check_types(value: Any, annotation: Any, path: str) -> None:
    """Raise a `TypeError` that names the first part which does not fit."""
    kind, held = get_origin(annotation) or annotation, get_args(annotation)
    parts: list[tuple[Any, Any, str]] = []
    if kind is Literal:
        _require(value in held, value, path, f"one of {', '.join(held)}")
    elif (options := held if kind is UnionType else (kind,)) and all(each in PLAIN for each in options):
        _require(
            any(_is_plain(value, each) for each in options), value, path, " or ".join(PLAIN[each] for each in options)
        )
    elif kind in (list, tuple):
        _require(isinstance(value, list | tuple), value, path, "a list")
        parts = [(item, held[0], f"{path}[{position}]") for position, item in enumerate(value)]
    elif kind is dict:
        _require(isinstance(value, dict), value, path, "an object")
        parts = [(item, held[1], f"{path}[{key!r}]") for key, item in value.items()]
    elif isinstance(kind, type) and kind is not Any:
        parts = [(getattr(value, name), hint, f"{path}.{name}") for name, hint in _fields_of(kind).items()]
    for part in parts:
        check_types(*part)


def _is_plain(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    return isinstance(value, kind)


def _require(fits: bool, value: Any, path: str, wanted: str) -> None:
    if not fits:
        raise TypeError(f"{path} is {reprlib.repr(value)}, and must be {wanted}")
