"""Where a dispatch function runs: in the simulation, or in the real world with only the date changed."""

import asyncio
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import datetime, timedelta
from typing import Any, Protocol, cast

from sagaharness.intercept.environment import environment
from sagaharness.intercept.network import Allowed
from sagaharness.kernel import running_loop
from sagaharness.kernel.awaiting import awaited, resolve
from sagaharness.kernel.killing import is_control_flow
from sagaharness.model.call import unix_micros
from sagaharness.model.errors import SetupError
from sagaharness.model.history import Death
from sagaharness.reports.masking import show
from sagaharness.stories.dispatching import Dispatcher
from sagaharness.stories.result import Miss, Played, StoryResult
from sagaharness.stories.story import Scene
from sagaharness.world.simulation import Simulation
from sagaharness.world.world import Recipe

MICROSECOND = timedelta(microseconds=1)
MOST_TIMERS = 100_000
"""How many timers may fire during one wait."""
USE_REAL_IO = "If it needs real sockets or threads, pass real_io=True."
NEEDS_SOCKETS = "The dispatch needs an asyncio socket or subprocess, and the virtual loop has none. Pass real_io=True."


class Stage(Protocol):
    def play(self, played: Played, event: Any, following: Scene | None) -> None:
        """Bring the clock to the event's time, send it, and fill in `played.effects`."""

    def conclude(self, result: StoryResult) -> None:
        """Add what is wrong beyond the expectations."""


class _Anywhere(Allowed):
    """A story runs once and its dispatch is the user's own app, which may talk to its database."""

    def covers(self, host: str, port: int | None) -> bool:
        return True

    def has_name(self, name: str) -> bool:
        return True


class _EmptyRecipe:
    """A run with no saga and no participants: only a clock."""

    graph = correlate = replicas = max_beats = None
    allowed = _Anywhere(())

    def __init__(self, start: datetime, seed: int) -> None:
        self.origin, self.seed, self.unix_micros = start, seed, unix_micros(start)

    def hosts(self, world: object) -> list[Any]:
        return []


class VirtualStage:
    def __init__(self, dispatcher: Dispatcher, start: datetime, seed: int) -> None:
        self.dispatcher = dispatcher
        self.recipe = _EmptyRecipe(start, seed)
        self.simulation = Simulation(cast(Recipe, self.recipe), tracing=False)
        self.process = self.simulation.scheduler.new_process(copy_context())

    @contextmanager
    def opened(self) -> Iterator[Stage]:
        with self.simulation:
            try:
                yield self
            except SetupError as error:
                if "event loop holds no sockets" in str(error):
                    raise SetupError(NEEDS_SOCKETS) from error
                raise
            finally:
                self.simulation.close()

    def play(self, played: Played, event: Any, following: Scene | None) -> None:
        simulation = self.simulation
        scheduler, process = simulation.scheduler, self.process
        self._move_to(played.scene.at)
        endings: list[BaseException | None] = []

        def send() -> None:
            try:
                self.dispatcher.send(played.scene, event, played.effects, resolve)
            except BaseException as error:
                if is_control_flow(error):
                    raise
                endings.append(error)
            else:
                endings.append(None)

        scheduler.spawn(process, send)
        simulation.settle()
        if not (endings or wait_for(simulation, lambda: endings)):
            raise TimeoutError(f"The dispatch waits for something that never comes. {USE_REAL_IO}")
        if error := endings[0]:
            if _wants_sockets(error):
                raise SetupError(NEEDS_SOCKETS) from error
            raise error

    def _move_to(self, at: datetime) -> None:
        scheduler = self.simulation.scheduler
        gap = unix_micros(at) - scheduler.epoch - scheduler.now
        if gap > 0 and scheduler.timers:
            self.simulation.pass_time(gap * MICROSECOND)
        elif gap >= 0:
            scheduler.move_to(scheduler.now + gap)
        else:
            # The event before slept past this one. Only the wall clock goes back; timers keep their distance.
            scheduler.epoch += gap

    def conclude(self, result: StoryResult) -> None:
        unretrieved = (Death(*each) for each in self.process.unretrieved())
        for death in *self.simulation.history.deaths, *unretrieved:
            result.error = result.error or death.error
            result.failed.append(Miss(None, f"In the background, {death.where} raised {show(death.error)}."))


def wait_for(simulation: Simulation, done: Callable[[], object]) -> bool:
    """Jump from timer to timer until `done`, and say whether that came."""
    scheduler = simulation.scheduler
    for _ in range(MOST_TIMERS):
        if done() or scheduler.paused or not (timer := scheduler.next_timer()):
            break
        simulation.pass_time((timer.when - scheduler.now) * MICROSECOND)
    return bool(done())


def _wants_sockets(error: BaseException | None) -> bool:
    """Whether it comes from one of the methods that only a real event loop has."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_wants_sockets, error.exceptions))
    if not isinstance(error, NotImplementedError):
        return error is not None and error.__cause__ is not error and _wants_sockets(error.__cause__)
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_globals["__name__"].startswith("asyncio.")


class RealStage:
    """Sleeps, threads and sockets are real. The wall clock is set to each event's time, and runs on from there."""

    def __init__(self, dispatcher: Dispatcher, start: datetime, seed: int) -> None:
        self.dispatcher, self.start, self.seed = dispatcher, start, seed

    @contextmanager
    def opened(self) -> Iterator[Stage]:
        import time_machine  # Late, since it imports pytest.

        with environment.lock, time_machine.travel(self.start.timestamp()) as self.clock:
            outer_loop, outer_random = running_loop.leave(), random.getstate()
            try:
                random.seed(self.seed)
                with asyncio.Runner(loop_factory=asyncio.new_event_loop) as self.loop:
                    yield self
            finally:
                random.setstate(outer_random)
                running_loop.rejoin(outer_loop)

    def play(self, played: Played, event: Any, following: Scene | None) -> None:
        self.clock.move_to(played.scene.at.timestamp())
        self.dispatcher.send(played.scene, event, played.effects, self._resolve)

    def _resolve(self, value: Any) -> Any:
        return self.loop.run(awaited(value)) if hasattr(type(value), "__await__") else value

    def conclude(self, result: StoryResult) -> None:
        """Nothing watches real threads and tasks."""
