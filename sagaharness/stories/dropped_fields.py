"""Dataclasses and models drop a key that they do not know, so a misspelt field would silently keep its default."""

from collections.abc import Mapping
from functools import lru_cache
from inspect import signature
from typing import Any

from sagaharness.formats.yaml_loader import Document, Location
from sagaharness.model.errors import nearest, suggestion
from sagaharness.model.messages import is_record_class
from sagaharness.stories.effects import record_fields

REMARKS = frozenset({"actor", "project_id", "comment", "description", "note", "notes"})
"""Keys for the reader. Torus Saga allows the first two on any event."""


def check_none_dropped(given: Any, built: Any, document: Document, location: Location) -> None:
    if isinstance(given, list) and isinstance(built, list | tuple):
        for position, (item, part) in enumerate(zip(given, built, strict=False)):
            check_none_dropped(item, part, document, [*location, position])
    elif isinstance(given, dict) and (parts := record_fields(built)):
        if not isinstance(built, Mapping):
            _check_keys(given, type(built), document, location)
        for key, item in given.items():
            if isinstance(item, list | dict) and key in parts:
                check_none_dropped(item, parts[key], document, [*location, key])


def _check_keys(given: dict[Any, Any], cls: Any, document: Document, location: Location) -> None:
    spellings = _spellings(cls)
    unknown = [str(key) for key in given if not any(key in each for each in spellings.values())]
    left_out = [name for name, each in spellings.items() if each.isdisjoint(given) and name != "kind"]
    for key in unknown if left_out else ():
        if not key.startswith("x-") and (key not in REMARKS or nearest(key, left_out, 0.8)):
            raise document.error(
                [*location, key],
                f"{cls.__name__} has no field {key!r}, so it would be dropped. {suggestion(key, left_out)} "
                f"If it is only for the reader, call it x-{key}.",
            )


@lru_cache(maxsize=1024)
def _spellings(cls: Any) -> dict[str, set[str]]:
    """The keys that set each field. Empty for a class that deals with unknown keys itself."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    validators = getattr(getattr(cls, "__pydantic_decorators__", None), "model_validators", {}).values()
    if not is_record_class(cls) or config.get("extra") or any(each.info.mode != "after" for each in validators):
        return {}
    if not (declared := getattr(cls, "__pydantic_fields__", None)):
        return {name: {name} for name in signature(cls).parameters}
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    spellings = {}
    for name, field in declared.items():
        alias = field.validation_alias or name
        keys = [getattr(choice, "path", [choice])[0] for choice in getattr(alias, "choices", [alias])]
        spellings[keys[0]] = {*keys, name} if by_name else set(keys)
    return spellings
