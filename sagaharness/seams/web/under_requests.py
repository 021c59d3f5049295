"""`requests`, which reaches a participant through urllib3."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter

from sagaharness.extend import Patch
from sagaharness.seams.web.blame import blaming
from sagaharness.seams.web.messages import Request
from sagaharness.seams.web.router import router_here
from sagaharness.seams.web.under_urllib3 import ClientsOwn


def patches(_: object) -> list[Patch]:
    real_send: Any = HTTPAdapter.send
    real_proxies: Any = requests.utils.get_environ_proxies

    def send(adapter: HTTPAdapter, request: Any, *args: Any, **options: Any) -> Any:
        if not ((router := router_here()) and router.site_of(Request(request.method, request.url))):
            return real_send(adapter, request, *args, **options)
        options |= dict(zip(("stream", "timeout", "verify", "cert", "proxies"), args, strict=False))
        try:
            # The production proxy and certificates need not exist where the tests run.
            return real_send(adapter, request, **options | {"proxies": None, "cert": None, "verify": True})
        except ClientsOwn as carrier:
            failure = carrier.args[0]
        raise failure

    def proxies(url: str, no_proxy: Any = None) -> Any:
        """Searching the environment for a proxy that would go unused costs a quarter of a request."""
        if router := router_here():
            request = Request("GET", url)
            if router.serves(request.host, request.port):
                return {}
        return real_proxies(url, no_proxy)

    return [
        blaming(HTTPAdapter, "send", send),
        blaming(requests.Session, "send"),
        blaming(requests.Response, "raise_for_status"),
        (requests.sessions, "get_environ_proxies", proxies),
    ]
