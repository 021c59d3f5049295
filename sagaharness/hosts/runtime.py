"""What a harness asks of a way of running sagas."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from sagaharness.world.host import Host
from sagaharness.world.world import World


class Runtime(ABC):
    """Stands in the place of the saga's factory. One object serves all runs, so it keeps nothing of any."""

    is_durable = False
    """Whether it keeps the saga's progress by itself, so that crashes are searched with no `store`."""
    code: Sequence[Any] = ()
    """The user's classes and functions that run in its processes."""
    bounds: Sequence[str] = ()
    """What it takes for granted, each as it would end the sentence "The pass holds for ..."."""

    def takes(self, available: Collection[str]) -> Collection[str]:
        """Those of these participants that its hosts will look for in `world.provide()`."""
        return available

    @abstractmethod
    def host(self, world: World) -> Host:
        """A new host for one run. The participants are built after this, and before its `boot`."""
