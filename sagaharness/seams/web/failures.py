"""What a status says of a call, and how each fault reaches a client."""

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass
from http.client import RemoteDisconnected, responses
from typing import Any

from sagaharness.extend import SILENCE, Call, FaultKind, Route, SetupError, resolve
from sagaharness.seams.web.messages import Reply

INJECTED = "x-sagaharness-injected"
"""The header by which a client's response is known to be an injected failure. If that was cut, it names the call."""
ASK_AGAIN_ELSEWHERE = (301, 307, 308)
MAY_HAVE_ACTED = (500, 502, 504)
UNAVAILABLE = 503


class HttpCall(Call):
    __slots__ = ("tells_cut", "tells_reset")

    def __init__(self, route: Route, args: dict[str, Any]) -> None:
        super().__init__(route, args)
        self.tells_reset = True
        """Whether the client has one error for a connection that was reset, and another for one that was closed."""
        self.tells_cut = True
        """Whether it has another for one that was closed in the middle of the body."""


@dataclass(eq=False, kw_only=True)
class HttpRoute(Route):
    @property
    def takes_any_name(self) -> bool:
        return False  # `Site` looks for slips itself, since two paths are alike in most of their letters.

    def forms(self, kind: FaultKind, call: Call) -> Sequence[str | None]:
        assert isinstance(call, HttpCall)
        if kind == "error" and self.unavailable_with is None:
            # With no `fails_with` the usual form is a 503 as well, but one that spares a repeat.
            return [*(super().forms(kind, call) if self.failures else ()), "unavailable"]
        if kind not in ("lost_request", "lost_reply"):
            return super().forms(kind, call)
        forms = [None, "dropped", "502", "504"]
        if call.tells_reset:
            forms.append("reset")
        if kind == "lost_request":
            forms.append("refused")
        return forms

    def rare_forms(self, kind: FaultKind, call: Call) -> Sequence[str]:
        assert isinstance(call, HttpCall)
        may_have_body = not isinstance(call.result, Reply) or call.result.body
        return ["cut"] if kind == "lost_reply" and call.tells_cut and may_have_body else []

    def timeout(self, call: Call) -> Any:
        assert isinstance(call, HttpCall)
        if call.expired:
            return super().timeout(call)
        match call.fault and call.fault.form:
            case "cut" if isinstance(call.result, Reply) and call.result.body:
                return _half_of(call.result, call)
            case "dropped" | "cut":
                return RemoteDisconnected("Remote end closed connection without response")
            case "reset":
                return _os_error(errno.ECONNRESET)
            case "refused":
                return _os_error(errno.ECONNREFUSED)
            case "502" | "504" as status:
                page = f"<html><body><h1>{status} {responses[int(status)]}</h1></body></html>"
                return Reply(int(status), [("content-type", "text/html"), (INJECTED, "1")], page.encode())
        return SILENCE

    def failure(self, call: Call) -> Any:
        return self.injected(super().failure(call) if self.declared_failure(call) else UNAVAILABLE)

    def do_part(self, fake: Any, call: Call) -> Any:
        return self.injected(resolve(super().do_part(fake, call)))

    def injected(self, failure: Any) -> Any:
        """What the client gets for a failure as the graph writes it."""
        if isinstance(failure, BaseException):
            return failure
        status, content = status_and_content(failure, self.name)
        default = {"error": {"message": f"injected into {self.name}"}}
        return Reply.of(status, default if content is None else content, (INJECTED, "1"))

    def accepts(self, call: Call, answer: Any) -> bool:
        return answer.status < 400 and answer.status not in ASK_AGAIN_ELSEWHERE and not self.is_refusal(call, answer)

    def leaves_in_doubt(self, call: Call, answer: Any) -> bool:
        return not answer.is_whole or (answer.status in MAY_HAVE_ACTED and not self.is_refusal(call, answer))

    def is_failure(self, call: Call, answer: Any, option: str, expected: Any) -> bool:
        failure = self.produce(expected, call, option)
        if isinstance(failure, BaseException) or not isinstance(answer, Reply):
            return False
        status, content = status_and_content(failure, self.name)
        if isinstance(content, dict) and isinstance(answer.json, dict):
            return answer.status == status and content.items() <= answer.json.items()
        return answer.status == status and content in (None, answer.json)

    def stub_answer(self, call: Call) -> Reply:
        return Reply.of(200, {} if self.returns is None else self.produce(self.returns, call, "returns"))


def status_and_content(failure: Any, name: str) -> tuple[int, Any]:
    match failure:
        case int(status) if 200 <= status < 600:
            return status, None
        case (int(status), content) if 200 <= status < 600:
            return status, content
    raise SetupError(
        f"{name!r} goes over HTTP, so it cannot fail with {failure!r}. "
        'Give a status, 402, or a status and a JSON body: (200, {"status": "declined"}).'
    )


def _half_of(reply: Reply, call: Call) -> Reply:
    headers = [pair for pair in reply.headers if pair[0].lower() != "content-length"]
    headers += ("content-length", str(len(reply.body))), (INJECTED, f"cut {call.tick}")
    return Reply(reply.status, headers, reply.body[: len(reply.body) // 2], is_whole=False)


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
