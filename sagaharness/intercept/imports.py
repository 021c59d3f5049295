"""Only the first run that needs a module imports it, so the module must not draw on that run's randomness."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random

from sagaharness.kernel.scheduler import current

IMPORTING: ContextVar[Random | None] = ContextVar("importing", default=None)
"""While this fiber imports a module, the generator that it draws from in place of the run's."""


@contextmanager
def first_import(name: str) -> Iterator[None]:
    """A module that one run imports again, as a factory may after a crash, is part of the run and draws new values."""
    scheduler, outer = current(), IMPORTING.get()
    if scheduler and name not in (imported := scheduler.locals.setdefault(first_import, set())):
        imported.add(name)
        IMPORTING.set(Random(name))
    try:
        yield
    finally:
        IMPORTING.set(outer)
