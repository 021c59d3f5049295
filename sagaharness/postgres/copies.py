"""A run never writes to the user's database. It has a copy to itself, whose rows are put back for the next."""

import os
import shutil
import subprocess
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import finalize

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sagaharness.extend import SetupError
from sagaharness.postgres import clock
from sagaharness.postgres.backends import Backend, Login

Query = Callable[[str], list[Any]]
PREFIX = "sagaharness_copy_"
FIRST_USER_OID = 16384
THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")

TABLES = f"""
SELECT format('%s.%I', relnamespace::regnamespace, relname),
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
    ARRAY(SELECT format('%s.%I', r.relnamespace::regnamespace, r.relname) FROM pg_constraint
        JOIN pg_class r ON r.oid = conrelid WHERE confrelid = c.oid AND r.relkind = 'r')
FROM pg_class c WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= {FIRST_USER_OID}
    AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
ORDER BY 1"""
SEQUENCES = """
SELECT format('SELECT setval(%L, %s, %L::bool);', format('%I.%I', schemaname, sequencename),
    coalesce(last_value, start_value), last_value IS NOT NULL)
FROM pg_sequences WHERE schemaname NOT LIKE 'pg_temp%'"""
SCHEMA = f"""
SELECT md5(coalesce(string_agg(part, ',' ORDER BY part), '')) FROM (
    SELECT oid || relname FROM pg_class WHERE oid >= {FIRST_USER_OID} AND relpersistence <> 't'
    UNION ALL SELECT concat(attrelid, attname, atttypid, atttypmod, attnotnull) FROM pg_attribute
        JOIN pg_class c ON c.oid = attrelid WHERE attrelid >= {FIRST_USER_OID} AND relpersistence <> 't'
    {
    " ".join(
        f"UNION ALL SELECT concat(oid, xmin) FROM pg_{catalog} WHERE oid >= {FIRST_USER_OID}"
        for catalog in ("constraint", "trigger", "proc", "attrdef", "rewrite", "policy", "enum", "namespace")
    )
}
) AS parts (part)"""


@dataclass(frozen=True)
class Source:
    """The user's database."""

    dsn: str
    host: str
    address: str
    """The number that `host` stands for, or the folder of a Unix socket."""
    port: int
    database: str

    def is_at(self, host: str, port: int) -> bool:
        are_local = all(each in THIS_MACHINE or each.startswith("/") for each in (host, self.host))
        return port == self.port and (host in (self.host, self.address) or are_local)

    def connect(self, database: str) -> psycopg.Connection[Any]:
        return psycopg.connect(self.dsn, dbname=database, autocommit=True)


@dataclass(frozen=True)
class Table:
    name: str
    refill: str
    """The statement that puts its rows back, if it has any."""
    referrers: list[str]


@dataclass(frozen=True, eq=False)
class Snapshot:
    source: Source
    schema: str
    """It changes when the schema does."""
    tables: dict[str, Table]
    sequences: str


@contextmanager
def connected(dsn: str) -> Iterator[psycopg.Connection[Any]]:
    try:
        connection = psycopg.connect(dsn, autocommit=True)
    except psycopg.Error as error:
        raise SetupError(f"PostgreSQL cannot be reached: {error}\nStart the server, or fix the address.") from error
    with connection:
        yield connection


def take_snapshot(dsn: str, query: Query | None = None) -> Snapshot:
    """`query` reads the rows, if they are those of a transaction that is still open."""
    with connected(dsn) as connection:
        info = connection.info
        if info.parameter_status("is_superuser") != "on":
            raise SetupError(
                f"The role {info.user!r} may not copy the database {info.dbname!r} and reset the copy. "
                "Use a server that is only for tests, and connect as its superuser."
            )
        source = Source(dsn, info.host, info.hostaddr or info.host, info.port, info.dbname)
        read = query or (lambda sql: connection.execute(sql).fetchall())
        [(schema,)] = connection.execute(SCHEMA).fetchall()
        if read(SCHEMA)[0][0] != schema:
            raise SetupError("The test has changed the schema in a transaction that is still open. Commit that first.")
        tables = {name: Table(name, _refill(name, columns, read), others) for name, columns, others in read(TABLES)}
        return Snapshot(source, schema, tables, "".join(each for (each,) in read(SEQUENCES)))


