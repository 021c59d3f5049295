"""Note each wait of a saga between its calls, and cancel it in the one that the plan names.

A wait need not let time pass: `sleep(0)`, a pool's job and an activity that calls nothing are all waits.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Collection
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
    is_noted: bool = False


class WaitPoints:
    is_watching = True
    """It slows each turn of a loop, so a search spares the runs that it neither cancels nor adds faults to."""

    def __init__(self, cluster: Cluster, queued: deque[Call]) -> None:
        self.cluster, self.queued = cluster, queued
        self.injector, self.scheduler, self.history = cluster.injector, cluster.scheduler, cluster.history
        self.progress: defaultdict[int, Progress] = defaultdict(Progress)
        self._fresh: dict[int, WaitPoint] = {}
        """By instance, a wait that may yet turn out to be for a call, which a thread or an activity is to make."""
        self._moved: dict[int, dict[Task, None]] = {}
        """By instance, the live tasks that have run since a loop was last quiet."""
        self._yielding: list[tuple[int, Task]] = []
        self._calls_seen = 0
        self._has_struck = False

    def watch(self, instance: int, main: Task) -> None:
        """Follow the task that runs `start`, and all others on its loop."""
        if self.is_watching:
            self.progress[instance].main = main
            main.get_loop().watcher = self  # type: ignore[attr-defined]

    def before_turn(self) -> None:
        if self._fresh:
            self._catch_up()
            self._fresh.clear()

    def after_callback(self, handle: Any) -> None:
        if isinstance(task := getattr(handle._callback, "__self__", None), asyncio.Task):
            instance = handle._context.get(CURRENT) or 0
            moved = self._moved.setdefault(instance, {})
            moved[task] = None
            if task.done():
                del moved[task]  # A task that is dropped must be freed at once, since that reports its exception.
            elif yields_by_itself(task):
                self._yielding.append((instance, task))

    def after_turn(self, is_quiet: bool) -> None:
        while self._yielding:
            instance, task = self._yielding.pop(0)
            self._catch_up()
            self._note(instance, [task])
        if is_quiet:
            moved, self._moved = self._moved, {}
            for instance, tasks in moved.items():
                self.look(instance, self.progress[instance].main, tasks)

    def look(self, instance: int, main: Task | None, moved: Collection[Task]) -> None:
        """The instance's code has run until all of it waits."""
        if not self.is_watching:
            return
        self._catch_up()
        self._fresh.pop(instance, None)
        progress = self.progress[instance]
        progress.main, progress.is_noted = main, False
        if awaited := self._awaited(progress):
            # A cancellation at a call covers whatever waits beside it, unless a fault or a slow fake holds the call.
            if [call for call in awaited if call in self.queued or call.endpoint.role == "store"]:
                return
            waiters = [call.waiter for call in awaited]
            is_at_a_call = [task for task in (main, *moved) if getattr(task, "_fut_waiter", None) in waiters]
            if is_at_a_call or not moved:
                return
        self._note(instance, moved)

    def rest(self) -> bool:
        """Note the waits that no code has announced, such as a runtime's between two attempts.

        It is called once nothing can run, and says whether a cancellation has struck since the last time.
        """
        if not self.is_watching:
            return False
        if [host for host in self.cluster.hosts if host.is_cancellable] and not self.scheduler.paused:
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
        hosts = [host for host in self.cluster.hosts if host.can_cancel(instance)]
        if not hosts or (call := progress.last_call) is None:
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
                return hosts[0].cancel_instance(instance)
        self._fresh[instance] = point
