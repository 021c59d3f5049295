"""One unary RPC, from the bytes of its request to those of its response."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import Any, NoReturn

from grpc import StatusCode

from sagaharness.extend import Scheduler, SetupError, World, at_line, deadline, fields_of, resolve, suggestion
from sagaharness.seams.grpc.failures import Rpc, RpcRoute, Status, deadline_exceeded
from sagaharness.seams.grpc.servicers import AsyncContext, Context

Outcome = tuple[Status, bytes | None]
"""With the status OK, there is a response."""


def served(scheduler: Scheduler) -> dict[str, tuple[str, Any]]:
    """By the path of each method in this run, the name of its calls and its handler."""
    found: dict[str, tuple[str, Any]] = scheduler.locals.setdefault(served, {})
    return found


def refuse(scheduler: Scheduler, path: bytes, reason: str) -> NoReturn:
    scheduler.abort(SetupError(f"The run called {path.decode()}{at_line()}, {reason}"))


def check_call(scheduler: Scheduler, path: bytes, options: Iterable[Any]) -> None:
    if path.decode() not in (known := served(scheduler)):
        hint = suggestion(path.decode(), known)
        refuse(scheduler, path, f"which no participant serves. Nothing was sent. Add a servicer for it. {hint}")
    settings = dict(options)
    config = str(settings.get("grpc.service_config", ""))
    if settings.get("grpc.enable_retries", 1) and ('"retryPolicy"' in config or '"hedgingPolicy"' in config):
        refuse(scheduler, path, "on a channel with a retry policy, which is not modelled. Retry in Python instead.")
    if '"timeout"' in config:
        refuse(scheduler, path, "on a channel whose config has a timeout, which is not modelled. Pass timeout=.")


class UnaryRpc:
    def __init__(self, world: World, path: bytes, request: bytes, metadata: Any, timeout: float | None) -> None:
        self.world, self.request, self.timeout = world, request, timeout and max(timeout, 0)
        name, self.handler = served(world.scheduler)[path.decode()]
        fields = fields_of(self.handler.request_deserializer(request))
        self.call = Rpc(world.route(name, RpcRoute), fields, (self._serve, (), {}))
        self.call.metadata, self.call.is_overdue = tuple(metadata or ()), self.timeout == 0
        self._context: Context | None = None
        self._answer: Any = None

    def _serve(self) -> Any:
        kind = AsyncContext if iscoroutinefunction(self.handler.unary_unary) else Context
        context = kind(self.world.scheduler, self.call.name, self.call.metadata, self.timeout)
        self._context = self._context or context
        return context._serve(self.handler, self.handler.request_deserializer(self.request))

    def send(self) -> Outcome:
        with self._waiting():
            self._answer = self.world.call(self.call)
        return self._outcome()

    async def send_async(self) -> Outcome:
        with self._waiting():
            self._answer = await self.world.call_async(self.call)
        return self._outcome()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            with deadline(self.world, self.call, self.timeout):
                yield
        except Status as status:
            self._answer = status

    def _outcome(self) -> Outcome:
        answer = resolve(self._answer)  # One servicer may call another.
        if self.call.is_overdue:
            return deadline_exceeded(), None
        if isinstance(answer, Status):
            return answer, None
        status = self._context._status() if self._context else Status(StatusCode.OK)
        return status, self.handler.response_serializer(answer)
