"""An activity that the user did not give is itself a call, by its name, to a fake or a stub."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from temporalio import activity
from temporalio.common import RawValue

from sagaharness.extend import STORE, Call, Route, SetupError, World, calling_line, current, shape_of, snake_case
from sagaharness.temporal.sdk import ActivityContext, ActivityDefinition, dynamic_activity


class Lost(TimeoutError):
    """Nothing comes back, so the server sees the attempt time out."""


@dataclass(eq=False, kw_only=True)
class ActivityRoute(Route):
    def timeout(self, call: Call) -> Any:
        return super().timeout(call) if self.step and self.step.times_out_with else Lost(f"{self.name} timed out")


def note_line(run_id: str, name: str) -> None:
    """Where the workflow asks for an activity. A report shows that as the line of the call."""
    if (scheduler := current()) and scheduler.tracing:
        scheduler.locals[note_line, run_id, name] = calling_line(name)


class Calls:
    def __init__(self, world: World, definitions: Mapping[str | None, ActivityDefinition]) -> None:
        self.world, self.definitions = world, definitions
        self.unanswered: set[bytes] = set()
        """The tokens of the attempts that a stub answered with None, whatever type the workflow expects."""

    @dynamic_activity
    async def call(self, payloads: Sequence[RawValue]) -> Any:
        info = activity.info()
        call = self._call(info.activity_type, payloads)
        if line := self.world.scheduler.locals.get((note_line, info.workflow_run_id, info.activity_type)):
            asyncio.current_task().lines = [(None, line)]  # type: ignore[union-attr]
        try:
            answer = await self.world.call_async(call)
        except Lost:
            answer = await asyncio.get_running_loop().create_future()
        if answer is None and call.endpoint.is_stub:
            self.unanswered.add(info.task_token)
        return answer

    def _call(self, name: str, payloads: Sequence[RawValue]) -> Call:
        owner, method, function = self._receiver(name)
        definition = self.definitions.get(name)
        types = _types(function, len(payloads)) or (definition and definition.arg_types)
        hints = types if types and len(types) == len(payloads) else None
        args = tuple(activity.payload_converter().from_payloads([each.payload for each in payloads], hints))
        if function is None:
            declared = [each for each in shape_of(definition.fn).positional if each != "self"] if definition else []
            names = [*declared, *(f"arg{position}" for position in range(len(declared), len(args)))]
            route = self.world.route(name, ActivityRoute, is_stub=True, instant=True)
            return Call(route, dict(zip(names, args, strict=False)))
        try:
            named = shape_of(function).bind(args, {})
        except TypeError as error:
            self.world.scheduler.abort(
                SetupError(f"The fake of the activity {name} cannot take its {len(args)} arguments: {error}. Make it.")
            )
        # The graph may name it with its participant, as it does any other call.
        route = self.world.route(f"{owner}.{method}" if method else name, ActivityRoute)
        if route.role == "read":
            route = self.world.route(name, ActivityRoute, participant=owner)
        return Call(route, named, (_in_activity, (ActivityContext.current(), function, args), {}))

    def _receiver(self, name: str) -> tuple[str | None, str | None, Callable[..., Any] | None]:
        """The participant, its method if it is not called itself, and the function. A stub lists no members."""
        fakes = {owner: fake for owner, fake in self.world.participants.items() if owner != STORE and dir(fake)}
        if callable(fakes.get(name)):
            return name, None, fakes[name]
        prefix, dot, method = name.partition(".")
        places = [(prefix, method)] if dot and prefix in fakes else []
        places += [(owner, method) for owner in fakes for method in dict.fromkeys([name, snake_case(name)])]
        found = [(owner, method) for owner, method in places if callable(getattr(fakes[owner], method, None))]
        if len(owners := sorted({owner for owner, _ in found})) > 1 and found[0][0] != prefix:
            self.world.scheduler.abort(
                SetupError(f"{' and '.join(map(repr, owners))} could each answer the activity {name}. Let one of them.")
            )
        return (*found[0], getattr(fakes[found[0][0]], found[0][1])) if found else (None, None, None)


def _types(function: Callable[..., Any] | None, count: int) -> list[type] | None:
    """Those of its first parameters, if it declares them all."""
    with suppress(NameError, TypeError, KeyError):
        if function is not None:
            hints = get_type_hints(function)
            return [hints[name] for name in shape_of(function).positional[:count]]
    return None


def _in_activity(context: ActivityContext, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """A fake runs on a fiber of its own, and may ask for `activity.info()`."""
    ActivityContext.set(context)
    return function(*args)
