"""Host a service: a few functions that run side by side in one process, under a supervisor."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from sagaharness.brokers.broker import Broker
from sagaharness.brokers.codec import Codec
from sagaharness.extend import (
    NO_EVENT,
    Delivery,
    Host,
    Question,
    Runtime,
    SetupError,
    ThreadIdentity,
    World,
    is_async,
    is_control_flow,
    resolve,
    wanted,
)


class Service(Runtime):
    is_durable = True
    bounds: Sequence[str] = ("a broker that has each topic and queue, never restarts, and drops no live consumer",)

    def __init__(self, *loops: Callable[..., Any], codec: Codec) -> None:
        if not (loops and all(map(callable, loops))):
            raise SetupError(f"Give the functions that the service runs: {type(self).__name__}(consume, codec=...).")
        if not (isinstance(codec, Codec) and all(map(callable, codec))):
            raise SetupError(f"codec cannot be {codec!r}. Give Codec(encode, decode), which are two functions.")
        self.code, self.codec = loops, codec

    @abstractmethod
    def broker(self, world: World) -> Broker: ...

    def takes(self, available: Collection[str]) -> Collection[str]:
        return {name for loop in self.code for name in wanted(loop, available)}

    def host(self, world: World) -> Host:
        shared = world.scheduler.locals
        if Broker not in shared:
            shared[Broker] = self.broker(world)
        return ServiceHost(world, shared[Broker], self)


class ServiceHost(Host):
    answers_at_once = True

    def __init__(self, world: World, broker: Broker, service: Service) -> None:
        self.world, self.broker, self.loops = world, broker, service.code
        self.running = 0

    def boot(self) -> None:
        world = self.world
        world.history.reacts = True
        if self.replica:
            world.history.ask(REPLICAS)
        self.running = len(self.loops)
        for position, loop in enumerate(self.loops):
            world.scheduler.spawn(self.process, self._in_thread if position and not is_async(loop) else self._run, loop)

    def _in_thread(self, loop: Callable[..., Any]) -> None:
        """So that it has its own of whatever a library keeps for each thread, such as a database connection."""
        with ThreadIdentity(self.world.scheduler, threading.Thread(name=_name_of(loop), daemon=True)) as identity:
            identity.separate_locals(loop)
            self._run(loop)

    def _run(self, loop: Callable[..., Any]) -> None:
        world, process = self.world, self.process
        try:
            provided = world.provide()
            resolve(loop(**{name: provided[name] for name in wanted(loop, provided)}))
        except BaseException as error:
            if is_control_flow(error) or world.scheduler.closed:
                raise
            if not world.escalates(error):
                if self.broker.follows_a_fault(error):
                    return world.restart(self)
                world.scheduler.uncaught(process, _name_of(loop), error)
        self.running -= 1
        if not self.running:
            self._put_down()

    def deliver(self, delivery: Delivery) -> bool:
        if delivery.event is NO_EVENT:
            raise SetupError("A consumer waits for a message. Give the harness an event: events=[OrderPlaced(...)].")
        self.broker.deliver(delivery)
        return True

    def crash(self) -> None:
        self._put_down()
        self.broker.disconnect(self.process)
        self.broker.wake()

    def _put_down(self) -> None:
        in_hand = self.broker.in_hand
        self.broker.in_hand = {consumer: held for consumer, held in in_hand.items() if held[0] is not self.process}

    @property
    def waiting(self) -> str | None:
        for process, name in self.broker.in_hand.values():
            if process is self.process:
                return f"the handler of {name}"
        record = next(self.broker.unread(), None)
        return f"the consumer that should read {record.name}" if record else None

    def wake(self) -> bool:
        for record in self.broker.unclaimed():
            if record.delivery:
                self.world.history.ask(
                    Question(
                        f"{record.name} was sent to {record.message.topic!r}, where the saga does not listen.",
                        "What the saga would do with it was never tested.",
                        "Have the codec's encode send it where the saga listens, or return None if it is not for it.",
                    )
                )
        return False


def _name_of(loop: Callable[..., Any]) -> str:
    return getattr(loop.func if isinstance(loop, partial) else loop, "__qualname__", "the service")


REPLICAS = Question(
    "The service has several replicas on one broker.",
    "A real broker gives a slow replica's messages to another, and the simulated one does so only after a crash.",
    "Leave out replicas=, and test races on the handler itself: SagaHarness(handle=..., replicas=2).",
)
