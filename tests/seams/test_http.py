import asyncio
import gzip
import json
import random
import time
import urllib.request
import zlib
from contextlib import suppress
from urllib.parse import quote

import fastapi
import flask
import httpx
import pytest
import requests
import urllib3
from urllib3 import Retry

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step
from tests.seams.shops import fastapi_app, flask_app

URL = "https://payments.test"
CHARGE, REFUND = "payments.POST /charges", "payments.POST /charges/{id}/refund"
KEY = "Idempotency-Key"


def httpx_async(method, url, **options):
    async def send():
        async with httpx.AsyncClient(follow_redirects=True) as client:
            return await client.request(method, url, **options)

    return asyncio.run(send())


def httpx_sync(method, url, **options):
    return httpx.request(method, url, follow_redirects=True, **options)


TIMEOUTS = {requests.request: requests.ReadTimeout, httpx_sync: httpx.ReadTimeout, httpx_async: httpx.ReadTimeout}
each_client = pytest.mark.parametrize("send", TIMEOUTS)
each_app = pytest.mark.parametrize("app", [flask_app, fastapi_app])


def harness(saga, *faults, app=flask_app, url=URL, role="start", state=None, more=(), **step):
    graph = CompensationGraph(Step(CHARGE, **{"undo": REFUND, "key": KEY} | step), *more)
    payments = Participant(app, url=url, state=state)
    made = SagaHarness(**{role: saga}, graph=graph, participants={"payments": payments}, events=["go"])
    made.inject(*faults)
    return made


def charging(send, amount=40, path="/charges", **options):
    options = {"json": {"amount": amount}, "headers": {KEY.lower(): "k"}, "timeout": 5} | options
    return lambda event: send("POST", URL + path, **options)


@each_app
@each_client
def test_a_request_is_a_call_named_by_the_graph(app, send):
    def saga(event):
        charge = charging(send, params={"tag": ["a", "b"], "live": "no"})(event).json()
        send("POST", f"{URL}/charges/{charge['id']}/refund")
        return send("GET", f"{URL}/missing").status_code

    with harness(saga, app=app) as test:
        run = test.run()
        assert [(call.name, call.args) for call in run.calls] == [
            (CHARGE, {"tag": ["a", "b"], "live": "no", "amount": 40, KEY: "k"}),
            (REFUND, {"id": "ch_k"}),
            ("payments.GET /missing", {}),
        ]
        assert (run.result, run.calls[0].result.status, run.calls[0].result["id"]) == (404, 201, "ch_k")
        test.assert_compensated(CHARGE)


@each_client
@pytest.mark.parametrize(
    ("failure", "status"), [(None, 503), (402, 402), (lambda call: 400 + call.args["amount"], 440)]
)
def test_an_injected_error_is_a_status(send, failure, status):
    run = harness(charging(send), Fault.error(CHARGE), fails_with=failure).run()
    assert (run.result.status_code, run.participants["payments"].charges) == (status, {})


@each_client
def test_a_failure_may_be_a_body_or_an_exception(send):
    run = harness(charging(send), Fault.error(CHARGE), fails_with=(200, {"status": "declined"})).run()
    assert run.result.json() == {"status": "declined"}
    run = harness(charging(send), Fault.error(CHARGE), fails_with=ConnectionResetError).run()
    assert isinstance(run.error, requests.ConnectionError | httpx.TransportError)
    run = harness(charging(send), Fault.lost_reply(CHARGE), times_out_with=requests.ConnectTimeout).run()
    assert type(run.error) is requests.ConnectTimeout


@each_app
def test_an_apps_own_refusal_has_no_effect(app):
    run = harness(charging(requests.request, amount=500), app=app).run()
    assert (run.result.status_code, run.calls[0].took_effect, run.committed) == (402, False, False)


def test_a_refusal_with_status_200_has_no_effect():
    assert not harness(charging(httpx_sync), fails_with=(201, {"id": "ch_k"})).run().committed
    assert harness(charging(httpx_sync), fails_with=(201, {"id": "other"})).run().committed


@each_app
def test_an_app_that_raises_answers_500(app):
    assert harness(lambda event: httpx.get(f"{URL}/broken"), app=app).run().result.status_code == 500


@each_client
@pytest.mark.parametrize("kind", ["lost_request", "lost_reply"])
def test_a_lost_message_is_the_clients_own_timeout(send, kind):
    run = harness(charging(send), Fault(kind, CHARGE)).run()
    assert type(run.error) is TIMEOUTS[send]
    assert bool(run.participants["payments"].charges) == (kind == "lost_reply")


