"""A call to an AWS operation: its answer, and its failures."""

import io
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.response import StreamingBody
from urllib3 import HTTPResponse

from sagaharness.extend import Call, SetupError
from sagaharness.seams.web.failures import INJECTED, MAY_HAVE_ACTED, UNAVAILABLE, HttpRoute
from sagaharness.seams.web.messages import Reply


class Answer(dict[str, Any]):
    """The `result` of a call: what boto3 returns, less the metadata, which differs in every reply."""

    def __init__(self, status: int, parsed: dict[str, Any], headers: dict[str, str] | None = None) -> None:
        super().__init__(parsed)
        self._metadata = self.pop("ResponseMetadata", {"HTTPStatusCode": status, "HTTPHeaders": headers or {}})
        self._status = status
        self._streams = [name for name, value in self.items() if isinstance(value, StreamingBody)]
        self.update({name: self[name].read() for name in self._streams})

    @classmethod
    def injected(cls, status: int, code: str, message: str) -> "Answer":
        return cls(status, {"Error": {"Code": code, "Message": message}}, {INJECTED: "1"})

    @property
    def status(self) -> int:
        return self._status

    @property
    def code(self) -> str | None:
        """That of the error, if it is one."""
        return self.get("Error", {}).get("Code") if self._status >= 300 else None

    def for_botocore(self, url: str) -> tuple[AWSResponse, dict[str, Any]]:
        """A copy, since boto3 and the saga go on to change it."""
        parsed = deepcopy({**self, "ResponseMetadata": self._metadata})
        for name in self._streams:
            parsed[name] = StreamingBody(raw(self[name]), len(self[name]))
        # A checksum would be of the body, which has been parsed and is gone.
        headers = {name: value for name, value in self._metadata["HTTPHeaders"].items() if name != "x-amz-crc32"}
        return AWSResponse(url, self._status, headers, raw(b"")), parsed


def raw(body: bytes) -> HTTPResponse:
    return HTTPResponse(io.BytesIO(body), preload_content=False)


@dataclass(eq=False, kw_only=True)
class OperationRoute(HttpRoute):
    def timeout(self, call: Call) -> Any:
        seen = super().timeout(call)
        return Answer.injected(seen.status, str(seen.status), seen.reason) if isinstance(seen, Reply) else seen

    def failure(self, call: Call) -> Any:
        return (
            super().failure(call) if self.declared_failure(call) else self.injected((UNAVAILABLE, "ServiceUnavailable"))
        )

    def injected(self, failure: Any) -> Any:
        if isinstance(failure, BaseException):
            return failure
        return Answer.injected(*self._status_and_code(failure), f"injected into {self.name}")

    def accepts(self, call: Call, answer: Any) -> bool:
        return bool(answer.status < 300)

    def leaves_in_doubt(self, call: Call, answer: Any) -> bool:
        return answer.status in MAY_HAVE_ACTED and not self.is_refusal(call, answer)

    def is_failure(self, call: Call, answer: Any, option: str, expected: Any) -> bool:
        failure = self.injected(self.produce(expected, call, option))
        return isinstance(answer, Answer) and isinstance(failure, Answer) and answer.code == failure.code

    def stub_answer(self, call: Call) -> Any:
        returned = {} if self.returns is None else self.produce(self.returns, call, "returns")
        if not isinstance(returned, dict):
            raise SetupError(f"{self.name!r} cannot return {returned!r}. Give the dict that boto3 would return.")
        return Answer(200, returned)

    def _status_and_code(self, failure: Any) -> tuple[int, str]:
        match failure:
            case str(code):
                return 400, code
            case (int(status), str(code)) if 300 <= status < 600:
                return status, code
        raise SetupError(
            f"{self.name!r} is an AWS operation, so it cannot fail with {failure!r}. Give an error code, "
            '"ConditionalCheckFailedException", or a status and a code: (403, "AccessDenied").'
        )
