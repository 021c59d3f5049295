"""Notice a connection that C code opens or uses, by the process's table of files and the system's counts."""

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

from sagaharness.intercept.network import Address, Allowed
from sagaharness.kernel.scheduler import current
from sagaharness.kernel.source import line_in, owner_of

DESCRIPTORS = "/dev/fd"
MOST_EVENTS = 200_000
LOOKS_FOR_A_PEER = 20
"""A new socket may be connected some lines later, which opens no file."""
DATA_SEGMENTS_OUT = struct.Struct("156xI")
"""In Linux's `tcp_info`."""
COUNTS = {"Tcp:": "ActiveOpens", "Udp:": "OutDatagrams"}


class Connection(NamedTuple):
    inode: int
    own: Address
    peer: Address
    sent: int
    """It grows as data is sent, where the system says."""


class Traffic:
    """The connections that were opened or sent on during a run, and that the run may not use."""

    def __init__(self, allowed: Allowed) -> None:
        self.lines: dict[Connection, str | None] = {}
        """With the user's line at which each was first seen open."""
        self.has_sent = self.went_unseen = False
        """Whether the machine sent anything, and whether no allowed use explains it. Any program may have done so."""
        sockets = _sockets()
        self._allowed, self._before, self._known = allowed, set(filter(None, sockets.values())), set(sockets)
        self._table, self._events, self._looks_due = (0, 0), 0, 0

    @property
    def is_suspect(self) -> bool:
        return bool(self.lines) or self.went_unseen

    @contextmanager
    def watched(self, *, closely: bool) -> Iterator[None]:
        """A client may close its connection long before the run ends, so look `closely`: whenever a file is opened."""
        allowed, may_profile = self._allowed, closely and sys.getprofile() is None
        self._anchor, uses, sent = os.open(os.devnull, os.O_RDONLY), allowed.uses, sent_by_machine()
        try:
            if may_profile:
                sys.setprofile(self._on_event)
            yield
        finally:
            if may_profile:
                sys.setprofile(None)
            os.close(self._anchor)
        self.has_sent = sent_by_machine() != sent
        self._look(None)
        older = {each.inode for each in self._before}
        named = {each for each in self.lines if _is_named(each, allowed)}
        seams = {each for each in self.lines if _is_a_seams(each, allowed)}
        is_explained = named or allowed.uses != uses or any(each.peer[1] and each.inode not in older for each in seams)
        self.went_unseen = self.has_sent and not is_explained
        self.lines = {each: line for each, line in self.lines.items() if each not in named | seams}

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        has_returned = event in ("return", "c_return") and owner_of(frame.f_code.co_filename) != "system"
        if has_returned and current():
            self._events += 1
            if self._events == MOST_EVENTS:
                sys.setprofile(None)
            os.close(free := os.dup(self._anchor))
            # Another thread may have closed a file just as the run opened one.
            if (table := (free, _inode(free - 1))) != self._table:
                self._table, self._looks_due = table, self._looks_due or 1
            if self._looks_due:
                self._looks_due -= 1
                self._look(line_in(frame))

    def _look(self, line: str | None) -> None:
        sockets = _sockets()
        for connection in {each for each in sockets.values() if each} - self._before:
            self.lines.setdefault(connection._replace(sent=0), line)
        if sockets.keys() - self._known:
            self._known.update(sockets)
            self._looks_due = 0 if all(sockets.values()) else LOOKS_FOR_A_PEER

    def in_c(self) -> dict[Address, str | None]:
        """Python's own sockets are guarded as they connect, so one of those belongs to some other thread."""
        pythons = {_inode(each.fileno()) for each in gc.get_objects() if issubclass(type(each), socket.socket)}
        return {each.peer: line for each, line in self.lines.items() if each.inode not in pythons}


def sent_by_machine() -> int:
    """How many connections it has opened, and datagrams sent. Only Linux says."""
    count = 0
    with suppress(OSError), open("/proc/net/snmp") as file:
        rows = [row for row in map(str.split, file) if row[0] in COUNTS]
        for names, values in zip(rows[::2], rows[1::2], strict=True):
            count += int(values[names.index(COUNTS[names[0]])])
    return count


def _is_named(connection: Connection, allowed: Allowed) -> bool:
    """C looks names up by itself, so an allowed port stands for its host. A test's own server has the other end."""
    ports = {port for _, port in allowed.addresses if port}
    host, port = connection.peer
    is_local = host in ("127.0.0.1", "::1") and allowed.covers("localhost", port)
    return is_local or any(end[1] in ports or allowed.covers(*end) for end in (connection.peer, connection.own))


def _is_a_seams(connection: Connection, allowed: Allowed) -> bool:
    host, port = connection.peer
    has_lost_its_path = port is None and not (host.startswith("\0") or os.path.exists(host))
    return has_lost_its_path or connection.peer in allowed.vouched


def _sockets() -> dict[int, Connection | None]:
    """By inode. One that has no peer gives None."""
    found: dict[int, Connection | None] = {}
    for name in os.listdir(DESCRIPTORS) if os.path.isdir(DESCRIPTORS) else ():
        with suppress(OSError):  # It has been closed, or is not connected.
            if stat.S_ISSOCK((status := os.fstat(int(name))).st_mode):
                found[status.st_ino] = None
                if (connection := _connection(int(name))).peer[0]:
                    found[status.st_ino] = connection
    return found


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
