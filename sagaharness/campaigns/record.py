"""One campaign's folder: what was asked, what is finished, and whether anything is working on it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sagaharness.campaigns.fingerprint import file_digests
from sagaharness.campaigns.spread.batches import Batch
from sagaharness.campaigns.stored import result_from_json, result_to_json
from sagaharness.intercept.environment import environment
from sagaharness.model.errors import SetupError
from sagaharness.reports.report import Report
from sagaharness.search.expansion import BatchResult

VERSION = 1
SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA user_version = {VERSION};
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE files (path TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
CREATE TABLE causes (json TEXT PRIMARY KEY);
CREATE TABLE batches (
    depth INTEGER NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL, level_size INTEGER NOT NULL,
    runs INTEGER NOT NULL, harvest TEXT NOT NULL, PRIMARY KEY (depth, start)
);
"""
LOCK_WAIT = 1.0
"""Long enough to outlast anyone who is only looking."""


@dataclass(frozen=True)
class Request:
    """All that decides the report."""

    target: str
    folder: str
    import_path: list[str]
    hash_seed: str
    max_faults: int
    faults: list[str] | None
    targets: list[str] | None
    max_runs: int | None
    max_seconds: float | None
    max_pauses: int = 2
    exhaustive: bool = False


class Progress(NamedTuple):
    runs: int
    depth: int
    fraction: float
    causes: int


class Record:
    """A `Journal`. Anyone may read it; only the holder of its lock writes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log, self.cancelled = folder / "log.txt", folder / "cancelled"
        self._database, self._lock = folder / "record.sqlite", folder / "lock"
        self._kept: sqlite3.Connection | None = None

    @classmethod
    def create(cls, folder: Path, request: Request, started: str) -> "Record":
        """It appears whole or not at all."""
        draft = cls(folder.with_name(f".{folder.name}"))
        draft.folder.mkdir()
        with closing(sqlite3.connect(draft._database)) as database:
            database.executescript(SCHEMA)
        draft.write(request=asdict(request), started=started)
        return cls(draft.folder.rename(folder))

    @property
    def request(self) -> Request:
        return Request(**self.read("request"))

    def read(self, name: str) -> Any:
        rows = self._rows("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def report(self) -> Report | None:
        rows = self._rows("SELECT json FROM facts WHERE name = 'report'")
        return Report.from_json(rows[0][0]) if rows else None

    def write(self, **facts: Any) -> None:
        with self._transaction() as database:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def files(self) -> dict[str, str]:
        return dict(self._rows("SELECT path, sha256 FROM files"))

    def add_files(self, paths: Iterable[str]) -> None:
        if digests := file_digests(paths):
            with self._transaction() as database:
                database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", digests.items())

    def progress(self) -> Progress:
        levels = self._rows(
            # A level of pauses is filed under the negative of the depth that it follows.
            "SELECT sum(runs), abs(depth), 1.0 * sum(size) / level_size FROM batches "
            "GROUP BY depth ORDER BY abs(depth), depth DESC"
        )
        [(causes,)] = self._rows("SELECT count(*) FROM causes")
        _, depth, fraction = levels[-1] if levels else (0, 1, 0.0)
        return Progress(sum(runs for runs, _, _ in levels), depth, fraction, causes)

    def sizes(self, depth: int) -> dict[int, int]:
        return dict(self._rows("SELECT start, size FROM batches WHERE depth = ?", depth))

    def load(self, depth: int, start: int) -> BatchResult:
        [(text,)] = self._rows("SELECT harvest FROM batches WHERE depth = ? AND start = ?", depth, start)
        try:
            return result_from_json(text)
        except (ValueError, LookupError, TypeError) as error:
            raise self._damaged(error) from error

    def save(self, batch: Batch, result: BatchResult, imported: frozenset[str]) -> None:
        self.add_files(imported)  # First: no result may be kept without the code that it came from.
        row = batch.depth, batch.start, len(batch.branches), batch.level_size, result.tally.runs
        causes = [(json.dumps(cause),) for cause in result.tally.failures]
        with self._transaction() as database:
            database.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)", (*row, result_to_json(result)))
            database.executemany("INSERT OR IGNORE INTO causes VALUES (?)", causes)

    def take_lock(self) -> bool:
        """Become its one coordinator, until this process ends, however it ends."""
        # SQLite's own lock works on every system and, unlike `flock`, does not pass to a forked worker.
        self._holder = sqlite3.connect(self._lock, timeout=LOCK_WAIT, isolation_level=None)
        if _is_busy(self._holder, "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE"):
            return False
        self._kept = self._connect()
        return True

    def is_locked(self) -> bool:
        try:
            with closing(sqlite3.connect(self._lock, timeout=0)) as onlooker:
                return _is_busy(onlooker, "PRAGMA schema_version")
        except sqlite3.Error as error:
            raise self._damaged(error) from error

    def _rows(self, query: str, *parameters: Any) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # Workers are forked under this lock. One forked in the middle of a query would find SQLite's mutexes held.
        with environment.lock:
            database = self._kept
            try:
                database = database or self._connect()
                with database:
                    yield database
            except sqlite3.Error as error:
                raise self._damaged(error) from error
            finally:
                if database and not self._kept:
                    database.close()

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(f"{self._database.as_uri()}?mode=rw", uri=True, timeout=30)
        try:
            [version] = database.execute("PRAGMA user_version").fetchone()
            if version != VERSION:
                raise SetupError(
                    f"{self._database} is in version {version} of the format, not {VERSION}. "
                    "Read it with the sagaharness that wrote it, or start a new search."
                )
            # No wait for the disk at each batch. A power cut can then lose the last few, which are done again.
            database.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            database.close()
            raise
        return database

    def _damaged(self, error: Exception) -> SetupError:
        return SetupError(f"The record in {self.folder} cannot be used: {error}. Mend that, or start a new search.")


def _is_busy(database: sqlite3.Connection, script: str) -> bool:
    try:
        database.executescript(script)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return True
    return False
