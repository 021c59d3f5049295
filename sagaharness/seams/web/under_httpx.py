"""httpx and httpx2, sync and async, at their default transports."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Hashable, Iterator
from functools import cache, lru_cache
from http.client import RemoteDisconnected
from typing import Any

from sagaharness.extend import Patch
from sagaharness.seams.web.blame import blame_if_behind, blaming
from sagaharness.seams.web.framing import framed
from sagaharness.seams.web.messages import Reply, Request, decoded_pairs, encoded_pairs
from sagaharness.seams.web.router import router_here
from sagaharness.seams.web.under_http_client import CANNOT_CONNECT

CUT_SHORT = "peer closed connection without sending complete message body"


def patches(httpx: Any) -> list[Patch]:
    real, real_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, content: bytes, reply: Reply) -> None:
            self.content, self.reply = content, reply

        def __iter__(self) -> Iterator[bytes]:
            yield self.content
            if not self.reply.is_whole:
                blame_if_behind(error := httpx.RemoteProtocolError(CUT_SHORT), [dict(self.reply.headers)])
                raise error

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for chunk in self:
                yield chunk

    def response(request: Request, reply: Reply) -> Any:
        headers, body = framed(request, reply)
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": reply.reason.encode()}
        stream = Body(body, reply)
        return httpx.Response(reply.status, headers=encoded_pairs(headers), stream=stream, extensions=extensions)

    def handle(transport: Any, request: Any) -> Any:
        if not ((router := router_here()) and router.site_of(Request(request.method, str(request.url)))):
            return real(transport, request)
        plain, tries = _plain(request, request.read()), Tries(httpx, transport)
        while True:
            with tries:
                return response(plain, router.send(plain, _timeout(request)))
            time.sleep(tries.delay)

    async def handle_async(transport: Any, request: Any) -> Any:
        if not (router := router_here()):
            return await real_async(transport, request)
        plain, tries = _plain(request, await request.aread()), Tries(httpx, transport)
        if router.site_of(plain) is None:
            # An allowed address. The virtual loop holds no sockets, so the request blocks.
            with httpx.HTTPTransport(verify=transport._pool._ssl_context) as blocking:
                answer = real(blocking, request)
                body = b"".join(answer.iter_raw())
            return response(plain, Reply(answer.status_code, answer.headers.multi_items(), body))
        while True:
            with tries:
                return response(plain, await router.send_async(plain, _timeout(request)))
            await asyncio.sleep(tries.delay)

    return [
        (httpx.HTTPTransport, "handle_request", handle),
        (httpx.AsyncHTTPTransport, "handle_async_request", handle_async),
        blaming(httpx.Response, "raise_for_status"),
        *_cheap_clients(httpx),
    ]


def _cheap_clients(httpx: Any) -> list[Patch]:
    create_context, find_proxies = httpx._transports.default.create_ssl_context, httpx._utils.getproxies

    @cache
    def shared_context(certificates: str | None, **options: Any) -> Any:
        return create_context(**options)

    def context(verify: Any = True, cert: Any = None, **options: Any) -> Any:
        """Loading the certificates costs more than a whole run, and each new client would do it."""
        if verify is True and not cert and router_here():
            return shared_context(os.environ.get("SSL_CERT_FILE"), **options)
        return create_context(verify=verify, cert=cert, **options)

    @lru_cache(maxsize=1)
    def proxies_in(environment: Hashable) -> Any:
        return find_proxies()

    def proxies() -> Any:
        """Each new client searches the environment, which costs a tenth of a run."""
        return proxies_in(tuple(vars(os.environ)["_data"].items())) if router_here() else find_proxies()

    return [(httpx._transports.default, "create_ssl_context", context), (httpx._utils, "getproxies", proxies)]


class Tries:
    """Raises a socket's error as httpx's own, or swallows it where the transport would try to connect again."""

    def __init__(self, httpx: Any, transport: Any) -> None:
        self.httpx, self.retries, self.failed = httpx, transport._pool._retries, 0

    @property
    def delay(self) -> float:
        """That of httpcore: 0, 0.5, 1, 2 seconds and so on."""
        return 0.5 * 2.0 ** (self.failed - 2) if self.failed > 1 else 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        own = self._own(error)
        if isinstance(own or error, self.httpx.ConnectError | self.httpx.ConnectTimeout) and self.failed < self.retries:
            self.failed += 1
            return True
        if own:
            raise own from error
        return False

    def _own(self, error: BaseException | None) -> Any:
        if isinstance(error, CANNOT_CONNECT):
            return self.httpx.ConnectError(str(error))
        if isinstance(error, RemoteDisconnected):
            return self.httpx.RemoteProtocolError("Server disconnected without sending a response.")
        if isinstance(error, ConnectionError):
            return self.httpx.ReadError(str(error))
        return self.httpx.ReadTimeout(str(error)) if isinstance(error, TimeoutError) else None


def _plain(request: Any, body: bytes) -> Request:
    return Request(request.method, str(request.url), decoded_pairs(request.headers.raw), body)


def _timeout(request: Any) -> Any:
    return request.extensions.get("timeout", {}).get("read")
