"""What a saga that publishes commands is handed."""

from collections.abc import Coroutine, Generator
from datetime import datetime, timedelta
from numbers import Number
from typing import Any

from sagaharness.kernel.timers import Timer, micros
from sagaharness.model.errors import SetupError
from sagaharness.model.messages import Command, name_of
from sagaharness.model.values import Uncopied
from sagaharness.world.world import World


class Done(Coroutine[Any, Any, Any]):
    """The result of something that has happened already, so awaiting it is optional."""

    def __await__(self) -> Generator[Any, None, Any]:
        return self._value()
        yield

    def _value(self) -> Any:
        return None

    def send(self, value: Any) -> Any:
        raise StopIteration(self._value())

    def throw(self, error: Any, *_: Any) -> Any:
        raise error

    def close(self) -> None:
        pass


class Scheduled(Done, Uncopied):
    """A timer of the bus."""

    def __init__(self, timer: Timer) -> None:
        self._timer = timer

    def _value(self) -> Any:
        return self

    def cancel(self) -> Done:
        self._timer.cancel()
        return Done()

    def __repr__(self) -> str:
        return f"<timer for {name_of(self._timer.args[0])}>"


class Bus(Uncopied):
    """What a saga gets for its `bus` parameter. Each method works with or without `await`."""

    def __init__(self, world: World) -> None:
        self._world = world

    def publish(self, command: Any = None, /, **fields: Any) -> Done:
        """Send a command: an object, or a name with its fields."""
        if command is None:
            command = fields.pop("command", None)
        if command is None or type(command) is list:
            raise TypeError(f"publish takes one command, not {'None' if command is None else 'a list'}")
        if isinstance(command, str):
            command = Command(name_of(command), fields)
        elif fields:
            raise TypeError("publish takes a command object, or a name and fields, but not an object and fields")
        self._world.publish(command)
        return Done()

    send = publish

    def schedule(self, delay: float | timedelta | datetime, event: Any) -> Scheduled:
        """Deliver an event to the saga later, even if it crashes meanwhile."""
        world = self._world
        if isinstance(delay, datetime):
            delay = delay.timestamp() - world.now.timestamp()
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        if not isinstance(seconds, Number):
            world.scheduler.abort(SetupError(f"{delay!r} is not a delay. Write bus.schedule(seconds, event)."))
        arguments = event, "timer", None, world.instances.current if world.history.instances else None
        return Scheduled(world.scheduler.call_later(micros(seconds), world.outside, world.deliver, *arguments))

    def __repr__(self) -> str:
        return "<bus>"