def timed(work):
    def saga(event):
        began = time.monotonic()
        try:
            outcome = work(event).status_code
        except Exception as error:
            outcome = type(error)
        return outcome, round(time.monotonic() - began, 3)

    return saga


@each_client
@pytest.mark.parametrize(("form", "seconds"), [(None, 7), ("dropped", 0), ("504", 0)])
def test_only_silence_takes_the_whole_timeout(send, form, seconds):
    run = harness(timed(charging(send, timeout=7)), Fault.lost_reply(CHARGE, form=form)).run()
    assert (run.result[1], run.calls[0].seen) == (seconds, "timeout")


def findings_of(test):
    test.run()
    return [finding.kind for finding in test.findings()]


@each_client
def test_a_client_with_no_timeout_waits_for_ever(send):
    assert findings_of(harness(charging(send, timeout=None), Fault.lost_request(CHARGE))) == ["stuck"]


def test_a_deadline_around_a_client_with_no_timeout_ends_the_wait():
    async def saga(event):
        async with httpx.AsyncClient(timeout=None) as client, asyncio.timeout(3):
            await client.post(f"{URL}/charges", json={"amount": 1})

    test = harness(saga, Fault.lost_request(CHARGE), key=None)
    assert (findings_of(test), type(test.run().error)) == ([], TimeoutError)


@each_client
@pytest.mark.parametrize("form", [None, "dropped", "502", "504"])
def test_each_form_of_a_lost_reply_leaves_the_saga_in_doubt(send, form):
    assert findings_of(harness(charging(send), Fault.lost_reply(CHARGE, form=form))) == ["incomplete"]


@pytest.mark.parametrize("caught", [httpx.NetworkError, httpx.RemoteProtocolError])
def test_a_search_tries_both_ways_in_which_httpx_loses_a_connection(caught):
    def saga(event):
        try:
            failed = charging(httpx_sync)(event).is_server_error
        except (caught, httpx.TimeoutException):
            failed = True
        if failed:
            httpx.post(f"{URL}/charges/ch_k/refund")

    (finding,) = harness(saga).explore(max_faults=1, faults=["lost_reply"], raises=False).findings
    assert finding.plan == (Fault.lost_reply(CHARGE, form="dropped" if caught is httpx.NetworkError else "reset"),)


def test_httpx_backs_off_between_tries_to_connect():
    def saga(event):
        with httpx.Client(transport=httpx.HTTPTransport(retries=5)) as client:
            return charging(client.request)(event)

    assert harness(timed(saga), Fault.lost_request(CHARGE, form="refused", times=4)).run().result == (201, 3.5)


@pytest.mark.parametrize("fails_with", [None, 402])
def test_a_search_tries_a_503_on_a_retry(fails_with):
    def saga(event):
        with suppress(httpx.TransportError):
            if not charging(httpx_sync)(event).is_server_error:
                return
        try:
            in_doubt = charging(httpx_sync)(event).status_code in (502, 504)
        except httpx.TransportError:
            in_doubt = True
        if in_doubt:
            httpx.post(f"{URL}/charges/ch_k/refund")

    options = {"faults": ["error", "lost_reply"], "targets": [CHARGE], "raises": False}
    (finding,) = harness(saga, fails_with=fails_with).explore(**options).findings
    form = fails_with and "unavailable"
    assert finding.plan == (Fault.lost_reply(CHARGE), Fault.error(CHARGE, occurrence=2, form=form))


def breaks_after_charging():
    app = flask_app()
    app.after_request(lambda response: 1 / 0 if flask.request.path == "/charges" else response)
    return app


@pytest.mark.parametrize(("refunds", "kinds"), [(False, ["incomplete"]), (True, [])])
def test_an_app_that_acts_and_then_raises_has_taken_effect(refunds, kinds):
    def saga(event):
        if charging(httpx_sync)(event).status_code == 500 and refunds:
            httpx.post(f"{URL}/charges/ch_k/refund")

    test = harness(saga, app=breaks_after_charging, state=lambda app: sum(app.charges.values()))
    assert (findings_of(test), test.calls[0].took_effect) == (kinds, True)


@pytest.mark.parametrize(("fails_with", "asked"), [(402, True), (500, False)])
def test_an_app_with_no_state_that_raises_is_a_question(fails_with, asked):
    test = harness(charging(httpx_sync), app=breaks_after_charging, fails_with=fails_with)
    report = test.explore(max_faults=0, raises=False)
    assert any("may have taken effect" in question.why for question in report.questions) == asked


