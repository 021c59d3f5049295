"""The one function that an executor is asked to call, and the workers that it keeps between calls.

A run freezes the clock of its whole process and may import other versions of the user's modules. So an executor's own
thread or process never runs a plan: it passes each request to a worker and waits.
"""

import os
import sys
import threading

from sagaharness.campaigns.spread.parcel import Job, Parcel
from sagaharness.campaigns.spread.worker import Worker
from sagaharness.intercept.environment import environment
from sagaharness.model.errors import SetupError

CAN_FORK = sys.platform == "linux"
MOST_DEATHS = 5
"""Of workers on one request, before the request itself is blamed."""

_jobs: dict[str, Job | None] = {}
"""The searches that this very process began, by token. None once it is over."""
_workers: dict[Worker, str] = {}

if CAN_FORK:
    os.register_at_fork(after_in_child=_jobs.clear)
    os.register_at_fork(after_in_child=_workers.clear)


def relay(token: str, request: bytes, parcel: Parcel | None) -> bytes | None:
    """A pickled `Answer`, or None if the request must be sent again with the parcel.

    A worker that dies is replaced here. Dask would answer a request that is sent twice from its cache.
    """
    for _ in range(MOST_DEATHS):
        if not (worker := _idle_worker(token) or _new_worker(token, parcel)):
            return None
        if answer := worker.ask(request):
            worker.busy.release()
            return answer
        with environment.lock:  # Starting a worker reaps the dead, and could take the status.
            status = worker.end()
    raise SetupError(
        f"{MOST_DEATHS} workers died on the same plans, the last with exit status {status}. Look for os._exit, a crash "
        "in an extension or a lack of memory in the saga and its fakes."
    )


def open_job(token: str, job: Job) -> None:
    _jobs[token] = job


def close_job(token: str) -> None:
    """End the workers that this process has for it, busy or not."""
    with environment.lock:
        _jobs[token] = None
        for worker in _workers_of(token):
            worker.end()


def _workers_of(token: str) -> list[Worker]:
    return [worker for worker, owner in _workers.copy().items() if owner == token]


def _idle_worker(token: str) -> Worker | None:
    claimed = (worker for worker in _workers_of(token) if worker.busy.acquire(blocking=False))
    return next(filter(Worker.is_alive, claimed), None)


def _new_worker(token: str, parcel: Parcel | None) -> Worker | None:
    with environment.lock:  # A copy made during another thread's run would be stuck in that run.
        job = _jobs.get(token)
        origin = job if job and CAN_FORK else parcel
        if origin is None or (token in _jobs and job is None):
            return None
        worker = Worker(origin)
        _workers[worker] = token
    threading.Thread(target=_reap, args=(worker,), daemon=True).start()
    return worker


def _reap(worker: Worker) -> None:
    worker.wait()
    with environment.lock:
        worker.end()
        del _workers[worker]
