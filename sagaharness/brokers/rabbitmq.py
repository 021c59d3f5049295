"""RabbitMQ: exchanges, queues, and the channel on which both of its clients work."""

from __future__ import annotations

from bisect import insort
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaharness.brokers.broker import ACK, Broker, Record
from sagaharness.brokers.codec import Codec, Message
from sagaharness.brokers.service import Service
from sagaharness.extend import Process, Question, World

DELIVERY_LIMIT = 20


class RabbitMQ(Service):
    """Stands in the factory's place. Each of `loops` runs for as long as the process lives."""

    def broker(self, world: World) -> Broker:
        return RabbitBroker(world, self.codec)


@dataclass(eq=False)
class Queue:
    name: str
    owner: Any = None
    """The connection with which an exclusive queue ends."""
    auto_delete: bool = False
    had_consumer: bool = False
    is_deleted: bool = False
    records: list[Record] = field(default_factory=list)
    has_delivery_limit: bool = False
    taken: Counter[Record] = field(default_factory=Counter)
    bindings: set[tuple[str, str]] = field(default_factory=set)


class RabbitBroker(Broker):
    def __init__(self, world: World, codec: Codec) -> None:
        super().__init__(world, codec)
        self.queues: dict[str, Queue] = {}
        self.exchanges: dict[str, str] = {}
        self.channels: list[Channel] = []
        self.unrouted: list[Record] = []

    def queue(self, name: str) -> Queue:
        """One that the saga never declares is taken to have been made for it."""
        return self.queues.setdefault(name, Queue(name))

    def keep(self, record: Record) -> None:
        exchange, key = record.message.exchange, record.message.topic
        kind = self.exchanges.get(exchange, "topic")
        queues = [
            queue
            for queue in self.queues.values()
            if any(source == exchange and _routes(kind, pattern, key) for source, pattern in queue.bindings)
        ]
        for queue in queues if exchange else [self.queue(key)]:
            if not queue.is_deleted:
                queue.records.append(record)
        if exchange and not queues:
            self.unrouted.append(record)

    def disconnect(self, process: Process) -> None:
        for connection in [channel.connection for channel in self.channels if channel.process is process]:
            self.close(connection)

    def close(self, connection: Any) -> None:
        for channel in self.channels:
            if channel.connection is connection:
                channel.close()
        for queue in self.queues.values():
            if queue.owner is connection:
                queue.is_deleted, queue.records = True, []

    def unread(self) -> Iterator[Record]:
        return (record for queue in self.queues.values() if queue.had_consumer for record in queue.records)

    def unclaimed(self) -> Iterator[Record]:
        yield from self.unrouted
        yield from (record for queue in self.queues.values() if not queue.had_consumer for record in queue.records)


def _routes(kind: str, pattern: str, key: str) -> bool:
    return _matches(pattern.split("."), key.split(".")) if kind == "topic" else kind == "fanout" or pattern == key


