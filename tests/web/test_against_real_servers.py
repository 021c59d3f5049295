"""Each scenario runs against a real server and against the harness, and the saga must see the same."""

import asyncio
import gzip
import socket

import pytest

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, Step
from tests.web.clients import CLIENTS, WITH_RETRIES
from tests.web.loopback import HOST, asgi_server, closed_port, faulty_proxy, wsgi_server

URL, CHARGE = "http://payments.test", "payments.POST /charges"
BODY = b'{"amount": 40}'
each_client = pytest.mark.parametrize("client", CLIENTS)


class Payments:
    """Notes each request's body, and then answers as its path says. A chunk that is None stands for a bug."""

    def __init__(self):
        self.received = []

    def answer(self, path, body):
        self.received.append(body)
        return {
            "/charges": (201, [("Content-Length", "2")], [b"{}"]),
            "/streamed": (200, [], [b"one", b"two"]),
            "/gzipped": (200, [("Content-Encoding", "gzip")], [gzip.compress(b'{"status": "declined"}')]),
            "/large": (200, [("Content-Encoding", "gzip")], [gzip.compress(b"x" * 3_000_000)]),
            "/empty": (204, [], []),
            "/breaks-a-stream": (200, [], [b"half", None]),
            "/breaks-a-body": (200, [("Content-Length", "8")], [b"half", None]),
            "/falls-short": (200, [("Content-Length", "8")], [b"half"]),
        }[path]


class Wsgi(Payments):
    serve = staticmethod(wsgi_server)

    def __call__(self, environ, start_response):
        status, headers, chunks = self.answer(environ["PATH_INFO"], environ["wsgi.input"].read())
        start_response(f"{status} Fine", headers)
        return map(bytes, [] if environ["REQUEST_METHOD"] == "HEAD" else chunks)  # Over WSGI that is the app's duty.


class Asgi(Payments):
    serve = staticmethod(asgi_server)

    async def __call__(self, scope, receive, send):
        path, body, more = scope["path"], b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        status, headers, chunks = self.answer(path, body)
        headers = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for chunk in chunks:
            await send({"type": "http.response.body", "body": bytes(chunk), "more_body": True})
        await send({"type": "http.response.body"})


def seen_by(client, method, path, body=BODY, header=None, **options):
    """A saga that makes one request, and returns what it could tell from the outcome."""

    def saga(url):
        try:
            status, headers, content = CLIENTS[client](
                method, url + path, body() if callable(body) else body, **options
            )
        except Exception as error:
            return kinds_in(error)
        return status, header and headers.get(header), content if status < 500 else None

    return saga


def kinds_in(error):
    """The exception's class, and that of the one which it holds for a saga to look at."""
    inner = getattr(error, "reason", None) or next((each for each in error.args if isinstance(each, Exception)), None)
    return type(error), type(inner) if type(error).__module__.startswith(("requests", "urllib")) else None


def really(saga, *faults, kind=Wsgi):
    app = kind()
    with kind.serve(app) as port, faulty_proxy(port, faults) as proxy:
        seen = saga(f"http://{HOST}:{proxy}")
    return seen, app.received


def simulated(saga, *faults, kind=Wsgi, **step):
    graph = CompensationGraph(Step(CHARGE, kind="pivot", **step))
    with SagaHarness(start=saga, graph=graph, participants={"payments": Participant(kind, url=URL)}) as harness:
        harness.inject(*faults)
        run = harness.run(URL)
    return run.result, run.participants["payments"].received


@each_client
@pytest.mark.parametrize("kind", ["lost_request", "lost_reply"])
@pytest.mark.parametrize("form", [None, "dropped", "502", "504"])
def test_a_lost_message(client, kind, form):
    saga, fault = seen_by(client, "POST", "/charges", timeout=10 if form else 0.2), Fault(kind, CHARGE, form=form)
    seen, received = simulated(saga, fault)
    assert (seen, received) == really(saga, fault)
    assert received == [BODY] * (kind == "lost_reply")


