"""confluent-kafka's `Producer` and `Consumer` on the simulated Kafka."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import OFFSET_INVALID, TIMESTAMP_CREATE_TIME, KafkaError, KafkaException, TopicPartition

from sagaharness.brokers import kafka
from sagaharness.brokers.codec import Message, as_bytes
from sagaharness.brokers.kafka import BATCHING, KafkaBroker, Outgoing, Partition, Place
from sagaharness.brokers.stand_ins import stand_in


class _Client:
    def __init__(self, broker: KafkaBroker, client: Any, config: Any, options: Mapping[str, Any]) -> None:
        self.broker, self.client, self.config = broker, client, {**(config or {}), **options}
        self.config |= self.config.get("default.topic.config", {})
        self.callbacks: deque[Callable[[], Any]] = deque()
        for setting in ("transactional.id", "enable.partition.eof", "delivery.report.only.error"):
            if self.is_on(setting, default=False):
                broker.refuse(f"the setting {setting!r}")

    def is_on(self, setting: str, *, default: bool) -> bool:
        return str(self.config.get(setting, default)).lower() not in ("false", "0")

    def seconds(self, *names: str, default: float) -> float:
        return next((float(self.config[name]) / 1000 for name in names if name in self.config), default)

    def serve_callbacks(self) -> int:
        served = 0
        while self.callbacks:
            self.callbacks.popleft()()
            served += 1
        return served

    def __enter__(self) -> Any:
        return self.client


class Producer(_Client):
    needs_no_settings = True

    def __init__(self, broker: KafkaBroker, client: Any, config: Any = None, /, **options: Any) -> None:
        super().__init__(broker, client, config, options)
        if any(str(self.config.get(name)) == "0" for name in ("acks", "request.required.acks")):
            broker.refuse("acks=0")
        linger = self.seconds("linger.ms", "queue.buffering.max.ms", default=0.005)
        gives_up_after = self.seconds("message.timeout.ms", "delivery.timeout.ms", default=300)
        self.producer = kafka.Producer(broker, linger=linger, gives_up_after=gives_up_after)

    def produce(
        self,
        topic: str,
        value: Any = None,
        key: Any = None,
        partition: int = -1,
        callback: Any = None,
        on_delivery: Any = None,
        timestamp: int = 0,
        headers: Any = None,
    ) -> None:
        for each in value, key:
            if not isinstance(each, bytes | str | None):
                raise TypeError(f"a bytes-like object is required, not {type(each).__name__!r}")
        if timestamp:
            self.broker.refuse("Producer.produce(timestamp=)")
        headers = {name: as_bytes(each) for name, each in dict(headers or ()).items()}
        message = Message(topic, as_bytes(value), as_bytes(key), headers)
        report = partial(self._report, message, callback or on_delivery or self.config.get("on_delivery"))
        self.producer.add(Outgoing(message, None if partition == -1 else partition, report))

    def _report(self, message: Message, callback: Any, place: Place | None) -> None:
        error = None if place else KafkaError(KafkaError._MSG_TIMED_OUT)
        sent = _message(message, place or (message.topic, -1, -1), error=error)
        self.callbacks.append(partial(callback or (lambda *_: None), error, sent))

    def poll(self, timeout: float | None = -1) -> int:
        self.broker.wait(lambda: self.callbacks, _limit(timeout))
        return self.serve_callbacks()

    def flush(self, timeout: float | None = -1) -> int:
        if timeout != 0:
            self.producer.send()
        self.broker.wait(lambda: not self.producer.unreported, _limit(timeout))
        self.serve_callbacks()
        return len(self)

    def __len__(self) -> int:
        return self.producer.unreported + len(self.callbacks)

    def close(self) -> bool:
        return not self.flush()

    def __exit__(self, *_: object) -> None:
        self.close()


class Consumer(_Client):
    def __init__(self, broker: KafkaBroker, client: Any, config: Any = None, /, **options: Any) -> None:
        super().__init__(broker, client, config, options)
        if "group.id" not in self.config:
            raise ValueError("Failed to create consumer: group.id must be set")
        self._consumer = kafka.Consumer(
            broker,
            self.config["group.id"],
            from_start=self.config.get("auto.offset.reset") in ("earliest", "smallest", "beginning"),
            auto_commit=self.is_on("enable.auto.commit", default=True),
            auto_store=self.is_on("enable.auto.offset.store", default=True),
        )
        self.is_closed, self.on_revoke = False, None

    @property
    def consumer(self) -> kafka.Consumer:
        if self.is_closed:
            raise RuntimeError("Consumer closed")
        return self._consumer

    def subscribe(self, topics: list[str], on_assign: Any = None, on_revoke: Any = None, on_lost: Any = None) -> None:
        if not isinstance(topics, list):
            raise TypeError("expected list of topic unicode strings")
        if any(topic.startswith("^") for topic in topics):
            self.broker.refuse("Consumer.subscribe with a pattern")
        self.consumer.subscribe(topics)
        self.on_revoke = on_revoke
        if on_assign:
            self.callbacks.append(lambda: on_assign(self.client, self.assignment()))

    def assignment(self) -> list[TopicPartition]:
        return [TopicPartition(*partition) for partition in self.consumer.positions]

    def poll(self, timeout: float | None = -1) -> Any:
        return next(iter(self.consume(1, timeout)), None)

    def consume(self, num_messages: int = 1, timeout: float | None = -1) -> list[Any]:
        consumer = self.consumer
        consumer.comes_back()
        self.serve_callbacks()
        if not consumer.ready() and self.broker.wait(consumer.ready, self.broker.poll_time(_limit(timeout))):
            self.broker.wait(lambda: num_messages == 1, BATCHING)
        return [
            _message(record.message, place, timestamp=(TIMESTAMP_CREATE_TIME, record.millis))
            for place, record in consumer.take(num_messages)
        ]

    def store_offsets(self, message: Any = None, offsets: Any = None) -> None:
        if self.consumer.auto_store:
            raise KafkaException(KafkaError(KafkaError._INVALID_ARG))
        self.consumer.store(_offsets(message, offsets))

    def commit(self, message: Any = None, offsets: Any = None, asynchronous: bool = True) -> Any:
        wanted = _offsets(message, offsets) if message is not None or offsets else self.consumer.uncommitted
        error = None
        if not wanted:
            error = KafkaError(KafkaError._NO_OFFSET)
        elif not self.consumer.commit(wanted):
            error = KafkaError(KafkaError.REQUEST_TIMED_OUT)
        partitions = [TopicPartition(*partition, offset) for partition, offset in wanted.items()]
        if on_commit := self.config.get("on_commit"):
            self.callbacks.append(partial(on_commit, error, partitions))
        if error and not asynchronous:
            raise KafkaException(error)
        return None if asynchronous else partitions

    def committed(self, partitions: list[TopicPartition], timeout: float | None = None) -> list[TopicPartition]:
        found = ((each, self.consumer.committed(each)) for each in _partitions(partitions))
        return [TopicPartition(*each, offset or OFFSET_INVALID) for each, offset in found]

    def seek(self, partition: TopicPartition) -> None:
        if partition.offset < 0:
            self.broker.refuse("Consumer.seek to a logical offset")
        self.consumer.seek((partition.topic, partition.partition), partition.offset)

    def pause(self, partitions: list[TopicPartition]) -> None:
        self.consumer.paused.update(_partitions(partitions))

    def resume(self, partitions: list[TopicPartition]) -> None:
        self.consumer.paused.difference_update(_partitions(partitions))
        self.broker.wake()

    def close(self) -> None:
        if not self.is_closed:
            if self.on_revoke:
                self.on_revoke(self.client, self.assignment())
            self.consumer.leave()
            self.is_closed = True

    def __exit__(self, *_: object) -> None:
        self.close()


def _limit(timeout: float | None) -> float | None:
    return None if timeout is None or timeout < 0 else timeout


def _partitions(partitions: list[TopicPartition]) -> list[Partition]:
    return [(each.topic, each.partition) for each in partitions]


def _offsets(message: Any, offsets: Any) -> dict[Partition, int]:
    if message is not None:
        return {(message.topic(), message.partition()): message.offset() + 1}
    return {(each.topic, each.partition): each.offset for each in offsets if each.offset >= 0}


def _message(message: Message, place: Place, **more: Any) -> Any:
    headers = [(name, as_bytes(value)) for name, value in message.headers.items()] or None
    return confluent_kafka.Message(*place, key=message.key, value=message.value, headers=headers, **more)


stand_in(confluent_kafka.Producer, Producer, KafkaBroker)
stand_in(confluent_kafka.Consumer, Consumer, KafkaBroker)
