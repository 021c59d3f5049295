"""Land a call at its participant, and write down what it did there."""

from __future__ import annotations

from asyncio.events import _get_running_loop
from collections.abc import Collection
from dataclasses import is_dataclass
from types import CoroutineType
from typing import Any

from sagaharness.kernel import running_loop
from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.loop import loop_of
from sagaharness.kernel.source import is_users
from sagaharness.model.call import Call, Seen
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.finding import Question
from sagaharness.model.history import Landing
from sagaharness.model.values import comparable
from sagaharness.world.injector import Injector
from sagaharness.world.route import Route
from sagaharness.world.states import States

Reply = tuple[Seen, Any, bool]
"""How the saga will see it, the value, and whether that is raised."""


class Services:
    def __init__(self, injector: Injector) -> None:
        self.injector, self.outside = injector, injector.outside
        self.scheduler, self.history = injector.scheduler, injector.history
        self.fakes: dict[str, Any] = {}
        self.states = States(self.history, self.scheduler)
        self.raised: list[BaseException] = []
        """By the participants themselves."""
        self.in_flight = 0
        self.voided: Collection[tuple[str, int]] = ()
        """The calls, by name and occurrence, that are to do nothing when they land."""

    def land(self, call: Call) -> Reply:
        scheduler, states, history = self.scheduler, self.states, self.history
        route: Route = call.endpoint  # type: ignore[assignment]
        caller, scheduler.process = scheduler.process, self.outside
        if states.stale and not self.in_flight:
            states.refresh()
        self.in_flight += 1
        function, args, kwargs = call.work or route.stub_work(call)
        if is_partial := bool(call.fault and call.is_partial):
            function, args, kwargs = route.do_part, (self.fakes.get(route.participant or ""), call), {}
        if self.voided and (call.name, call.occurrence) in self.voided:
            function, args, kwargs = _nothing, (), {}
        raised, attributes = False, self._attributes(call) if route.role == "undo" and not route.stateful else None
        before = self._contents(route) if scheduler.tracing and (self.injector.pauses or history.pauses) else None
        try:
            value = function(*args, **kwargs)
            if type(value) is CoroutineType:
                call.awaitable = True
                value = self._finish(value, route.instant and not is_partial)
        except BaseException as error:
            if is_control_flow(error):
                scheduler.abort(error)
            value, raised = error, True
            self.raised.append(error)
        try:
            answered = not (raised or is_partial) and function is not _nothing
            accepted = answered and route.accepts(call, value)
            in_doubt = answered and route.leaves_in_doubt(call, value)
        except SetupError as mistake:
            scheduler.abort(mistake)
        change = states.change(route.participant) if route.stateful else None  # type: ignore[arg-type]
        acts_unseen = is_partial and not route.stateful and function is not _nothing
        if attributes is not None and (now := self._attributes(call)) and now != attributes:
            history.altered[call] = [name for name in now if now[name] != attributes.get(name)]
        if before is not None:
            call.wrote = self._contents(route) != before
        self.in_flight -= 1
        scheduler.process = caller
        tick = history.tick = history.tick + 1
        history.landings.append(Landing(tick, scheduler.now, call, accepted, change))
        if not call.landed:
            call.landed, call.took_effect = tick, accepted or change is not None or acts_unseen
            if raised:
                call.error = value
            else:
                call.result = value
                if (
                    scheduler.tracing
                    and value is not None
                    and (type(value) in (dict, list, set) or is_dataclass(value))
                ):
                    call.returned = copied(value, read_only=True)
            if self.injector.holds:
                self.injector.notice(call.name)
        if in_doubt and not accepted and route.step and not route.stateful:
            history.ask(_may_have_acted(call))
        return "timeout" if in_doubt else "ok" if accepted else "failed", value, raised

    def _attributes(self, undo: Call) -> dict[str, Any] | None:
        """Those of the user's fake, if this undo may have reached it before."""
        fake = self.fakes.get(undo.endpoint.participant or "")
        landed = (each for each in self.history.by_name[undo.name] if each.took_effect)
        again = (each.seen != "ok" or each.process != undo.process or each.has_arguments_of(undo) for each in landed)
        return comparable(getattr(fake, "__dict__", {})) if any(again) and is_users(type(fake)) else None

    def _contents(self, route: Route) -> Any:
        """Those of the user's own fake, which show that a call wrote. They cannot show what it keeps elsewhere."""
        fake = self.fakes.get(route.participant or "")
        return comparable(fake) if is_users(type(fake)) else None

    def _finish(self, coroutine: CoroutineType[Any, Any, Any], instant: bool) -> Any:
        """Run an async participant's method to its end, on a loop that the saga cannot cancel or crash."""
        if not instant:
            return resolve(coroutine)
        # It awaits nothing, so any running loop will do: a loop hands the world's tasks and timers on.
        borrowed = _get_running_loop() is not None
        if not borrowed:
            running_loop.rejoin((loop_of(self.scheduler, self.outside), None))
        try:
            coroutine.send(None)
        except StopIteration as done:
            return done.value
        finally:
            if not borrowed:
                running_loop.leave()


def _nothing() -> None:
    """The work of a call that is voided."""


def _may_have_acted(call: Call) -> Question:
    option = "undo_fails_with" if call.endpoint.role == "undo" else "fails_with"
    return Question(
        f"{call.name} failed inside {call.endpoint.participant}, which has no state.",
        "It may have taken effect before it failed.",
        f"Give the participant a state=, or name that answer in {option}= if it never has an effect.",
        call.name,
    )
