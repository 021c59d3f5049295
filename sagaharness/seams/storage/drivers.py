"""Find the real connections that an object holds. Each driver is a module with the same few names."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import Any

from sagaharness.extend import ATOMS, Uncopied

DRIVERS = {"sqlalchemy": "alchemy", "flask_sqlalchemy": "alchemy", "sqlite3": "sqlite"}
DEPTH, WIDTH = 3, 50


def driver_of(value: Any) -> Any:
    """The driver whose library this object comes from, or None."""
    kind: Any = type(value)
    return _driver_of_class(kind)


def is_database(value: Any) -> bool:
    """Whether it is a library's own way to a database, such as a connection or an engine."""
    return bool(driver_of(value)) or type(value).__module__.startswith("aiosqlite.")


@lru_cache(maxsize=1024)
def _driver_of_class(kind: type) -> Any:
    for base in kind.__mro__:
        if (library := base.__module__.partition(".")[0]) in DRIVERS:
            # A mapped class inherits from SQLAlchemy too, but is the user's data.
            return None if hasattr(kind, "__mapper__") else import_module(f"{__package__}.{DRIVERS[library]}")
    return None


def held_by(values: Iterable[Any], depth: int = DEPTH) -> Iterator[tuple[Any, Any]]:
    """Each object of a database library that is among the values or in their attributes, with its driver."""
    for value in islice(values, WIDTH):
        kind = type(value)
        if kind in ATOMS or kind is set or (kind in (dict, list) and not value) or issubclass(kind, (Uncopied, type)):
            continue
        if driver := driver_of(value):
            yield driver, value
        elif depth:
            parts = value.values() if kind is dict else value if kind in (list, tuple) else _attributes(value)
            yield from held_by(list(islice(parts, WIDTH)), depth - 1)


def _attributes(value: Any) -> Iterable[Any]:
    if type(value) is ModuleType:
        return ()
    slots = (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()) if name[:2] != "__")
    return [*getattr(value, "__dict__", {}).values(), *slots]


def connections_in(values: Iterable[Any]) -> list[tuple[Any, Any]]:
    found = ((driver, driver.connection_in(value)) for driver, value in held_by(values))
    return list({id(connection): (driver, connection) for driver, connection in found if connection}.values())
