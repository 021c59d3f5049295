"""Hold a run that skipped idle beats against one that plays far more of them."""

from collections.abc import Callable, Hashable
from math import ceil

from sagaharness.judge.judgement import Judgement
from sagaharness.model.finding import Question
from sagaharness.model.history import History
from sagaharness.model.values import hashable
from sagaharness.world.livelock import STEP_ROLES

Looks = dict[Hashable, list[Question]]
"""For each ending in which a close look found nothing wrong, what it asked."""


def after_close_look(hurried: Judgement, look: Callable[[], Judgement], looks: Looks) -> Judgement:
    """`look` plays the run again with a `CloseLook`. Runs that end alike share one, unless that shows a bug."""
    history = hurried.history
    if history.hurried_after is None or hurried.violations:
        return hurried
    if (ending := _ending(history)) not in looks:
        close = look()
        # A test that steps by hand may have done something that cannot be played again.
        is_same_run = _opening(close.history, history.hurried_after) == _opening(history, history.hurried_after)
        if close.violations and is_same_run:
            return close
        looks[ending] = [*close.history.questions, *_unsearched(history, close.history)] if is_same_run else []
    hurried.history = history.asking(looks[ending])
    return hurried


def _ending(history: History) -> Hashable:
    steps = [call for call in history.calls if call.endpoint.role in STEP_ROLES]
    unanswered = steps[-1].name if steps and steps[-1].endpoint.is_command and not steps[-1].seen else None
    done = frozenset(call.name for call in steps if call.took_effect)
    return done, unanswered, bool(history.escalations), bool(history.restarts), bool(history.fired)


def _opening(history: History, length: int) -> list[Hashable]:
    return [(call.name, call.occurrence, hashable(call.args)) for call in history.calls[:length]]


def _unsearched(hurried: History, close: History) -> list[Question]:
    calls = (call for call in close.calls if call.endpoint.role in ("action", "undo"))
    if (missed := next((call for call in calls if call.name not in hurried.by_name), None)) is None:
        return []
    seen = f"The saga calls {missed.name} only if its idle beats come on time."
    why = "A search skips most of them, so it tries no fault on that call."
    position = close.calls.index(missed)
    beats = max((beats for calls_made, beats in close.beats_before.items() if calls_made <= position), default=0)
    return [Question(seen, why, f"Give the harness max_beats={ceil(beats * 1.1)}.")]
