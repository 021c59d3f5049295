"""Work out how to build the user's saga and how to hand it an event."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from sagaharness.hosts.plain import Entry, PlainHost
from sagaharness.hosts.runtime import Runtime
from sagaharness.intercept.event_loops import with_loop_on_demand
from sagaharness.introspection.members import public_methods
from sagaharness.introspection.signatures import Shape, shape_of
from sagaharness.kernel.awaiting import resolve
from sagaharness.machines.models import fire, machine_of
from sagaharness.model.errors import SLIP, NoEventError, SetupError, nearest, suggestion
from sagaharness.model.messages import NO_EVENT
from sagaharness.world.world import World

Hook = str | Callable[..., Any] | None


def label(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__qualname__", None) or type(function).__name__


def _event_parameter(function: Callable[..., Any], available: Collection[str]) -> str | None:
    """The first parameter, unless it names a participant; then the first other one that has no default."""
    shape = shape_of(function)
    if shape.positional and shape.names[0] not in available:
        return shape.names[0]
    return next((name for name in shape.names if name in shape.required and name not in available), None)


def wanted(function: Callable[..., Any], available: Collection[str], *, takes_event: bool = False) -> tuple[str, ...]:
    """The participants that a function asks for by parameter name."""
    shape = shape_of(function)
    event = _event_parameter(function, available) if takes_event else None
    names = [name for name in shape.names if name != event]
    if event and shape.positional[:1] != (event,) and nearest(event, set(available) - set(names), SLIP):
        names.append(event)  # A misspelt participant, rather than an event that comes late in the signature.
    for name in names:
        if name in shape.required and name not in available:
            remedy = "store=YourStore" if name == "store" else f"participants={{{name!r}: YourFake}}"
            guess = nearest(name, set(available) - set(names))
            raise SetupError(
                f"{label(function)} takes {name!r}, which nothing provides. "
                + (f"Is {guess!r} meant to be it? Then rename one. Otherwise pass " if guess else "Pass ")
                + f"{remedy}, or give the parameter a default."
            )
    return tuple(name for name in names if name in available)


class PlainRuntime(Runtime):
    def __init__(
        self, factory: Callable[..., Any] | None, hooks: Mapping[str, Hook], available: Collection[str]
    ) -> None:
        self.factory, self.hooks, self.code = factory, hooks, (factory, *hooks.values())
        has_factory = factory is not None
        self.asks: dict[str, tuple[str, ...]] = {}
        """For each plain function, the participants that it takes."""
        self.signatures: dict[str, tuple[Shape, str | None]] = {}
        """And its shape, with the name of its parameter for the event."""
        for role, hook in hooks.items():
            if hook is None or (has_factory and (isinstance(hook, str) or callable(hook))):
                continue
            if not callable(hook):
                remedy = "a method's name or a function" if has_factory else "a function, or the saga's class first"
                raise SetupError(f"{role} cannot be {hook!r}. Give {remedy}.")
            self.asks[role] = wanted(hook, available, takes_event=role != "recover")
            self.signatures[role] = shape_of(hook), _event_parameter(hook, self.asks[role])
        if not (has_factory or hooks["start"] or hooks["handle"]):
            raise SetupError("The harness has no saga. Pass its class, SagaHarness(Checkout), or start=a_function.")
        self.factory_asks = wanted(factory, available) if factory else ()

    def takes(self, available: Collection[str]) -> Collection[str]:
        return {*self.factory_asks, *(name for asks in self.asks.values() for name in asks)}

    def host(self, world: World) -> PlainHost:
        return PlainHost(world, self.build, self.entry_of)

    def build(self, provided: Mapping[str, Any]) -> Any:
        factory = self.factory
        if factory is None:
            return None
        return resolve(with_loop_on_demand(factory, {name: provided[name] for name in self.factory_asks}))

    def entry_of(self, saga: Any, provided: Mapping[str, Any]) -> Entry:
        hooks = self.hooks
        entry = Entry(starts_once=hooks["handle"] is not None)
        if hooks["recover"]:
            entry.recover = self._bound("recover", hooks["recover"], saga, provided)
        handle = hooks["handle"] or ("handle" if callable(getattr(saga, "handle", None)) else None)
        if hooks["start"]:
            entry.start = self._bound("start", hooks["start"], saga, provided)
            if hooks["start"] == handle or "bus" not in provided:
                handle = hooks["handle"]
        if handle:
            handler = self._bound("handle", handle, saga, provided)
            entry.handle = lambda delivery: handler(delivery.event)
        elif ("bus" in provided or not entry.start) and (machine := machine_of(saga)):
            entry.handle = partial(fire, saga, machine)
        if not (entry.start or entry.handle):
            if not callable(getattr(saga, "run", None)):
                methods = public_methods(type(saga))
                example = "send" if "send" in methods else next(iter(methods), "place")
                raise SetupError(
                    f"{type(saga).__name__} has no handle or run method, and is no transitions model. "
                    f"Say where it begins: start={example!r}, or handle={example!r} if it reacts to events."
                )
            entry.start = self._bound("start", "run", saga, provided)
        return entry

    def _bound(self, role: str, hook: Any, saga: Any, provided: Mapping[str, Any]) -> Callable[..., Any]:
        """The hook as a function of the event, or for `recover` of nothing."""
        if self.factory is None:
            asks = self.asks[role]
            function = partial(hook, **{name: provided[name] for name in asks})
            shape, event = self.signatures[role]
            if role != "recover" and event and shape.positional[:1] != (event,):
                return partial(_call_by_name, function, event)
            takes_event = shape.variadic or event is not None
            needs_event = takes_event and not shape.required.issubset(asks)
        else:
            given = 0 if isinstance(hook, str) else 1
            target = getattr(saga, hook, None) if isinstance(hook, str) else hook
            if not callable(target):
                raise SetupError(
                    f"{type(saga).__name__} has no method {hook!r}. {suggestion(hook, public_methods(type(saga)))}"
                )
            function, shape = partial(target, saga) if given else target, shape_of(target)
            takes_event, needs_event = shape.accepts(given + 1), not shape.accepts(given)
            if not (shape.is_certain or takes_event) and needs_event:
                takes_event = True  # Its decorator may supply the rest.
            elif needs_event and (not takes_event or (role == "recover" and shape.is_certain)):
                lambda_ = "lambda saga" if role == "recover" else "lambda saga, event"
                raise SetupError(
                    f"{role} cannot call {label(target)}{shape.signature} with what it has. "
                    f"Pass a function that can: {role}={lambda_}: ..."
                )
        if role == "recover" or (role == "handle" and takes_event):
            return function
        return partial(_call, function, takes_event, needs_event)


def _call(function: Callable[..., Any], takes_event: bool, needs_event: bool, event: Any) -> Any:
    if event is not NO_EVENT:
        return function(event) if takes_event else function()
    if needs_event:
        raise NoEventError
    return function()


def _call_by_name(function: Callable[..., Any], name: str, event: Any) -> Any:
    if event is NO_EVENT:
        raise NoEventError(
            f"{label(function)} takes {name!r}, which nothing provides. If it is the event, pass one. "
            f"Otherwise pass participants={{{name!r}: YourFake}}."
        )
    return function(**{name: event})
