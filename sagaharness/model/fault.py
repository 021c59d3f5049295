"""A failure to inject, addressed by name and occurrence."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.fault_kinds import FAULTS, KINDS, PAUSE, STICKY, FaultKind, Kind
from sagaharness.model.messages import name_of
from sagaharness.model.step import Named
from sagaharness.model.values import one_or_many

OUTAGE = 25
"""How many tries an outage lasts at first: more than most bounded retries make, and few enough for endless ones."""
LONG_OUTAGE = 1001
MONTH = 31 * 86_400.0
"""In tries and in seconds, more than any budget that a search must outlast."""
INSTANT = 0.001
"""In seconds, how far from a moment "just before" and "just after" are."""
LAST = math.inf
"""As `after`: hold the outcome until all else has happened."""

Moment = float | str | tuple[str, int]
"""Seconds from the call; a call's name; or a call's name and how many times it must have taken effect."""
InstanceName = str | int
After = float | timedelta | Named | tuple[Named, int] | None


class _Constructor:
    """`Fault.error`, `Fault.slow` and the rest: one signature, with the kind taken from the attribute's name."""

    def __set_name__(self, owner: type, name: FaultKind) -> None:
        self.__name__ = name

    def __call__(
        self,
        target: Named,
        *,
        occurrence: int = 1,
        times: int = 1,
        after: After = None,
        form: str | None = None,
        instance: Any = None,
        lasting: float | timedelta | None = None,
        wait: int | None = None,
    ) -> Fault:
        if not isinstance(target, str | type):
            raise SetupError(f"A fault cannot aim at {target!r}. Give a call's name, or a command or event class.")
        name = None if instance is None else instance_name(instance)
        return Fault(
            self.__name__,
            name_of(target),
            occurrence,
            times,
            _moment(after),
            form,
            name,
            seconds_in(lasting, "lasting"),
            wait,
        )


@dataclass(frozen=True, slots=True, repr=False)
class Fault:
    """Build one with the constructor named after its kind: `Fault.lost_reply("payments.charge")`."""

    kind: FaultKind
    target: str
    occurrence: int = 1
    times: int = 1
    after: Moment | None = None
    form: str | None = None
    """How the saga is to see it, where its client has several ways to fail so. None is the usual way."""
    instance: InstanceName | None = None
    """The saga instance whose calls alone it counts: its key, its event, or an id that only its event holds."""
    lasting: float | None = None
    """Seconds from its first try, during which it strikes each try even beyond `times`."""
    wait: int | None = None
    """For a `cancel`: it spares the call, and strikes in this wait after it, counting from 1."""
    drawn: bool = field(default=False, compare=False)
    """Drawn by a strategy: it need not fire, and is skipped where a search would not try it."""

    error = _Constructor()
    lost_request = _Constructor()
    lost_reply = _Constructor()
    slow = _Constructor()
    late = _Constructor()
    duplicate = _Constructor()
    crash_before = _Constructor()
    crash_after = _Constructor()
    cancel = _Constructor()
    pause = _Constructor()
    partial = _Constructor()

    def __post_init__(self) -> None:
        if self.kind not in KINDS and not self.is_pause:
            raise unknown_kind(self.kind)
        for name, count in ("occurrence", self.occurrence), ("times", self.times), ("wait", self.wait):
            if (type(count) is not int or count < 1) and (name, count) != ("wait", None):
                raise SetupError(f"A fault's {name} cannot be {count!r}. Give a whole number, counting from 1.")
        has_options = (self.times, self.after, self.form, self.lasting) != (1, None, None, None)
        if self.wait and (self.kind != "cancel" or has_options):
            raise SetupError("Only Fault.cancel takes wait=. Give it no other option but occurrence= and instance=.")
        if not (self.form is None or isinstance(self.form, str)):
            raise SetupError(f"A fault's form cannot be {self.form!r}. Give its name, as a string.")
        if self.form is not None and self.is_pause and (self.form != STICKY or self.after is not None):
            raise SetupError(f'A pause has one form, "{STICKY}", which takes no after=. Use that, or leave out form=.')

    @property
    def is_pause(self) -> bool:
        return self.kind == "pause"

    @property
    def does(self) -> Kind:
        return FAULTS.get(self.kind, PAUSE)

    def covers(self, occurrence: int) -> bool:
        return 0 <= occurrence - self.occurrence < self.times

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print the fields, `drawn` among them."""
        printer.text(repr(self))

    def __repr__(self) -> str:
        options = [_quoted(self.target)]
        if self.instance is not None:
            options.append(f"instance={_quoted(self.instance)}")
        if self.occurrence != 1:
            options.append(f"occurrence={self.occurrence}")
        if self.times != 1:
            options.append(f"times={self.times}")
        if isinstance(self.after, tuple):
            options.append(f"after=({_quoted(self.after[0])}, {self.after[1]})")
        elif isinstance(self.after, str):
            options.append(f"after={_quoted(self.after)}")
        elif self.after is not None:
            options.append('after=float("inf")' if self.after == LAST else f"after={self.after!r}".removesuffix(".0"))
        if self.wait is not None:
            options.append(f"wait={self.wait}")
        if self.lasting is not None:
            options.append(f"lasting={self.lasting!r}".removesuffix(".0"))
        if self.form is not None:
            options.append(f"form={_quoted(self.form)}")
        return f"Fault.{self.kind}({', '.join(options)})"


Plan = tuple[Fault, ...]


def kinds_in(faults: Any) -> tuple[FaultKind, ...]:
    """The kinds that a `faults=` option names. None stands for all."""
    kinds = KINDS if faults is None else tuple(getattr(kind, "__name__", kind) for kind in one_or_many(faults))
    for kind in kinds:
        if kind == "pause":
            raise SetupError("A pause is not a fault. Leave it out of faults=, and bound pauses with max_pauses=.")
        if kind not in KINDS:
            raise unknown_kind(kind)
    return kinds


def unknown_kind(kind: object) -> SetupError:
    return SetupError(f"No fault is of the kind {kind!r}. {suggestion(str(kind), KINDS)}")


def with_fault_at(plan: Plan, position: int, fault: Fault) -> Plan:
    return (*plan[:position], fault, *plan[position + 1 :])


def seconds_in(duration: float | timedelta | None, option: str) -> float | None:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < math.inf):
        raise SetupError(f"{option} cannot be {duration!r}. Give seconds or a timedelta, not below 0.")
    return None if seconds is None else float(seconds)


def faults_in(plan: Iterable[Fault]) -> Plan:
    """Without the pauses."""
    return tuple(fault for fault in plan if not fault.is_pause)


def instance_name(key: Any) -> InstanceName:
    """As a plan prints and stores it."""
    return key if type(key) in (str, int) else repr(key)


def _quoted(name: str | int) -> str:
    return json.dumps(name, ensure_ascii=False)


def _moment(after: After) -> Moment | None:
    match after:
        case None:
            return None
        case str() | type():
            return name_of(after)
        case (str() | type() as call, int(count)) if count >= 1:
            return name_of(call) if count == 1 else (name_of(call), count)
        case timedelta() if after >= timedelta(0):
            return after.total_seconds()
        case int() | float() if after >= 0:
            return float(after)
    raise SetupError(f"A fault cannot wait for {after!r}. Give after= seconds, a timedelta or a call's name.")
