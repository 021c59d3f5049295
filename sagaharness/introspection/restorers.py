"""Put one place in memory back as it was. Each says whether that place had changed."""

import os
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import is_
from queue import Empty, SimpleQueue
from types import CellType, MemberDescriptorType, ModuleType
from typing import Any

MISSING = object()
BASES = (OrderedDict, dict, list, set, deque)


def slots_of(value: Any) -> dict[str, Any]:
    """What it holds outside a `__dict__`."""
    held = {}
    for name, slot in slots_in(type(value)).items():
        with suppress(AttributeError):
            held[name] = slot.__get__(value)
    return held


def slots_in(kind: type) -> dict[str, Any]:
    members = (each for owner in kind.__mro__ if "__slots__" in vars(owner) for each in vars(owner).items())
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


def noted_again(restore: "partial[bool]") -> "partial[bool]":
    place = restore.args[0]
    if restore.func is reset_global:
        return partial(reset_global, place, restore.args[1], place.get(restore.args[1], MISSING))
    if restore.func is reset_attribute:
        return partial(reset_attribute, place, restore.args[1], vars(place).get(restore.args[1], MISSING))
    if restore.func is reset_environment:
        return partial(reset_environment, place, dict(place._data))
    if restore.func is reset_queue:
        return partial(reset_queue, place, queued_in(place))
    if restore.func is reset_slots:
        return partial(reset_slots, place, slots_of(place))
    if restore.func is reset_cell:
        return partial(reset_cell, place, place.cell_contents)
    return partial(restore.func, place, dict(vars(place)) if restore.func is reset_members else contents(place))


def contents(container: Any) -> list[Any]:
    """A dict's keys and values come in turn."""
    base = _base_of(container)
    return list(chain.from_iterable(base.items(container)) if issubclass(base, dict) else base.__iter__(container))


def _base_of(container: Any) -> Any:
    """A subclass's own methods may keep books in its attributes, which are put back too."""
    kind = type(container)
    return kind if kind in BASES else next(base for base in BASES if issubclass(kind, base))


def refill(container: Any, held: list[Any]) -> bool:
    now = contents(container)
    if len(now) == len(held) and all(map(is_, now, held)):
        return False
    base = _base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for name, value in zip(held[::2], held[1::2], strict=True):
            base.__setitem__(container, name, value)
    else:
        (base.update if base is set else base.extend)(container, held)
    return True


def empty_cache(function: Any) -> bool:
    was_filled = bool(function.cache_info().currsize)
    function.cache_clear()
    return was_filled


def reset_global(namespace: dict[str, Any], name: str, value: Any) -> bool:
    if namespace.get(name, MISSING) is value:
        return False
    namespace.pop(name) if value is MISSING else namespace.update({name: value})
    return True


def reset_slots(value: Any, held: dict[str, Any]) -> bool:
    now, slots = slots_of(value), slots_in(type(value))
    changed = [name for name in slots if now.get(name, MISSING) is not held.get(name, MISSING)]
    for name in changed:
        slots[name].__set__(value, held[name]) if name in held else slots[name].__delete__(value)
    return bool(changed)


def reset_cell(cell: CellType, value: Any) -> bool:
    with suppress(ValueError):  # It has been emptied.
        if cell.cell_contents is value:
            return False
    cell.cell_contents = value
    return True


def reset_members(owner: type | ModuleType, held: dict[str, Any]) -> bool:
    now = vars(owner)
    if len(now) == len(held) and all(map(is_, now.values(), held.values())):
        return False
    # A module that has been imported since would not be set again.
    names = [name for name in now.keys() | held.keys() if name[:2] != "__" and type(now.get(name)) is not ModuleType]
    return sum(reset_attribute(owner, name, held.get(name, MISSING)) for name in names) > 0


def reset_attribute(owner: Any, name: str, value: Any) -> bool:
    if vars(owner).get(name, MISSING) is value:
        return False
    delattr(owner, name) if value is MISSING else setattr(owner, name, value)
    return True


def reset_environment(environment: Any, held: dict[Any, Any]) -> bool:
    """By way of `os.environ` itself, so that C code and other programs see it too."""
    changed = environment._data.items() ^ held.items() if environment._data != held else ()
    for name, _ in changed:
        if name in held:
            os.environ[os.fsdecode(name)] = os.fsdecode(held[name])
        else:
            os.environ.pop(os.fsdecode(name), None)
    return bool(changed)


def queued_in(queue: SimpleQueue[Any]) -> list[Any]:
    """It can be read only by emptying it, so all is put back."""
    items = _drained(queue)
    for item in items:
        queue.put(item)
    return items


def reset_queue(queue: SimpleQueue[Any], held: list[Any]) -> bool:
    now = _drained(queue)
    for item in held:
        queue.put(item)
    return len(now) != len(held) or not all(map(is_, now, held))


def _drained(queue: SimpleQueue[Any]) -> list[Any]:
    items = []
    with suppress(Empty):
        while True:
            items.append(queue.get_nowait())
    return items
