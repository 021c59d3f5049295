"""Give each host a process, another when that one dies, and its events."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.process import Process
from sagaharness.model.call import Call
from sagaharness.model.copies import copied
from sagaharness.model.history import Delivery, Origin
from sagaharness.model.messages import name_of
from sagaharness.world.host import Host
from sagaharness.world.injector import Injector
from sagaharness.world.instances import Correlate, Instances
from sagaharness.world.pauses import Pauses


class Cluster:
    pauses: Pauses | None = None
    """Only where there can be a race."""
    _turn = 0

    def __init__(self, injector: Injector, correlate: Correlate | None) -> None:
        self.injector, self.scheduler, self.history = injector, injector.scheduler, injector.history
        self.instances = Instances(self.history, correlate)
        self.hosts: list[Host] = []
        self.by_process: dict[Process | None, Host] = {}
        """Only the newest process of each host."""
        self.on_death: list[Callable[[Process], Any]] = []
        """What the world does, sync or async, when any process dies."""
        self._occurrences: dict[str, int] = {}

    def add(self, host: Host) -> None:
        host.replica = len(self.hosts)
        self.hosts.append(host)
        self.history.replicas = len(self.hosts)
        self._new_process(host)

    def _new_process(self, host: Host) -> None:
        host.incarnation = len(self.hosts) + len(self.history.restarts) - 1
        host.process = self.scheduler.new_process(self.injector.outside.context.copy())
        self.by_process[host.process] = host

    def restart(self, host: Host, *, crashed: bool) -> None:
        history, scheduler, process, outside = self.history, self.scheduler, host.process, self.injector.outside
        running = scheduler.process
        if scheduler.on_switch:
            scheduler.on_switch(process)  # Its death resets its own memory, and not another's.
        process.kill()
        if scheduler.on_switch and running:
            scheduler.on_switch(running)
        del self.by_process[process]
        for reaction in reversed(process.on_death.values()):
            scheduler.spawn(outside, _react, reaction)
        for listener in self.on_death:
            scheduler.spawn(outside, _react, listener, process)
        history.tick += 1
        history.restarts.append((history.tick, scheduler.now, crashed))
        host.crash()
        self._new_process(host)
        scheduler.spawn(host.process, host.boot)

    def take_over(self, paused: Host) -> None:
        """While one replica is paused, another that is idle starts afresh, and recovers what it finds."""
        idle = (host for host in self.hosts if host is not paused and host.recovers and not host.waiting)
        if host := next(idle, None):
            self.restart(host, crashed=False)
            self.history.takeovers.append(self.history.restarts[-1][0])

    def deliver(
        self,
        event: Any,
        origin: Origin,
        call: Call | None = None,
        instance: int | None = None,
        group: int = 0,
        position: int | None = None,
    ) -> None:
        """`instance` is the one that set the timer, if the event comes from one."""
        instances = self.instances
        if instances.correlate or len(instances.all) > 1:
            instance = instances.of(event, call.instance if call else instance, may_be_new=origin == "outside")
        delivery = Delivery(event, name_of(event), origin, call, instance, group, position)
        if self.pauses and self.hosts[0].starts_instance(delivery):
            delivery.instance = instances.add(event)  # So that a pause can name it, and does not change its position.
        if not (self.pauses and self.pauses.holds_back(delivery, partial(self._hand_over, delivery))):
            self._hand_over(delivery)

    def _hand_over(self, delivery: Delivery) -> None:
        name, injector = delivery.name, self.injector
        delivery.arrived = self.history.tick = self.history.tick + 1
        host = self.hosts[0] if len(self.hosts) == 1 else self._next_host()
        delivery.replica = host.replica
        if host.deliver(delivery) and delivery.origin != "copy":
            delivery.occurrence = self._occurrences[name] = self._occurrences.get(name, 0) + 1
            for fault in injector.armed.get(name, ()):
                if fault.does.request == "twice" and injector.aims_at(fault, delivery) and not delivery.fault:
                    delivery.fault = fault
                    copy = copied(delivery.event), "copy", delivery.call, delivery.instance
                    injector.carry_out(fault, None, self.deliver, *copy)

    def host_for_retry(self, failed: Host) -> Host:
        return failed if self.injector.is_sticky else self._next_host()

    def _next_host(self) -> Host:
        """They take turns, so that what one keeps in memory is not there for the next event. A busy one is skipped."""
        turn = 0 if self.injector.is_sticky else self._turn
        in_turn = self.hosts[turn:] + self.hosts[:turn]
        host = min(in_turn, key=lambda host: (host.process.backlog is not None, host.waiting is not None))
        self._turn = host.replica + 1
        return host


def _react(reaction: Callable[..., Any], *args: Any) -> None:
    with suppress(Exception):
        resolve(reaction(*args))
