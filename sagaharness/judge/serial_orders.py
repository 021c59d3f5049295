"""The ways to give the same events to the saga one instance after another."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import chain, groupby, permutations, product

from sagaharness.model.history import History

Turns = tuple[tuple[int, ...], ...]
"""Positions in the history's script. Each turn begins when the saga has finished with the one before."""
ByPosition = frozenset[tuple[int, int]]


def serial_orders(history: History) -> "SerialOrders":
    sent = {each.position: each for each in history.deliveries if each.position is not None}.items()
    is_one = len(history.instances) < 2
    return _shared(
        tuple([isinstance(item, timedelta) for item in history.script]),
        frozenset([(at, each.instance or 0) for at, each in sent if is_one or each.instance is not None]),
        frozenset([(at, each.group) for at, each in sent if each.group]),
    )


def is_serial(history: History) -> bool:
    """Whether the run is itself one instance after another, on one replica."""
    return not (history.instances_overlap or serial_orders(history).has_rival_events or history.is_spread)


class SerialOrders:
    def __init__(self, is_wait: Sequence[bool], owners: ByPosition, groups: ByPosition) -> None:
        self.is_wait, self.owners, self.groups = is_wait, dict(owners), dict(groups)
        self._by_stretch: dict[frozenset[int], list[list[Turns]]] = {}

    @property
    def has_rival_events(self) -> bool:
        """Whether two events of one instance were in flight at once."""
        rivals = [(group, self.owners.get(at)) for at, group in self.groups.items()]
        return len(set(rivals)) < len(rivals)

    def of(self, instances: Collection[int]) -> Iterator[Turns]:
        """Without the events of other instances. What ended before something else began stays before it."""
        if (key := frozenset(instances)) not in self._by_stretch:
            kept = [at for at in range(len(self.is_wait)) if at not in self.owners or self.owners[at] in instances]
            self._by_stretch[key] = [list(self._orders(stretch)) for stretch in self._stretches(kept)]
        return map(tuple, map(chain.from_iterable, product(*self._by_stretch[key])))

    def _stretches(self, positions: Sequence[int]) -> Iterator[list[int]]:
        """Cut wherever no instance and no `together` goes on."""
        stretch: list[int] = []
        end = 0
        for at in positions:
            stretch.append(at)
            for marks in self.owners, self.groups:
                end = max([end, *(other for other in positions if at in marks and marks.get(other) == marks[at])])
            if at >= end:
                yield stretch
                stretch = []

    def _orders(self, stretch: list[int]) -> Iterator[Turns]:
        instances = dict.fromkeys(self.owners[at] for at in stretch if at in self.owners)
        waits = [at for at in stretch if self.is_wait[at]]
        aside = tuple((at,) for at in stretch if at not in self.owners and at not in waits)
        if len(instances) > 1:
            own = [[at for at in stretch if self.owners.get(at) == instance] for instance in instances]
            timed = [sorted([*events, *(at for at in waits if events[0] < at < events[-1])]) for events in own]
            for order in permutations(timed):
                for parts in product(*(list(self._event_by_event(events)) for events in order)):
                    yield (*chain.from_iterable(parts), *aside)
        if len(instances) < 2 or waits or aside:  # Time, and events that are nobody's, may have to stay in place.
            yield from self._event_by_event(stretch)

    def _event_by_event(self, positions: list[int]) -> Iterator[Turns]:
        """In their own order, but for those that came together."""
        items = [tuple(item) for _, item in groupby(positions, lambda at: self.groups.get(at, ~at))]
        for order in product(*map(permutations, items)):
            turns: list[list[int]] = [[]]
            for first, *rivals in order:
                turns[-1].append(first)
                turns += ([at] for at in rivals)
            yield tuple(map(tuple, turns))


_shared = lru_cache(maxsize=16)(SerialOrders)  # Nearly all runs of a search have the same.
