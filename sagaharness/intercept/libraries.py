"""Libraries that reach the network past the guard on sockets: in C, or from a thread that is older than the run."""

import queue
import threading
from asyncio import BaseEventLoop
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

from sagaharness.intercept.native import IMMUTABLE
from sagaharness.intercept.network import allowed_in, at_line
from sagaharness.intercept.registry import override, registry, replace
from sagaharness.kernel.real_thread import real_thread
from sagaharness.kernel.scheduler import Scheduler
from sagaharness.kernel.waiting import Waiter
from sagaharness.model.errors import SetupError

GRPC_KINDS = "UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream"
GRPC_CALLS = [
    f"_{kind}MultiCallable.{method}"
    for kind in (*GRPC_KINDS, "SingleThreadedUnaryStream")
    for method in ("__call__", "with_call", "future")
]
REFUSED = {
    "grpc._channel": [*GRPC_CALLS, "Channel.subscribe"],
    "grpc.aio._channel": [f"{kind}MultiCallable.__call__" for kind in GRPC_KINDS],
    "confluent_kafka.cimpl": ["Producer.produce", "Producer.produce_batch", "Consumer.poll", "Consumer.consume"],
    "pycurl": ["Curl.perform", "Curl.perform_rb", "Curl.perform_rs", "CurlMulti.add_handle"],
    "zmq.sugar.socket": ["Socket.connect", "Socket.send"],
}
"""By module, where each client sends. A name that the installed version lacks is passed over."""
MUTED = {
    "sentry_sdk.transport": [f"{kind}HttpTransport.capture_envelope" for kind in ("", "Base", "Async")],
    "sentry_sdk.sessions": ["SessionFlusher.add_session"],
    "sentry_sdk._batcher": ["Batcher.add"],
    "sentry_sdk._log_batcher": ["LogBatcher.add"],
    "sentry_sdk._metrics_batcher": ["MetricsBatcher.add"],
    "sentry_sdk._span_batcher": ["SpanBatcher.add"],
    "opentelemetry.sdk.trace.export": ["BatchSpanProcessor.on_end"],
    "opentelemetry.sdk._shared_internal": ["BatchProcessor.emit"],
    "logging.handlers": ["QueueHandler.enqueue"],
}
"""By module, where each exporter hands an event to its thread."""


def _intercept(reason: str, paths: Iterable[str], virtual: Callable[..., Any], module: ModuleType) -> None:
    for kind, _, method in (path.partition(".") for path in paths):
        if (owner := getattr(module, kind, None)) and method in vars(owner):
            instead = partial(virtual, vars(owner)[method])
            is_builtin = owner.__flags__ & IMMUTABLE
            registry.add(
                reason, override(owner, **{method: instead}) if is_builtin else replace(owner, method, instead)
            )


def senders(scheduler: Scheduler) -> dict[str, Callable[..., Any]]:
    """By library, what sends in its place in this run. It is given the real method, and then that one's arguments."""
    found: dict[str, Callable[..., Any]] = scheduler.locals.setdefault(senders, {})
    return found


def _refuse(library: str, real: Callable[..., Any], scheduler: Scheduler, *args: Any, **kwargs: Any) -> Any:
    if send := senders(scheduler).get(library):
        return send(real, *args, **kwargs)
    if not allowed_in(scheduler).has_name(library):
        scheduler.abort(
            SetupError(
                f"The run tried to use {library}{at_line()}, which connects in C, where the harness can neither see "
                "nor fault it. Nothing was sent. Replace the client with a fake, Participant(YourFake, patch=...); "
                f"or, if every run may really use it, pass allow=[{library!r}]."
            )
        )
    with scheduler.outside():
        return real(*args, **kwargs)


def _refuse_handover(scheduler: Scheduler, through: str) -> None:
    if not (scheduler.running.remote or allowed_in(scheduler).has_name("threading")):
        scheduler.abort(
            SetupError(
                f"The run tried to hand work to a real thread through {through}{at_line()}. That thread is outside the "
                "simulation, and could send it anywhere. Nothing was handed over. Replace the thread's owner with a "
                "fake, Participant(YourFake, patch=...); or, if every run may really do so, pass allow=['threading']."
            )
        )


def _is_awaited_outside(condition: Any) -> bool:
    return any(type(waiter) is not Waiter for waiter in tuple(condition._waiters))


def _put(scheduler: Scheduler, target: Any, *args: Any, **kwargs: Any) -> None:
    if _is_awaited_outside(target.not_empty):
        _refuse_handover(scheduler, "a queue")
    _real_put(target, *args, **kwargs)


def _set(scheduler: Scheduler, event: Any) -> None:
    if _is_awaited_outside(event._cond):
        _refuse_handover(scheduler, "an event")
    _real_set(event)


def _call_on_loop(scheduler: Scheduler, loop: Any, *args: Any, **kwargs: Any) -> Any:
    """A virtual loop has a method of its own."""
    if loop._thread_id not in (None, real_thread.ident):
        _refuse_handover(scheduler, "its event loop")
    return _real_call_on_loop(loop, *args, **kwargs)


def _no_trio(real: Any, scheduler: Scheduler, *_: Any, **__: Any) -> None:
    why = "trio's clock and tasks are not simulated, so its timeouts would never run out."
    scheduler.abort(SetupError(f"The run starts trio{at_line()}. {why} Run the saga on asyncio, as anyio can."))


_real_put, _real_set, _real_call_on_loop = queue.Queue.put, threading.Event.set, BaseEventLoop.call_soon_threadsafe
registry.add(
    "A thread that is older than the run gets no work from it.",
    replace(queue.Queue, "put", _put),
    replace(threading.Event, "set", _set),
    replace(BaseEventLoop, "call_soon_threadsafe", _call_on_loop),
)
registry.when_imported("trio._core._run", partial(_intercept, "trio is refused.", ["Runner.spawn_impl"], _no_trio))
for _module, _paths in REFUSED.items():
    _reason, _library = "A client that connects in C is refused.", _module.partition(".")[0]
    registry.when_imported(_module, partial(_intercept, _reason, _paths, partial(_refuse, _library)))
for _module, _paths in MUTED.items():
    _reason = "An injected failure never reaches a real error tracker or exporter."
    registry.when_imported(_module, partial(_intercept, _reason, _paths, lambda *_, **__: None))
