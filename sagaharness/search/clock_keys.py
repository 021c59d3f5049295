"""A key that is worked out from the clock at each try stays the same only until the second, or the day, changes."""

from dataclasses import replace
from datetime import timedelta

from sagaharness.kernel.timers import SECOND
from sagaharness.model.call import Call
from sagaharness.model.fault import INSTANT, Plan
from sagaharness.model.finding import Question
from sagaharness.model.history import History
from sagaharness.search.durations import DAY, HOUR
from sagaharness.search.runner import Runner


def key_that_changes(runner: Runner, plan: Plan, history: History) -> Question | None:
    """The plan's last fault has a keyed call sent again. Start the clock so that midnight falls between the two."""
    fault, recipe = plan[-1], runner.recipe
    tries = _first_two(plan, history)
    if not tries or tries[0].key is None or tries[0].key != tries[1].key:
        return None
    brief, sent = (*plan[:-1], replace(fault, after=2 * INSTANT)), recipe.unix_micros + tries[0].micros
    for unit in DAY, HOUR:  # The saga may do nothing at night.
        start = recipe.origin - timedelta(microseconds=sent % (unit * SECOND), seconds=INSTANT)
        shifted = Runner(recipe.starting_at(start, recipe.seed), runner.events)
        if tries := _first_two(plan, shifted.observe(brief)):
            if tries[0].key == tries[1].key or not shifted.run(brief).violations:
                return None
            return Question(
                f"{fault.target} gets another key if the clock passes a full hour or midnight between two tries.",
                "The saga then fails, which does not show from the time at which this harness starts.",
                f"Make the key of {fault.target} once. To see the failure, give the harness now={start!r}.",
                fault.target,
                brief,
            )
    return None


def _first_two(plan: Plan, history: History) -> list[Call]:
    fault = plan[-1]
    tries = history.by_name.get(fault.target, [])[fault.occurrence - 1 :]
    own = [call for call in tries if call.instance == tries[0].instance][:2]
    return own if len(own) == 2 else []
