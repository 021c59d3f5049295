"""What the source says of an `except` clause, for telling whether an exception went into it."""

import ast
import linecache
from functools import lru_cache
from types import FrameType


def clause_at(frame: FrameType) -> ast.ExceptHandler | None:
    """The one that begins on the frame's line."""
    return _clauses("".join(linecache.getlines(frame.f_code.co_filename))).get(frame.f_lineno)


@lru_cache(maxsize=32)
def _clauses(source: str) -> dict[int, ast.ExceptHandler]:
    try:
        return {node.lineno: node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ExceptHandler)}
    except SyntaxError:
        return {}


def suppresses(code: str, frame: FrameType, kind: type[BaseException]) -> bool:
    """Whether the line `with suppress(...)` takes this kind. If that cannot be told, it is taken to."""
    try:
        header = code.partition("#")[0].strip()
        statement = ast.parse(f"{header} pass" if header.endswith(":") else header).body[0]
    except SyntaxError:
        return True
    nodes = (node for item in getattr(statement, "items", ()) for node in ast.walk(item))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress")]
    kinds = ast.Tuple([argument for call in calls for argument in call.args])
    return fits(ast.ExceptHandler(kinds, None, []), frame, kind) is not False


def shares_a_line(clause: ast.ExceptHandler, frame: FrameType) -> bool:
    """As in `except Refused: undo()`, where a tracer hears of no new line when the body begins."""
    first = clause.body[0]
    return bool(linecache.getline(frame.f_code.co_filename, first.lineno)[: first.col_offset].strip())


def fits(clause: ast.ExceptHandler, frame: FrameType, kind: type[BaseException]) -> bool | None:
    """None if that cannot be told without calling the user's code a second time."""
    if clause.type is None:
        return True
    if any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(clause.type)):
        return None
    try:
        caught = eval(ast.unparse(clause.type), frame.f_globals, frame.f_locals)
        # An `except*` may take a part of a group.
        return issubclass(kind, caught) or (None if issubclass(kind, BaseExceptionGroup) else False)
    except Exception:
        return None


def raises_again(clause: ast.ExceptHandler) -> bool:
    return isinstance(last := clause.body[-1], ast.Raise) and last.exc is None
