"""Host a saga that needs no runtime: build it, call its `start`, feed its handler, and let it recover."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import AsyncGeneratorType, GeneratorType
from typing import Any, cast

from sagaharness.kernel.awaiting import is_awaitable, resolve, start_task, wait_for
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.loop import OWN_LOOP
from sagaharness.model.errors import NoEventError, SetupError
from sagaharness.model.history import Delivery
from sagaharness.model.messages import NO_EVENT
from sagaharness.model.values import ATOMS
from sagaharness.world.host import Host
from sagaharness.world.inbox import Inbox
from sagaharness.world.instances import START
from sagaharness.world.world import World


@dataclass(slots=True)
class Entry:
    """The ways into one built saga."""

    start: Callable[[Any], Any] | None = None
    handle: Callable[[Delivery], Any] | None = None
    recover: Callable[[], Any] | None = None
    starts_once: bool = False
    """Whether events after the first go to `handle`."""


@dataclass(slots=True)
class Lane:
    """Events that are dealt with one at a time."""

    inbox: Inbox
    is_for_start: bool
    owner: int | None = None
    """The instance whose own object they go to, or None for the object that the process booted with."""
    current: Delivery | None = None
    serving: bool = False
    task: asyncio.Task[Any] | None = None


class PlainHost(Host):
    is_up = has_died = recovery_due = restart_due = False
    booting = answers_at_once = True
    entry = Entry()

    def __init__(
        self,
        world: World,
        build: Callable[[Mapping[str, Any]], Any],
        entry_of: Callable[[Any, Mapping[str, Any]], Entry],
    ) -> None:
        self.world, self.scheduler, self.history = world, world.scheduler, world.history
        self.build, self.entry_of = build, entry_of
        self.starts, self.events = Lane(world.inbox(), True), Lane(world.inbox(), False)
        self.lanes = [self.starts, self.events]
        self.own_entries: dict[int, Entry] = {}

    @property
    def waiting(self) -> str | None:
        if self.booting:
            return "recovery"
        for lane in self.lanes:
            if lane.current:
                return "start" if lane.is_for_start else f"the handler of {lane.current.name}"
        return None

    def boot(self) -> None:
        self.booting = self.answers_at_once = True
        process = self.process
        try:
            provided = self.world.provide()
            self.saga = self._built(provided)
        except Exception as error:
            if self.world.is_injected(error, loosely=True):
                return self.world.restart(self)
            if is_control_flow(error):
                raise
            raise SetupError(f"Building the saga raised {error!r}. Fix the factory, or what it is given.") from error
        entry = self.entry = self.entry_of(self.saga, provided)
        self.is_up, self.recovers = True, entry.recover is not None
        self.history.reacts = entry.handle is not None
        self.answers_at_once = entry.start is None
        if self.has_died and entry.recover:
            # The object that recovers an instance goes on with it.
            self.own_entries = dict.fromkeys(range(len(self.history.instances)), entry)
            try:
                self._drive(entry.recover(), publish=entry.start is None)
            except BaseException as error:
                self._ended_by(error)
        if not process.dead:
            self.booting = False
            for lane in self.lanes:
                self._open(lane)
        return None

    def _built(self, provided: Mapping[str, Any]) -> Any:
        self.is_building = True
        try:
            return self.build(provided)
        finally:
            self.is_building = False

    def crash(self) -> None:
        for lane in self.lanes:
            if lane.is_for_start and self.entry.recover:
                lane.current = None
            self._take_back(lane)
            lane.serving, lane.task = False, None
        self.own_entries, self.is_cancellable, self.restart_due = {}, False, False
        self.booting, self.has_died, self.recovery_due = True, True, False

    def can_cancel(self, instance: int) -> bool:
        return self._task_of(instance) is not None

    def cancel_instance(self, instance: int) -> None:
        if task := self._task_of(instance):
            task.cancel()

    def _task_of(self, instance: int) -> asyncio.Task[Any] | None:
        for lane in self.lanes:
            if lane.task and not lane.task.done() and lane.current and lane.current.instance == instance:
                return lane.task
        return None

    def wake(self) -> bool:
        if is_due := self.recovery_due or self.restart_due:
            self.world.restart(self)
        return is_due

    def _take_back(self, lane: Lane) -> None:
        """A broker gives the event to whichever replica is next, with all that one has in memory."""
        if delivery := lane.current:
            host = cast(PlainHost, self.world.cluster.host_for_retry(self))
            if host is self:
                lane.inbox.put_back(delivery)
            else:
                (theirs := host._lane_for(delivery)).inbox.put_back(replace(delivery, replica=host.replica))
                host._open(theirs)
            lane.current = None

    def starts_instance(self, delivery: Delivery) -> bool:
        return self.entry.start is not None and delivery.origin == "outside" and not self.entry.starts_once

    def deliver(self, delivery: Delivery) -> bool:
        entry = self.entry
        if entry.start and delivery.origin == "outside" and not (entry.starts_once and self._has_started(delivery)):
            delivery.starts, delivery.instance = True, self.world.instances.add(delivery.event)
            self.history.starts.append(delivery)
        elif delivery.event is NO_EVENT:
            raise NoEventError
        elif self.is_up and not entry.handle:
            return False
        lane = self._lane_for(delivery)
        lane.inbox.append(delivery)
        self._open(lane)
        return not delivery.starts

    def _has_started(self, delivery: Delivery) -> bool:
        """Whether the event is for the handler, since another has started its instance."""
        for start in self.history.starts:
            is_rival = delivery.group and (start.group, start.name) == (delivery.group, delivery.name)
            if not is_rival and (not self.world.instances.correlate or delivery.instance in (start.instance, None)):
                return True
        return False

    def _lane_for(self, delivery: Delivery) -> Lane:
        """Racing starts run side by side. A handler takes one event at a time for each object."""
        owner = delivery.instance if delivery.instance and self._has_own_object(delivery) else None
        if not (delivery.starts and delivery.group):
            for lane in self.lanes:
                if (lane.owner, lane.is_for_start) == (owner, delivery.starts):
                    return lane
        self.lanes.append(lane := Lane(self.world.inbox(), delivery.starts, owner))
        return lane

    def _has_own_object(self, delivery: Delivery) -> bool:
        if self.world.recipe.replicas:
            return False
        is_racing = any(start.group and start.instance == delivery.instance for start in self.history.starts)
        return is_racing or self.world.instances.correlate is not None

    def _entry_for(self, lane: Lane) -> Entry:
        if lane.owner is None:
            return self.entry
        # On a loop of its own, an instance that is paused in a blocking call does not hold up the others.
        OWN_LOOP.set(None if self.own_entries.get(lane.owner) is self.entry else lane.owner)
        if lane.owner not in self.own_entries:
            self.world.instances.enter(None)  # A sweeper that the factory starts works for every instance.
            provided = self.world.provide()
            saga = self.history.instances[lane.owner].saga = self._built(provided)
            self.own_entries[lane.owner] = self.entry_of(saga, provided)
        return self.own_entries[lane.owner]

    def _restart_after(self, lane: Lane | None) -> None:
        """The process ends for an error that the lane let out, but not under the feet of other instances."""
        if lane and any(other.current and other.owner != lane.owner for other in self.lanes):
            self.restart_due = True
        else:
            self.world.restart(self)

    def _open(self, lane: Lane) -> None:
        if lane.inbox and not (lane.serving or self.booting):
            lane.serving = True
            self.scheduler.spawn(self.process, self._serve, lane)

    def _serve(self, lane: Lane) -> None:
        process, serve = self.process, self._start if lane.is_for_start else self._handle
        while lane.inbox:
            lane.current = lane.inbox.take()
            serve(lane.current, lane)
            if process.dead:
                return
            lane.current = None
            if self.restart_due:
                return self._restart_after(lane)
        lane.serving = False

    def _start(self, delivery: Delivery, lane: Lane) -> None:
        history = self.history
        history.result = history.error = None
        instance = history.instances[delivery.instance or 0]
        try:
            start = self._entry_for(lane).start
            assert start
            self.world.instances.enter(delivery.instance)
            START.set(delivery.arrived)
            value = start(delivery.event)
            kind: Any = type(value)
            if is_awaitable(kind):
                lane.task, self.is_cancellable = start_task(value), True
                self.world.wait_points.watch(delivery.instance or 0, lane.task)
                value = wait_for(lane.task)
            is_final = type(value) in ATOMS or asyncio.isfuture(value)
            history.result = value if is_final else self._drive(value, publish=False)
            history.error = None
        except BaseException as error:
            history.result = None
            self._ended_by(error, lane)
        instance.result, instance.error = history.result, history.error
        if lane.task:
            lane.task = None
            self.is_cancellable = any(other.task for other in self.lanes)

    def _ended_by(self, error: BaseException, lane: Lane | None = None) -> None:
        """`start` or `recover` raised."""
        if is_control_flow(error) or self.scheduler.closed:
            raise error
        history = self.history
        history.error = error
        if self.world.escalates(error) or not self.entry.recover:
            return
        if self.world.is_injected(error, loosely=True):
            self._restart_after(lane)
        elif self.world.injector.last_fired > (history.restarts[-1][0] if history.restarts else 0):
            # A cancellation or the saga's own deadline: its other tasks run on, and recovery comes after them.
            self.recovery_due = True

    def _handle(self, delivery: Delivery, lane: Lane) -> None:
        try:
            handle = self._entry_for(lane).handle
            assert handle
            self.world.instances.enter(delivery.instance)
            value = handle(delivery)
            if value is not None:
                self._drive(value, publish=True)
        except BaseException as error:
            if is_control_flow(error) or self.scheduler.closed:
                raise
            stepping = self.world.is_stepped
            if stepping:
                self.world.escaped = self.world.escaped or error
            if self.world.escalates(error):
                return
            if not self.world.is_injected(error):
                self.scheduler.uncaught(self.process, f"the handler of {delivery.name}", error)
            elif not stepping:
                self._take_back(lane)
                if self.world.recipe.routes.has_store:
                    self._restart_after(lane)

    def _drive(self, value: Any, *, publish: bool) -> Any:
        """Await what the saga returned, and publish what it yields or, if asked to, returns."""
        value = resolve(value)
        if isinstance(value, AsyncGeneratorType):
            return resolve(self._publish_each(value))
        if isinstance(value, GeneratorType) or publish:
            self._publish(value)
            return None
        return value

    async def _publish_each(self, commands: AsyncGenerator[Any, None]) -> None:
        async for command in commands:
            self._publish(command)

    def _publish(self, value: Any) -> None:
        is_named = type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and type(value[1]) is dict
        if (type(value) in (list, tuple, deque) and not is_named) or isinstance(value, Iterator):
            for command in value:
                self._publish(command)
        elif value is not None and type(value) is not bool:
            self.world.publish(value)
