"""Record a slow or changeable dependency once, and replay it ever after."""

import asyncio
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, wraps
from hashlib import pbkdf2_hmac
from inspect import isawaitable, iscoroutinefunction, unwrap
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast, get_type_hints
from unicodedata import normalize

from sagaharness.formats import json_file, json_lines
from sagaharness.formats.files import write_text
from sagaharness.formats.json_lines import Line
from sagaharness.introspection.signatures import shape_of
from sagaharness.kernel.awaiting import awaited
from sagaharness.kernel.scheduler import current
from sagaharness.model.errors import SetupError, nearest
from sagaharness.reports.masking import masked, secrets_in, show
from sagaharness.stories.baseline import Volatile, recording_anew
from sagaharness.stories.effects import described
from sagaharness.stories.values import plain

VERSION = 1
Function = TypeVar("Function", bound=Callable[..., Any])


class Cassette:
    """Records if its file does not exist, or `SAGA_RECORD=1`. Otherwise it only replays, and calls nothing real.

    Calls are told apart by their arguments, but for those named in `volatile`.
    """

    def __init__(self, path: str | PathLike[str], *, volatile: Collection[str] = (), mask: bool = True) -> None:
        self.path, self._volatile, self._mask = Path(path), Volatile(volatile), mask
        self.recording = recording_anew() or not self.path.exists()
        self._calls: dict[str, list[Line]] = {}
        """The lines of the file, by the call as it reads when masked."""
        self._unmasked: dict[int, Line] = {}
        """For each line that has been used, by its id, the arguments that it answered. They are never written."""
        self._asked: Counter[str] = Counter()
        self._functions: dict[str, Any] = {}
        self._run: object = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        if not self.recording:
            self._load()

    def wrap(self, function: Function, *, name: str | None = None, returns: Any = None) -> Function:
        """`function`, sync or async, by way of the cassette. `returns` is its result's type, if it has no hint."""
        from pydantic import PydanticUserError, TypeAdapter

        label = name or getattr(function, "__qualname__", type(function).__name__)
        code = getattr(unwrap(function), "__code__", None)
        if self._functions.setdefault(label, code) is not code:
            raise SetupError(f"The cassette has another function called {label!r}. Give each its own name=.")
        try:
            adapter: Any = TypeAdapter(returns or get_type_hints(function).get("return", Any))
        except (PydanticUserError, NameError, TypeError):
            adapter = TypeAdapter(Any)
        shape = shape_of(function)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = plain(shape.bind(args, kwargs))
            stored = self._answer(
                label, arguments, lambda: _stored(label, adapter, self._really(function, args, kwargs))
            )
            try:
                return adapter.validate_json(json.dumps(stored))
            except ValueError:
                raise SetupError(
                    f"What {self.path} holds for {label} does not fit its type. If masking broke it, pass mask=False. "
                    "Then record again with SAGA_RECORD=1."
                ) from None

        @wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        is_async = any(map(iscoroutinefunction, (function, unwrap(function), type(function).__call__)))
        return cast(Function, call_async if is_async else call)

    def _answer(self, name: str, arguments: Line, ask: Callable[[], Any]) -> Any:
        """Equal calls get their answers in the recorded order, afresh in each run, and then the last one again."""
        secrets = secrets_in(arguments)
        shown, whole = json.loads(json.dumps([masked(arguments) if self._mask else arguments, arguments], default=str))
        key, whole = self._key(name, shown), self._volatile.without(name, whole)
        call = self._key(name, whole)
        with self._lock:
            if self._run is not current():
                self._run, self._asked = current(), Counter()
            position = self._asked[call]
            lines = [line for line in self._calls.get(key, ()) if self._is_for(line, whole)]
            self._unmasked |= {id(line): whole for line in lines}
        if self.recording and position >= len(lines):
            answer = masked(ask(), secrets=secrets) if self._mask else ask()
            lines.append({"type": "call", "name": name, "arguments": shown, "result": answer})
            self._record(key, lines[-1], whole)
        elif not lines:
            self._refuse(name, shown, key)
        self._asked[call] += 1
        return lines[min(position, len(lines) - 1)]["result"]

    def _key(self, name: str, arguments: Line) -> str:
        return f"{name} {_canonical(self._volatile.without(name, arguments))}"

    def _is_for(self, line: Line, whole: Line) -> bool:
        """A masked argument with no hash, such as an API key, may differ from the recorded one, but not vary."""
        if id(line) in self._unmasked:
            return _canonical(self._unmasked[id(line)]) == _canonical(whole)
        hashes = line.get("hashes", {})
        return all(_hash(name, _canonical(whole[name])) == hashes[name] for name in whole.keys() & hashes.keys())

    def _record(self, key: str, line: Line, whole: Line) -> None:
        with self._lock:
            is_first = not self._calls
            self._unmasked[id(line)] = whole
            self._calls.setdefault(key, []).append(line)
            if self._tell_apart(self._calls[key]) or is_first:
                lines = [each for alike in self._calls.values() for each in alike]
                write_text(self.path, json_lines.dumps([{"type": "cassette", "version": VERSION}, *lines]))
            else:
                write_text(self.path, json_lines.dumps([line]), append=True)

    def _tell_apart(self, alike: list[Line]) -> bool:
        """Give calls that read the same a hash of each argument in which they differ, and say if there is one."""
        texts = [{name: _canonical(value) for name, value in self._unmasked[id(line)].items()} for line in alike]
        differing = [name for name in texts[0] if any(other.get(name) != texts[0][name] for other in texts)]
        for line, own in zip(alike, texts, strict=True) if differing else ():
            line["hashes"] = {name: _hash(name, own.get(name, "")) for name in differing}
        return bool(differing)

    def _refuse(self, name: str, arguments: Line, key: str) -> NoReturn:
        if key in self._calls:
            hint = "It has one for another value of a masked argument. "
        else:
            near = nearest(key[:200], {each[:200] for each in self._calls})
            hint = f"The nearest that it has is {near}. " if near else ""
        error = SetupError(
            f"{self.path} has no answer to {described(name, arguments)}. {hint}"
            "Name an argument that always changes in volatile=, or record again with SAGA_RECORD=1."
        )
        if scheduler := current():
            scheduler.abort(error)  # The app's own `except` must not turn this into a fallback.
        raise error

    def _load(self) -> None:
        lines = json_lines.loads(json_file.read(self.path), str(self.path))
        place, header = next(lines, (f"{self.path}:1", {}))
        if header.get("type") != "cassette":
            raise SetupError(f"{place}: This is not a cassette. Give another path, or delete the file to record it.")
        json_file.check_version(header.get("version"), VERSION, place)
        for place, line in lines:
            if not (isinstance(line.get("name"), str) and isinstance(line.get("arguments"), dict) and "result" in line):
                raise SetupError(f"{place}: A call needs name, arguments and result. Record again with SAGA_RECORD=1.")
            if not isinstance(line.get("hashes", {}), dict):
                raise SetupError(f"{place}: A call's hashes are a mapping. Record again with SAGA_RECORD=1.")
            self._calls.setdefault(self._key(line["name"], plain(line["arguments"])), []).append(line)

    def _really(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _real_world():
            value = function(*args, **kwargs)
            if not isawaitable(value):
                return value
            if self._loop is None:
                # One loop for all calls, since an async client keeps connections that belong to it.
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            return asyncio.run_coroutine_threadsafe(awaited(value), self._loop).result()


def _canonical(value: Any) -> str:
    return normalize("NFC", json.dumps(value, sort_keys=True, ensure_ascii=False))


@lru_cache(maxsize=4096)
def _hash(name: str, text: str) -> str:
    """Slow and short, so that it is of little use for guessing the secret."""
    return pbkdf2_hmac("sha256", text.encode(errors="replace"), name.encode(errors="replace"), 100_000, 4).hex()


def _stored(name: str, adapter: Any, result: Any) -> Any:
    """The result as JSON, if it reads back as itself."""
    try:
        text = adapter.dump_json(result, by_alias=True, warnings="error")
        back = adapter.validate_json(text)
        if type(back) is type(result) and back == result:
            return json.loads(text)
    except ValueError:
        pass
    raise SetupError(
        f"{name} returned {show(result)}, which would not replay as itself. "
        "Give its type, as wrap(function, returns=Answer), or wrap a function that returns plain data."
    )


@contextmanager
def _real_world() -> Iterator[None]:
    """Step out of the run, so that recording uses up none of its time or randomness, and replay is no different."""
    import time_machine

    scheduler, hatch = current(), time_machine.escape_hatch
    now = hatch.time.time() if hatch.is_travelling() else time.time()
    with scheduler.outside() if scheduler else nullcontext(), time_machine.travel(now):
        yield
