"""Which instance of the saga each event and each call belongs to."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

from sagaharness.model.arguments import reference, references
from sagaharness.model.call import Call
from sagaharness.model.copies import copied
from sagaharness.model.history import History
from sagaharness.model.instance import Instance, name_at
from sagaharness.model.values import hashable

CURRENT: ContextVar[int | None] = ContextVar("instance", default=None)
"""Tasks inherit it, so that work which outlives `start` stays its instance's."""
START: ContextVar[int] = ContextVar("start", default=0)
"""The tick at which the event arrived whose `start` is running. It tells apart two equal events."""
LAST_NAMED: ContextVar[int | None] = ContextVar("last_named", default=None)
Correlate = Callable[[Any], Any]
"""Gives None for an event that is about no instance in particular."""


class Instances:
    def __init__(self, history: History, correlate: Correlate | None) -> None:
        self.history, self.correlate, self.all, self.latest = history, correlate, history.instances, 0
        self._positions: dict[Hashable, int] = {}
        """By their keys. It is filled late, since a run with one event never looks."""

    @property
    def current(self) -> int:
        """The one that the running code works for."""
        return next(each for each in (CURRENT.get(), LAST_NAMED.get(), self.latest) if each is not None)

    @property
    def entered(self) -> int | None:
        """The one that caused the running code to run, if any did."""
        return CURRENT.get()

    def add(self, event: Any) -> int:
        """The position of the instance that the event starts. Equal events are one instance."""
        key = self.correlate(event) if self.correlate else None
        if (position := self._find(event if key is None else key) if self.all else None) is None:
            position, event = len(self.all), copied(event, read_only=True)
            self.all.append(Instance(event, event if key is None else key))
        return position

    def begin(self, event: Any) -> Instance:
        """From now on, this fiber works for the instance that the event starts."""
        self.enter(self.add(event))
        return self.all[self.latest]

    def enter(self, instance: int | None) -> None:
        """From now on, this fiber works for that instance; with None, for whichever each call names."""
        if self.all:
            CURRENT.set(instance)
            self.latest = self.latest if instance is None else instance

    def of(self, event: Any, cause: int | None, *, may_be_new: bool) -> int | None:
        """The instance that an event is about, given the one whose command or timer it came from."""
        if self.correlate and (key := self.correlate(event)) is not None:
            if (position := self.add(event) if may_be_new else self._find(key)) is not None:
                return position
        elif cause is None and not self.correlate and len(self.all) > 1:
            return self._named_by(references(event))
        return cause

    def _find(self, key: Any) -> int | None:
        positions = self._positions
        for position in range(len(positions), len(self.all)):
            positions[hashable(self.all[position].key)] = position
        return positions.get(hashable(key))

    def behind(self, call: Call) -> int:
        """The instance that caused the call or, for a recovery's or a relay's, the one that it names."""
        if (cause := CURRENT.get()) is not None:
            return cause if call.endpoint.role in ("read", "store") else self._relayed_for(call, cause)
        if (named := self._named_by(references(call.args))) is not None:
            LAST_NAMED.set(named)
        return self.current

    def _named_by(self, values: set[Hashable]) -> int | None:
        """Its key comes first, then the rest of its event, and then the ids that its steps were handed."""
        for held_by in self._name, self._event, self._handed:
            shared = [len(values & held_by(position)) for position in range(len(self.all))]
            if shared.count(max(shared)) == 1:
                return shared.index(max(shared))
        return None

    def _name(self, position: int) -> set[Hashable]:
        return {reference(name_at(position, self.all))}

    def _event(self, position: int) -> set[Hashable]:
        return references(self.all[position].event)

    def _handed(self, position: int) -> set[Hashable]:
        steps = [call for call in self.history.calls if call.instance == position and call.endpoint.step]
        return references([(call.args, call.result) for call in steps])

    def _relayed_for(self, call: Call, cause: int) -> int:
        """Work that one instance found in a shared table, such as an outbox, is still the other's that it names."""
        name = name_at(cause, self.all)
        for value in call.args.values():
            if type(value) is type(name) and value == name:
                return cause  # The common case, decided without a look inside any value.
        reads = [each for each in self.history.calls if each.endpoint.step is None]
        if not reads or (values := references(call.args)) & self._name(cause):
            return cause
        read = values & references([each.result for each in reads])
        if any(each.endpoint.hides_answer for each in reads):
            read |= values - self._event(cause)
        return next((other for other in range(len(self.all)) if read & self._name(other)), cause)
