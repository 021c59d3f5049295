"""Tell the arguments that say what a call is about from those that differ on every try."""

import re
from collections.abc import Container, Hashable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from sagaharness.model.call import Call
from sagaharness.model.messages import fields_of, snake_case
from sagaharness.model.values import ATOMS, SCALARS, comparable, hashable

INCIDENTAL_NAME = re.compile(
    r"(^|_)(attempts?|try|tries|retry|retries|timestamp|ts|nonce|trace|traceparent|span|timeout|deadline)(_|$)"
    r"|^(now|request|seq|sequence|version|(x_)?(request|message|msg|event|command|correlation|causation)_id)$"
    r"|^(sent|created|issued|requested|updated|occurred|submitted)_(at|time)$"
)
POSITIONAL = re.compile(r"arg\d+")
REMARK = re.compile(r"reason|note|memo|comment|description|status|state|cause|error|(failed|failing)_\w+")
"""Fields that describe the call itself, so an undo may well differ from its action in them."""
MEASURE = re.compile(r"(\w+_)?(amount|total|quantity|qty|count|units|price|cents)")
UUID_TEXT = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}")
MAY_NAME_THE_CASE = ("request_id", "correlation_id")
"""Incidental only if they are random: "r17" is more likely the request that the saga is about."""
RANDOM_TEXT = re.compile(r"[0-9a-f]{8}")
FRESH = "<fresh>"
NEAR = 1.0
"""How many seconds from the call's own time a value may be and still be its timestamp."""


@lru_cache(maxsize=4096)
def sounds_incidental(name: object) -> bool:
    return isinstance(name, str) and INCIDENTAL_NAME.search(snake_case(name)) is not None


def is_incidental(name: object, value: Any, call: Call) -> bool:
    """Whether this is a try's counter, trace id or timestamp."""
    if name in MAY_NAME_THE_CASE and isinstance(value, str) and not RANDOM_TEXT.search(value):
        return False
    if sounds_incidental(name) and isinstance(value, SCALARS):
        return True
    return any(abs(seconds - call.at.timestamp()) <= NEAR for seconds in _as_timestamps(value))


def _as_timestamps(value: Any) -> list[float]:
    """Each Unix time that the value could stand for."""
    if type(value) in (int, float):
        return [value / unit for unit in (1, 10**3, 10**6, 10**9)] if 1e8 < value < 1e20 else []
    try:
        if isinstance(value, str) and len(value) > 15 and value[4] == "-":
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            return [value.timestamp(), value.replace(tzinfo=value.tzinfo or UTC).timestamp()]
    except (ValueError, OverflowError):
        pass
    return []


def item_of(call: Call, *, keep_ids: bool = False, without: Container[str] = ()) -> Hashable:
    """What the call is about: its arguments without the key, incidental values and, by default, random ids."""
    if without:
        return _item_of(call, keep_ids, without)
    items = call.items = call.items or {}
    return items[keep_ids] if keep_ids in items else items.setdefault(keep_ids, _item_of(call, keep_ids, ()))


def _item_of(call: Call, keep_ids: bool, without: Container[str]) -> Hashable:
    key = call.endpoint.step.key if call.endpoint.step and not keep_ids else None
    plain = {name: value for name, value in call.args.items() if name != key and name not in without}
    if all(map(_is_plainly_no_id_or_time, plain.values())) and not any(map(sounds_incidental, plain)):
        return frozenset(plain.items())
    return hashable(_essence(comparable(plain), call, key, keep_ids))


def _essence(value: Any, call: Call, key: str | None, keep_ids: bool) -> Any:
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        kept = (name for name in value if name != key and not is_incidental(name, value[name], call))
        return {name: _essence(value[name], call, key, keep_ids) for name in kept}
    if isinstance(value, list | tuple):
        return [_essence(item, call, key, keep_ids) for item in value]
    if keep_ids:
        return value
    if isinstance(value, str):
        return UUID_TEXT.sub(FRESH, value) if len(value) >= 32 else value
    return FRESH if isinstance(value, UUID) and value.version == 4 else value


def _is_plainly_no_id_or_time(value: Any) -> bool:
    return len(value) < 16 if type(value) is str else type(value) is int and value < 1e8


def find_key(name: str, args: Mapping[str, Any], depth: int = 2) -> Any:
    """The idempotency key: an argument, or a field of one (a request object, a dict of headers)."""
    if name in args:
        return args[name]
    for value in args.values() if depth else ():
        if type(value) not in ATOMS and (key := find_key(name, fields_of(value), depth - 1)) is not None:
            return key
    return None
