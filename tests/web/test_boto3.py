"""boto3 against moto's own server on loopback, and against the harness."""

import io
import subprocess
import sys
from functools import cache

import boto3
import pytest
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from moto.core.base_backend import BackendDict
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from urllib3 import HTTPResponse

from sagaharness import CompensationGraph, Fault, SagaHarness, SetupError, Step, aws
from tests.web.loopback import HOST, closed_port, faulty_proxy, wsgi_server

URL, PUT, DELETE = "https://aws.test", "dynamodb.PutItem", "dynamodb.DeleteItem"
KEY = {"id": {"S": "o1"}}
CLASH = "ConditionalCheckFailedException"


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@cache
def session():
    return boto3.Session("testing", "testing", region_name="us-east-1")


def client(service, url=URL, tries=2, mode="standard", **config):
    config = Config(retries={"mode": mode, "total_max_attempts": tries}, **config)
    return session().client(service, endpoint_url=url, config=config)


def create_table(dynamodb):
    dynamodb.create_table(
        TableName="holds",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )


def rows(dynamodb):
    return dynamodb.scan(TableName="holds")["Items"]


def hold(dynamodb):
    return dynamodb.put_item(TableName="holds", Item=KEY, ConditionExpression="attribute_not_exists(id)")


def harness(saga, *faults, role="start", participant=None, **step):
    graph = CompensationGraph(Step(PUT, **{"undo": DELETE, "fails_with": CLASH} | step))
    participants = {"dynamodb": participant or aws.moto("dynamodb", setup=create_table, state=rows)}
    made = SagaHarness(**{role: saga}, graph=graph, participants=participants, events=[URL])
    made.inject(*faults)
    return made


def holding(**options):
    """A saga that returns what it could tell from the outcome."""

    def saga(url):
        try:
            metadata = hold(client("dynamodb", url, **options))["ResponseMetadata"]
        except exceptions.ClientError as error:
            metadata = error.response["ResponseMetadata"]
            return type(error).__name__, error.response["Error"]["Code"], metadata["HTTPStatusCode"]
        except exceptions.BotoCoreError as error:
            return type(error)
        return metadata["HTTPStatusCode"], metadata["RetryAttempts"]

    return saga


@pytest.fixture
def server():
    with wsgi_server(DomainDispatcherApplication(create_backend_app)) as port:
        yield port
    BackendDict.reset()


def really(server, saga, *faults):
    direct = client("dynamodb", f"http://{HOST}:{server}")
    create_table(direct)
    with faulty_proxy(server, faults) as proxy:
        seen = saga(f"http://{HOST}:{proxy}")
    return seen, rows(direct)


def simulated(saga, *faults):
    run = harness(saga, *faults).run()
    return run.result, rows(run.participants["dynamodb"])


@pytest.mark.parametrize("kind", ["lost_request", "lost_reply"])
@pytest.mark.parametrize("form", [None, "dropped", "502", "504"])
def test_a_lost_message(server, kind, form):
    saga, fault = holding(tries=1, read_timeout=10 if form else 0.2), Fault(kind, PUT, form=form)
    assert simulated(saga, fault) == really(server, saga, fault)


@pytest.mark.parametrize("mode", ["legacy", "standard"])
@pytest.mark.parametrize(("kind", "seen"), [("lost_request", (200, 1)), ("lost_reply", (CLASH, CLASH, 400))])
def test_botocore_retries_for_itself(server, mode, kind, seen):
    saga, fault = holding(mode=mode), Fault(kind, PUT, form="dropped")
    assert simulated(saga, fault) == really(server, saga, fault) == (seen, [KEY])


def test_a_refused_connection():
    with closed_port() as port:
        real = holding(tries=1)(f"http://{HOST}:{port}")
    assert simulated(holding(tries=1), Fault.lost_request(PUT, form="refused")) == (real, [])


