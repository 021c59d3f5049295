"""What the world asks of whatever runs a saga."""

from abc import ABC, abstractmethod
from typing import Any

from sagaharness.kernel.process import Process
from sagaharness.model.history import Delivery


class Host(ABC):
    """One replica of a saga. It has one process at a time, and lasts for the whole run."""

    process: Process
    """The cluster sets a new one before each `boot`."""
    replica = incarnation = 0
    """Its position in the cluster, and a number that no other process of the run has."""
    saga: Any = None
    """What the test sees as `run.saga`."""
    is_up = True
    """False until the first `boot` has got far enough for events to be delivered."""
    is_building = False
    """Whether the saga's factory is running."""
    is_cancellable = False
    recovers = False
    """Whether, as it boots after a crash, it takes up the unfinished work that it finds."""
    answers_at_once = False
    """Whether its calls are answered even while a test steps the run by hand."""

    @abstractmethod
    def boot(self) -> None:
        """Start in a new process, at first and after each crash. It runs on a fiber of that process, and may block."""

    @abstractmethod
    def deliver(self, delivery: Delivery) -> bool:
        """Accept an event, without blocking. Say whether it is one that a broker might deliver twice."""

    @abstractmethod
    def crash(self) -> None:
        """The process has died. Forget what it held, and put back the events that it had not finished with."""

    @property
    @abstractmethod
    def waiting(self) -> str | None:
        """The part of the saga that has begun and not ended, in words for a report."""

    @property
    def trouble(self) -> str | None:
        """A sentence that says what its runtime keeps retrying in vain, if that is why it is `waiting`."""
        return None

    def cancel(self) -> None:
        """Cancel the saga, as its caller would. Only asked of a host that `is_cancellable`."""
        raise NotImplementedError

    def starts_instance(self, delivery: Delivery) -> bool:
        """Whether the event begins an instance of the saga, whatever is delivered before it."""
        return False

    def can_cancel(self, instance: int) -> bool:
        """Whether cancelling this instance now would do anything."""
        return self.is_cancellable

    def cancel_instance(self, instance: int) -> None:
        """A host that runs several instances at once cancels only this one."""
        self.cancel()

    def wake(self) -> bool:
        """Nothing is left to happen. Start any work that waited for that, and say whether there was some."""
        return False
