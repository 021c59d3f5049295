"""Ask for the wiring of a database whose statements the harness cannot see."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from sagaharness.extend import Guard, Override, Question, Scheduler, in_runs, registry, replace, world_of

WIRINGS = {
    "django": 'Give store=sagaharness.django.Database("{}").',
    "psycopg": "Give store=sagaharness.postgres.Postgres(dsn), and connect inside the run, as its connect= does.",
    "psycopg2": "Connect with psycopg 3, and give store=sagaharness.postgres.Postgres(dsn).",
}
OTHERWISE = "Test on SQLite or PostgreSQL, or give store= a fake that keeps its rows in memory."
REASON = "A database whose statements are not seen is asked about."
SEEN = {"sqlite3", "sqlite3.dbapi2", "_sqlite3", "psycopg"}
"""Those that say for themselves what they do not see."""


def ask_about_driver(scheduler: Scheduler, library: str, database: str = "") -> None:
    """A participant may do as it likes with a database of its own."""
    if not scheduler.running.remote or world_of(scheduler).in_store:
        seen = f"The saga uses a database through {library}, which is not wired as its store."
        why = "Its statements do not fail as they would, a crash does not roll it back, and its rows outlast the run."
        world_of(scheduler).history.ask(Question(seen, why, WIRINGS.get(library, OTHERWISE).format(database)))
        Guard(scheduler).note_unwired_client()


def _watch_driver(module: ModuleType) -> None:
    if module.__name__ not in SEEN and callable(vars(module).get("connect")):
        _ask_on(module, "connect", module.__name__.partition(".")[0])


def _ask_on(owner: Any, name: str, library: str) -> None:
    registry.add(REASON, replace(owner, name, partial(_asking, library, getattr(owner, name))))


def _asking(library: str, real: Callable[..., Any], scheduler: Scheduler, *args: Any, **options: Any) -> Any:
    ask_about_driver(scheduler, library)
    return real(*args, **options)


def _watch_django(backend: Any) -> None:
    real = backend.BaseDatabaseWrapper._cursor

    def cursor(scheduler: Scheduler, wrapper: Any, *args: Any, **options: Any) -> Any:
        if not getattr(wrapper, "belongs_to_run", False):
            ask_about_driver(scheduler, "django", wrapper.alias)
        return real(wrapper, *args, **options)

    registry.add(REASON, replace(backend.BaseDatabaseWrapper, "_cursor", cursor))


def _watch_psycopg(psycopg: Any) -> None:
    """A connection to the store has a `wait` of its own, so only others come here."""
    for kind in psycopg.Connection, psycopg.AsyncConnection:
        _ask_on(kind, "wait", "psycopg")


def _watch_psycopg2(extensions: Any) -> None:
    """Its connection may be older than the run."""
    cursor = extensions.connection.cursor
    asking = in_runs(partial(_asking, "psycopg2", cursor), cursor)
    registry.add(REASON, Override(extensions.connection, {"cursor": asking}))


registry.when_any_defines("apilevel", _watch_driver)  # By which a DB-API driver says that it is one.
registry.when_imported("django.db.backends.base.base", _watch_django)
registry.when_imported("psycopg", _watch_psycopg)
registry.when_imported("psycopg2.extensions", _watch_psycopg2)
