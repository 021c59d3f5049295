"""Runs that are not judged, but watched for what would make a search's own runs say too little."""

from contextlib import closing

from sagaharness.judge.evidence import Rerun
from sagaharness.model.fault import Plan
from sagaharness.model.history import History
from sagaharness.search.bypasses import Bypasses
from sagaharness.search.choices import Scope
from sagaharness.search.escapes import refuse_native_clients
from sagaharness.search.library_state import refuse_state_in_libraries
from sagaharness.search.reruns import rerun_of
from sagaharness.search.runner import Runner
from sagaharness.search.shared_records import unsaved_changes
from sagaharness.search.tally import Tally
from sagaharness.world.simulation import Simulation


def trial_runs(runner: Runner, scope: Scope, max_faults: int) -> Tally:
    """The questions and bounds that they give. Where a search must not begin, this raises."""
    tally, observed, sent_unsaved = Tally(), set[Plan](), set[str]()

    def observe(plan: Plan) -> History:
        def play(simulation: Simulation) -> None:
            with closing(Bypasses(simulation)) as bypasses:
                runner.play(simulation, plan)
            tally.ask(bypasses.questions, plan)
            sent_unsaved.update(bypasses.sent_unsaved)

        observed.add(plan)
        history = rerun_of(runner.recipe, Rerun(), play)
        tally.bounds.update(history.bounds)
        return history

    # One set of probes serves all of these, since in a small search each run counts.
    if not (probes := refuse_native_clients(runner, scope, max_faults, observe)):
        return tally
    if () not in observed:
        observe(())
    refuse_state_in_libraries(runner, scope, max_faults, probes)
    if sent_unsaved:
        for question in unsaved_changes(runner, scope, max_faults, probes, sent_unsaved):
            tally.ask([question], question.plan)
    return tally
