"""A verdict means nothing if one plan gives two different runs."""

from collections.abc import Hashable
from itertools import zip_longest

from sagaharness.model.arguments import item_of
from sagaharness.model.call import Call
from sagaharness.model.fault import Plan
from sagaharness.model.history import History
from sagaharness.model.values import hashable, same_state


def difference(plan: Plan, one: History, other: History, *, reproduced: bool = True) -> str | None:
    """The doubt to report if the two runs differ."""
    for first, second in zip_longest(one.calls, other.calls):
        if _essence(first) != _essence(second):
            return not_deterministic(plan, f"they part at {(first or second).name}")
    for name, state in one.final.items():
        if not same_state(state, other.final[name]):
            return not_deterministic(plan, f"they leave {name} in different states")
    return None if reproduced else not_deterministic(plan, "its finding did not show again")


def not_deterministic(plan: Plan, how: str) -> str:
    subject = f"The plan {', '.join(map(repr, plan))}" if plan else "The run with no fault"
    return (
        f"{subject} gave two different runs: {how}. The saga or a fake is not deterministic. Look for state kept "
        "between runs, in a global, a class attribute or a file, and for the order of a set. `uuid4` gives each "
        "run the same ids, which a real database may know already."
    )


def _essence(call: Call | None) -> Hashable:
    if call is None:
        return None
    # What a library writes to its store may hold real durations, which decide nothing.
    arguments = None if call.endpoint.role == "store" else (item_of(call), hashable(call.key))
    return call.name, arguments, call.micros, call.seen, call.took_effect
