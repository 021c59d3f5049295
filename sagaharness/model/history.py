"""All that happened in one run. The simulation writes it; the checks read it."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, NoReturn

from sagaharness.model.call import Call
from sagaharness.model.fault import Fault
from sagaharness.model.fault_kinds import STICKY
from sagaharness.model.finding import Question
from sagaharness.model.instance import Instance, name_at
from sagaharness.model.values import hashable

Origin = Literal["outside", "reply", "timer", "copy", "retry"]


class Landing(NamedTuple):
    """A call reaching its participant."""

    tick: int
    micros: int
    call: Call
    accepted: bool
    states: tuple[Any, Any] | None
    """The participant's `state` before and after, if it changed."""


class Rollback(NamedTuple):
    """Calls that had landed turn out to have done nothing, as when their transaction is rolled back."""

    tick: int
    calls: frozenset[Call]


@dataclass(slots=True, eq=False)
class Delivery:
    """An event on its way to the saga."""

    event: Any
    name: str
    origin: Origin
    call: Call | None = None
    instance: int | None = None
    """The one that it is about, if that is known before the saga has it."""
    group: int = 0
    """A number that the events of one `together` share."""
    position: int | None = None
    """In the script, for an event from outside."""
    replica: int = 0
    starts: bool = False
    """Whether it goes to `start`."""
    occurrence: int = 0
    fault: Fault | None = None
    arrived: int = 0
    tick: int = 0
    micros: int = 0


@dataclass(slots=True, eq=False)
class Wait:
    """The stretch of a run during which a fault held something until all else had happened."""

    fault: Fault
    call: Call | None
    micros: int
    start: int
    end: int = 0
    end_micros: int = 0
    alone_since: int | None = None
    """The tick at which another hold was last let go; or None, if one or a timer was still pending at the end."""


@dataclass(slots=True, eq=False)
class WaitPoint:
    """A wait between calls, in which the saga could be cancelled. Only a cancellation takes up its tick."""

    tick: int
    micros: int
    call: Call
    number: int
    """Among the waits of its instance since that call."""
    site: Hashable
    source: str | None
    is_for_a_call: bool = False
    fault: Fault | None = None


@dataclass(slots=True, eq=False)
class PausePoint:
    """A call that is about to be sent, or an event that is about to be delivered."""

    tick: int
    at: Call | Delivery
    instance: int
    occurrence: int
    own: int
    """Its occurrence among those of its instance."""
    has_rival: bool
    has_timer: bool
    """Whether other work could have come first at this instant, and whether some could once time had passed."""


@dataclass(slots=True, eq=False)
class Pause:
    fault: Fault
    point: PausePoint
    replica: int | None
    micros: int
    end: int = 0
    end_micros: int = 0


@dataclass(slots=True)
class Death:
    """An exception of the saga's own that nothing handled."""

    where: str
    error: BaseException


