"""Findings that one change would fix are one group, and those that need two changes are not."""

from contextlib import suppress

import requests

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.judging.kit import Refused, saga

A, B, C = (Step(f"{name}.do", undo=f"{name}.undo", fails_with=Refused) for name in "abc")


def groups(report):
    """The rules that are broken in each."""
    found = {}
    for finding in report.findings:
        found.setdefault(finding.change, set()).add(finding.cause)
    return list(found.values())


def test_three_slips_that_are_each_made_at_several_lines_are_three_groups():
    def start(order):
        done = []
        try:
            requests.post("http://a.test/do").raise_for_status()
            done.append("a")
            requests.post("http://b.test/do").raise_for_status()
            done.append("b")
            requests.post("http://c.test/do").raise_for_status()
        except requests.RequestException:
            if "b" in done:
                requests.post("http://b.test/undo")
            if "a" in done:
                requests.post("http://a.test/undo")

    graph = CompensationGraph(*(Step(f"{name}.POST /do", undo=f"{name}.POST /undo") for name in "abc"))
    sites = {name: Participant(url=f"http://{name}.test") for name in "abc"}
    report = SagaHarness(start=start, graph=graph, participants=sites, events=["o1"]).explore(raises=False)
    assert groups(report) == [{"not_undone"}, {"waits"}, {"undo_failed", "not_undone"}]
    assert "more findings" not in str(report)
    hang = next(finding for finding in report.findings if finding.kind == "stuck")
    assert hang.message == "the saga waits for ever for a reply to a.POST /do()"
    assert hang.advice.startswith("a.POST /do was sent with no timeout.")


def test_two_ways_out_that_each_forget_an_undo_are_two_groups():
    def start(order, a, b, c):
        a.do()
        try:
            b.do()
        except Refused:
            return
        try:
            c.do()
        except Refused:
            b.undo()

    assert len(groups(saga(start, A, B, C).explore(faults="error", max_faults=1, raises=False))) == 2


def test_two_ways_out_stay_apart_though_they_share_a_retry_loop():
    def retried(call):
        for _ in range(2):
            with suppress(Exception):
                return call()
        return call()

    def start(order, a, b, c):
        a.do()
        try:
            retried(b.do)
        except Exception:
            return
        try:
            retried(c.do)
        except Exception:
            b.undo()

    steps = [Step(f"{name}.do", undo=f"{name}.undo") for name in "abc"]
    assert len(groups(saga(start, *steps).explore(faults="error", max_faults=1, raises=False))) == 2


def test_failures_that_wrappers_turn_into_other_exceptions_are_grouped_by_the_last_handler():
    def start(order, a, b, c):
        try:
            a.do()
            try:
                b.do()
            except Refused:
                raise OSError from None
            try:
                c.do()
            except Refused:
                raise OSError from None
        except OSError:
            return

    report = saga(start, A, B, C).explore(faults="error", targets=["b", "c"], max_faults=1, raises=False)
    assert (len(report.findings), len(groups(report))) == (2, 1)


def test_retries_without_a_key_are_one_group():
    def start(order, a, b):
        try:
            a.do()
        except TimeoutError:
            a.do()
        try:
            b.do()
        except TimeoutError:
            b.do()

    report = saga(start, A, B).explore(faults="lost_reply", max_faults=1, raises=False)
    assert (len(report.findings), groups(report)) == (2, [{"action_twice"}])


def test_a_cancellation_is_one_group_before_the_pivot_and_after_it():
    async def start(order, a, b, c):
        await a.do()
        await b.do()
        await c.do()

    steps = A, Step("b.do", kind="pivot"), Step("c.do", kind="retriable")
    assert groups(saga(start, *steps).explore(faults="cancel", raises=False)) == [{"not_undone", "unfinished"}]


def test_a_pair_that_fails_without_its_first_fault_joins_the_group_of_the_second():
    class Booking:
        begun = False

        def __init__(self, bus):
            self.bus = bus

        def handle(self, event):
            if event == "placed" and not self.begun:
                self.begun = True
                self.bus.publish("Hold")
            elif event == "held":
                self.bus.publish("Charge")

    graph = CompensationGraph(
        Step("Hold", undo="Release", returns="held"), Step("Charge", undo="Refund", returns="charged", fails_with=[])
    )
    harness = SagaHarness(Booking, handle="handle", graph=graph, events=["placed"])
    report = harness.explore(faults=["duplicate", "lost_request"], raises=False)
    found = {finding.plan: finding for finding in report.findings}
    lost = Fault.lost_request("Charge")
    assert found[Fault.duplicate("placed"), lost].change == found[lost,].change


def test_a_saga_that_starts_over_after_a_crash_is_not_also_said_to_leave_a_step_standing():
    def start(order, a, b, store):
        a.do(item=order)
        b.do(item=order)

    harness = SagaHarness(start=start, graph=CompensationGraph(A, B), store=dict, events=["o1"])
    harness.inject(Fault.crash_after("b.do"))
    harness.run()
    assert [finding.cause for finding in harness.findings()] == ["action_twice"]
