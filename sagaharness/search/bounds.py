"""What a pass holds for: the limits of its search, and the failures that its stand-ins never have."""

from collections.abc import Collection, Iterator

from sagaharness.model.fault_kinds import KINDS
from sagaharness.reports.wording import counted
from sagaharness.search.budget import Limits
from sagaharness.search.pause_points import sticky_pauses
from sagaharness.search.runner import Runner


def bounds_of(runner: Runner, limits: Limits, reasons_skipped: Collection[str]) -> Iterator[str]:
    recipe = runner.recipe
    yield f"up to {counted(limits.max_faults, 'fault')} in a run" if limits.max_faults else "no fault"
    if narrowed := [option for option in ("faults=", "targets=") if f"left out by {option}" in reasons_skipped]:
        yield f"only those in {' and '.join(narrowed)}"
    if runner.unfaulted.history.may_race:
        faults = counted(limits.faults_with_pauses, "fault")
        yield f"up to {counted(limits.max_pauses, 'pause')} beside {faults}, and in a row of polls only at its ends"
    if sticky_pauses(runner.unfaulted.history):
        yield "events that go to the replicas in turn" + (", or all to one" if limits.max_pauses else "")
    calls = () if limits.exhaustive else runner.unfaulted.history.calls
    rare = (form for call in calls for kind in KINDS for form in call.endpoint.rare_forms(kind, call))
    for form in dict.fromkeys(rare):
        yield f'no fault with form="{form}", which explore tries under exhaustive=True'
    if recipe.max_delay is not None:
        yield f"delays of up to {recipe.max_delay:,g} seconds"
    if recipe.max_beats is not None:
        yield f"counts of up to {counted(recipe.max_beats, 'beat')}"
    if recipe.allowed.addresses:
        yield "no failure of what is in allow="
    yield from recipe.runtime.bounds
    yield from dict.fromkeys(bound for seam in recipe.all_seams for bound in seam.bounds)
