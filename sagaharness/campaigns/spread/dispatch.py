"""Keep an executor busy with calls to one job, and give their results in order."""

import pickle
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any, Self, TypeVar

from sagaharness.campaigns.spread.parcel import Job, Parcel, pack
from sagaharness.campaigns.spread.relay import close_job, open_job, relay
from sagaharness.campaigns.spread.worker import Answer, serving
from sagaharness.model.errors import SetupError

FIRST_WINDOW = 4
ROUND_TRIP = 0.1
"""The seconds that an executor may add to a call that did not have to queue."""
RUN_AHEAD = 16
"""How many windows of results may wait in memory behind one slow call."""
WAKE = 0.1


@dataclass(eq=False)
class Task:
    """A call of the job's function. One that has its answer already only keeps its place in the order."""

    args: tuple[Any, ...]
    answer: Answer | None = None
    sent: float = 0.0

    def result(self) -> Any:
        assert self.answer is not None
        if self.answer.error:
            raise self.answer.error
        return self.answer.value


T = TypeVar("T", bound=Task)


class Dispatcher:
    def __init__(self, job: Job, workers: int, executor: Executor | None) -> None:
        check_options(workers, executor is not None)
        if executor is not None and not callable(getattr(executor, "submit", None)):
            raise SetupError(f"executor cannot be {executor!r}. Give a concurrent.futures.Executor.")
        if executor is not None and hasattr(executor, "get_executor"):
            raise SetupError("A Dask client is not an executor. Give executor=client.get_executor().")
        if serving.is_set():
            raise SetupError(
                "A module starts a spread search as it is imported, so each worker would start one too. "
                'Put the search under `if __name__ == "__main__":`.'
            )
        self._job, self._token = job, secrets.token_hex(16)
        self._own_pool = executor is None
        self._executor = ThreadPoolExecutor(workers, "sagaharness") if executor is None else executor
        self._running: dict[Future[bytes | None], Any] = {}
        self._finished: SimpleQueue[Future[bytes | None]] = SimpleQueue()
        self.window = self._least_window = max(FIRST_WINDOW, 2 * workers)
        """How many calls are kept under way."""

    def __enter__(self) -> Self:
        open_job(self._token, self._job)
        return self

    def __exit__(self, *_: object) -> None:
        for future in self._running:
            future.cancel()
        close_job(self._token)
        if self._own_pool:
            self._executor.shutdown()

    def in_order(
        self,
        tasks: Iterable[T],
        *,
        answered: Callable[[T], None] = lambda task: None,
        waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[T]:
        """Each task once it has its answer. `answered` hears of it at once; `waiting` may raise to give up."""
        todo = iter(tasks)
        queue: deque[T] = deque()
        while True:
            while len(self._running) < self.window and len(queue) < RUN_AHEAD * self.window:
                if (task := next(todo, None)) is None:
                    break
                queue.append(task)
                if task.answer is None:
                    self._send(task, None)
            if not queue:
                return
            if queue[0].answer:
                yield queue.popleft()
                continue
            waiting()
            try:
                future = self._finished.get(timeout=WAKE)
            except Empty:
                continue
            task = self._running.pop(future)
            self._receive(task, future)
            if task.answer:
                answered(task)

    @cached_property
    def _parcel(self) -> Parcel:
        return pack(self._job)

    def _send(self, task: Task, parcel: Parcel | None) -> None:
        task.sent = perf_counter()
        try:
            future = self._executor.submit(relay, self._token, pickle.dumps(task.args), parcel)
        except RuntimeError as error:
            raise _broken(error) from error
        self._running[future] = task
        future.add_done_callback(self._finished.put)

    def _receive(self, task: Task, future: Future[bytes | None]) -> None:
        try:
            answer = future.result()
        except (BrokenExecutor, CancelledError) as error:
            raise _broken(error) from error
        if answer is None:
            self._send(task, self._parcel)
            return
        task.answer = pickle.loads(answer)
        if not self._own_pool:
            # An executor does not say how wide it is. Send more until calls queue for as long as they work.
            queued = perf_counter() - task.sent > 2 * task.answer.seconds + ROUND_TRIP
            self.window = max(self._least_window, self.window + (-1 if queued else 1))


def check_options(workers: int, has_executor: bool) -> None:
    if type(workers) is not int or workers < 1:
        raise SetupError(f"workers cannot be {workers!r}. Give a whole number, such as 4.")
    if workers != 1 and has_executor:
        raise SetupError("An executor or a cluster has its own workers. Leave out workers.")


def _broken(error: Exception) -> SetupError:
    reason = str(error).rstrip(".") or "it cancelled a task"
    return SetupError(
        f"The executor stopped working: {reason}. Keep it open until the search ends and, in a "
        'script, create it under `if __name__ == "__main__":`. Or use workers=N, which replaces a worker that dies.'
    )
