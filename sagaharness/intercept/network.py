"""Keep a run off the network: a search must never charge a real card a thousand times."""

import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn
from urllib.parse import urlsplit

from sagaharness.intercept.registry import Patch, apply, registry
from sagaharness.kernel.loop import VirtualLoop
from sagaharness.kernel.scheduler import Scheduler, active, current
from sagaharness.kernel.source import calling_line
from sagaharness.model.errors import SetupError

Address = tuple[str, int | None]
"""A host or a socket's path, and a port. With no port it stands for all."""
DEFAULT_PORTS = {"http": 80, "https": 443}


class Allowed:
    """The addresses that the user lets a run reach, and the programs and libraries that it may really use."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.addresses = {_parsed(entry) for entry in entries}
        self.vouched: set[Address] = set()
        """Where a seam itself connects."""
        self.uses = 0
        """It grows whenever a run is let out."""
        self.has_unwired_client = False
        """Whether a seam has asked about a client, which says more than that client's address would."""

    def has_name(self, name: str) -> bool:
        is_named = not self.addresses.isdisjoint([(name, None), (name.lower(), None)])
        self.uses += is_named
        return is_named

    def covers(self, host: str, port: int | None) -> bool:
        """With no `port`, whether the host may be looked up."""
        is_open = any(host == known and (None in (port, open_) or port == open_) for known, open_ in self.addresses)
        self.uses += is_open
        return is_open

    def resolved(self, host: str, numbers: Iterable[str]) -> None:
        """A client connects to the numbers that an allowed name stands for."""
        ports = [port for known, port in self.addresses if known == host]
        self.addresses |= {(number, port) for number in numbers for port in ports}


def allowed_in(scheduler: Scheduler) -> Allowed:
    allowed: Allowed = scheduler.locals[Allowed]
    return allowed


def owners(scheduler: Scheduler) -> dict[Any, str]:
    """The participant behind each host and port of this run, for the clients that have a seam."""
    found: dict[Any, str] = scheduler.locals.setdefault(owners, {})
    return found


