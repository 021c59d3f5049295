"""What each instance was told and what it sent, in terms that do not depend on the order of the instances."""

from collections import Counter
from collections.abc import Hashable, Iterator
from operator import itemgetter

from sagaharness.judge.evidence import Summary
from sagaharness.judge.ledger import Ledger
from sagaharness.model.arguments import item_of, references
from sagaharness.model.call import Call
from sagaharness.model.history import History
from sagaharness.model.values import hashable


def key_of(instance: int, history: History) -> Hashable:
    """The same in every order."""
    return hashable(history.instances[instance].key) if history.instances else None


def summary_of(ledger: Ledger, committed: set[int]) -> Summary:
    history = ledger.history
    aside = (each.call for each in history.lasting_landings if each.states and each.call.endpoint.role != "action")
    calls = [*(effect.call for effect in ledger.effects), *aside]
    steps = {key_of(at, history): Counter(call.name for call in calls if call.instance == at) for at in committed}
    answers: dict[tuple[Hashable, str], set[Hashable]] = {}
    for call in history.calls:
        told = answers.setdefault((key_of(call.instance, history), call.name), set())
        told.update(references(call.result), [("refusal",)] if call.seen == "failed" else [])
    sent: dict[tuple[Hashable, str, str], set[Hashable]] = {}
    for call, key, name, value in _arguments(ledger):
        sent.setdefault((key, call.name, name), set()).add(value)
    return Summary(frozenset(steps), steps, history.final, answers, sent)


def _arguments(ledger: Ledger) -> Iterator[tuple[Call, Hashable, str, Hashable]]:
    """Of each step that stands: the key of its instance, and each argument that says what it is about."""
    for call in (effect.call for effect in ledger.effects if not effect.undone):
        for name, value in sorted(item_of(call)[1], key=itemgetter(0)):
            yield call, key_of(call.instance, ledger.history), name, value


def swaps(ledger: Ledger, ours: Summary, serial: Summary) -> Iterator[tuple[Call, str]]:
    """Each argument in which an instance sends what another does in the serial run, though it was told the same."""
    for call, key, name, value in _arguments(ledger):
        senders = {each for each in serial.committed if value in serial.sent.get((each, call.name, name), ())}
        is_anothers = senders and key not in senders and (key, call.name, name) in serial.sent
        if is_anothers and _was_told_the_same(key, ours, serial) and not _drawn_in(call, name, ledger):
            yield call, name


def _drawn_in(call: Call, name: str, ledger: Ledger) -> set[Hashable]:
    """Times and random values go to whichever instance asks first."""
    return set(filter(ledger.is_drawn, references(call.args[name])))


def _was_told_the_same(key: Hashable, ours: Summary, serial: Summary) -> bool:
    return all(ours.answers.get(place, set()) == told for place, told in serial.answers.items() if place[0] == key)


def has_same_calls(ours: Summary, serial: Summary) -> bool:
    """Whether the serial run's instances were told the same and sent the same, in the steps that both have."""
    is_same = all(ours.sent.get(place, values) == values for place, values in serial.sent.items())
    return is_same and all(_was_told_the_same(key, ours, serial) for key in serial.committed)


def sends_as_in(serial: Summary, ours: Summary, participant: str, ledger: Ledger) -> bool:
    """With no `state`: whether its steps hold the serial run's values, or one that their instance alone was told."""
    for call, key, name, value in _arguments(ledger):
        if call.endpoint.participant == participant and value not in serial.sent.get((key, call.name, name), ()):
            held = references(call.args[name]) - _drawn_in(call, name, ledger)
            if held and {who for (who, _), told in ours.answers.items() if held <= told} != {key}:
                return False
    return all(serial.steps[key] == steps for key, steps in ours.steps.items())
