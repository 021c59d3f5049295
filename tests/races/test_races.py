import asyncio
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import find, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from sagaharness import CompensationGraph, Fault, Participant, Report, SagaHarness, SetupError, Step, together
from sagaharness.campaigns import Campaign
from sagaharness.cli.app import app
from sagaharness.stories import parse_story, run_story, story_events, story_from_finding
from sagaharness.strategies import fault_plans
from tests.races.last_copy import BOTH, Checkout, NeverPutsBack, Order, SoldOut, ample, shop

HERE = Path(__file__).parent
PAUSE = Fault.pause("shelf.take", instance="o1")
ERRORS = {"faults": ["error"], "raises": False}


class AsyncShelf(set):
    async def take(self, order_id):
        self.add(order_id)

    async def put_back(self, order_id):
        self.discard(order_id)


def order_of(run):
    return [(call.name, call.instance) for call in run.calls]


@pytest.fixture(scope="module")
def oversold():
    return shop().explore(**ERRORS)


def test_the_last_copy_is_sold_twice_with_one_pause(oversold):
    [finding] = oversold.findings
    assert (finding.kind, finding.step, finding.trigger, finding.plan) == ("race", "shelf.take", "race", (PAUSE,))


def test_the_report_has_a_lane_for_each_instance_and_names_the_conflict(oversold):
    [finding] = oversold.findings
    assert [(entry.lane, entry.name) for entry in finding.timeline if entry.conflicts] == [
        ("o2", "shelf.take"),
        ("o1", "shelf.take"),
    ]
    text = str(oversold)
    assert "o1 | -- paused before shelf.take --" in text
    assert "    o2 | shelf.take(order_id='o2')" in text
    assert "It needs the race: with no pause, the run passes." in text
    assert oversold.to_html().count('class="lane own"') == 2
    assert Report.from_json(oversold.to_json()).findings[0].timeline == finding.timeline


