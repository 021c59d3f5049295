"""A copy's `now()`, and all that is like it, on the run's clock.

The time is kept in sequences, since every transaction sees those at once. The planner inlines a function that is
written in SQL, so redefining the built-in ones reaches defaults, views and triggers too.
"""

import re
from functools import lru_cache
from typing import Any

import psycopg

_FUNCTIONS = {"now": "began", "transaction_timestamp": "began", "statement_timestamp": "now", "clock_timestamp": "now"}
_SEQUENCES = """
CREATE SEQUENCE sagaharness.{0} MINVALUE -9000000000000000000;
CREATE FUNCTION sagaharness.read_{0}() RETURNS timestamptz STABLE SECURITY DEFINER LANGUAGE sql
    AS $$SELECT timestamptz 'epoch' + last_value * interval '1 microsecond' FROM sagaharness.{0}$$;"""
_FUNCTION = """
CREATE OR REPLACE FUNCTION pg_catalog."{0}"() RETURNS {1} STABLE LANGUAGE sql
    AS 'SELECT sagaharness.read_{2}()::{1}';"""
_AGE = """
CREATE OR REPLACE FUNCTION pg_catalog.age({0}) RETURNS interval STABLE LANGUAGE sql
    AS 'SELECT pg_catalog.age(now()::date::{0}, $1)';"""
_DEFINITIONS = """
SELECT format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT ', adrelid::regclass, attname), pg_get_expr(adbin, adrelid)
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
UNION ALL SELECT format('CREATE OR REPLACE VIEW %s AS ', oid::regclass), pg_get_viewdef(oid)
    FROM pg_class WHERE relkind = 'v' AND oid >= {0}"""
_BODIES = """
SELECT oid, prosrc FROM pg_proc
WHERE oid >= {0} AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))"""

_TYPES = {
    "current_timestamp": "timestamptz",
    "localtimestamp": "timestamp",
    "current_date": "date",
    "current_time": "timetz",
    "localtime": "time",
}
_KEYWORD = re.compile(
    rf"""--[^\n]*|/\*.*?\*/ | \bE'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | (\$(?:[^\W\d]\w*)?\$).*?\1 | (?:\bAS\s+|\.)\w+
    | \b({"|".join(_TYPES)})\b(\s*\(\s*\d\s*\))?""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


@lru_cache(maxsize=1024)
def with_functions(sql: str) -> str:
    """A keyword such as CURRENT_TIMESTAMP cannot be redefined, so a call takes its place."""
    return _KEYWORD.sub(lambda found: _call(found[2].lower(), found[3] or "") if found[2] else found[0], sql)


def _call(keyword: str, precision: str) -> str:
    return f'CAST(pg_catalog."{keyword}"() AS {_TYPES[keyword]}{precision})'


def install(connection: psycopg.Connection[Any], first_user_oid: int) -> None:
    script = ["CREATE SCHEMA sagaharness; GRANT USAGE ON SCHEMA sagaharness TO PUBLIC;"]
    script += map(_SEQUENCES.format, ("began", "now"))
    script += (_FUNCTION.format(name, "timestamptz", moment) for name, moment in _FUNCTIONS.items())
    script += (_FUNCTION.format(keyword, kind, "began") for keyword, kind in _TYPES.items())
    script += map(_AGE.format, ("timestamp", "timestamptz"))
    connection.execute("".join(script))
    for opening, definition in connection.execute(_DEFINITIONS.format(first_user_oid)).fetchall():
        if (changed := with_functions(definition)) != definition:
            connection.execute(opening + changed)
    for function, body in connection.execute(_BODIES.format(first_user_oid)).fetchall():
        if (changed := with_functions(body)) != body:
            connection.execute("UPDATE pg_proc SET prosrc = %s WHERE oid = %s", [changed, function])


def setting(began: int, now: int) -> str:
    """The query that sets both times, in microseconds since 1970."""
    return f"SELECT setval('sagaharness.began', {began}), setval('sagaharness.now', {now})"