def _matches(pattern: Sequence[str], words: Sequence[str]) -> bool:
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(_matches(pattern[1:], words[skipped:]) for skipped in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and _matches(pattern[1:], words[1:])


class Subscription(NamedTuple):
    queue: Queue
    auto_ack: bool
    prefetch: int


class Delivered(NamedTuple):
    tag: int
    consumer_tag: str | None
    queue: Queue
    record: Record
    redelivered: bool


class Channel:
    def __init__(self, broker: RabbitBroker, connection: Any) -> None:
        self.broker, self.connection, self.process = broker, connection, broker.scheduler.running
        self.subscriptions: dict[str, Subscription] = {}
        self.unacked: dict[int, Delivered] = {}
        self.is_open, self.prefetch, self._last_tag = True, 0, 0
        broker.channels.append(self)

    def _refuse_arguments(self, method: str, arguments: Mapping[str, Any] | None) -> None:
        for name in (arguments or {}).keys() - {"x-queue-type"}:
            self.broker.refuse(f"the argument {name!r} of {method}")

    def declare_exchange(self, name: str, kind: Any, passive: bool, arguments: Any) -> None:
        self._refuse_arguments("exchange_declare", arguments)
        if (kind := getattr(kind, "value", kind)) not in ("direct", "fanout", "topic"):
            self.broker.refuse(f"an exchange of the type {kind!r}")
        if not passive:
            self.broker.exchanges[name] = kind

    def declare_queue(self, name: str, exclusive: bool, auto_delete: bool, arguments: Any) -> Queue:
        arguments = dict(arguments or {})
        is_unlimited = arguments.get("x-delivery-limit") == -1 and arguments.pop("x-delivery-limit")
        self._refuse_arguments("queue_declare", arguments)
        queue = self.broker.queue(name or f"amq.gen-{len(self.broker.queues)}")
        queue.is_deleted, queue.auto_delete = False, queue.auto_delete or auto_delete
        queue.has_delivery_limit |= arguments.get("x-queue-type") == "quorum" and not is_unlimited
        if exclusive:
            queue.owner = self.connection
        return queue

    def bind(self, queue: str, exchange: str, key: str, arguments: Any) -> None:
        self._refuse_arguments("queue_bind", arguments)
        self.broker.queue(queue).bindings.add((exchange, key))

    def limit(self, count: int, size: int, is_global: bool) -> None:
        if size or is_global:
            self.broker.refuse("basic_qos with a size, or for a whole channel")
        self.prefetch = count

    def subscribe(self, name: str, auto_ack: bool, tag: str | None, arguments: Any) -> str:
        self._refuse_arguments("basic_consume", arguments)
        queue, tag = self.broker.queue(name), tag or f"ctag{self.broker.scheduler.next_serial()}"
        queue.had_consumer = True
        self.subscriptions[tag] = Subscription(queue, auto_ack, self.prefetch)
        self.broker.wake()
        return tag

    def cancel(self, tag: str) -> None:
        if (subscription := self.subscriptions.pop(tag, None)) and (queue := subscription.queue).auto_delete:
            others = (each for channel in self.broker.channels for each in channel.subscriptions.values())
            if all(each.queue is not queue for each in others):
                queue.is_deleted, queue.records = True, []
        self.broker.wake()

    def ready(self) -> list[str]:
        """The consumers that have room for a message that waits, the oldest message first."""
        tags = [tag for tag, each in self.subscriptions.items() if each.queue.records and self._has_room(tag)]
        return sorted(tags, key=lambda tag: self.subscriptions[tag].queue.records[0].serial)

    def _has_room(self, tag: str) -> bool:
        limit = self.subscriptions[tag].prefetch
        return not limit or sum(each.consumer_tag == tag for each in self.unacked.values()) < limit

    def take(self, consumer_tag: str) -> Delivered:
        queue, auto_ack, _ = self.subscriptions[consumer_tag]
        return self._take(queue, auto_ack, consumer_tag)

    def get(self, name: str, auto_ack: bool) -> Delivered | None:
        queue = self.broker.queue(name)
        queue.had_consumer = True
        return self._take(queue, auto_ack, None) if queue.records else None

    def _take(self, queue: Queue, auto_ack: bool, consumer_tag: str | None) -> Delivered:
        record = queue.records.pop(0)
        self._last_tag += 1
        delivered = Delivered(self._last_tag, consumer_tag, queue, record, record in queue.taken)
        queue.taken[record] += 1
        if queue.has_delivery_limit and queue.taken[record] > DELIVERY_LIMIT + 1:
            self.broker.world.history.ask(_over_the_limit(queue))
        if not auto_ack:
            self.unacked[delivered.tag] = delivered
        return delivered

    def publish(self, message: Message) -> bool:
        for name in message.properties.keys() & {"expiration"}:
            self.broker.refuse(f"a message's {name}")
        return self.broker.publish(message)[0]

    def settle(self, tag: int, *, multiple: bool, requeue: bool) -> bool:
        """Acknowledge or reject. A tag that is not outstanding closes the channel, and gives False."""
        if tag not in self.unacked and not (multiple and tag == 0):
            self.close()
            return False
        tags = [each for each in self.unacked if each <= tag or not tag] if multiple else [tag]
        self.broker.request(ACK, lambda: self._release(tags, requeue), delivery_tag=tag, requeue=requeue)
        return True

    def _release(self, tags: list[int], requeue: bool) -> None:
        for tag in tags:
            if (delivered := self.unacked.pop(tag, None)) and requeue and not delivered.queue.is_deleted:
                insort(delivered.queue.records, delivered.record, key=lambda record: record.serial)
        self.broker.wake()

    def close(self) -> None:
        self.is_open = False
        self._release(list(self.unacked), requeue=True)
        for tag in list(self.subscriptions):
            self.cancel(tag)


def _over_the_limit(queue: Queue) -> Question:
    return Question(
        f"A message comes back to the quorum queue {queue.name!r} more than {DELIVERY_LIMIT} times.",
        "By default RabbitMQ 4 then drops it, and a policy that changes this cannot be seen.",
        'Declare the queue with "x-delivery-limit": -1, or escalate before the limit.',
    )


def properties_of(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, apart from the headers."""
    return {name: value for name, value in properties.items() if value not in (None, "") and name != "headers"}
