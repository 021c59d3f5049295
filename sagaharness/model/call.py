"""One call from the saga to a participant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sagaharness.model.fault import Fault
from sagaharness.model.fault_kinds import FaultKind
from sagaharness.model.step import Step
from sagaharness.model.values import comparable, hashable, only_atoms

Role = Literal["action", "undo", "read", "store", "escalation"]
Seen = Literal["ok", "failed", "timeout"]
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(eq=False, kw_only=True)
class Endpoint:
    """What all calls of one name have in common."""

    name: str
    participant: str | None
    role: Role
    step: Step | None = None
    """The step whose action or undo this is; for a shared undo, the first."""
    is_command: bool = False
    stateful: bool = False
    is_stub: bool = False
    fails_with: Any = None
    unavailable_with: Any = None
    replies: bool = True
    """False for a command that is only recorded."""
    returns_nothing: bool = False
    """Whether a command's handler is known to give no reply."""
    can_lose_reply: bool = False
    """For the store: whether this call can take effect and still report failure, as on a database server."""
    hides_answer: bool = False
    """Whether the saga reads more than the call's `result`, as it does the rows behind a cursor."""

    def forms(self, kind: FaultKind, call: Call) -> Sequence[str | None]:
        """The ways in which a fault of this kind can reach the saga. A search tries each; None is the usual one."""
        return (None,)

    def rare_forms(self, kind: FaultKind, call: Call) -> Sequence[str]:
        """Further ways, which only an exhaustive search tries."""
        return ()

    @property
    def ignored(self) -> tuple[str, ...]:
        return (self.step and self.step.ignore) or ()

    @property
    def never_refused(self) -> bool:
        return type(self.fails_with) is list and not self.fails_with

    @property
    def takes_any_name(self) -> bool:
        """Whether the graph's names for this participant could not be checked before the run."""
        return self.is_stub


class Call:
    """A call or a command: what was sent, what it did at the participant, and what the saga saw of that.

    Ticks order everything that happens in a run; tick 0 means never.
    """

    __slots__ = (
        "args", "awaitable", "cancellable", "command", "concurrent", "contested", "endpoint", "error", "expired",
        "fault", "handle", "instance", "item", "key", "landed", "live_args", "micros", "name", "occurrence",
        "on_send", "origin", "process", "repeat", "replica", "reply", "result", "returned", "seen", "seen_tick",
        "source", "stack", "start", "tick", "took_effect", "waiter", "work", "wrote",
    )  # fmt: skip

    def __init__(self, endpoint: Endpoint, args: dict[str, Any], work: Any = None) -> None:
        """`work` is what the participant does when the call lands: a function, its args and kwargs. A stub has none."""
        self.endpoint = endpoint
        self.name = endpoint.name
        # `args` becomes a copy if anything in it is mutable.
        self.args = self.live_args = args
        self.work = work
        self.result: Any = None
        # In a traced run, a copy of the result as it came, since the saga may go on to change it.
        self.returned: Any = None
        self.error: BaseException | None = None
        self.command: Any = None
        self.key: Any = None
        # What `item_of` found, since the search and the judge each ask many times.
        self.item: tuple[str, Any] | None = None
        self.fault: Fault | None = None
        self.landed = self.seen_tick = 0
        self.took_effect = False
        self.seen: Seen | None = None
        # Whether it repeats an idempotent call that took effect or still may.
        self.repeat = False
        # Whether anything, and whether another call, could have come before its answer.
        self.contested = self.concurrent = False
        # The object, returned by an earlier call, whose method this is.
        self.handle: Any = None
        self.source: str | None = None
        # In a traced run, when the event arrived whose `start` made it; and in a race, whether it changed its fake.
        self.start = 0
        self.wrote: bool | None = None
        # The user's lines that led to it, if a search asked for them.
        self.stack = ""
        self.reply: tuple[Seen, Any, bool] | None = None
        self.waiter: Any = None
        # What starts the client's timeout, and whether that has run out.
        self.on_send: Any = None
        self.expired = False
        # Whether a method that looked sync returned a coroutine.
        self.awaitable = False
        # The instance of the saga that made it, as a position in the history's list.
        self.instance = 0
        # The host that sent it, as a position in the cluster; and whether that host's caller could cancel it.
        self.replica, self.cancellable = 0, False
        # Filled in as it is sent.
        self.tick: int
        self.micros: int
        self.origin: datetime
        self.process: int
        self.occurrence: int

    @property
    def step(self) -> Step:
        """For an action or an undo."""
        assert self.endpoint.step is not None
        return self.endpoint.step

    @property
    def at(self) -> datetime:
        return moment(self.origin, self.micros)

    @property
    def in_flight(self) -> bool:
        """Whether it has yet to reach the participant, and will."""
        return not self.landed and not (self.fault and self.fault.does.request == "lost")

    @property
    def is_partial(self) -> bool:
        return self.fault is not None and self.fault.does.request == "partly"

    def has_arguments_of(self, other: Call) -> bool:
        if only_atoms(map(type, self.args.values())) and only_atoms(map(type, other.args.values())):
            return self.args == other.args
        # The first test is much the quicker, and the second also takes a NaN for itself.
        return comparable(self.args) == comparable(other.args) or hashable(self.args) == hashable(other.args)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.args.items())})"


def moment(origin: datetime, micros: int) -> datetime:
    """The time so long after `origin`, in the same zone, across any change to or from summer time."""
    later = origin.astimezone(UTC) + timedelta(microseconds=micros)
    return later.astimezone(origin.tzinfo).replace(tzinfo=origin.tzinfo)


def unix_micros(at: datetime) -> int:
    """A naive time is local."""
    return (at.astimezone(UTC) - UNIX_EPOCH) // timedelta(microseconds=1)
