"""The same rules for sagas that publish commands, and the findings that only these can have."""

from dataclasses import dataclass
from functools import partial

import pytest

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step
from tests.judging.kit import assert_broken, assert_sound, kinds_under

AT_LEAST_ONCE = ["error", "duplicate", "slow", "late"]


def step(name, **options):
    undo = None if "kind" in options else f"undo_{name}"
    return Step(name, undo, returns=f"{name} done", fails_with=f"{name} refused", **options)


def reacting(table, *steps, dedupes=True, events=("go",)):
    """A saga that sends, for each event, the commands that the table lists."""

    class Saga:
        def __init__(self, bus):
            self.bus, self.seen = bus, set()

        def handle(self, event):
            if not (dedupes and event in self.seen):
                self.seen.add(event)
                for command in table.get(event, ()):
                    self.bus.publish(command, order="o1")

    return SagaHarness(Saga, graph=CompensationGraph(*steps, escalation="ticket"), events=events)


STEPS = step("a"), step("b"), step("c", kind="pivot")
TABLE = {"go": ["a"], "a done": ["b"], "b done": ["c"], "b refused": ["undo_a"], "c refused": ["undo_b", "undo_a"]}


def test_the_sound_table():
    assert_sound(reacting(TABLE, *STEPS), faults=AT_LEAST_ONCE)


@pytest.mark.parametrize(
    ("change", "kind", "fault"),
    [
        ({"c refused": ["undo_b"]}, "incomplete", Fault.error("c")),
        ({"c refused": ["ticket"]}, "incomplete", Fault.error("c")),
        ({"c refused": ["undo_a", "undo_b"]}, "asymmetric", Fault.error("c")),
        ({"a refused": ["undo_b"]}, "asymmetric", Fault.error("a")),
        ({"b refused": ["undo_a", "undo_a"]}, "not_idempotent", Fault.error("b")),
    ],
)
def test_one_wrong_row_is_one_finding(change, kind, fault):
    report = reacting(TABLE | change, *STEPS).explore(faults=AT_LEAST_ONCE, raises=False)
    assert [(finding.kind, finding.plan) for finding in report.findings] == [(kind, (fault,))]


def test_each_event_can_come_twice():
    assert_broken(reacting(TABLE, *STEPS, dedupes=False), "not_idempotent", Fault.duplicate("go"), faults=AT_LEAST_ONCE)
    assert kinds_under(reacting(TABLE, *STEPS, dedupes=False), Fault.duplicate("a done")) == ["not_idempotent"]


@pytest.mark.parametrize("fault", [Fault.lost_request("a"), Fault.lost_reply("a"), Fault.lost_request("c")])
def test_a_lost_command_with_no_timeout_is_stuck_and_not_also_incomplete(fault):
    assert kinds_under(reacting(TABLE, *STEPS), fault) == ["stuck"]


@pytest.mark.parametrize("when", ["c done", "b refused"])
def test_nobody_waits_for_the_reply_to_a_parting_mail(when):
    harness = reacting(TABLE | {when: [*TABLE.get(when, []), "mail"]}, *STEPS, step("mail", kind="best_effort"))
    assert kinds_under(harness, *[Fault.error("b")] * (when != "c done"), Fault.lost_request("mail")) == []


def test_a_command_that_is_only_recorded_is_never_lost():
    steps = Step("a", "undo_a"), Step("b", "undo_b", returns="b done", fails_with="b refused")
    report = assert_sound(reacting({"go": ["a", "b"], "b refused": ["undo_a"]}, *steps), faults=AT_LEAST_ONCE)
    assert report.coverage["a"]["late"] != "tried" != report.coverage["a"]["error"]


class Retrier:
    """Sends each command twice at most, and undoes both steps if the second is refused."""

    undoes_late_success = False

    def __init__(self, bus):
        self.bus, self.state, self.tries = bus, "new", 0

    def handle(self, event):
        match self.state, event:
            case ("new", "go") | ("a", "a done"):
                self.enter("a" if event == "go" else "b")
            case "b", "b done":
                self.state = "done"
            case ("a" | "b", "tick") if self.tries < 2:
                self.send()
            case ("a", "tick" | "a refused") | ("b", "b refused"):
                self.state = "cancelled"
                self.bus.publish("undo_a", order="o1")
            case "cancelled", "a done" if self.undoes_late_success:
                self.bus.publish("undo_a", order="o1")

    def enter(self, state):
        self.state, self.tries = state, 0
        self.send()

    def send(self):
        self.tries += 1
        self.bus.publish(self.state, order="o1", key=f"{self.state}-o1")
        self.bus.schedule(30, "tick")


class Wary(Retrier):
    undoes_late_success = True


@pytest.mark.parametrize(
    ("saga", "options", "is_asked"),
    [(Retrier, {"key": "key"}, False), (Retrier, {"idempotent": True}, True), (Wary, {"idempotent": True}, False)],
)
def test_a_first_try_that_lands_after_the_undo_is_stopped_by_its_key_or_undone_again(saga, options, is_asked):
    make = partial(SagaHarness, saga, graph=CompensationGraph(step("a", **options), step("b")), events=["go"])
    assert kinds_under(make(), Fault.late("a"), Fault.error("b")) == []
    questions = make().explore(faults=["late", "error"], raises=False).questions
    assert any("landed after the first had been undone" in question.seen for question in questions) == is_asked


