"""What a statement does to its transaction, as far as the SQL says."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["begin", "commit", "rollback", "savepoint", "release", "rollback to", "setting", "read", "write"]

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/ | ( '[^']*' | "[^"]*" | `[^`]*` | (\$(?:[^\W\d]\w*)?\$).*?\2 | \w+ | [;(] )""",
    re.DOTALL | re.VERBOSE,
)
_SETTINGS = frozenset({"SET", "RESET", "SHOW", "PRAGMA", "DEALLOCATE", "DISCARD", "CLOSE", "UNLISTEN"})
_QUERIES = frozenset({"SELECT", "VALUES", "TABLE", "WITH", "EXPLAIN", "DECLARE", "FETCH", "MOVE"})
_CLOCK_WORDS = frozenset({"CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "LOCALTIMESTAMP", "LOCALTIME", "'NOW'"})
_CLOCK_FUNCTIONS = frozenset({"NOW", "CLOCK_TIMESTAMP", "STATEMENT_TIMESTAMP", "TRANSACTION_TIMESTAMP"})


class Statement(NamedTuple):
    kind: Kind
    savepoint: str = ""
    clocks: frozenset[str] = frozenset()
    """The ways in which it reads the database's clock, such as NOW or 'NOW'."""
    opening: str = ""
    """The first two words of a read or a write."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def all_in(sql: str) -> tuple["Statement", ...]:
        parts: list[list[str]] = [[]]
        for token, _ in _TOKEN.findall(sql.upper()):
            if token == ";":
                parts.append([])
            elif token and (token != "(" or parts[-1]):
                parts[-1].append(token)
        return tuple(_statement(words) for words in parts if words)


def _statement(words: list[str]) -> Statement:
    name = words[-1].strip("'\"`")
    match words:
        case ["BEGIN" | "START", *_]:
            return Statement("begin")
        case ["COMMIT" | "END", *_]:
            return Statement("commit")
        case ["ROLLBACK" | "ABORT", *rest]:
            return Statement("rollback to", name) if "TO" in rest else Statement("rollback")
        case ["SAVEPOINT", *_]:
            return Statement("savepoint", name)
        case ["RELEASE", *_]:
            return Statement("release", name)
        case [verb, *_] if verb in _SETTINGS:
            return Statement("setting")
    kind: Kind = "read" if words[0] in _QUERIES and not _changes_rows(words) else "write"
    return Statement(kind, clocks=_clocks_in(words), opening=" ".join(words[:2]))


def _changes_rows(words: list[str]) -> bool:
    """Whether a query has a write inside it, as `WITH` allows. `FOR UPDATE` only locks."""
    return any(
        word in ("INTO", "DELETE") or (word == "UPDATE" and before not in ("FOR", "KEY"))
        for before, word in zip(["", *words], words, strict=False)
    )


def _clocks_in(words: list[str]) -> frozenset[str]:
    pairs = zip(words, [*words[1:], ""], strict=True)
    return frozenset(
        word for word, after in pairs if word in _CLOCK_WORDS or (word in _CLOCK_FUNCTIONS and after == "(")
    )
