"""Follow each exception through the user's code: where it arose, which `except` lines it met, and where it ended.

It is slow, so only the run that a report shows is traced. No exception is kept, since that would keep its frames alive.
"""

import ast
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from dis import opname
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

from sagaharness.kernel.except_clauses import clause_at, fits, raises_again, shares_a_line, suppresses
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.scheduler import Scheduler, current
from sagaharness.kernel.source import owner_of

MOST_TRACED = 300
"""A run with more exceptions is in a loop of retries, and the rest of it goes untraced."""
ITERATION = (StopIteration, StopAsyncIteration, GeneratorExit)


class Line(NamedTuple):
    place: str
    """As `checkout.py:31`."""
    function: str
    code: str

    @classmethod
    def at(cls, code: CodeType, number: int) -> "Line":
        text = linecache.getline(code.co_filename, number).strip()
        return cls(f"{os.path.basename(code.co_filename)}:{number}", code.co_name, text)


@dataclass
class Raised:
    kind: type[BaseException]
    text: str
    identity: int
    tick: int
    origin: Line
    last: Line
    """The outermost of the user's lines that it came through."""
    passed: list[Line] = field(default_factory=list)
    """The `except` lines that it did not fit."""
    handler: Line | None = None
    """The last that it did fit."""
    is_caught: bool = False


@contextmanager
def trace_exceptions(scheduler: Scheduler) -> Iterator[list[Raised]]:
    """Those of the saga's own processes. The list grows as the run goes on."""
    tracer, before = _Tracer(scheduler), sys.gettrace()
    sys.settrace(tracer.on_call)
    try:
        yield tracer.raised
    finally:
        sys.settrace(before)


def _line_of(frame: FrameType) -> Line:
    return Line.at(frame.f_code, frame.f_lineno or 0)


def _operation(frame: FrameType) -> str:
    return opname[frame.f_code.co_code[frame.f_lasti]]


class _Tracer:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.raised: list[Raised] = []
        self._by_identity: dict[int, Raised] = {}
        self._unwinding: dict[int, Raised] = {}
        """For each frame that an exception has just reached."""
        self._testing: dict[int, tuple[Raised, Line, ast.ExceptHandler]] = {}
        """For each frame that stands on an `except` line: the exception, the line and its clause."""
        self._exiting: dict[int, tuple[Raised, Line]] = {}
        """For each frame in which an exception is leaving a `with` block, such as a timeout's, that may end it."""

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if owner_of(frame.f_code.co_filename) != "user" or current() is not self.scheduler:
            return None
        return None if self.scheduler.running.remote else self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            self._on_exception(frame, argument[1], argument[2])
        elif event == "line" and (self._unwinding or self._testing or self._exiting or sys.exception()):
            self._on_line(frame)
        elif event == "return":
            self._unwinding.pop(id(frame), None)
            if tested := self._testing.pop(id(frame), None):
                tested[0].passed.append(tested[1])
            if self._exiting and "YIELD" not in (operation := _operation(frame)):
                self._leave_block(frame, has_ended=operation.startswith("RETURN"))
        return self._on_event

    def _on_exception(self, frame: FrameType, error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, ITERATION) or is_control_flow(error) or self.scheduler.closed or not current():
            return
        line, known = _line_of(frame), self._by_identity.get(id(error))
        self._leave_block(frame, has_ended=known is None)
        if known and known.kind is type(error) and _came_through(known, traceback):
            known.last, known.is_caught = line, False
        elif len(self.raised) >= MOST_TRACED:
            sys.settrace(None)
            return
        else:
            tick = self.scheduler.observer.progress()
            self._by_identity[id(error)] = raised = Raised(type(error), _text(error), id(error), tick, line, line)
            self.raised.append(raised)
        raised = self._unwinding[id(frame)] = self._by_identity[id(error)]
        if not line.code.partition("#")[0].rstrip().endswith(":"):
            self._on_block(frame, raised)  # A body on the line of its `with` does not enter that line again.

    def _on_line(self, frame: FrameType) -> None:
        code = _line_of(frame).code
        if tested := self._testing.get(id(frame)):
            exception, line, tried = tested
            if tried.lineno <= frame.f_lineno < tried.body[0].lineno:
                return  # The clause's types run over several lines.
            del self._testing[id(frame)]
            if tried.lineno <= frame.f_lineno <= (tried.end_lineno or 0):
                exception.handler, exception.is_caught = line, True
            else:
                exception.passed.append(line)
        if exiting := self._exiting.get(id(frame)):
            goes_on = _operation(frame) == "PUSH_EXC_INFO" or id(sys.exception()) == exiting[0].identity
            self._leave_block(frame, has_ended=not goes_on)
            self._unwinding |= {id(frame): exiting[0]} if goes_on else {}
        arriving = self._unwinding.pop(id(frame), None)
        if raised := arriving or self._by_identity.get(id(sys.exception())):
            if code.startswith("except") and (clause := clause_at(frame)):
                self._on_clause(frame, raised, clause)
            elif code.partition("#")[0].strip() == "raise":
                raised.last, raised.is_caught = _line_of(frame), False
            elif arriving:
                self._on_block(frame, raised)

    def _on_block(self, frame: FrameType, raised: Raised) -> None:
        if _is_suppress((line := _line_of(frame)).code):
            self._on_suppress(frame, raised)
        elif not raised.is_caught and line.code.startswith(("with ", "async with ")):
            self._exiting[id(frame)] = raised, line

    def _leave_block(self, frame: FrameType, *, has_ended: bool) -> None:
        if (exiting := self._exiting.pop(id(frame), None)) and has_ended:
            exiting[0].handler, exiting[0].is_caught = exiting[1], True

    def _on_suppress(self, frame: FrameType, raised: Raised) -> None:
        if suppresses((line := _line_of(frame)).code, frame, raised.kind):
            raised.handler, raised.is_caught = line, True
        else:
            raised.passed.append(line)

    def _on_clause(self, frame: FrameType, raised: Raised, clause: ast.ExceptHandler) -> None:
        line = _line_of(frame)
        if raised.is_caught and raised.handler and line.code.replace(" ", "").startswith("except*"):
            return  # Python goes through these clauses again once one of them has run.
        if not shares_a_line(clause, frame):
            self._testing[id(frame)] = raised, line, clause
        elif (is_fit := fits(clause, frame, raised.kind)) is None:
            raised.is_caught = True  # Until it is seen further out.
        elif is_fit:
            raised.handler, raised.last, raised.is_caught = line, line, not raises_again(clause)
        else:
            raised.passed.append(line)


def _is_suppress(code: str) -> bool:
    return code.startswith("with") and "suppress(" in code


def _came_through(known: Raised, traceback: TracebackType | None) -> bool:
    """Whether this is the same exception further out, and not a new one at the address of one that is gone."""
    while traceback := traceback and traceback.tb_next:
        if traceback.tb_frame.f_code.co_name == known.origin.function:
            return True
    return False


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
