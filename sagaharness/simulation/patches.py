"""Change an attribute for the length of a run."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from itertools import repeat
from operator import is_not
from typing import Any

from sagaharness.simulation.native import members_of
from sagaharness.simulation.scheduler import current

ABSENT: Any = object()
Patch = tuple[Any, str, Any]
"""An object, the name of an attribute, and the value to give it."""


def apply(patches: list[Patch]) -> list[Patch]:
    """Set each attribute, and return the patches that undo this."""
    undo = []
    for owner, name, value in patches:
        undo.append((owner, name, owner.__dict__.get(name, ABSENT)))
        if value is ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, value)
    undo.reverse()
    return undo


class Patchwork:
    """Many patches that go on and off often, each time a test steps its saga. The loops over them run in C."""

    def __init__(self, patches: list[Patch]) -> None:
        self.size = len(patches)
        self._owners, self._names, self._values = zip(*patches, strict=True)
        self._members = list(map(members_of, self._owners))
        self._found: list[Any] = []

    def put_on(self) -> None:
        found = list(map(dict.get, self._members, self._names, repeat(ABSENT)))
        if not self._found or any(map(is_not, found, self._found)):
            self._found = found
            before = list(zip(self._owners, self._names, found, strict=True))
            self._restore = list(zip(*(each for each in before if each[2] is not ABSENT), strict=True))
            self._remove = list(zip(*(each[:2] for each in before if each[2] is ABSENT), strict=True))
        _each(map(setattr, self._owners, self._names, self._values))

    def take_off(self) -> None:
        _each(map(setattr, *self._restore))
        if self._remove:
            _each(map(delattr, *self._remove))


_each = deque[object](maxlen=0).extend


def in_runs(virtual: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `virtual`, given the scheduler first, inside a run, and `real` everywhere else."""

    @wraps(real)
    def either(*args: Any, **kwargs: Any) -> Any:
        scheduler = current()
        return virtual(scheduler, *args, **kwargs) if scheduler else real(*args, **kwargs)

    return either
