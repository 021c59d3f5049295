"""A few plans that, between them, take the saga down each of its ways: forward, back, and to a person."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace

from sagaharness.model.fault import OUTAGE, Fault, Plan
from sagaharness.model.history import History
from sagaharness.search.choices import Scope, new_faults

AT_EACH_CALL = ("error", "lost_reply")


def probe(usual: History, scope: Scope, max_faults: int, run: Callable[[Plan], History]) -> dict[Plan, History]:
    """Each call is refused and loses its reply, once. Any other kind or form of fault strikes one call."""
    runs: dict[Plan, History] = {(): usual}
    todo, tried = deque(runs), set[Hashable]()
    while todo:
        plan = todo.popleft()
        for fault in next_faults(plan, runs[plan], scope) if len(plan) < max_faults else ():
            is_usual = fault.kind in AT_EACH_CALL and (fault.form is None or fault.kind == "error")
            if (sort := (fault.kind, fault.form, is_usual and fault.target)) in tried:
                continue
            tried.add(sort)
            todo.append(longer := (*plan, fault))
            history = runs[longer] = run(longer)
            if is_usual and fault.form is None and len(history.by_name.get(fault.target, ())) > fault.occurrence:
                todo.append(outage := (*plan, replace(fault, times=OUTAGE)))
                runs[outage] = run(outage)
    return runs


def crashes(probes: Mapping[Plan, History], scope: Scope, max_faults: int) -> Iterator[Plan]:
    """A crash at each call that the probes reach."""
    tried = set()
    for plan, history in probes.items():
        for fault in next_faults(plan, history, scope) if len(plan) < max_faults else ():
            if fault.does.caller == "crash" and (fault.kind, fault.target, min(fault.occurrence, 4)) not in tried:
                tried.add((fault.kind, fault.target, min(fault.occurrence, 4)))
                yield *plan, fault


def next_faults(plan: Plan, history: History, scope: Scope) -> Iterator[Fault]:
    """Those that could strike after the plan's last has begun."""
    frontier = next((call.tick for call in history.calls if plan and call.fault == plan[-1]), 0)
    return (replace(fault, drawn=True) for fault, _ in new_faults(history, frontier, scope, {}))
