"""All that is needed to build a run, checked and worked out once."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from inspect import getattr_static
from typing import Any

from sagaharness.assembly import wiring
from sagaharness.assembly.replica_memory import ReplicaMemory
from sagaharness.hosts.entries import Hook, PlainRuntime, label
from sagaharness.hosts.runtime import Runtime
from sagaharness.intercept import network
from sagaharness.intercept.assumptions import assumed
from sagaharness.introspection.decorators import layers
from sagaharness.introspection.signatures import shape_of
from sagaharness.introspection.user_data import ProcessMemory
from sagaharness.kernel.awaiting import resolve
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.timers import micros
from sagaharness.model.call import Call, unix_micros
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.fault import MONTH, Fault, seconds_in
from sagaharness.model.finding import Question
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.model.messages import fields_of
from sagaharness.model.participant import Participant
from sagaharness.model.values import one_or_many
from sagaharness.seams.bus import Bus
from sagaharness.seams.commands import Commands
from sagaharness.seams.defaults import seam_for, seams_of
from sagaharness.seams.objects import watch
from sagaharness.seams.stubs import Stub
from sagaharness.world.host import Host
from sagaharness.world.instances import Correlate
from sagaharness.world.routes import STORE, Routes
from sagaharness.world.seam import Store
from sagaharness.world.world import World

DEFAULT_START = datetime(2030, 1, 1, tzinfo=UTC)
Factory = Callable[..., Any]


class Recipe:
    checked = False
    memory: ProcessMemory | None = None
    """What a process of the saga starts with, if it can crash. The first run notes it."""

    def __init__(
        self,
        factory: Factory | Runtime | None,
        *,
        handle: Hook,
        start: Hook,
        recover: Hook,
        graph: Graph | None,
        participants: Mapping[str, Participant | Factory] | None,
        store: Participant | Factory | Store | None,
        invariants: Iterable[Callable[[Any], Any]],
        now: datetime | None,
        seed: int,
        allow: Iterable[str] = (),
        succeeded: Callable[[Any], Any] | None = None,
        replicas: int | None = None,
        correlate: str | Correlate | None = None,
        max_delay: float | timedelta | None = None,
        max_beats: int | None = None,
    ) -> None:
        invariants = self.invariants = one_or_many(invariants)
        allow = one_or_many(allow)
        self.arguments = {name: value for name, value in locals().items() if name != "self"}
        """What builds this recipe again in another process."""
        wiring.check_arguments(factory, graph, participants, invariants, now, seed)
        wiring.check_succeeded(succeeded, graph)
        wiring.check_races(replicas, correlate)
        self.succeeded, self.replicas = succeeded, replicas
        self.correlate: Correlate | None = None if correlate is None else partial(_key_of, correlate)
        self.max_delay = seconds_in(max_delay, "max_delay")
        self.max_beats = wiring.checked_beats(max_beats)
        self.close_looks: dict[Any, list[Question]] = {}
        """Those at idle time that a search has taken, whatever its events."""
        self.allowed = network.Allowed(allow)
        self.factory, self.graph, self.seed = factory, graph, seed
        self.origin = now or DEFAULT_START
        self.unix_micros = unix_micros(self.origin)
        named = graph.names if graph else ()
        self.given = {name: _participant(value, name in named) for name, value in (participants or {}).items()}
        self.store = store if isinstance(store, Store) else None
        self.cast = dict(self.given)
        if store is not None:
            self.cast[STORE] = (
                Participant(store.build, seam=store) if isinstance(store, Store) else _participant(store, False)
            )
        self.routes = Routes(graph, self.given, store is not None)
        self.routes.transactions = {name: each.transactions for name, each in self.cast.items()}
        self.commands = Commands(self.routes)
        self.stubs = sorted({name.partition(".")[0] for name in self.routes.named} - self.cast.keys())
        wiring.check_reach(self.cast, self.routes)
        self.seams, self.all_seams = seams_of(self.cast, self.routes, allows=bool(allow))
        indirect = {name for name, seam in self.seams.items() if not seam.hands_over}
        available = {*self.cast, *self.stubs, "bus"} - indirect
        self.hooks = {"start": start, "handle": handle, "recover": recover}
        wiring.check_factory(factory, self.hooks, indirect)
        self.runtime = factory if isinstance(factory, Runtime) else PlainRuntime(factory, self.hooks, available)
        self.asked = set(self.runtime.takes(available))
        for name in self.stubs:
            if name in self.asked:
                self.cast[name] = Participant()
        self.patched = {name: _patch_site(each.patch) for name, each in self.cast.items() if each.patch is not None}
        wiring.check_spelling(factory, self.routes, self.asked)

    @property
    def name(self) -> str:
        """That of the saga's class or function or, if those have none, its steps."""
        names = (label(code).rpartition(".")[2] for code in self.runtime.code if callable(code))
        return next(filter(str.isidentifier, names), " > ".join(self.graph.by_action) if self.graph else "saga")

    @property
    def own_code(self) -> list[Any]:
        """The user's classes and functions from which a run is made."""
        return [*self.runtime.code, *(each.factory for each in self.cast.values())]

    @property
    def longest_delay(self) -> float:
        return MONTH if self.max_delay is None else self.max_delay

    def overdue(self, history: History) -> list[Fault]:
        """The faults that held something for longer than `max_delay`. Such a run is not judged."""
        if self.max_delay is None:
            return []
        return [fault for fault, delay in history.delays.items() if delay > micros(self.max_delay)]

    def starting_at(self, now: datetime, seed: int) -> "Recipe":
        """The same recipe, with another clock and seed."""
        recipe = copy(self)
        recipe.origin, recipe.seed, recipe.unix_micros = now, seed, unix_micros(now)
        return recipe

    def afresh(self, max_delay: float | timedelta | None = None) -> "Recipe":
        """For a new search or stepped run, whose processes begin with the globals as they are now."""
        recipe = copy(self)
        recipe.memory, recipe.close_looks = None, {}
        if max_delay is not None:
            recipe.max_delay = seconds_in(max_delay, "max_delay")
            recipe.arguments = self.arguments | {"max_delay": max_delay}
        return recipe

    def hosts(self, world: World) -> list[Host]:
        return [self.runtime.host(world) for _ in range(self.replicas or 1)]

    def assemble(self, world: World) -> None:
        world.history.is_durable = self.runtime.is_durable
        world.history.can_crash = self.routes.has_store or self.runtime.is_durable or self.hooks["recover"] is not None
        for seam in self.all_seams:
            seam.prepare(world)
        if self.store:
            world.cluster.on_death.append(partial(self.store.disconnect, world))
        if "bus" in self.asked:
            world.provided["bus"] = Bus(world)
        for name, participant in self.cast.items():
            self._add(name, participant, world)
        if world.history.can_crash or self.memory or len(world.cluster.hosts) > 1:
            self.keep_memory(world)
        for name, (owner, attribute) in self.patched.items():
            world.patch(owner, attribute, world.provided[name])
        for seam in self.all_seams:
            seam.start(world)
        if not self.checked:
            wiring.check_fakes(self.cast, self.commands, self.asked, world.participants)
            self.checked = True

    def memory_of(self, world: World, *sagas: Any) -> ProcessMemory:
        """What the saga's code, and these objects, hold now in a process."""
        elsewhere = [*world.participants.values(), *((each.factory, each.state) for each in self.cast.values())]
        return ProcessMemory([*self.runtime.code, *sagas], elsewhere, self.patched.values())

    def keep_memory(self, world: World) -> None:
        """A crash takes the saga's globals, and no replica sees another's."""
        memory = self.memory = self.memory or self.memory_of(world)
        world.cluster.on_death.append(lambda _: _ask_about_survivors(memory, world))
        if len(world.cluster.hosts) == 1:
            world.cluster.on_death.append(lambda _: memory.restore())
        else:
            replicas = ReplicaMemory(memory)
            world.scheduler.on_switch = replicas.load
            world.cluster.on_death.append(replicas.forget)

    def _add(self, name: str, participant: Participant, world: World) -> None:
        world.building = name
        fake = None if participant.factory is None else _built(name, participant.factory)
        world.building = None
        world.participants[name] = Stub(name, "", self.routes, world) if fake is None else fake
        if name not in self.seams and (seam := seam_for(fake)):
            self.seams[name] = seam
        if name in self.seams:
            world.provided[name] = self.seams[name].connect(world, name, fake)
        elif fake is None:
            world.provided[name] = world.participants[name]
        elif name in self.asked or participant.patch:
            world.provided[name] = watch(fake, name, self.routes, world)
        if participant.state and name in self.given:
            world.states.readers[name] = (participant.state, fake)

    def command_call(self, command: Any, world: World) -> Call:
        return self.commands.call(command, world)


