"""Run a plan again with one thing changed, to show the judge what depends on that thing."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from sagaharness.assembly.recipe import Recipe
from sagaharness.intercept.environment import environment
from sagaharness.intercept.output import HeldOutput
from sagaharness.judge.evidence import OTHER_SEED, OTHER_START, Evidence, Rerun
from sagaharness.model.arguments import references
from sagaharness.model.copies import copied
from sagaharness.model.history import History
from sagaharness.model.together import Together
from sagaharness.world.simulation import Simulation

SHIFT = timedelta(hours=25, minutes=1, seconds=1.001001)
"""It changes every field of a time. A rerun starts so much earlier, so that no deadline in an event has passed."""


def hold_output(simulation: Simulation) -> HeldOutput:
    """For a run that the test did not make itself."""
    environment.watch_streams()
    return HeldOutput(simulation.scheduler)


def rerun_of(recipe: Recipe, which: Rerun, play: Callable[[Simulation], object], *, closely: bool = False) -> History:
    other = recipe.starting_at(recipe.origin - SHIFT * which.other_start, recipe.seed + which.other_seed)
    with Simulation(other, tracing=False, closely=closely) as simulation:
        simulation.services.voided = which.without
        simulation.scheduler.monotonic_start += SHIFT.total_seconds() * which.other_start
        try:
            hold_output(simulation)
            play(simulation)
            history = simulation.conclude()
        finally:
            simulation.close()
        if not (history.deaths or history.unseen or history.error):
            simulation.discard()
    return history


def in_turns(recipe: Recipe, which: Rerun, history: History) -> History:
    """The events of this history, one after another. One that had an object to itself has one again."""
    groups = {each.position: each.group for each in history.deliveries if each.group}
    script = [Together((item,), groups[at]) if at in groups else item for at, item in enumerate(history.script)]

    def play(simulation: Simulation) -> None:
        simulation.injector.is_sticky = True  # Or it would share the bug of a cache that each replica keeps.
        for fault in which.faults:
            simulation.injector.arm(replace(fault, drawn=True))  # In this order, its call may not come.
        for turn in which.turns:
            simulation.script.extend(copied(script[position]) for position in turn)
            simulation.finish(until_idle=True)
        simulation.finish()

    return rerun_of(recipe, which, play)


def add_rerun(evidence: Evidence, which: Rerun, rerun: History, history: History) -> None:
    evidence.reruns[which] = rerun
    evidence.wanted.discard(which)
    if which not in (OTHER_SEED, OTHER_START):
        return
    # An id that came in an event or a reply is an id, however it was made. The store only gives back the saga's own.
    calls = [call for call in history.calls if call.endpoint.role != "store"]
    same = references(history.events).union(
        *(references(call.result) - references(call.args) for call in calls),
        *(references(call.args) for call in rerun.calls if call.endpoint.role != "store"),
    )
    for call in calls:
        # A rerun that took another path says nothing of the calls that it did not make.
        if len(rerun.by_name.get(call.name, ())) >= call.occurrence:
            evidence.origins.update(((which, value), value not in same) for value in references(call.args))
