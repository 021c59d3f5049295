"""An action or an undo that takes effect more often than the saga means it to."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from sagaharness.judge.completeness import Residues
from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.outcome import Outcome
from sagaharness.judge.violation import Unknown, Violation
from sagaharness.model.arguments import contents, reference, references, request_of
from sagaharness.model.call import Call
from sagaharness.model.changes import change_between
from sagaharness.model.values import hashable


def repeated_actions(ledger: Ledger, residues: Residues) -> Iterator[Violation | Unknown]:
    for effects in ledger.by_action.values():
        if len(effects) < 2:
            continue
        by_item: dict[Hashable, list[Effect]] = defaultdict(list)
        for position, effect in enumerate(effects):
            twins = by_item[item := ledger.item(effect.call)]
            if standing := _standing(twins, effect.tick) if ledger.aims else twins:
                meant = _is_meant(effect, item, standing, ledger)
                if isinstance(meant, Unknown):
                    yield meant
                elif not meant and _did_harm(effect, standing[-1], ledger, residues):
                    effect.is_repeat = True
                    yield Violation("not_idempotent", "action_twice", effect.call, standing[-1].call)
            elif position and _may_be_a_retry(effect, effects[position - 1], ledger):
                yield Unknown("retry_or_another", effect.call, effects[position - 1].call)
            twins.append(effect)


def _standing(effects: list[Effect], tick: int) -> list[Effect]:
    return [each for each in effects if not 0 < each.undone < tick]


def _has_request_of(call: Call, effects: list[Effect]) -> bool:
    return any(request_of(each.call) == request_of(call) for each in effects)


def _is_meant(effect: Effect, item: Hashable, standing: list[Effect], ledger: Ledger) -> bool | Unknown:
    """Whether the saga means one more effect for this item to stand beside these."""
    call, last = effect.call, standing[-1]
    has_key = call.key is not None or effect.step.idempotent
    if last.call is call or (has_key and _has_request_of(call, standing)):
        return False
    if ledger.baseline and (usual := ledger.baseline.items.get((call.instance, item))):
        return len(standing) < usual or (effect.step.varies and not last.invites_retry(call))
    if last.invites_retry(call):
        has_own_key = call.key is not None and not ledger.is_drawn(call.key)
        return has_own_key and ledger.baseline is None and not last.was_in_doubt_at(call.tick)
    return not _has_request_of(call, standing) or effect.step.varies or _asked_for(call, len(standing) + 1, ledger)


def _asked_for(call: Call, count: int, ledger: Ledger) -> bool | Unknown:
    """Whether an event or a read lists so many equal things for this call, as a basket with equal lines does."""
    given, may_be = ledger.matcher.given[call], False
    answers = [each.result for each in ledger.history.calls if each.endpoint.step is None and each.tick < call.tick]
    for value in (held for told in (*ledger.history.events, *answers) for held in contents(told)):
        if isinstance(value, list | tuple) and value:
            equal = Counter(hashable(line) for line in value if not given.isdisjoint(references(line)))
            if max(equal.values(), default=0) >= count:
                return True
            may_be |= len(value) >= count
        elif type(value) is int and str(value) not in given:
            may_be |= value == sum(request_of(each) == request_of(call) for each in ledger.history.tries(call.name))
    return may_be and Unknown("equal_calls", call)


def _did_harm(effect: Effect, first: Effect, ledger: Ledger, residues: Residues) -> bool:
    """A second try does none if the first has an undo of its own, or the `state` ends as if there had been one."""
    participant, history = effect.call.endpoint.participant, ledger.history
    if first.undos[:1] != effect.undos[:1]:
        return participant in residues and bool(first.undone)
    if not first.states or participant in residues:
        return True
    initial, final = history.initial[participant or ""], history.final[participant or ""]
    return not first.undone and not change_between(initial, final, initial).keys().isdisjoint(first.remaining)


def _may_be_a_retry(effect: Effect, last: Effect, ledger: Ledger) -> bool:
    """A best-effort step may stand any number of times, so nothing else would notice one that is sent again."""
    call = effect.call
    if effect.step.kind != "best_effort" or effect.step.varies or ledger.is_usual(call):
        return False
    between = (each for each in ledger.history.calls if last.call.tick < each.tick < call.tick and each.endpoint.step)
    is_next = all(each.name == call.name for each in between)
    return is_next and ledger.is_usual(last.call) and last.was_in_doubt_at(call.tick)


def late_copies(ledger: Ledger, outcomes: Sequence[Outcome]) -> Iterator[Unknown]:
    """With no key and no `state`, nothing tells whether a repeat that lands after the undo does the work again."""
    for effect in ledger.effects:
        last = effect.landings[-1]
        if last.tick > effect.undone > 0 and not (effect.states or effect.step.key):
            is_undone_again = any(undo.took_effect and undo.landed > last.tick for undo in effect.undos)
            if not (is_undone_again or outcomes[last.call.instance].excused):
                yield Unknown("late_copy", last.call)


def spent_keys(ledger: Ledger, outcomes: Sequence[Outcome]) -> Iterator[Unknown]:
    """With no `state`, nothing tells whether a step that is sent under the key of an undone try is done again."""
    for effects in (each for outcome in outcomes if outcome.committed for each in outcome.wanted.values()):
        for call in (each.call for each in effects if each.call.key is not None and not each.states):
            undone = (each.call for each in ledger.by_action[call.instance, call.name] if each.undone)
            if any(request_of(each) == request_of(call) for each in undone):
                yield Unknown("spent_key", call)


def swallowed(ledger: Ledger) -> Iterator[Violation | Unknown]:
    """An action has the key of another request that the saga means too, so its service may do nothing."""
    first_with_key: dict[Hashable, Effect] = {}
    for effect in (effect for effect in ledger.effects if effect.call.key is not None and not effect.undone):
        call = effect.call
        first = first_with_key.setdefault((call.endpoint.participant, hashable(call.key)), effect)
        if effect.states or ledger.item(first.call) == ledger.item(call):
            continue
        if not (ledger.is_usual(call) and ledger.is_usual(first.call)):
            continue  # A second try, perhaps with another remark.
        # Steps may each be keyed by an id from the event, as an authorisation and its capture are.
        if first.states and (first.step is effect.step or reference(call.key) not in references(ledger.history.events)):
            yield Violation("incomplete", "key_reused", call, first.call)
        elif first.step is effect.step:
            yield Unknown("one_key_for_two", call, first.call)


def repeated_undos(ledger: Ledger) -> Iterator[Violation | Unknown]:
    """With no `state` to show what a second undo did, it is judged by what the saga knew when it sent it."""
    sent: dict[Hashable, list[Call]] = {}
    for undo, aim in ledger.aims.items():
        if ledger.state_decides(undo) or (len(ledger.history.by_name[undo.name]) < 2 and not undo.fault):
            continue
        tries = tuple(aim.tries) if aim.fits else ()
        earlier = sent.setdefault((undo.name, tries or ledger.item(undo)), [])
        done = [other for other in earlier if _known_done(other, undo)]
        if done and len(done) >= _copies_needed(undo, done[-1], tries, ledger):
            yield from _sent_again(undo, done[-1], ledger)
        if undo.took_effect:
            earlier.append(undo)
        if undo in ledger.history.altered and len(earlier) > _copies_needed(undo, earlier[0], tries, ledger):
            yield Unknown("changed_again", undo, paths=[(name,) for name in ledger.history.altered[undo]])


def _sent_again(undo: Call, first: Call, ledger: Ledger) -> Iterator[Violation | Unknown]:
    history = ledger.history
    actions = [step.action for step in ledger.graph.by_undo[undo.name]]
    news = [event for event in history.deliveries if first.tick < event.tick < undo.tick]
    if any(event.origin in ("reply", "outside") and event.call and event.call.name in actions for event in news):
        return  # It has heard of the step since, and may fear that it landed after its undo.
    if unknown := [each for each in news if each.origin == "outside" and not (each.call or history.is_repeat(each))]:
        yield Unknown("news_of_a_step", undo, paths=[(unknown[-1].name,)])
    elif ledger.item(first) == ledger.item(undo):
        yield Violation("not_idempotent", "undo_twice", undo, first)
    elif not undo.step.match:
        yield Unknown("undo_in_parts", undo, first)


def _copies_needed(undo: Call, earlier: Call, tries: Sequence[Call], ledger: Ledger) -> int:
    """Tries that nothing tells apart take an undo each, and those undos look alike."""
    if not tries:
        return max((len(effect.undos) for effect in ledger.effects if undo in effect.undos), default=1)
    effects, items = ledger.effects_of(tries), Counter((call.instance, ledger.item(call)) for call in tries)
    if ledger.item(undo) != ledger.item(earlier):
        return max(len(effects), len(items))
    handed = sum(not ledger.matcher.given[undo].isdisjoint(ledger.matcher.handed[each.call]) for each in effects)
    # Two equal lines of a basket are two tries of one item, and either may have been in doubt.
    own = Counter((each.call.instance, ledger.item(each.call)) for each in effects)
    usual = ledger.baseline.items if ledger.baseline else own
    return max(1, handed, *(min(count, usual[item]) for item, count in items.items()))


def _known_done(undo: Call, repeat: Call) -> bool:
    needs_no_answer = undo.endpoint.is_command and undo.result is None
    return undo.process == repeat.process and (needs_no_answer or (undo.seen == "ok" and undo.seen_tick < repeat.tick))
