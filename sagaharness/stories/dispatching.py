"""Call the user's dispatch, whatever its form, and gather the effects that it gives."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from sagaharness.introspection.signatures import shape_of
from sagaharness.model.errors import SetupError
from sagaharness.model.messages import is_record_class
from sagaharness.reports.masking import show
from sagaharness.stories.effects import Effect, effect_of
from sagaharness.stories.story import Scene, Story
from sagaharness.stories.typed import check_kinds


def is_factory(dispatch: Any) -> bool:
    """Whether it asks for no event, and so must be what makes a dispatch."""
    if not callable(dispatch):
        return False
    shape = shape_of(dispatch)
    return isinstance(dispatch, type) or not (shape.required or shape.variadic or "event" in shape.positional)


class Dispatcher:
    def __init__(self, dispatch: Any, story: Story, seed: int) -> None:
        self.offered = {"story": story, "seed": seed}
        kinds = {scene.kind for scene in story.events}
        if isinstance(dispatch, Mapping):
            check_kinds(story, dispatch, "The dispatch")
            self.injectors = {kind: self._bound(dispatch[kind]) for kind in kinds if kind in dispatch}
        else:
            self.injectors = dict.fromkeys(kinds, self._bound(dispatch))

    def _bound(self, function: Any) -> Callable[[Any], Any]:
        if not callable(function):
            raise SetupError(
                f"{show(function)} cannot be handed an event. "
                "Give a function of the event, a mapping from kind to such functions, or a SagaHarness."
            )
        asked = {name: self.offered[name] for name in shape_of(function).names[1:] if name in self.offered}
        return lambda event: function(event, **asked)

    def send(self, scene: Scene, event: Any, effects: list[Effect], resolve: Callable[[Any], Any]) -> None:
        """Add each effect as it comes, so that those before an exception are kept. `resolve` awaits a value."""
        if injector := self.injectors.get(scene.kind):
            given = resolve(injector(event))
            if hasattr(type(given), "__aiter__"):
                resolve(_add_each(given, scene.index, effects))
            else:
                _add(given, scene.index, effects)


def _add(value: Any, index: int, effects: list[Effect]) -> None:
    if type(value) is list or (type(value) is not dict and _holds_effects(value)):
        for each in value:
            _add(each, index, effects)
    elif value is not None:
        effects.append(effect_of(value, index))


def _holds_effects(value: Any) -> bool:
    return isinstance(value, Iterable) and not (
        isinstance(value, Mapping | str | bytes) or is_record_class(type(value))
    )


async def _add_each(values: AsyncIterator[Any], index: int, effects: list[Effect]) -> None:
    async for value in values:
        _add(value, index, effects)
