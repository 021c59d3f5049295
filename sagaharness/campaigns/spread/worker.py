"""A process that does nothing but run one search's plans.

Each has a pipe to itself. A `ProcessPoolExecutor` loses every worker with the first that dies, and can wait for ever
for one that is killed as it answers.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from sagaharness.campaigns.spread.parcel import Job, Parcel, unpack
from sagaharness.campaigns.spread.pickling import pickled_answer
from sagaharness.campaigns.spread.sources import loaded_files
from sagaharness.model.errors import SetupError
from sagaharness.reports.masking import mask_text

PARENT_CHECK = 0.1
IDLE_SECONDS = 10.0
"""On another host nothing says that the search is over, so a worker ends when it has been idle this long."""

serving = threading.Event()
"""Set in a worker."""


class Answer(NamedTuple):
    value: Any = None
    error: Exception | None = None
    seconds: float = 0.0
    imported: frozenset[str] = frozenset()
    """The files of the modules that this request was the first to import."""


class Worker:
    """Given a job, a fork, which has the harness exactly as it is here. Given a parcel, a fresh interpreter."""

    def __init__(self, origin: Job | Parcel) -> None:
        job = origin if isinstance(origin, Job) else None
        self._unsent = origin if isinstance(origin, Parcel) else None
        self.busy = threading.Lock()
        """Whoever holds it may ask. Its maker holds it first."""
        self.busy.acquire()
        context: Any = multiprocessing.get_context("fork" if job else "spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, os.getpid(), job), daemon=True)
        with theirs, _free_to_start(self._unsent):
            self._process.start()

    def ask(self, request: bytes) -> bytes | None:
        """A pickled `Answer`, or None if the process died."""
        with suppress(OSError, EOFError):
            parcel, self._unsent = self._unsent, None
            self._pipe.send((request, parcel))
            return bytes(self._pipe.recv_bytes())
        return None

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def wait(self) -> None:
        """Until it dies. This leaves its exit status for `end`."""
        wait([self._process.sentinel])

    def end(self) -> int | None:
        """Its exit status."""
        self._process.kill()
        self._process.join()
        status: int | None = self._process.exitcode
        return status


@contextmanager
def _free_to_start(parcel: Parcel | None) -> Iterator[None]:
    """Switch off what `multiprocessing` has no option for."""
    here, main = multiprocessing.current_process(), sys.modules["__main__"]
    was_daemon, here.daemon = here.daemon, False  # A Dask worker is a daemon, and so could have no children.
    if parcel:
        sys.modules["__main__"] = ModuleType("__main__")  # Or the user's script would be run again.
        os.putenv("PYTHONHASHSEED", parcel.hash_seed)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forking beside threads.
            yield
    finally:
        here.daemon, sys.modules["__main__"] = was_daemon, main
        os.putenv("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", ""))


def _serve(pipe: Connection, parent: int, job: Job | None) -> NoReturn:
    try:
        serving.set()
        gc.freeze()  # A fork's garbage is its parent's to finalize.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its workers.
        if os.name == "posix":  # Elsewhere the pipe closes with the parent.
            threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
        modules, files, parcel = 0, frozenset(loaded_files().values()), None
        while pipe.poll(IDLE_SECONDS):
            request, sent = pipe.recv()
            parcel = parcel or sent
            try:
                job = job or unpack(parcel)
                began, imported = time.perf_counter(), frozenset[str]()
                value = job.function(*pickle.loads(request))
                if len(sys.modules) != modules:
                    modules, imported = len(sys.modules), frozenset(loaded_files().values()) - files
                    files |= imported
                answer = pickled_answer(Answer(value, None, time.perf_counter() - began, imported))
            except SetupError as error:
                answer = pickled_answer(Answer(error=SetupError(str(error))))
            except BaseException:
                answer = pickled_answer(Answer(error=RuntimeError(mask_text(traceback.format_exc()))))
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            pipe.send_bytes(answer)
    finally:
        os._exit(0)


def _die_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK)
    os._exit(0)
