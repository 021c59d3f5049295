"""Say which participant is behind each connection to Redis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from sagaharness.extend import STORE, Guard, Scheduler, Seam, SetupError, World, suggestion

LIBRARIES = ("redis", "valkey")
Address = tuple[str, int] | str
"""A host and a port, or a socket's path."""


@dataclass
class Owner:
    name: str
    server: Any
    """A `fakeredis.FakeServer`."""
    scripts: Mapping[str, str] = field(default_factory=dict)
    """The name of a Lua script's calls, by its SHA-1."""


def owners(scheduler: Scheduler) -> dict[Any, Owner]:
    """Those of this run, by their fake server and by their address. The one under None has all other addresses."""
    found: dict[Any, Owner] = scheduler.locals.setdefault(owners, {})
    return found


def owner_of(scheduler: Scheduler, connection: Any) -> Owner | None:
    known = owners(scheduler)
    if server := getattr(connection, "_server", None):
        return known.get(server)
    return known.get(address_of(connection)) or known.get(None)


def address_of(connection: Any) -> Address:
    return address_in(
        {name: getattr(connection, name) for name in ("path", "host", "port") if hasattr(connection, name)}
    )


def address_in(options: Mapping[str, Any]) -> Address:
    path: str | None = options.get("path")
    return path or (options.get("host", "localhost").lower(), int(options.get("port", 6379)))


def claim(world: World, owner: Owner, key: Any) -> None:
    first = owners(world.scheduler).setdefault(key, owner)
    if first is not owner:
        raise SetupError(f"{first.name!r} and {owner.name!r} are the same Redis. Give each its own url or server.")
    if owner.name == STORE and (readers := Guard(world.scheduler).store_readers) is not None:
        readers[STORE] = partial(fake_server().keys_in, owner.server)


def fake_server() -> ModuleType:
    try:
        return import_module("sagaharness.seams.redis.server")
    except ImportError as error:
        raise SetupError(f"Redis is played by fakeredis ({error}). Run pip install 'sagaharness[redis]'.") from None


def check_command(name: str, scripts: Mapping[str, str]) -> None:
    owner, _, command = name.partition(".")
    if command not in (known := {*fake_server().CALLS, *scripts.values()}):
        hint = suggestion(name.lower(), [f"{owner}.{each}" for each in known])
        raise SetupError(f"No call is named {name!r}. A call to Redis has its command's name, in lower case. {hint}")


def is_client(value: object) -> bool:
    kind: Any = type(value)
    return _is_client_class(kind)


@lru_cache(maxsize=1024)
def _is_client_class(kind: type) -> bool:
    return any(
        base.__module__.partition(".")[0] in LIBRARIES and "execute_command" in vars(base) for base in kind.__mro__
    )


class OwnClient(Seam):
    """For a factory that returns a client. The saga gets that itself, and its connections make the calls."""

    hands_over = True
    bounds = ("a Redis that never loses data and checks no password",)

    def connect(self, world: World, name: str, fake: Any) -> Any:
        pool: Any = getattr(fake, "connection_pool", None)
        if pool and hasattr(pool.connection_class, "_decode"):  # Any other is asked about when it is used.
            fake_server()
            server = pool.connection_kwargs.get("server") or pool.connection_class(**pool.connection_kwargs)._server
            claim(world, Owner(name, server), server)
        return fake

    def check_name(self, name: str) -> None:
        check_command(name, {})
