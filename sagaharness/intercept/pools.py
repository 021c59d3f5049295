"""`ThreadPoolExecutor`, with simulated threads for workers."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, _base
from concurrent.futures.thread import BrokenThreadPool
from contextvars import Context
from functools import partial
from operator import attrgetter
from threading import Thread
from typing import Any

from sagaharness.intercept.assumptions import THREADS, assumed
from sagaharness.intercept.registry import registry, replace
from sagaharness.intercept.thread_identity import ThreadIdentity
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.waiting import Waiters

BROKEN = "A thread initializer failed, the thread pool is not usable anymore"


class _Job(Future[Any]):
    watched = False

    def __init__(self, serial: int, work: Callable[[], Any], batch: list["_Job"]) -> None:
        super().__init__()
        self.serial, self.work, self.batch = serial, work, batch
        batch.append(self)

    def __hash__(self) -> int:
        return self.serial

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.watched, succeeded = True, False
        try:
            error = super().exception(timeout)
            succeeded = error is None
            return error
        finally:
            # A saga that has seen one job fail or overrun need not ask how the others ended.
            while self.batch and not succeeded:
                self.batch.pop().watched = True

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        self.watched = True
        super().add_done_callback(fn)


class _Pool:
    """The workers of one executor in one process."""

    def __init__(self, scheduler: Scheduler, executor: Any) -> None:
        self.scheduler, self.process, self.executor = scheduler, scheduler.running, executor
        self.backlog: deque[_Job] = deque()
        self.batch: list[_Job] = []
        self.busy = 0
        self.idle: list[tuple[ThreadIdentity, Context]] = []
        self.closed = self.broken = False
        self.joiners = Waiters()
        assumed(scheduler).add(THREADS)

    def work(self, worker: tuple[ThreadIdentity, Context] | None, name: str) -> None:
        identity, context = worker or (ThreadIdentity(self.scheduler, Thread(name=name)), self.process.context.copy())
        with identity:
            if worker is None:
                context.run(self.initialize, identity)
            while self.backlog:
                job = self.backlog.popleft()
                if not job.set_running_or_notify_cancel():
                    continue
                identity.separate_locals(job.work)
                if self.broken:
                    job.set_exception(BrokenThreadPool(BROKEN))
                else:
                    context.run(self.run, job)
        self.idle.append((identity, context))
        self.busy -= 1
        self.joiners.wake()

    def initialize(self, identity: ThreadIdentity) -> None:
        if make_context := getattr(self.executor, "_create_worker_context", None):  # From Python 3.14.
            initializer, args = attrgetter("initializer", "initargs")(make_context())
        else:
            initializer, args = self.executor._initializer, self.executor._initargs
        try:
            if initializer:
                identity.separate_locals(initializer)
                initializer(*args)
        except BaseException as error:
            self.broken = True
            self.scheduler.uncaught(self.process, "the initializer of a thread pool", error)

    def run(self, job: _Job) -> None:
        try:
            result = job.work()
        except BaseException as error:
            if is_control_flow(error):
                raise
            uncaught = "a job in a thread pool", error
            self.process.failed.append(lambda: None if job.watched else uncaught)
            job.set_exception(error)
        else:
            job.set_result(result)


def _pool(scheduler: Scheduler, executor: ThreadPoolExecutor) -> _Pool:
    process = scheduler.running
    pool: _Pool = process.locals.get(executor) or process.locals.setdefault(executor, _Pool(scheduler, executor))
    return pool


def _submit(scheduler: Scheduler, executor: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    pool = _pool(scheduler, executor)
    if pool.broken:
        raise BrokenThreadPool(BROKEN)
    if pool.closed:
        raise RuntimeError("cannot schedule new futures after shutdown")
    job = _Job(scheduler.next_serial(), partial(work, *args, **kwargs), pool.batch)
    pool.backlog.append(job)
    if pool.busy < executor._max_workers:
        name = f"{executor._thread_name_prefix}_{pool.busy}"
        pool.busy += 1
        scheduler.spawn(pool.process, pool.work, pool.idle.pop() if pool.idle else None, name)
    return job


def _shutdown(scheduler: Scheduler, executor: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
    pool = _pool(scheduler, executor)
    pool.closed = True
    for job in pool.backlog if cancel_futures else ():
        job.cancel()
    if wait:
        pool.joiners.wait(scheduler, lambda: not pool.busy)


def _wait_for(_: Scheduler, jobs: Iterable[Any], return_when: str) -> Any:
    """Where `wait` and `as_completed` begin to block."""
    for job in jobs:
        job.watched = True
    return _install_waiters(jobs, return_when)


_install_waiters = vars(_base)["_create_and_install_waiters"]
registry.add(
    "A pool's workers are fibers, and a job's exception that nothing looks at is noticed.",
    replace(ThreadPoolExecutor, "submit", _submit),
    replace(ThreadPoolExecutor, "shutdown", _shutdown),
    replace(_base, "_create_and_install_waiters", _wait_for),
)
