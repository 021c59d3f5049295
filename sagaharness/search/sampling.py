"""Choose pairs of faults where there are too many to try.

First faults are told apart by the path that the saga then took: the calls that it made, and the lines that made them.
Each such call is tried with every second fault, after one of the first faults that lead to it. The other first faults
get a share of the second ones, by how much they differ from those before them.
"""

from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from hashlib import blake2b
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

from sagaharness.model.call import Call
from sagaharness.model.cause import trigger_of
from sagaharness.model.changes import numbers
from sagaharness.model.fault import Fault
from sagaharness.model.history import History
from sagaharness.search.choices import Choice, thinned

MOST_PAIRS = 1_500
"""A search that would have about so many plans of two faults, or fewer, tries them all."""


class Share(IntEnum):
    """Which second faults a first one is paired with, beside all at the calls that it is the first to lead to."""

    NONE = 0
    OWN_PARTICIPANT = 1
    """Each kind, at each call on the participant that the first struck, and at each of its replies."""
    EACH_CALL = 2
    """And one at each other call."""


class Likeness(NamedTuple):
    """What is compared of a run with one fault. Loops count once, so runs that differ in the item struck are alike."""

    is_outage: bool
    occurrence: int
    effects: int
    sites: Sequence[str]
    """The site of each call that follows the fault."""
    cause: str
    """The whole path, the call struck, and what the saga saw of the fault."""
    manner: str
    """Those, and the kind of fault, the outcome of each call, and their order at the participant struck."""


def likeness_of(fault: Fault, frontier: int, history: History) -> Likeness:
    sites = [site for call, site in _sites(history).items() if call.tick > frontier and not call.fault]
    path = (
        *dict.fromkeys((call.instance, call.name, call.stack) for call in history.calls),
        type(history.error).__name__,
    )
    cause = _digest((path, fault.target, trigger_of(fault), _strikes_the_largest(fault, history)))
    outcomes = sorted({(call.name, str(call.seen), call.took_effect) for call in history.calls})
    own = _participant_struck(fault, history)
    landings = (each for each in history.landings if each.call.endpoint.participant == own)
    order = dict.fromkeys((each.call.name, each.accepted, each.states is None) for each in landings)
    manner = _digest((cause, fault.kind, fault.form, fault.times, fault.lasting, *outcomes, *order))
    return Likeness(
        fault.times > 1, fault.occurrence, sum(call.took_effect for call in history.calls), sites, cause, manner
    )


def _strikes_the_largest(fault: Fault, history: History) -> bool:
    """Whether it is the first call of a loop to hold the most of something. A lost quantity shows only above one."""
    calls = history.by_name.get(fault.target, ())
    if not 1 < fault.occurrence <= len(calls):
        return False
    at, held = fault.occurrence - 1, cache(lambda position: numbers(calls[position].args))
    others = [at - 1, *range(at + 1, len(calls)), *range(at - 1)]  # A neighbour nearly always settles it.
    return any(
        all((held(other)[place : place + 1], at) < ([own], other) for other in others)
        for place, own in enumerate(held(at))
    )


def shares(runs: Sequence[Likeness]) -> list[tuple[Share, Sequence[str]]]:
    """For each run, its share and the sites that are left to it. Those that leave the most to go wrong come first."""

    def rank(position: int) -> tuple[int, ...]:
        run = runs[position]
        return run.is_outage, -len(run.sites), -run.effects  # An outage makes each run that follows it long.

    ranked = sorted(range(len(runs)), key=rank)
    firsts, lasts = ({runs[at].manner: runs[at] for at in order} for order in (ranked[::-1], ranked))
    given: dict[int, tuple[Share, Sequence[str]]] = {}
    seen: set[str] = set()
    for position in ranked:
        run = runs[position]
        sites = [site for site in run.sites if site not in seen]
        ends_a_loop = run is lasts[run.manner] and run.occurrence != firsts[run.manner].occurrence
        if run.cause not in seen:
            given[position] = Share.EACH_CALL, sites
        elif sites or run is firsts[run.manner] or ends_a_loop:
            given[position] = Share.OWN_PARTICIPANT, sites
        seen.update(sites, [run.cause])
    return [given.get(position, (Share.NONE, ())) for position in range(len(runs))]


def ticks_at(sites: Sequence[str], history: History) -> set[int]:
    """And those of the actions on the way there: the saga may already be set on another course as it makes them."""
    ticks = {call.tick for call, site in _sites(history).items() if site in sites} if sites else set()
    last = max(ticks, default=0)
    return ticks | {call.tick for call in history.calls if call.endpoint.role == "action" and call.tick < last}


def shared_out(choices: list[Choice], share: Share, first: Fault, history: History) -> Iterator[Choice]:
    """The second faults of a share. Of a loop, it has only the first and the last call."""
    own, calls = _participant_struck(first, history), {call.tick: call for call in history.calls}
    places = [(calls.get(tick), list(here)) for tick, here in groupby(choices, key=lambda choice: choice[1])]
    replies = {each.arrived for each in history.deliveries if each.call and each.call.endpoint.participant == own}
    steps: set[str] = set()

    def row(place: tuple[Call | None, list[Choice]]) -> Hashable:
        call, ((fault, _), *_) = place
        if call and call.endpoint.step:
            steps.add(call.name)
        return fault.target, call and call.stack, len(steps)

    for call, here in thinned(places, row, alike=1):
        # Kinds and forms take turns, so that each meets some of the first faults.
        turn = history.fired.get(first, 0) + crc32(f"{first.kind} {first.form}".encode()) + here[0][1]
        if (call.endpoint.participant == own and call.endpoint.role != "store") if call else here[0][1] in replies:
            for _, group in groupby(here, key=lambda choice: (choice[0].kind, choice[0].after)):
                forms = list(group)
                yield forms[turn % len(forms)]
        elif share == Share.EACH_CALL:
            worst = [choice for choice in here if call and _is_worst(choice[0], call)] or here
            yield worst[turn % len(worst)]


def _is_worst(fault: Fault, call: Call) -> bool:
    """An action does most harm when it takes effect unseen, and any other call when it fails."""
    request = "lands" if call.endpoint.role == "action" else "lost"
    return fault.after is None and fault.does.request == request and not fault.does.is_delay


def _sites(history: History) -> dict[Call, str]:
    """Calls share a site if the same lines make them after the same step, both before a restart or both after one.

    An action must follow all the same steps, since those say what is to be undone if it fails.
    """
    sites: dict[Call, str] = {}
    steps: dict[str, None] = {}
    last_step = None
    for call in history.calls:
        after = tuple(steps) if call.endpoint.role == "action" else last_step
        sites[call] = _digest((call.instance, call.process != call.replica, call.name, call.stack, after))
        if call.endpoint.step:
            steps[call.name], last_step = None, call.name
    return sites


def _participant_struck(fault: Fault, history: History) -> str | None:
    """For an event, the participant that sent it."""
    replies = (event.call for event in history.deliveries if event.fault == fault and event.call)
    call = next(iter(history.by_name.get(fault.target, replies)), None)
    return call.endpoint.participant if call else None


@lru_cache(maxsize=1024)
def _digest(parts: Hashable) -> str:
    return blake2b(repr(parts).encode(), digest_size=8).hexdigest()
