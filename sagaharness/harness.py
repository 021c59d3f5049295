"""The door to it all: a recipe for a saga, and one current run."""

import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime, timedelta
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from sagaharness.assembly import fault_targets, wiring
from sagaharness.assembly.recipe import Factory, Recipe
from sagaharness.graph import CompensationGraph
from sagaharness.hosts.entries import Hook
from sagaharness.hosts.runtime import Runtime
from sagaharness.intercept.environment import environment
from sagaharness.kernel.unwinding import is_suspended
from sagaharness.model.call import Call
from sagaharness.model.cause import Acceptance
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Fault
from sagaharness.model.finding import Finding
from sagaharness.model.messages import NO_EVENT, name_of
from sagaharness.model.participant import Participant
from sagaharness.model.run import Run
from sagaharness.model.step import Named, Step
from sagaharness.model.together import events_in
from sagaharness.model.values import one_or_many
from sagaharness.reports.report import Report
from sagaharness.search.budget import Limits
from sagaharness.search.choices import Scope
from sagaharness.search.explore import Explorer
from sagaharness.search.invariants import sent_calls
from sagaharness.search.runner import Runner
from sagaharness.search.session import session
from sagaharness.stepping import assertions, direct_calls
from sagaharness.stepping.expectations import check_sent
from sagaharness.stepping.run import Scheduled, SteppedRun
from sagaharness.stepping.scene import CallSaga, Presume
from sagaharness.stepping.snapshots import Snapshot
from sagaharness.world.seam import Store
from sagaharness.world.simulation import Simulation

if TYPE_CHECKING:
    from sagaharness.inference.graph import InferredGraph
    from sagaharness.strategies.openings import Openings

Outcome = Callable[[Report], object]


