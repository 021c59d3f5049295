"""Ask the user's own functions, the invariants and `succeeded`, about a finished run."""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from sagaharness.assembly.recipe import Recipe
from sagaharness.hosts.entries import label
from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.killing import is_control_flow
from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call
from sagaharness.model.errors import SetupError
from sagaharness.model.history import History
from sagaharness.model.instance import Instance
from sagaharness.model.run import Instances, Run
from sagaharness.world.simulation import Simulation


def sent_calls(history: History, start: int = 0) -> list[Call]:
    """The calls that left the saga, without those that a crash cut off."""
    return [call for call in history.calls[start:] if not (call.fault and call.fault.kind == "crash_before")]


def view(simulation: Simulation, judgement: Callable[[], Judgement]) -> Run:
    """The run is judged only if someone asks what committed."""
    return _View(simulation, judgement).whole()


class _View:
    def __init__(self, simulation: Simulation, judge: Callable[[], Judgement]) -> None:
        history, self.judge = simulation.history, judge
        self.saga, self.fakes, self.calls = simulation.host.saga, simulation.participants, sent_calls(history)
        self.result, self.error = history.result, history.error
        # All events given to a handler are one instance, unless `correlate` says otherwise.
        self.instances = list(history.instances) or [Instance(event, event, None) for event in history.events[:1]]

    @cached_property
    def judgement(self) -> Judgement:
        return self.judge()

    def whole(self) -> Run:
        return Run(self.saga, self.fakes, self.calls, self.result, self.error, self.committed, self.parts)

    def committed(self, position: int | None = None) -> bool:
        if position is None:
            return self.judgement.committed
        return any(outcome.committed for outcome in self.judgement.outcomes if outcome.instance == position)

    def parts(self, which: slice = slice(None)) -> Instances:
        return Instances(self.instances[which], list(map(self.part, range(len(self.instances))[which])))

    def part(self, position: int) -> Run:
        instance, own = self.instances[position], [call for call in self.calls if call.instance == position]
        saga = self.saga if instance.saga is None else instance.saga
        committed, only = partial(self.committed, position), partial(self.parts, slice(position, position + 1))
        return Run(saga, self.fakes, own, instance.result, instance.error, committed, only)


def broken_promises(recipe: Recipe, simulation: Simulation, judgement: Judgement) -> Iterator[Violation]:
    run = view(simulation, lambda: judgement)
    if recipe.succeeded and not any(violation.kind == "stuck" for violation in judgement.violations):
        yield from _misreported(recipe.succeeded, run, simulation, judgement)
    for position, invariant in enumerate(recipe.invariants, 1):
        answer = _answer(invariant, run, simulation)
        if answer is None or (answer and not isinstance(answer, Exception)):
            continue
        name = label(invariant).rpartition(".")[2].replace("<lambda>", f"invariant {position}")
        if isinstance(answer, Exception) and not isinstance(answer, AssertionError):
            raise _mistake(name, answer, simulation, "An invariant must fail by `assert`.") from answer
        yield Violation("invariant", name, detail=answer or "")


def _misreported(
    succeeded: Callable[[Run], Any], whole: Run, simulation: Simulation, judgement: Judgement
) -> Iterator[Violation]:
    history = judgement.history
    was_cancelled = any(fault.kind == "cancel" for fault in history.fired)
    was_cut_off = was_cancelled or bool(history.restarts)
    has_recovered = simulation.host.recovers and not was_cancelled
    runs = list(whole.instances.values()) if len(history.instances) > 1 else [whole]
    for outcome in judgement.outcomes:
        run = runs[outcome.instance]
        answer = _answer(succeeded, run, simulation)
        if isinstance(answer, Exception) and (run.result is not None or (outcome.committed and not history.fired)):
            raise _mistake("succeeded", answer, simulation, "Make it return True or False.") from answer
        says_so = bool(answer) and not isinstance(answer, Exception)
        # A `start` that was cut off gave no answer, which is no claim that the saga failed.
        gave_no_answer = was_cut_off and (history.starts or not history.reacts) and run.result is None and not says_so
        if gave_no_answer and outcome.committed and has_recovered:
            # Unless it goes by the store alone, which `recover` has had its chance to put right.
            stored: Any = SimpleNamespace(participants=run.participants)
            gave_no_answer = isinstance(_answer(succeeded, stored, simulation), Exception)
        if says_so != outcome.committed and not (outcome.escalated or gave_no_answer):
            yield Violation("misreported", "said_success" if says_so else "said_failure", detail=outcome.missing)


def _answer(function: Callable[[Run], Any], run: Run, simulation: Simulation) -> Any:
    """What it returns or raises."""

    def attempt() -> Any:
        try:
            return resolve(function(run))
        except Exception as error:
            if is_control_flow(error):
                raise
            return error

    return simulation.perform(attempt)


def _mistake(name: str, error: Exception, simulation: Simulation, remedy: str) -> SetupError:
    faults = ", ".join(map(repr, simulation.injector.faults)) or "no fault"
    return SetupError(f"{name} raised {error!r} under {faults}. {remedy}")
