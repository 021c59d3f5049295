"""One client's connection to the real server. All that the client sends passes through here, and becomes calls."""

import os
import re
import select
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sagaharness.extend import (
    Call,
    DatabaseConnection,
    InjectedError,
    SetupError,
    Statement,
    Waiters,
    Writer,
    current_world,
)
from sagaharness.postgres import protocol
from sagaharness.postgres.backends import Backend
from sagaharness.postgres.protocol import Answer, Message, Request, Requests
from sagaharness.postgres.server import Server

DEADLOCK_TIMEOUT = 1.0
"""PostgreSQL's default, in seconds."""
DEADLOCK = protocol.error_message("40P01", "deadlock detected")
TIMEOUTS = {
    "lock_timeout": protocol.error_message("55P03", "canceling statement due to lock timeout"),
    "statement_timeout": protocol.error_message("57014", "canceling statement due to statement timeout"),
}
FAILED_COMMIT = protocol.error_message("53100", "could not write to file: No space left on device")
SECONDS_IN = {"": 0.001, "ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400}
NOT_MODELLED = {
    "LISTEN": "Have the saga poll a table, or send it the notification as an event.",
    "PREPARE TRANSACTION": "Commit in one phase.",
}
ROW_COMMANDS = re.compile(r"SELECT|INSERT|UPDATE|DELETE|MERGE|COPY|BEGIN|COMMIT|ROLLBACK|SAVEPOINT|RELEASE|SET|SHOW")
"""The tags of commands that leave the schema as it is."""

OWN_SETTING = re.compile(r"set_config\s*\(\s*(?!'\w+')|(^|;)\s*SET\s+(\w+\s+)?\S+\.", re.IGNORECASE)
"""A setting that an application makes up, such as `app.tenant`, is the one thing that DISCARD ALL leaves a trace of."""


class Disconnected(InjectedError):
    """The connection dropped before the answer came."""


class ServerError(Exception):
    """How the history shows an error of the server's own. The saga gets its driver's."""


class Wire(DatabaseConnection):
    is_to_server = True

    def __init__(self, server: Server, password: str | None, hang_up: Callable[[], None]) -> None:
        """`hang_up` closes the client's side without a word, once no one is left to hear of it."""
        super().__init__(server.world)
        self.server, self.hang_up, self._password = server, hang_up, password
        self.pid = self._began = 0
        self._backend: Backend | None = None
        self.requests = Requests()
        self.for_client = bytearray()
        self.cause: Exception | None = None
        """The injected fault behind the next error that the client will raise."""
        self.is_closed = False
        self.blockers: frozenset[int] = frozenset()
        self._answer, self._buffer, self._heard = Answer(), bytearray(), list[Message]()
        self._running: deque[tuple[Statement, tuple[Writer, ...]]] = deque()
        self._status, self._has_failed, self._is_synced = b"I", False, True
        self._reworded: Message | None = None
        self._timeouts: dict[str, float] | None = None
        self._sets_timeouts = self._has_own_settings = False
        self._waiters = Waiters()
        server.wires.append(self)
        self.used()

    @staticmethod
    def disconnection(message: str) -> Exception:
        return Disconnected(message)

    @property
    def in_transaction(self) -> bool:
        return self._status != b"I"

    def follows_run(self, clock: str) -> bool:
        return clock != "'NOW'"  # The server turns that literal into a time as it parses it.

    @property
    def is_busy(self) -> bool:
        return not self._answer.is_complete

    # The client's side

    def serve(self) -> None:
        """Answer each request that the client has sent."""
        while request := self._next_request():
            with self._answering(request):
                call = self._call_for(request)
                self.world.call(call) if call else self._carry(request, Writer.current())

    async def serve_async(self) -> None:
        while request := self._next_request():
            with self._answering(request):
                call = self._call_for(request)
                await self.world.call_async(call) if call else self._carry(request, Writer.current())

    def _next_request(self) -> Request | None:
        complete = self.requests.complete
        if complete and complete[0].messages[-1].kind == protocol.STARTUP:
            self._log_in(protocol.startup_parameters(complete.popleft().messages[0]))
        if complete and complete[0].messages[-1].kind == protocol.TERMINATE:
            self.close()
        return complete.popleft() if complete and not self.is_closed else None

    def _log_in(self, parameters: dict[str, str]) -> None:
        parameters.pop("database", None)
        parameters |= {"password": self._password} if self._password else {}
        try:
            self._backend = self.server.copy.take_backend(tuple(parameters.items()))
        except ConnectionError as error:
            self.for_client += bytes(protocol.error_message("28000", str(error)))
            return self.close()
        self.pid = self._backend.pid
        self.for_client += b"".join(map(bytes, self._backend.greeting))

    def _call_for(self, request: Request) -> Call | None:
        if current_world() is not self.world or self._status == b"E" or not request.queries:
            return None  # In an aborted transaction, the server refuses all by itself.
        statements = _statements_of(request)
        for statement in statements:
            for command, remedy in NOT_MODELLED.items():
                if statement.opening.startswith(command):
                    self.world.scheduler.abort(SetupError(f"PostgreSQL's {command} is not modelled. {remedy}"))
        sql, parameters = zip(*request.queries, strict=True)
        args: dict[str, Any] = {"sql": "; ".join(dict.fromkeys(sql))}
        if any(parameters):
            args["parameters"] = parameters if parameters[1:] else parameters[0]
        return self.call_for(statements, args, partial(self._carry, request, Writer.current()))

    @contextmanager
    def _answering(self, request: Request) -> Iterator[None]:
        try:
            yield
        except ServerError:
            pass
        except Disconnected as fault:
            self.cause = fault
            return self.close()
        except InjectedError as fault:
            self.cause = fault
            self._refuse(request)
        self.for_client += b"".join(map(bytes, self._heard))
        self._heard.clear()

    def _refuse(self, request: Request) -> None:
        """Have the server really fail in its place, so that what follows from that is the server's own doing."""
        is_commit = all(statement.kind == "commit" for statement in _statements_of(request))
        end = protocol.FLUSH if request.messages[-1].kind == protocol.FLUSH else protocol.SYNC
        rollback = protocol.extended_query("ROLLBACK") if is_commit else []
        self._reworded = FAILED_COMMIT if is_commit else TIMEOUTS["statement_timeout"]
        self._exchange([*rollback, *protocol.extended_query("injected failure"), Message(end)])
        self._heard = [message for message in self._heard if message.kind in (protocol.ERROR, protocol.READY)]

    # The server's side

    def _carry(self, request: Request, authors: tuple[Writer, ...]) -> str | None:
        """Send a request, and wait for its answer. Return the tag of its last command."""
        if self.is_closed:
            return None
        self._read_timeouts()
        if not self.in_transaction:
            self._began = self.world.scheduler.now
        self.server.set_clock(self._began)
        for sql, _ in request.queries:
            self._sets_timeouts |= "_timeout" in sql.lower()
            self._has_own_settings |= bool(OWN_SETTING.search(sql))
        self._running += [(statement, authors) for statement in _statements_of(request)]
        self._exchange(request.messages)
        self._wait_for_locks()
        tag = None
        for message in self._heard:
            if message.kind == protocol.ERROR:
                raise ServerError(protocol.error_text(message))
            tag = _tag(message) if message.kind == protocol.COMPLETE else tag
        return tag

    def _exchange(self, messages: list[Message]) -> None:
        """It returns once each statement on the server is done, or waits for a lock."""
        self._heard, self._is_synced = [], False
        self._answer.expect(messages)
        data = memoryview(b"".join(map(bytes, messages)))
        while data and self._backend:
            if ready(self._backend.descriptor, select.POLLIN | select.POLLOUT, None) == select.POLLOUT:
                data = data[os.write(self._backend.descriptor, data[: select.PIPE_BUF]) :]
            else:
                self._read()
        self.server.settle()

    def receive(self, milliseconds: int | None) -> bool:
        """Read until the answer is complete or the server falls silent, and say which."""
        while self.is_busy and self._backend:
            if not ready(self._backend.descriptor, select.POLLIN, milliseconds):
                return False
            self._read()
        if self.is_closed:
            self._disconnect()
        self._waiters.wake()
        return True

    def _read(self) -> None:
        assert self._backend is not None
        data = b""
        with suppress(ConnectionError):
            data = os.read(self._backend.descriptor, 1 << 16)
        self._buffer += data
        for message in protocol.take_messages(self._buffer):
            if message.kind == protocol.ERROR and self._reworded:
                message, self._reworded = self._reworded, None
            self._answer.hear(message)
            self._follow(message)
            self._heard.append(message)
        if not data:
            self.is_closed, self._is_synced = True, False
            self._disconnect()

    def _follow(self, message: Message) -> None:
        match message.kind:
            case protocol.COMPLETE | protocol.SUSPENDED if self._running:
                statement, authors = self._running.popleft()
                # A commit of an aborted transaction reports no error, and rolls back.
                is_rollback = statement.kind == "commit" and _tag(message) == "ROLLBACK"
                self.unit.did(Statement("rollback") if is_rollback else statement, authors)
                self.server.may_have_new_schema |= not ROW_COMMANDS.match(_tag(message))
            case protocol.ERROR:
                self._running.clear()
                self._has_failed = True
            case protocol.READY:
                self._status, self._is_synced = message.body, True
                if not self.in_transaction:
                    self.unit.ended(committed=not self._has_failed)
                self._has_failed = False
                self._running.clear()
            case protocol.PARAMETER_TYPES:
                self.requests.learn_types(message)

    # Locks

    def blocked_by(self, blockers: frozenset[int]) -> None:
        if blockers != self.blockers:
            self.blockers = blockers
            self._waiters.wake()

    def _read_timeouts(self) -> None:
        """The server would count them in real time. They cannot be asked for once the statement waits."""
        is_due = self._timeouts is None or self._sets_timeouts
        if is_due and self._is_synced and self._status != b"E" and len(self.server.wires) > 1:
            self._exchange([protocol.query("".join(f"SHOW {name};" for name in TIMEOUTS))])
            shown = (message.body[6:].decode() for message in self._heard if message.kind == protocol.DATA_ROW)
            self._timeouts = {name: _seconds(text) for name, text in zip(TIMEOUTS, shown, strict=False) if text != "0"}

    def _wait_for_locks(self) -> None:
        """In virtual time. As in PostgreSQL, each wait looks once for a deadlock, and its own statement gives way."""
        if not self.is_busy:
            return
        scheduler = self.world.scheduler
        if current_world() is not self.world:
            raise SetupError("A statement of the test's own waits for a lock that the paused saga holds. Let it go on.")
        timeouts = self._timeouts or {}
        setting = min(timeouts, key=timeouts.__getitem__, default=None)
        deadline = scheduler.monotonic() + timeouts[setting] if setting else None
        checked: frozenset[int] = frozenset()
        while self.is_busy:
            blockers = self.blockers
            left = None if deadline is None else max(deadline - scheduler.monotonic(), 0)
            checks = blockers != checked and (left is None or left > DEADLOCK_TIMEOUT)
            if self._waiters.wait(scheduler, partial(self._has_moved, blockers), DEADLOCK_TIMEOUT if checks else left):
                continue
            if setting and not checks:
                self.cancel(TIMEOUTS[setting])
            elif self.server.is_deadlocked(self.pid):
                self.cancel(DEADLOCK)
            checked = blockers

    def _has_moved(self, blockers: frozenset[int]) -> bool:
        return not self.is_busy or self.blockers != blockers

    def cancel(self, error: Message | None = None) -> None:
        """End the statement that waits for a lock, if one does."""
        if self.is_busy:
            self._reworded = error
            self.server.cancel(self.pid)
            self.receive(None)
            self.server.settle()

    # The end

    def abandon(self) -> None:
        self.hang_up()
        self.close()

    def close(self) -> None:
        """A server whose statement waits for a lock finishes that first, before it notices that its client is gone."""
        self.is_closed = True
        if not self.is_busy and self in self.server.wires:
            self._disconnect()
            self.server.settle()

    def _disconnect(self) -> None:
        if self not in self.server.wires:
            return
        self.server.wires.remove(self)
        self.unit.ended(committed=False)
        if backend := self._backend:
            if self._is_synced and not self._has_own_settings and self._clean(backend):
                self.server.copy.spare_backends.append(backend)
            else:
                backend.end()
        self._backend, self._answer, self._status = None, Answer(), b"I"

    def _clean(self, backend: Backend) -> bool:
        """Leave nothing of this client on it: no transaction, lock, prepared statement or temporary table."""
        heard, self._heard = self._heard, []
        messages = [protocol.query(sql) for sql in ("ROLLBACK", "DISCARD ALL")[not self.in_transaction :]]
        self._answer.expect(messages)
        with suppress(ConnectionError):
            os.write(backend.descriptor, b"".join(map(bytes, messages)))
        while self.is_busy and self._is_synced:
            self._read()
        is_clean = self._is_synced and all(message.kind != protocol.ERROR for message in self._heard)
        self._heard = heard
        return is_clean


def _statements_of(request: Request) -> list[Statement]:
    return [statement for sql, _ in request.queries for statement in Statement.all_in(sql)]


def _tag(message: Message) -> str:
    return message.body[:-1].decode()


def _seconds(text: str) -> float:
    unit = text.lstrip("0123456789")
    return int(text.removesuffix(unit)) * SECONDS_IN[unit]


def ready(descriptor: int, events: int, milliseconds: int | None) -> int:
    """Those of the events that have come about, in real time."""
    poll = select.poll()
    poll.register(descriptor, events)
    return next((happened for _, happened in poll.poll(milliseconds)), 0)
