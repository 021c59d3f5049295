"""Note each wait of a saga between its calls, and cancel it in the one that the plan names.

A wait need not let time pass: `sleep(0)`, a pool's job and an activity that calls nothing are all waits.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sagaharness.kernel.source import awaiting_lines, yields_by_itself
from sagaharness.model.call import Call
from sagaharness.model.history import WaitPoint
from sagaharness.world.cluster import Cluster
from sagaharness.world.instances import CURRENT

Task = asyncio.Task[Any]


@dataclass(slots=True)
class Progress:
    """Of one instance."""

    main: Task | None = None
    last_call: Call | None = None
    waits: int = 0
    """Since that call."""
    awaited: list[Call] = field(default_factory=list)
    moved: dict[Task, None] = field(default_factory=dict)
    """The tasks that have run since the last look."""
    is_noted: bool = False


class WaitPoints:
    def __init__(self, cluster: Cluster, queued: deque[Call]) -> None:
        self.cluster, self.queued = cluster, queued
        self.injector, self.scheduler, self.history = cluster.injector, cluster.scheduler, cluster.history
        self.progress: defaultdict[int, Progress] = defaultdict(Progress)
        self._fresh: dict[int, WaitPoint] = {}
        """By instance, a wait that may yet turn out to be for a call, which a thread or an activity is to make."""
        self._calls_seen = 0
        self._has_struck = False

    def watch(self, instance: int, main: Task) -> None:
        """Follow the task that runs `start`, and all others on its loop."""
        self.progress[instance].main = main
        main.get_loop().watcher = self  # type: ignore[attr-defined]

    def before_turn(self) -> None:
        if self._fresh:
            self._catch_up()
            self._fresh.clear()

    def after_turn(self, handles: Sequence[Any], is_quiet: bool) -> None:
        yielding = []
        for handle in handles:
            if isinstance(task := getattr(handle._callback, "__self__", None), asyncio.Task):
                instance = handle._context.get(CURRENT) or 0
                self.progress[instance].moved[task] = None
                if not is_quiet and yields_by_itself(task):
                    yielding.append((instance, task))
        for instance, task in yielding:
            self._catch_up()
            self._note(instance, [task])
        for instance, progress in list(self.progress.items()) if is_quiet else ():
            if progress.moved:
                moved, progress.moved = progress.moved, {}
                self.look(instance, progress.main, moved)

    def look(self, instance: int, main: Task | None, moved: Collection[Task]) -> None:
        """The instance's code has run until all of it waits."""
        self._catch_up()
        self._fresh.pop(instance, None)
        progress = self.progress[instance]
        progress.main, progress.is_noted = main, False
        if awaited := self._awaited(progress):
            # A cancellation at a call covers whatever waits beside it, unless a fault or a slow fake holds the call.
            if any(call in self.queued or call.endpoint.role == "store" for call in awaited):
                return
            waiters = [call.waiter for call in awaited]
            is_at_a_call = any(getattr(task, "_fut_waiter", None) in waiters for task in (main, *moved))
            if is_at_a_call or all(task.done() for task in moved):
                return
        self._note(instance, moved)

    def rest(self) -> bool:
        """Note the waits that no code has announced, such as a runtime's between two attempts.

        It is called once nothing can run, and says whether a cancellation has struck since the last time.
        """
        if any(host.is_cancellable for host in self.cluster.hosts) and not self.scheduler.paused:
            self._catch_up()
            for instance, progress in self.progress.items():
                if not (self._awaited(progress) or progress.is_noted):
                    self._note(instance, ())
        self.before_turn()
        has_struck, self._has_struck = self._has_struck, False
        return has_struck

    def _awaited(self, progress: Progress) -> list[Call]:
        if progress.awaited:
            progress.awaited, progress.is_noted = [call for call in progress.awaited if call.waiter], False
        return progress.awaited

    def _catch_up(self) -> None:
        calls = self.history.calls
        for call in calls[self._calls_seen :]:
            progress, role = self.progress[call.instance], call.endpoint.role
            progress.is_noted = False
            if role not in ("store", "escalation"):
                progress.last_call, progress.waits = call, 0
            # A store gets no cancellation, since a crash leads to the same recovery. A durable runtime has none.
            if not (call.endpoint.is_command or (role == "store" and self.history.is_durable)):
                if call.waiter:
                    progress.awaited.append(call)
                if point := self._fresh.pop(call.instance, None):
                    point.is_for_a_call = call.micros == point.micros
        self._calls_seen = len(calls)

    def _note(self, instance: int, moved: Collection[Task]) -> None:
        progress, history = self.progress[instance], self.history
        host = next((host for host in self.cluster.hosts if host.can_cancel(instance)), None)
        if host is None or (call := progress.last_call) is None:
            return
        progress.waits, progress.is_noted = progress.waits + 1, True
        lines = awaiting_lines(progress.main)
        site = lines, frozenset(awaiting_lines(task) for task in moved if task is not progress.main)
        point = WaitPoint(history.tick + 1, self.scheduler.now, call, progress.waits, site, next(reversed(lines), None))
        history.wait_points.append(point)
        for fault in self.injector.armed.get(call.name, ()):
            if fault.wait == point.number and self.injector.aims_at(fault, call):
                point.fault, history.tick, self._has_struck = fault, point.tick, True
                self.injector.fire(fault)
                return host.cancel_instance(instance)
        self._fresh[instance] = point
