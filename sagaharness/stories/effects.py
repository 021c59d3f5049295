"""What an event caused, in one form whatever the user's code made it of."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sagaharness.model.call import Call
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.messages import fields_of, is_record_class, name_of
from sagaharness.model.values import SCALARS, only_atoms
from sagaharness.reports.masking import show


@dataclass(slots=True, eq=False)
class Effect:
    event_index: int
    kind: str
    fields: dict[str, Any]
    aftermath: dict[str, Any] = field(default_factory=dict)
    """For a call, its `sent_at`, `took_effect` and `result`: a story may expect and save them like fields."""
    incidental: bool = False
    """A call to the saga's own store, which a story may expect but is never a surprise."""

    def as_dict(self) -> dict[str, Any]:
        return {**self.aftermath, **self.fields, "effect": self.kind}


def record_fields(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping or an object; None for a scalar or a sequence."""
    if isinstance(value, Mapping):
        return value
    if is_record_class(type(value)):
        computed = {name: getattr(value, name) for name in getattr(value, "__pydantic_computed_fields__", ())}
        return fields_of(value) | (getattr(value, "__pydantic_extra__", None) or {}) | computed
    return None if isinstance(value, (*SCALARS, list, tuple)) else fields_of(value) or None


def effect_of(value: Any, event_index: int) -> Effect:
    """A copy, so that what the app does to its objects later does not change what was seen."""
    if type(value) is dict and type(value.get("effect")) is str and only_atoms(map(type, value.values())):
        flat = value.copy()
        return Effect(event_index, flat.pop("effect"), flat)
    if isinstance(value, Mapping) and isinstance(value.get("effect"), str):
        kind = name_of(value["effect"])
    elif is_record_class(type(value)):
        kind = type(value).__name__
    else:
        raise SetupError(
            f"The dispatch gave {show(value)}, which is not an effect. "
            'Return or yield dicts with an "effect" key, or dataclass or pydantic objects.'
        )
    fields = {name: copied(item) for name, item in (record_fields(value) or {}).items() if name != "effect"}
    return Effect(event_index, kind, fields)


def effect_of_call(call: Call, event_index: int) -> Effect:
    aftermath = {"sent_at": call.at, "took_effect": call.took_effect, "result": call.result}
    return Effect(event_index, call.name, call.args, aftermath, call.endpoint.role == "store")


def described(kind: str, fields: Mapping[str, Any]) -> str:
    pairs = (f"{name}={show(value, name)}" for name, value in fields.items() if name != "effect")
    return f"{kind}({', '.join(pairs)})"


def kinds_of(effects: list[Effect]) -> str:
    counts = Counter(effect.kind for effect in effects)
    return ", ".join(kind if count == 1 else f"{kind} ({count:,})" for kind, count in counts.items()) or "nothing"
