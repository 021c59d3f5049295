"""What a run has taken for granted, for a pass to name among its bounds."""

from sagaharness.kernel.scheduler import Scheduler

THREADS = "threads that give way only at a call or a wait"


def assumed(scheduler: Scheduler) -> set[str]:
    """Each finishes "The pass holds for"."""
    bounds: set[str] = scheduler.locals.setdefault(assumed, set())
    return bounds
