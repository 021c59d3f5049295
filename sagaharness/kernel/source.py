"""Find the line of the user's code behind a call."""

import os
import sys
from asyncio import current_task
from asyncio.events import _get_running_loop
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
MOST_LINES = 30


@lru_cache(maxsize=4096)
def owner_of(filename: str) -> str:
    """Whose code the file is: "user", "library" or "system"."""
    if filename.startswith(PACKAGE):
        return "system"
    if "site-packages" in filename or "dist-packages" in filename:
        return "library"
    if filename.startswith((STANDARD_LIBRARY, "<frozen")):
        return "system"
    # Libraries label the code that they generate with a phrase. A prompt's or a notebook's label is one word.
    return "library" if filename.startswith("<") and " " in filename and not filename.startswith("<doctest") else "user"


def is_users(subject: type | ModuleType) -> bool:
    """Whether the user wrote this class or module."""
    module = sys.modules.get(subject.__module__) if isinstance(subject, type) else subject
    file = getattr(module, "__file__", None)
    return owner_of(file) == "user" if file else getattr(module, "__name__", "__main__") == "__main__"


def calling_line(name: str | None = None) -> str | None:
    """The innermost line of the user's that led here, else a library's.

    For a call's `name`, the line of a function that names it comes before that of a helper which was only handed it.
    """
    if not (lines := users_lines()):
        return None if name else line_in(sys._getframe(2), "library")
    method = name and name.rpartition(".")[2]
    for code, line in lines if method else ():
        if code and (method in code.co_names or method in code.co_consts):
            return line
    return lines[0][1]


def users_lines() -> list[tuple[CodeType | None, str]]:
    """Innermost first: those on the stack, and then those that made the running task."""
    lines: list[tuple[CodeType | None, str]] = [(frame.f_code, _place(frame)) for frame in _users_frames()]
    if _get_running_loop():
        lines += getattr(current_task(), "lines", ())
    return lines[:MOST_LINES]


def users_stack() -> str:
    """Each line of the user's on the stack."""
    return " ".join([f"{frame.f_code.co_qualname}:{frame.f_lineno}" for frame in _users_frames()])


def _users_frames() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if owner_of(frame.f_code.co_filename) == "user":
            frames.append(frame)
        frame = frame.f_back
    return frames


def line_in(frame: FrameType | None, owner: str = "user") -> str | None:
    """The innermost line of that owner's, from this frame outwards."""
    while frame is not None and owner_of(frame.f_code.co_filename) != owner:
        frame = frame.f_back
    return frame and _place(frame)


def awaiting_lines(task: Any) -> tuple[str, ...]:
    """The user's lines at which a task is suspended, outermost first."""
    return tuple(_place(frame) for frame in _awaiting(task) if owner_of(frame.f_code.co_filename) == "user")


def yields_by_itself(task: Any) -> bool:
    """Whether the task has given up a turn with nothing to wait for, at the user's word and not a library's."""
    if task.done() or task._fut_waiter is not None:
        return False
    owners = [owner_of(frame.f_code.co_filename) for frame in _awaiting(task)]
    return [owner for owner in owners if owner != "system"][-1:] == ["user"]


def _awaiting(task: Any) -> Iterator[FrameType]:
    coroutine = task and task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"
