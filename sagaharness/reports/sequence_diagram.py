"""A finding's timeline as a sequence diagram. A bracket joins an action to its undo; a red bar marks what stands."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from sagaharness.model.fault_kinds import FAULTS
from sagaharness.model.finding import Entry
from sagaharness.reports.elements import tag
from sagaharness.reports.folding import Gap, Line, fold
from sagaharness.reports.shapes import CHARACTER, arrow, box, canvas, cross, label, line
from sagaharness.reports.text import clock

WIDTH = 1000
SAGA = 120
REMARKS = 270
NARROWEST_LANE = 104
TOP, ROW, FOOT = 46, 44, 30
BAR = 5
DEEPEST_BRACKET = 6
NEVER_ARRIVES = {name for name, kind in FAULTS.items() if kind.request == "lost" and kind.caller != "failure"}
REPLY_NEVER_SEEN = {name for name, kind in FAULTS.items() if kind.request == "lands" and kind.caller != "answer"}


def sequence_diagram(timeline: Sequence[Entry]) -> Element:
    return _Diagram(timeline).draw()


def _lane(entry: Entry) -> str | None:
    """A command that no fake handles goes to the bus. An event that is no reply comes from no lane."""
    return entry.participant or (None if entry.role in ("event", "restart", "pause", "cancel") else "bus")


class _Diagram:
    def __init__(self, timeline: Sequence[Entry]) -> None:
        self.timeline, self.rows = timeline, fold(timeline)
        names = list(dict.fromkeys(filter(None, map(_lane, timeline))))
        own = list(dict.fromkeys(entry.lane for entry in timeline if entry.lane)) or ["saga"]
        self.own = {name: SAGA + NARROWEST_LANE * number for number, name in enumerate(own)}
        """The lanes of the saga: one, or one for each instance or replica."""
        last = self.own[own[-1]]
        self.spacing = max(NARROWEST_LANE, (WIDTH - REMARKS - last) // (len(names) + 0.5))
        self.lanes = {name: last + self.spacing * number for number, name in enumerate(names, 1)}
        self.remarks = max(WIDTH - REMARKS, last + self.spacing * (len(names) + 0.5))
        self.width = self.remarks + REMARKS
        self.bottom = TOP + ROW * len(self.rows) + 10
        self.y = {each: TOP + ROW * index + 28 for index, row in enumerate(self.rows) for each in row.positions}

    def draw(self) -> Element:
        lines = [row for row in self.rows if isinstance(row, Line)]
        parts = [*self._bands(lines), *self._lifelines(), *self._undone(), *self._standing(), *self._times(lines)]
        parts += [tag("g.row", *self._row(row)) for row in self.rows]
        height = self.bottom + (FOOT if any(entry.standing for entry in self.timeline) else 4)
        return canvas("sequence", parts, self.width, height, "The calls of the failing run, in order")

    def _bands(self, lines: list[Line]) -> Iterator[Element]:
        for row in lines:
            if row.entry.blamed or row.entry.injected or row.entry.conflicts:
                tone = "injected" if row.entry.injected else "blamed"
                yield box(f"band.{tone}", 0, self.y[row.positions[0]] - 27, self.width, ROW - 2)

    def _lifelines(self) -> Iterator[Element]:
        for name, x in [*self.own.items(), *self.lanes.items()]:
            width = min(len(name) * CHARACTER + 26, (NARROWEST_LANE if self._is_crowded(x) else self.spacing) - 6)
            yield line("lifeline", x, 32, x, self.bottom)
            pill = box("pill", x - width / 2, 4, width, 28, 14)
            yield tag(
                "g.lane.own" if x in self.own.values() else "g.lane", pill, label("middle", name, x, 22, width - 8)
            )

    def _is_crowded(self, x: float) -> bool:
        return len(self.own) > 1 and x in self.own.values()

    def _times(self, lines: list[Line]) -> Iterator[Element]:
        last = None
        for row in lines:
            if (at := clock(row.entry.at)) != last:
                last = at
                yield label("time", at, 10, self.y[row.positions[0]] - 2, SAGA - 20)

    def _standing(self) -> Iterator[Element]:
        """One bar for each lane, from the first effect that is left there."""
        tops: dict[float, float] = {}
        for position, entry in enumerate(self.timeline):
            if entry.standing:
                tops.setdefault(self._x(entry), self.y[position])
        for x, top in tops.items():
            yield box("effect.standing", x - BAR / 2, top, BAR, self.bottom - top + 4, 0)
            pill = box("pill", x - 48, self.bottom + 2, 96, 22, 11)
            yield tag("g.left", pill, label("middle", "left standing", x, self.bottom + 17, 100))

    def _undone(self) -> Iterator[Element]:
        """A bracket from each action to its undo. Those that lie inside others are drawn narrower."""
        spans = {
            (self._x(self.timeline[action]), self.y[action], self._x(undo), self.y[position])
            for position, undo in enumerate(self.timeline)
            for action in undo.undoes
        }
        inner: dict[float, list[tuple[float, int]]] = {}
        for x, top, undo_x, end in sorted(spans, key=lambda span: (span[3], -span[1], span)):
            if top < end:
                finished = inner.setdefault(x, [])
                level = 1
                while finished and finished[-1][0] >= top:
                    level = max(level, finished.pop()[1] + 1)
                finished.append((end, level))
                side = x + 8 + 6 * min(level, DEEPEST_BRACKET)
                corner = 6 if undo_x > side else -6
                path = f"M{x:g} {top:g}H{side - 6:g}q6 0 6 6V{end - 6:g}q0 6 {corner} 6H{undo_x:g}"
                yield tag("path.effect.undone", d=path)

    def _x(self, entry: Entry) -> float:
        name = _lane(entry)
        return self.lanes[name] if name else self._home(entry)

    def _home(self, entry: Entry) -> float:
        return self.own.get(entry.lane, SAGA)

    def _row(self, row: Line | Gap) -> Iterator[Element]:
        y = self.y[row.positions[0]]
        if isinstance(row, Gap):
            yield from self._divider("gap", row.text, y - 6)
        elif row.entry.role == "restart":
            yield from self._divider("restart", row.entry.text.strip("- ").partition(", since")[0], y - 6)
        elif row.entry.role in ("pause", "cancel"):
            x = self._home(row.entry)
            yield tag("g.message.injected", tag("circle.waiting", cx=x, cy=y - 6, r=5))
            text = ", ".join(filter(None, [row.entry.text.strip("- "), row.outcome]))
            yield label("outcome.injected", text, x + 12, y - 2, self.remarks - x)
        else:
            entry, home = row.entry, self._home(row.entry)
            is_blamed = entry.blamed or entry.conflicts
            tone = "injected" if entry.injected else "blamed" if is_blamed else "undo" * (entry.role == "undo")
            yield tag(f"g.message.{tone or 'plain'}", *self._message(entry, y))
            text = (entry.brief or entry.text).removeprefix("> ").removeprefix(f"{entry.participant}.")
            room = self.remarks - home - 24
            yield box(f"plate.{tone or 'plain'}", home + 8, y - 21, min(len(text) * CHARACTER, room) + 8, 16, 3)
            yield label("call", text, home + 12, y - 9, room)
            yield from self._remark(row, y)

    def _divider(self, tone: str, text: str, y: float) -> Iterator[Element]:
        yield line(f"divider.{tone}", SAGA - 40, y, self.remarks - 16, y)
        yield label(f"middle.caption.{tone}", f" {text} ", (SAGA + self.remarks) / 2 - 28, y + 4, self.remarks)

    def _message(self, entry: Entry, y: float) -> Iterator[Element]:
        x, home = self._x(entry), self._home(entry)
        # Between two lanes, so that it cannot be read as having reached either.
        short = x - self.spacing / 2
        if entry.role == "event":
            yield arrow("reply", x, home + 1, y) if entry.participant else arrow("reply", home - 44, home - 1, y)
        elif entry.injected in NEVER_ARRIVES:
            yield from (line("shaft", home, y, short, y), cross(short, y))
        elif entry.injected == "late":
            yield from (line("shaft", home, y, short, y), tag("circle.waiting", cx=short + 4, cy=y, r=4))
        else:
            yield arrow("request", short if entry.role == "landing" else home, x - 6, y)
            dot = (
                tag("circle.landed.standing", cx=x, cy=y, r=6)
                if entry.standing
                else tag("circle.landed", cx=x, cy=y, r=4)
            )
            yield dot if entry.took_effect else cross(x, y)
            if entry.injected in REPLY_NEVER_SEEN:
                yield tag("g.reply", line("shaft", x - 6, y + 8, short, y + 8), cross(short, y + 8))

    def _remark(self, row: Line, y: float) -> Iterator[Element]:
        entry, x = row.entry, self.remarks
        tone = "injected" if entry.injected else "blamed" if entry.standing else "plain"
        outcome = row.outcome + (", and left standing" if entry.standing and not entry.injected else "")
        aside = " · ".join(
            filter(None, [entry.injected and f"injected {entry.injected}", "conflict" * entry.conflicts, entry.source])
        )
        yield label(f"outcome.{tone}", outcome, x, y - (10 if aside else 2), REMARKS * 1.05)
        if aside:
            yield label("aside", aside, x, y + 6, REMARKS * 1.15)
