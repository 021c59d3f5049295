"""Pack a search so that a fresh process, on any machine, can take part in it."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sagaharness.campaigns.spread import sources
from sagaharness.campaigns.spread.pickling import pickled_job, unpickled_job
from sagaharness.model.errors import SetupError
from sagaharness.reports.masking import mask_text
from sagaharness.search.runner import Runner


@dataclass(frozen=True)
class Job:
    """Workers call `function`. `runner` shows whether they see the same saga."""

    function: Callable[..., Any]
    runner: Runner


@dataclass(frozen=True)
class Parcel:
    """A process can pass it on without importing any of the user's code."""

    versions: tuple[str, str]
    folder: str
    import_path: list[str]
    hash_seed: str
    finder: sources.SourceFinder
    job: bytes
    outline: list[Any]


def pack(job: Job) -> Parcel:
    expected = outline(job.runner)
    try:
        pickled = pickled_job(job, job.runner.recipe)
    except Exception as error:
        raise SetupError(
            f"The harness cannot be sent to a worker: {mask_text(str(error))}. One of its functions or events holds "
            "such an object. Create that inside the factory, or move the saga and its fakes to a module."
        ) from error
    path, hash_seed = sources.project_path(), os.environ.get("PYTHONHASHSEED", "")
    return Parcel(_versions(), os.getcwd(), path, hash_seed, sources.project_sources(), pickled, expected)


def unpack(parcel: Parcel) -> Job:
    """Only for a process of our own, since it takes over `__main__` and the import path."""
    for name, here, there in zip(("Python", "sagaharness"), _versions(), parcel.versions, strict=True):
        if here != there:
            raise SetupError(f"A worker has another version of {name}. Install the same one on every machine.")
    if os.path.isdir(parcel.folder):
        os.chdir(parcel.folder)
    sys.path[:0] = parcel.import_path
    sys.meta_path.insert(0, parcel.finder)
    try:
        job: Job = unpickled_job(parcel.job)
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(
            f"A worker could not load the harness: {mask_text(repr(error))}. Install the saga's dependencies on every "
            "worker, and keep its classes in a .py file, a script or a notebook."
        ) from error
    job.runner.run(())  # A library may set itself up on first use, and draw on the run's randomness.
    if outline(job.runner) != parcel.outline:
        raise SetupError(
            "With no fault, the saga runs differently in a worker. A worker imports your modules anew: it sees no "
            "monkeypatch, and has its own environment variables and order of sets. Do such set-up in the factory, "
            "and sort what is a set."
        )
    return job


def outline(runner: Runner) -> list[Any]:
    """The course of the run with no fault, as plain data."""
    return [[call.name, call.tick, call.micros, call.seen] for call in runner.unfaulted.history.calls]


def _versions() -> tuple[str, str]:
    return sys.implementation.cache_tag, sources.package_digest()
