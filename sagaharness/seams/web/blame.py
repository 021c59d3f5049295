"""Know the exception that a client makes of an injected failure for that failure, and not for a bug in the saga."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any

from sagaharness.extend import Patch, current_world
from sagaharness.seams.web.failures import INJECTED


def blaming(owner: Any, name: str, method: Callable[..., Any] | None = None) -> Patch:
    """Watch a method of a client in which it turns a socket's error, or a status, into an exception of its own."""
    inner = method or getattr(owner, name)

    @wraps(inner)
    def watched(*args: Any, **options: Any) -> Any:
        handled = sys.exception()
        try:
            return inner(*args, **options)
        except Exception as error:
            given = error, *args, *options.values()
            held = (part for each in given if isinstance(each, Exception) for part in each.args)
            blame_if_behind(error, (*given, *held, *_met_before(error, handled)))
            raise

    return owner, name, watched


def blame_if_behind(error: BaseException, causes: Iterable[Any]) -> None:
    """Count the error as injected if one of its causes is: an exception, a response, or the headers of one."""
    if (world := current_world()) is None:
        return
    for cause in causes:
        if (mark := _mark_of(cause)) or id(cause) in world.injected:
            world.injected[id(error)] = error
        if mark.startswith("cut "):
            next(call for call in reversed(world.history.calls) if mark == f"cut {call.tick}").seen = "timeout"


def _mark_of(value: Any) -> str:
    headers = value if isinstance(value, Mapping) else getattr(value, "headers", None)
    return str(headers[INJECTED]) if headers and INJECTED in headers else ""


def _met_before(error: BaseException | None, handled: BaseException | None) -> Iterator[BaseException]:
    """What the client met on its way to this error. What the saga was already handling has no part in it."""
    while error and (error := error.__context__) and error is not handled:
        yield error
