"""A Hypothesis state machine over a harness, for users who add rules of their own."""

import sys
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Fault
from sagaharness.strategies.guides import RunGuide, by_target
from sagaharness.strategies.timing import delays


class SagaMachine(RuleBasedStateMachine):
    """Delivers a harness's events, answers its calls, lets time pass and injects faults, in any order.

    Define `make_harness`, and add any rules and invariants, which reach the harness as `self.harness`. At the end, the
    run is finished and must be consistent.
    """

    max_faults = 3

    def __init__(self) -> None:
        super().__init__()
        self.harness = self.make_harness()
        if not self.harness.events:
            raise SetupError("SagaMachine has no event to deliver. Give the harness events=[...].")
        self.undelivered = deque(self.harness.events)
        self.plan: tuple[Fault, ...] = ()
        self.handler_raised = self.is_finished = False
        self._being_handled = sys.exception()

    def make_harness(self) -> Any:
        """A new `SagaHarness`, with its `events`."""
        raise SetupError(f"{type(self).__name__} has no saga. Give it `def make_harness(self)`, returning a harness.")

    @precondition(lambda self: self.undelivered)
    @rule()
    def deliver(self) -> None:
        event = self.undelivered.popleft()
        if isinstance(event, timedelta):
            self._pass_time(event)
        else:
            self._move(self.harness.advance, event)

    @precondition(lambda self: self.harness.has_unanswered)
    @rule()
    def answer(self) -> None:
        self._move(self.harness.advance)

    @rule(delay=st.runner().flatmap(lambda machine: machine._delays()))
    def let_time_pass(self, delay: timedelta) -> None:
        self._pass_time(delay)

    @precondition(lambda self: not self.is_finished and len(self.plan) < self.max_faults and self._faults_ahead())
    @rule(fault=st.runner().flatmap(lambda machine: machine._next_fault()))
    def inject(self, fault: Fault) -> None:
        self.plan += (fault,)
        self.harness.inject(replace(fault, drawn=True))

    @precondition(lambda self: not (self.undelivered or self.is_finished))
    @rule()
    def finish(self) -> None:
        """A failure that shows here ends the example, which is then short before it is shrunk."""
        self.is_finished = True
        self._conclude()

    def teardown(self) -> None:
        with self.harness:
            # A rule or an invariant that has failed must not be hidden by what this would find.
            if sys.exception() is self._being_handled:
                self._conclude()

    def _conclude(self) -> None:
        self.harness.run(*self.undelivered)
        self.undelivered.clear()
        # When a test steps, an injected failure that escapes a handler does not get its event delivered again.
        if self.handler_raised and all(finding.kind != "unhandled" for finding in self.harness.findings()):
            reject()
        self.harness.assert_consistent()

    def _move(self, move: Callable[..., Any], *arguments: Any) -> None:
        try:
            move(*arguments)
        except SetupError:
            raise
        except Exception:
            self.handler_raised = True

    def _pass_time(self, delay: timedelta) -> None:
        """A call is answered meanwhile if it would wait for longer than `max_delay`."""
        while (room := self._room()) < delay:
            self._move(self.harness.advance_time, room := max(room, timedelta(0)))  # A user's rule may have overrun it.
            delay -= room
            if self.harness.has_unanswered:
                self.answer()
        self._move(self.harness.advance_time, delay)

    def _room(self) -> timedelta:
        harness, most = self.harness, self.harness.recipe.max_delay
        may_wait = [] if most is None else [*harness.current_run.simulation.exchange.waiting, *harness.scheduled]
        return min((each.at - harness.now + timedelta(seconds=most) for each in may_wait), default=timedelta.max)

    def _delays(self) -> st.SearchStrategy[timedelta]:
        return _knowledge(type(self))[1]

    def _faults_ahead(self) -> list[Fault]:
        history = self.harness.current_run.simulation.history
        made = Counter([*(call.name for call in self.harness.calls), *(each.name for each in history.deliveries)])
        offered = _knowledge(type(self))[0].faults(self.plan)
        return [fault for fault in offered if fault.occurrence > made[fault.target]]

    def _next_fault(self) -> st.SearchStrategy[Fault]:
        guide, plan = _knowledge(type(self))[0], self.plan
        # By target first, or an event, which has one fault to a call's many, would seldom get it.
        faults = st.sampled_from(by_target(self._faults_ahead())).flatmap(st.sampled_from)
        return faults.flatmap(lambda fault: st.sampled_from(guide.variants(plan, fault)))


@cache
def _knowledge(kind: type[SagaMachine]) -> tuple[RunGuide, st.SearchStrategy[timedelta]]:
    """What can go wrong with this machine's saga, and its timeouts: found once for all examples."""
    harness = kind().harness
    return RunGuide(harness, ()), delays(harness)
