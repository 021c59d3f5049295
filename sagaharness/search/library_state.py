"""Refuse a saga that is sound only because a library's globals outlive its crashes, or are shared by its replicas.

Nothing tells such state from a library's own caches but to take it away. So a few probes do, and then put it all back.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from copy import copy

from sagaharness.introspection.user_data import ProcessMemory
from sagaharness.judge.judgement import Judgement
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Plan
from sagaharness.model.history import History
from sagaharness.search.choices import Scope
from sagaharness.search.pause_points import next_pauses
from sagaharness.search.probes import crashes
from sagaharness.search.runner import Runner


def refuse_state_in_libraries(runner: Runner, scope: Scope, max_faults: int, probes: Mapping[Plan, History]) -> None:
    memory, allowed = runner.recipe.memory, runner.recipe.allowed
    if memory is None or memory.libraries is None:
        return
    homes = {place: home for place, home in memory.libraries.places.items() if not allowed.has_name(_package(home))}
    if not homes:
        return
    trial = _Trial(runner, memory)
    for plan in _plans(runner, scope, max_faults, probes):
        if places := trial.relied_on(plan, homes):
            home = min(homes[place] for place in places)
            how = "replica has its own" if (runner.recipe.replicas or 1) > 1 else "crash takes that"
            raise SetupError(
                f"The saga relies on what it keeps in the memory of {home}. A real {how}, and the saga then fails "
                f"under {', '.join(map(repr, plan)) or 'no fault'}. The search has not begun. Keep that data in the "
                f"store; or, if in production the library keeps it on a server, pass allow=[{_package(home)!r}]."
            )


def _plans(runner: Runner, scope: Scope, max_faults: int, probes: Mapping[Plan, History]) -> Iterator[Plan]:
    """A crash at each call that the probes reach, and a pause at each where replicas could race."""
    if (runner.recipe.replicas or 1) > 1:
        yield ()
        yield from ((pause,) for pause in next_pauses(runner.unfaulted.history, runner.recipe))
    yield from crashes(probes, scope, max_faults)


class _Trial:
    def __init__(self, runner: Runner, memory: ProcessMemory) -> None:
        assert memory.libraries is not None
        self.runner, self.memory = runner, memory
        self.warm = memory.libraries.without_caches().as_it_is_now()
        self.changed: set[Hashable] = set()

    def relied_on(self, plan: Plan, places: Collection[Hashable]) -> list[Hashable]:
        """Those whose loss breaks the saga under this plan."""
        if not self._fails(plan, places) or (usual := self.runner.run(plan)).violations:
            return []
        data: list[Hashable] = []
        for place in [place for place in places if place in self.changed]:
            # A run that begins without it must go as usual. It does not if an import has registered something there.
            self.memory.with_libraries([*data, place], self.changed).restore()
            if (control := self._run(plan, ())) and control.history.course() == usual.history.course():
                data.append(place)
        if not data or not self._fails(plan, data):
            return []
        return [place for place in data if self._fails(plan, [place])] or data

    def _fails(self, plan: Plan, places: Collection[Hashable]) -> bool:
        judgement = self._run(plan, places)
        return judgement is None or bool(judgement.violations)

    def _run(self, plan: Plan, places: Collection[Hashable]) -> Judgement | None:
        """In this run a process loses those places too. None if the run could not be made."""
        runner = copy(self.runner)
        runner.recipe = runner.recipe.afresh()
        runner.recipe.memory = self.memory.with_libraries(places, self.changed)
        try:
            return runner.run(plan)
        except SetupError:
            return None
        finally:
            self.warm.restore()


def _package(module: str) -> str:
    return module.partition(".")[0]
