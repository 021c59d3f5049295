"""A request and a reply, apart from any client or server."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTP_PORT, HTTPS_PORT, responses
from typing import Any
from urllib.parse import parse_qs, urlsplit

Headers = list[tuple[str, str]]
DEFAULT_PORTS = {"http": HTTP_PORT, "https": HTTPS_PORT}
DECODERS: dict[str, Callable[[bytes], bytes]] = {"identity": bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


class Request:
    def __init__(self, method: str, url: str, headers: Iterable[tuple[str, str]] = (), body: bytes = b"") -> None:
        parts = urlsplit(url)
        self.method, self.scheme, self.host = method.upper(), parts.scheme, parts.hostname or ""
        self.port = parts.port or DEFAULT_PORTS.get(parts.scheme, 80)
        self.path, self.query, self.body = parts.path or "/", parts.query, body
        self.headers = [("content-length", str(len(body)))]
        for name, value in headers:
            name = name.lower()
            # The body is whole by now, however it was sent.
            if name not in ("content-length", "transfer-encoding"):
                self.headers.append((name, _readable_codings(value) if name == "accept-encoding" else value))

    def header(self, name: str) -> str | None:
        return header_in(self.headers, name)

    def fields(self) -> dict[str, Any]:
        """The fields of a JSON object or a form. Any other body is one field."""
        if not self.body:
            return {}
        content = _content(self.headers, self.body)
        if isinstance(content, bytes) and "x-www-form-urlencoded" in (self.header("content-type") or ""):
            return form_fields(content.decode("latin-1"))
        return content if isinstance(content, dict) else {"body": content}


class Reply:
    """The `result` of a call over HTTP. `reply["id"]` reads its JSON."""

    __slots__ = ("_body", "_headers", "_is_whole", "_status", "created", "json")

    def __init__(self, status: int, headers: Headers, body: bytes, *, is_whole: bool = True) -> None:
        self._status, self._headers, self._body, self._is_whole = status, headers, body, is_whole
        # The public fields are those by which an undo can refer to this call.
        self.json: Any = _content(headers, body) if body else None
        location = header_in(headers, "location")
        self.created = urlsplit(location).path.rstrip("/").rpartition("/")[2] if location else None

    @classmethod
    def of(cls, status: int, content: Any, *headers: tuple[str, str]) -> "Reply":
        return cls(status, [("content-type", "application/json"), *headers], json.dumps(content, default=str).encode())

    @property
    def status(self) -> int:
        return self._status

    @property
    def reason(self) -> str:
        return responses.get(self._status, "Unknown")

    @property
    def headers(self) -> Headers:
        return self._headers

    @property
    def body(self) -> bytes:
        return self._body

    @property
    def is_whole(self) -> bool:
        """False if the app broke off in the middle of the body."""
        return self._is_whole

    def __getitem__(self, field: Any) -> Any:
        return self.json[field]

    def __repr__(self) -> str:
        content = "" if self.json is None else f" {self.json!r:.200}"
        return f"HTTP {self._status}{content}{'' if self._is_whole else ', cut short'}"


def form_fields(text: str) -> dict[str, Any]:
    fields = parse_qs(text, keep_blank_values=True) if text else {}
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def header_in(headers: Headers, wanted: str) -> str | None:
    wanted = wanted.lower()
    for name, value in headers:
        if name.lower() == wanted:
            return value
    return None


def decoded_pairs(pairs: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]


def encoded_pairs(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def codings_of(headers: Headers) -> list[str]:
    """How the body is compressed, in the order in which that was done."""
    return (header_in(headers, "content-encoding") or "").lower().replace(",", " ").split()


def _readable_codings(accepted: str) -> str:
    """The harness must read the reply too, so an app is offered only the codings that it can."""
    offers = (offer.strip() for offer in accepted.split(","))
    return ", ".join(offer for offer in offers if offer.partition(";")[0].lower() in DECODERS) or "identity"


def _content(headers: Headers, body: bytes) -> Any:
    """The JSON in a body, or else its bytes."""
    with suppress(LookupError, OSError, EOFError, zlib.error, ValueError, RecursionError):
        for coding in reversed(codings_of(headers)):
            body = DECODERS[coding](body)
        return json.loads(body)
    return body
