"""The dotted names, such as `os.environ`, by which a function's code reaches into a module, a class or an object."""

import dis
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
STEPS_BETWEEN = ("EXTENDED_ARG", "COPY")


@lru_cache(maxsize=4096)
def dotted_names(code: CodeType) -> frozenset[tuple[tuple[str, ...], bool]]:
    """Each with whether the code assigns to it."""
    return frozenset(_paths_in(code))


def _paths_in(code: CodeType) -> Iterator[tuple[tuple[str, ...], bool]]:
    path, imported, is_updated = list[str](), set[str](), False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation.startswith("LOAD_FAST") and type(name) is tuple:
            name = name[-1]  # From Python 3.13, one instruction may load two.
        if operation == "IMPORT_NAME":
            imported.add(name.partition(".")[0])
        if operation in VARIABLES or (operation.startswith("LOAD_FAST") and name in imported):
            path, is_updated = [name], False
        elif operation in ATTRIBUTES and path:
            path.append(name)
            yield tuple(path), is_updated or not operation.startswith("LOAD")
        elif operation in STEPS_BETWEEN:
            is_updated |= operation == "COPY"  # As in `library.count += 1`.
        else:
            path = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from dotted_names(constant)


def members_of(owner: Any) -> Mapping[str, Any] | None:
    """Past any `__getattr__`. The interpreter's own tables are no saga's data, and a mock is how a test watches."""
    if owner is not sys and type(owner).__module__ != "unittest.mock":
        with suppress(AttributeError, TypeError):
            members: Mapping[str, Any] = object.__getattribute__(owner, "__dict__")
            return vars(owner) if issubclass(type(owner), type) else members
    return None
