"""aiokafka's producer and consumer on the simulated Kafka."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import aiokafka
from aiokafka import ConsumerRecord, TopicPartition, errors
from aiokafka.structs import RecordMetadata

from sagaharness.brokers import kafka
from sagaharness.brokers.broker import Record
from sagaharness.brokers.codec import Message, as_bytes
from sagaharness.brokers.kafka import BATCHING, KafkaBroker, Outgoing, Place
from sagaharness.brokers.stand_ins import stand_in


class _Client:
    def __init__(self, broker: KafkaBroker, client: Any, options: Mapping[str, Any]) -> None:
        self.broker, self.client, self.options = broker, client, options
        self.is_started = self.is_stopped = False

    async def start(self) -> None:
        self.is_started = True

    async def stop(self) -> None:
        self.is_stopped = True

    async def __aenter__(self) -> Any:
        await self.client.start()
        return self.client

    async def __aexit__(self, *_: object) -> None:
        await self.client.stop()

    def convert(self, option: str, value: Any) -> Any:
        function = self.options.get(option)
        return function(value) if function else value

    def check_started(self) -> None:
        if not self.is_started:
            self.broker.refuse(f"an {type(self.client).__name__} that it has not started")


class Producer(_Client):
    def __init__(self, broker: KafkaBroker, client: Any, **options: Any) -> None:
        super().__init__(broker, client, options)
        if options.get("transactional_id"):
            broker.refuse("AIOKafkaProducer(transactional_id=)")
        if options.get("acks") == 0:
            broker.refuse("acks=0")
        linger, gives_up_after = options.get("linger_ms", 0) / 1000, options.get("request_timeout_ms", 40_000) / 1000
        self.producer = kafka.Producer(broker, linger=linger, gives_up_after=gives_up_after)

    async def send(
        self,
        topic: str,
        value: Any = None,
        key: Any = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: Any = None,
    ) -> asyncio.Future[Any]:
        self.check_started()
        if self.is_stopped:
            raise errors.ProducerClosed
        if timestamp_ms is not None:
            self.broker.refuse("AIOKafkaProducer.send(timestamp_ms=)")
        value, key = self.convert("value_serializer", value), self.convert("key_serializer", key)
        for each in value, key:
            if not isinstance(each, bytes | bytearray | memoryview | None):
                raise TypeError(f"a bytes-like object is required, not {type(each).__name__!r}")
        value, key = (None if each is None else bytes(each) for each in (value, key))
        sent = asyncio.get_running_loop().create_future()
        self.producer.add(Outgoing(Message(topic, value, key, dict(headers or ())), partition, partial(_report, sent)))
        return sent

    async def send_and_wait(self, *args: Any, **kwargs: Any) -> Any:
        return await (await self.client.send(*args, **kwargs))

    async def flush(self) -> None:
        await self.broker.wait_async(lambda: not self.producer.unreported)

    async def stop(self) -> None:
        await self.flush()
        await super().stop()


def _report(sent: asyncio.Future[Any], place: Place | None) -> None:
    if sent.done():
        return
    if place is None:
        sent.set_exception(errors.RequestTimedOutError())
    else:
        topic, partition, offset = place
        sent.set_result(RecordMetadata(topic, partition, TopicPartition(topic, partition), offset, -1, 0, 0))


class Consumer(_Client):
    def __init__(self, broker: KafkaBroker, client: Any, *topics: str, **options: Any) -> None:
        super().__init__(broker, client, options)
        self.topics = topics
        self.consumer = kafka.Consumer(
            broker,
            options.get("group_id"),
            from_start=options.get("auto_offset_reset") == "earliest",
            auto_commit=options.get("enable_auto_commit", True),
        )

    def subscribe(self, topics: Any = (), pattern: str | None = None, listener: Any = None) -> None:
        if pattern or listener:
            self.broker.refuse(f"AIOKafkaConsumer.subscribe({'pattern' if pattern else 'listener'}=)")
        self.topics = topics
        if self.is_started:
            self.consumer.subscribe(topics)

    async def start(self) -> None:
        await super().start()
        self.consumer.subscribe(self.topics)

    async def stop(self) -> None:
        await super().stop()
        self.consumer.leave()

    def assignment(self) -> set[TopicPartition]:
        return {TopicPartition(*partition) for partition in self.consumer.positions}

    async def _take(self, most: int | None, among: Any, timeout: float | None) -> list[Any]:
        self.check_started()
        if self.is_stopped:
            raise errors.ConsumerStoppedError
        self.consumer.comes_back()
        if not self.consumer.ready(among):
            await self.broker.wait_async(lambda: self.is_stopped or self.consumer.ready(among), timeout)
            await self.broker.wait_async(lambda: most == 1 or not self.consumer.ready(among), BATCHING)
        return [self._record(place, record) for place, record in self.consumer.take(most, among)]

    def _record(self, place: Place, record: Record) -> Any:
        message = record.message
        key, value = self.convert("key_deserializer", message.key), self.convert("value_deserializer", message.value)
        key_size, value_size = (-1 if each is None else len(each) for each in (message.key, message.value))
        headers = tuple((name, as_bytes(each)) for name, each in message.headers.items())
        return ConsumerRecord(*place, record.millis, 0, key, value, None, key_size, value_size, headers)

    async def getone(self, *partitions: TopicPartition) -> Any:
        for record in await self._take(1, partitions, None):
            return record
        raise errors.ConsumerStoppedError

    async def getmany(self, *partitions: TopicPartition, timeout_ms: int = 0, max_records: int | None = None) -> Any:
        batches: dict[TopicPartition, list[Any]] = {}
        most = max_records or self.options.get("max_poll_records")
        for record in await self._take(most, partitions, self.broker.poll_time(timeout_ms / 1000)):
            batches.setdefault(TopicPartition(record.topic, record.partition), []).append(record)
        return batches

    def __aiter__(self) -> Any:
        return self.client

    async def __anext__(self) -> Any:
        try:
            return await self.client.getone()
        except errors.ConsumerStoppedError:
            raise StopAsyncIteration from None

    async def commit(self, offsets: Mapping[TopicPartition, Any] | None = None) -> None:
        if self.consumer.group is None:
            raise errors.IllegalOperation("Requires group_id")
        given = self.consumer.positions if offsets is None else offsets
        if not self.consumer.commit({each: at if isinstance(at, int) else at[0] for each, at in given.items()}):
            raise errors.CommitFailedError("the group has rebalanced")

    async def committed(self, partition: TopicPartition) -> int | None:
        return self.consumer.committed(partition)

    async def position(self, partition: TopicPartition) -> int:
        return self.consumer.positions[partition]

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self.consumer.seek(partition, offset)
        self.broker.wake()

    def pause(self, *partitions: TopicPartition) -> None:
        self.consumer.paused.update(partitions)

    def resume(self, *partitions: TopicPartition) -> None:
        self.consumer.paused.difference_update(partitions)
        self.broker.wake()


stand_in(aiokafka.AIOKafkaProducer, Producer, KafkaBroker)
stand_in(aiokafka.AIOKafkaConsumer, Consumer, KafkaBroker)
