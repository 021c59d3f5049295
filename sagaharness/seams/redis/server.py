"""The server's end of a connection, as fakeredis plays it."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import redis
from fakeredis import FakeServer
from fakeredis._commands import SUPPORTED_COMMANDS
from fakeredis._socket import FakeSocket

from sagaharness.extend import Scheduler, SetupError

Words = Sequence[bytes]
"""A command and its arguments."""
NOT_MODELLED = {"subscribe", "psubscribe", "ssubscribe", "monitor", "client reply", "client tracking", "client pause"}
"""After each of these, a request no longer gets one reply."""
HOUSEKEEPING = {"client", "discard", "hello", "multi", "script", "select", "unwatch"}
"""They change no data, and their failure would look like that of the next command. So they are not calls."""
CALLS = {name.partition(" ")[0] for name in SUPPORTED_COMMANDS} - HOUSEKEEPING - NOT_MODELLED
UNKNOWN = ("unknown command", "unknown subcommand", "unknown redis command")
"""How fakeredis says that it lacks a command, even one that a script calls."""


def name_in(words: Words, length: int = 1) -> str:
    return b" ".join(words[:length]).decode(errors="replace").lower()


def keys_in(server: FakeServer) -> dict[str, dict[Hashable, Any]]:
    """All that it holds, as tables: one of its strings, and one for each other key. No key expires by this."""
    tables: dict[str, dict[Hashable, Any]] = {"keys": {}}
    for number, database in server.dbs.items():
        for key, item in database._dict.items():
            if isinstance(item.value, bytes):
                tables["keys"][number, key] = _as_number(item.value)
            else:
                parts = item.value.items() if hasattr(item.value, "items") else enumerate(item.value)
                name = f"{number}:{key.decode(errors='replace')}"
                tables[name] = {part: _as_number(value) for part, value in parts}
    return tables


def _as_number(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return float(value)
    return repr(value)


class ServerConnection:
    def __init__(self, scheduler: Scheduler, server: FakeServer, db: int, protocol: int) -> None:
        self._scheduler, self._server = scheduler, server
        self._socket = FakeSocket(server, db, client_class=redis.Redis, client_info={"resp": protocol})

    def run(self, words: Words) -> Any:
        """The reply, which may be an error. A command such as BLPOP blocks."""
        if {name_in(words), name_in(words, 2)} & NOT_MODELLED:
            self._refuse(words, "which the harness does not model")
        self._socket._process_command(list(words))
        assert self._socket.responses is not None
        reply = self._socket.responses.get_nowait()
        if isinstance(reply, Exception) and any(sign in str(reply).lower() for sign in UNKNOWN):
            self._refuse(words, f"and fakeredis answered: {str(reply).strip()}")
        return reply

    def _refuse(self, words: Words, reason: str) -> None:
        command = name_in(words, 2 if name_in(words) in HOUSEKEEPING else 1).upper()
        self._scheduler.abort(
            SetupError(
                f"The run sent {command} to Redis, {reason}. "
                "Replace the code that sends it with a fake: Participant(YourFake, patch=...)."
            )
        )

    def has_script(self, sha: bytes) -> bool:
        return sha.lower() in self._server.script_cache

    def hang_up(self) -> None:
        """A client that has gone is no longer served from a list or a stream. What it has sent may still arrive."""
        if self._socket._blocked:
            self._socket._unblock_reason = b"timeout"
            with self._server.lock:
                self._socket._db.wake_all()
