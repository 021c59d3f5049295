"""Stand in for the socket of each redis-py connection. Pools, retries, pipelines, scripts and locks stay real.

A client may outlive a run, so nothing of a run is kept on its connections.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sagaharness.extend import Guard, Question, Scheduler, SetupError, at_line, current, registry, replace, world_of
from sagaharness.seams.redis.failures import ENDS_CONNECTION
from sagaharness.seams.redis.seam import address_of, owner_of

if TYPE_CHECKING:
    from sagaharness.seams.redis.session import Session

REASON = "A command to Redis goes to the participant that is that server."
WIRING = "Give store=sagaharness.redis.Redis(), or make Redis(url).as_participant() a participant."


def _sessions(scheduler: Scheduler) -> dict[Any, "Session"]:
    """Those of the running process, by connection. They end with it, and its keys and locks do not."""
    process = scheduler.running
    if _sessions not in process.locals:
        sessions = process.locals[_sessions] = {}
        process.on_death[id(sessions)] = lambda: [each.server.hang_up() for each in sessions.values()]
    found: dict[Any, Session] = process.locals[_sessions]
    return found


def _session(scheduler: Scheduler, connection: Any) -> "Session":
    from sagaharness.seams.redis.session import Session  # Late, since it needs fakeredis.

    sessions, owner = _sessions(scheduler), owner_of(scheduler, connection)
    assert owner is not None
    if connection not in sessions:
        sessions[connection] = Session(world_of(scheduler), owner, connection)
    return sessions[connection]


def _connect(scheduler: Scheduler, connection: Any, *_: Any, **__: Any) -> None:
    listeners = [type(getattr(callback(), "__self__", None)) for callback in connection._connect_callbacks]
    if any(kind.__name__ == "CacheProxyConnection" for kind in listeners):
        scheduler.abort(SetupError("The harness does not model CLIENT TRACKING. Test with a client that has no cache."))


def _disconnect(scheduler: Scheduler, connection: Any, *_: Any, **__: Any) -> None:
    if session := _sessions(scheduler).pop(connection, None):
        session.server.hang_up()


def _can_read(scheduler: Scheduler, connection: Any, *_: Any, **__: Any) -> bool:
    session = _sessions(scheduler).get(connection)
    return bool(session and session.replies)


def _send(scheduler: Scheduler, connection: Any, command: Any, *_: Any, **__: Any) -> None:
    _session(scheduler, connection).send(command)


async def _send_async(scheduler: Scheduler, connection: Any, command: Any, *_: Any, **__: Any) -> None:
    try:
        await _session(scheduler, connection).send_async(command)
    except BaseException:
        if current() is scheduler:
            _disconnect(scheduler, connection)  # As redis-py does when it is cancelled.
        raise


def _read(scheduler: Scheduler, connection: Any, disable_decoding: bool = False, *_: Any, **__: Any) -> Any:
    replies = _session(scheduler, connection).replies
    if not replies:
        scheduler.abort(SetupError("The run waits for a message that Redis pushes, which the harness does not model."))
    reply = replies.popleft()
    if isinstance(reply, ENDS_CONNECTION):
        _disconnect(scheduler, connection)
    if isinstance(reply, Exception):
        raise reply
    return _rebuilt(reply, bytes if disable_decoding else connection.encoder.decode)


def _rebuilt(reply: Any, decode: Callable[[bytes], Any]) -> Any:
    if isinstance(reply, list):
        return [_rebuilt(each, decode) for each in reply]
    if isinstance(reply, dict):
        return {_rebuilt(key, decode): _rebuilt(value, decode) for key, value in reply.items()}
    return decode(reply) if isinstance(reply, bytes) else reply


def _simulating(connection: Any, method: str) -> Scheduler | None:
    """The run that stands in for this connection's socket, if any."""
    scheduler = current()
    if scheduler is None:
        return None
    if hasattr(connection, "_server"):
        return scheduler if world_of(scheduler).in_saga and owner_of(scheduler, connection) else None
    if owner_of(scheduler, connection):
        return scheduler
    if method in ("connect", "send_packed_command"):
        _check_real(scheduler, connection)
    return None


def _check_real(scheduler: Scheduler, connection: Any) -> None:
    address = address_of(connection)
    host, port = (address, None) if isinstance(address, str) else address
    if not Guard(scheduler).allows(host, port):
        where = f"{host}{f':{port}' if port else ''}{at_line()}"
        scheduler.abort(SetupError(f"No participant is the Redis at {where}. Nothing was sent. {WIRING}"))
    _ask(scheduler, "a real Redis")


def _ask(scheduler: Scheduler, what: str) -> None:
    if (world := world_of(scheduler)).in_saga:
        seen = f"The saga uses {what} that is neither its store nor a participant."
        why = "Its commands cannot be made to fail, and no crash can fall between them."
        world.history.ask(Question(seen, why, f"Use redis-py's own client. {WIRING}"))


def _either(real: Any, method: str, virtual: Callable[..., Any]) -> Any:
    @wraps(real)
    def plain(connection: Any, *args: Any, **options: Any) -> Any:
        scheduler = _simulating(connection, method)
        return (partial(virtual, scheduler) if scheduler else real)(connection, *args, **options)

    @wraps(real)
    async def awaited(connection: Any, *args: Any, **options: Any) -> Any:
        if not (scheduler := _simulating(connection, method)):
            return await real(connection, *args, **options)
        if virtual is _send:
            return await _send_async(scheduler, connection, *args, **options)
        return virtual(scheduler, connection, *args, **options)

    return awaited if iscoroutinefunction(real) else plain


METHODS: dict[str, Callable[..., Any]] = {
    "connect": _connect,
    "disconnect": _disconnect,
    "can_read": _can_read,
    "send_packed_command": _send,
    "read_response": _read,
}


def _intercept(name: str, module: ModuleType) -> None:
    kind = getattr(module, name, None) or module.Connection
    own = {method: real for method, real in vars(kind).items() if method in METHODS}
    registry.add(REASON, *((kind, method, _either(real, method, METHODS[method])) for method, real in own.items()))


def _watch_other_fakes(module: ModuleType) -> None:
    """A command that is a call does not come this way."""
    real = module.BaseFakeSocket.sendall

    def sendall(scheduler: Scheduler, socket: Any, data: Any) -> None:
        _ask(scheduler, "a server of fakeredis")
        real(socket, data)

    registry.add(
        "A Redis whose commands are not seen is asked about.", replace(module.BaseFakeSocket, "sendall", sendall)
    )


WATCHED: dict[str, Callable[[ModuleType], object]] = {
    "redis.connection": partial(_intercept, "AbstractConnection"),
    "redis.asyncio.connection": partial(_intercept, "AbstractConnection"),
    "fakeredis._clients._sync": partial(_intercept, "FakeBaseConnection"),
    "fakeredis._clients._async": partial(_intercept, "FakeBaseAsyncConnection"),
    "fakeredis._core._database": lambda _: import_module("sagaharness.seams.redis.locks"),
    "fakeredis._socket._base": _watch_other_fakes,
    "fakeredis._basefakesocket": _watch_other_fakes,
}
for _module, _add_patches in WATCHED.items():
    registry.when_imported(_module, _add_patches)
registry.catch_up(*(name for name in WATCHED if name in sys.modules))
