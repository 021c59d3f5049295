"""Hold an instance or a replica where the plan says, and note each place where it could have been held.

With no pause, racing events begin one after another, each when the one before can go no further at that instant.
"""

import asyncio
import operator
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from sagaharness.kernel.process import Process
from sagaharness.kernel.scheduler import JobQueue
from sagaharness.kernel.timers import micros
from sagaharness.kernel.waiting import Waiter
from sagaharness.model.call import Call
from sagaharness.model.fault import LAST, MONTH, Fault
from sagaharness.model.fault_kinds import STICKY
from sagaharness.model.history import Delivery, Pause, PausePoint
from sagaharness.model.instance import is_named
from sagaharness.world.host import Host
from sagaharness.world.injector import Injector
from sagaharness.world.instances import Instances

Job = Callable[[], object]


@dataclass(slots=True, eq=False)
class Held:
    pause: Pause
    host: Host | None
    """None if an event is held, and nobody waits."""
    jobs: list[Job] = field(default_factory=list)
    frozen: Process | None = None
    is_brief: bool = False
    """Whether it ends as soon as the others can go no further at this instant."""
    has_outlasted: bool = False
    is_overtaken: bool = False
    """Whether the test's own time has passed since it began, so that the next event need not wait for it."""


class Pauses:
    def __init__(
        self, injector: Injector, instances: Instances, waiting: deque[Call], take_over: Callable[[Host], None] | None
    ) -> None:
        """`take_over` lets another replica recover while one is paused. It is None if there is no other."""
        self.injector, self.instances, self.waiting, self.take_over = injector, instances, waiting, take_over
        self.scheduler, self.history = injector.scheduler, injector.history
        self.not_begun: deque[Job] = deque()
        self.held: list[Held] = []
        self._brief: deque[Held] = deque()
        self._arrivals: dict[Hashable, int] = {}
        for earlier in self.history.calls:
            self._count(earlier.name, earlier.instance)
        self.scheduler.queues = (
            *self.scheduler.queues,
            JobQueue(self.not_begun, injector.outside, operator.call, self._has_no_due_timer, blocks=False),
            JobQueue(self._brief, injector.outside, self._yield_to_oldest, self._is_quiet, blocks=False),
        )

    def _has_no_due_timer(self, _: Job) -> bool:
        return not self.scheduler.due_timer()

    def _is_quiet(self, _: Held) -> bool:
        return not (self.waiting or (self.scheduler.timers and self.scheduler.due_timer()))

    # Where a pause can begin

    def before(self, call: Call, host: Host) -> None:
        """Give the call its instance, and hold it if the plan says so."""
        if held := self._at_call(call, host, is_busy=False):
            self._block(held)

    async def before_async(self, call: Call, host: Host) -> None:
        loop: Any = asyncio.get_running_loop()
        if held := self._at_call(call, host, is_busy=bool(loop._ready or loop.due)):
            if held.frozen:
                self._block(held)
            else:
                wake = asyncio.Event()
                held.jobs.append(wake.set)
                await wake.wait()

    def _block(self, held: Held) -> None:
        waiter = Waiter(self.scheduler)
        held.jobs.append(waiter.release)
        waiter.wait()

    def _at_call(self, call: Call, host: Host, *, is_busy: bool) -> Held | None:
        if self.scheduler.closed:
            return None
        if len(self.instances.all) > 1:
            call.instance = self.instances.behind(call)
        call.replica = host.replica
        held = self._arrive(call.name, call.instance, call, host, is_busy)
        if held and self.take_over and isinstance(held.pause.fault.after, float):
            # As under a collector's pause or a suspended machine, its heartbeats stop too.
            held.frozen = host.process
            self.scheduler.freeze(host.process)
        return held

    def holds_back(self, delivery: Delivery, deliver: Job) -> bool:
        """Whether the event is held on its way. The replies to one instance keep their order."""
        instance = delivery.instance or 0
        ahead = (each for each in self.held if each.host is None and each.pause.point.instance == instance)
        held = next(ahead, None) if delivery.origin == "reply" and len(self.instances.all) > 1 else None
        if held := held or self._arrive(delivery.name, instance, delivery, None, False):
            held.jobs.append(deliver)
        return held is not None

    def _arrive(self, name: str, instance: int, at: Call | Delivery, host: Host | None, is_busy: bool) -> Held | None:
        everyones, own = self._count(name, instance)
        if not (to_come := self.injector.pauses):  # No search adds a pause before those that the plan has.
            self.history.pause_points.append(self._point(at, instance, everyones, own, is_busy))
            return None
        instances = self.instances.all
        for fault in to_come:
            count = everyones if fault.instance is None else own
            if count < fault.occurrence or fault.target != name or not fault.covers(count):
                continue
            if fault.instance is None or (instances and is_named(fault.instance, instance, instances)):
                if not fault.covers(count + 1):
                    to_come.remove(fault)
                return self._begin(fault, self._point(at, instance, everyones, own, is_busy), host)
        return None

    def _point(self, at: Call | Delivery, instance: int, everyones: int, own: int, is_busy: bool) -> PausePoint:
        scheduler = self.scheduler
        timer = scheduler.next_timer() if scheduler.timers else None
        is_queued = self.not_begun or self.held or self.waiting or self.injector.released or scheduler.ready
        has_rival = bool(is_busy or is_queued or (timer and timer.when <= scheduler.now))
        return PausePoint(self.history.tick + 1, at, instance, everyones, own, has_rival, timer is not None)

    def _count(self, name: str, instance: int) -> tuple[int, int]:
        """One more arrival at this name: the number of all, and of the instance's own."""
        arrivals = self._arrivals
        everyones = arrivals[name] = arrivals.get(name, 0) + 1
        own = arrivals[name, instance] = arrivals.get((name, instance), 0) + 1
        return everyones, own

    def _begin(self, fault: Fault, point: PausePoint, host: Host | None) -> Held | None:
        scheduler, history = self.scheduler, self.history
        history.tick += 1
        history.fired.setdefault(fault, history.tick)
        history.pauses.append(pause := Pause(fault, point, host.replica if host else None, scheduler.now))
        self.held.append(held := Held(pause, host))
        if fault.form == STICKY:
            self.injector.is_sticky = True
            self._end(held)
            return None
        if fault.after is None:
            self._make_brief(held)
        elif isinstance(fault.after, float):
            if fault.after != LAST:
                scheduler.call_later(micros(fault.after), self.injector.outside, self._time_is_up, held, last=True)
        else:
            self.injector.when(fault, partial(self._end, held))
        return held

    # How it ends

    def _make_brief(self, held: Held) -> None:
        held.is_brief = True
        self._brief.append(held)

    def _yield_to_oldest(self, brief: Held) -> None:
        """Those that were paused before it go on first. So a second pause says when a long one ends."""
        self._brief.appendleft(brief)
        for held in self.held:
            if held.is_brief or held.pause.fault.after == LAST:
                return self._end(held)

    def _time_is_up(self, held: Held) -> None:
        if self.take_over and held.host:
            self.take_over(held.host)
        self._make_brief(held)

    def go_on(self) -> bool:
        """Nothing else is left to happen. Let a long pause outlast any lease, or end it if it has."""
        held = next((each for each in self.held if each.pause.fault.after == LAST), None)
        if held is None:
            return False
        if held.has_outlasted:
            self._end(held)
        else:
            held.has_outlasted = True
            self.scheduler.move_to(held.pause.micros + micros(MONTH))
            if self.take_over and held.host:
                self.take_over(held.host)
        return True

    def _end(self, held: Held) -> None:
        self.held.remove(held)
        if held.is_brief:
            self._brief.remove(held)
        self.history.tick += 1
        held.pause.end, held.pause.end_micros = self.history.tick, self.scheduler.now
        for job in held.jobs:
            job()
        if held.frozen:
            self.scheduler.thaw(held.frozen)

    def hold_up(self, item: Any) -> bool:
        """Whether this item of the events must wait: an event follows those before it, unless time lies between."""
        if isinstance(item, timedelta):
            for held in self.held:
                held.is_overtaken = True
        return not all(held.is_overtaken for held in self.held)