def written(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def at_line() -> str:
    line = calling_line()
    return f" at {line}" if line else ""


def _parsed(entry: Any) -> Address:
    if isinstance(entry, str):
        if entry.startswith(("/", "./", "\0")):
            return entry, None
        with suppress(ValueError):
            parts = urlsplit(entry if "//" in entry else f"//{entry}")
            if parts.hostname:
                return parts.hostname, parts.port or DEFAULT_PORTS.get(parts.scheme)
    raise SetupError(
        f'allow cannot hold {entry!r}. Give a host and port, or a socket\'s path: allow=["localhost:5432"].'
    )


def refuse(scheduler: Scheduler, host: str, port: int | None, attempt: str = "", scheme: str = "") -> NoReturn:
    address = written(host, port)
    scheme = scheme or next((name for name, usual in DEFAULT_PORTS.items() if usual == port), "")
    if not attempt and (owner := owners(scheduler).get((host, port))):
        _end(
            scheduler,
            f"The run tried to reach {owner!r}, at {address}{at_line()}, through a client that the harness does not "
            "support. Nothing was sent. Use one that it does, such as httpx or requests, or replace the client "
            "with a fake: Participant(YourFake, patch=...).",
        )
    _end(
        scheduler,
        f"The run tried to {attempt or f'reach {address}'}{at_line()}, and no participant owns that. "
        "Nothing was sent. Give it a fake, Participant(make_app, url=...) or Participant(YourFake, patch=...); "
        f"or, if every run may really go there, pass allow=[{address!r}].",
        url=f"{scheme}://{address}" if scheme else None,
    )


def _end(scheduler: Scheduler, message: str, url: str | None = None) -> NoReturn:
    mistake = SetupError(message)
    mistake.unowned_url = url
    if current():
        scheduler.abort(mistake)
    scheduler.failure = scheduler.failure or mistake
    raise mistake


def _guarding() -> Scheduler | None:
    """The run behind this code, which may be on a real thread that the run made."""
    return current() or (active.scheduler if hasattr(threading.current_thread(), "_made_by_run") else None)


def _check(scheduler: Scheduler, address: Any) -> None:
    host, port = address[:2] if isinstance(address, tuple) else (address, None)
    host = os.fsdecode(host) if isinstance(host, str | bytes) else str(host)
    host = host.lower() if isinstance(address, tuple) else host
    port = int(port) or None if str(port).isdigit() else None
    if not allowed_in(scheduler).covers(host, port):
        refuse(scheduler, host, port)


def guarded(owner: Any, name: str, address_of: Callable[..., Any]) -> Patch:
    real = getattr(owner, name)

    @wraps(real)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if (scheduler := _guarding()) and (address := address_of(*args, **kwargs)):
            _check(scheduler, address)
        return real(*args, **kwargs)

    return owner, name, checked


def _connecting(name: str) -> Patch:
    owner, _, checked = guarded(socket.socket, name, _destination)

    def connect(connection: socket.socket, address: Any) -> Any:
        outcome = checked(connection, address)
        # Given a name, the socket looks it up by itself.
        if isinstance(address, tuple) and (scheduler := _guarding()) and (peer := _peer(connection)):
            allowed_in(scheduler).resolved(os.fsdecode(address[0]).lower(), peer[:1])
        return outcome

    return owner, name, connect


def _look_up(owner: Any, name: str, numbers_in: Callable[[Any], Iterable[str]]) -> Patch:
    real = getattr(owner, name)

    @wraps(real)
    def checked(host: Any, *args: Any) -> Any:
        scheduler = _guarding()
        if scheduler is None or not host:
            return real(host, *args)
        if name == "gethostbyname" and host == socket.gethostname():
            return "127.0.0.1"  # Libraries ask this to name their workers.
        _check(scheduler, (host, args[0] if args else None))
        answer = real(host, *args)
        allowed_in(scheduler).resolved(os.fsdecode(host).lower(), list(numbers_in(answer)))
        return answer

    return owner, name, checked


def _peer(connection: socket.socket, *_: Any, **__: Any) -> Any:
    """Where a connection leads, since it may be older than the run. One end of a pair leads nowhere."""
    try:
        return connection.getpeername()
    except OSError:
        return None


def _destination(connection: socket.socket, *args: Any) -> Any:
    return args[-1]


def _not_on_the_loop(name: str, address_of: Callable[..., Any]) -> Patch:
    async def refused(loop: VirtualLoop, *args: Any, **options: Any) -> None:
        _check(loop.scheduler, address_of(*args, **options))
        _end(
            loop.scheduler,
            f"The run opens an asyncio connection{at_line()}. The address is allowed, but the virtual event loop "
            "holds no sockets. Use a sync client there, or give it a fake: Participant(YourFake, patch=...).",
        )

    return VirtualLoop, name, refused


def _stream_to(factory: Any, host: Any = None, port: Any = None, **options: Any) -> Any:
    return (host, port) if host else _peer(options["sock"])


def _datagrams_to(factory: Any, local_addr: Any = None, remote_addr: Any = None, **options: Any) -> Any:
    return remote_addr or local_addr


async def _getaddrinfo(loop: VirtualLoop, host: Any, port: Any, **options: Any) -> Any:
    """asyncio would ask on a worker, whose stack does not show who wants to know."""
    return socket.getaddrinfo(host, port, **options)


async def _subprocess(loop: VirtualLoop, *_: Any, **__: Any) -> None:
    _end(
        loop.scheduler,
        f"The run starts a program through asyncio{at_line()}, but the virtual event loop holds no sockets or pipes. "
        "Nothing was started. Write `await asyncio.to_thread(subprocess.run, ...)`, or give the code that starts it "
        "a fake: Participant(YourFake, patch=...).",
    )


def _own_name(name: str = "", real: Callable[[str], str] = socket.getfqdn) -> str:
    """Libraries ask for the machine's full name, which would take a look-up."""
    return socket.gethostname() if not name and _guarding() else real(name)


_init_thread = threading.Thread.__init__


def _mark_thread(thread: Any, *args: Any, **kwargs: Any) -> None:
    _init_thread(thread, *args, **kwargs)
    # `current_thread` itself makes a dummy for a thread that Python did not start.
    if type(thread).__name__ != "_DummyThread" and _guarding():
        thread._made_by_run = True


registry.add(
    "A run reaches only the addresses that it is allowed to.",
    _connecting("connect"),
    _connecting("connect_ex"),
    guarded(socket.socket, "sendto", _destination),
    guarded(socket.socket, "sendmsg", lambda sock, *args: args[3] if args[3:] else _peer(sock)),
    *(guarded(socket.socket, name, _peer) for name in ("send", "sendall", "sendfile")),
    *(guarded(ssl.SSLSocket, name, _peer) for name in ("send", "write")),
    guarded(socket, "getnameinfo", lambda address, flags: address),
    # `socket.getaddrinfo` calls this one, however it was imported.
    _look_up(sys.modules["_socket"], "getaddrinfo", lambda answer: (entry[4][0] for entry in answer)),
    _look_up(socket, "gethostbyname", lambda answer: [answer]),
    _look_up(socket, "gethostbyname_ex", lambda answer: answer[2]),
    _look_up(socket, "gethostbyaddr", lambda answer: ()),
    (socket, "getfqdn", _own_name),
    (threading.Thread, "__init__", _mark_thread),
)
# The virtual loop is ours, so its guards can stay on.
apply(
    [
        _not_on_the_loop("create_connection", _stream_to),
        _not_on_the_loop("create_unix_connection", lambda factory, path=None, **_: path),
        _not_on_the_loop("create_datagram_endpoint", _datagrams_to),
        _not_on_the_loop("sock_connect", _destination),
        (VirtualLoop, "getaddrinfo", _getaddrinfo),
        (VirtualLoop, "_make_subprocess_transport", _subprocess),
    ]
)
