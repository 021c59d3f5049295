"""`save:` takes a value from an effect, and `{{saved.name}}` puts it into a later event."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sagaharness.model.copies import copied
from sagaharness.stories.effects import Effect, record_fields
from sagaharness.stories.values import plain

OPEN_BRACES = '{{"{{"}}'
"""Stands for two braces, in text that must not be read as a reference."""
REFERENCE = re.compile(r"\{\{\s*saved\.([\w-]+)\s*\}\}|" + re.escape(OPEN_BRACES))
ATTEMPTED_REFERENCE = re.compile(r"\{\{\s*saved?\s*[.\[][^{}]*\}?\}?", re.IGNORECASE)
SELECTOR = re.compile(r"effects\.(?P<kind>[^\[\]]+)\[(?P<position>\d{1,9})\](?P<path>(?:\.[^.\[\]]+|\[\d{1,9}\])+)")
_STEP = re.compile(r"\.([^.\[\]]+)|\[(\d+)\]")


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of plain data, with `change` applied to each text that has two opening braces."""
    if type(value) is dict:
        return {key: map_text(item, change) for key, item in value.items()}
    if type(value) is list:
        return [map_text(item, change) for item in value]
    return change(value) if type(value) is str and "{{" in value else value


def escaped(value: Any) -> Any:
    """The value, written so that filling it in gives it back."""
    return map_text(value, lambda text: text.replace("{{", OPEN_BRACES))


def filled(value: Any, saved: Mapping[str, Any]) -> Any:
    def fill(text: str) -> Any:
        if (whole := REFERENCE.fullmatch(text)) and whole[1]:
            return copied(saved[whole[1]])
        return REFERENCE.sub(lambda found: _as_text(saved[found[1]]) if found[1] else "{{", text)

    return map_text(value, fill)


def _as_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return "" if value is None else value.isoformat() if hasattr(value, "isoformat") else str(value)


def select(selector: str, effects: Sequence[Effect]) -> Any:
    """The value that a selector points at, or a `LookupError` that says which part of it is missing."""
    parts = SELECTOR.fullmatch(selector)
    assert parts
    of_kind = [effect for effect in effects if effect.kind == parts["kind"]]
    if int(parts["position"]) >= len(of_kind):
        raise LookupError(f"the event caused {len(of_kind) or 'no'} {parts['kind']}")
    value: Any = of_kind[int(parts["position"])].as_dict()
    for name, position in _STEP.findall(parts["path"]):
        try:
            value = (record_fields(value) or {})[name] if name else value[int(position)]
        except (LookupError, TypeError):
            raise LookupError(f"that {parts['kind']} has no {name or f'[{position}]'}") from None
    return value
