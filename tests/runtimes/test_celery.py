"""What a search finds in Celery sagas, and what the harness refuses."""

import time
from datetime import timedelta

import pytest

celery = pytest.importorskip("celery")

from celery.exceptions import SoftTimeLimitExceeded  # noqa: E402

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step, together  # noqa: E402
from sagaharness.celery import CeleryWorker  # noqa: E402

CRASHES = ["crash_before", "crash_after"]
payments = shipping = None


class NeedsAPerson(Exception):
    pass


def charge(order):
    return payments.charge(order)


def refund(order):
    return payments.refund(order)


def dispatch(order):
    return shipping.dispatch(order)


class Shop:
    def __init__(self, backend="cache+memory://", **settings):
        app = self.app = celery.Celery(broker="amqp://rabbit.test", backend=backend, set_as_current=False)
        app.conf.update({"task_acks_late": True} | settings)
        self.charge, self.refund, self.dispatch = (
            app.task(function, name=function.__name__, shared=False) for function in (charge, refund, dispatch)
        )

    def place(self, order):
        return (self.charge.si(order) | self.dispatch.si(order).on_error(self.refund.si(order))).delay()

    def harness(self, start=None, *, idempotent=True, crash="worker", **options):
        graph = CompensationGraph(
            Step("payments.charge", undo="payments.refund", idempotent=True),
            Step("shipping.dispatch", kind="pivot", idempotent=idempotent, returns="sent"),
            escalation=NeedsAPerson,
        )
        participants = {name: Participant(patch=f"{__name__}.{name}") for name in ("payments", "shipping")}
        worker = CeleryWorker(self.app, start or self.place, crash=crash)
        return SagaHarness(worker, graph=graph, participants=participants, **options)


def plans(harness, *events, faults=CRASHES):
    report = harness.explore(*events, max_faults=1, faults=faults, raises=False)
    return {(finding.kind, *finding.plan) for finding in report.findings}


def names(run):
    return [call.name for call in run.calls if call.name != "store.ack"]


def test_the_result_is_that_of_the_last_task():
    assert Shop().harness().run("o1").result == "sent"


def test_late_acknowledgement_survives_each_crash_of_the_worker():
    assert Shop().harness().explore("o1", max_faults=2, faults=CRASHES).verdict == "passed"


def test_a_crash_before_the_acknowledgement_repeats_the_next_task():
    shop = Shop()
    shop.dispatch.acks_late = False
    assert ("not_idempotent", Fault.crash_before("store.ack")) in plans(shop.harness(idempotent=False), "o1")


def test_a_lost_child_is_not_redelivered_unless_it_is_rejected():
    assert ("incomplete", Fault.crash_after("payments.charge")) in plans(Shop().harness(crash="child"), "o1")
    assert plans(Shop(task_reject_on_worker_lost=True).harness(crash="child"), "o1") == set()


def test_a_pass_names_the_kind_of_crash():
    assert 'crashes of the whole worker (crash="worker")' in Shop().harness().explore("o1", faults=CRASHES).bounds


def test_redis_redelivers_after_its_visibility_timeout():
    harness = Shop(broker_url="redis://redis.test").harness()
    harness.inject(Fault.crash_after("payments.charge"))
    first, second = (call for call in harness.run("o1").calls if call.name == "payments.charge")
    assert second.at - first.at == timedelta(hours=1)


@pytest.mark.parametrize(("limit", "kind"), [("task_soft_time_limit", "asymmetric"), ("task_time_limit", "incomplete")])
def test_a_slow_reply_is_searched_against_the_apps_time_limit(limit, kind):
    found = plans(Shop(**{limit: 30}).harness(), "o1", faults="slow")
    assert kind in {each[0] for each in found}


def test_a_task_may_escalate_at_its_soft_limit():
    shop = Shop()

    @shop.app.task(soft_time_limit=30, shared=False)
    def dispatch(order):
        try:
            shipping.dispatch(order)
        except SoftTimeLimitExceeded as error:
            raise NeedsAPerson from error

    harness = shop.harness(lambda order: (shop.charge.si(order) | dispatch.si(order)).delay())
    assert plans(harness, "o1", faults="slow") == set()
    harness.inject(Fault.slow("shipping.dispatch"))
    assert type(harness.run("o1").error) is NeedsAPerson


@pytest.mark.parametrize("backend", ["cache+memory://", "redis://redis.test", "db+sqlite://"])
def test_a_chord_is_joined_by_each_kind_of_backend(backend):
    shop = Shop(backend)
    harness = shop.harness(lambda order: celery.chord([shop.charge.si(order)], shop.dispatch.si(order)).delay())
    assert harness.run("o1").result == "sent"


