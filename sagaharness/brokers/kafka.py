"""Kafka: a log for each partition, an offset for each group, and what its two clients do alike."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from sagaharness.brokers.broker import COMMIT, Broker, Record
from sagaharness.brokers.codec import Codec, Message
from sagaharness.brokers.service import Service
from sagaharness.extend import Process, SetupError, Timer, World, micros

Partition = tuple[str, int]
Place = tuple[str, int, int]
"""A topic, a partition and an offset."""
REJOIN_BACKOFF = 1.0
BATCHING = 0.001
"""How long a consumer that takes batches waits after the first record, so that those sent with it are in the batch."""


class Kafka(Service):
    """Stands in the factory's place. Each of `loops` runs for as long as the process lives."""

    def __init__(self, *loops: Callable[..., Any], codec: Codec, partitions: int = 1) -> None:
        super().__init__(*loops, codec=codec)
        if type(partitions) is not int or partitions < 1:
            raise SetupError(f"partitions cannot be {partitions!r}. Give a whole number, such as 3.")
        self.partitions = partitions
        self.bounds = (*self.bounds, f"partitions={partitions}", "default settings in a producer older than the run")
        if partitions > 1:
            self.bounds = (*self.bounds, "records that keep their order across partitions")

    def broker(self, world: World) -> Broker:
        return KafkaBroker(world, self.codec, self.partitions)


class KafkaBroker(Broker):
    def __init__(self, world: World, codec: Codec, partitions: int) -> None:
        super().__init__(world, codec)
        self.partitions = partitions
        self.logs: dict[Partition, list[Record]] = defaultdict(list)
        self.committed: dict[str | None, dict[Partition, int]] = defaultdict(dict)
        self.consumers: list[Consumer] = []
        self.subscribed: set[str] = set()
        """Each topic that has ever had a consumer."""
        self.reached: dict[Partition, int] = defaultdict(int)
        """The furthest that any consumer has come."""
        self.takes_commits = True

    def keep(self, record: Record, partition: int | None = None) -> Place:
        topic, key = record.message.topic, record.message.key
        if partition is None:
            partition = (record.serial if key is None else crc32(key)) % self.partitions
        self.logs[topic, partition].append(record)
        return topic, partition, len(self.logs[topic, partition]) - 1

    def disconnect(self, process: Process) -> None:
        self.regroup([each for each in self.consumers if each.process is not process])

    def regroup(self, consumers: list[Consumer]) -> None:
        """Share each topic's partitions among the members of each group."""
        self.consumers = consumers
        for consumer in consumers:
            own = []
            for topic in consumer.topics:
                members = [each for each in consumers if consumer.shares_with(each) and topic in each.topics]
                own += [(topic, number) for number in range(members.index(consumer), self.partitions, len(members))]
            consumer.assign(own)
        self.wake()

    def unread(self) -> Iterator[Record]:
        for partition, log in self.logs.items():
            if partition[0] in self.subscribed:
                yield from log[self.reached[partition] :]

    def unclaimed(self) -> Iterator[Record]:
        return (record for (topic, _), log in self.logs.items() if topic not in self.subscribed for record in log)


