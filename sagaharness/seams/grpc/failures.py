"""What a status says of a call, and how each fault reaches a client."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode

from sagaharness.extend import SILENCE, Call, FaultKind, Route, SetupError, comparable, resolve

Metadata = tuple[tuple[str, Any], ...]
MAY_HAVE_ACTED = (StatusCode.UNKNOWN, StatusCode.INTERNAL, StatusCode.DEADLINE_EXCEEDED, StatusCode.DATA_LOSS)


class Status(Exception):
    """How a call ended. The client's `RpcError` is raised from it."""

    def __init__(self, code: StatusCode, details: str = "") -> None:
        super().__init__(code.name, details)
        self.code, self.details = code, details
        self.initial: Metadata = ()
        self.trailing: Metadata = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Status, (self.code, self.details)


def deadline_exceeded() -> Status:
    return Status(StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")


class Rpc(Call):
    __slots__ = ("is_overdue", "metadata")
    metadata: Metadata
    is_overdue: bool
    """Whether its deadline had passed before it was sent. It may leave all the same."""


@dataclass(eq=False, kw_only=True)
class RpcRoute(Route):
    def find_key(self, call: Call) -> Any:
        assert isinstance(call, Rpc) and self.key is not None
        key = super().find_key(call)
        return dict(call.metadata).get(self.key) if key is None else key

    def forms(self, kind: FaultKind, call: Call) -> Sequence[str | None]:
        if kind == "error" and self.unavailable_with is None:
            return [*(super().forms(kind, call) if self.failures else ()), "unavailable"]
        return (None, "dropped") if kind in ("lost_request", "lost_reply") else super().forms(kind, call)

    def failure(self, call: Call) -> Any:
        return self._as_answer(super().failure(call) if self.declared_failure(call) else StatusCode.UNAVAILABLE)

    def do_part(self, fake: Any, call: Call) -> Any:
        return self._as_answer(resolve(super().do_part(fake, call)))

    def timeout(self, call: Call) -> Any:
        if call.expired:
            return deadline_exceeded()
        is_dropped = call.fault and call.fault.form == "dropped"
        return Status(StatusCode.UNAVAILABLE, "Socket closed") if is_dropped else SILENCE

    def accepts(self, call: Call, answer: Any) -> bool:
        return not isinstance(answer, Status) and super().accepts(call, answer)

    def leaves_in_doubt(self, call: Call, answer: Any) -> bool:
        if isinstance(call, Rpc) and call.is_overdue:
            return True
        return isinstance(answer, Status) and answer.code in MAY_HAVE_ACTED and not self.is_refusal(call, answer)

    def is_failure(self, call: Call, answer: Any, option: str, expected: Any) -> bool:
        failure = self._as_answer(self.produce(expected, call, option))
        if isinstance(failure, Status):
            return isinstance(answer, Status) and answer.code == failure.code
        return type(answer) is type(failure) and comparable(answer) == comparable(failure)

    def _as_answer(self, failure: Any) -> Any:
        match failure:
            case StatusCode() if failure is not StatusCode.OK:
                return Status(failure, f"injected into {self.name}")
            case (StatusCode() as code, str(details)) if code is not StatusCode.OK:
                return Status(code, details)
        if hasattr(failure, "SerializeToString"):
            return failure
        raise SetupError(
            f"{self.name!r} goes over gRPC, so it cannot fail with {failure!r}. Give a code, such as "
            "grpc.StatusCode.FAILED_PRECONDITION; a code and its details; or a response message."
        )
