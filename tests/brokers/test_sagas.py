"""Verdicts on consumer loops, and the errors for what is not modelled."""

import json
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step
from sagaharness.brokers import Codec, Kafka, Message, RabbitMQ
from tests.brokers import orders
from tests.brokers.orders import CODEC, GRAPH, PLACED, harness

confluent = pytest.importorskip("confluent_kafka")
pika = pytest.importorskip("pika")
pytest.importorskip("aiokafka")
pytest.importorskip("aio_pika")

SOUND = [
    (Kafka, partial(orders.confluent, timeout=0.1)),
    (Kafka, orders.aiokafka),
    (RabbitMQ, orders.pika),
    (RabbitMQ, orders.aio_pika),
    (RabbitMQ, partial(orders.aio_pika, iterates=True)),
]
CRASH, REFUSAL = Fault.crash_before("Charge"), Fault.error("broker.publish", occurrence=2)
BROKEN = [
    (Kafka, partial(orders.confluent, auto_commit=True), CRASH),
    (Kafka, partial(orders.confluent, flushes=False), CRASH),
    (Kafka, partial(orders.confluent, checks=False), REFUSAL),
    (Kafka, partial(orders.aiokafka, auto_commit=True), CRASH),
    (Kafka, partial(orders.aiokafka, waits=False), CRASH),
    (RabbitMQ, partial(orders.pika, auto_ack=True), CRASH),
    (RabbitMQ, partial(orders.pika, exclusive=True), CRASH),
    (RabbitMQ, partial(orders.pika, confirms=False), REFUSAL),
    (RabbitMQ, partial(orders.aio_pika, requeue=False), REFUSAL),
]


@pytest.mark.parametrize(("runtime", "loop"), SOUND)
def test_a_loop_that_acknowledges_last_passes(runtime, loop):
    report = harness(runtime, loop).explore(max_faults=1, faults=["error", "crash_before", "crash_after"])
    assert report.verdict == "passed"


@pytest.mark.parametrize(("runtime", "loop", "fault"), BROKEN)
def test_a_loop_that_can_lose_a_message_fails(runtime, loop, fault):
    report = harness(runtime, loop).explore(max_faults=1, faults=fault.kind, raises=False)
    assert ("incomplete", (fault,)) in [(finding.kind, finding.plan) for finding in report.findings]


@pytest.mark.parametrize(("runtime", "loop"), SOUND)
def test_the_message_in_hand_at_a_crash_comes_again(runtime, loop):
    with harness(runtime, loop) as saga:
        saga.inject(Fault.crash_after("Charge"))
        run = saga.run()
    assert [call.name for call in run.calls if call.name in GRAPH.names] == ["Reserve", "Charge", "Charge"]


def polling_aiokafka(gives_up):
    async def consume():
        from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

        pending = {}
        async with AIOKafkaConsumer("events", group_id="orders") as consumer, AIOKafkaProducer() as producer:
            while True:
                for messages in (await consumer.getmany(timeout_ms=500)).values():
                    for command in (each for message in messages for each in orders.commands(message.value)):
                        pending[command] = time.time()
                        await producer.send_and_wait("commands", command)
                if gives_up:
                    pending = {command: since for command, since in pending.items() if time.time() - since < 60}

    return consume


@pytest.mark.parametrize(
    ("loop", "found"),
    [
        (partial(orders.confluent, timeout=1), ["stuck"]),
        (partial(orders.confluent, timeout=1, flushes=False), ["stuck"]),
        (polling_aiokafka(gives_up=False), ["stuck"]),
        (polling_aiokafka(gives_up=True), []),
    ],
)
def test_an_empty_poll_is_no_timeout_for_a_lost_command(loop, found):
    report = harness(Kafka, loop).explore(max_faults=1, faults="lost_request", targets="Reserve", raises=False)
    assert ([finding.kind for finding in report.findings], report.questions) == (found, [])


def test_a_consumer_that_never_acknowledges_is_stuck():
    report = harness(RabbitMQ, partial(orders.pika, acks=False)).explore(max_faults=0, raises=False)
    assert "stuck" in [finding.kind for finding in report.findings]


