"""A cancellation or a crash that comes between two calls."""

import asyncio
import time
from contextlib import suppress

import pytest
from hypothesis import find

from sagaharness import CompensationGraph, Fault, Participant, Report, SagaHarness, SetupError, Step, together
from sagaharness.stories import parse_story, run_story, story_from_finding
from sagaharness.strategies import single_faults

GRAPH = CompensationGraph(
    Step("shop.hold", undo="shop.free", idempotent=True),
    Step("shop.charge", undo="shop.refund", idempotent=True),
    escalation="support.call",
)
IN_THE_WAIT = Fault.cancel("shop.hold", wait=1)


class Shop:
    def __init__(self):
        self.done = set()

    async def hold(self, order):
        self.done.add(("hold", order))

    async def free(self, order):
        self.done.discard(("hold", order))

    async def charge(self, order):
        self.done.add(("charge", order))

    async def refund(self, order):
        self.done.discard(("charge", order))

    async def look(self, order):
        return None


async def roll_back(order, shop):
    await shop.refund(order)
    await shop.free(order)


async def guarded(work, order, shop):
    try:
        await work
    except BaseException:
        await asyncio.shield(roll_back(order, shop))
        raise


def careless(wait):
    async def buy(order, shop):
        await guarded(shop.hold(order), order, shop)
        await wait(order, shop)
        await guarded(shop.charge(order), order, shop)

    return buy


def careful(wait):
    async def buy(order, shop):
        await guarded(shop.hold(order), order, shop)
        await guarded(wait(order, shop), order, shop)
        await guarded(shop.charge(order), order, shop)

    return buy


def harness_for(start, events=("o1",)):
    shop = Participant(Shop, state=lambda fake: fake.done)
    return SagaHarness(start=start, graph=GRAPH, participants={"shop": shop}, events=events)


def cancelled(start, **options):
    return harness_for(start).explore(raises=False, **{"faults": "cancel", "max_faults": 1} | options)


def plans(report):
    return [finding.plan for finding in report.findings]


async def sleep(order, shop):
    await asyncio.sleep(60)


async def no_time(order, shop):
    await asyncio.sleep(0)


async def in_a_thread(order, shop):
    await asyncio.to_thread(len, order)


async def for_an_event(order, shop):
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.Event().wait(), 5)


async def in_other_tasks(order, shop):
    await asyncio.gather(asyncio.sleep(1), asyncio.sleep(2))


async def no_wait(order, shop):
    pass


WAITS = [sleep, no_time, in_a_thread, for_an_event, in_other_tasks]


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_outside_the_try_is_found_and_replays(wait):
    report = cancelled(careless(wait))
    assert plans(report) == [(IN_THE_WAIT,)]
    harness = harness_for(careless(wait))
    harness.inject(eval(repr(IN_THE_WAIT)))
    harness.run()
    assert [finding.identity for finding in harness.findings()] == [report.findings[0].identity]


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_inside_the_try_passes(wait):
    report = cancelled(careful(wait), max_faults=2)
    assert report.verdict == "passed"
    assert report.coverage["shop.hold"]["waits"] == "tried"


def test_the_report_says_where_it_struck():
    report = cancelled(careless(sleep))
    hold, cancel = report.findings[0].timeline
    assert (hold.outcome, hold.injected) == ("ok", None)
    assert cancel.source == f"test_waits.py:{sleep.__code__.co_firstlineno + 1}"
    assert "after a cancellation in a wait that follows shop.hold" in str(report)
    assert "If the cancellation comes during shop.hold, the run passes." in str(report)
    assert "cancelled while it waits" in report.to_html()
    again = Report.from_json(report.to_json())
    assert (str(again), plans(again)) == (str(report), plans(report))


def test_each_of_several_waits_is_tried():
    async def one_forgotten(order, shop):
        for _ in range(20):
            await guarded(sleep(order, shop), order, shop)
        await asyncio.sleep(1)
        for _ in range(20):
            await guarded(sleep(order, shop), order, shop)

    assert plans(cancelled(careless(one_forgotten))) == [(Fault.cancel("shop.hold", wait=21),)]


def test_a_back_off_is_tried_after_the_failure_that_leads_to_it():
    async def buy(order, shop):
        await guarded(shop.hold(order), order, shop)
        while True:
            try:
                return await shop.charge(order)
            except asyncio.CancelledError:
                await roll_back(order, shop)
                raise
            except Exception:
                await asyncio.sleep(1)

    found = plans(cancelled(buy, faults=["error", "cancel"], max_faults=2))
    assert (Fault.error("shop.charge"), Fault.cancel("shop.charge", wait=1)) in found


