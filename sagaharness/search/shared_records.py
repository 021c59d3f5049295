"""A store that makes no copies also holds what the saga has changed and not saved. See whether recovery needs that."""

from collections.abc import Collection, Mapping
from typing import Any

from sagaharness.introspection.user_data import Checkpoint
from sagaharness.model.call import Call
from sagaharness.model.fault import Plan
from sagaharness.model.finding import Question
from sagaharness.model.history import History
from sagaharness.search.bypasses import exchanged
from sagaharness.search.choices import Scope
from sagaharness.search.probes import crashes
from sagaharness.search.runner import Runner
from sagaharness.world.routes import STORE
from sagaharness.world.services import Reply
from sagaharness.world.simulation import Simulation


def unsaved_changes(
    runner: Runner, scope: Scope, max_faults: int, probes: Mapping[Plan, History], steps: Collection[str]
) -> list[Question]:
    """`steps` are those that the saga sends with such a change pending."""
    strict = _LosesUnsaved(runner.recipe, runner.events)
    for plan in crashes(probes, scope, max_faults):
        if plan[-1].target in steps and strict.run(plan).violations and not runner.run(plan).violations:
            seen = "The saga changes a record that the store holds too, and recovers only because of that change."
            why = "It had not saved the change, so a real store would not have it after a crash."
            return [Question(seen, why, "Have the store keep and return copies, as with copy.deepcopy.", plan=plan)]
    return []


class _LosesUnsaved(Runner):
    """In its runs, a process's death puts the records back as they were at the last call to the store."""

    def play(self, simulation: Simulation, plan: Plan) -> None:
        land, records, saved = simulation.exchange.land, list[Any](), Checkpoint(())

        def land_and_save(call: Call) -> Reply:
            nonlocal saved
            reply = land(call)
            if call.endpoint.participant == STORE:
                records.extend(exchanged(call, reply))
                saved = Checkpoint(records)
            return reply

        simulation.exchange.land = land_and_save
        simulation.cluster.on_death.append(lambda _: saved.restore())
        super().play(simulation, plan)
