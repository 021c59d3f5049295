"""Lead each RPC to the participant that serves its method, whatever the channel's address."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import Mock

import grpc

from sagaharness.extend import Seam, SetupError, World, senders, suggestion
from sagaharness.seams.grpc import under_aio, under_sync
from sagaharness.seams.grpc.servicers import Handlers
from sagaharness.seams.grpc.unary import refuse, served


class Service(Seam):
    bounds = ("gRPC channels that are always ready, with no check of credentials and no interceptor on the server",)

    def __init__(self, add: Callable[[Any, Any], object]) -> None:
        self.add = add
        try:
            self.methods = list(map(_method_in, Handlers(add, Mock())))
        except (TypeError, AttributeError):
            self.methods = []
        if not self.methods:
            raise SetupError(f"{add!r} adds no method to a server. Give the generated add_YourServicer_to_server.")

    def connect(self, world: World, name: str, fake: Any) -> None:
        try:
            handlers = Handlers(self.add, fake)
        except AttributeError as error:
            raise SetupError(f"{name!r} is no servicer of that service: {error}. Subclass the generated one.") from None
        known = served(world.scheduler)
        for path, handler in handlers.items():
            if path in known:
                raise SetupError(f"{known[path][0]} and {name!r} both serve {path}. Keep one of them.")
            known[path] = f"{name}.{_method_in(path)}", handler
        senders(world.scheduler)["grpc"] = partial(_send, world)

    def check_name(self, name: str) -> None:
        owner, _, method = name.partition(".")
        if method not in self.methods:
            raise SetupError(f"No call is named {name!r}. {suggestion(name, [f'{owner}.{m}' for m in self.methods])}")


def _method_in(path: str) -> str:
    return path.rpartition("/")[2]


def _send(world: World, real: Callable[..., Any], method: Any, *args: Any, **options: Any) -> Any:
    if isinstance(method, grpc.Channel):
        return under_sync.subscribe(world.scheduler, *args, **options)
    if isinstance(method, grpc.UnaryUnaryMultiCallable):
        return under_sync.send(world, real.__name__, method, *args, **options)
    if isinstance(method, grpc.aio.UnaryUnaryMultiCallable):
        return under_aio.send(world, real, method, *args, **options)
    refuse(world.scheduler, method._method, "which streams. Only unary RPCs are modelled: give its caller a fake.")