def _refill(table: str, columns: str, read: Query) -> str:
    [(rows,)] = read(f'SELECT quote_literal(array_agg("the row".*::{table})::text) FROM ONLY {table} AS "the row"')
    insert = f"INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE"
    return f"{insert} SELECT {columns} FROM unnest({rows}::{table}[]);" if rows else ""


class Copy:
    def __init__(self, snapshot: Snapshot) -> None:
        source = snapshot.source
        self.key = _key(snapshot)
        self._holds: Snapshot | None = None
        self._marks: list[Any] = []
        self.spare_backends: list[Backend] = []
        with source.connect("postgres") as server:
            # Until it has a connection, a new copy looks like one that a killed process left behind.
            server.execute(f"SELECT pg_advisory_lock(hashtext('{PREFIX}'))")
            _drop_unused(server)
            self.name = PREFIX + server.execute("SELECT md5(random()::text)").fetchall()[0][0]
            schema = _create(self.name, source, server)
            self._connection = source.connect(self.name)
        self.dsn = make_conninfo(source.dsn, dbname=self.name)
        self.drop = finalize(self, _drop, self._connection, self.name, source, os.getpid())
        if schema:
            self._connection.execute(schema + "; RESET ALL")
        clock.install(self._connection, FIRST_USER_OID)
        self._times = (0, 0)
        # Triggers and foreign keys have had their say about these rows.
        self._connection.execute("SET session_replication_role = replica")
        self._schema = self.query(SCHEMA)

    def query(self, sql: str) -> list[Any]:
        return self._connection.execute(sql).fetchall()

    def tables(self, snapshot: Snapshot) -> dict[str, dict[Hashable, Any]]:
        """What has been committed, by row and column. A table that the saga has locked whole is left out."""
        found: dict[str, dict[Hashable, Any]] = {}
        for name in snapshot.tables:
            with suppress(psycopg.Error), self._connection.transaction():
                self._connection.execute(f"LOCK {name} IN ACCESS SHARE MODE NOWAIT")
                rows = self.query(
                    f'SELECT to_jsonb("the row".*) FROM ONLY {name} AS "the row" ORDER BY "the row".*::text'
                )
                found[name] = {(at, column): value for at, (row,) in enumerate(rows) for column, value in row.items()}
        return found

    def set_clock(self, began: int, now: int) -> None:
        if self._times != (began, now):
            self._times = began, now
            self.query(clock.setting(began, now))

    def take_backend(self, login: Login) -> Backend:
        for backend in self.spare_backends:
            if backend.login == login:
                self.spare_backends.remove(backend)
                return backend
        return Backend(self.dsn, login)

    @property
    def has_new_schema(self) -> bool:
        return self.query(SCHEMA) != self._schema

    def fill(self, snapshot: Snapshot) -> None:
        """Truncating, unlike deleting, also puts back the order in which an unsorted query finds the rows."""
        tables = snapshot.tables
        changed = set(tables)
        if self._holds is snapshot:
            changed = {name for name, *_ in set(self._mark(snapshot)).difference(self._marks)}
        while more := {other for name in changed for other in tables[name].referrers} - changed:
            changed |= more
        truncate = f"TRUNCATE {', '.join(f'ONLY {name}' for name in sorted(changed))} CASCADE;" if changed else ""
        self._connection.execute(truncate + "".join(tables[name].refill for name in changed) + snapshot.sequences)
        if changed:
            self._holds, self._marks = snapshot, self._mark(snapshot)

    def _mark(self, snapshot: Snapshot) -> list[Any]:
        """For each table, something that any write to it changes."""
        marks = (
            "SELECT {0}, pg_relation_size({0}), count(*), sum(hashtext(concat(ctid, xmin))) FROM ONLY {1}".format(
                psycopg.sql.quote(name), name
            )
            for name in snapshot.tables
        )
        return self.query(" UNION ALL ".join(marks))


