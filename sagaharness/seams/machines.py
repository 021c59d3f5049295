"""Sagas that are `transitions` models."""

import sys
from functools import partial
from typing import Any

from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.history import Delivery
from sagaharness.model.messages import snake_case
from sagaharness.simulation.simulation import Simulation


def machine_of(saga: Any) -> Any:
    """The machine that drives this model, or None."""
    if "transitions" not in sys.modules or not hasattr(saga, "trigger"):
        return None
    from transitions import Machine

    # A machine gives its model a `trigger` that is a partial of one of its own methods, locked or not.
    todo = [getattr(saga, "trigger", None)]
    while todo:
        part = todo.pop()
        if isinstance(part, partial):
            todo += [*part.args[:1], part.func]
        elif isinstance(owner := getattr(part, "__self__", None), Machine):
            return owner
    return None


def transition_mark(scope: str, trigger: str, source: str, rank: int) -> str:
    """Names a transition in every run, though each builds its own machine. `rank` tells alternatives apart."""
    return f"#{rank} {trigger} from {source} in {scope}"


def watch_transitions(simulation: Simulation) -> set[str]:
    """Collect the mark of each transition that this run takes, with `<source` and `>destination`.

    The classes are patched, not the machine, since a saga may pickle it or share it.
    """
    parts: set[str] = set()
    for module, name, noting in (
        ("transitions.core", "Transition", _noting),
        ("transitions.extensions.asyncio", "AsyncTransition", _noting_async),
    ):
        if kind := getattr(sys.modules.get(module), name, None):
            # The one place that every transition passes, an internal one too, before a callback can raise.
            simulation.patch(kind, "_eval_conditions", noting(kind._eval_conditions, parts))
    return parts


def _noting(evaluate: Any, parts: set[str]) -> Any:
    def noting(transition: Any, data: Any) -> Any:
        if passed := evaluate(transition, data):
            parts.update(_parts(data.machine, data.event, transition))
        return passed

    return noting


def _noting_async(evaluate: Any, parts: set[str]) -> Any:
    async def noting(transition: Any, data: Any) -> Any:
        if passed := await evaluate(transition, data):
            parts.update(_parts(data.machine, data.event, transition))
        return passed

    return noting


def _parts(machine: Any, event: Any, transition: Any) -> list[str]:
    # Only a nested machine has a separator. Ask that first, since a machine is slow to say what it lacks.
    separator = getattr(machine.state_cls, "separator", "")
    scope = separator and separator.join(getattr(machine, "prefix_path", ()))
    prefix = scope and scope + separator
    source = prefix + transition.source
    parts = [f"<{source}"] if transition.dest is None else [f"<{source}", f">{prefix}{transition.dest}"]
    if event is not None and transition in (alternatives := event.transitions.get(transition.source, ())):
        parts.append(transition_mark(scope, event.name, source, alternatives.index(transition)))
    return parts


def fire(saga: Any, machine: Any, delivery: Delivery) -> Any:
    """Fire the trigger that the event names. What a trigger returns is no command."""
    name = delivery.name if hasattr(saga, delivery.name) else snake_case(delivery.name)
    if delivery.origin == "outside" and not hasattr(saga, name):
        triggers = machine.get_nested_triggers() if hasattr(machine, "get_nested_triggers") else machine.events
        if name not in triggers:
            hint = suggestion(name, (trigger for trigger in triggers if not trigger.startswith("to_")))
            raise SetupError(f"The machine has no trigger {name!r} for the event {delivery.name}. {hint}")
    fired = saga.trigger(name) if isinstance(delivery.event, str) else saga.trigger(name, delivery.event)
    return _discarded(fired) if hasattr(fired, "__await__") else None


async def _discarded(fired: Any) -> None:
    await fired
