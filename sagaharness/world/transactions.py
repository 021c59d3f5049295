"""The steps done in one transaction, which stand only if it is not rolled back."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from sagaharness.model.call import Call
from sagaharness.world.sql import Statement
from sagaharness.world.world import World

T = TypeVar("T")


@dataclass(eq=False)
class Writer:
    """A step that may write to a database."""

    call: Call
    units: set["Unit"] = field(default_factory=set)
    """The open transactions that hold some of what it wrote."""
    committed: bool = False

    @staticmethod
    def current() -> tuple["Writer", ...]:
        """Those on whose behalf the running code writes."""
        return _writers.get()

    @staticmethod
    def acting(*more: "Writer") -> AbstractContextManager[None]:
        """The block writes on behalf of these too."""
        return holding(_writers, (*_writers.get(), *more))


_writers: ContextVar[tuple[Writer, ...]] = ContextVar("writers", default=())


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """A token would not do: a dead process is unwound in another context than it ran in."""
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)


class Unit:
    """Follows the transactions of one connection, one after another."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.pending: list[Writer] = []
        self.savepoints: list[tuple[str, int]] = []

    def did(self, statement: Statement, authors: Iterable[Writer] = ()) -> None:
        """The database has carried out a statement."""
        match statement.kind:
            case "write":
                self.wrote(authors)
            case "commit":
                self.ended(committed=True)
            case "rollback":
                self.ended(committed=False)
            case "savepoint":
                self.savepoints.append((statement.savepoint, len(self.pending)))
            case "release" if (depth := self.depth_of(statement.savepoint)) is not None:
                del self.savepoints[depth:]
            case "rollback to" if (depth := self.depth_of(statement.savepoint)) is not None:
                del self.savepoints[depth + 1 :]
                self._drop(self.savepoints[depth][1])

    def depth_of(self, savepoint: str) -> int | None:
        return max((depth for depth, (name, _) in enumerate(self.savepoints) if name == savepoint), default=None)

    def wrote(self, authors: Iterable[Writer]) -> None:
        for writer in authors:
            writer.units.add(self)
            self.pending.append(writer)

    def ended(self, *, committed: bool) -> None:
        self.savepoints.clear()
        if self.pending:
            for writer in self.pending:
                writer.committed |= committed
            self._drop(0)

    def _drop(self, kept: int) -> None:
        gone = set(self.pending[kept:]).difference(self.pending[:kept])
        del self.pending[kept:]
        for writer in gone:
            writer.units.discard(self)
        self.world.roll_back({writer.call for writer in gone if not (writer.committed or writer.units)})
