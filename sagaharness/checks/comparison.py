"""Compare the arguments of two calls, and find the references that one holds to another."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any
from uuid import UUID

from sagaharness.model.arguments import MEASURE, POSITIONAL, REMARK, is_incidental
from sagaharness.model.call import Call
from sagaharness.model.messages import fields_of, name_of
from sagaharness.model.values import SCALARS, comparable, hashable

ORDINALS = frozenset({"seq", "sequence", "version"})
"""Names that may number the items of a step, or just the messages that a saga sends."""
COLLECTIONS = (list, tuple, set, frozenset)
NO_RECORDS = (str, *SCALARS, list, set, frozenset)
DEEPEST = 8

Path = tuple[Any, ...]


def differences(action: Call, undo: Call, *, lenient: bool = False) -> list[str]:
    """The same-named arguments on which two calls disagree.

    `lenient` forgives what a sound saga may change in between: a remark, a blank, an object that it has updated.
    """
    ours = action.args
    unlike = [name for name, value in undo.args.items() if name in ours and ours[name] is not value]
    return unlike and _differences(action, undo, unlike, lenient)


def _differing(path: Path, one: Any, other: Any, action: Call, undo: Call, lenient: bool) -> Iterator[Path]:
    name, key = path[-1], action.endpoint.step and action.endpoint.step.key
    if name == key or same(one, other) or (is_incidental(name, other, undo) and (lenient or name not in ORDINALS)):
        return
    if len(path) == 1 and (name_of(one), name_of(other)) == (action.name, undo.name):
        return  # The field by which a dict says which command it is.
    if lenient and (REMARK.fullmatch(str(name)) or (len(path) > 1 and _is_blank(one))):
        return
    ours, theirs = _record(one), _record(other)
    if ours is None or theirs is None or len(path) > DEEPEST:
        yield path
        return
    for field in ours.keys() & theirs.keys():
        yield from _differing((*path, field), ours[field], theirs[field], action, undo, lenient)


def _differences(action: Call, undo: Call, unlike: list[str], lenient: bool) -> list[str]:
    def forgiven(name: str, paths: list[Path]) -> bool:
        value = undo.args[name]
        if action.live_args[name] is undo.live_args[name]:
            return not any(len(path) == 1 or MEASURE.fullmatch(str(path[-1])) for path in paths)
        if value is None:
            return any(not (each in found or POSITIONAL.fullmatch(each)) for each in undo.args.keys() & action.args)
        return not is_number(value) and reference(value) in parts(action.result)

    found = {
        name: paths
        for name in unlike
        if not POSITIONAL.fullmatch(name)
        and (paths := list(_differing((name,), action.args[name], undo.args[name], action, undo, lenient)))
    }
    return [name for name, paths in found.items() if not (lenient and forgiven(name, paths))]


def same(one: Any, other: Any) -> bool:
    if type(one) is type(other) is str:
        return one == other
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return Counter(map(hashable, one)) == Counter(map(hashable, other))
    quick_form = reference if isinstance(one, SCALARS) or isinstance(other, SCALARS) else comparable
    return bool(quick_form(one) == quick_form(other)) or hashable(one) == hashable(other)


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict) and not value)


def _record(value: Any) -> Mapping[Any, Any] | None:
    if type(value) is tuple or isinstance(value, NO_RECORDS):
        return None
    return fields_of(value) or None


def is_number(value: Any) -> bool:
    return hasattr(type(value), "__float__")


def reference(value: Any) -> Hashable:
    """Ids often travel as text, as they do in a URL."""
    return str(value) if type(value) is int or isinstance(value, UUID) else hashable(value)


def parts(value: Any, depth: int = 3) -> list[Hashable]:
    """The value and what it holds, as far as these could identify something."""
    if type(value) is str:
        return [value]
    if isinstance(value, SCALARS):
        return [] if value is None or isinstance(value, bool) else [reference(value)]
    held = value if isinstance(value, COLLECTIONS) else fields_of(value).values()
    return [part for item in held for part in parts(item, depth - 1)] if depth else []


def leaves(value: Any, depth: int = 6) -> Iterator[tuple[Path, Any]]:
    """Each scalar in the value, with the way to it."""
    return ((path, hashable(held)) for path, held in contents(value, depth) if isinstance(held, SCALARS))


def contents(value: Any, depth: int = 6, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and all that it holds, each with the way to it."""
    yield path, value
    if depth and not isinstance(value, SCALARS):
        held = enumerate(value) if isinstance(value, COLLECTIONS) else fields_of(value).items()
        for name, item in held:
            yield from contents(item, depth - 1, (*path, name))
