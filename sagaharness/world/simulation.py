"""Drive one run of one plan: play its events, pass its time, and end it."""

from __future__ import annotations

import atexit
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any
from weakref import WeakSet, proxy

from sagaharness.intercept.assumptions import assumed
from sagaharness.intercept.environment import environment
from sagaharness.intercept.network import Allowed
from sagaharness.intercept.registry import Patch, apply
from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.ctrl_c import uninterrupted
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import JobQueue, Scheduler, active
from sagaharness.kernel.timers import Timer, micros
from sagaharness.kernel.unwinding import is_suspended, unwind
from sagaharness.model.call import Call
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.history import Death, History
from sagaharness.model.together import Together
from sagaharness.world.by_hand import answered_by_test
from sagaharness.world.close_look import CloseLook
from sagaharness.world.injector import Work
from sagaharness.world.pauses import Pauses
from sagaharness.world.world import Recipe, World


class Move(ABC):
    """Something other than an event or a wait that a script can hold."""

    @abstractmethod
    def __call__(self, simulation: Simulation) -> None: ...


class Simulation(World):
    """Use it as a context: its methods work only inside, and outside the process is as it was."""

    def __init__(self, recipe: Recipe, *, tracing: bool = True, closely: bool = False) -> None:
        super().__init__(recipe, Scheduler(self, seed=recipe.seed, epoch=recipe.unix_micros, tracing=tracing))
        self.closely = closely
        if closely:
            self.idle = CloseLook(self)
        self.assembled = self.booted = False
        self.cut_short = False
        """Whether `finish` gave up on the run, so that more of it could change the verdict."""
        self.scheduler.locals[Allowed] = recipe.allowed
        self.scheduler.queues = (
            JobQueue(self.exchange.prompt, self.outside, _do, urgent=True),
            JobQueue(self.exchange.waiting, self.outside, self.exchange.answer, self._may_answer),
        )
        self.script: deque[Any] = deque()
        self._patches: list[Patch] = []
        self._outer: list[Scheduler | None] = []
        """For each entry that has not yet been left, the run that was active before it."""
        for host in recipe.hosts(self):
            self.cluster.add(host)

    @uninterrupted
    def __enter__(self) -> Simulation:
        scheduler = self.scheduler
        environment.__enter__()
        try:
            if scheduler.process is not None:
                raise SetupError("The harness was called from inside its own run. Call it from the test.")
            if scheduler.parked and scheduler.thread != real_thread.ident and not scheduler.closed:
                raise SetupError("This run was paused on another thread. Finish it there, or use a new harness.")
            if not self._outer:
                self._undo = apply(self._patches) if self._patches else []
        except BaseException:
            environment.__exit__()
            raise
        self._outer.append(active.scheduler)
        active.scheduler = scheduler
        scheduler.attach()
        self.clock_moved()
        return self

    @uninterrupted
    def __exit__(self, *_: object) -> None:
        try:
            self.scheduler.process = None
            if self.needs_closing:
                _left_open.add(self)
            active.scheduler = self._outer.pop()
            if self._undo and not self._outer:
                apply(self._undo)
        finally:
            environment.__exit__()

    # What the kernel tells and asks

    def clock_moved(self) -> None:
        self.states.stale = True

    def timer_fires(self, timer: Timer) -> None:
        history = self.history
        self.livelock.count(timer)
        self.idle.count(timer)
        history.tick += 1
        if history.can_crash and self._waiting:
            history.waited_until = self.scheduler.now
        if timer.process is not self.outside:
            history.last_wake = history.last_alarm = history.tick
        if self.injector.holds and not timer.last:
            history.alarms.append((history.tick, timer.when, timer.delay))

    def uncaught(self, where: str, error: BaseException) -> None:
        self.history.deaths.append(Death(where, error))

    def doubt(self, reason: str) -> None:
        self.history.doubt(reason)

    def progress(self) -> int:
        return self.history.tick

    def circumstances(self) -> str:
        return f"under {', '.join(map(repr, self.history.fired)) or 'no fault'}"

    def _may_answer(self, call: Call) -> bool:
        return self.exchange.automatic or not call.endpoint.replies

    # What the harness does

    @uninterrupted
    def patch(self, owner: Any, name: str, value: Any) -> None:
        self._patches.append((owner, name, value))
        self._undo = apply([(owner, name, value)]) + self._undo

    def assemble(self) -> None:
        if not self.assembled:
            self.perform(self.recipe.assemble, self)
            self.assembled = True

    def boot(self) -> None:
        if self.scheduler.failure:
            raise self.scheduler.failure
        if self.recipe.replicas or self.injector.pauses or Together in map(type, self.script):
            self._expect_races()
        if self.booted:
            return
        self.assemble()
        self.booted = True
        for host in self.cluster.hosts:
            self.scheduler.spawn(host.process, host.boot)
        self.settle()
        while not all(host.is_up for host in self.cluster.hosts):
            if self.scheduler.paused or not (self._skip_to_timer() or self._release()):
                raise SetupError("The saga's factory never returns. Move its waiting into the saga.")
            self.settle()

    def _expect_races(self) -> Pauses:
        cluster = self.cluster
        if cluster.pauses is None:
            take_over = cluster.take_over if len(cluster.hosts) > 1 else None
            cluster.pauses = Pauses(self.injector, self.instances, self.exchange.waiting, take_over)
        return cluster.pauses

    def perform(self, job: Callable[..., Any], *args: Any) -> Any:
        """Run the test's own code, sync or async, on the run's clock."""
        results: list[Any] = []
        self.scheduler.perform(self.outside, _keep_result, (results, job, args))
        while not results and (timer := self.scheduler.next_timer()) and timer.process is self.outside:
            self.scheduler.move_to(timer.when)
            self.scheduler.fire(timer)
            self.scheduler.drain()
        if not results:
            raise SetupError("A participant's factory, a state function or an invariant never returns. Make it.")
        return results[0]

    def as_saga(self, job: Callable[[], Any]) -> Any:
        endings: list[tuple[Any, Exception | None]] = []

        def attempt() -> None:
            try:
                endings.append((job(), None))
            except Exception as error:
                endings.append((None, error))

        with self:
            at_once, self.host.answers_at_once = self.host.answers_at_once, True
            self.scheduler.spawn(self.host.process, attempt)
            self.settle()
            self.host.answers_at_once = at_once
        if not endings:
            raise SetupError("A call made from the test itself was held by a fault. Send an event with advance().")
        value, error = endings[0]
        if error:
            raise error
        return value

    def send(self, event: Any) -> Call | None:
        """Send an event from outside, and return the command that it answers, if any."""
        self._renew()
        if type(event) is Together:
            self.history.tick += 1
            begin = partial(self.cluster.deliver, origin="outside", group=event.group or self.history.tick)
            not_begun = self._expect_races().not_begun
            not_begun.extend(partial(begin, each, position=self._note(each)) for each in event.events)
            return None
        if isinstance(event, Move):
            self._note(event)
            event(self)
            return None
        answered = None
        if self.recipe.graph and self.history.calls:
            answered = self.perform(answered_by_test, self.exchange, event)
        self.cluster.deliver(event, "outside", answered, position=self._note(event))
        return answered

    def _note(self, item: Any) -> int:
        """Add it to the history's script, from which the events can be given again in another order."""
        may_be_replayed = (self.cluster.pauses or self.recipe.correlate) and not isinstance(item, Move)
        self.history.script.append(copied(item) if may_be_replayed else item)
        return len(self.history.script) - 1

    def answer_next(self) -> bool:
        if self.exchange.waiting:
            self._renew()
            self.scheduler.spawn(self.outside, self.exchange.answer, self.exchange.waiting.popleft())
            return True
        return self._release()

    def settle(self) -> None:
        """Do all that needs neither time to pass nor the test's word."""
        self.scheduler.settle()
        if self.wait_points.rest():
            self._renew()
            self.settle()

    def pass_time(self, delta: timedelta) -> None:
        scheduler = self.scheduler
        until = scheduler.now + micros(delta.total_seconds())
        self._note(delta)
        self.settle()
        while not scheduler.paused and (timer := scheduler.next_timer()) and timer.when <= until:
            if timer.delay:
                self._renew()
            scheduler.move_to(timer.when)
            self.settle()
        scheduler.move_to(until)

    def finish(self, *, patient: bool = False, until_idle: bool = False) -> None:
        """Play the script, then go on until nothing is left to happen, or `until_idle`: no event is in hand."""
        scheduler, exchange, script = self.scheduler, self.exchange, self.script
        self.livelock.patient, exchange.automatic, scheduler.paused = patient, True, False
        try:
            self.boot()
            while True:
                self.settle()
                if scheduler.paused:
                    if not self._release():
                        break
                    scheduler.paused = False
                elif script and self.cluster.pauses and self.cluster.pauses.hold_up(script[0]):
                    if not (self._skip_to_timer() or self._release()):
                        break
                elif script and not (self.in_flight and self._skip_to_timer()):
                    event = script.popleft()
                    exchange.expects_event = len(script) > 1 and isinstance(script[0], timedelta)
                    self.pass_time(event) if isinstance(event, timedelta) else self.send(event)
                elif (until_idle and not self._waiting) or not (
                    script or self._skip_to_timer() or self._release() or self._wake_hosts()
                ):
                    break
        finally:
            exchange.automatic = False
        self.cut_short = scheduler.paused or scheduler.next_timer() is not None

    def _skip_to_timer(self) -> bool:
        timer = self.scheduler.next_timer()
        waits, patient = self._waiting is not None, self.livelock.patient
        if timer is None or (when := self.idle.wake_time(timer, waits=waits, patient=patient)) is None:
            return False
        self.scheduler.move_to(when)
        return True

    def _renew(self) -> None:
        """Something new has reached the saga."""
        self.livelock.renew()
        self.idle.lull = None

    @property
    def _waiting(self) -> str | None:
        for host in self.cluster.hosts:
            if waiting := host.waiting:
                return waiting
        return None

    def _wake_hosts(self) -> bool:
        return any(host.wake() for host in self.cluster.hosts)

    def _release(self) -> bool:
        pauses = self.cluster.pauses
        if released := self.injector.release_next() or bool(pauses and pauses.go_on()):
            self._renew()
        return released

    @property
    def unanswered(self) -> str | None:
        """A call or event that is still on its way."""
        exchange = self.exchange
        if self.scheduler.paused:
            return None
        if exchange.waiting:
            return exchange.waiting[0].name
        if self.injector.holds:
            return self.injector.holds[0].fault.target
        if self.cluster.pauses and self.cluster.pauses.held:
            return self.cluster.pauses.held[0].pause.fault.target
        return "A call" if self.in_flight and self.scheduler.next_timer() and not self.cut_short else None

    def conclude(self) -> History:
        """The history as things stand."""
        history, hosts = self.history, self.cluster.hosts
        if self.states.readers:
            self.perform(self.states.refresh)
        waiting = self._waiting
        history.endless = self.scheduler.paused or (self.cut_short and waiting is not None)
        timer = self.scheduler.next_timer()
        history.waiting = waiting if history.endless or not timer else None
        history.trouble = history.waiting and next(filter(None, (host.trouble for host in hosts)), None)
        history.polls = history.endless and not (self.scheduler.paused or any(self._inboxes.values()))
        history.idle = self.cut_short or not timer
        # What also came out of `start` was seen, whichever task it ended.
        failures = [each for host in hosts if host.process.failed for each in host.process.unretrieved()]
        history.unseen = [Death(where, error) for where, error in failures if error is not history.error]
        history.bounds = self.scheduler.locals.get(assumed, ())
        history.drew, history.reads_clock = self.scheduler.drew, self.scheduler.clock_reads > 0
        if self.cluster.pauses or self.recipe.correlate:
            history.may_race, history.can_take_over = True, len(hosts) > 1 and hosts[0].recovers
        return history.frozen()

    def _wind_down_world(self) -> None:
        scheduler = self.scheduler
        with self:
            # The saga goes first, so that none of its work or timers can come between.
            for host in self.cluster.hosts:
                host.process.dead = True
            paused, failure = scheduler.paused, scheduler.failure
            scheduler.ready.clear()
            for job in scheduler.on_close:
                scheduler.failure, scheduler.paused = None, False
                with suppress(Exception):
                    self.perform(job)
            scheduler.paused, scheduler.failure = paused, failure

    @property
    def needs_closing(self) -> bool:
        """Whether it has code left halfway, or something to put away."""
        scheduler = self.scheduler
        return not scheduler.closed and bool(scheduler.on_close or is_suspended(scheduler))

    @uninterrupted
    def close(self) -> None:
        scheduler = self.scheduler
        if scheduler.closed:
            return
        if scheduler.on_close:
            self._wind_down_world()
        scheduler.closed = True
        if is_suspended(scheduler):
            with self:
                scheduler.paused = False
                unwind(scheduler, self.outside)

    def discard(self) -> None:
        """Cut the cycles of a closed run, so that it is freed at once and not by the collector, which costs more.

        Its history stays whole, but for tracebacks and sagas. A proxy that a global kept finds a closed run.
        """
        self.scheduler.observer = proxy(self)
        self.scheduler.discard()
        cluster = self.cluster
        cluster.pauses = None
        self.wait_points.progress.clear()
        self.participants = self.services.fakes = self.idle.fakes = {}  # The test may still hold the old one.
        for kept in self.provided, self._patches, cluster.hosts, cluster.by_process, cluster.on_death:
            kept.clear()
        for instance in self.history.instances:
            instance.saga = None
        for error in *self.services.raised, *self.injected.values():
            BaseException.with_traceback(error, None)


def _do(work: Work) -> None:
    work[0](*work[1])


def _keep_result(results: list[Any], job: Callable[..., Any], args: tuple[Any, ...]) -> None:
    value = job(*args)
    results.append(value if value is None else resolve(value))


_left_open: WeakSet[Simulation] = WeakSet()


@atexit.register
def _close_those_left_open() -> None:
    """Python would otherwise end them later, aloud, with half of it gone."""
    for simulation in list(_left_open):
        environment.when_free(simulation.close)
