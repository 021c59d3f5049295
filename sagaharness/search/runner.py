"""Plan in, judgement out. Stepping by hand and every search share this."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from typing import Any

from sagaharness.assembly.recipe import Recipe
from sagaharness.judge.baseline import as_baseline
from sagaharness.judge.evidence import Baseline, Evidence, Origins, Rerun, Summary
from sagaharness.judge.judgement import Judgement, judge
from sagaharness.kernel.exception_trace import trace_exceptions
from sagaharness.machines.coverage import MachineCoverage, watch_transitions
from sagaharness.model.cause import Cause
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError, nearest
from sagaharness.model.fault import Plan
from sagaharness.model.finding import Finding
from sagaharness.model.history import History
from sagaharness.reports.explain import explain
from sagaharness.search.close_looks import after_close_look
from sagaharness.search.invariants import broken_promises
from sagaharness.search.reruns import add_rerun, hold_output, in_turns, rerun_of
from sagaharness.world.simulation import Simulation

Rerunner = Callable[[Rerun], History]
NO_TRACE = nullcontext()
_wait = attrgetter("wait")


class Runner:
    """Runs plans on one recipe with one list of events, and the reruns that the judge wants to compare them with."""

    def __init__(self, recipe: Recipe, events: Sequence[Any]) -> None:
        self.recipe, self.events = recipe, tuple(events)
        self.machine = MachineCoverage()
        self.origins: Origins = {}
        self.serials: dict[Rerun, Summary] = {}
        self._no_fault: tuple[Judgement, Baseline | None] | None = None

    @property
    def unfaulted(self) -> Judgement:
        return self._with_no_fault()[0]

    @property
    def baseline(self) -> Baseline | None:
        return self._with_no_fault()[1]

    def _with_no_fault(self) -> tuple[Judgement, Baseline | None]:
        if self._no_fault is None:
            judgement = self.run(())
            baseline = as_baseline(judgement.ledger, judgement.outcomes) if judgement.ledger else None
            self._no_fault = judgement, baseline
        return self._no_fault

    def run(
        self,
        plan: Plan,
        *,
        tracing: bool = False,
        known: Collection[Cause] = (),
        stacks: bool = False,
        waits: bool = True,
    ) -> Judgement:
        """A fresh run. A run that only shows `known` causes again is not given the benefit of more time."""
        judgement = self.run_once(plan, tracing, known, stacks, waits=waits)
        if judgement.history.hurried_after is None:
            return judgement
        look = partial(self.run_once, plan, tracing, known, closely=True)
        return after_close_look(judgement, look, self.recipe.close_looks)

    def run_afresh(self, plan: Plan, *, tracing: bool = False) -> Judgement:
        """For a plan that may have failed elsewhere: it takes no other run's word on its idle time."""
        once = partial(self.run_once, plan, tracing)
        return after_close_look(once(), partial(once, closely=True), {})

    def run_once(
        self,
        plan: Plan,
        tracing: bool = False,
        known: Collection[Cause] = (),
        stacks: bool = False,
        closely: bool = False,
        waits: bool = True,
    ) -> Judgement:
        baseline, rerun = self.baseline if plan else None, partial(self._rerun, plan, closely=closely)
        simulation = Simulation(self.recipe, tracing=tracing, closely=closely)
        simulation.exchange.notes_stacks = stacks
        simulation.wait_points.is_watching = waits or any(map(_wait, plan))
        with simulation:
            try:
                output = hold_output(simulation)
                parts = watch_transitions(simulation.patch) if self.machine.may_exist else None
                with trace_exceptions(simulation.scheduler) if tracing else NO_TRACE as raised:
                    self.play(simulation, plan)
                    judgement = self.examine(simulation, baseline, rerun, is_baseline=not plan)
                    if self.recipe.overdue(judgement.history):
                        judgement = Judgement(judgement.history)
                    elif simulation.cut_short and any(cause not in known for cause in judgement.causes):
                        simulation.finish(patient=True)
                        judgement = self.examine(simulation, baseline, rerun, is_baseline=not plan)
                if tracing:
                    judgement.raised, judgement.output = raised, output.lines
                if parts is not None:
                    self.machine.look_at(simulation.host.saga)
                    judgement.machine_parts = frozenset(parts)
            finally:
                simulation.close()
                if (plan or self.recipe.replicas) and self.recipe.memory:
                    self.recipe.memory.restore()  # Or the next run would find what this one left half done.
            if not (tracing or judgement.history.deaths or judgement.history.unseen):
                simulation.discard()
        _mark_repeats(judgement)
        return judgement

    def observe(self, plan: Plan) -> History:
        """A fresh run that is not judged."""
        return self._rerun(plan, Rerun())

    def play(self, simulation: Simulation, plan: Plan) -> None:
        for fault in plan:
            simulation.injector.arm(fault)
        simulation.script.extend(map(copied, self.events))
        simulation.finish()

    def _rerun(self, plan: Plan, which: Rerun, closely: bool = False) -> History:
        return rerun_of(self.recipe, which, partial(self.play, plan=plan), closely=closely)

    def examine(
        self, simulation: Simulation, baseline: Baseline | None, rerun: Rerunner, *, is_baseline: bool = False
    ) -> Judgement:
        """Judge a run as it stands."""
        history = simulation.conclude()
        evidence = Evidence(baseline, self.origins, self.serials, has_invariants=bool(self.recipe.invariants))
        while True:
            judgement = judge(history, self.recipe.graph, evidence)
            if is_baseline and judgement.ledger:
                as_baseline(judgement.ledger, judgement.outcomes)  # For the reruns that it wants.
            if not evidence.wanted:
                break
            for which in list(evidence.wanted):
                other = in_turns(self.recipe, which, history) if which.turns else rerun(which)
                add_rerun(evidence, which, other, history)
        if self.recipe.invariants or self.recipe.succeeded:
            judgement.violations += broken_promises(self.recipe, simulation, judgement)
        if history.reacts and self.machine.may_exist and _seems_to_have_given_up(judgement):
            judgement.history = history.asking(self.machine.unfinished(simulation.host.saga))
        return judgement

    def findings(self, judgement: Judgement, plan: Plan) -> list[Finding]:
        if judgement.violations:
            self.check_spelling(judgement.history)
        return [explain(violation, judgement, self.events, plan) for violation in judgement.violations]

    def check_spelling(self, history: History) -> None:
        """A stub accepts any call, so a misspelt step shows only as a name that is never called beside one that is."""
        unused = [name for name in self.recipe.routes.named if name not in history.by_name]
        for name, calls in history.by_name.items():
            if calls[0].endpoint.role != "read" or not calls[0].endpoint.takes_any_name:
                continue
            path, _, method = name.rpartition(".")
            siblings = {other.rpartition(".")[2]: other for other in unused if other.rpartition(".")[0] == path}
            if guess := nearest(method, siblings, 0.8):
                raise SetupError(
                    f"The graph names {siblings[guess]!r}, which the saga never calls. Did you mean {name!r}?"
                )


def _seems_to_have_given_up(judgement: Judgement) -> bool:
    """Whether a fault has left the saga's one object idle with nothing standing, which may as well be a hang."""
    history = judgement.history
    is_one_object = history.replicas == 1 and not (history.restarts or history.instances[1:])
    has_an_ending = judgement.violations or judgement.committed or judgement.escalated
    return bool(is_one_object and history.fired and history.idle and judgement.ledger and not has_an_ending)


def _mark_repeats(judgement: Judgement) -> None:
    """A service that took a call for a repeat would not have refused it, so no search tries that."""
    for effect in judgement.ledger.effects if judgement.ledger else ():
        if len(effect.landings) > 1 and (step := effect.step).fails_with is not None and (step.key or step.idempotent):
            for call in sorted(set(effect.calls), key=lambda call: call.tick)[1:]:
                call.repeat = True
