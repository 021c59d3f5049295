"""As much of PostgreSQL's wire protocol as it takes to tell what a client asks, and when the answer is complete."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaharness.postgres.clock import with_functions

# From the client
QUERY, PARSE, BIND, DESCRIBE, EXECUTE, CLOSE, SYNC, FLUSH = b"QPBDECSH"
COPY_DONE, COPY_FAIL, TERMINATE, STARTUP = b"cfX\0"
# From the server
READY, ERROR, COMPLETE, SUSPENDED, COPY_IN, PARAMETER_TYPES, DATA_ROW = b"ZECsGtD"
AUTHENTICATION, SETTING, BACKEND_KEY = b"RSK"

REQUEST_ENDS = (QUERY, SYNC, FLUSH, COPY_DONE, COPY_FAIL, TERMINATE, STARTUP)
"""After one of these, the client waits."""
ANSWER_ENDS = {QUERY: b"Z", SYNC: b"Z", PARSE: b"1", BIND: b"2", CLOSE: b"3", DESCRIBE: b"Tn", EXECUTE: b"CIs"}
INTEGERS, TEXTS, BOOLEAN = (20, 21, 23), (19, 25, 1042, 1043), 16
"""The ids of those types."""


class Message(NamedTuple):
    kind: int
    body: bytes = b""

    def __bytes__(self) -> bytes:
        return bytes([self.kind] if self.kind else []) + struct.pack("!i", len(self.body) + 4) + self.body

    def strings(self, count: int) -> tuple[list[str], bytes]:
        """The first so many strings, and the rest."""
        *strings, rest = self.body.split(b"\0", count)
        return [each.decode(errors="replace") for each in strings], rest


def take_messages(buffer: bytearray) -> Iterator[Message]:
    """Each that has arrived whole. The first of a connection has no kind, and begins with a length below 2**24."""
    while len(buffer) >= 5:
        start = 1 if buffer[0] else 0
        end = start + int.from_bytes(buffer[start : start + 4])
        if len(buffer) < end:
            return
        message = Message(buffer[0], bytes(buffer[start + 4 : end]))
        del buffer[:end]
        yield message


def extended_query(sql: str) -> list[Message]:
    return [Message(PARSE, b"\0" + sql.encode() + bytes(3)), Message(BIND, bytes(8)), Message(EXECUTE, bytes(5))]


def query(sql: str) -> Message:
    return Message(QUERY, sql.encode() + b"\0")


def startup_parameters(message: Message) -> dict[str, str]:
    words = message.body[4:].decode().split("\0")
    return {name: value for name, value in zip(words[::2], words[1::2], strict=False) if name}


def error_message(code: str, text: str) -> Message:
    return Message(ERROR, f"SERROR\0VERROR\0C{code}\0M{text}\0\0".encode())


def error_text(message: Message) -> str:
    fields = {part[:1]: part[1:] for part in message.body.decode(errors="replace").split("\0")}
    return f"{fields['M']} ({fields['C']})"


@dataclass
class Request:
    """What a client sends before it waits."""

    messages: list[Message] = field(default_factory=list)
    queries: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    """The SQL that it executes, with its parameters."""


class Requests:
    """Reads a client's bytes, and remembers the statements that it has prepared."""

    def __init__(self) -> None:
        self.complete: deque[Request] = deque()
        self._buffer, self._open = bytearray(), Request()
        self._prepared: dict[str, tuple[str, tuple[int, ...]]] = {}
        self._portals: dict[str, tuple[str, tuple[Any, ...]]] = {}
        self._last_parsed = ""

    def feed(self, data: bytes) -> None:
        self._buffer += data
        for message in take_messages(self._buffer):
            self._read(message)
            self._open.messages.append(_on_the_runs_clock(message))
            if message.kind in REQUEST_ENDS:
                self.complete.append(self._open)
                self._open = Request()

    def _read(self, message: Message) -> None:
        if message.kind == QUERY:
            self._open.queries.append((message.strings(1)[0][0], ()))
        elif message.kind == PARSE:
            (self._last_parsed, sql), rest = message.strings(2)
            self._prepared[self._last_parsed] = sql, _numbers(rest, "I")[0]
        elif message.kind == BIND:
            (portal, name), rest = message.strings(2)
            sql, types = self._prepared.get(name, (f"EXECUTE {name}", ()))
            self._portals[portal] = sql, tuple(_parameters(rest, types))
        elif message.kind == EXECUTE:
            self._open.queries.append(self._portals.get(message.strings(1)[0][0], ("FETCH", ())))

    def learn_types(self, description: Message) -> None:
        if prepared := self._prepared.get(self._last_parsed):
            self._prepared[self._last_parsed] = prepared[0], _numbers(description.body, "I")[0]


def _on_the_runs_clock(message: Message) -> Message:
    if message.kind not in (QUERY, PARSE):
        return message
    *name, sql, rest = message.body.split(b"\0", 1 + (message.kind == PARSE))
    sql = with_functions(sql.decode("latin-1")).encode("latin-1")
    return Message(message.kind, b"\0".join([*name, sql, rest]))


def _numbers(data: bytes, code: str) -> tuple[tuple[int, ...], bytes]:
    """A list that begins with its length, and the rest."""
    layout = struct.Struct(f"!{int.from_bytes(data[:2])}{code}")
    return layout.unpack_from(data, 2), data[2 + layout.size :]


def _parameters(data: bytes, types: tuple[int, ...]) -> Iterator[Any]:
    """They are only for a report to show, so an unusual type stays as bytes."""
    formats, data = _numbers(data, "h")
    offset = 2
    for position in range(int.from_bytes(data[:2])):
        (size,) = struct.unpack_from("!i", data, offset)
        value, offset = data[offset + 4 : offset + 4 + size], offset + 4 + max(size, 0)
        is_binary = formats and formats[min(position, len(formats) - 1)]
        kind = types[position] if position < len(types) else 0
        if size < 0:
            yield None
        elif kind in INTEGERS:
            yield int.from_bytes(value, signed=True) if is_binary else int(value)
        elif not is_binary or kind in TEXTS:
            yield value.decode(errors="replace")
        else:
            yield any(value) if kind == BOOLEAN else value


class Answer:
    """Knows what the server still owes."""

    def __init__(self) -> None:
        self._owed: deque[bytes] = deque()
        self._is_skipping = False
        """After an error, the server ignores all up to the next Sync."""
        self._is_clients_turn = False
        """In the middle of an answer: the server waits for the rows of a COPY."""

    @property
    def is_complete(self) -> bool:
        return self._is_clients_turn or not self._owed

    def expect(self, messages: list[Message]) -> None:
        for kind, _ in messages:
            if kind in (COPY_DONE, COPY_FAIL):
                self._is_clients_turn = False
            elif kind in ANSWER_ENDS and (kind == SYNC or not self._is_skipping):
                self._owed.append(ANSWER_ENDS[kind])
                self._is_skipping = False

    def hear(self, message: Message) -> None:
        kind, owed = message.kind, self._owed
        if kind == ERROR:
            while owed and owed[0] != b"Z":
                owed.popleft()
            self._is_skipping = not owed
        elif kind == COPY_IN:
            self._is_clients_turn = True
            while len(owed) > 1:  # A Sync that was sent with the statement is ignored.
                owed.pop()
        elif owed and kind in owed[0]:
            owed.popleft()
