"""Read off a run the ways in which a drawn plan can go on."""

from dataclasses import replace

from sagaharness.model.fault import Fault, Plan
from sagaharness.model.fault_kinds import OUTAGE_KINDS
from sagaharness.model.history import History
from sagaharness.search.choices import Scope, new_faults, variations
from sagaharness.search.durations import lateness
from sagaharness.search.pause_points import next_pauses
from sagaharness.search.runner import Runner
from sagaharness.strategies.openings import Openings

MOST_TIMERS = 8


def openings_after(runner: Runner, plan: Plan) -> Openings:
    history = runner.run(plan, stacks=bool(plan) and plan[-1].times > 1).history
    scope = Scope(longest_delay=runner.recipe.longest_delay)
    return replace(read_openings(plan, history, scope, {}), pauses=tuple(next_pauses(history, runner.recipe)))


def read_openings(plan: Plan, history: History, scope: Scope, skipped: dict[tuple[str, str], str]) -> Openings:
    """Only what comes after the plan's last fault, so that the faults already in it still fire."""
    frontier = _struck_at(plan[-1], history) if plan else 0
    if frontier is None:
        return Openings()
    faults = tuple(fault for fault, _ in new_faults(history, frontier, scope, skipped))
    varied = [other for other, _ in variations(plan, history, frontier)]
    if plan and history.reads_clock and (after := lateness(plan[-1], history, scope.longest_delay)):
        varied += [(*plan[:-1], replace(plan[-1], after=after))] * (after != plan[-1].after)
    return Openings(
        faults,
        tuple(varied),
        tuple(delayed for fault in faults for delayed in _delayable(fault, history, scope)),
        _timers(plan, history),
        history.reads_clock,
    )


def _struck_at(fault: Fault, history: History) -> int | None:
    if fault.wait:
        return history.fired.get(fault)
    ticks = [call.tick for call in history.by_name.get(fault.target, ()) if call.fault == fault]
    return next(iter(ticks or (event.arrived for event in history.deliveries if event.fault == fault)), None)


def _delayable(fault: Fault, history: History, scope: Scope) -> list[Fault]:
    calls = history.by_name.get(fault.target)
    if not calls or fault.kind in ("slow", "late"):
        return [fault]
    endpoint = calls[0].endpoint
    if fault.after is not None or fault.kind not in OUTAGE_KINDS or endpoint.role == "store":
        return []
    if fault.kind == "error":
        return [fault]
    found = [] if endpoint.is_command else [fault]
    # With no timer pending, `explore` has no moment to hold a reply for. But the saga may read the clock.
    if fault.kind == "lost_reply" and not scope.why_not("slow", fault.target, endpoint.participant):
        found.append(Fault("slow", fault.target, fault.occurrence))
    return found


def _timers(plan: Plan, history: History) -> tuple[float, ...]:
    for wait in history.waits:
        if wait.fault == plan[-1]:
            end = wait.end or history.tick
            fired = ((micros - wait.micros) / 1e6 for tick, micros, _ in history.alarms if wait.start < tick < end)
            return tuple(dict.fromkeys(filter(None, fired)))[:MOST_TIMERS]
    return ()