def _ask_about_survivors(memory: ProcessMemory, world: World) -> None:
    if memory.is_shared:
        assumed(world.scheduler).add("globals that outlive a crash, since a fake or the store shares them")
    for kind in memory.survivors():
        seen = f"The saga has changed a {kind.__module__}.{kind.__qualname__} that it holds in a global or a closure."
        why = "A real crash would take what it holds, and the harness cannot put it back as it was."
        world.history.ask(Question(seen, why, "Build it in the saga's factory, or keep its data in the store."))


def _key_of(correlate: str | Correlate, event: Any) -> Any:
    """None for an event that lacks the field, such as a sweeper's tick."""
    if isinstance(correlate, str):
        return fields_of(event).get(correlate, getattr(event, correlate, None))
    try:
        return correlate(event)
    except (AttributeError, LookupError, TypeError):
        return None


def _participant(value: Participant | Factory, is_called: bool) -> Participant:
    """`is_called` says that the graph names the participant itself as a call."""
    participant = value if isinstance(value, Participant) else Participant(value)
    function = participant.factory
    if (
        function is not None
        and type(function) is not type
        and any(hasattr(each, "__code__") for each in layers(function))
    ):
        shape = shape_of(function)
        if shape.required or (is_called and shape.variadic):
            # It cannot be a factory, so the participant is this function itself.
            return replace(participant, factory=lambda: function)
    return participant


def _built(name: str, factory: Factory) -> Any:
    try:
        fake = resolve(factory())
    except Exception as error:
        if is_control_flow(error):
            raise
        raise SetupError(
            f"Building {name!r} raised {error!r}. Give a factory that works with no arguments: lambda: YourFake(...)."
        ) from error
    if fake is None:
        raise SetupError(
            f"The factory of {name!r} returned None. Make it return the fake; or, if this function is the "
            f"participant itself, write Participant(lambda: {label(factory)})."
        )
    return fake


def _patch_site(path: str) -> tuple[Any, str]:
    owner_path, _, attribute = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(
            f"patch={path!r} cannot be found: {error}. Name the global in the module that uses it: "
            'patch="shop.checkout.payments".'
        ) from error
    if not isinstance(owner, type) and isinstance(getattr_static(type(owner), attribute, None), property):
        raise SetupError(
            f"patch={path!r} is a property, which cannot be replaced on one object. Patch it on its class, or the "
            "attribute that it reads, or hand the fake to the saga as a parameter."
        )
    if not hasattr(owner, attribute):
        known = (f"{owner_path}.{name}" for name in dir(owner) if name[:2] != "__")
        raise SetupError(f"patch={path!r}: {owner_path} has no {attribute!r}. {suggestion(path, known)}")
    return owner, attribute
