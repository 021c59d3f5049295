"""The run whose moves the test makes itself."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from sagaharness.assembly.recipe import Recipe
from sagaharness.introspection.user_data import Checkpoint
from sagaharness.judge.evidence import Rerun
from sagaharness.judge.judgement import Judgement
from sagaharness.model.call import Call, moment
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import LAST, Fault, Plan
from sagaharness.model.finding import Finding
from sagaharness.model.history import History
from sagaharness.model.run import Run
from sagaharness.model.values import hashable
from sagaharness.search.close_looks import Looks, after_close_look
from sagaharness.search.invariants import sent_calls, view
from sagaharness.search.pause_points import pauses_behind
from sagaharness.search.reruns import hold_output, rerun_of
from sagaharness.search.runner import Runner
from sagaharness.search.session import session
from sagaharness.stepping.snapshots import Snapshot, snapshot
from sagaharness.world.simulation import Move, Simulation

Replayable = Callable[[Simulation], object]


class Scheduled(NamedTuple):
    """A timer that waits."""

    at: datetime
    event: Any = None
    """What it will deliver, if it came from `bus.schedule`."""


class SteppedRun:
    """Remembers its moves, so that it can be played again without its faults or with more."""

    lent_saga = False
    """Whether the test was handed the saga, which it may go on calling."""

    def __init__(self, recipe: Recipe, usual_events: Sequence[Any] = ()) -> None:
        """An event may rightly come as often as it does among `usual_events`."""
        self.recipe, self.usual_events = recipe.afresh(), usual_events
        self.simulation = Simulation(self.recipe)
        self.moves: list[Replayable] = []
        self.inputs: list[Any] = []
        """The events from outside and the time between them."""
        self.refusals: list[Any] = []
        self.snapshots: list[Snapshot] = []
        self.scene_end = 0
        """How many calls were made in setting the scene."""
        self._close_looks: dict[tuple[int, Plan], Looks] = {}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """A property test makes thousands of runs, and collecting one would cost a sixth as much as making it."""
        simulation = None if self.lent_saga or is_finalizing() else vars(self).get("simulation")
        if simulation and not (simulation.needs_closing or simulation.history.error):
            simulation.close()
            simulation.discard()

    @property
    def plan(self) -> Plan:
        return tuple(self.simulation.injector.faults)

    @property
    def scheduled(self) -> list[Scheduled]:
        simulation = self.simulation
        timers = [timer for *_, timer in sorted(simulation.scheduler.timers) if timer.live and not timer.last]
        events = (timer.args[0] if timer.job == simulation.deliver else None for timer in timers)
        times = (moment(self.recipe.origin, timer.when) for timer in timers)
        return list(map(Scheduled, times, events))

    def arm(self, fault: Fault) -> None:
        simulation, most = self.simulation, self.recipe.max_delay
        if fault.drawn and most is not None and isinstance(fault.after, float) and most < fault.after < LAST:
            fault = replace(fault, after=most)
        if fault.does.caller == "crash" and not fault.drawn and self.recipe.memory is None:
            with simulation:
                simulation.assemble()
            if self.recipe.memory is None:  # Nothing had said that this saga could crash.
                self.recipe.keep_memory(simulation)
        simulation.exchange.arm(fault)

    def given(self, moves: Sequence[Any]) -> None:
        __tracebackhide__ = True
        kept = len(self.snapshots)
        for move in moves:
            self.advance_time(move, strict=True) if isinstance(move, timedelta) else self.advance(move)
        del self.snapshots[kept:]
        self.scene_end = len(self.simulation.history.calls)

    def advance(self, event: Any) -> list[Call]:
        __tracebackhide__ = True
        with self.simulation as simulation:
            sent = len(simulation.history.calls)
            simulation.boot()
            if event is None:
                if not simulation.answer_next():
                    raise SetupError(
                        "advance() found no call waiting for an answer. Give it an event, or move the clock with "
                        "advance_time(). A command is answered only if it has a handler, or its step has returns=."
                    )
                self.moves.append(Simulation.answer_next)
            else:
                self.inputs.append(kept := copied(event))
                self.moves.append(partial(send_copy, kept))
                if (answered := simulation.send(event)) and not answered.took_effect:
                    self.refusals.append(kept)
            simulation.settle()
            self.snapshots.append(snapshot(simulation.host.saga))
        return self._sent_since(sent)

    def advance_time(self, delta: timedelta, *, strict: bool = False) -> list[Call]:
        """With `strict`, what a timer's callback raises comes through."""
        __tracebackhide__ = True
        with self.simulation as simulation:
            sent = len(simulation.history.calls)
            simulation.boot()
            known = set(map(id, self._failures()))
            self.inputs.append(delta)
            self.moves.append(partial(Simulation.pass_time, delta=delta))
            simulation.pass_time(delta)
            self.snapshots.append(snapshot(simulation.host.saga))
            if strict and not simulation.escaped:
                simulation.escaped = next((error for error in self._failures() if id(error) not in known), None)
        return self._sent_since(sent)

    def _failures(self) -> list[BaseException]:
        """Of timers, and of tasks that nothing has awaited."""
        processes = (host.process for host in self.simulation.cluster.hosts if host.process.failed)
        unseen = (error for process in processes for _, error in process.unretrieved())
        return [*(death.error for death in self.simulation.history.deaths), *unseen]

    def _sent_since(self, position: int) -> list[Call]:
        __tracebackhide__ = True
        if error := self.simulation.escaped:
            self.simulation.escaped = None
            raise error
        return sent_calls(self.simulation.history, position)

    def finish(self, events: Sequence[Any]) -> Run:
        kept = [copied(event) for event in events]
        self.inputs += kept
        self.moves.append(partial(_finish, kept))
        with self.simulation as simulation:
            simulation.script.extend(events)
            simulation.finish()
            if simulation.cut_short and (self.recipe.graph is None or self._examine(simulation).violations):
                simulation.finish(patient=True)
        return view(simulation, self.judgement)

    def judgement(self) -> Judgement:
        with self.simulation as simulation:
            if name := simulation.unanswered:
                raise SetupError(f"{name} is still waiting for its answer. Call harness.run() to finish the run first.")
            simulation.boot()
            judgement = self._examine(simulation)
        if judgement.history.hurried_after is not None:
            looks = self._close_looks.setdefault((len(self.moves), self.plan), {})
            judgement = after_close_look(judgement, partial(self._replay, self.plan, closely=True), looks)
        if any(fault.drawn for fault in self.recipe.overdue(judgement.history)):
            judgement.violations, judgement.unknowns = [], []  # As in a search.
        for listener in session.run_listeners:
            listener(self.recipe.graph, simulation.history)
        return judgement

    def findings(self, judgement: Judgement, *more: Fault) -> list[Finding]:
        if not judgement.violations:
            return []
        struck = judgement.history.struck
        plan = tuple(fault for fault in (*self.plan, *more) if fault in struck)
        runner, history = Runner(self.recipe, self.inputs), judgement.history
        if self.snapshots and history.instances_overlap and not history.pauses:
            # The test's moves set the order. A plan needs pauses for that, or its printed line would not replay.
            paused = (*plan, *pauses_behind(history))
            with self._unseen():
                replay = runner.run(paused, tracing=True)
            symptoms = [cause.symptom for cause in judgement.causes]
            replay.violations = [each for each in replay.violations if each.cause(replay.history).symptom in symptoms]
            if len(replay.violations) == len(symptoms):
                judgement, plan = replay, tuple(each for each in paused if each in replay.history.struck)
        return runner.findings(judgement, plan)

    def _examine(self, simulation: Simulation) -> Judgement:
        plan, clean = tuple(simulation.injector.faults), self._clean_inputs()
        runner = Runner(self.recipe, clean)

        def rerun(which: Rerun) -> History:
            with self._unseen():
                return rerun_of(self.recipe, which, partial(self._play_again, plan), closely=simulation.closely)

        baseline, graph = None, self.recipe.graph
        if graph and (simulation.history.struck or len(clean) < len(self.inputs)):
            may_be_undone = not (self.recipe.invariants or simulation.history.by_name.keys().isdisjoint(graph.by_undo))
            if may_be_undone and _is_rolled_back(judgement := runner.examine(simulation, None, rerun)):
                return judgement
            with self._unseen():
                baseline = runner.baseline
        return runner.examine(simulation, baseline, rerun)

    def _clean_inputs(self) -> list[Any]:
        """A second copy of an event, or a failure, is a fault even when the test sends it by hand."""
        refused, seen, clean = set(map(id, self.refusals)), dict[Hashable, int](), []
        for event in self.inputs:
            times = seen.get(mark := _mark(event), 0)
            is_copy = times and times >= sum(_mark(each) == mark for each in self.usual_events)
            if isinstance(event, timedelta | Move) or not (is_copy or id(event) in refused):
                seen[mark] = times + 1
                clean.append(event)
        return clean

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        """For the runs that this one is compared with. The test does not see what they change."""
        checkpoint = Checkpoint(self.recipe.own_code)
        try:
            yield
        finally:
            checkpoint.restore()

    def with_each_duplicate(self) -> Iterator[tuple[Judgement, Fault]]:
        """The same moves again, once for each event and each undo, with that one delivered twice."""
        history = self.simulation.history
        events = [event for event in history.deliveries if event.occurrence and not event.fault]
        undos = [call for call in history.calls if call.endpoint.role == "undo" and call.landed and not call.fault]
        moments = [0.0, None, *[self.recipe.longest_delay] * history.reads_clock]
        duplicates = [Fault("duplicate", each.name, each.occurrence, after=at) for each in events for at in moments]
        for duplicate in duplicates + [Fault("duplicate", undo.name, undo.occurrence) for undo in undos]:
            yield self._replay((*self.plan, duplicate)), duplicate

    def _replay(self, plan: Plan, *, closely: bool = False) -> Judgement:
        with self._unseen(), Simulation(self.recipe, closely=closely) as simulation:
            try:
                hold_output(simulation)
                self._play_again(plan, simulation)
                if closely and simulation.cut_short and self._examine(simulation).violations:
                    simulation.finish(patient=True)
                return self._examine(simulation)
            finally:
                simulation.close()

    def _play_again(self, plan: Plan, simulation: Simulation) -> None:
        for fault in plan:
            simulation.injector.arm(fault)
        simulation.boot()
        for move in self.moves:
            move(simulation)
            simulation.settle()
        while not simulation.scheduler.paused and simulation.answer_next():
            simulation.settle()


def _mark(event: Any) -> tuple[Any, Hashable]:
    return type(event), hashable(event)


def _is_rolled_back(judgement: Judgement) -> bool:
    """Whether the states show that all was undone, so that the run with no fault could add nothing."""
    ledger = judgement.ledger
    if ledger is None or judgement.violations or judgement.unknowns or ledger.graph.steps[0].kind == "retriable":
        return False
    shown = all(effect.states and effect.undone for effect in ledger.effects)
    return shown and len(ledger.effects) > 0 and not any(outcome.committed for outcome in judgement.outcomes)


def send_copy(event: Any, simulation: Simulation) -> None:
    simulation.send(copied(event))


def _finish(events: list[Any], simulation: Simulation) -> None:
    simulation.script.extend(map(copied, events))
    simulation.finish(patient=not simulation.closely)