def test_a_chord_that_polls_is_stuck_only_if_a_part_is_lost():
    def stuck_under(shop):
        def start(order):
            return celery.chord([shop.charge.si(order).set(countdown=60)], shop.dispatch.si(order)).delay()

        assert shop.harness(start).run("o1").result == "sent"
        return [plan for kind, plan in plans(shop.harness(start), "o1", faults="crash_before") if kind == "stuck"]

    assert stuck_under(Shop("db+sqlite://")) == []
    assert stuck_under(Shop("db+sqlite://", task_acks_late=False)) == [Fault.crash_before("payments.charge")]


def test_two_orders_on_two_workers():
    harness = Shop().harness(replicas=2)
    assert harness.explore(together("o1", "o2"), max_faults=0).verdict == "passed"
    run = harness.run(together("o1", "o2"))
    assert [names(each) for each in run.instances.values()] == [["payments.charge", "shipping.dispatch"]] * 2


def test_an_expired_task_is_not_remembered_by_the_next_run():
    shop = Shop()
    for expires, expected in (5, []), (20, ["payments.charge"]):
        harness = shop.harness(
            lambda order, expires=expires: shop.charge.apply_async([order], countdown=10, expires=expires)
        )
        assert names(harness.run("o1")) == expected


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (lambda shop: shop.place("o1").get(), "return the AsyncResult"),
        (lambda shop: shop.place("o1").revoke(), "not modelled"),
        (lambda shop: shop.app.send_task("chrage"), "Did you mean 'charge'"),
    ],
)
def test_what_is_not_modelled_is_an_error(start, words):
    shop = Shop()
    with pytest.raises(SetupError, match=words):
        shop.harness(lambda _: start(shop)).run("o1")


def test_bad_arguments():
    shop = Shop()
    with pytest.raises(SetupError, match="no Celery app"):
        CeleryWorker(shop.charge, shop.place)
    with pytest.raises(SetupError, match=r"a task's \.delay"):
        CeleryWorker(shop.app, shop.charge)
    with pytest.raises(SetupError, match="task_always_eager"):
        Shop(task_always_eager=True).harness().run("o1")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"task_default_rate_limit": "1/m"}, "rate_limit"), ({"broker_url": "sqs://"}, "visibility")],
)
def test_what_cannot_be_known_is_a_question(settings, words):
    shop = Shop(**settings)
    harness = shop.harness(lambda order: (shop.charge.si(order).set(countdown=7200) | shop.dispatch.si(order)).delay())
    report = harness.explore("o1", max_faults=0, raises=False)
    assert report.verdict == "inconclusive"
    assert words in report.questions[0].seen


def test_a_beat_schedule_is_a_question():
    shop = Shop(beat_schedule={"expire": {"task": "refund", "schedule": 60}})
    (question,) = shop.harness().explore("o1", max_faults=0, raises=False).questions
    assert "'expire'" in question.seen
    shop.app.conf.beat_schedule = {}
    assert "a broker and a result backend that never fail" in str(shop.harness().explore("o1", max_faults=0))


@pytest.mark.parametrize(("priority", "replicas", "asks"), [(9, None, True), (None, None, False), (9, 3, False)])
def test_priorities_are_a_question_where_they_could_change_the_order(priority, replicas, asks):
    shop = Shop()

    def start(order):
        shop.charge.delay(order)
        shop.dispatch.apply_async([order], priority=priority)

    report = shop.harness(start, replicas=replicas).explore("o1", max_faults=0, max_pauses=0, raises=False)
    assert ["priorities" in question.seen for question in report.questions] == [True] * asks


def render(order, seconds=20):
    time.sleep(seconds)


@pytest.mark.parametrize("acks_late", [False, True])
def test_a_task_that_makes_no_call_can_be_lost_too(acks_late):
    shop = Shop()
    label = shop.app.task(render, name="render", shared=False, acks_late=acks_late)
    harness = shop.harness(lambda order: (shop.charge.si(order) | label.si(order) | shop.dispatch.si(order)).delay())
    assert plans(harness, "o1") == (set() if acks_late else {("incomplete", Fault.crash_before("store.publish"))})
    harness.inject(Fault.crash_before("store.publish"))
    assert harness.run("o1").committed == acks_late


@pytest.mark.parametrize(("seconds", "questions"), [(50, 0), (70, 1)])
def test_a_task_that_outlasts_the_visibility_timeout_is_asked_about(seconds, questions):
    shop = Shop(broker_url="redis://cache.test", broker_transport_options={"visibility_timeout": 60})
    label = shop.app.task(render, name="render", shared=False)
    harness = shop.harness(
        lambda order: (label.si(order, seconds) | shop.charge.si(order) | shop.dispatch.si(order)).delay()
    )
    assert len(harness.explore("o1", max_faults=1, faults=CRASHES, raises=False).questions) == questions