def _create(name: str, source: Source, server: psycopg.Connection[Any]) -> str:
    """Create the database, and return the script that it still needs."""
    where = "FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    server.execute("SELECT pg_sleep(0.02) " + where + " LIMIT 1", [source.database])  # One may be just closing.
    is_in_use = server.execute("SELECT " + where, [source.database]).fetchall()
    script = _dump_schema(source) if is_in_use else ""
    template = "template0" if is_in_use else source.database
    [(create,)] = server.execute(
        "SELECT format('CREATE DATABASE %%I TEMPLATE %%I ENCODING %%L LC_COLLATE %%L LC_CTYPE %%L', %s::text, %s::text,"
        " pg_encoding_to_char(encoding), datcollate, datctype) FROM pg_database WHERE datname = %s",
        [name, template, source.database],
    )
    server.execute(create)
    inherited = server.execute(
        "SELECT unnest(setconfig) FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase"
        " WHERE setrole = 0 AND datname = %s",
        [source.database],
    ).fetchall()
    # Deadlocks are looked for in virtual time.
    for (setting,) in [*inherited, ("deadlock_timeout=1d",), ("synchronous_commit=off",)]:
        option, _, value = setting.partition("=")
        server.execute("SELECT set_config(%s, %s, false)", [option, value])
        server.execute(f"ALTER DATABASE {name} SET {option} FROM CURRENT")
    return script


def _dump_schema(source: Source) -> str:
    """PostgreSQL clones a database only while no one is connected to it."""
    program = shutil.which("pg_dump")
    options = conninfo_to_dict(source.dsn)
    # Other users of the machine can read a command line.
    secret = {"PGPASSWORD": str(options.pop("password"))} if "password" in options else {}
    arguments = ["--schema-only", "--no-publications", "--no-subscriptions", "--lock-wait-timeout=5s"]
    arguments += ["--no-password", f"--dbname={make_conninfo('', **options)}"]
    dump = program and subprocess.run([program, *arguments], capture_output=True, text=True, env=os.environ | secret)
    if not dump or dump.returncode:
        raise SetupError(
            f"The database {source.database!r} has other connections, so copying it takes pg_dump, which "
            f"{f'failed: {dump.stderr.strip()}' if dump else 'is not on PATH'}. "
            "Close those connections, or install the client programs of the server's version."
        )
    lines = dump.stdout.splitlines()
    return "\n".join(line for line in lines if not line.startswith(("\\restrict ", "\\unrestrict ")))


def _drop_unused(server: psycopg.Connection[Any]) -> None:
    unused = f"datname ~ '^{PREFIX}[0-9a-f]{{32}}$' AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE datid = d.oid)"
    for (name,) in server.execute(f"SELECT datname FROM pg_database d WHERE {unused}").fetchall():
        server.execute(f"DROP DATABASE IF EXISTS {name}")


def _drop(connection: psycopg.Connection[Any], name: str, source: Source, owner: int) -> None:
    if os.getpid() == owner:
        connection.close()
        with suppress(psycopg.Error), source.connect("postgres") as server:
            server.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def _key(snapshot: Snapshot) -> tuple[int, Source, str]:
    """A forked process must not use its parent's copies."""
    return os.getpid(), snapshot.source, snapshot.schema


_spare: list[Copy] = []
MOST_SPARE = 3


def reserve(snapshot: Snapshot) -> Copy:
    copy = next((each for each in reversed(_spare) if each.key == _key(snapshot)), None)
    if copy:
        _spare.remove(copy)
    copy = copy or Copy(snapshot)
    copy.fill(snapshot)
    return copy


def release(copy: Copy, may_have_new_schema: bool) -> None:
    if may_have_new_schema and copy.has_new_schema:
        copy.drop()
    else:
        _spare.append(copy)
    while len(_spare) > MOST_SPARE:
        _spare.pop(0).drop()