def compressing(coding, compress):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Encoding", coding)])
        return [compress(json.dumps({"status": "declined", "offered": environ["HTTP_ACCEPT_ENCODING"]}).encode())]

    return lambda: app


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_refusal_is_a_refusal(coding, compress):
    saga = charging(httpx_sync, headers={KEY: "k", "Accept-Encoding": f"br, {coding};q=0.5"})
    run = harness(saga, app=compressing(coding, compress), fails_with=(200, {"status": "declined"})).run()
    assert (run.calls[0].took_effect, run.calls[0].result["offered"]) == (False, f"{coding};q=0.5")


def test_a_reply_that_cannot_be_read_is_an_error():
    with pytest.raises(SetupError, match="compressed with br"):
        harness(charging(httpx_sync), app=compressing("br", bytes)).run()


@each_client
def test_the_clients_timeout_runs_against_a_slow_reply(send):
    saga = timed(charging(send, timeout=5))
    assert harness(saga, Fault.slow(CHARGE, after=4)).run().result == (201, 4)
    assert harness(saga, Fault.slow(CHARGE, after=6)).run().result == (TIMEOUTS[send], 5)
    assert harness(saga, Fault.slow(CHARGE)).run().result == (TIMEOUTS[send], 5)
    assert harness(timed(charging(send, timeout=None)), Fault.slow(CHARGE, after=600)).run().result == (201, 600)


@each_app
@each_client
def test_the_clients_timeout_runs_against_a_slow_app(app, send):
    saga = timed(lambda event: send("GET", f"{URL}/report", timeout=event))
    assert harness(saga, app=app).run(3).result == (TIMEOUTS[send], 3)
    assert harness(saga, app=app).run(30).result == (200, 10)


def test_no_timer_outlives_an_answered_request():
    test = harness(charging(requests.request, timeout=5))
    began = test.now
    test.run()
    assert test.now == began


def retrying(event):
    with requests.Session() as session:
        retry = Retry(total=3, backoff_factor=1, status_forcelist=[503], allowed_methods=None)
        session.mount("https://", requests.adapters.HTTPAdapter(max_retries=retry))
        return charging(session.request)(event)


def test_urllib3_retries_for_itself():
    run = harness(timed(retrying), Fault.error(CHARGE, times=2), Fault.lost_reply(CHARGE, occurrence=3)).run()
    assert ([call.seen for call in run.calls], run.result) == (["failed", "failed", "timeout", "ok"], (201, 11))
    assert type(harness(retrying, Fault.error(CHARGE, times=9)).run().error) is requests.exceptions.RetryError


@each_app
@each_client
def test_redirects_are_followed_by_the_client(app, send):
    run = harness(charging(send, path="/old"), app=app).run()
    assert [(call.name, call.took_effect) for call in run.calls] == [("payments.POST /old", False), (CHARGE, True)]


def test_a_redirect_to_drop_a_slash_is_no_second_effect():
    test = harness(charging(httpx_sync, path="/charges/"), app=fastapi_app, key=None)
    assert test.run().committed
    test.assert_consistent()


def test_hooks_run():
    seen = []

    def saga(event):
        requests.get(f"{URL}/a", hooks={"response": lambda response, **_: seen.append(response.url)})
        httpx.Client(event_hooks={"response": [lambda response: seen.append(str(response.url))]}).get(f"{URL}/b")

    harness(saga).run()
    assert seen == [f"{URL}/a", f"{URL}/b"]


@pytest.mark.parametrize(
    ("send", "fault"),
    [(send, Fault.error(CHARGE)) for send in TIMEOUTS]
    + [
        (send, Fault.lost_request(CHARGE, form=form))
        for send in TIMEOUTS
        for form in (None, "dropped", "refused", "504")
    ]
    + [(None, Fault.error(CHARGE, times=5)), (None, Fault.lost_request(CHARGE, times=5))],
)
def test_what_a_client_raises_from_a_fault_is_that_fault(send, fault):
    def handle(event):
        (charging(send) if send else retrying)(event).raise_for_status()

    test = harness(handle, fault, role="handle")
    assert test.run().committed
    assert test.findings() == []


