"""Build the user's own classes from a story's events, and hold effects to their models."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import lru_cache, reduce
from inspect import signature
from operator import getitem
from typing import Any

from sagaharness.formats.yaml_loader import Document, Location
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.messages import NO_EVENT, is_record_class, name_of, snake_case
from sagaharness.reports.masking import show
from sagaharness.stories.dropped_fields import check_none_dropped
from sagaharness.stories.effects import Effect, record_fields
from sagaharness.stories.story import TIME_PASSES, VERBATIM, Scene, Story, new_event

Types = Mapping[str, Callable[..., Any]] | Iterable[type]
Known = dict[str, Callable[..., Any]]


def by_kind(types: Types | None, tag: str) -> Known:
    """A class answers to its name, to that in snake case, and to the value that it fixes for its `tag` field."""
    if types is None or isinstance(types, Mapping):
        return {name_of(kind): cls for kind, cls in (types or {}).items()}
    known: Known = {}
    for cls in [types] if isinstance(types, type) else types:
        if not isinstance(cls, type):
            raise SetupError(f"{show(cls)} is not a class. Give a list of classes, or a mapping from kind to class.")
        known |= dict.fromkeys([cls.__name__, snake_case(cls.__name__), *_fixed_values(cls, tag)], cls)
    return known


def _fixed_values(cls: type, tag: str) -> list[str]:
    declared = getattr(cls, "__pydantic_fields__", {}).get(tag)
    values = (
        [declared.default, *getattr(declared.annotation, "__args__", ())] if declared else [getattr(cls, tag, None)]
    )
    return [value for value in values if isinstance(value, str)]


def check_kinds(story: Story, known: Mapping[str, Any], owner: str) -> None:
    for scene in story.events:
        if scene.kind not in known and scene.kind != TIME_PASSES:
            message = f"{owner} has nothing for the kind {scene.kind!r}. {suggestion(scene.kind, map(str, known))}"
            raise story.document.error(["events", scene.index, "kind"], message)


def build_event(story: Story, scene: Scene, fields: dict[str, Any], known: Known) -> Any:
    cls = known.get(scene.kind)
    if cls is None:
        if VERBATIM in fields:
            return NO_EVENT if fields[VERBATIM] is None else fields[VERBATIM]
        return new_event({"at": scene.at, "kind": scene.kind, **fields})
    location: Location = ("events", scene.index, VERBATIM) if VERBATIM in fields else ("events", scene.index)
    given = fields[VERBATIM] if VERBATIM in fields else _offered(cls, fields, at=scene.at, kind=scene.kind)
    try:
        event = _built_as_typed(cls, given, story.document, location)
    except (ValueError, TypeError) as error:
        name, cause = _first_problem(error)
        message = f"This event is not a valid {getattr(cls, '__name__', scene.kind)}: {cause}. Correct one of them."
        raise story.document.error([*location, name], message) from None
    if type(event) is cls:
        check_none_dropped(given, event, story.document, location)
    return event


def _built_as_typed(cls: Any, fields: Any, document: Document, location: Location) -> Any:
    """Where the class wants text, an unquoted date or number is the text that was typed."""
    try:
        return _built(cls, fields)
    except ValueError as error:
        if not (isinstance(fields, dict) and hasattr(error, "errors")):
            raise
        for problem in error.errors():
            path = problem["loc"]
            if problem["type"] == "string_type" and (text := document.as_typed([*location, *path], problem["input"])):
                with suppress(LookupError, TypeError):  # The path names a member of a union.
                    reduce(getitem, path[:-1], fields)[path[-1]] = text
    return _built(cls, fields)


def typed_effect(effect: Effect, known: Known) -> Effect:
    """The effect with its model's defaults and conversions. A `ValueError` says how it breaks the model."""
    if (cls := known.get(effect.kind)) is None:
        return effect
    try:
        fields = record_fields(_built(cls, _offered(cls, effect.fields, effect=effect.kind))) or {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{effect.kind} does not fit its model: {_first_problem(error)[1]}.") from None
    return replace(effect, fields=effect.fields | {name: item for name, item in fields.items() if name != "effect"})


def _offered(cls: Any, fields: dict[str, Any], **implied: Any) -> dict[str, Any]:
    """The fields, with those of `implied` that the class declares. A kind that has a default keeps it."""
    declared = _parameters(cls)
    return {
        name: value for name, value in implied.items() if name in declared and (name == "at" or declared[name])
    } | fields


@lru_cache(maxsize=1024)
def _parameters(cls: Any) -> dict[str, bool]:
    return {name: each.default is each.empty for name, each in signature(cls).parameters.items()}


def _built(cls: Any, fields: Any) -> Any:
    adapter = _adapter(cls)
    return adapter.validate_python(fields) if adapter else cls(**fields)


@lru_cache(maxsize=1024)
def _adapter(cls: Any) -> Any:
    if not (is_record_class(cls) or (isinstance(cls, type) and issubclass(cls, Enum))):
        return None
    from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter = TypeAdapter(cls)
    except PydanticUserError:
        return None
    return adapter if getattr(adapter, "pydantic_complete", True) else None


def _first_problem(error: Any) -> tuple[str, str]:
    """The field at fault and why, without the value, which may be a secret."""
    if not hasattr(error, "errors"):
        return "", str(error)
    problem = error.errors()[0]
    path = ".".join(map(str, problem["loc"]))
    return path.partition(".")[0], ": ".join(filter(None, [path, problem["msg"]]))
