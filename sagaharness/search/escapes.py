"""Before a search repeats the saga, look for work that leaves its runs where no guard stands."""

import threading
import time
from collections.abc import Callable

from sagaharness.assembly.recipe import Recipe
from sagaharness.intercept.libraries import REFUSED
from sagaharness.intercept.native_sockets import Traffic, sent_by_machine
from sagaharness.intercept.network import written
from sagaharness.introspection.user_data import Checkpoint
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Plan
from sagaharness.model.finding import Question
from sagaharness.model.history import History
from sagaharness.search.choices import Scope
from sagaharness.search.probes import probe
from sagaharness.search.runner import Runner

REPEATS = 3
"""Other threads have traffic of their own, but not in each run."""
UNSEEN_REPEATS, MOST_NOISE = 12, 5
"""Other programs have far more: so many runs in a row must send, and so few of the pauses between them."""
FIX = "Replace the client with a fake, Participant(YourFake, patch=...)"


def refuse_native_clients(
    runner: Runner, scope: Scope, max_faults: int, observe: Callable[[Plan], History]
) -> dict[Plan, History]:
    """Gives the probes that it has run. There are none if the run with no fault fails."""
    usual, lookout = runner.unfaulted, _Lookout(runner, observe)
    lookout.refuse_clients(())
    if usual.violations:
        return {}
    with (traffic := Traffic(runner.recipe.allowed)).watched(closely=False):
        probes = probe(usual.history, scope, max_faults, lookout.run)
    called, may_have_escaped = set(usual.history.by_name), traffic.has_sent or traffic.lines
    for plan, history in list(probes.items())[1:]:
        # The machine's counts leave out a Unix socket, so each new way is watched whatever they say.
        is_new = not called.issuperset(history.by_name)
        if is_new or (may_have_escaped and lookout.watch(plan, closely=False).is_suspect):
            lookout.refuse_clients(plan)
        called.update(history.by_name)
    return probes


class _Lookout:
    def __init__(self, runner: Runner, observe: Callable[[Plan], History]) -> None:
        self.observe, self.allowed = observe, runner.recipe.allowed
        self._globals = runner.recipe.memory or Checkpoint(runner.recipe.runtime.code)

    def run(self, plan: Plan) -> History:
        """The search must not find what a fault here has left in the saga's globals."""
        history = self.observe(plan)
        if plan:
            self._globals.restore()
        return history

    def watch(self, plan: Plan, *, closely: bool = True) -> Traffic:
        with (traffic := Traffic(self.allowed)).watched(closely=closely):
            self.run(plan)
        return traffic

    def refuse_clients(self, plan: Plan) -> None:
        allowed = self.allowed
        if allowed.has_unwired_client or any(allowed.has_name(module.partition(".")[0]) for module in REFUSED):
            return
        traffic = self.watch(plan)
        if traffic.lines:
            self._refuse_seen(plan, traffic)
        if traffic.went_unseen and not allowed.has_name("native"):
            self._refuse_unseen(plan)

    def _refuse_seen(self, plan: Plan, traffic: Traffic) -> None:
        seen = [traffic]
        while len(seen) < REPEATS:
            seen.append(traffic := self.watch(plan))
            if not traffic.lines:
                return
        first, *later = (traffic.in_c() for traffic in seen)
        for address, line in first.items():
            if all(address in each for each in later):
                raise SetupError(
                    f"The run reached {written(*address)}{f' at {line}' if line else ''} through a client that "
                    f"connects in C, where the harness can neither stop nor fault it. The search has not begun. {FIX}; "
                    f"or, if every run may really go there, pass allow=[{written(*address)!r}]."
                )

    def _refuse_unseen(self, plan: Plan) -> None:
        """A connection that lasts for one call into C shows only in the counts of the whole machine."""
        repeats = noise = 0
        while repeats < UNSEEN_REPEATS:
            began = time.monotonic()
            if noise == MOST_NOISE or not self.watch(plan).went_unseen:
                return
            sent = sent_by_machine()
            time.sleep(time.monotonic() - began)
            is_quiet = sent_by_machine() == sent
            repeats, noise = repeats + is_quiet, noise + (not is_quiet)
        raise SetupError(
            f"Each run with {', '.join(map(repr, plan)) or 'no fault'} opens a connection or sends a datagram within "
            "one call into C, where the harness can neither stop nor fault it, nor see its address. "
            f"The search has not begun. {FIX}; or, if every run may really do so, pass allow=['native']."
        )


def older_threads(recipe: Recipe) -> dict[str, Question]:
    """A container that is empty at rest, and that both can reach, is a way to hand a thread its work."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if not others or recipe.allowed.has_name("threading"):
        return {}
    sagas = Checkpoint(recipe.runtime.code).empty
    for thread in others:
        theirs = Checkpoint([thread, *(getattr(thread, name, None) for name in ("_target", "_args", "_kwargs"))])
        if theirs.empty & sagas:
            question = Question(
                f"The saga shares a container with the thread {thread.name!r}, which was started before the run.",
                "That thread is outside the simulation, so what it does with that work is neither seen nor faulted.",
                "Start the thread in the saga's factory or, if it takes no part in the saga, pass allow=['threading'].",
            )
            return {question.fix: question}
    return {}
