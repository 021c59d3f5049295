"""What the world asks of a way of reaching participants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from sagaharness.kernel.process import Process
from sagaharness.world.world import World


class Seam:
    """Turns each use of a client into a `Call`. One object serves all runs, so it keeps nothing of any."""

    hands_over = False
    """Whether the saga is given what `connect` returns, as a parameter or through `patch`."""
    bounds: Sequence[str] = ()
    """What it takes for granted, each as it would end the sentence "The pass holds for ..."."""

    def prepare(self, world: World) -> None:
        """Once in each run, before any participant is built."""

    def connect(self, world: World, name: str, fake: Any) -> Any:
        """For each of its participants, as soon as that is built. A stub has None for its `fake`.

        Return what the saga is to be handed, if anything: one thing for all its processes, or a `PerProcess`.
        """

    def start(self, world: World) -> None:
        """Once in each run, when all participants are built. It may block."""

    def check_name(self, name: str) -> None:
        """Raise a `SetupError` if a fault aims at a name that no call of this seam could have."""


class Store(Seam, ABC):
    """A seam to the saga's own database, given as `store=`. Its calls are named `store.something`."""

    @abstractmethod
    def build(self) -> Any:
        """The store as each run first finds it. The test sees it as `participants["store"]`."""

    @abstractmethod
    def disconnect(self, world: World, process: Process) -> Any:
        """A process of the saga has died. Do what the server would, such as roll back. It may be async."""
