"""Decide which fault strikes a call or an event, and hold an outcome until its moment."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from sagaharness.intercept.assumptions import assumed
from sagaharness.kernel.process import Process
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.source import users_stack
from sagaharness.kernel.timers import SECOND, Job, micros
from sagaharness.model.call import Call
from sagaharness.model.eligibility import why_not
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.fault import LAST, OUTAGE, Fault
from sagaharness.model.fault_kinds import Need
from sagaharness.model.history import Delivery, History, Wait
from sagaharness.model.instance import is_named

LONGEST_OUTAGE = 30 * 365 * 86_400 * SECOND
"""So that a backoff which doubles without limit comes through while there are still dates to write."""
MOST_HURRIED_TRIES = 200

Work = tuple[Job, tuple[Any, ...]]


@dataclass(slots=True, eq=False)
class Hold:
    fault: Fault
    call: Call | None
    work: Work
    awaits: tuple[str, int] | None = None
    wait: Wait | None = None


class Injector:
    def __init__(self, scheduler: Scheduler, history: History, outside: Process) -> None:
        self.scheduler, self.history, self.outside = scheduler, history, outside
        self.released: deque[Work] = deque()
        """Done as soon as the saga waits."""
        self.faults: list[Fault] = []
        self.armed: dict[str, list[Fault]] = {}
        self.pauses: list[Fault] = []
        """Those that are yet to hold something."""
        self.is_sticky = False
        """Whether each event goes to the first replica that is idle, and not to the next in turn."""
        self.holds: list[Hold] = []
        self._first_tries: dict[Fault, Call] = {}
        self.hurry_to = 0
        """The time to which the clock may jump, for an outage that has had its tries and not yet its time."""
        self.last_fired = self._last_released = 0

    def arm(self, fault: Fault) -> None:
        self.faults.append(fault)
        (self.pauses if fault.is_pause else self.armed.setdefault(fault.target, [])).append(fault)

    def aims_at(self, fault: Fault, target: Call | Delivery) -> bool:
        return fault.covers(self._occurrence(fault, target))

    def _occurrence(self, fault: Fault, target: Call | Delivery) -> int:
        """As the fault counts; 0 for another instance's."""
        if fault.instance is None:
            return target.occurrence
        instance, instances = target.instance or 0, self.history.instances
        is_its = bool(instances) and is_named(fault.instance, instance, instances)
        return self.history.own_occurrence(target) if is_its else 0

    def applies(self, fault: Fault, call: Call) -> bool:
        if fault.wait or not self._covers(fault, call) or call.endpoint.role == "escalation":
            return False
        if fault.form is not None and fault.form not in (forms := _forms_of(fault, call)):
            if fault.drawn:
                return False
            hint = suggestion(fault.form, list(filter(None, forms))) if any(forms) else "Leave out form=."
            self.scheduler.abort(SetupError(f"{fault!r} asks for a form that {call.name} does not have. {hint}"))
        if fault.times > 1 and call.repeat and why_not(fault.kind, call, self.history, fault.form) == Need.FIRST_TRY:
            # An outage that began on a first try passes over the repeat of some other request.
            return not fault.drawn and self._first_tries[fault].repeat
        # Whether a reply has a rival shows only when it is due.
        return not fault.drawn or why_not(fault.kind, call, self.history, fault.form) in (None, Need.RIVAL)

    def _covers(self, fault: Fault, call: Call) -> bool:
        if (tries := self._occurrence(fault, call) - fault.occurrence) < 0:
            return False
        began = self._first_tries.setdefault(fault, call).micros
        if fault.lasting is None:
            if tries == fault.times == OUTAGE:
                self.history.outlasted[fault] = call.tick, users_stack()
                assumed(self.scheduler).add("outages of up to 1,000 tries or 30 days")
            return tries < fault.times
        elapsed, extra_tries = call.micros - began, tries - max(fault.times, OUTAGE)
        if elapsed >= LONGEST_OUTAGE or extra_tries >= MOST_HURRIED_TRIES:
            return False
        if extra_tries >= 0:
            # Few steps, since a backoff of 0.1 * 2**tries overflows soon after the thousandth.
            self.hurry_to = began + min(4 * elapsed + 60 * SECOND, micros(fault.lasting))
        return tries < fault.times or elapsed < micros(fault.lasting)

    def fire(self, fault: Fault) -> None:
        self.history.fired.setdefault(fault, self.history.tick)
        self.last_fired = self.history.tick

    def carry_out(self, fault: Fault, call: Call | None, job: Job, *args: Any) -> None:
        """Do the fault's work now, or hold it for the fault's `after`."""
        after = fault.after
        if after is None:
            if call is not None and not fault.does.is_delay:
                self.fire(fault)
                job(*args)
                return
            after = LAST
        hold = Hold(fault, call, (job, args))
        sent = call.micros if call else self.scheduler.now
        if isinstance(after, str | tuple):
            hold.awaits = (after, 1) if isinstance(after, str) else after
            if self._times(hold.awaits[0]) < hold.awaits[1]:
                self.holds.append(hold)
                return
        self.fire(fault)
        if hold.awaits:
            job(*args)
            return
        self.holds.append(hold)
        if after == LAST:
            hold.wait = Wait(fault, call, sent, self.history.tick)
            self.history.waits.append(hold.wait)
        else:
            assert isinstance(after, float)
            delay = max(sent + micros(after) - self.scheduler.now, 0)
            self.scheduler.call_later(delay, self.outside, self._release, hold, last=True)

    def when(self, fault: Fault, job: Job) -> None:
        """Do the job once the call that the fault waits for has taken effect, or nothing else is left to happen."""
        assert isinstance(fault.after, str | tuple)
        self.carry_out(fault, None, lambda: self.released.append((job, ())))

    def _times(self, name: str) -> int:
        """How often the call has taken effect, or the event has come from outside."""
        if calls := self.history.by_name.get(name):
            return sum(call.took_effect for call in calls)
        return sum(event.name == name and event.origin == "outside" for event in self.history.deliveries)

    def notice(self, name: str) -> None:
        """Let go of what was waiting for this call or event."""
        for hold in self.holds[::-1]:
            if hold.awaits and hold.awaits[0] == name and self._times(name) >= hold.awaits[1]:
                self.fire(hold.fault)
                self._release(hold)

    def release_next(self) -> bool:
        """All else has happened: let go of the oldest hold that no clock will end."""
        for hold in self.holds:
            if hold.wait or hold.awaits:
                self._release(hold)
                return True
        return False

    def _release(self, hold: Hold) -> None:
        self.holds.remove(hold)
        self.history.tick += 1
        if hold.call and hold.fault.does.is_delay:
            delays = self.history.delays
            delays[hold.fault] = max(delays.get(hold.fault, 0), self.scheduler.now - hold.call.micros)
        if wait := hold.wait:
            wait.end, wait.end_micros = self.history.tick, self.scheduler.now
            if not (self.holds or self.scheduler.next_timer() or self.scheduler.paused):
                wait.alone_since = self._last_released
        self._last_released = self.history.tick
        self.released.appendleft(hold.work)


def _forms_of(fault: Fault, call: Call) -> list[str | None]:
    return [*call.endpoint.forms(fault.kind, call), *call.endpoint.rare_forms(fault.kind, call)]