def test_a_loop_that_dies_of_its_own_error_is_reported():
    def consume():
        consumer = confluent.Consumer({"group.id": "orders"})
        consumer.subscribe(["events"])
        consumer.poll().value().missing  # noqa: B018

    report = harness(Kafka, consume).explore(max_faults=0, raises=False)
    assert "unhandled" in [finding.kind for finding in report.findings]


@pytest.mark.parametrize(("runtime", "loop"), [(Kafka, orders.aiokafka), (RabbitMQ, orders.pika)])
def test_an_event_that_no_consumer_could_get_is_a_question(runtime, loop):
    def encode(event):
        return Message("elsewhere", b"") if event["type"] == "Charged" else CODEC.encode(event)

    saga = SagaHarness(runtime(loop, codec=Codec(encode, CODEC.decode)), graph=GRAPH, events=[PLACED])
    report = saga.explore(max_faults=0, raises=False)
    assert report.verdict == "inconclusive"
    assert "Charged was sent to 'elsewhere'" in str(report)


def test_each_sync_function_is_a_thread():
    threads = set()
    with harness(Kafka, *[lambda: threads.add(threading.get_ident())] * 3) as saga:
        saga.run()
    assert len(threads) == 3


def test_replicas_are_a_question():
    report = harness(RabbitMQ, orders.pika, replicas=2).explore(max_faults=0, max_pauses=0, raises=False)
    assert report.verdict == "inconclusive"


def test_a_group_shares_the_partitions_and_each_key_stays_in_order():
    seen = {}

    def consume(name):
        consumer = confluent.Consumer({"group.id": "orders", "enable.auto.commit": False})
        consumer.subscribe(["events"])
        while True:
            message = consumer.poll()
            seen.setdefault(message.key(), []).append((name, int(message.value())))

    codec = Codec(lambda number: Message("events", str(number), key=str(number % 8)), lambda _: None)
    with SagaHarness(Kafka(partial(consume, "a"), partial(consume, "b"), codec=codec, partitions=4)) as saga:
        saga.run(*range(24))
    for key, messages in seen.items():
        assert messages == [(messages[0][0], number) for number in range(int(key), 24, 8)]
    assert (len(seen), {messages[0][0] for messages in seen.values()}) == (8, {"a", "b"})


def test_a_producer_from_before_the_run_and_its_subclass_reach_the_broker():
    class Shouting(confluent.Producer):
        def produce(self, topic, value):
            super().produce(topic, value.upper())

    producer = Shouting({"log_level": 0})  # It knows of no server.
    codec = Codec(lambda _: None, lambda message: message.value.decode())
    with SagaHarness(Kafka(lambda: producer.produce("commands", "go"), codec=codec)) as saga:
        assert saga.run("begin").calls[-1].name == "GO"
    assert len(producer) == 0


@pytest.mark.parametrize(
    ("runtime", "use", "named"),
    [
        (Kafka, lambda: confluent.Producer({}).begin_transaction(), "Producer.begin_transaction"),
        (Kafka, lambda: confluent.Producer({"transactional.id": "t"}), "'transactional.id'"),
        (RabbitMQ, lambda: pika.BlockingConnection().channel().tx_select(), "BlockingChannel.tx_select"),
        (
            RabbitMQ,
            lambda: pika.BlockingConnection().channel().queue_declare("q", arguments={"x-message-ttl": 1}),
            "'x-message-ttl' of queue_declare",
        ),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(runtime, use, named):
    with pytest.raises(SetupError, match=f"{named}, which the simulated broker does not model"):
        harness(runtime, use).explore()


def test_with_no_simulated_kafka_its_client_is_still_refused():
    with pytest.raises(SetupError, match="tried to use confluent_kafka"):
        SagaHarness(start=lambda: confluent.Producer({"log_level": 0}).produce("orders", b"")).explore()


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        (Codec(lambda event: event, CODEC.decode), "encode gave"),
        (Codec(CODEC.encode, lambda message: message.body), "decode raised AttributeError"),
        (None, "codec cannot be None"),
    ],
)
def test_a_wrong_codec_is_a_setup_error(codec, message):
    with pytest.raises(SetupError, match=message):
        SagaHarness(RabbitMQ(orders.pika, codec=codec), events=[PLACED]).explore()


