"""Catch set-up mistakes before they can pass for findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from sagaharness.hosts.entries import label
from sagaharness.hosts.runtime import Runtime
from sagaharness.introspection.members import calls_of, find, public_methods
from sagaharness.introspection.signatures import shape_of
from sagaharness.model.errors import SLIP, SetupError, nearest, suggestion
from sagaharness.model.fault import Fault
from sagaharness.model.graph import Graph
from sagaharness.model.messages import fields_of, snake_case
from sagaharness.model.participant import Participant
from sagaharness.model.together import flattened
from sagaharness.seams.commands import Commands
from sagaharness.world.idle import MOST_BEATS
from sagaharness.world.instances import Correlate
from sagaharness.world.routes import STORE, Routes
from sagaharness.world.seam import Seam


def check_arguments(
    factory: Any, graph: Any, participants: Any, invariants: Iterable[Any], now: Any, seed: Any
) -> None:
    if not (factory is None or callable(factory) or isinstance(factory, Runtime)):
        kind = type(factory).__name__
        raise SetupError(
            f"Each run needs a fresh saga, not an instance of {kind}. Pass its class: SagaHarness({kind})."
        )
    if graph is not None and not isinstance(graph, Graph):
        raise SetupError(f"graph cannot be {graph!r}. Give CompensationGraph(*steps) or CompensationGraph.load(path).")
    is_mapping = isinstance(participants, Mapping) and all(isinstance(name, str) for name in participants)
    if participants is not None and not is_mapping:
        raise SetupError('participants must map names to fakes: participants={"payments": FakePayments}.')
    for name in participants or ():
        if "." in name or not name:
            raise SetupError(f"A participant cannot be named {name!r}. Give it a plain name, such as 'payments'.")
    if not all(map(callable, invariants)):
        raise SetupError("Each invariant must be a function of the run: invariants=[lambda run: ...].")
    if now is not None and not isinstance(now, datetime):
        raise SetupError(f"now cannot be {now!r}. Give a datetime.")
    if not isinstance(seed, int):
        raise SetupError(f"seed cannot be {seed!r}. Give a whole number.")


def check_races(replicas: Any, correlate: Any) -> None:
    if replicas is not None and (type(replicas) is not int or replicas < 1):
        raise SetupError(f"replicas cannot be {replicas!r}. Give a whole number, such as 2.")
    if not (correlate is None or isinstance(correlate, str) or callable(correlate)):
        raise SetupError(f"correlate cannot be {correlate!r}. Give a field's name, or a function of the event.")


def checked_beats(max_beats: Any) -> int | None:
    if max_beats is None or (type(max_beats) is int and 0 <= max_beats < MOST_BEATS):
        return max_beats
    raise SetupError(f"max_beats cannot be {max_beats!r}. Give a whole number below {MOST_BEATS:,}, such as 500.")


def check_correlated(correlate: Correlate | None, given: Any, events: Iterable[Any]) -> None:
    """A misspelt field would make all events one instance."""
    events = [event for event in flattened(events) if not isinstance(event, timedelta)]
    if correlate and events and all(correlate(event) is None for event in events):
        hint = suggestion(given, fields_of(events[0])) if isinstance(given, str) else "Make it return the saga's id."
        raise SetupError(f"correlate finds nothing in any event, such as {events[0]!r}. {hint}")


def check_events(events: Iterable[Any], *, may_be_drawn: bool = False) -> None:
    """Refuse what a saga would take for an event and ignore."""
    for event in flattened(events):
        if isinstance(event[0] if type(event) in (list, tuple) and event else event, Fault):
            raise SetupError("A fault is not an event. Call harness.inject(*plan) first, and then run().")
        if isinstance(event, timedelta) and event < timedelta(0):
            raise SetupError(f"Time cannot move by {event!r}. Give a timedelta that is not below 0.")
        if not may_be_drawn and type(event).__module__.startswith("hypothesis."):
            raise SetupError("A strategy is not an event. Give it to fuzz(), or draw from it with @given.")


def check_reach(cast: Mapping[str, Participant], routes: Routes) -> None:
    """Refuse a participant that the saga could never reach."""
    for name, each in cast.items():
        if not isinstance(each.seam, Seam | None):
            raise SetupError(f"The seam of {name!r} cannot be {each.seam!r}. Give an instance of extend.Seam.")
    if STORE in routes.participants and routes.has_store:
        raise SetupError("Both store= and a participant are named 'store'. Rename the participant.")
    if routes.has_store and cast[STORE].url is not None:
        raise SetupError("A store cannot have a url. Move it to participants=, where its requests count as reads.")
    for name in routes.named:
        owner, _, request = name.partition(".")
        if " /" in request and not (owner in routes.participants and routes.participants[owner].url is not None):
            raise SetupError(
                f"The graph names the request {name!r}, but {owner!r} has no url. "
                f'Pass participants={{{owner!r}: Participant(make_app, url="https://{owner}.test")}}.'
            )


def check_factory(factory: Any, hooks: Mapping[str, Any], indirect: set[str]) -> None:
    """`indirect` names the participants that the saga reaches through a client of its own."""
    if isinstance(factory, Runtime):
        if given := next((role for role, hook in hooks.items() if hook is not None), None):
            raise SetupError(f"{type(factory).__name__} runs the saga by itself. Leave out {given}=.")
    elif factory and (taken := min(indirect & shape_of(factory).required, default=None)):
        raise SetupError(
            f"{label(factory)} takes {taken!r}, but that participant is reached by its url or its seam. Pass it the "
            f"address, or its client, yourself: SagaHarness(lambda: {label(factory)}({taken}=...))."
        )


def check_spelling(factory: Any, routes: Routes, asked: set[str]) -> None:
    """Refuse a participant that nothing takes, beside a like name that has no fake."""
    unprovided = set(shape_of(factory).names if callable(factory) else ()) | asked
    unprovided -= {*routes.participants, "bus", *([STORE] if routes.has_store else [])}
    for name, given in routes.participants.items():
        is_reached = name in asked or given.patch or given.url or given.seam
        if not is_reached and (guess := nearest(name, unprovided, SLIP)):
            raise SetupError(f"Nothing takes the participant {name!r}, and {guess!r} has no fake. Rename it {guess!r}.")


def check_fakes(cast: Mapping[str, Participant], commands: Commands, asked: set[str], fakes: dict[str, Any]) -> None:
    """Check that each declared transaction, and each call in the graph, has somewhere to go."""
    for owner, methods in commands.routes.transactions.items():
        for method in methods or ():
            if find(fakes[owner], f"{owner}.{method}") is None:
                hint = suggestion(method, public_methods(fakes[owner]))
                raise SetupError(f"transactions= names {method!r}, which {owner!r} lacks. {hint}")
    graph = commands.routes.graph
    if graph is None:
        return
    for name in graph.names:
        owner, _, method = name.partition(".")
        given = cast.get(owner)
        if given is None:
            if method and (guess := nearest(owner, cast.keys() | asked, SLIP)):
                raise SetupError(
                    f"The graph names {name!r}, but nothing takes {owner!r}. Did you mean '{guess}.{method}'?"
                )
            _check_command(name, graph, commands, fakes)
        elif given.seam:
            given.seam.check_name(name)
        elif not (given.url or given.patch or owner in asked):
            raise SetupError(
                f"The graph names {name!r}, but the saga is never handed {owner!r}. Give its factory or function a "
                "parameter of that name (behind a lambda, if a decorator hides its own), or say where it is found: "
                f'Participant(..., patch="shop.checkout.{owner}").'
            )
        elif given.factory and not given.url:
            _check_method(name, graph, fakes[owner])


def _check_method(name: str, graph: Graph, fake: Any) -> None:
    function = find(fake, name)
    if function is None:
        owner = name.partition(".")[0]
        hint = suggestion(name, calls_of(owner, fake))
        raise SetupError(
            f"The graph names {name!r}, which {type(fake).__name__} lacks. Add the method (if it is on a returned "
            f"object, annotate that return type), or fix the name. {hint}"
        )
    step = graph.by_action.get(name)
    names = shape_of(function).names if step and step.key else ()
    if step and step.key and step.key not in names and (guess := nearest(step.key, names, SLIP)):
        raise SetupError(f"{name} has no argument {step.key!r} to hold its key. Did you mean key={guess!r}?")


def _check_command(name: str, graph: Graph, commands: Commands, fakes: dict[str, Any]) -> None:
    if "." in name or commands.route(name, fakes).replies:
        return
    method = snake_case(name)
    handlers = {snake_case(other) for other in graph.names}
    for owner in commands.routes.participants:
        if guess := nearest(method, set(public_methods(fakes[owner])) - handlers, 0.9):
            raise SetupError(
                f"Nothing handles {name!r}, but {owner!r} has {guess}(). Make the two names agree: {method}()."
            )
    for step in graph.by_undo.get(name, ()):
        action = commands.route(step.action, fakes)
        if action.stateful:
            raise SetupError(
                f"{action.participant!r} handles {step.action} but not its undo {name}. Add {method}(self, command)."
            )


def check_succeeded(succeeded: Any, graph: Graph | None) -> None:
    if succeeded is not None and not callable(succeeded):
        raise SetupError(f'succeeded cannot be {succeeded!r}. Give a function: lambda run: run.result == "confirmed".')
    if succeeded is not None and graph is None:
        raise SetupError("succeeded= is compared with the steps that stand. Give graph=CompensationGraph(...) too.")
