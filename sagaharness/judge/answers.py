"""With no `state`, only its answer shows that a step did what it does with no fault."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from sagaharness.judge.effect import Effect
from sagaharness.judge.ledger import Ledger
from sagaharness.judge.violation import Unknown
from sagaharness.model.call import Call
from sagaharness.model.changes import leaves
from sagaharness.model.history import History
from sagaharness.model.messages import name_of
from sagaharness.model.values import comparable


def other_answers(effects: list[Effect], usual: Sequence[Call], ledger: Ledger, base: History) -> Iterator[Unknown]:
    """With no `state`, an answer that the run with no fault never gets may be a refusal."""
    for call, twin in zip((each.call for each in effects), usual, strict=True):
        if call.endpoint.stateful or call.endpoint.is_stub or call.result is twin.result:
            continue
        new = _told([call]) - _told(usual) - set(leaves(comparable(call.args), None))
        # After other calls, or another instance's, the fake may hand out other ids.
        if call.micros == twin.micros or _steps_at(call, ledger.history, ledger) != _steps_at(call, base, ledger):
            new = {each for each in new if each is None or isinstance(each, bool | tuple)}
        if ledger.evidence.steady(new, partial(_answers_to, call.name)):
            yield Unknown("other_answer", call)


def _steps_at(call: Call, history: History, ledger: Ledger) -> list[Hashable]:
    calls = (each.call for each in history.landings if each.call.endpoint.participant == call.endpoint.participant)
    return [ledger.item(each) for each in calls if each.endpoint.step]


def _answers_to(name: str, history: History) -> set[Hashable]:
    return _told(history.by_name.get(name, ()))


def _told(calls: Sequence[Call]) -> set[Hashable]:
    """The values in their answers and, each in a tuple, what kind of answer they got."""
    kinds = {(name_of(call.result) if call.endpoint.is_command else type(call.result),) for call in calls}
    return {*kinds, *leaves(comparable([call.result for call in calls]), None)}