def test_a_refusal_that_comes_after_the_deadline_is_an_unknown_outcome():
    class Impatient:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "a done":
                self.timer = self.bus.schedule(30, "tick")
            if event == "c done":
                self.timer.cancel()
            return {"go": "a", "a done": "c", "tick": "ticket"}.get(event)

    graph = CompensationGraph(step("a"), step("c", kind="pivot"), escalation="ticket")
    make = partial(SagaHarness, Impatient, graph=graph, events=["go"])
    assert kinds_under(make(), Fault.error("c", after=60)) == []
    assert kinds_under(make(), Fault.error("c")) == ["incomplete"]


class Join:
    """Books two things side by side. It undoes the one that went through once it knows that the other did not."""

    def __init__(self):
        self.outcomes = {}

    def handle(self, event):
        name, _, outcome = event.partition(" ")
        if name in self.outcomes:
            return None
        self.outcomes[name] = outcome
        if name == "go":
            return ["a", "b"]
        return self.undos(name) if "refused" in self.outcomes.values() else None

    def undos(self, latest):
        return [f"undo_{name}" for name, outcome in self.outcomes.items() if outcome == "done"]


class ForgetsTheStraggler(Join):
    def undos(self, latest):
        return super().undos(latest) if self.outcomes[latest] == "refused" else []


class ForgetsTheEarlyBird(Join):
    def undos(self, latest):
        return [] if latest == "a" else super().undos(latest)


def test_a_join_must_take_its_replies_in_any_order():
    make = partial(SagaHarness, graph=CompensationGraph(step("a"), step("b"), ordered=False), events=["go"])
    assert_sound(make(Join), faults=AT_LEAST_ONCE)
    assert_broken(make(ForgetsTheStraggler), "incomplete", Fault.error("a"), faults=AT_LEAST_ONCE)
    assert_broken(make(ForgetsTheEarlyBird), "incomplete", Fault.error("a", after="b"), faults=AT_LEAST_ONCE)


def test_commands_as_dicts_differ_in_the_field_that_names_them():
    class Saga:
        def handle(self, event):
            name = {"go": "a", "a done": "b", "b refused": "undo_a"}.get(event)
            return name and {"type": name, "order": "o1"}

    harness = SagaHarness(Saga, graph=CompensationGraph(step("a"), step("b")), events=["go"])
    assert kinds_under(harness, Fault.error("b")) == []


@dataclass
class Reserved:
    hold: str


@pytest.mark.parametrize(("hold", "kinds"), [("h7", []), (None, ["incomplete"])])
def test_a_field_of_the_reply_is_a_reference(hold, kinds):
    class Saga:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "b refused":
                self.bus.publish("undo_a", hold=hold)
            else:
                self.bus.publish("a" if event == "go" else "b", order="o1")

    graph = CompensationGraph(Step("a", "undo_a", returns=Reserved("h7")), step("b"))
    assert kinds_under(SagaHarness(Saga, graph=graph, events=["go"]), Fault.error("b")) == kinds


@pytest.mark.parametrize(("undoes_again", "kinds"), [(True, []), (False, ["incomplete"])])
def test_a_branch_that_was_given_up_and_lands_late_is_undone_even_if_the_run_commits(undoes_again, kinds):
    class FallsBack:
        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "go":
                self.bus.schedule(30, "tick")
            return {"go": "a", "tick": ["undo_a", "b"], "a done": ["undo_a"] * undoes_again}.get(event)

    harness = SagaHarness(FallsBack, graph=CompensationGraph(step("a", optional=True), step("b")), events=["go"])
    assert kinds_under(harness, Fault.late("a")) == kinds


def test_a_timer_with_its_arguments_swapped_says_so():
    with pytest.raises(SetupError, match=r"'tick' is not a delay. Write bus.schedule\(seconds, event\)"):
        SagaHarness(start=lambda bus: bus.schedule("tick", 30)).run()


class Sends:
    def __init__(self, post):
        self.post = post

    def handle(self, event):
        self.post.send(event["order"])


def sending(**options):
    events = [{"type": "Placed", "order": order} for order in ("o1", "o2")]
    return SagaHarness(Sends, graph=CompensationGraph(Step("post.send", kind="pivot")), events=events, **options)


def test_a_slip_in_succeeded_is_shown():
    with pytest.raises(SetupError, match="succeeded raised AttributeError"):
        sending(succeeded=lambda run: run.saga.staet == "done").explore()


def test_a_report_says_how_two_orders_were_told_apart():
    hint = "If each Placed begins its own, give correlate=."
    assert hint in str(sending().explore(raises=False))
    assert hint not in str(sending(correlate="order").explore(raises=False))
    bound = "an object for each instance, where replicas=1 would have one serve them all"
    assert bound in sending(correlate="order").explore(raises=False).bounds
    assert bound not in sending(correlate="order", replicas=1).explore(raises=False).bounds
