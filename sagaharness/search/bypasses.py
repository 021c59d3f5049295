"""In a search's trial runs, notice what the saga does to a fake with no call, where no fault can strike.

That may be an assignment, a property, a private method, the body of a generator, or a handle that got past the proxy.
No one place sees all of those. So once the saga has such a way into a fake, the fake's data is compared each time that
the saga's code stops.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from inspect import isasyncgen, iscoroutine, isgenerator
from operator import is_
from typing import Any

from sagaharness.intercept.assumptions import assumed
from sagaharness.introspection.restorers import BASES, contents, slots_of
from sagaharness.kernel.source import is_users
from sagaharness.model.call import Call
from sagaharness.model.finding import Question
from sagaharness.model.values import ATOMS, only_atoms, same_state, state_copy
from sagaharness.seams.objects import bypass_bound
from sagaharness.seams.proxies import Proxy
from sagaharness.seams.storage.scope import block_bound
from sagaharness.world.routes import STORE
from sagaharness.world.services import Reply
from sagaharness.world.simulation import Simulation

UNREAD = object()
Data = dict[int, list[Any]]
"""By id, each container and each object of the user's, followed by what it holds."""


@dataclass
class Watched:
    data: Data
    state: Any


class Bypasses:
    """As one of the scheduler's `fiber_states`, it hears whenever a fiber stops."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation, self.scheduler = simulation, simulation.scheduler
        self.questions: list[Question] = []
        self.sent_unsaved: set[str] = set()
        """The steps that landed while the store held a change that the saga had not saved."""
        self._watched: dict[str, Watched] = {}
        self._handed: defaultdict[str, list[Any]] = defaultdict(list)
        """The saga's own objects, which a fake that makes no copy holds too."""
        self._is_unsaved = self._is_set_up = False
        self._land, simulation.exchange.land = simulation.exchange.land, self._watch_landing
        simulation.on_bypass = self._before_bypass
        self.scheduler.fiber_states.append(self)

    def close(self) -> None:
        """Cut the cycles, so that the run is freed at once."""
        self.simulation.exchange.land, self.simulation.on_bypass = self._land, None
        self.scheduler.fiber_states.remove(self)

    def put_away(self) -> None:
        if self._watched and not self.scheduler.closed:
            self._look()

    def take_back(self, saved: None) -> None:
        pass

    def _before_bypass(self, name: str) -> None:
        if self._is_set_up:
            self._look()
        self._is_set_up = not self.simulation.in_sagas_work
        self._watch(name)

    def _watch(self, name: str) -> None:
        if self._may_watch(name):
            self._watched[name] = Watched(self._data_of(name), self._state_of(name))

    def _may_watch(self, name: str) -> bool:
        world = self.simulation
        if name in self._watched or world.recipe.routes.drivers.get(name):
            return False
        return issubclass(type(world.provided.get(name)), Proxy) and is_users(type(world.participants[name]))

    def _watch_landing(self, call: Call) -> Reply:
        self.put_away()
        name = call.endpoint.participant
        if name == STORE:
            self._is_unsaved = False
        elif self._is_unsaved and call.endpoint.step:
            self.sent_unsaved.add(call.name)
        reply = self._land(call)
        self._look(is_sagas=False)
        if name and call.work:
            own = exchanged(call, reply)
            self._handed[name] += own
            if self._leads_into(name, own if name == STORE else [reply[1]]):
                self._watch(name)
        return reply

    def _leads_into(self, name: str, values: list[Any]) -> bool:
        if only_atoms(map(type, values)) or not self._may_watch(name):
            return False
        data = _data_in(values, ())
        if any(callable(value) or isgenerator(value) or isasyncgen(value) for value, *_ in data.values()):
            return True
        return not data.keys().isdisjoint(self._data_of(name))

    def _look(self, *, is_sagas: bool = True) -> None:
        """What has changed since the last look is the work of the code that is running."""
        is_sagas, self._is_set_up = is_sagas and self.simulation.in_sagas_work and not self._is_set_up, False
        for name, watched in self._watched.items():
            before = watched.data
            now = watched.data = self._data_of(name)
            if changed := [key for key, held in before.items() if key in now and not _is_same(held, now[key])]:
                state, watched.state = watched.state, self._state_of(name)
                if is_sagas:
                    is_read = state is not UNREAD and watched.state is not UNREAD
                    self._judge(name, changed, is_shown=is_read and not same_state(state, watched.state))

    def _judge(self, name: str, changed: list[int], *, is_shown: bool) -> None:
        bounds, fakes = assumed(self.scheduler), self.simulation.participants.values()
        if _data_in(self._handed[name], set(map(id, fakes))).keys() >= set(changed):
            self._is_unsaved |= name == STORE
            if is_shown:
                bounds.add(bypass_bound(name))
        elif block_bound(name) in bounds:
            pass  # The ends of a block are meant to change it, and the pass says that they never fail.
        elif is_shown:
            self.questions.append(_no_call(name))
        else:
            bounds.add(bypass_bound(name))

    def _data_of(self, name: str) -> Data:
        fakes = self.simulation.participants
        return _data_in([fakes[name]], {id(fake) for fake in fakes.values() if fake is not fakes[name]})

    def _state_of(self, name: str) -> Any:
        """A fiber that is stopping cannot wait, and a fake that is halfway through a call may not be readable."""
        scheduler, readers = self.scheduler, self.simulation.states.readers
        if name not in readers:
            return UNREAD
        reader, fake = readers[name]
        running, scheduler.process = scheduler.process, self.simulation.outside
        try:
            value = reader(fake)
            return state_copy(_at_once(value) if iscoroutine(value) else value)[0]
        except Exception:
            return UNREAD
        finally:
            scheduler.process = running


def exchanged(call: Call, reply: Reply) -> list[Any]:
    """The call's arguments and, from the store, its answer: the records that the saga takes for its own."""
    if not call.work:
        return []
    return [*call.work[1], *call.work[2].values(), reply[1] if call.endpoint.participant == STORE else None]


def _at_once(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    return coroutine.throw(BlockingIOError)


def _data_in(roots: Iterable[Any], apart: Collection[int]) -> Data:
    """It does not go into a library's object, such as a lock or a loop, which may lead on to the whole run."""
    data: Data = {}
    todo = list(roots)
    while todo:
        value = todo.pop()
        kind = type(value)
        if kind in ATOMS or id(value) in data or id(value) in apart:
            continue
        held = contents(value) if issubclass(kind, BASES) else list(value) if issubclass(kind, tuple) else []
        if kind is partial:  # The work of a call in a transaction has its arguments in one.
            held = [value.args, value.keywords]
        elif kind not in BASES and not issubclass(kind, type) and is_users(kind):
            held += [*getattr(value, "__dict__", {}).values(), *slots_of(value).values()]
        data[id(value)] = [value, *held]
        todo += held
    return data


def _is_same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))


def _no_call(name: str) -> Question:
    return Question(
        f"The saga changes the state of {name} with no call: by an assignment, a property, a private method, a "
        "generator, or an object that a call returned.",
        "No fault can strike there, so it is not known what the saga does if that fails.",
        f"Make that change in a public method of {name!r} or of a handle, and have the fake return copies of its "
        "records; or, if it is no effect, leave it out of the state.",
    )