def test_escalating_on_a_cancellation_in_a_wait_is_excused():
    async def buy(order, shop, support):
        try:
            await shop.hold(order)
            await asyncio.sleep(1)
            await shop.charge(order)
        except asyncio.CancelledError:
            await support.call(order)
            raise

    assert cancelled(buy).verdict == "passed"


def test_a_saga_with_no_wait_gets_no_more_runs():
    async def side_by_side(order, shop):
        await asyncio.gather(shop.look(order), asyncio.wait_for(shop.look(order), 5))

    assert cancelled(careless(no_wait)).runs == 3
    assert cancelled(careful(side_by_side)).runs == 5


def test_a_long_row_of_beats_is_sampled_and_the_verdict_says_so():
    async def beat(order, shop):
        for _ in range(200):
            await asyncio.sleep(1)

    report = cancelled(careful(beat))
    assert (report.verdict, report.runs, report.sampled) == ("passed", 8, ["waits"])
    assert cancelled(careful(beat), exhaustive=True).runs == 203


def test_only_the_instance_that_waits_is_cancelled():
    harness = harness_for(careless(sleep), events=[together("o1", "o2")])
    harness.inject(Fault.cancel("shop.hold", instance="o2", wait=1))
    run = harness.run()
    assert [type(each.error) for each in run.instances.values()] == [type(None), asyncio.CancelledError]


def test_fuzz_and_the_strategies_reach_a_wait():
    report = harness_for(careless(sleep)).fuzz(faults="cancel", seed=1, raises=False)
    assert plans(report) == [(IN_THE_WAIT,)]
    for source in harness_for(careless(sleep)), GRAPH:
        assert find(single_faults(source, faults=["cancel"], targets=["shop.hold"]), lambda f: f.wait) == IN_THE_WAIT


def test_a_wait_that_never_comes_is_no_pass():
    harness = harness_for(careless(no_wait))
    harness.inject(IN_THE_WAIT)
    harness.run()
    with pytest.raises(AssertionError, match="never fired"):
        harness.assert_consistent()


@pytest.mark.parametrize("options", [{"wait": 0}, {"wait": True}, {"wait": 1, "after": 5}, {"wait": 1, "times": 2}])
def test_a_bad_wait_is_refused(options):
    with pytest.raises(SetupError, match="wait"):
        Fault.cancel("shop.hold", **options)
    with pytest.raises(SetupError, match="Only Fault"):
        Fault.error("shop.hold", wait=1)


class Log(dict):
    def begin(self, order):
        self[order] = time.time()

    def read(self):
        return dict(self)


class Lingers:
    """It sleeps after its last call. Its recovery takes an old order for a dead one."""

    too_old = 600

    def __init__(self, store, shop):
        self.store, self.shop = store, shop

    async def run(self, order):
        self.store.begin(order)
        await self.finish(order)
        await asyncio.sleep(3600)

    async def finish(self, order):
        await self.shop.hold(order)
        await self.shop.charge(order)

    async def recover(self):
        for order, began in self.store.read().items():
            await (self.shop.free(order) if time.time() - began > self.too_old else self.finish(order))


class LingersSafely(Lingers):
    too_old = float("inf")


def test_a_crash_is_tried_at_the_end_of_the_last_wait():
    def crashed(saga):
        shop = Participant(Shop, state=lambda fake: fake.done)
        harness = SagaHarness(saga, start="run", recover="recover", store=Log, graph=GRAPH, participants={"shop": shop})
        return harness.explore("o1", faults=["crash_before", "crash_after"], max_faults=1, raises=False)

    assert plans(crashed(Lingers)) == [(Fault.crash_after("shop.charge", after=3600),)]
    assert crashed(LingersSafely).verdict == "passed"


@pytest.mark.parametrize("wait", [sleep, no_time])
def test_a_story_replays_a_cancellation_in_a_wait(wait):
    story = parse_story(story_from_finding(cancelled(careless(wait)).findings[0]))
    assert "cancelled while it waits" in str(run_story(story, harness_for(careless(wait), events=()), raises=False))
    run_story(story, harness_for(careful(wait), events=()))
