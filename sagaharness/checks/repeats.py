"""With no `state` to show what a second undo did, judge it by what the saga knew when it sent it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from sagaharness.checks.comparison import parts
from sagaharness.checks.ledger import Ledger
from sagaharness.checks.violation import Violation
from sagaharness.model.arguments import REMARK, item_of
from sagaharness.model.call import Call
from sagaharness.model.history import Delivery
from sagaharness.model.messages import snake_case
from sagaharness.model.values import hashable

ASIDE = re.compile(rf"{REMARK.pattern}|(\w+_)?(key|ref|reference|token)")


def repeated_undos(ledger: Ledger) -> Iterator[Violation]:
    for name in ledger.graph.by_undo:
        undos = ledger.matcher.undos.get(name)
        if not undos or len(undos) < 2 or undos[0].endpoint.stateful:
            continue
        sent: dict[Hashable, list[Call]] = {}
        for undo in undos:
            aims = ledger.matcher.aims[undo]
            earlier = sent.setdefault((undo.epoch, _gist(undo, aims), tuple(aims)), [])
            done = [other for other in earlier if _known_done(other, undo) and not _news_between(other, undo, ledger)]
            if done and len(done) >= _copies_needed(undo, done[-1], ledger):
                yield Violation("not_idempotent", "undo_twice", undo, done[-1])
                break
            if undo.took_effect:
                earlier.append(undo)


def _gist(undo: Call, aims: list[Call]) -> Hashable:
    """What the undo asks for. Once its aims are known, a remark or a reference adds nothing to that."""
    return item_of(undo, without=[name for name in undo.args if aims and ASIDE.fullmatch(name)])


def _copies_needed(undo: Call, earlier: Call, ledger: Ledger) -> int:
    """Tries that nothing tells apart take an undo each, and those undos look alike."""
    aims = ledger.matcher.aims[undo]
    if not aims:
        return max((len(effect.undos) for effect in ledger.effects if undo in effect.undos), default=0)
    effects = {effect for aim in aims for effect in ledger.by_call.get(aim, ())}
    items = Counter((aim.name, item_of(aim)) for aim in aims)
    if hashable(undo.args) != hashable(earlier.args):
        return max(len(effects), len(items))
    given = set(parts(undo.args))
    handed = sum(not given.isdisjoint(set(parts(e.call.result)) - set(parts(e.call.args))) for e in effects)
    # Two equal lines of a basket are two tries of one item, and either may have been in doubt.
    baseline = ledger.baseline()
    wanted = Counter(effect.item for effect in effects) if baseline is None else baseline.items
    return max(handed, *(min(count, wanted[item]) for item, count in items.items()))


def _known_done(undo: Call, repeat: Call) -> bool:
    if undo.endpoint.is_command and undo.result is None:
        return True
    return undo.seen == "ok" and undo.seen_tick < repeat.tick


def _news_between(undo: Call, repeat: Call, ledger: Ledger) -> bool:
    """Whether the saga has since heard of the step, and so may fear that it landed after its undo."""
    actions = [step.action for step in ledger.graph.by_undo[undo.name]]
    deliveries = ledger.history.deliveries
    for position, event in enumerate(deliveries):
        if undo.tick < event.tick < repeat.tick and event.origin in ("reply", "outside"):
            if event.call and event.call.name in actions:
                return True
            is_new = event.call is None and all(event.name != other.name for other in deliveries[:position])
            if is_new and any(_is_about(event, action) for action in actions):
                return True
    return False


def _is_about(event: Delivery, action: str) -> bool:
    """For a reply sent by hand: `CardCharged` is about `ChargeCard`."""
    return snake_case(action.rpartition(".")[2])[:4] in snake_case(event.name)