class History:
    """Entries are only ever added."""

    hurried_after: int | None = None
    """If idle beats were skipped, how many calls came before that."""
    samples_beats = False
    """Whether some of those might have read the clock, made a call or come before a deadline or a reply."""
    beats_before: dict[int, int]
    """In a close look, by the number of calls so far: how many beats the lull would have had by then, on time."""

    def __init__(self) -> None:
        self.tick = 0
        self.calls: list[Call] = []
        self.by_name: dict[str, list[Call]] = {}
        self.landings: list[Landing] = []
        self.rollbacks: list[Rollback] = []
        self.altered: dict[Call, list[str]] = {}
        """For an undo that reached a fake with no `state` again, the attributes that it changed."""
        self.presumed: dict[str, Call] = {}
        """By name, the actions that the test says were done before the run."""
        self.instances: list[Instance] = []
        self.drew = False
        """Whether the run read its clock or its randomness."""
        self.reads_clock = False
        self.deliveries: list[Delivery] = []
        self.starts: list[Delivery] = []
        self.script: list[Any] = []
        """What the test did, in order: each event, also of a `together`, and each wait."""
        self.replicas = 1
        self.may_race = self.can_take_over = False
        """Whether instances or replicas could work at once, and whether one replica could recover another's work."""
        self.restarts: list[tuple[int, int, bool]] = []
        """The tick and time of each restart, and whether a crash caused it."""
        self.waits: list[Wait] = []
        self.wait_points: list[WaitPoint] = []
        self.waited_until = 0
        """The time at which a timer last fired while the saga had not ended."""
        self.pauses: list[Pause] = []
        self.takeovers: list[int] = []
        """The ticks of the restarts that let one replica recover while another was paused."""
        self.pause_points: list[PausePoint] = []
        """Those that were passed after the plan's last pause began. They are noted only where there can be a race."""
        self.alarms: list[tuple[int, int, int]] = []
        """The tick, time and delay of each timer that fired while something was held."""
        self.fired: dict[Fault, int] = {}
        self.delays: dict[Fault, int] = {}
        """For each `slow` or `late`, the most microseconds for which it held anything."""
        self.outlasted: dict[Fault, tuple[int, str]] = {}
        """For each outage that ended before the saga gave up, the tick and the stack of the try that followed."""
        self.deaths: list[Death] = []
        self.doubts: list[str] = []
        self.questions: list[Question] = []
        """What a seam saw, and could not put into the history."""
        self.bounds: Collection[str] = ()
        """What this run took for granted."""
        self.initial: dict[str, Any] = {}
        self.final: dict[str, Any] = {}
        self.result: Any = None
        self.error: BaseException | None = None
        self.reacts = False
        """Whether the saga has a handler for events."""
        self.can_crash = False
        """Whether the saga has a store, a recovery or a runtime to come back by."""
        self.is_durable = False
        """Whether a runtime keeps the saga's progress, so that it has no recovery of its own."""
        self.waiting: str | None = None
        """The part of the saga that was still waiting when nothing was left to happen."""
        self.trouble: str | None = None
        """What kept failing then, if a runtime was retrying it."""
        self.endless = False
        self.polls = False
        """Whether it is endless only in that it waits on timers, with no step to take and no event left to serve."""
        self.idle = True
        """False while a timer is pending in a run that is stepped by hand."""
        self.unseen: Sequence[Death] = ()
        """Tasks and pool jobs that failed, and whose exception nothing has looked at."""
        self.last_wake = self.last_alarm = 0
        """When an event or a timer last reached the saga, and when a timer did."""
        self.escalations: list[tuple[int, int]] = []
        """When the saga raised its escalation, and which instance did."""

    @property
    def struck(self) -> set[Fault]:
        """The faults that took a call or an event, whether or not their moment ever came."""
        faults = [*(call.fault for call in self.calls), *(event.fault for event in self.deliveries)]
        faults += (point.fault for point in self.wait_points)
        return set(filter(None, faults)) | {pause.fault for pause in self.pauses}

    @property
    def cancelled_waits(self) -> list[WaitPoint]:
        return [point for point in self.wait_points if point.fault]

    @property
    def last_fault(self) -> Fault | None:
        """The one that began last."""
        struck = [(call.tick, call.fault) for call in self.calls if call.fault]
        struck += [(event.arrived, event.fault) for event in self.deliveries if event.fault]
        struck += [(point.tick, point.fault) for point in self.wait_points if point.fault]
        in_order = dict.fromkeys(fault for _, fault in sorted(struck, key=lambda each: each[0]))
        return next(reversed(in_order), None)

    @property
    def is_only_sticky(self) -> bool:
        """Whether its pauses held nothing, and only kept the events to one replica."""
        return {pause.fault.form for pause in self.pauses} == {STICKY}

    @property
    def lasting_landings(self) -> Sequence[Landing]:
        """Those that no rollback took back."""
        if not self.rollbacks:
            return self.landings
        lost = {call: tick for tick, calls in self.rollbacks for call in calls}
        return [landing for landing in self.landings if lost.get(landing.call, 0) < landing.tick]

    @property
    def events(self) -> list[Any]:
        """Those that came from outside."""
        return [delivery.event for delivery in self.deliveries if delivery.origin == "outside"]

    def course(self, without: Fault | None = None) -> list[object]:
        """What the saga did and how it ended, without times, repeats, reads, or the tries that this fault struck."""
        calls = (call for call in self.calls if call.endpoint.role not in ("read", "store"))
        done = [(call.name, call.seen) for call in calls if without is None or call.fault != without]
        return [*dict.fromkeys(done), type(self.error), len(self.escalations)]

    def tries(self, action: str) -> list[Call]:
        """The calls of this name, without those that served as an undo."""
        tries = [call for call in self.by_name.get(action, ()) if call.endpoint.role == "action"]
        return [self.presumed[action], *tries] if action in self.presumed else tries

    @property
    def instances_overlap(self) -> bool:
        """Whether one made a call between the first and the last of another, or while another was paused."""
        if not self.calls:
            return False
        instance, busy_until, done = self.calls[0].instance, 0, set()
        for call in self.calls:
            if call.instance != instance:
                done.add(instance)
                if call.instance in done or call.tick < busy_until:
                    return True
                instance = call.instance
            if call.landed > busy_until:
                busy_until = call.landed
        paused = [(each.point, each.end) for each in self.pauses if isinstance(each.point.at, Call)]
        return any(
            point.tick <= call.tick <= end and call.instance != point.instance
            for point, end in paused
            for call in self.calls
        )

    @property
    def is_spread(self) -> bool:
        """Whether the events from outside went to more than one replica."""
        return self.replicas > 1 and len({each.replica for each in self.deliveries if each.origin == "outside"}) > 1

    def own_occurrence(self, target: Call | Delivery) -> int:
        """Its number among the calls or events of its name that belong to its instance."""
        alike = self.by_name[target.name] if isinstance(target, Call) else self.deliveries
        earlier = (each for each in alike if each.name == target.name and 0 < each.occurrence < target.occurrence)
        return 1 + sum((each.instance or 0) == (target.instance or 0) for each in earlier)

    def by_instance(self, fault: Fault) -> Fault:
        """The fault as one that counts only its own instance's calls, so that it strikes the same in any order."""
        struck: Call | Delivery | None = next((each for each in self.calls if each.fault == fault), None)
        struck = struck or next((each for each in self.deliveries if each.fault == fault), None)
        struck = struck or next((each.call for each in self.wait_points if each.fault == fault), None)
        if struck is None or struck.instance is None or fault.instance is not None or len(self.instances) < 2:
            return fault
        return replace(fault, instance=name_at(struck.instance, self.instances), occurrence=self.own_occurrence(struck))

    def is_repeat(self, delivery: Delivery) -> bool:
        """Whether the saga has had this very event before."""
        if delivery.origin != "outside":
            return delivery.origin in ("copy", "retry")
        alike = (each for each in self.deliveries if each.tick < delivery.tick and each.name == delivery.name)
        return any(hashable(each.event) == hashable(delivery.event) for each in alike)

    def replayed_between(self, first: int, last: int) -> bool:
        """Whether the saga was restarted, or given an event again, between these ticks."""
        if any(first < tick < last for tick, _, _ in self.restarts):
            return True
        return any(first < each.tick < last and self.is_repeat(each) for each in self.deliveries)

    def roll_back(self, calls: Iterable[Call]) -> None:
        self.tick += 1
        self.rollbacks.append(rollback := Rollback(self.tick, frozenset(calls)))
        for call in rollback.calls:
            call.took_effect = False

    def frozen(self) -> "History":
        """The history as it stands, which the run can no longer add to."""
        twin = object.__new__(_Frozen)
        entries = twin.__dict__
        entries.update(self.__dict__)
        for name in "calls", "landings", "rollbacks", "deliveries", "restarts", "instances", "escalations", "deaths":
            entries[name] = tuple(entries[name])
        for name in "by_name", "fired", "final":
            entries[name] = MappingProxyType(entries[name].copy())
        return twin

    def ask(self, question: Question) -> None:
        if question not in self.questions:
            self.questions.append(question)

    def asking(self, questions: Iterable[Question]) -> "History":
        """A frozen copy that has these questions too."""
        twin = self.frozen()
        vars(twin)["questions"] = [*self.questions, *(each for each in questions if each not in self.questions)]
        return twin

    def doubt(self, reason: str) -> None:
        if reason not in self.doubts:
            self.doubts.append(reason)


class _Frozen(History):
    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("The history of a run that has been judged is frozen.")
