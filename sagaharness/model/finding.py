"""What a check found, as data that outlives the run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sagaharness.model.cause import Cause
from sagaharness.model.fault import Plan

FindingKind = Literal[
    "not_idempotent", "asymmetric", "stuck", "incomplete", "misreported", "unhandled", "invariant", "race"
]
Verdict = Literal["passed", "failed", "inconclusive"]
TRIED = "tried"
SAMPLED, BEATS = "sampled", "beats"
WAITS = "waits"
"""In a call's row of the coverage: a cancellation in the waits that follow it."""


@dataclass(frozen=True)
class Entry:
    """One line of a timeline. Its text has secrets masked already."""

    at: float
    """Virtual seconds since the run began."""
    role: str
    """"action", "undo", "read", "store", "escalation", "event", "landing" (of a late call), "restart", "pause" or
    "cancel" (in a wait)."""
    name: str
    text: str
    outcome: str = ""
    participant: str | None = None
    injected: str | None = None
    """The kind of the fault that struck here."""
    source: str | None = None
    """The saga's line, as `checkout.py:31`."""
    undoes: tuple[int, ...] = ()
    """For an undo, the positions in the timeline of the actions that it took back."""
    standing: bool = False
    """An effect that should have been undone and was not."""
    took_effect: bool = False
    blamed: bool = False
    """The call that the finding is about."""
    brief: str = ""
    """If the text is long, the same with only the fields that matter."""
    lane: str = ""
    """The instance or replica that it belongs to, if the run has several."""
    conflicts: bool = False
    """One of the two calls of a race."""


@dataclass(frozen=True)
class StateChange:
    participant: str
    before: str
    after: str


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, and the smallest plan that shows it."""

    kind: FindingKind
    step: str | None
    message: str
    events: tuple[Any, ...] = ()
    plan: Plan = ()
    cause: str = ""
    """A short, stable name for the rule that was broken."""
    advice: str = ""
    timeline: tuple[Entry, ...] = field(default=(), repr=False)
    states: tuple[StateChange, ...] = field(default=(), repr=False)
    path: tuple[str, ...] = ()
    """For a finding on a machine's graph, the shortest path that leads to it."""
    shown_events: tuple[str, ...] = field(default=(), repr=False)
    """The events as Python, with secrets masked."""
    drawn: bool = field(default=False, repr=False, compare=False)
    """Whether `fuzz` found it, so that its events may have been drawn."""
    trigger: str = ""
    at: str | None = None
    """What the last fault of the plan was to the saga, such as "refusal", and the call or event that it struck."""
    clues: tuple[str, ...] = field(default=(), repr=False)
    """What became of each exception, and how the nearest run that passed differs."""
    output: tuple[str, ...] = field(default=(), repr=False)
    """The last lines that its run printed or logged."""
    change: str = field(default="", repr=False)
    """Findings that agree in this would probably be fixed by one edit."""

    @property
    def has_trigger(self) -> bool:
        """Whether a fault or a race led to it."""
        return bool(self.at) or self.trigger == "race"

    @property
    def identity(self) -> Cause:
        return Cause(self.kind, self.step, self.cause, self.trigger or "no fault", self.at)


@dataclass(frozen=True)
class Question:
    """Something that the harness saw and cannot judge from what it was told."""

    seen: str
    why: str
    """Why that leaves the verdict open."""
    fix: str
    """The line to add."""
    step: str | None = None
    plan: Plan = field(default=(), compare=False)
    """Under which it was seen."""
    timeline: tuple[Entry, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        under = f" That was under {', '.join(map(repr, self.plan))}." if self.plan else ""
        return f"{self.seen}{under} {self.why} {self.fix}"


@dataclass(repr=False)
class Result:
    """The data of a `Report`."""

    findings: list[Finding] = field(default_factory=list)
    runs: int = 0
    coverage: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each call and each kind of fault: "tried", or why not. What was "sampled" has an entry too."""
    doubts: list[str] = field(default_factory=list)
    """Why the search itself cannot be trusted."""
    notes: list[str] = field(default_factory=list)
    """What could not be verified, and what no run reached."""
    questions: list[Question] = field(default_factory=list, kw_only=True)
    saga: str = field(default="", kw_only=True)
    """The name of its class or function."""
    preface: str = field(default="", kw_only=True)
    """What to know before reading any finding."""
    accepted: list[Finding] = field(default_factory=list, kw_only=True)
    """Findings that the file given as `accepted=` lists. They do not count against the verdict."""
    no_longer_found: list[Cause] = field(default_factory=list, kw_only=True)
    """The entries of that file that this search did not meet."""
    is_cut_short: bool = field(default=False, kw_only=True)
    """Whether the search stopped before it had tried all that it was asked to."""
    bounds: list[str] = field(default_factory=list, kw_only=True)
    """The limits of the search, and the failures that it takes never to happen."""

    @property
    def verdict(self) -> Verdict:
        if self.doubts or (self.questions and not self.findings):
            return "inconclusive"
        return "failed" if self.findings else "passed"

    @property
    def sampled(self) -> list[str]:
        """What the search tried only some of: any of "beats", "pairs", "pauses", "timings" and "waits"."""
        return sorted({what for row in self.coverage.values() for what, reason in row.items() if reason == SAMPLED})

    def __bool__(self) -> bool:
        return self.verdict == "passed"

    @property
    def reason(self) -> str:
        return " ".join([*self.doubts, *map(str, self.questions)]) if self.verdict == "inconclusive" else ""
