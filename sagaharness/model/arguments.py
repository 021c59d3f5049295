"""Read and compare the arguments of calls. Only a step's own `key` and `ignore` give a name any meaning."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from itertools import chain
from operator import eq
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from sagaharness.model.call import Call
from sagaharness.model.messages import fields_of, name_of
from sagaharness.model.values import ATOMS, SCALARS, comparable, hashable, is_table, only_keys

COLLECTIONS = (list, tuple, set, frozenset)
DEEPEST = 8

Path = tuple[Any, ...]
IsDrawn = Callable[[Any], bool]
"""Whether a value came from the run's clock or randomness."""


def none_drawn(value: Any) -> bool:
    return False


def is_positional(name: object) -> bool:
    """Whether this is the name that the harness gives an argument that has none, as on a stub."""
    return isinstance(name, str) and name.startswith("arg") and name[3:].isdigit()


def item_of(call: Call, is_drawn: IsDrawn = none_drawn) -> tuple[str, Any]:
    """What the call is about: its arguments without the key, the ignored ones and drawn values."""
    if is_drawn is none_drawn and call.item:
        return call.item
    args, skipped = call.args, _incidental(call)
    if is_drawn is not none_drawn:
        return call.name, _essence(comparable(args), skipped, is_drawn)
    is_plain = only_keys(map(type, args.values())) and skipped.isdisjoint(args)
    call.item = item = call.name, frozenset(args.items()) if is_plain else _essence(comparable(args), skipped, is_drawn)
    return item


def has_same_arguments(one: Call, other: Call) -> bool:
    """Whether they are equal atoms, or the very same objects."""
    pairs = zip(one.args.values(), other.args.values(), strict=False)
    return [*one.args] == [*other.args] and all(a is b or (type(a) is type(b) in ATOMS and a == b) for a, b in pairs)


def _incidental(call: Call) -> frozenset[str]:
    return call.endpoint.step.incidental if call.endpoint.step else frozenset()


def request_of(call: Call) -> Hashable:
    """Equal for calls that a service would take for one request: its key, or else all that is not ignored."""
    return item_of(call) if call.key is None else hashable(call.key)


def _essence(value: Any, skipped: Collection[str], is_drawn: IsDrawn) -> Hashable:
    kind = type(value)
    if kind is dict or kind is SimpleNamespace:
        fields = (value if kind is dict else vars(value)).items()
        return frozenset([(name, _essence(held, skipped, is_drawn)) for name, held in fields if name not in skipped])
    if kind is list and is_drawn is none_drawn and is_table(value) and _is_all_essence(value, skipped):
        return tuple(map(frozenset, map(dict.items, value)))
    if kind is list or kind is tuple:
        return tuple([_essence(held, skipped, is_drawn) for held in value])
    return ... if kind is not set and is_drawn(value) else hashable(value)


def _is_all_essence(table: list[dict[Any, Any]], skipped: Collection[str]) -> bool:
    """Whether it has no field to skip, and no NaN."""
    cells = list(chain.from_iterable(map(dict.values, table)))
    return set().union(*table).isdisjoint(skipped) and all(map(eq, cells, cells))


def differences(earlier: Call, later: Call, is_drawn: IsDrawn = none_drawn) -> dict[Path, tuple[Any, Any]]:
    """The same-named arguments, or fields of them, on which two calls disagree, each with both values."""
    found = _differing((), earlier.args, later.args, _incidental(earlier), is_drawn)
    # A command that is a dict says in one of its fields which command it is.
    return {path: pair for path, pair in found if (*map(name_of, pair),) != (earlier.name, later.name)}


def is_kept_up(path: Path, action: Call, undo: Call) -> bool:
    """Whether the field is in a context that the saga hands to each call, and changes as it goes."""
    argument, *inside = path
    return bool(inside) and action.live_args.get(argument) is undo.live_args.get(argument)


def _differing(
    path: Path, ours: Mapping[Any, Any], theirs: Mapping[Any, Any], skipped: Collection[str], is_drawn: IsDrawn
) -> Iterator[tuple[Path, tuple[Any, Any]]]:
    for name, other in theirs.items():
        one = _record_like(other, name, ours) if is_positional(name) else ours.get(name, other)
        is_blank = one is None or (isinstance(one, list | dict) and not one)  # The later call may fill that in.
        if one is other or name in skipped or is_blank:
            continue
        if len(path) < DEEPEST and (first := _record(one)) and (second := _record(other)):
            yield from _differing((*path, name), first, second, skipped, is_drawn)
        elif not _agree(one, other, skipped, is_drawn):
            yield (*path, name), (one, other)


def _record_like(value: Any, place: str, args: Mapping[Any, Any]) -> Any:
    """A place says nothing, but a record's fields have names. It is the value itself if no other is like it."""
    in_place = args.get(place)
    of_its_class = (each for each in (in_place, *args.values()) if type(each) is type(value))
    return next(filter(_record, [*of_its_class, in_place]), value) if _record(value) else value


def _agree(one: Any, other: Any, skipped: Collection[str], is_drawn: IsDrawn) -> bool:
    if isinstance(one, COLLECTIONS) and isinstance(other, COLLECTIONS):
        ours, theirs = (Counter(_essence(comparable(x), skipped, is_drawn) for x in each) for each in (one, other))
        return ours == theirs
    return hashable(one) == hashable(other) or reference(one) == reference(other) or is_drawn(other)


def _record(value: Any) -> Mapping[Any, Any]:
    return {} if type(value) is tuple or isinstance(value, SCALARS) else fields_of(value)


def reference(value: Any) -> Hashable:
    """Ids often travel as text, as they do in a URL."""
    return str(value) if type(value) is int or isinstance(value, UUID) else hashable(value)


def contents(value: Any, skipped: Collection[Any] = (), depth: int = DEEPEST) -> Iterator[Any]:
    """The value and all that it holds, but for the fields with these names."""
    yield value
    if depth and not isinstance(value, SCALARS):
        fields = enumerate(value) if isinstance(value, COLLECTIONS) else fields_of(value).items()
        for name, held in fields:
            if name not in skipped:
                yield from contents(held, skipped, depth - 1)


def references(value: Any, skipped: Collection[Any] = ()) -> set[Hashable]:
    """What the value holds that could identify something."""
    scalars = (held for held in contents(value, skipped, depth=5) if isinstance(held, SCALARS))
    return {reference(held) for held in scalars if held is not None and type(held) is not bool}


def has_key_of(undo: Call, action: Call) -> bool:
    return action.key is not None and reference(find_key(action.step.key or "", undo.args)) == reference(action.key)


def find_key(name: str, args: Mapping[str, Any], depth: int = 2) -> Any:
    """The idempotency key: an argument, or a field of one (a request object, a dict of headers)."""
    if name in args:
        return args[name]
    for value in args.values() if depth else ():
        if type(value) not in ATOMS and (key := find_key(name, fields_of(value), depth - 1)) is not None:
            return key
    return None