@pytest.mark.parametrize("form", [None, "dropped", "refused", "504"])
@pytest.mark.parametrize("client", ["urllib", "urllib3"])
def test_what_a_plainer_client_raises_from_a_fault_is_that_fault(client, form):
    def handle(event):
        if client == "urllib":
            urllib.request.urlopen(f"{URL}/charges", b"", timeout=5)
        else:
            retries = Retry(0, status_forcelist=[504], allowed_methods=None)
            urllib3.request("POST", f"{URL}/charges", timeout=5, retries=retries)

    assert findings_of(harness(handle, Fault.lost_request(CHARGE, form=form), role="handle", app=None, key=None)) == []


def test_a_real_status_is_the_sagas_own_even_while_it_handles_a_fault():
    def handle(event):
        try:
            charging(requests.request)(event)
        except requests.Timeout:
            requests.get(f"{URL}/missing").raise_for_status()

    assert findings_of(harness(handle, Fault.lost_request(CHARGE), role="handle")) == ["unhandled"]


def test_what_a_client_raises_from_a_real_status_is_the_sagas_own():
    test = harness(lambda event: charging(requests.request, amount=500)(event).raise_for_status(), role="handle")
    test.run()
    assert [finding.kind for finding in test.findings()] == ["unhandled"]


def test_lifespan_brackets_the_run():
    with harness(charging(httpx_async), app=fastapi_app) as test:
        app = test.run().participants["payments"]
        assert app.life == ["up"]
    assert app.life == ["up", "down"]


def test_a_lifespan_that_fails():
    with pytest.raises(SetupError, match="failed to start: ZeroDivisionError"):
        harness(charging(httpx_sync), app=lambda: fastapi.FastAPI(lifespan=lambda app: 1 / 0)).run()


def test_a_background_task_does_not_hold_the_reply():
    def app():
        api = fastapi.FastAPI()
        api.done = []

        @api.post("/charges")
        async def charge(tasks: fastapi.BackgroundTasks):
            tasks.add_task(time.sleep, 60)
            tasks.add_task(api.done.append, "mailed")

        return api

    run = harness(timed(charging(httpx_async)), app=app).run()
    assert (run.result, run.participants["payments"].done) == ((200, 0), ["mailed"])


def test_one_app_may_call_another():
    def front():
        api = fastapi.FastAPI()

        @api.get("/")
        async def relay():
            async with httpx.AsyncClient() as client:
                return (await client.post(f"{URL}/charges", json={"amount": 1})).json()

        return api

    participants = {"front": Participant(front, url="http://front.test"), "back": Participant(fastapi_app, url=URL)}
    run = SagaHarness(start=lambda event: httpx.get("http://front.test").json(), participants=participants).run("go")
    assert (run.result, [call.name for call in run.calls]) == ({"id": "ch_0"}, ["front.GET /"])


@each_app
def test_participants_may_share_a_host(app):
    def saga(event):
        httpx.get(f"{URL}/v10")
        return httpx.post(f"{URL}/v1/charges", json={"amount": 1}).status_code

    participants = {"rest": Participant(url=URL), "payments": Participant(app, url=f"{URL}/v1/")}
    run = SagaHarness(start=saga, participants=participants).run("go")
    assert (run.result, [call.name for call in run.calls]) == (201, ["rest.GET /v10", CHARGE])


def test_a_stub_answers_with_returns():
    run = harness(charging(requests.request), app=None, returns=lambda call: {"id": call.args[KEY]}).run()
    assert run.result.json() == {"id": "k"}


def test_a_session_may_outlive_runs_and_have_a_proxy():
    session = requests.Session()
    session.proxies = {"https": "http://proxy.test:3128"}
    for _ in range(2):
        assert len(harness(charging(session.request)).run().participants["payments"].charges) == 1


@pytest.mark.parametrize("proxy", ["", "http://proxy.test:3128"])
def test_urllib_is_served_too(proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy)

    def saga(event):
        request = urllib.request.Request(f"{URL}/charges", b'{"amount": 1}', {"Content-Type": "application/json"})
        return json.load(urllib.request.build_opener().open(request))

    assert harness(saga).run().result == {"id": "ch_0"}


@pytest.mark.parametrize(
    ("options", "args"),
    [
        ({"data": {"amount": 4}}, {"amount": "4"}),
        ({"json": [1, 2]}, {"body": [1, 2]}),
        ({"data": b"\xff\x00"}, {"body": b"\xff\x00"}),
        ({"data": iter([b'{"amount"', b": 4}"])}, {"amount": 4}),
        ({"json": {"amount": 4}, "params": {"amount": 5}}, {"amount": "5", "body.amount": 4}),
    ],
)
def test_bodies(options, args):
    assert harness(lambda event: requests.post(f"{URL}/charges", **options), app=None).run().calls[0].args == args


