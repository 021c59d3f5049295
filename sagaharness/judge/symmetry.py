"""Undos go in reverse order, and never past the pivot."""

from collections.abc import Iterator
from itertools import product

from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Violation
from sagaharness.model.arguments import differences
from sagaharness.model.undoing import holds


def out_of_order(outcome: Outcome) -> Iterator[Violation]:
    undone, ledger = [effect for effect in outcome.effects if effect.undos], outcome.ledger
    if (sent := [effect.undos[0].tick for effect in undone]) == sorted(sent, reverse=True):
        return
    for base, dependent in product(undone, undone):
        # Only the undo that worked counts: one that was refused, and changed nothing, is not out of order.
        first, second = base.undo, dependent.undos[0]
        is_early = first and first.tick < second.tick and _seen_to_succeed(dependent, first.tick, ledger)
        if is_early and base.call.tick < dependent.call.tick and _rests_on(dependent, base, ledger):
            yield Violation("asymmetric", "out_of_order", first, second, step=base.step.action)
            return


def _rests_on(dependent: Effect, base: Effect, ledger: Ledger) -> bool:
    if dependent.step.builds_on and holds(dependent.step, "builds_on", dependent.call, base.call):
        return True
    if base.step.action not in ledger.graph.prerequisites[dependent.step.action]:
        return False
    bases = ledger.by_action[base.call.instance, base.step.action]
    distance = {each: len(differences(each.call, dependent.call, ledger.is_drawn)) for each in bases}
    if distance[base] > min(distance.values()):
        return False  # Each item has a chain of its own.
    # A try in doubt may be cleared away at any time if the saga went on without it.
    went_on = base.step.optional or any(0 < other.confirmed < dependent.call.tick for other in bases)
    return bool(base.confirmed) or not went_on


def _seen_to_succeed(effect: Effect, before: int, ledger: Ledger) -> bool:
    if effect.call.endpoint.replies:
        return 0 < effect.confirmed < before
    # A command that is only recorded has no known reply. The saga saw it succeed if it went on to another step,
    # or if the test sent it an event besides the one that began the rollback.
    history, sent = ledger.history, effect.call.tick
    events = [event for event in history.deliveries if sent < event.tick < before and event.origin != "copy"]
    actions = (call for call in history.calls if call.endpoint.role == "action")
    went_on = any(events and events[0].tick < call.tick < before for call in actions)
    return went_on or any(event.origin == "outside" for event in events[:-1])


def after_pivot(outcome: Outcome, pivot: Effect) -> Iterator[Violation]:
    for effect in (effect for effect in outcome.effects if effect.undos and effect.undos[0].tick > pivot.tick):
        # Clearing away a stray effect, of a branch not taken or of a surplus try, does not turn the saga back.
        is_stray = effect.step.optional and not 0 < effect.confirmed < pivot.call.tick
        if not (is_stray or outcome.is_done(effect.step)):
            yield Violation("asymmetric", "after_pivot", effect.undos[0], pivot.call, step=effect.step.action)


def by_another_instance(ledger: Ledger) -> Iterator[Violation]:
    """Nothing failed for an instance, and the rollback of another took back its effect."""
    troubled = {call.instance for call in ledger.history.calls if call.fault or call.seen == "failed"}
    troubled.update(point.call.instance for point in ledger.history.cancelled_waits)
    for effect in ledger.effects:
        if effect.undo and effect.undo.instance in troubled and effect.call.instance not in troubled:
            yield Violation("asymmetric", "other_instance", effect.undo, effect.call)