@pytest.mark.parametrize("size", [5, 9_000_000])
def test_an_upload_to_s3_comes_back(server, size):
    content = b"0\r\n\r\n" * (size // 5)

    def saga(url):
        s3 = client("s3", url)
        s3.create_bucket(Bucket="labels")
        s3.upload_fileobj(io.BytesIO(content), "labels", "o1.pdf")
        with pytest.raises(s3.exceptions.NoSuchKey):
            s3.get_object(Bucket="labels", Key="o2.pdf")
        stored = s3.get_object(Bucket="labels", Key="o1.pdf")
        return (
            stored["Body"].read() == content,
            stored["ETag"],
            s3.head_object(Bucket="labels", Key="o1.pdf")["ContentLength"],
        )

    run = SagaHarness(start=saga, participants={"files": aws.moto("s3")}).run(URL)
    assert run.error is None
    assert run.result == saga(f"http://{HOST}:{server}")
    uploads = [call for call in run.calls if call.name in ("files.PutObject", "files.UploadPart")]
    assert b"".join(call.args["Body"] for call in uploads) == content


def test_a_call_is_named_by_its_operation_and_has_its_parameters():
    def saga(url):
        table = session().resource("dynamodb", endpoint_url=url).Table("holds")
        table.put_item(Item={"id": "o1"})
        return table.get_item(Key={"id": "o1"})["Item"]

    run = harness(saga).run()
    assert [(call.name, call.args, call.result) for call in run.calls] == [
        (PUT, {"TableName": "holds", "Item": KEY}, {}),
        ("dynamodb.GetItem", {"TableName": "holds", "Key": KEY}, {"Item": KEY}),
    ]
    assert run.result == {"id": "o1"}


@pytest.mark.parametrize(
    ("failure", "seen"),
    [
        (CLASH, (CLASH, CLASH, 400)),
        ((403, "AccessDenied"), ("ClientError", "AccessDenied", 403)),
        ("ThrottlingException", (200, 1)),
        (None, (200, 1)),
    ],
)
def test_an_injected_error_is_a_code_that_botocore_may_retry(failure, seen):
    assert harness(holding(), Fault.error(PUT), fails_with=failure).run().result == seen


@pytest.mark.parametrize("fault", [Fault.error(PUT), *(Fault.lost_request(PUT, form=each) for each in (None, "504"))])
def test_what_boto3_raises_from_a_fault_is_that_fault(fault):
    def handle(url):
        hold(client("dynamodb", tries=1))

    test = harness(handle, fault, role="handle")
    assert (test.run().committed, test.findings()) == (True, [])


@pytest.mark.parametrize(("undoes", "verdict"), [(False, "failed"), (True, "passed")])
def test_a_search_finds_a_retry_that_clashes_with_its_own_first_try(undoes, verdict):
    dynamodb = client("dynamodb")

    def saga(url):
        try:
            hold(dynamodb)
        except (exceptions.ClientError, exceptions.BotoCoreError):
            if undoes:
                dynamodb.delete_item(TableName="holds", Key=KEY)

    assert harness(saga).explore(max_faults=1, faults=["error", "lost_reply"], raises=False).verdict == verdict


def test_an_operation_may_do_part_of_its_work():
    def partly(dynamodb, call):
        dynamodb.put_item(**call.args)
        return 500, "InternalServerError"

    run = harness(holding(tries=1), Fault.partial(PUT), partly=partly).run()
    assert (run.result[1], rows(run.participants["dynamodb"])) == ("InternalServerError", [KEY])


def test_a_stub_answers_with_returns():
    test = harness(lambda url: hold(client("dynamodb")), participant=aws.stub("dynamodb"), returns={"Attributes": KEY})
    assert test.run().result["Attributes"] == KEY


def test_each_run_has_an_account_to_itself_and_leaves_motos_own_alone(server):
    direct = client("dynamodb", f"http://{HOST}:{server}")
    create_table(direct)
    first, second = harness(holding()).run(), harness(holding(), Fault.error(PUT)).run()
    assert [rows(each) for each in (first.participants["dynamodb"], second.participants["dynamodb"], direct)] == [
        [KEY],
        [],
        [],
    ]


def test_services_share_the_account_and_hand_out_the_same_ids_in_each_run():
    def saga(url):
        sqs, sns = client("sqs"), client("sns")
        queue, topic = sqs.create_queue(QueueName="q")["QueueUrl"], sns.create_topic(Name="t")["TopicArn"]
        address = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=address)
        sns.publish(TopicArn=topic, Message="placed")
        return sqs.receive_message(QueueUrl=queue)["Messages"][0]["MessageId"]

    participants = {"sqs": aws.moto("sqs"), "sns": aws.moto("sns")}
    first, second = (SagaHarness(start=saga, participants=participants).run(URL) for _ in range(2))
    assert (first.error, first.result) == (None, second.result)


