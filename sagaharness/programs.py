"""Let a participant stand in for a program that the saga starts."""

import io
import os
from contextvars import copy_context
from functools import cached_property, partial
from subprocess import PIPE, STDOUT, CalledProcessError, CompletedProcess, Popen, TimeoutExpired
from typing import Any

from sagaharness.extend import (
    Call,
    Guard,
    Route,
    Scheduler,
    Seam,
    SetupError,
    Waiters,
    World,
    registry,
    replace,
    shape_of,
)

__all__ = ["Program"]
KILLED = -9


class Program(Seam):
    """`git push origin` calls the fake's `push("origin")`. The program has the participant's name, unless given one."""

    bounds = ("programs whose output comes all at once",)

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def connect(self, world: World, name: str, fake: Any) -> None:
        def take_over(popen: Any, words: list[str], options: dict[str, Any]) -> None:
            popen.__class__ = _Process
            popen.begin(world, partial(_call, world, name, fake, words[1:]), options)

        Guard(world.scheduler).stand_in(self.name or name, take_over)


class _ProgramRoute(Route):
    def accepts(self, call: Call, answer: Any) -> bool:
        return not (isinstance(answer, CompletedProcess) and answer.returncode) and super().accepts(call, answer)


def _call(world: World, name: str, fake: Any, words: list[str], kwargs: dict[str, Any]) -> Call:
    method = words[0].replace("-", "_") if words and words[0][:1].isalpha() else ""
    if method.isidentifier() and (fake is None or hasattr(fake, method)):
        name, fake, words = f"{name}.{method}", getattr(fake, method, None), words[1:]
    route = world.route(name, _ProgramRoute)
    if fake is None:
        return Call(route, {f"arg{position}": word for position, word in enumerate(words)} | kwargs)
    if not callable(fake):
        mistake = f"The fake of {name!r} has no method for {method or 'this command'!r}. Add it, or a __call__."
        world.scheduler.abort(SetupError(mistake))
    try:
        return Call(route, shape_of(fake).bind(tuple(words), kwargs), (fake, tuple(words), kwargs))
    except TypeError as error:
        world.scheduler.abort(SetupError(f"The command does not fit {name}: {error}. Give it *args, or input=None."))


class _Process(Popen[Any]):
    """The call runs on a fiber of its own, as the program would run beside its parent."""

    pid = 2**31 - 1
    """No real process has it, so `os.kill` hits none."""
    _is_lost = _has_started = False
    _output: tuple[Any, Any] = b"", b""

    def begin(self, world: World, make_call: Any, options: dict[str, Any]) -> None:
        self.args, self.returncode, self._options = options["args"], None, options
        self._world, self._make_call, self._waiters = world, make_call, Waiters()
        self._is_text = any(options.get(name) for name in ("text", "universal_newlines", "encoding", "errors"))
        self.stdin = None
        if options.get("stdin") == PIPE:
            self.stdin = io.StringIO() if self._is_text else io.BytesIO()
            vars(self.stdin)["close"] = self._start
        else:
            self._start()

    def _start(self) -> None:
        if not self._has_started:
            self._has_started, scheduler = True, self._world.scheduler
            sent = self.stdin and self.stdin.getvalue()  # type: ignore[attr-defined]
            scheduler.spawn(
                scheduler.running, copy_context().run, self._run, self._make_call({"input": sent} if sent else {})
            )

    def _run(self, call: Call) -> None:
        try:
            answer = self._world.call(call)
        except Exception as error:
            answer = error
        if isinstance(answer, Exception):
            self._world.scheduler.locals.setdefault(_Process, {})[id(self.args)] = self.args, answer
        if self.returncode is None:
            self._is_lost = call.seen == "timeout"
            if isinstance(answer, CompletedProcess | CalledProcessError):
                self._end(answer.returncode, answer.stdout, answer.stderr)
            elif isinstance(answer, Exception):
                self._end(KILLED if self._is_lost else 1, None, f"{answer}\n")
            else:
                self._end(0, answer, None)

    def _end(self, status: int, *streams: Any) -> None:
        encoding = self._options.get("encoding") or "utf-8"
        out, err = (
            each if type(each) is bytes else ("" if each is None else str(each)).encode(encoding) for each in streams
        )
        if self._options.get("stderr") == STDOUT:
            out, err = out + err, b""
        for name, data in ("stdout", out), ("stderr", err):
            if hasattr(file := self._options.get(name), "fileno"):
                os.write(file.fileno(), data)  # type: ignore[union-attr]
        self.returncode = status
        self._output = (out.decode(encoding), err.decode(encoding)) if self._is_text else (out, err)
        self._waiters.wake()

    def _pipe(self, name: str, position: int) -> Any:
        if self._options.get(name) != PIPE:
            return None
        self.wait()
        return (io.StringIO if self._is_text else io.BytesIO)(self._output[position])

    stdout = cached_property(lambda self: self._pipe("stdout", 0))
    stderr = cached_property(lambda self: self._pipe("stderr", 1))

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._start()
        scheduler = self._world.scheduler
        deadline = scheduler.monotonic() + (timeout or 0)
        self._waiters.wait(scheduler, lambda: self.returncode is not None, timeout)
        if self._is_lost and timeout is not None:
            # A caller with a timeout finds that the program hangs. Any other finds it killed.
            self._is_lost, self.returncode = False, None
            self._waiters.wait(scheduler, lambda: self.returncode is not None, deadline - scheduler.monotonic())
        if self.returncode is None:
            raise TimeoutExpired(self.args, timeout or 0)
        return self.returncode

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        if input and self.stdin:
            self.stdin.write(input)
        self.wait(timeout)
        return self.stdout and self.stdout.read(), self.stderr and self.stderr.read()

    def send_signal(self, sig: int) -> None:
        """A call that is on its way still lands."""
        if self.returncode is None:
            self._has_started = True
            self._end(-sig, None, None)

    def __exit__(self, *_: object) -> None:
        self.wait()


def _with_cause(real: Any, scheduler: Scheduler, error: Any, *args: Any, **kwargs: Any) -> None:
    real(error, *args, **kwargs)
    if ending := scheduler.locals.get(_Process, {}).pop(id(error.cmd), None):
        error.__cause__ = ending[1]


registry.add(
    "The error that `subprocess` makes of an injected failure counts as that failure.",
    *(replace(kind, "__init__", partial(_with_cause, kind.__init__)) for kind in (CalledProcessError, TimeoutExpired)),
)
