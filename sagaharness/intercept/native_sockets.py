"""Notice a connection that C code opens or uses, by the process's own table of files."""

import gc
import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple

from sagaharness.intercept.network import Address, Allowed, allowed_in, vouched_for
from sagaharness.kernel.scheduler import current
from sagaharness.kernel.source import line_in, owner_of

DESCRIPTORS = "/dev/fd"
MOST_EVENTS = 200_000
DATA_SEGMENTS_OUT = struct.Struct("156xI")
"""In Linux's `tcp_info`."""


class Connection(NamedTuple):
    inode: int
    own: Address
    peer: Address
    sent: int
    """It grows as data is sent, where the system says."""


class Traffic:
    """The connections that were opened or sent on during a run, and that the run may not use."""

    def __init__(self) -> None:
        self.lines: dict[Connection, str | None] = {}
        """With the user's line at which each was first seen open."""
        self._before = _connections()
        self._table, self._events = (0, 0), 0
        self._rules: tuple[Allowed, set[Address]] | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A client may close its connection long before the run ends, so look whenever a file has been opened."""
        self._anchor, may_profile = os.open(os.devnull, os.O_RDONLY), sys.getprofile() is None
        try:
            if may_profile:
                sys.setprofile(self._on_event)
            yield
        finally:
            if may_profile:
                sys.setprofile(None)
            os.close(self._anchor)
        self._look(None)
        rules = self._rules
        self.lines = {each: line for each, line in self.lines.items() if rules and not _is_allowed(each, *rules)}

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        has_returned = event in ("return", "c_return") and owner_of(frame.f_code.co_filename) != "system"
        if has_returned and (scheduler := current()):
            self._events += 1
            if self._events == MOST_EVENTS:
                sys.setprofile(None)
            self._rules = self._rules or (allowed_in(scheduler), vouched_for(scheduler))
            os.close(free := os.dup(self._anchor))
            # Another thread may have closed a file just as the run opened one.
            if (table := (free, _inode(free - 1))) != self._table:
                self._table = table
                self._look(line_in(frame))

    def _look(self, line: str | None) -> None:
        for connection in _connections() - self._before:
            self.lines.setdefault(connection._replace(sent=0), line)

    def in_c(self) -> dict[Address, str | None]:
        """Python's own sockets are guarded as they connect, so one of those belongs to some other thread."""
        pythons = {_inode(each.fileno()) for each in gc.get_objects() if issubclass(type(each), socket.socket)}
        return {each.peer: line for each, line in self.lines.items() if each.inode not in pythons}


def _is_allowed(connection: Connection, allowed: Allowed, vouched: set[Address]) -> bool:
    """C looks names up by itself, so an allowed port stands for its host. A test's own server has the other end."""
    ports = {port for _, port in allowed.addresses if port}
    host, port = connection.peer
    is_a_seams = port is None and not (host.startswith("\0") or os.path.exists(host))  # Its path is gone at once.
    is_local = host in ("127.0.0.1", "::1") and allowed.covers("localhost", port)
    is_named = any(end[1] in ports or allowed.covers(*end) for end in (connection.peer, connection.own))
    return is_a_seams or is_local or is_named or connection.peer in vouched


def _connections() -> set[Connection]:
    found = set()
    for name in os.listdir(DESCRIPTORS) if os.path.isdir(DESCRIPTORS) else ():
        with suppress(OSError):  # It has been closed, or is not connected.
            if stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                found.add(_connection(int(name)))
    return {each for each in found if each.peer[0]}


def _connection(descriptor: int) -> Connection:
    blocks = os.get_blocking(descriptor)
    borrowed = socket.socket(fileno=descriptor)
    try:
        os.set_blocking(descriptor, blocks)  # A default timeout would have changed it.
        own, peer, sent = _address(borrowed.getsockname()), _address(borrowed.getpeername()), 0
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                (sent,) = DATA_SEGMENTS_OUT.unpack_from(borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256))
        return Connection(_inode(descriptor), own, peer, sent)
    finally:
        borrowed.detach()


def _inode(descriptor: int) -> int:
    """Unlike a descriptor, it is not given to the next socket. A closed one has 0."""
    with suppress(OSError):
        return os.fstat(descriptor).st_ino
    return 0


def _address(raw: Any) -> Address:
    return (str(raw[0]), raw[1]) if isinstance(raw, tuple) else (os.fsdecode(raw), None)