class SagaHarness:
    """Runs your own orchestrator under virtual time, with failures injected.

    `factory` builds the saga, and gets the participants, `store` and `bus` that it names as parameters.
    `handle` receives each event; `start` runs the whole saga in one call. Each is a method's name or a function.
    `replicas` processes share the store, and `correlate` says which instance of the saga an event is about.
    A run reaches no real address but those in `allow`, each as `"host:port"`.
    """

    _run: SteppedRun | None = None

    def __init__(
        self,
        factory: Factory | Runtime | None = None,
        *,
        handle: Hook = None,
        start: Hook = None,
        graph: CompensationGraph | None = None,
        participants: Mapping[str, Participant | Factory] | None = None,
        store: Participant | Factory | Store | None = None,
        recover: Hook = None,
        events: Iterable[Any] = (),
        invariants: Iterable[Callable[[Run], Any]] = (),
        succeeded: Callable[[Run], Any] | None = None,
        replicas: int | None = None,
        correlate: str | Callable[[Any], Any] | None = None,
        now: datetime | None = None,
        seed: int = 0,
        allow: Iterable[str] = (),
        max_delay: float | timedelta | None = None,
        max_beats: int | None = None,
    ) -> None:
        __tracebackhide__ = True
        if isinstance(events, str | Mapping) or not isinstance(events, Iterable) or hasattr(events, "model_fields"):
            raise SetupError(f"events must be a list. Write events=[{type(events).__name__}(...)].")
        if isinstance(graph, CompensationGraph):
            graph.require_names()
        self.graph, self.events = graph, tuple(events)
        self.recipe = Recipe(
            factory,
            handle=handle,
            start=start,
            recover=recover,
            graph=graph,
            participants=participants,
            store=store,
            invariants=invariants,
            succeeded=succeeded,
            replicas=replicas,
            correlate=correlate,
            now=now,
            seed=seed,
            allow=allow,
            max_delay=max_delay,
            max_beats=max_beats,
        )

    # Stepping

    def inject(self, *faults: Fault) -> None:
        """Arm faults for the current run."""
        __tracebackhide__ = True
        run = self._open()
        for fault in faults:
            if not isinstance(fault, Fault):
                raise SetupError(f"inject takes faults, not {fault!r}. Unpack a plan: harness.inject(*plan).")
            if not fault.drawn:
                fault_targets.check_target(fault, self.recipe, self.participants, self.events)
        for fault in faults:
            run.arm(fault)

    def given(self, *moves: Any, done: Iterable[Named | Step] = ()) -> None:
        """Set the scene with events, `timedelta`s, and functions of the saga. `done` lists steps that stand already."""
        __tracebackhide__ = True
        wiring.check_events(tuple(move for move in moves if not callable(move) or isinstance(move, type)))
        steps = assertions.steps_named(one_or_many(done) if not isinstance(done, Step) else [done], self.graph)
        self._open().given([*map(Presume, steps), *(CallSaga(move) if callable(move) else move for move in moves)])

    def advance(self, event: Any = None, *, expect: Any = None) -> list[Any]:
        """Deliver an event, or with none answer the next call. Return the commands and calls that this causes."""
        __tracebackhide__ = True
        run = self._open()
        if event is None and not run.moves and not run.simulation.exchange.waiting:
            event = self._first_events(())[0]
        wiring.check_events((event,))
        calls = run.advance_time(event, strict=True) if isinstance(event, timedelta) else run.advance(event)
        if expect is not None:
            check_sent(calls, expect)
        return _as_sent(calls)

    def advance_time(self, delta: timedelta | float, *, expect: Any = None) -> list[Any]:
        """Move the clock, firing each timer at its own time. Return what the saga sends meanwhile."""
        __tracebackhide__ = True
        if isinstance(delta, int | float) and abs(delta) < timedelta.max.total_seconds():
            delta = timedelta(seconds=delta)
        if not isinstance(delta, timedelta) or delta < timedelta(0):
            raise SetupError(f"Time cannot move by {delta!r}. Give a timedelta or seconds, not below 0.")
        run = self._open()
        if delta > datetime.max - self.now.replace(tzinfo=None):
            raise SetupError(f"Moving by {delta} would take the clock past the year 9999. Give a shorter time.")
        calls = run.advance_time(delta, strict=True)
        if expect is not None:
            check_sent(calls, expect)
        return _as_sent(calls)

    def run(self, *events: Any) -> Run:
        """Deliver the events, then go on until nothing is left to happen."""
        __tracebackhide__ = True
        run = self._open()
        begun = any(not isinstance(each, timedelta) for each in run.inputs) or run.simulation.history.calls
        if begun:
            wiring.check_events(events)
        return run.finish(events if begun else self._first_events(events))

    def begin(self, *, now: datetime, seed: int) -> SteppedRun:
        """Start a new run with this clock and seed. Faults armed for a run that has not begun carry over."""
        armed = self._run.plan if self._run and not self._run.moves else ()
        self.close()
        self._run = SteppedRun(self.recipe.starting_at(now, seed), self.events)
        self.inject(*armed)
        return self._run

    def close(self) -> None:
        """End the current run. It can still be read; the next move begins a new one."""
        if self._run:
            self._run.simulation.close()
            direct_calls.unwatch(self._run.simulation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """As Python exits, the globals may be gone, and each run that was left open has been closed."""
        if self._run and not is_finalizing():
            direct_calls.unwatch(self._run.simulation)
            if is_suspended(self._run.simulation.scheduler):
                environment.when_free(self._run.simulation.close)

    # The current run

    @property
    def saga(self) -> Any:
        with self._simulation as simulation:
            simulation.boot()
        direct_calls.watch(simulation)
        self.current_run.lent_saga = True
        return simulation.host.saga

    @property
    def participants(self) -> dict[str, Any]:
        """The fakes by name, with the store as `"store"`."""
        simulation = self._simulation
        if not simulation.assembled:
            with simulation:
                simulation.assemble()
        return simulation.participants

    @property
    def now(self) -> datetime:
        return self._simulation.now

    @property
    def result(self) -> Any:
        return self._simulation.history.result

    @property
    def error(self) -> BaseException | None:
        return self._simulation.history.error

    @property
    def calls(self) -> list[Call]:
        return sent_calls(self._simulation.history)

    @property
    def has_unanswered(self) -> bool:
        """Whether `advance()`, with no event, has a call to answer."""
        return bool(self._simulation.exchange.waiting)

    @property
    def snapshots(self) -> list[Snapshot]:
        """The saga's state after each `advance` and `advance_time`."""
        return self.current_run.snapshots

    @property
    def scheduled(self) -> list[Scheduled]:
        """The timers that wait, soonest first."""
        return self.current_run.scheduled

    def published(self, of_type: Named | tuple[type, ...] | None = None) -> list[Any]:
        """The commands since `given`: all, or those of one class or name."""
        calls = sent_calls(self._simulation.history, self.current_run.scene_end)
        commands = [call.command for call in calls if call.endpoint.is_command]
        if isinstance(of_type, str):
            return [command for command in commands if name_of(command) == of_type]
        return [command for command in commands if of_type is None or isinstance(command, of_type)]

    # Judging

    def findings(self) -> list[Finding]:
        """What is wrong with the current run as it stands."""
        __tracebackhide__ = True
        return self.current_run.findings(self.current_run.judgement())

    def assert_complete(self) -> None:
        """The run ended, with everything done or everything undone."""
        __tracebackhide__ = True
        assertions.check_kinds(self.current_run, ("incomplete", "stuck")).raise_unless_passed()

    def assert_symmetric(self) -> None:
        """Each undo mirrors its action, and they ran in reverse order."""
        __tracebackhide__ = True
        assertions.check_kinds(self.current_run, ("asymmetric",)).raise_unless_passed()

    def assert_idempotent(self) -> None:
        """Nothing took effect twice, nor would it if an event or an undo were delivered twice."""
        __tracebackhide__ = True
        assertions.check_kinds(self.current_run, ("not_idempotent",)).raise_unless_passed()
        assertions.check_duplicates(self.current_run).raise_unless_passed()

    def assert_consistent(self) -> None:
        """The run has no finding of any kind."""
        __tracebackhide__ = True
        assertions.check_kinds(self.current_run, None).raise_unless_passed()

    def assert_compensated(self, *steps: Named | Step) -> None:
        """Exactly these steps took effect and were undone, in this order."""
        __tracebackhide__ = True
        assertions.check_undone(self.current_run, steps, exactly=True).raise_unless_passed()

    def assert_not_compensated(self, *steps: Named | Step) -> None:
        """None of these steps was undone; with none given, no step was."""
        __tracebackhide__ = True
        assertions.check_undone(self.current_run, steps, exactly=False).raise_unless_passed()

    # Searching

    def explore(
        self,
        *events: Any,
        max_faults: int = 2,
        max_pauses: int = 2,
        exhaustive: bool = False,
        faults: Iterable[str] | None = None,
        targets: Iterable[Named] | None = None,
        max_delay: float | timedelta | None = None,
        raises: bool = True,
        max_runs: int | None = None,
        max_seconds: float | None = None,
        workers: int = 1,
        executor: Executor | None = None,
        outcome: Outcome | None = None,
        accepted: str | PathLike[str] | None = None,
    ) -> Report:
        """Try the plans of up to `max_faults` faults, fewest first. `outcome` is called with a failed report.

        Where there are many pairs, it tries a sample and says so, unless `exhaustive`.
        """
        __tracebackhide__ = True
        runner = Runner(self.recipe.afresh(max_delay), self._first_events(events))
        limits = replace(_limits(max_faults, max_runs, max_seconds, max_pauses), exhaustive=exhaustive)
        explorer = Explorer(runner, self.scope(faults, targets), limits, _accepted(accepted))
        if workers == 1 and executor is None:
            return _concluded(explorer.explore(), raises, outcome)
        from sagaharness.campaigns.spread import explore_spread

        return _concluded(explore_spread(explorer, workers, executor), raises, outcome)

    def fuzz(
        self,
        *events: Any,
        max_faults: int = 5,
        max_pauses: int = 2,
        examples: int | None = None,
        seed: int | None = None,
        faults: Iterable[str] | None = None,
        targets: Iterable[Named] | None = None,
        max_delay: float | timedelta | None = None,
        raises: bool = True,
        max_runs: int | None = None,
        max_seconds: float | None = None,
        workers: int = 1,
        executor: Executor | None = None,
        outcome: Outcome | None = None,
        accepted: str | PathLike[str] | None = None,
    ) -> Report:
        """Let Hypothesis draw deeper plans and real durations, and shrink them. An event may be a strategy."""
        __tracebackhide__ = True
        from sagaharness.search.fuzz.fuzzer import Fuzzer

        limits, seed = _limits(max_faults, max_runs, max_seconds, max_pauses), session.seed if seed is None else seed
        events = self._first_events(events, may_be_drawn=True)
        recipe = self.recipe.afresh(max_delay)
        fuzzer = Fuzzer(recipe, events, self.scope(faults, targets), limits, examples, seed, _accepted(accepted))
        if workers == 1 and executor is None:
            return _concluded(fuzzer.fuzz(), raises, outcome)
        from sagaharness.campaigns.spread import fuzz_spread

        return _concluded(fuzz_spread(fuzzer, workers, executor), raises, outcome)

    def infer_graph(self, *events: Any) -> "InferredGraph":
        """Fail each call in turn, and return the graph that the saga seems to follow."""
        __tracebackhide__ = True
        from sagaharness.inference.graph import infer_graph

        # A graph is one instance's, so a rival would only get in the way.
        alone = tuple(events_in(item)[0] for item in self._first_events(events))
        return infer_graph(self.recipe, alone)

    def openings(self, *plan: Fault, events: Iterable[Any] = ()) -> "Openings":
        """The faults that could follow this plan, read off a fresh run of it. The strategies draw from these."""
        from sagaharness.search.fuzz.openings import openings_after

        return openings_after(Runner(self.recipe, self._first_events(tuple(events))), plan)

    def scope(self, faults: Iterable[str] | None = None, targets: Iterable[Named] | None = None) -> Scope:
        """The faults that a search with these options tries, once their names are checked."""
        scope = Scope.of(faults, targets)
        for target in sorted((scope.targets or frozenset()) - self.recipe.cast.keys()):
            fault_targets.check_name(target, self.recipe, self.participants, self.events)
        return scope

    def _first_events(self, events: tuple[Any, ...], *, may_be_drawn: bool = False) -> tuple[Any, ...]:
        wiring.check_events(events or self.events, may_be_drawn=may_be_drawn)
        if not may_be_drawn:
            wiring.check_correlated(self.recipe.correlate, self.recipe.arguments["correlate"], events or self.events)
        return events or tuple(map(copied, self.events)) or (NO_EVENT,)

    @property
    def current_run(self) -> SteppedRun:
        if self._run is None:
            self._run = SteppedRun(self.recipe, self.events)
        return self._run

    @property
    def _simulation(self) -> Simulation:
        direct_calls.check(simulation := self.current_run.simulation)
        return simulation

    def _open(self) -> SteppedRun:
        if self._run is None or self._run.simulation.scheduler.closed:
            self._run = SteppedRun(self.recipe, self.events)
        return self._run


def _as_sent(calls: list[Call]) -> list[Any]:
    return [call.command if call.endpoint.is_command else call for call in calls if call.endpoint.role != "store"]


def _limits(max_faults: int, max_runs: int | None, max_seconds: float | None, max_pauses: int) -> Limits:
    limits = Limits(max_faults, max_runs, max_seconds, max_pauses)
    return replace(limits, max_faults=max(limits.max_faults, session.max_faults))


def _accepted(path: str | PathLike[str] | None) -> list[Acceptance]:
    path = session.accepted if path is None else path
    if path is None:
        return []
    from sagaharness.formats.accepted import read_accepted

    return read_accepted(path)


def _concluded(report: Report, raises: bool, outcome: Outcome | None) -> Report:
    __tracebackhide__ = True
    if outcome and report.verdict == "failed" and (receipt := outcome(report)):
        report.notes.append(str(receipt))
    for listener in session.listeners:
        listener(report)
    if raises:
        report.raise_unless_passed()
    return report
