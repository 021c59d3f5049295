import asyncio
import json
import time
from contextlib import suppress

import grpc
import pytest

from sagaharness import CompensationGraph, Fault, Report, SagaHarness, SetupError, Step
from sagaharness.grpc import servicer
from tests.grpcio.hotel import AsyncRooms, Rooms, pb, rpc
from tests.web.loopback import HOST, closed_port

ANN = pb.Booking(guest="ann")
FULL = grpc.StatusCode.FAILED_PRECONDITION


@pytest.fixture(scope="module")
def address():
    with closed_port() as port:
        yield f"{HOST}:{port}"


@pytest.fixture(scope="module")
def stub(address):
    with grpc.insecure_channel(address) as channel:
        yield rpc.RoomsStub(channel)


def harness_of(saga, kind=Rooms, **step):
    rooms = servicer(kind, rpc.add_RoomsServicer_to_server, state=lambda rooms: rooms.guests)
    graph = CompensationGraph(Step("rooms.Book", undo="rooms.Cancel", **step), Step("card.charge", kind="pivot"))
    return SagaHarness(start=saga, graph=graph, participants={"rooms": rooms})


def run_of(saga, *faults, **options):
    with harness_of(saga, **options) as harness:
        harness.inject(*faults)
        return harness.run()


@pytest.mark.parametrize("kind", [Rooms, AsyncRooms])
@pytest.mark.parametrize(("cancelled", "verdict"), [("ann", "passed"), ("bob", "failed")])
def test_an_aio_saga_is_judged_by_the_fields_of_its_messages(address, kind, cancelled, verdict):
    async def saga(card):
        async with grpc.aio.insecure_channel(address) as channel:
            rooms = rpc.RoomsStub(channel)
            try:
                await rooms.Book(ANN, timeout=5)
                await card.charge()
            except Exception:
                while True:
                    with suppress(grpc.RpcError):
                        return await rooms.Cancel(pb.Booking(guest=cancelled), timeout=5)
                    await asyncio.sleep(5)

    report = harness_of(saga, kind, fails_with=FULL).explore(max_faults=2, faults="error", raises=False)
    assert report.verdict == verdict


def test_a_deadline_follows_the_virtual_clock(stub):
    def saga():
        began = time.monotonic()
        with suppress(grpc.RpcError):
            stub.Book(ANN, timeout=3600)
        return time.monotonic() - began

    assert run_of(saga, Fault.lost_reply("rooms.Book")).result == pytest.approx(3600)


def test_a_call_whose_deadline_has_passed_fails_and_may_still_land(stub):
    run = run_of(lambda: stub.Book(ANN, timeout=-1))
    assert (run.error.code(), run.participants["rooms"].guests) == (grpc.StatusCode.DEADLINE_EXCEEDED, ["ann"])
    assert run.calls[0].seen == "timeout"


@pytest.mark.parametrize("way", ["call", "future"])
def test_a_call_with_no_deadline_is_stuck(stub, way):
    with harness_of(lambda: stub.Book(ANN) if way == "call" else stub.Book.future(ANN).result()) as harness:
        harness.inject(Fault.lost_request("rooms.Book"))
        harness.run()
        assert [finding.kind for finding in harness.findings()] == ["stuck"]


@pytest.mark.parametrize(
    ("fails_with", "seen"),
    [
        (None, (grpc.StatusCode.UNAVAILABLE, "injected into rooms.Book")),
        ((FULL, "full"), (FULL, "full")),
        (pb.Receipt(room="none"), "none"),
    ],
)
def test_a_refusal(stub, fails_with, seen):
    def saga():
        try:
            return stub.Book(ANN).room
        except grpc.RpcError as error:
            return error.code(), error.details()

    run = run_of(saga, Fault.error("rooms.Book"), fails_with=fails_with)
    assert (run.result, run.participants["rooms"].guests) == (seen, [])


@pytest.mark.parametrize("is_async", [False, True])
def test_an_injected_error_may_end_the_saga(address, stub, is_async):
    async def book():
        await rpc.RoomsStub(grpc.aio.insecure_channel(address)).Book(ANN)

    with harness_of(book if is_async else lambda: stub.Book(ANN)) as harness:
        harness.inject(Fault.error("rooms.Book"))
        assert isinstance(harness.run().error, grpc.RpcError)
        assert not harness.findings()


def test_an_interceptor_may_add_the_key(address):
    class Keyed(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, proceed, details, request):
            return proceed(details._replace(metadata=[("key", "k1")]), request)

    class AsyncKeyed(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, proceed, details, request):
            return await proceed(details._replace(metadata=grpc.aio.Metadata(("key", "k2"))), request)

    async def saga():
        rpc.RoomsStub(grpc.intercept_channel(grpc.insecure_channel(address), Keyed())).Book(ANN)
        async with grpc.aio.insecure_channel(address, interceptors=[AsyncKeyed()]) as channel:
            await rpc.RoomsStub(channel).Book(ANN)

    run = run_of(saga, key="key")
    assert run.error is None
    assert [(call.args["guest"], call.key) for call in run.calls] == [("ann", "k1"), ("ann", "k2")]


class Nosy(Rooms):
    def Book(self, request, context):
        context.auth_context()


RETRIES = {"maxAttempts": 3, "initialBackoff": "1s", "maxBackoff": "1s", "backoffMultiplier": 1}
POLICY = {"methodConfig": [{"name": [{}], "retryPolicy": RETRIES | {"retryableStatusCodes": ["UNAVAILABLE"]}}]}


@pytest.mark.parametrize(
    ("use", "options", "named"),
    [
        (lambda channel: rpc.RoomsStub(channel).Watch(ANN), [], "/hotel.Rooms/Watch.*streams"),
        (lambda channel: rpc.RoomsStub(channel).Inspect(ANN), [], "rooms.Inspect is not implemented"),
        (lambda channel: rpc.RoomsStub(channel).Book(ANN), [], "context.auth_context"),
        (lambda channel: channel.unary_unary("/bank.Cards/Charge")(b""), [], "/bank.Cards/Charge.*no participant"),
        (lambda channel: rpc.RoomsStub(channel).Cancel(ANN), [("grpc.service_config", json.dumps(POLICY))], "retry"),
    ],
)
@pytest.mark.parametrize("library", [grpc, grpc.aio])
def test_what_is_not_modelled_is_named(address, library, use, options, named):
    async def saga():
        with suppress(Exception):
            await use(library.insecure_channel(address, options))

    with pytest.raises(SetupError, match=named):
        run_of(saga, kind=Nosy)


def test_mistakes_in_the_wiring(stub):
    with pytest.raises(SetupError, match=r"Did you mean 'rooms\.Book'"):
        run_of(lambda: stub.Book(ANN), Fault.error("rooms.book"))
    with pytest.raises(SetupError, match="goes over gRPC"):
        run_of(lambda: stub.Book(ANN), Fault.error("rooms.Book"), fails_with=402)
    with pytest.raises(SetupError, match="add_YourServicer_to_server"):
        servicer(Rooms, rpc.RoomsStub)
    with pytest.raises(SetupError, match="no servicer"):
        run_of(lambda: None, kind=dict)


def test_a_refusal_after_the_deadline_is_told_as_the_saga_saw_it(stub):
    def saga(card):
        card.charge()
        stub.Book(ANN, timeout=5)

    with harness_of(saga, fails_with=FULL) as harness:
        harness.inject(Fault.error("rooms.Book", after=60))
        harness.run()
        text = str(Report(harness.findings(), 1))
    assert "after a refusal of rooms.Book that came too late to be heard" in text
    assert "failed, but its caller had stopped waiting" in text