@each_client
def test_any_text_comes_back_out_of_a_path(send):
    draw = random.Random(0)
    ids = ["x" + "".join(draw.choices("a/ %?#+&é中{}", k=6)) for _ in range(20)]

    def saga(event):
        for each in ids:
            send("POST", f"{URL}/charges/{quote(each, safe='')}/refund")

    assert [call.args["id"] for call in harness(saga, app=None).run().calls] == ids


def test_the_most_literal_template_names_the_call():
    more = [Step("payments.POST /charges/all/refund", kind="best_effort")]
    run = harness(lambda event: httpx.post(f"{URL}/charges/all/refund"), more=more).run()
    assert run.calls[0].name == more[0].action


@pytest.mark.parametrize(("refunded", "kinds"), [((1, 0), []), ((1, 1), ["incomplete"])])
def test_an_undo_belongs_to_the_effect_whose_id_it_carries(refunded, kinds):
    def saga(event):
        ids = [httpx.post(f"{URL}/charges", json={"amount": amount}).json()["id"] for amount in (1, 2)]
        if httpx.post(f"{URL}/old").status_code == 503:
            for position in set(refunded):
                httpx.post(f"{URL}/charges/{ids[position]}/refund")

    test = harness(saga, Fault.error("payments.POST /old"), key=None, more=[Step("payments.POST /old", kind="pivot")])
    test.run()
    assert [finding.kind for finding in test.findings()] == kinds


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"url": "payments.test"}, 'url="https://payments.test"'),
        ({"url": "ftp://payments.test"}, 'url="https://payments.test"'),
        ({"url": None}, "has no url"),
        ({"app": dict}, "no WSGI or ASGI app"),
        ({"undo": "payments.refund"}, "must name a method and a path"),
        ({"undo": "payments.POST /charges/<id>/refund"}, "must name a method and a path"),
        ({"undo": "payments.POST /charges/{id}/refunds"}, "Did you mean 'payments.POST /charges/{id}/refund'"),
        ({"fails_with": "declined"}, "Give a status"),
    ],
)
def test_a_mistake_says_what_to_type(options, remedy):
    with pytest.raises(SetupError) as mistake:
        harness(lambda event: httpx.post(f"{URL}/charges/1/refund"), **options).run()
    assert remedy in str(mistake.value)


@pytest.mark.parametrize("target", ["payments.POST /charges/ch_1/refund", "payments.POST /charges/{x}/refund"])
def test_a_fault_must_use_the_graphs_name(target):
    with pytest.raises(SetupError, match=f"Did you mean '{REFUND}'"):
        harness(charging(httpx_sync), Fault.error(target))


def with_a_lost_reply(pay, exhaustive=True):
    step = Step("payments.POST /charges", undo="payments.POST /refunds", returns={"id": "ch_1"})
    payments = Participant(url="https://payments.test")
    harness = SagaHarness(start=pay, graph=CompensationGraph(step), participants={"payments": payments})
    return harness.explore("o1", max_faults=1, faults="lost_reply", exhaustive=exhaustive, raises=False)


@pytest.mark.parametrize(
    ("caught", "plans"),
    [
        ((requests.ConnectionError, requests.Timeout, requests.HTTPError), ["cut"]),
        (requests.RequestException, []),
    ],
)
def test_a_reply_that_is_cut_short_is_searched(caught, plans):
    def pay(order):
        try:
            requests.post("https://payments.test/charges", json={"order": order}, timeout=5).raise_for_status()
        except caught:
            requests.post("https://payments.test/refunds", json={"order": order}, timeout=5)

    assert [finding.plan[0].form for finding in with_a_lost_reply(pay).findings] == plans
    assert "The pass holds" in (text := str(with_a_lost_reply(pay, exhaustive=False)))
    assert 'no fault with form="cut"' in text


@pytest.mark.parametrize(("reads", "verdict"), [(True, "failed"), (False, "passed")])
def test_a_saga_that_goes_by_the_status_alone_does_not_miss_the_body(reads, verdict):
    def pay(order):
        try:
            reply = urllib.request.urlopen("https://payments.test/charges", b'{"order": "o1"}', timeout=5)
        except OSError:
            return urllib.request.urlopen("https://payments.test/refunds", b'{"order": "o1"}', timeout=5).close()
        with reply:
            return reads and reply.read()

    assert with_a_lost_reply(pay).verdict == verdict
