"""Tell the user, once and early, that a search will be long."""

from collections.abc import Callable

from sagaharness.reports.wording import counted

SETTLED = 10.0
"""The seconds for which a level must have run before its pace says anything."""
LONG = 60.0


class Estimate:
    def __init__(
        self, announce: Callable[[str], None], remedies: list[str], seconds_allowed: float, clock: Callable[[], float]
    ) -> None:
        self.announce, self.remedies, self.clock = announce, remedies, clock
        self._is_due = seconds_allowed > LONG
        self._began = clock()

    def begin_level(self) -> None:
        self._began = self.clock()

    def review(self, depth: int, done: float, *, is_last: bool) -> None:
        """`done` is the part of this level's work that is behind."""
        elapsed = self.clock() - self._began
        if not (self._is_due and done and elapsed >= SETTLED) or (left := elapsed * (1 - done) / done) < LONG:
            return
        self._is_due = False
        minutes = round(left / 60)
        wait = counted(minutes, "more minute") if minutes < 120 else counted(round(minutes / 60), "more hour")
        self.announce(
            f"sagaharness: the plans of {counted(depth, 'fault')} will take about {wait}"
            f"{'' if is_last else ', and longer plans follow'}. To shorten the search: {'; '.join(self.remedies)}."
        )