def test_a_client_that_outlives_runs_keeps_its_retries():
    shared = client("dynamodb", tries=200)
    outage = Fault.lost_request(PUT, form="dropped", times=200)
    first, second = (len(harness(lambda url: hold(shared), outage).run().calls) for _ in range(2))
    assert 1 < first == second < 200


@pytest.mark.parametrize(
    ("saga", "options", "remedy"),
    [
        (holding(), {"undo": "dynamodb.delete_item"}, "Did you mean 'dynamodb.DeleteItem'"),
        (holding(), {"fails_with": 402}, "Give an error code"),
        (holding(region_name="eu-west-1"), {"participant": aws.moto("dynamodb", region="eu-north-1")}, "region="),
        (holding(mode="adaptive"), {}, "retry mode 'adaptive'"),
        (lambda url: client("sqs").list_queues(), {}, "aws.moto('sqs')"),
        (
            lambda url: client("dynamodb").list_global_tables(),
            {},
            "moto does not implement dynamodb's ListGlobalTables",
        ),
    ],
)
def test_a_mistake_says_what_to_type(saga, options, remedy):
    with pytest.raises(SetupError) as mistake:
        harness(saga, Fault.error(PUT), **options).run()
    assert remedy in str(mistake.value)


def test_an_unknown_service_is_an_error():
    with pytest.raises(SetupError, match="Did you mean 'dynamodb'"):
        aws.stub("dynamo")


def test_a_mock_of_the_tests_own_is_an_error():
    mocked = client("dynamodb")
    # As `mock_aws` does it.
    mocked.meta.events.register("before-send", lambda **_: AWSResponse(URL, 200, {}, HTTPResponse(io.BytesIO(b"{}"))))
    with pytest.raises(SetupError, match="Take mock_aws off"):
        harness(lambda url: hold(mocked)).run()


FIRST_USES = """
import uuid
from sagaharness import SagaHarness, aws

def run(**setups):
    participants = {service: aws.moto(service, setup=setup) for service, setup in setups.items()}
    return SagaHarness(start=lambda event: uuid.uuid4(), participants=participants).run("go")

list_queues = lambda sqs: sqs.list_queues()
assert run(sqs=list_queues).result == run(sqs=list_queues).result
run(sns=lambda sns: sns.list_topics())
run(sqs=list_queues, sns=lambda sns: sns.create_topic(Name="t"))
assert run(sns=None).participants["sns"].list_topics()["Topics"] == []
"""


def test_a_run_that_first_imports_a_service_is_like_any_other():
    """In a new process, since moto imports each service once, on its first request."""
    child = subprocess.run([sys.executable, "-c", FIRST_USES], capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stderr


def test_a_report_shows_what_aws_answered():
    def saga(url):
        hold(dynamodb := client("dynamodb", url))
        dynamodb.get_item(TableName="holds", Key=KEY)
        dynamodb.delete_item(TableName="holds", Key=KEY)

    made = harness(saga, Fault.error(DELETE, times=2))
    made.run()
    assert made.findings()[0].timeline[1].outcome == "returned {'Item': {'id': {'S': 'o1'}}}"
