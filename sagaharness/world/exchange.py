"""Carry each call to its participant and the answer back, doing what the plan says on the way."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any, cast

from sagaharness.intercept.threads import RAW_THREAD
from sagaharness.kernel.source import calling_line, users_stack
from sagaharness.kernel.stack import UNCHECKED_CALLS, check_stack
from sagaharness.kernel.waiting import Waiter
from sagaharness.model.arguments import item_of
from sagaharness.model.call import Call
from sagaharness.model.copies import copied
from sagaharness.model.eligibility import why_not
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import LAST, Fault
from sagaharness.model.fault_kinds import Need
from sagaharness.model.undoing import is_undo
from sagaharness.model.values import ATOMS, hashable
from sagaharness.world.cluster import Cluster
from sagaharness.world.host import Host
from sagaharness.world.instances import START
from sagaharness.world.livelock import LivelockDetector
from sagaharness.world.route import SILENCE, Route
from sagaharness.world.services import Reply, Services


class Exchange:
    def __init__(self, cluster: Cluster, services: Services, livelock: LivelockDetector, origin: datetime) -> None:
        self.cluster, self.land, self.livelock, self.origin = cluster, services.land, livelock, origin
        self.scheduler, self.history, self.injector = cluster.scheduler, cluster.history, cluster.injector
        self.instances = cluster.instances
        self.prompt = self.injector.released
        """Answered as soon as the saga waits."""
        self.waiting: deque[Call] = deque()
        self.is_left_to_test: Callable[[Call], bool] | None = None
        self.left_to_test: list[Call] = []
        """Commands that wait for a reply from the test, even while all others are answered as they come."""
        self.injected: dict[int, BaseException] = {}
        self._tries: dict[Hashable, list[Call]] = {}
        self._next_stack_check = UNCHECKED_CALLS
        self.notes_stacks = False
        self.expects_event = False
        """Whether the test will let time pass and then send an event, which could overtake a slow answer."""
        self.automatic = False
        """Whether calls are answered as they come, or one by one when the test says so."""

    # The saga's side

    def call(self, call: Call, host: Host) -> Any:
        process = host.process
        if self.cluster.pauses:
            self.cluster.pauses.before(call, host)
        if self._send(call, host):
            self.answer(call)
        else:
            self._queue(call, host)
        if call.reply is None:
            call.waiter = Waiter(self.scheduler)
            try:
                call.waiter.wait()
            finally:
                call.waiter = None
        elif process.dead:
            self.scheduler.halt()
        return self._receive(call)

    async def call_async(self, call: Call, host: Host) -> Any:
        if self.cluster.pauses:
            await self.cluster.pauses.before_async(call, host)
        scheduler = self.scheduler
        loop: Any = asyncio.get_running_loop()
        route: Any = call.endpoint
        task = asyncio.current_task(loop)
        # With nothing else to run, suspending the task would change nothing but the cost.
        if self._send(call, host) and route.instant and not (loop._ready or loop.due or (task and task.cancelling())):
            self.answer(call)
        else:
            self._queue(call, host)
        if call.reply is None:
            call.waiter = loop.create_future()
            try:
                await call.waiter
            finally:
                call.waiter = None
        elif scheduler.running.dead:
            scheduler.halt()
        return self._receive(call)

    def publish(self, call: Call, host: Host) -> None:
        if self.cluster.pauses:
            self.cluster.pauses.before(call, host)
        self._send(call, host)
        if self.is_left_to_test and call.endpoint.replies and self.is_left_to_test(call):
            self.left_to_test.append(call)
        elif call.endpoint.replies or self.waiting:
            self.waiting.append(call)
        else:
            self.answer(call)
        if call.fault and call.fault.does.caller == "crash":
            self.injector.carry_out(call.fault, call, self._crash, call)
            if self.scheduler.running.dead:
                self.scheduler.halt()

    def _send(self, call: Call, host: Host) -> bool:
        """Record the call, and say whether it may be answered on the spot."""
        scheduler, history = self.scheduler, self.history
        if scheduler.closed:
            scheduler.refuse()
        if len(history.calls) >= self._next_stack_check:
            self._next_stack_check = len(history.calls) + check_stack()
        if call.on_send:
            call.on_send()
        if len(history.calls) >= self.livelock.checkpoint:
            self.livelock.review()
        if origin := RAW_THREAD.get():
            history.doubt(
                f"The saga starts a raw thread at {origin}, whose calls the harness cannot order. "
                "Use a ThreadPoolExecutor, asyncio.to_thread or threading.Timer."
            )
        route: Route = call.endpoint  # type: ignore[assignment]
        for value in call.args.values():
            if type(value) not in ATOMS:
                call.args = {name: copied(value, read_only=True) for name, value in call.args.items()}
                break
        call.tick = history.tick = history.tick + 1
        call.micros, call.origin, call.process = scheduler.now, self.origin, host.incarnation
        call.replica, call.cancellable = host.replica, host.is_cancellable
        history.calls.append(call)
        if len(history.instances) > 1 and not self.cluster.pauses:
            call.instance = self.instances.behind(call)
        if route.also_undoes and is_undo(call, route.also_undoes, history):
            route = call.endpoint = route.as_undo
        if route.key is not None:
            call.key = route.find_key(call)
        if (same := history.by_name.get(call.name)) is None:
            history.by_name[call.name] = [call]
            call.occurrence = 1
        else:
            same.append(call)
            call.occurrence = len(same)
            if route.role == "action" and route.fails_with is not None:
                self._note_repeat(call, same)
        if scheduler.tracing:
            call.source, call.start = calling_line(call.name), START.get()
        if self.notes_stacks:
            call.stack = users_stack()
        if call.name in self.injector.armed:
            self._strike(call)
        if scheduler.ready or self.prompt:
            return False
        if scheduler.timers and (timer := scheduler.due_timer()) and timer.last:
            return False
        return (self.automatic and not self.waiting) or self._is_prompt(call, host)

    def _is_prompt(self, call: Call, host: Host) -> bool:
        return call.endpoint.role == "store" or host.answers_at_once

    def _queue(self, call: Call, host: Host) -> None:
        if self._is_prompt(call, host):
            self.prompt.append((self.answer, (call,)))
        else:
            self.waiting.append(call)

    def _note_repeat(self, call: Call, same: list[Call]) -> None:
        step = call.endpoint.step
        assert step is not None
        if cast(Route, call.endpoint).also_undoes:
            same = [other for other in same if other.endpoint.role == "action"]
        for attempt in same if len(same) == 2 else (call,):
            marks = [("key", hashable(attempt.key))] if attempt.key is not None else []
            marks += [("item", item_of(attempt))] if step.idempotent else []
            for mark in marks:
                earlier = self._tries.setdefault((call.name, mark), [])
                if earlier and not (earlier[-1].landed or earlier[-1].in_flight):
                    earlier.pop()  # It was lost, as a thousand more may be.
                attempt.repeat |= any(other.took_effect or other.in_flight for other in earlier)
                earlier.append(attempt)

    def _strike(self, call: Call) -> None:
        for fault in self.injector.armed[call.name]:
            if self.injector.applies(fault, call):
                call.fault = fault
                break
        else:
            return
        if self.injector.hurry_to > call.micros and self.history.by_name[call.name][-2].micros == call.micros:
            self.scheduler.move_to(self.injector.hurry_to)  # It tries again with no pause, so no idle time will come.
        if fault.kind == "crash_before" and (fault.after is None or call.endpoint.is_command):
            self.injector.carry_out(fault, call, self._crash, call)
            self.scheduler.halt()

    def arm(self, fault: Fault) -> None:
        """Arm a fault in mid-run, when its call may be waiting for an answer already."""
        self.injector.arm(fault)
        for call in self.waiting:
            # A crash at a command strikes as it is sent, and that moment has passed.
            is_open = call.fault is None and not (call.endpoint.is_command and fault.does.caller == "crash")
            if is_open and call.name == fault.target and self.injector.applies(fault, call):
                call.fault = fault

    def _receive(self, call: Call) -> Any:
        assert call.reply is not None
        call.seen, value, raised = call.reply
        call.seen_tick = self.history.tick = self.history.tick + 1
        if raised:
            raise value
        return value

    # The participant's side

    def answer(self, call: Call) -> None:
        if self.waiting or self.prompt:
            call.contested = call.concurrent = True
        elif self.injector.holds or self.expects_event or (self.scheduler.timers and self.scheduler.next_timer()):
            call.contested = True
        if call.fault and self._is_idle(call.fault, call):
            call.fault = None
        # A crash at a command struck as it was sent.
        if call.fault is None or (call.endpoint.is_command and call.fault.does.caller == "crash"):
            self._reply(call, self.land(call))
        else:
            self._answer_under(call.fault, call)

    def _is_idle(self, fault: Fault, call: Call) -> bool:
        """Whether it turns out, now that the answer is due, that the fault has nothing to do."""
        if fault.does.caller == "cancel":
            return not self.cluster.hosts[call.replica].is_cancellable
        if isinstance(fault.after, float) and fault.after != LAST:
            return False  # The clock may yet be read.
        self.history.reads_clock = self.scheduler.clock_reads > 0
        return fault.drawn and why_not(fault.kind, call, self.history) == Need.RIVAL

    def _answer_under(self, fault: Fault, call: Call) -> None:
        """Do what the table of faults says. The part that is no ordinary answer waits for the fault's `after`."""
        does = fault.does
        reply = self.land(call) if does.request in ("lands", "partly", "twice") else None
        if reply and call.is_partial and isinstance(reply[1], BaseException):
            self.injected[id(reply[1])] = reply[1]
        if does.request in ("late", "twice"):
            self._tell(call, does.caller, reply)
            self.injector.carry_out(fault, call, self._land_later, call)
        else:
            self.injector.carry_out(fault, call, self._tell, call, does.caller, reply)

    def _tell(self, call: Call, what: str, reply: Any) -> None:
        match what:
            case "answer":
                self._reply(call, reply)
            case "failure":
                self._fail(call)
            case "timeout":
                self.time_out(call)
            case "crash":
                self._crash(call)
            case "cancel":
                if (host := self.cluster.hosts[call.replica]).is_cancellable:
                    host.cancel_instance(call.instance)
                self.prompt.append((self._reply, (call, reply)))

    def _crash(self, call: Call) -> None:
        self.cluster.restart(self.cluster.hosts[call.replica], crashed=True)

    def _land_later(self, call: Call) -> None:
        is_first, reply = not call.landed, self.land(call)
        if is_first and call.endpoint.is_command:
            self._reply(call, reply)

    def _fail(self, call: Call) -> None:
        failure = self._made(call, "failure")
        raised = isinstance(failure, BaseException)
        if raised:
            call.error = failure
        else:
            call.result = failure
        self._reply(call, ("failed", failure, raised and not call.endpoint.is_command))

    def time_out(self, call: Call) -> None:
        if not call.endpoint.is_command and (seen := self._made(call, "timeout")) is not SILENCE:
            self._reply(call, ("timeout", seen, isinstance(seen, BaseException)))

    def _made(self, call: Call, what: str) -> Any:
        try:
            value = getattr(call.endpoint, what)(call)
        except SetupError as mistake:
            self.scheduler.abort(mistake)
        if isinstance(value, BaseException):
            self.injected[id(value)] = value
        return value

    def _reply(self, call: Call, reply: Reply) -> None:
        call.reply = reply
        if call.endpoint.is_command:
            self._reply_by_event(call, reply)
        elif (waiter := call.waiter) is None:
            return
        elif type(waiter) is Waiter:
            waiter.release()
        elif not waiter.done():
            waiter.set_result(None)

    def _reply_by_event(self, call: Call, reply: Reply) -> None:
        _, value, raised = reply
        route: Route = call.endpoint  # type: ignore[assignment]
        if raised and not (call.is_partial or route.is_refusal(call, value)):
            mistake = SetupError(
                f"{route.participant!r} raised {value!r} while handling {call.name}. A command's handler cannot "
                "raise to the saga: make it return a reply event, or None."
            )
            mistake.__cause__ = value
            self.scheduler.abort(mistake)
        for event in value if type(value) is list else () if value is None else (value,):
            self.cluster.deliver(event, "reply", call)
