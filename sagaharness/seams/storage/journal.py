"""Find out which steps a fake has rolled back, by looking at what it holds before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sagaharness.extend import Call, Question, World, comparable
from sagaharness.seams.storage.drivers import driver_of, held_by

Path = tuple[Any, ...]
Snapshot = dict[Path, Any]
"""Each part of a fake's `state` and of its attributes, by its path. An empty part is left out."""
STATE, ATTRIBUTES = "state", "attributes"


@dataclass(eq=False)
class Write:
    """A step that was done while a transaction may have been open."""

    call: Call
    through: list[Any]
    """The object whose method it is, and those that handed that out."""
    position: int
    """That of the last snapshot before it."""
    parts: set[Path]
    changed_handle: bool
    committed: bool = False
    left_block: str | None = None
    """A `with` block that has ended well around it, and so may have committed it."""


class Journal:
    """One for each participant. It is kept only while a `with` block is open, or once `rollback()` is on offer."""

    def __init__(self, owner: str, fake: Any, world: World) -> None:
        self.owner, self.fake, self.world = owner, fake, world
        self.snapshots: list[Snapshot] = []
        self.writes: list[Write] = []
        self.open_blocks = 0
        self.offers_rollback = False

    @property
    def is_kept(self) -> bool:
        return self.offers_rollback or self.open_blocks > 0

    @property
    def has_state(self) -> bool:
        return self.owner in self.world.states.readers

    def look(self) -> int:
        """Take a snapshot, and return its position."""
        state = self.world.states.read(self.owner) if self.has_state else None
        self.snapshots.append(dict(_parts({STATE: state, ATTRIBUTES: contents(self.fake)}, ())))
        return len(self.snapshots) - 1

    def changes(self, earlier: int, later: int) -> set[Path]:
        one, other = self.snapshots[earlier], self.snapshots[later]
        return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}

    def writes_since(self, position: int) -> list[Write]:
        return [write for write in self.writes if write.position >= position]

    def block_ended(self, block: str, since: int, *, failed: bool, is_transaction: bool | None) -> None:
        """Judge the steps in a `with` block, given a snapshot from just before its exit and one from just after."""
        for write in self.writes_since(since):
            lost = self._seen_lost(write)
            if lost is None and failed and is_transaction is not False:
                lost = not write.committed if is_transaction else self._seems_lost(write, block)
            if lost:
                self._lose(write)
            elif not failed and is_transaction is not False:
                write.left_block, write.committed = block, write.committed or bool(is_transaction)

    def rolled_back(self, connection: Any) -> None:
        """Judge the steps before a `rollback()`, which by the DB-API takes back all that was not committed."""
        for write in self.writes.copy():
            lost = self._seen_lost(write)
            if lost is None and not write.committed and any(each is connection for each in write.through):
                lost = self._is_lost_by_protocol(write)
            if lost:
                self._lose(write)

    def _seen_lost(self, write: Write) -> bool | None:
        """Whether the step was taken back, if the fake shows it beyond doubt."""
        shown = {path for path in write.parts if path[0] == STATE}
        leftovers = self._leftovers(write)
        if shown:
            return leftovers.isdisjoint(shown) and not self._reverted(write).isdisjoint(shown)
        if any(path[0] == STATE for path in leftovers):
            return False
        return True if self._reverted(write) and not leftovers else None

    def _seems_lost(self, write: Write, block: str) -> bool:
        """For a block that an exception has left, where the fake shows a part of the truth or none of it."""
        if write.parts and not self._reverted(write):
            return False
        if write.parts or write.changed_handle:
            if not self.has_state:
                self._ask_for_state(f"An exception left {block}, and {write.call.name} seems to be gone with it.")
            return True
        self.ask_about(block, f"An exception left {block}, and the fake shows no trace of {write.call.name} in it.")
        return False

    def _is_lost_by_protocol(self, write: Write) -> bool:
        if write.parts and not self._reverted(write) and self._leftovers(write):
            if write.left_block:
                return False
            if not self.has_state:
                self._ask_for_state(f"{self.owner} was rolled back, and still holds what {write.call.name} wrote.")
        elif write.left_block and not write.parts:
            self.ask_about(write.left_block, f"{self.owner} was rolled back after {write.left_block} had ended.")
        return True

    def _reverted(self, write: Write) -> set[Path]:
        """The parts that the step changed, and that now have a value that they have not had since."""
        *since, now = self.snapshots[write.position + 1 :]
        return {path for path in write.parts if all(now.get(path) != each.get(path) for each in since)}

    def _leftovers(self, write: Write) -> set[Path]:
        """The parts that now have a value that they never had before the step."""
        now, before = self.snapshots[-1], self.snapshots[: write.position + 1]
        return {path for path in self.changes(write.position, -1) if all(now.get(path) != b.get(path) for b in before)}

    def _lose(self, write: Write) -> None:
        self.writes.remove(write)
        self.world.roll_back({write.call})

    def _ask_for_state(self, seen: str) -> None:
        why = "The attributes of the fake do not settle whether the step stands."
        fix = f"Say what an undo must restore: give {self.owner} as Participant(..., state=lambda fake: ...)."
        self.world.history.ask(Question(seen, why, fix))

    def ask_about(self, block: str, seen: str) -> None:
        method = block.rpartition(".")[2]
        why = "Nothing shows whether the block is a transaction, or something else such as a lock."
        fix = (
            f"Give {self.owner} as Participant(..., transactions=[{method!r}]) if it is a transaction, "
            "and with transactions=[] if not."
        )
        self.world.history.ask(Question(seen, why, fix))


def contents(fake: Any) -> Any:
    """A copy of what an object holds, apart from a real database, whose own driver says what happens to it."""
    if not any(held_by([fake])):
        return comparable(fake)
    attributes = {} if driver_of(fake) else getattr(fake, "__dict__", {})
    return comparable({name: value for name, value in attributes.items() if not any(held_by([value]))})


def _parts(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | SimpleNamespace):
        for key, part in (value if isinstance(value, dict) else vars(value)).items():
            yield from _parts(part, (*path, key))
    elif value:
        yield path, value
