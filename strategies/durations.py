"""The durations that are worth trying, given the saga's timeouts."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from sagaharness.model.fault import INSTANT

EVERYDAY = (1.0, 5.0, 20.0, 45.0, 90.0, 400.0, 1200.0, 4000.0, 90_000.0)
"""From a second to a day, for deadlines that a saga keeps by reading the clock, which no timer gives away."""


def durations_around(timeouts: Iterable[float]) -> tuple[float, ...]:
    """At each timeout, an instant to either side, halfway to the next, and well past the last. Shortest first."""
    return _around(tuple(sorted(set(map(float, timeouts)))))


@lru_cache(maxsize=256)
def _around(timeouts: tuple[float, ...]) -> tuple[float, ...]:
    if not timeouts:
        return EVERYDAY
    near = (timeout + offset for timeout in timeouts for offset in (-INSTANT, 0, INSTANT))
    between = ((earlier + later) / 2 for earlier, later in pairwise((0, *timeouts)))
    return tuple(sorted({round(max(seconds, 0.0), 6) for seconds in (*near, *between, 2 * timeouts[-1])}))