def test_the_printed_line_replays_in_a_new_process(oversold):
    line = str(oversold).partition("Reproduce:")[2].splitlines()[0].strip()
    program = (
        f"from last_copy import shop; from sagaharness import Fault; harness = shop(); {line}; harness.run(); "
        "print(*(finding.kind for finding in harness.findings()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=HERE, text=True).strip() == "race"


def test_a_bug_that_one_saga_shows_alone_is_reported_once_with_no_pause():
    [finding] = shop(NeverPutsBack, copies=2).explore(**ERRORS).findings
    assert finding.plan == (Fault.error("till.charge"),)
    assert "It needs no race: the instances ran one after another." in finding.clues


def test_max_pauses_bounds_the_search_and_max_faults_does_not():
    assert shop().explore(max_pauses=0, **ERRORS).verdict == "passed"
    assert shop().explore(max_faults=0, raises=False).findings[0].plan == (PAUSE,)


def test_each_instance_has_its_own_run_and_object():
    run = shop().run()
    assert list(run.instances) == list(BOTH.events)
    first, second = run.instances[Order("o1")], run.instances["o2"]
    assert (first.committed, first.result, first.saga.order) == (True, "sold to o1", Order("o1"))
    assert (second.committed, type(second.error), second.saga.order) == (False, SoldOut, Order("o2"))
    assert [call.name for call in second.calls] == ["shelf.available"]
    assert not run.committed


def test_correlate_gives_the_instances_their_keys():
    assert list(shop(correlate="id").run().instances) == ["o1", "o2"]
    assert list(shop(correlate=lambda order: order.id.upper()).run().instances) == ["O1", "O2"]


@pytest.mark.parametrize("instance", ["o2", Order("o2")])
def test_a_fault_can_name_an_instance(instance):
    harness = ample()
    harness.inject(fault := Fault.error("till.charge", instance=instance))
    assert [each.committed for each in harness.run().instances.values()] == [True, False]
    assert eval(repr(fault)) == fault


def test_a_fault_for_an_instance_that_never_comes_is_no_pass():
    harness = ample()
    harness.inject(Fault.pause("till.charge", instance="o3"))
    harness.run()
    with pytest.raises((AssertionError, SetupError), match="o3"):
        harness.assert_consistent()


def test_a_pause_lasts_until_a_call_or_for_a_time():
    harness = ample()
    harness.inject(Fault.pause("shelf.take", after="shelf.take"), Fault.pause("till.charge", instance="o2", after=90))
    run = harness.run()
    assert order_of(run)[2:] == [("shelf.take", 1), ("shelf.take", 0), ("till.charge", 0), ("till.charge", 1)]
    assert (run.calls[-1].at - run.calls[0].at).total_seconds() == 90


def test_stepping_by_hand_answers_racing_calls_in_turn():
    harness = shop()
    assert [call.name for call in harness.advance(BOTH)] == ["shelf.available", "shelf.available"]
    while harness.has_unanswered:
        harness.advance()
    assert [finding.kind for finding in harness.findings()] == ["race"]


def test_a_cancellation_takes_one_instance():
    async def start(order, till):
        await till.charge(order_id=order)
        await asyncio.sleep(1)

    harness = SagaHarness(start=start, graph=CompensationGraph(Step("till.charge", kind="pivot")))
    harness.inject(Fault.cancel("till.charge", instance="b"))
    errors = [type(each.error) for each in harness.run(together("a", "b")).instances.values()]
    assert errors == [type(None), asyncio.CancelledError]


def test_a_crash_kills_one_replica_and_no_replicas_means_one_process():
    def survivors(**options):
        ended = []

        def start(order, till, store):
            time.sleep(order == "a")
            till.charge(order_id=order)
            ended.append(order)

        graph = CompensationGraph(Step("till.charge", kind="pivot"))
        harness = SagaHarness(start=start, recover=lambda: None, store=dict, graph=graph, **options)
        harness.inject(Fault.crash_after("till.charge"))
        harness.run(together("a", "b"))
        return ended

    assert (survivors(replicas=2), survivors()) == (["a"], [])


def test_another_instances_events_do_not_end_a_wait_for_a_lost_reply():
    def handle(event, bus):
        if event["type"] == "placed":
            bus.publish("Pay", id=event["id"])

    graph = CompensationGraph(Step("Pay", kind="pivot", returns=lambda call: {"type": "paid", "id": call.args["id"]}))
    harness = SagaHarness(handle=handle, correlate="id", graph=graph)
    harness.inject(Fault.lost_request("Pay", instance="a"))
    harness.run({"type": "placed", "id": "a"}, {"type": "placed", "id": "b"})
    assert [finding.kind for finding in harness.findings()] == ["stuck"]


def test_the_serial_runs_also_give_each_instance_an_object():
    class UsedOnce(Checkout):
        def place(self, order):
            return None if hasattr(self, "order") else super().place(order)

    assert shop(UsedOnce, copies=2).explore(**ERRORS).verdict == "passed"


def test_equal_rows_of_two_instances_are_no_other_amounts():
    class Cards(list):
        def charge(self, order, card):
            self.append((card, 40))

    def start(order, cards):
        try:
            cards.charge(order, "visa")
        except Exception:
            cards.charge(order, "amex")

    graph, cards = CompensationGraph(Step("cards.charge", kind="pivot")), Participant(Cards, state=list)
    SagaHarness(start=start, graph=graph, participants={"cards": cards}).explore(together("a", "b"), faults=["error"])


@pytest.mark.parametrize("fakes", [{}, {"shelf": Participant(AsyncShelf, state=lambda shelf: shelf)}])
def test_a_deadline_that_passes_during_a_pause_calls_for_an_undo_of_nothing(fakes):
    class Client:
        def __init__(self, shelf):
            self.shelf = shelf

        async def place(self, order_id):
            try:
                await asyncio.wait_for(self.shelf.take(order_id=order_id), 5)
            except TimeoutError:
                await self.shelf.put_back(order_id=order_id)

    graph = CompensationGraph(Step("shelf.take", undo="shelf.put_back"))
    harness = SagaHarness(Client, start="place", graph=graph, participants=fakes)
    harness.inject(Fault.pause("shelf.take", instance="a", after=6))
    assert [each.committed for each in harness.run(together("a", "b")).instances.values()] == [False, True]
    harness.assert_consistent()


def test_a_graph_is_inferred_from_one_of_the_racing_events():
    assert shop().infer_graph().by_action["shelf.take"].undo == "shelf.put_back"


def test_fuzz_finds_the_race_on_drawn_orders():
    orders = [st.builds(Order, st.just(name), st.integers(1, 99)) for name in ("o1", "o2")]
    [finding] = shop().fuzz(together(*orders), examples=10, seed=0, **ERRORS).findings
    assert (finding.kind, finding.events) == ("race", (together(Order("o1", 1), Order("o2", 1)),))


def test_the_strategy_draws_pauses():
    def oversells(plan):
        with shop() as harness:
            harness.inject(*plan)
            return harness.run().participants["shelf"].available() < 0

    quiet = settings(database=None, derandomize=True, max_examples=500)
    assert find(fault_plans(shop(), max_faults=0), oversells, settings=quiet) == (PAUSE,)


def test_a_race_can_be_told_as_a_story(oversold):
    story = parse_story(story_from_finding(oversold.findings[0]))
    assert [finding.kind for finding in run_story(story, shop(), raises=False).findings] == ["race"]
    assert story_events(story, shop()) == [BOTH]
    with pytest.raises(SetupError, match="cannot be together"):
        parse_story(story.text.replace("    - 1", "    - 2"))


def test_a_campaign_gives_the_report_of_a_search(tmp_path):
    campaign = Campaign.start(f"{HERE / 'last_copy.py'}:ample", faults=["error"], workers=2, home=tmp_path)
    report, here = campaign.wait(), ample().explore(**ERRORS)
    assert (report.verdict, report.runs) == ("passed", here.runs)
    assert here.runs > ample().explore(max_pauses=0, **ERRORS).runs


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: together(Order("o1")), "two events or more"),
        (lambda: together(BOTH, Order("o3")), "only events"),
        (lambda: shop(replicas=0), "replicas cannot be 0"),
        (lambda: shop(correlate=3), "correlate cannot be 3"),
        (lambda: shop(correlate="idd").run(), "Did you mean 'id'"),
        (lambda: shop().explore(max_pauses=-1), "max_pauses cannot be -1"),
        (lambda: shop().explore(faults=["pause"]), "A pause is not a fault"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(SetupError, match=message):
        mistake()


def test_pauses_in_a_long_row_of_equal_calls_are_sampled_and_the_verdict_says_so():
    class LooksTwelveTimes(Checkout):
        def place(self, order):
            for _ in range(11):
                self.shelf.available()
            return super().place(order)

    harness = shop(LooksTwelveTimes, copies=2)
    sampled, whole = (harness.explore(max_faults=0, max_pauses=1, exhaustive=each) for each in (False, True))
    assert "pauses sampled (exhaustive=True tries all)" in str(sampled)
    assert (whole.sampled, whole.runs - sampled.runs) == ([], 7)


@pytest.mark.parametrize(("pauses", "exit_code"), [("0", 0), ("1", 1)])
def test_the_command_line_bounds_pauses(pauses, exit_code):
    options = ["--faults", "error", "--max-pauses", pauses]
    result = CliRunner().invoke(app, ["explore", "tests.races.last_copy:shop", *options])
    assert result.exit_code == exit_code, result.output
    assert (repr(PAUSE) in result.output) == bool(exit_code)


@pytest.mark.parametrize("events", [[BOTH], []])
def test_a_pause_can_hold_the_event_that_starts_an_instance(events):
    harness = shop(events=events)
    harness.inject(Fault.pause(Order, instance="o1"))
    assert harness.run(BOTH).instances["o2"].committed
    with pytest.raises(SetupError, match=r"Did you mean 'shelf\.take'"):
        harness.inject(Fault.pause("shelf.tak"))


@pytest.mark.parametrize("is_shared", [True, False])
def test_an_instance_that_is_paused_before_its_first_call_has_begun(is_shared):
    class Bank(dict):
        def ping(self):
            pass

        def pay(self, account):
            self[account] = 10

    class Payer:
        def __init__(self, bank):
            self.bank = bank

        def run(self, account):
            self.account = account
            self.bank.ping()
            self.bank.pay(self.account if is_shared else account)

    graph, bank = CompensationGraph(Step("bank.pay", kind="pivot")), Participant(Bank, state=dict)
    harness = SagaHarness(Payer, graph=graph, participants={"bank": bank}, replicas=1)
    harness.inject(Fault.pause("bank.ping"))
    harness.run(together("a", "b"))
    assert bool(harness.findings()) == is_shared
