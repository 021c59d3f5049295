"""Put a violation and its run into words."""

from collections.abc import Sequence
from typing import Any

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.model.fault import Plan
from sagaharness.model.finding import Finding
from sagaharness.model.messages import NO_EVENT
from sagaharness.model.together import Together
from sagaharness.reports import clues, wording
from sagaharness.reports.advice.advise import advise
from sagaharness.reports.advice.pivot import undo_of_missing
from sagaharness.reports.brief import cut
from sagaharness.reports.narrator import Narrator
from sagaharness.reports.races import race_clues

LAST_PRINTED, PRINTED_WIDTH = 10, 160


def explain(
    violation: Violation, judgement: Judgement, events: Sequence[Any], plan: Plan, contrast: str = ""
) -> Finding:
    """`contrast` says how the nearest run that passed differs."""
    narrator, cause = Narrator(judgement, events), violation.cause(judgement.history)
    advice = advise(violation, judgement, narrator)
    given = tuple(event for event in events if event is not NO_EVENT)
    races = race_clues(judgement.history, violation, narrator.describe)
    printed = narrator.quote("\n".join(judgement.output)).splitlines()
    result = narrator.result() if violation.kind in ("invariant", "misreported") else ""
    was_undone = undo_of_missing(violation, judgement.history) is not None
    return Finding(
        violation.kind,
        cause.step,
        narrator.mask(wording.message(violation, narrator.describe, was_undone=was_undone)),
        given,
        plan,
        narrator.mask(cause.rule),
        narrator.quote(advice.text),
        narrator.timeline(violation),
        tuple(narrator.states()),
        shown_events=tuple(_shown(item, narrator) for item in given),
        trigger=cause.trigger,
        at=cause.at,
        clues=tuple(
            filter(None, [*clues.fates(judgement, narrator.quote), result, *map(narrator.mask, [*races, contrast])])
        ),
        output=tuple(cut(line, PRINTED_WIDTH) for line in printed[-LAST_PRINTED:]),
        change=narrator.mask(advice.change),
    )


def _shown(item: Any, narrator: Narrator) -> str:
    return f"together({', '.join(map(narrator.show, item.events))})" if type(item) is Together else narrator.show(item)
