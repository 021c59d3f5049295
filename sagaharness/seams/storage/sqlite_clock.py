"""SQLite's date and time functions, on Python's clock and so on the run's."""

import atexit
import sqlite3
from datetime import UTC, datetime
from functools import partial
from typing import Any

TIME_AT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1, "timediff": 0}
"""The position of each one's time, which is now if it is left out."""
KEYWORDS = {"current_timestamp": "datetime", "current_date": "date", "current_time": "time"}

_calculator = sqlite3.Connection(":memory:", check_same_thread=False)
atexit.register(_calculator.close)
_execute = vars(sqlite3.Cursor)["execute"]


def follow_clock(connection: sqlite3.Connection) -> None:
    """It holds for defaults, views and triggers too. SQLite refuses while a query is half read."""
    for name in TIME_AT:
        connection.create_function(name, -1, partial(_calculate, name), deterministic=True)
    for keyword, name in KEYWORDS.items():
        connection.create_function(keyword, 0, partial(_calculate, name))


def _calculate(name: str, *given: Any) -> Any:
    args, at = list(given), TIME_AT[name]
    if len(args) == at or str(args[at]).lower() in ("subsec", "subsecond"):
        args.insert(at, "now")
    args[at:] = [_now() if str(each).lower() == "now" else each for each in args[at:]]
    return _execute(sqlite3.Cursor(_calculator), f"SELECT {name}({', '.join('?' * len(args))})", args).fetchone()[0]


def _now() -> str:
    return datetime.now(UTC).replace(tzinfo=None).isoformat(" ", "milliseconds")