class Holds(dict):
    def note(self, order):
        self.setdefault(order, time.time())

    def forget(self, order):
        self.pop(order, None)

    def older_than(self, seconds):
        return [order for order, since in self.items() if time.time() - since > seconds]


def test_a_sweeper_beside_the_consumer_undoes_what_got_no_reply():
    def consume(store):
        channel = pika.BlockingConnection().channel()
        for method, _, body in channel.consume("events"):
            event = json.loads(body)
            (store.note if event["type"] == "Placed" else store.forget)(event["order"])
            for command in orders.commands(body):
                channel.basic_publish("", "commands", command)
            channel.basic_ack(method.delivery_tag)

    def sweep(store):
        connection = pika.BlockingConnection()
        while True:
            for order in store.older_than(3600):
                connection.channel().basic_publish("", "commands", json.dumps({"type": "Release", "order": order}))
                store.forget(order)
            connection.sleep(60)

    def verdict(*loops):
        saga = harness(RabbitMQ, *loops, store=Holds)
        return saga.explore(max_faults=1, faults="lost_reply", targets="Reserve", raises=False).verdict

    assert (verdict(consume), verdict(consume, sweep)) == ("failed", "passed")


def confluent_batches(commits_each):
    consumer, producer = confluent.Consumer({"group.id": "g", "enable.auto.commit": False}), confluent.Producer({})
    consumer.subscribe(["events"])
    while True:
        for message in consumer.consume(100):
            for command in orders.commands(message.value()):
                producer.produce("commands", command)
            producer.flush()
            consumer.commit(*[message] * commits_each, asynchronous=True)


@pytest.mark.parametrize(("commits_each", "verdict"), [(True, "passed"), (False, "failed")])
def test_a_commit_of_the_whole_batch_loses_its_later_records(commits_each, verdict):
    saga = harness(Kafka, partial(confluent_batches, commits_each), correlate="order")
    events = PLACED, PLACED | {"order": "o2"}
    assert saga.explore(*events, max_faults=1, max_pauses=0, faults="crash_before", raises=False).verdict == verdict


def test_aiokafka_gets_events_that_come_at_once_in_one_batch():
    from aiokafka import AIOKafkaConsumer

    sizes = []

    async def loop():
        async with AIOKafkaConsumer("events", group_id="g") as consumer:
            sizes.extend(map(len, (await consumer.getmany(timeout_ms=5000)).values()))

    SagaHarness(Kafka(loop, codec=CODEC)).run(PLACED, PLACED | {"order": "o2"})
    assert sizes == [2]


def test_a_producer_that_waits_for_no_acknowledgement_is_refused():
    with pytest.raises(SetupError, match="uses acks=0"):
        harness(Kafka, lambda: confluent.Producer({"acks": 0})).run()


@pytest.mark.parametrize(
    ("more", "questions"), [({}, 1), ({"x-delivery-limit": -1}, 0), ({"x-queue-type": "classic"}, 0)]
)
def test_a_quorum_queue_would_drop_a_message_that_keeps_coming_back(more, questions):
    def loop(post):
        channel = pika.BlockingConnection().channel()
        channel.queue_declare("events", arguments={"x-queue-type": "quorum"} | more)
        for method, _, body in channel.consume("events"):
            try:
                post.send(body)
            except TimeoutError:
                channel.basic_nack(method.delivery_tag)
            else:
                channel.basic_ack(method.delivery_tag)

    graph = CompensationGraph(Step("post.send", kind="retriable", idempotent=True))
    saga = SagaHarness(RabbitMQ(loop, codec=CODEC), graph=graph, events=[PLACED])
    report = saga.explore(max_faults=1, faults="lost_request", raises=False)
    assert (len(report.questions), report.findings) == (questions, [])


def test_the_order_of_imports_does_not_put_the_guard_over_a_stand_in():
    program = (
        "import pika, confluent_kafka\n"
        "from tests.brokers import orders\n"
        "from sagaharness.brokers import Kafka\n"
        "assert orders.harness(Kafka, orders.confluent).run().committed"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])
