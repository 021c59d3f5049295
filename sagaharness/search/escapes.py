"""Before a search repeats the saga, look for work that leaves its runs where no guard stands."""

import threading

from sagaharness.assembly.recipe import Recipe
from sagaharness.intercept.libraries import REFUSED
from sagaharness.intercept.native_sockets import Traffic
from sagaharness.introspection.user_data import Checkpoint
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Fault, Plan
from sagaharness.model.finding import Question
from sagaharness.seams.storage.unseen import UNWIRED
from sagaharness.search.choices import Scope
from sagaharness.search.runner import Runner

REPEATS = 3
"""Other threads have traffic of their own, but not in each run."""


def refuse_native_clients(runner: Runner, scope: Scope, max_faults: int) -> None:
    """Between them, these runs take the way forward, the way back and the way to a person."""
    if any(runner.recipe.allowed.has_name(module.partition(".")[0]) for module in REFUSED):
        return
    usual = runner.unfaulted
    if any(question.why == UNWIRED for question in usual.history.questions):
        return  # That says more of a database's driver than its address would.
    _refuse_in(runner, ())
    steps = [call for call in usual.history.calls if call.endpoint.step and call.endpoint.step.required]
    for last in steps[-1:] if max_faults and not usual.violations else ():
        for kind in "error", "lost_reply":
            if scope.why_not(kind, last.name, last.endpoint.participant) is None:
                _refuse_in(runner, (Fault(kind, last.name, last.occurrence, drawn=True),))


def _refuse_in(runner: Runner, plan: Plan) -> None:
    seen = []
    for _ in range(REPEATS):
        seen.append(traffic := Traffic())
        with traffic.watched():
            runner.observe(plan)
        if plan and runner.recipe.memory:
            runner.recipe.memory.restore()
        if not traffic.lines:
            return
    first, *later = (traffic.in_c() for traffic in seen)
    for (host, port), line in first.items():
        if all((host, port) in each for each in later):
            address = host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            raise SetupError(
                f"The run reached {address}{f' at {line}' if line else ''} through a client that connects in C, where "
                "the harness can neither stop nor fault it. The search has not begun. Replace the client with a fake, "
                f"Participant(YourFake, patch=...); or, if every run may really go there, pass allow=[{address!r}]."
            )


def older_threads(recipe: Recipe) -> dict[str, Question]:
    """A container that is empty at rest, and that both can reach, is a way to hand a thread its work."""
    for thread in () if recipe.allowed.has_name("threading") else threading.enumerate():
        if thread is threading.current_thread():
            continue
        theirs = Checkpoint([thread, *(getattr(thread, name, None) for name in ("_target", "_args", "_kwargs"))])
        if theirs.empty and theirs.empty & Checkpoint(recipe.runtime.code).empty:
            question = Question(
                f"The saga shares a container with the thread {thread.name!r}, which was started before the run.",
                "That thread is outside the simulation, so what it does with that work is neither seen nor faulted.",
                "Start the thread in the saga's factory or, if it takes no part in the saga, pass allow=['threading'].",
            )
            return {question.fix: question}
    return {}
