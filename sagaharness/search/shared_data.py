"""An order of calls may be left out only where the participants, and the instances, keep their data apart."""

from sagaharness.introspection.user_data import Checkpoint
from sagaharness.judge.evidence import Rerun
from sagaharness.model.call import Call
from sagaharness.model.fault import Plan
from sagaharness.search.reruns import rerun_of
from sagaharness.search.runner import Runner
from sagaharness.world.routes import STORE
from sagaharness.world.services import Reply
from sagaharness.world.simulation import Simulation


def shares_data(runner: Runner, plan: Plan) -> bool:
    """Whether, under this plan, a call may change another participant's answer, or an instance what another reads."""
    recipe = runner.recipe
    databases = {name for name, driver in recipe.routes.drivers.items() if driver} | ({STORE} & recipe.cast.keys())
    if len(databases) > 1:
        return True
    trial = _Trial(runner, plan)
    rerun_of(recipe, Rerun(), trial.play)
    if recipe.memory:
        recipe.memory.restore()
    return any([trial.among_fakes.restore(), trial.among_instances.restore(), trial.has_written])


class _Trial:
    has_written = False

    def __init__(self, runner: Runner, plan: Plan) -> None:
        self.runner, self.plan = runner, plan

    def play(self, simulation: Simulation) -> None:
        recipe = self.runner.recipe
        simulation.assemble()
        reaches = (Checkpoint([fake, recipe.cast[name].state]) for name, fake in simulation.participants.items())
        self.among_fakes = Checkpoint.in_common(reaches)
        for fault in self.plan:
            simulation.injector.arm(fault)
        simulation.boot()
        is_crowded = recipe.replicas and recipe.replicas < len(self.runner.unfaulted.history.instances)
        sagas = [host.saga for host in simulation.cluster.hosts if is_crowded]
        self.among_instances = recipe.memory_of(simulation, *sagas).without_caches()
        self._land, simulation.exchange.land = simulation.exchange.land, self._watch_landing
        try:
            self.runner.play(simulation, ())
        finally:
            simulation.exchange.land = self._land

    def _watch_landing(self, call: Call) -> Reply:
        """An instance may put it all back as it ends. Once there is an answer, the rest of the run does not matter."""
        self.has_written = self.has_written or self.among_instances.restore()
        return self._land(call)
