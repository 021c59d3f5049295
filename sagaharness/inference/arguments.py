"""Draft what a step's arguments mean, from how they differ between its tries and from its undo's."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Number
from typing import Any

from sagaharness.inference.forward import Forward
from sagaharness.inference.operations import is_http
from sagaharness.inference.probes import Probe, Prober
from sagaharness.model.arguments import differences, is_kept_up, is_positional, reference, references
from sagaharness.model.call import Call
from sagaharness.model.fault import Fault
from sagaharness.model.history import History
from sagaharness.model.values import SCALARS

KEY = re.compile(r"idempot|dedup|^key$")


def repeats(forward: Forward, prober: Prober, smooth: History, reseeded: History) -> dict[str, Any]:
    """`key` or `idempotent`. `reseeded` is the run with no fault under another seed."""
    call = forward.call
    headers = (name for name, _ in call.work[1][0].headers) if is_http(call) and call.work else ()
    for name in (*call.args, *headers):
        if isinstance(name, str) and KEY.search(name.lower()):
            forward.guesses.append(f"{name} is taken for its idempotency key, by its name.")
            return {"key": name}
    retried = [probe for probe in forward.probes if probe.kind == "lost_reply" and probe.tries > 1]
    key = next(_made_for(call, retried[0], smooth, reseeded), None) if retried and not forward.route else None
    if call.endpoint.stateful:
        history = prober.run((*forward.route, Fault("duplicate", call.name, call.occurrence)))
        twice = history.by_name[call.name][call.occurrence - 1]
        if [bool(landing.states) for landing in history.landings if landing.call is twice] == [True, False]:
            what = f"{key} is taken for its idempotency key" if key else "It is taken for idempotent"
            forward.guesses.append(f"{what}: a second copy changed no state.")
            return {"key": key} if key else {"idempotent": True}
    elif retried:
        line = f"key={key!r}" if key else "idempotent=True"
        forward.ask(
            "It is sent again when its reply is lost.",
            "No state shows what a repeat does.",
            f"If that is harmless, add {line}.",
        )
    return {}


def _made_for(call: Call, retried: Probe, smooth: History, reseeded: History) -> Iterator[str]:
    """The arguments that the saga draws for this call alone, and keeps when it tries again."""
    others = references([[each.args, each.result] for each in smooth.calls if each.name != call.name])
    again = reseeded.by_name.get(call.name, [call])[0]
    for name, value in call.args.items():
        is_drawn = isinstance(value, SCALARS) and again.args.get(name) != value and reference(value) not in others
        if is_drawn and not is_positional(name) and all(each.args.get(name) == value for each in _tries(retried)[:2]):
            yield name


def _tries(probe: Probe) -> list[Call]:
    return [call for call in probe.history.by_name[probe.struck.name] if call.fault == probe.plan[-1]]


def ignored(forward: Forward, probes: Sequence[Probe], events: Sequence[Any]) -> dict[str, Any]:
    """The number of a try, a remark, and the progress noted in a shared object. Any other difference may be a bug."""
    found: dict[str, str] = {}
    from_events = references(events)
    for probe in probes:
        if probe.struck.name in (forward.name, forward.undo):
            found |= dict.fromkeys(_counters(_tries(probe), from_events), "it counts the tries")
        actions, undos = (probe.history.by_name.get(name or "", ()) for name in (forward.name, forward.undo))
        if not (actions and undos):
            continue
        for path, (one, other) in differences(actions[0], undos[-1]).items():
            if isinstance(one, str) and isinstance(other, str) and " " in other and other not in from_events:
                found.setdefault(str(path[-1]), "the undo has a remark of its own there")
            elif is_kept_up(path, actions[0], undos[-1]) and not isinstance(other, Number):
                found.setdefault(str(path[-1]), "the undo is handed the same object, which has been updated meanwhile")
    forward.guesses += (f"{name} is ignored: {reason}." for name, reason in found.items())
    return {"ignore": list(found)} if found else {}


def _counters(tries: Sequence[Call], from_events: set[Any]) -> Iterator[str]:
    for name, first in tries[0].args.items() if len(tries) > 1 else ():
        values = [call.args.get(name) for call in tries]
        if all(type(value) is int for value in values) and first in (0, 1) and not is_positional(name):
            # The lines of a basket may be numbered too, but then the calls differ in more, or the event has them.
            counts = all(later == earlier + 1 for earlier, later in pairwise(values))  # type: ignore[operator]
            is_alone = all(list(differences(tries[0], call)) == [(name,)] for call in tries[1:])
            if counts and is_alone and not references(values) <= from_events:
                yield name
