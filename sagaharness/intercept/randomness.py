"""`random`, `uuid4` and `secrets`, drawn from the run's seed."""

import os
import random
from collections.abc import Callable
from typing import Any

from sagaharness.intercept.imports import IMPORTING
from sagaharness.intercept.registry import override, redirect, registry
from sagaharness.kernel.scheduler import Scheduler, current

SHARED: Any = vars(random)["_inst"]
"""The generator whose methods are the functions of `random`."""
BASE: Any = random.Random.__base__
_real_seed = BASE.seed


def _generator(scheduler: Scheduler) -> random.Random:
    return random.Random(scheduler.seed)


def draw_from(scheduler: Scheduler) -> random.Random:
    """Every use of the run's randomness comes through here."""
    if generator := IMPORTING.get():
        return generator
    scheduler.drew = True
    return scheduler.local(_generator)


def _seed(scheduler: Scheduler, generator: Any, seed: Any = None) -> None:
    seed = draw_from(scheduler).getrandbits(128) if seed is None else seed
    _real_seed(draw_from(scheduler) if generator is SHARED else generator, seed)


def _on_own_state(real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda scheduler, generator, *args: real(draw_from(scheduler) if generator is SHARED else generator, *args)


def _attributes(generator: Any) -> dict[str, Any]:
    scheduler = current()
    return vars(draw_from(scheduler) if scheduler and generator is SHARED else generator)


registry.add(
    "Randomness comes from the run's seed, and the test's own generator is left alone.",
    redirect(os.urandom, lambda scheduler, size: draw_from(scheduler).randbytes(size)),
    redirect(random.random, lambda scheduler: draw_from(scheduler).random()),
    redirect(random.getrandbits, lambda scheduler, bits: draw_from(scheduler).getrandbits(bits)),
    # `random.uniform` and the rest must use the redirected built-ins.
    (SHARED, "random", random.random),
    (SHARED, "getrandbits", random.getrandbits),
    override(BASE, seed=_seed, getstate=_on_own_state(BASE.getstate), setstate=_on_own_state(BASE.setstate)),
    # `gauss` draws two numbers, and keeps one for its next call.
    (
        random.Random,
        "gauss_next",
        property(lambda self: _attributes(self)["gauss_next"], lambda self, x: _attributes(self).update(gauss_next=x)),
    ),
)