class Consumer:
    def __init__(
        self, broker: KafkaBroker, group: str | None, *, from_start: bool, auto_commit: bool, auto_store: bool = True
    ) -> None:
        self.broker, self.process, self.group = broker, broker.scheduler.running, group
        self.from_start, self.auto_commit, self.auto_store = from_start, auto_commit and group is not None, auto_store
        self.topics: list[str] = []
        self.positions: dict[Partition, int] = {}
        self.stored: dict[Partition, int] = {}
        """What a commit with no offsets commits."""
        self.paused: set[Partition] = set()

    def shares_with(self, other: Consumer) -> bool:
        return other is self or (self.group is not None and other.group == self.group)

    def subscribe(self, topics: Collection[str]) -> None:
        broker = self.broker
        self.topics = list(topics)
        # The server that takes a group's commits is also the one that lets a consumer join it.
        while not (broker.takes_commits or self.commit({})):
            broker.wait(lambda: False, REJOIN_BACKOFF)
        # The service has run before, so the first group on a topic has committed up to where the test begins.
        for topic in set(topics) - broker.subscribed:
            broker.committed[self.group] |= {(topic, number): 0 for number in range(broker.partitions)}
        broker.subscribed.update(topics)
        broker.regroup(broker.consumers if self in broker.consumers else [*broker.consumers, self])
        broker.committed.pop(None, None)

    def assign(self, partitions: list[Partition]) -> None:
        broker, kept = self.broker, self.positions
        known = broker.committed[self.group] | kept
        self.positions = {
            each: known.get(each, 0 if self.from_start else len(broker.logs[each])) for each in partitions
        }
        self.stored = {each: offset for each, offset in self.stored.items() if each in self.positions}
        for partition in self.positions:
            self.seek(partition, self.positions[partition])

    def seek(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = offset
        self.broker.reached[partition] = max(self.broker.reached[partition], offset)

    def ready(self, among: Collection[Partition] = ()) -> list[Partition]:
        open_ = (each for each in self.positions if each not in self.paused and (not among or each in among))
        return [each for each in open_ if self.positions[each] < len(self.broker.logs[each])]

    def comes_back(self) -> None:
        self.broker.hand_over(self, ())

    def take(self, most: int | None, among: Collection[Partition] = ()) -> list[tuple[Place, Record]]:
        """The oldest of the records that are ready."""
        logs, taken = self.broker.logs, list[tuple[Place, Record]]()
        while len(taken) != most and (ready := self.ready(among)):
            partition = min(ready, key=lambda each: logs[each][self.positions[each]].serial)
            offset = self.positions[partition]
            taken.append(((*partition, offset), logs[partition][offset]))
            self.seek(partition, offset + 1)
        self.broker.hand_over(self, [record for _, record in taken])
        if taken and self.auto_store:
            self.store({place[:2]: place[2] + 1 for place, _ in taken})
        return taken

    def store(self, offsets: Mapping[Partition, int]) -> None:
        self.stored |= offsets
        # The client's timer may fire at any moment. A fault on this call is the case in which it comes too late.
        if self.auto_commit:
            self.commit(self.stored)

    def commit(self, offsets: Mapping[Partition, int]) -> bool:
        committed, offsets = self.broker.committed[self.group], dict(offsets)
        named = {f"{topic}[{number}]": offset for (topic, number), offset in offsets.items()}
        self.broker.takes_commits = self.broker.request(COMMIT, lambda: committed.update(offsets), offsets=named)
        return self.broker.takes_commits

    def committed(self, partition: Partition) -> int | None:
        return self.broker.committed[self.group].get(partition) or None

    @property
    def uncommitted(self) -> dict[Partition, int]:
        return {each: offset for each, offset in self.stored.items() if offset != self.committed(each)}

    def leave(self) -> None:
        if self.auto_commit and self.uncommitted:
            self.commit(self.stored)
        self.comes_back()
        self.assign([])
        self.broker.regroup([each for each in self.broker.consumers if each is not self])


@dataclass
class Outgoing:
    message: Message
    partition: int | None
    report: Callable[[Place | None], None]
    """Told where the message was put, or None once the client has given up. It must not block."""


class Producer:
    """It keeps messages in memory for a moment, so a crash can lose one that the saga has handed over."""

    def __init__(self, broker: KafkaBroker, *, linger: float, gives_up_after: float) -> None:
        self.broker, self.scheduler, self.process = broker, broker.scheduler, broker.scheduler.running
        self.linger, self.gives_up_after = linger, gives_up_after
        self.buffer: deque[Outgoing] = deque()
        self.unreported = 0
        self._timer: Timer | None = None
        self._is_sending = False

    def add(self, outgoing: Outgoing) -> None:
        if outgoing.partition is not None and not 0 <= outgoing.partition < self.broker.partitions:
            self.scheduler.abort(SetupError(f"No topic has a partition {outgoing.partition}. Give Kafka(partitions=)."))
        self.buffer.append(outgoing)
        self.unreported += 1
        if self._timer is None:
            job = self.scheduler.spawn, self.process, self.send
            self._timer = self.scheduler.call_later(micros(self.linger), self.process, *job)

    def send(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._is_sending:
            return
        self._is_sending = True
        while self.buffer:
            outgoing = self.buffer.popleft()
            is_confirmed, place = self.broker.publish(outgoing.message, partition=outgoing.partition)
            if is_confirmed:
                self._report(outgoing, place)
            else:
                self.scheduler.call_later(micros(self.gives_up_after), self.process, self._report, outgoing, None)
        self._is_sending = False

    def _report(self, outgoing: Outgoing, place: Place | None) -> None:
        self.unreported -= 1
        outgoing.report(place)
        self.broker.wake()
