"""Refuse a fault or a target that nothing in the harness could match."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sagaharness.assembly.recipe import Recipe
from sagaharness.introspection.members import calls_of, find
from sagaharness.model.errors import SLIP, SetupError, nearest, suggestion
from sagaharness.model.fault import Fault
from sagaharness.model.messages import name_of
from sagaharness.model.together import flattened
from sagaharness.seams.storage.drivers import driver_of, is_database
from sagaharness.seams.storage.scope import STATEMENTS
from sagaharness.seams.stubs import Stub
from sagaharness.world.database import CALL_NAMES
from sagaharness.world.routes import STORE
from sagaharness.world.simulation import Simulation


def check_target(fault: Fault, recipe: Recipe, fakes: dict[str, Any], events: Iterable[Any]) -> None:
    """Refuse a fault that nothing in this harness could ever match."""
    target, graph = fault.target, recipe.graph
    if graph and target == graph.escalation_call:
        raise SetupError(f"{target!r} is the escalation, which is never faulted. Aim {fault!r} at a step or its undo.")
    if fault.is_pause:
        _check_moment(target, recipe, fakes, events)
    else:
        (_check_call_or_event if fault.kind == "duplicate" else check_name)(target, recipe, fakes, events)
    if isinstance(fault.after, str | tuple):
        _check_moment(fault.after if isinstance(fault.after, str) else fault.after[0], recipe, fakes, events)
    step = graph.by_action.get(target) if graph else None
    if fault.does.request == "partly" and not (step and step.partly):
        raise SetupError(f"{fault!r} has no part of the work to do. Write Step({target!r}, ..., partly=a_function).")
    if fault.kind == "error" and target.partition(".")[0] not in recipe.cast and "." not in target:
        route = recipe.commands.route(target, fakes)
        if not route.failures:
            option = "undo_fails_with" if route.role == "undo" else "fails_with"
            raise SetupError(f"The command {target} has no failure to inject. Give its step {option}=TheReplyClass.")


def _check_call_or_event(name: str, recipe: Recipe, fakes: dict[str, Any], events: Iterable[Any]) -> None:
    """An event that is a string or a dict can have any name, even `payment.charged` beside `payment.charge`."""
    if not ("." in name and _has_messages(recipe)):
        check_name(name, recipe, fakes, events)


def _check_moment(name: str, recipe: Recipe, fakes: dict[str, Any], events: Iterable[Any]) -> None:
    """It may also be an event for `start`. A harness that has none is given them later, by `run`."""
    names = set(map(name_of, flattened(events)))
    if name not in names and (names or name.partition(".")[0] in fakes or nearest(name, recipe.routes.named, SLIP)):
        _check_call_or_event(name, recipe, fakes, events)


def check_name(name: str, recipe: Recipe, fakes: dict[str, Any], events: Iterable[Any]) -> None:
    if name in recipe.routes.named:
        return
    owner, dot, _ = name.partition(".")
    known = set(recipe.routes.named)
    for each, fake in fakes.items():
        known.update(calls_of(each, fake) if each in recipe.asked or each in recipe.patched else ())
    if owner in recipe.seams:
        recipe.seams[owner].check_name(name)
        return
    if name in CALL_NAMES.values():
        return  # The saga may open a database by itself.
    if owner == STORE and is_database(fakes.get(STORE)):
        raise SetupError(f"No call is named {name!r}. {suggestion(name, CALL_NAMES.values())}")
    if owner in fakes and driver_of(fakes[owner]) and name.partition(".")[2] in STATEMENTS:
        return
    if owner in fakes:
        open_ended = isinstance(fakes[owner], Stub)
        # Any read of a stub is possible, so only a near miss can be told from one.
        if (dot and not nearest(name, known, SLIP)) if open_ended else find(fakes[owner], name):
            return
    elif not dot and (guess := _slip_for_participant(name, recipe, fakes)):
        raise SetupError(f"No call, event or participant is named {name!r}. Did you mean {guess!r}?")
    elif not any(other.endswith(f".{name}") for other in known) and _has_messages(recipe):
        known.update(map(name_of, flattened(events)))
        if name in known or not nearest(name, known, SLIP) or any(cls.__name__ == name for cls in _all_classes()):
            return
    in_full = next((other for other in sorted(known) if other.endswith(f".{name}")), name)
    raise SetupError(f"No call or event is named {name!r}. {suggestion(in_full, known)}")


def _slip_for_participant(name: str, recipe: Recipe, fakes: dict[str, Any]) -> str | None:
    """An event may well have a name like a participant's, but hardly the same letters."""
    if _has_messages(recipe):
        return next((owner for owner in fakes if sorted(owner) == sorted(name)), None)
    return nearest(name, fakes, 0.75)


def _has_messages(recipe: Recipe) -> bool:
    hooks = recipe.hooks
    if hooks["handle"] or "bus" in recipe.asked:
        return True
    if hooks["start"] or not hasattr(recipe.factory, "run"):
        return not hooks["start"]
    # Only a built saga shows whether it is a machine.
    with Simulation(recipe) as trial:
        try:
            trial.boot()
            return trial.history.reacts
        finally:
            trial.close()


def _all_classes() -> Iterator[type]:
    todo: list[type] = [object]
    seen = set()
    while todo:
        subclasses: list[type] = type.__subclasses__(todo.pop())
        for cls in subclasses:
            if id(cls) not in seen:
                seen.add(id(cls))
                todo.append(cls)
                yield cls