@each_client
def test_a_reply_that_is_cut_in_half(client):
    saga, fault = seen_by(client, "POST", "/charges"), Fault.lost_reply(CHARGE, form="cut")
    assert simulated(saga, fault) == really(saga, fault)

    def handle(url):
        CLIENTS[client]("POST", url + "/charges", BODY)

    with SagaHarness(handle=handle, participants={"payments": Participant(Wsgi, url=URL)}) as harness:
        harness.inject(fault)
        assert [call.seen for call in harness.run(URL).calls] == ["timeout", "ok"]  # It is no bug of the handler's.


@each_client
def test_a_reset_is_a_form_wherever_the_client_tells_it_from_a_close(client):
    saga, reset = seen_by(client, "POST", "/charges"), Fault.lost_reply(CHARGE, form="reset")
    (real, _), _ = really(saga, reset)
    if client in ("requests", "urllib3"):
        assert real is simulated(saga, Fault.lost_reply(CHARGE, form="dropped"))[0][0]
    else:
        assert simulated(saga, reset) == really(saga, reset)


@each_client
def test_a_refused_connection(client):
    saga = seen_by(client, "POST", "/charges")
    with closed_port() as port:
        real = saga(f"http://{HOST}:{port}"), []
    assert simulated(saga, Fault.lost_request(CHARGE, form="refused")) == real
    assert simulated(saga, Fault.error(CHARGE), fails_with=ConnectionRefusedError) == real


@pytest.mark.parametrize("client", WITH_RETRIES)
def test_a_client_tries_to_connect_as_often(client, monkeypatch):
    saga, tries, connect = seen_by(client, "POST", "/charges", retries=2), [], socket.socket.connect
    with closed_port() as port, monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *args: (tries.append(args), connect(*args)))
        gave_up = saga(f"http://{HOST}:{port}"), []
    assert len(tries) == 3
    assert simulated(saga, Fault.lost_request(CHARGE, form="refused", times=3)) == gave_up
    assert simulated(saga, Fault.lost_request(CHARGE, form="refused", times=2)) == really(saga)


@each_client
@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_client_repeats_a_dropped_request_as_often(client, method):
    saga = seen_by(client, method, "/charges", **({"retries": 1} if client in WITH_RETRIES else {}))
    fault = Fault.lost_reply(f"payments.{method} /charges", form="dropped")
    assert simulated(saga, fault) == really(saga, fault)


@each_client
@pytest.mark.parametrize("kind", [Wsgi, Asgi])
def test_what_an_app_answers(client, kind):
    paths = [
        "charges",
        "streamed",
        "gzipped",
        "large",
        "empty",
        "raises",
        "breaks-a-stream",
        "breaks-a-body",
        "falls-short",
    ]
    sagas = {path: seen_by(client, "POST", f"/{path}") for path in paths}
    sagas["head"] = seen_by(client, "HEAD", "/charges", None, header="Content-Length")

    def saga(url):
        return {name: each(url) for name, each in sagas.items()}

    seen, received = simulated(saga, kind=kind)
    assert (seen, received) == really(saga, kind=kind)
    assert (seen["head"], seen["gzipped"][2], seen["raises"][0]) == ((201, "2", b""), b'{"status": "declined"}', 500)


@pytest.mark.parametrize("client", ["requests", "urllib3", "httpx", "httpx2", "urllib", "http.client"])
def test_a_body_that_is_sent_in_chunks(client):
    saga = seen_by(client, "POST", "/charges", lambda: iter([b"0\r\n\r\n", b"x" * 70_000, b"\r\n\r\n"]))
    assert simulated(saga) == really(saga)


@pytest.mark.parametrize("options", [{}, {"expect100": True}])
def test_aiohttp_sends_a_body_that_takes_time(options):
    async def body():
        for chunk in b"one", b"two":
            await asyncio.sleep(0.01)
            yield chunk

    saga = seen_by("aiohttp", "POST", "/charges", body, **options)
    assert simulated(saga) == really(saga) == ((201, None, b"{}"), [b"onetwo"])
