"""Make each try that botocore sends a call. Its signing, its retries and its exceptions stay real."""

from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from boto3.s3.transfer import S3Transfer
from botocore import exceptions
from botocore.awsrequest import AWSPreparedRequest
from botocore.client import BaseClient
from botocore.endpoint import Endpoint
from botocore.retries.quota import RetryQuota

from sagaharness.extend import (
    Guard,
    Patch,
    Scheduler,
    Seam,
    SetupError,
    World,
    current_world,
    deadline,
    registry,
    suggestion,
)
from sagaharness.seams.web.aws.operations import OperationRoute
from sagaharness.seams.web.blame import blame_if_behind, blaming
from sagaharness.seams.web.failures import HttpCall
from sagaharness.seams.web.framing import unchunked
from sagaharness.seams.web.messages import DEFAULT_PORTS
from sagaharness.seams.web.under_http_client import CANNOT_CONNECT

PARAMETERS = "sagaharness_parameters"
"""Where a request's context holds the parameters of its operation."""


class Service(Seam):
    def __init__(self, service: str, region: str | None) -> None:
        """A stub is in every region."""
        self.service, self.region = service, region
        self.operations = _operations_of(service)

    def connect(self, world: World, name: str, fake: Any) -> None:
        owners = world.scheduler.local(Cloud).owners
        if self.service in owners:
            raise SetupError(f"{owners[self.service][0]!r} and {name!r} are both {self.service}. Keep one of them.")
        owners[self.service] = name, self, fake

    def check_name(self, name: str) -> None:
        owner, _, operation = name.partition(".")
        if operation not in self.operations:
            known = [f"{owner}.{each}" for each in self.operations]
            raise SetupError(f"No call is named {name!r}. {suggestion(name, known)}")


@cache
def _operations_of(service: str) -> frozenset[str]:
    session = botocore.session.get_session()
    try:
        return frozenset(session.get_service_model(service).operation_names)
    except exceptions.UnknownServiceError:
        hint = suggestion(service, session.get_available_services())
        raise SetupError(f"boto3 has no service named {service!r}. {hint}") from None


class Cloud:
    """What one run has of AWS."""

    def __init__(self, _: Scheduler) -> None:
        self.owners: dict[str, tuple[str, Service, Any]] = {}
        """By service: the participant's name, its seam, and its client of moto."""
        self.quotas: dict[RetryQuota, RetryQuota] = {}
        """A client may outlive the run, and must not begin the next with its retries spent."""


def _send(world: World, endpoint: Any, request: Any, operation: Any, context: dict[str, Any]) -> Any:
    """One try, as a pair of the response and the exception, of which one is None."""
    name, seam, client = world.scheduler.local(Cloud).owners[operation.service_model.service_name]
    _check_client(name, seam, context)
    args, request = dict(context[PARAMETERS]), _with_whole_body(request)
    if operation.has_streaming_input:
        is_chunked = b"aws-chunked" in _as_bytes(request.headers.get("Content-Encoding", b""))
        args[operation.input_shape.serialization["payload"]] = unchunked(request.body) if is_chunked else request.body
    call = HttpCall(world.route(f"{name}.{operation.name}", OperationRoute), args)
    call.tells_reset = call.tells_cut = False
    if client is not None:
        call.work = client._endpoint.http_session.answer, (endpoint, request, operation, context), {}
    try:
        with deadline(world, call, context.get("read_timeout") or context["client_config"].read_timeout):
            return world.call(call).for_botocore(request.url), None
    except Exception as error:
        return None, _botocores_own(error, request)


def _check_client(name: str, seam: Service, context: dict[str, Any]) -> None:
    if seam.region not in (None, region := context["client_region"]) and region != "aws-global":
        raise SetupError(
            f"The saga's client of {seam.service} is in {region}, but {name!r} is in {seam.region}. "
            f"Write aws.moto({seam.service!r}, region={region!r})."
        )
    if context["client_config"].retries["mode"] == "adaptive":
        raise SetupError(
            f"The saga's client of {seam.service} has the retry mode 'adaptive', whose rate limiter the harness does "
            "not model. Test it with 'standard', which makes the same retries."
        )


def _with_whole_body(request: Any) -> Any:
    """A stream can be read once, and a call may land twice, or after the saga has closed its file."""
    body = request.body.read() if hasattr(request.body, "read") else request.body
    return AWSPreparedRequest(request.method, request.url, request.headers, _as_bytes(body), request.stream_output)


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value or b"")


def _botocores_own(error: Exception, request: Any) -> Any:
    if isinstance(error, SetupError):
        raise error
    if isinstance(error, exceptions.BotoCoreError):
        return error
    if isinstance(error, CANNOT_CONNECT):
        own = exceptions.EndpointConnectionError(endpoint_url=request.url, error=error)
    elif isinstance(error, ConnectionError):
        own = exceptions.ConnectionClosedError(endpoint_url=request.url, error=error, request=request)
    elif isinstance(error, TimeoutError):
        own = exceptions.ReadTimeoutError(endpoint_url=request.url, error=error)
    else:
        return error
    own.__cause__ = error
    return own


def _refuse_unless_allowed(world: World, request: Any, operation: Any) -> None:
    parts, service = urlsplit(request.url), operation.service_model.service_name
    if not Guard(world.scheduler).allows(parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]):
        raise SetupError(
            f"The run called {service}'s {operation.name}, and no participant is that service. Nothing was sent. "
            f"Add one: aws.moto({service!r}) or aws.stub({service!r})."
        )


def _per_run(method: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    def on_twin(quota: Any, amount: int) -> Any:
        if world := current_world():
            quota = world.scheduler.local(Cloud).quotas.setdefault(quota, RetryQuota(quota._max_capacity))
        return method(quota, amount)

    return on_twin


def _patches() -> list[Patch]:
    real_try, real_parameters, real_call = (
        Endpoint._do_get_response,
        BaseClient._emit_api_params,
        BaseClient._make_api_call,
    )

    def try_once(endpoint: Any, request: Any, operation: Any, context: dict[str, Any]) -> Any:
        world = current_world()
        if world and Cloud in world.scheduler.locals and not hasattr(endpoint.http_session, "answer"):
            try:
                if operation.service_model.service_name in world.scheduler.local(Cloud).owners:
                    return _send(world, endpoint, request, operation, context)
                _refuse_unless_allowed(world, request, operation)
            except SetupError as mistake:
                world.scheduler.abort(mistake)
        return real_try(endpoint, request, operation, context)

    def parameters(client: Any, api_params: Any, operation_model: Any, context: dict[str, Any]) -> Any:
        """As they are once boto3 has converted a resource's values, and botocore has added an idempotency token."""
        context[PARAMETERS] = real_parameters(client, api_params, operation_model, context)
        return context[PARAMETERS]

    def call(client: Any, *args: Any, **options: Any) -> Any:
        try:
            return real_call(client, *args, **options)
        except exceptions.ClientError as error:
            blame_if_behind(error, [error.response.get("ResponseMetadata", {}).get("HTTPHeaders")])
            raise

    return [
        (Endpoint, "_do_get_response", try_once),
        (BaseClient, "_emit_api_params", parameters),
        (BaseClient, "_make_api_call", call),
        (RetryQuota, "acquire", _per_run(RetryQuota.acquire)),
        (RetryQuota, "release", _per_run(RetryQuota.release)),
        blaming(S3Transfer, "upload_file"),
    ]


registry.add("An AWS operation goes to the participant that is its service.", *_patches())
