"""The names outside itself that a function's code uses."""

import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

ON_VARIABLES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "STORE_DEREF")


class Names(NamedTuple):
    variables: frozenset[str]
    """Globals, and those of an enclosing function."""
    only_appended: frozenset[str]
    """The variables that it only ever appends to, and so learns nothing from."""
    only_assigned_into: frozenset[str]
    """Those that it only ever uses as in `variable[key] = value`."""
    attributes: frozenset[str]
    """With the modules that it imports."""


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    read, appended, assigned_into, attributes = set[str](), set[str](), set[str](), set[str]()
    instructions = list(_instructions(code))
    for position, (instruction, following) in enumerate(pairwise(instructions)):
        if instruction.opname in ON_VARIABLES:
            if following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval == "append":
                appended.add(instruction.argval)
            elif instruction.opname.startswith("LOAD") and _assigns_item(islice(instructions, position + 1, None)):
                assigned_into.add(instruction.argval)
            else:
                read.add(instruction.argval)
        elif instruction.opcode in dis.hasname:
            attributes.add(instruction.argval)
    return Names(
        variables=frozenset(read | appended | assigned_into),
        only_appended=frozenset(appended - read),
        only_assigned_into=frozenset(assigned_into - read),
        attributes=frozenset(attributes),
    )


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that it uses, and that have a value yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _assigns_item(following: Iterable[dis.Instruction]) -> bool:
    """Whether these work out a key, and store under it in the value that was loaded just before."""
    above = 0  # How many values lie on top of that one, on the stack.
    for instruction in following:
        if instruction.opname == "STORE_SUBSCR":
            return above == 1
        above += dis.stack_effect(instruction.opcode, instruction.arg)
        if instruction.opcode in dis.hasjrel or (above <= 0 and instruction.opname != "EXTENDED_ARG"):
            break
    return False


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
