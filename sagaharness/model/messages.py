"""Names and fields of events and commands, whatever they are made of."""

import re
from collections.abc import Callable, Mapping, MutableSequence
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

NAME_FIELDS = ("type", "kind", "event", "command", "name", "event_type", "command_type", "action")


class NoEvent(Enum):
    """Starts a saga whose `start` takes no event."""

    NO_EVENT = "start"


NO_EVENT = NoEvent.NO_EVENT


class Command(dict[str, Any]):
    """A command that has no class, as sent by `bus.publish(name, **fields)`. Fields read as keys or attributes."""

    __slots__ = ("_name",)

    def __init__(self, name: str, fields: Mapping[str, Any] | None = None) -> None:
        super().__init__(fields or {})
        self._name = name

    def __getattr__(self, field: str) -> Any:
        if field in self:
            return self[field]
        if field == "name":
            return self._name
        raise AttributeError(field)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == self._name
        return super().__eq__(other) is True and getattr(other, "_name", self._name) == self._name

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{field}={value!r}' for field, value in self.items())})"


class Reader(NamedTuple):
    fields: Callable[[Any], Mapping[str, Any]]
    name: Callable[[Any], str] | None


_readers: dict[type, Reader] = {}


def register_message(
    cls: type, fields: Callable[[Any], Mapping[str, Any]], *, name: Callable[[Any], str] | None = None
) -> None:
    """Say how to read the fields of a class and its subclasses. `name` names a message, if its class does not."""
    _readers[cls] = Reader(fields, name)


def reader_of(kind: type) -> Reader | None:
    return next((_readers[base] for base in kind.__mro__ if base in _readers), None) if _readers else None


def name_of(message: object) -> str:
    """The name by which graphs and faults refer to a message, a message class or a call."""
    kind: Any = type(message)
    if _readers and kind is not Command and (reader := reader_of(kind)) and reader.name:
        return reader.name(message)
    if _slots(kind) is not None:
        return type(message).__name__
    if isinstance(message, Enum):
        return message.value if isinstance(message.value, str) else message.name
    if isinstance(message, str):
        return message
    if isinstance(message, type):
        return message.__name__
    if isinstance(message, Command):
        return message._name
    if isinstance(message, dict):
        for field in NAME_FIELDS:
            if isinstance(message.get(field), str | Enum):
                return name_of(message[field])
    elif type(message) is tuple and message and isinstance(message[0], str):
        return message[0]
    return type(message).__name__


def possible_names(message: object, *, trusts_type: bool = True) -> set[str]:
    """With its name, any text in a dict that could as well be that. Only the field `type` is known to name one."""
    names = {name_of(message)}
    if not isinstance(message, dict) or isinstance(message, Command) or reader_of(type(message)):
        return names
    texts = {field: name_of(value) for field, value in message.items() if isinstance(value, str | Enum)}
    return names if trusts_type and "type" in texts else names.union(texts.values())


def is_record_class(cls: object) -> bool:
    """Whether it is a dataclass, a pydantic model, an attrs class or a named tuple."""
    marks = "__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__", "_field_defaults"
    return isinstance(cls, type) and any(hasattr(cls, mark) for mark in marks)


def fields_of(message: Any) -> dict[str, Any]:
    """The public fields of a dataclass, a pydantic, attrs or protobuf message, a named tuple, a dict or an object."""
    if _readers and (reader := reader_of(type(message))):
        return dict(reader.fields(message))
    if hasattr(type(message), "ListFields"):
        return _protobuf_fields(message)
    if (slots := _slots(message.__class__)) is not None:
        fields = {name: value for name, value in getattr(message, "__dict__", {}).items() if name[0] != "_"}
        for name in slots:
            if hasattr(message, name):
                fields[name] = getattr(message, name)
        return fields
    if isinstance(message, dict):
        return dict(message)
    if not isinstance(message, tuple):
        return {}
    if names := getattr(message, "_fields", None):
        return dict(zip(names, message, strict=True))
    if len(message) == 2 and isinstance(message[1], dict):
        return dict(message[1])
    return {f"arg{position}": value for position, value in enumerate(message[1:])}


def _protobuf_fields(message: Any) -> dict[str, Any]:
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = None if field.has_presence and not message.HasField(field.name) else getattr(message, field.name)
        is_repeated = isinstance(value, MutableSequence)
        fields[field.name] = dict(value) if isinstance(value, Mapping) else list(value) if is_repeated else value  # type: ignore[arg-type]
    return fields


@lru_cache(maxsize=1024)
def _slots(cls: Any) -> tuple[str, ...] | None:
    """The public slots of a class whose instances keep their fields as attributes; None for any other."""
    if issubclass(cls, Enum | str | type | dict | tuple):
        return None
    declared = (vars(base).get("__slots__", ()) for base in reversed(cls.__mro__))
    names = (name for slots in declared for name in ([slots] if isinstance(slots, str) else slots))
    return tuple(name for name in names if name[0] != "_")


@lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    """`ChargeCard` as `charge_card`, and `SendSMSCode` as `send_sms_code`."""
    if name.isupper():
        return name.lower()
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-. ]", "_", name).lower()
