"""Whether a call takes back an earlier one, as far as that must be known while the saga runs."""

from collections.abc import Iterable, Sequence
from typing import Literal

from sagaharness.model.arguments import differences
from sagaharness.model.call import Call
from sagaharness.model.errors import SetupError
from sagaharness.model.history import History
from sagaharness.model.step import Step
from sagaharness.model.values import hashable


def is_undo(call: Call, steps: Iterable[Step], history: History) -> bool:
    """For a call that is both an action and the undo of these steps: whether it is the undo this time."""
    return any(_turns_back(call, step, history.tries(step.action), history.tries(call.name)) for step in steps)


def _turns_back(call: Call, step: Step, tries: Sequence[Call], own_tries: Sequence[Call]) -> bool:
    """It mirrors a try; or it follows a failure of its own, and has gone back to some of that try's values."""
    if step.match or not tries:
        return any(holds(step, "match", action, call) for action in tries)
    if own_tries and (last := own_tries[-1]).seen != "ok":
        return any(_apart(action, last) - _apart(action, call) or not _apart(action, call) for action in tries)
    return not all(_apart(action, call) for action in tries) or all(action.seen == "timeout" for action in tries)


def _apart(action: Call, call: Call) -> set[object]:
    """A stub's arguments have no names, and the first is taken to say whom the call is for."""
    first = hashable(action.args.get("arg0")) != hashable(call.args.get("arg0"))
    return {*differences(action, call), *["arg0"] * first}


def holds(step: Step, option: Literal["match", "builds_on"], action: Call, other: Call) -> bool:
    try:
        return bool(getattr(step, option)(action, other))
    except Exception as error:
        if option == "match" and (action.result is None or not action.took_effect):
            return False  # A try that failed has no result for `match` to look into.
        mistake = f"{option} of Step({step.action!r}) raised {error!r}. Make it return True or False."
        raise SetupError(mistake) from error
