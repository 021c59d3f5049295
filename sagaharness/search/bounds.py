"""What a pass holds for: the limits of its search, and the failures that it takes never to happen."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from sagaharness.hosts.entries import PlainRuntime
from sagaharness.model.fault_kinds import KINDS, Need
from sagaharness.model.graph import Graph
from sagaharness.reports.wording import counted, series
from sagaharness.search.budget import Limits
from sagaharness.search.pause_points import sticky_pauses
from sagaharness.search.runner import Runner
from sagaharness.world.routes import STORE

Skipped = Mapping[tuple[str, str], str]
"""Why a kind of fault was not tried on a call."""
MOST_NAMES = 3


def bounds_of(runner: Runner, limits: Limits, skipped: Skipped, called: Collection[str]) -> Iterator[str]:
    recipe, reasons = runner.recipe, set(skipped.values())
    yield f"up to {counted(limits.max_faults, 'fault')} in a run" if limits.max_faults else "no fault"
    if narrowed := [option for option in ("faults=", "targets=") if f"left out by {option}" in reasons]:
        yield f"only those in {' and '.join(narrowed)}"
    if runner.unfaulted.history.may_race:
        faults = counted(limits.faults_with_pauses, "fault")
        yield f"up to {counted(limits.max_pauses, 'pause')} beside {faults}, never between two lines of code"
        if recipe.routes.has_store and not recipe.invariants:
            yield "no race that shows only in the store, which an invariant could check"
    else:
        yield "one instance at a time"
    builds_objects = recipe.factory and isinstance(recipe.runtime, PlainRuntime) and not recipe.replicas
    if builds_objects and recipe.correlate and runner.unfaulted.history.instances[1:]:
        yield "an object for each instance, where replicas=1 would have one serve them all"
    if sticky_pauses(runner.unfaulted.history):
        yield "events that go to the replicas in turn" + (", or all to one" if limits.max_pauses else "")
    if Need.STORE in reasons:
        yield "no crash, since there is no store= or recover="
    if Need.FIRST_TRY in reasons:
        yield "no refusal of a keyed or idempotent repeat whose first try has worked or is on its way"
    if Need.SERVER in reasons and STORE in recipe.cast.keys() - recipe.seams.keys():
        yield "store calls that write nothing when they fail"
    if recipe.graph:
        yield from _untried(recipe.graph, skipped, called)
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


def _untried(graph: Graph, skipped: Skipped, called: Collection[str]) -> Iterator[str]:
    def lacking(names: Iterable[str], *needs: Need) -> list[str]:
        return [name for name in dict.fromkeys(names) if any(skipped.get((name, kind)) in needs for kind in KINDS)]

    # A note says as much of the compensable steps, and the best-effort ones may stand or not.
    lasting = (step.action for step in graph.steps if step.kind in ("pivot", "retriable"))
    names_by_bound = {
        "runs that never reach {}": [action for action in graph.by_action if action not in called],
        "no failure of {}": [name for name in called if name == graph.escalation_call],
        "no refusal of {}": lacking(graph.names, Need.REFUSAL),
        "no loss of a command that has no reply ({})": lacking(graph.names, Need.REPLY),
        "no late or duplicate call where there is no state ({})": lacking(lasting, Need.STATE, Need.WITNESS),
        "no effect of a call outside the graph ({})": lacking(sorted({*called} - {*graph.names}), Need.STATE),
    }
    return (bound.format(_listed(names)) for bound, names in names_by_bound.items() if names)


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= MOST_NAMES else [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1} more"]
    return series(shown, "or")
