"""How a graph file refers to classes and functions: by name, among those that the caller hands over."""

import builtins
import re
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

from sagaharness.model.errors import InjectedError, SetupError, suggestion

Names = Mapping[str, Any] | ModuleType | Iterable[Any]
CLASS_NAME = re.compile(r"([A-Za-z_]\w*\.)*[A-Z][A-Z0-9]*[a-z][A-Za-z0-9]*")
ALWAYS_KNOWN = {
    name: value for name, value in vars(builtins).items() if isinstance(value, type) and issubclass(value, Exception)
} | {"InjectedError": InjectedError}


class StandIn:
    """Holds the place of a name that nobody supplied. It is enough to check and draw a graph, but not to run it."""

    def __new__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise SetupError(
            f"The graph's file names {cls.__qualname__}, and a file cannot import anything. "
            f"Pass it in: CompensationGraph.load(path, names=[{cls.__qualname__.split('.')[0]}])."
        )


def refuse_stand_ins(classes: Iterable[type]) -> None:
    for each in classes:
        if issubclass(each, StandIn):
            each()


@cache
def _stand_in(name: str) -> type:
    bases = (StandIn, Exception) if name.endswith(("Error", "Exception")) else (StandIn,)
    return type(name.split(".")[-1], bases, {"__qualname__": name})


def namespace(names: Names | None) -> Mapping[str, Any] | None:
    if names is None or isinstance(names, Mapping):
        return names
    if isinstance(names, ModuleType):
        return vars(names)
    given: list[Any] = list(names) if isinstance(names, Iterable) and not isinstance(names, type) else [names]
    if not all(hasattr(value, "__name__") for value in given):
        raise SetupError(f"names cannot be {names!r}. Give a list of classes and functions, a mapping or a module.")
    return {value.__name__: value for value in given}


def look_up(name: str, known: Mapping[str, Any] | None) -> Any:
    if known is None:
        return ALWAYS_KNOWN.get(name) or _stand_in(name)
    known = {**ALWAYS_KNOWN, **known}
    if name in known:
        return known[name]
    # Only an enum is looked into: any attribute would let a file reach code that was not handed over.
    owner, _, member = name.rpartition(".")
    if isinstance(enum := known.get(owner), type) and issubclass(enum, Enum):
        known = {f"{owner}.{each}": value for each, value in enum.__members__.items()}
        member = name
    if member in known:
        return known[member]
    own = [each for each in known if each not in ALWAYS_KNOWN and not each.startswith("_")]
    raise SetupError(
        f"{name!r} is not among names=. Add it, or write text as {{literal: ...}}. {suggestion(name, own)}"
    )


def name_for(value: object) -> str | None:
    """The name by which a file can refer to a class, a function or an enum member."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type) and issubclass(value, StandIn):
        return value.__qualname__
    name = getattr(value, "__name__", "")
    return name if callable(value) and name.isidentifier() else None
