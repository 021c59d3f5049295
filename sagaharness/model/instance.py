"""One go of the saga, and the names by which a test or a plan can refer to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sagaharness.model.arguments import contents, reference, references
from sagaharness.model.fault import InstanceName, instance_name


@dataclass(slots=True, eq=False)
class Instance:
    event: Any
    """The first of its events."""
    key: Any
    """What `correlate` says of that event, or else the event itself."""
    saga: Any = None
    """Its own object, if it has one."""
    result: Any = None
    error: BaseException | None = None
    name: tuple[int, InstanceName] = (0, "")
    """Kept by `name_at`, with the number of instances among which it holds."""


def name_at(position: int, instances: Sequence[Instance]) -> InstanceName:
    """Its key; or, of a key with fields, the first string or number that no other instance's has."""
    instance = instances[position]
    if type(instance.key) in (str, int):
        name: InstanceName = instance.key
        return name
    if instance.name[0] != len(instances):
        key, others = instance.key, _held_by_others(position, instances)
        own = (value for value in contents(key) if type(value) in (str, int) and reference(value) not in others)
        instance.name = len(instances), next(own, instance_name(key))
    return instance.name[1]


def is_named(name: InstanceName, position: int, instances: Sequence[Instance]) -> bool:
    if name_at(position, instances) == name:
        return True
    for other in range(len(instances)):
        if other != position and name_at(other, instances) == name:
            return False
    key = instances[position].key
    return name == instance_name(key) or reference(name) in references(key) - _held_by_others(position, instances)


def _held_by_others(position: int, instances: Sequence[Instance]) -> set[Any]:
    return references([each.key for at, each in enumerate(instances) if at != position])
