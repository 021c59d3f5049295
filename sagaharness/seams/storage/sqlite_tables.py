"""Read all that a SQLite database holds, for a close look at idle beats."""

import sqlite3
from collections.abc import Hashable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

Tables = dict[str, dict[Hashable, Any]]


def show_tables(connection: sqlite3.Connection, readers: dict[Hashable, Any]) -> None:
    """A file outlasts its connections, and a database in memory has only the one."""
    with suppress(sqlite3.Error):
        path = sqlite3.Cursor(connection).execute("PRAGMA database_list").fetchone()[2]
        readers[path or id(connection)] = partial(_in_file, path) if path else partial(_in, connection)


def _in_file(path: str) -> Tables:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", 0, uri=True)) as connection:
        return _in(connection)
    return {}


def _in(connection: sqlite3.Connection) -> Tables:
    tables: Tables = {}
    with suppress(sqlite3.Error):  # It is closed or locked.
        cursor = sqlite3.Cursor(connection)
        for (name,) in cursor.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            rows = cursor.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))
            tables[name] = {(at, column): value for at, row in enumerate(rows) for column, value in enumerate(row)}
    return tables
