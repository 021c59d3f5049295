"""Each scenario must write the same lines, and end alike, in the harness and across a real kill and relaunch."""

import json
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

pytest.importorskip("dbos")

from dbos import DBOS, _dbos

from sagaharness import CompensationGraph, Fault, Participant, SagaHarness, SetupError, Step, together
from sagaharness.dbos import DBOSApp, Send
from tests.runtimes import dbos_scenarios as scenarios


class Log(list):
    def write(self, name, line):
        self.append(line)
        return self.count(line)

    def deadly(self, name):
        self.write(name, "deadly")


def harness_for(workflow, log=Log, after_launch=scenarios.register_queues, **options):
    participants = {"log": Participant(log, patch=f"{scenarios.__name__}.log")}
    return SagaHarness(DBOSApp(workflow, after_launch=after_launch), participants=participants, **options)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dbos")
    for stage, status in ("start", -signal.SIGKILL), ("recover", 0):
        assert subprocess.run([sys.executable, scenarios.__file__, stage], cwd=folder, timeout=120).returncode == status
    endings = json.loads((folder / "endings.json").read_text())
    return {name: ((folder / name).read_text().splitlines(), ending) for name, ending in endings.items()}


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_a_crash_and_its_recovery(real, name):
    workflow, log = scenarios.SCENARIOS[name], Log()
    harness = harness_for(workflow, lambda: log)
    harness.inject(Fault.crash_after("log.deadly"))
    run = harness.run(name)
    assert log.count("deadly") == (1 if workflow is scenarios.not_deterministic else 2)
    assert (log, type(run.error).__name__ if run.error else run.result) == real[name]


@pytest.mark.parametrize("workflow", [scenarios.queued, scenarios.asynchronous, scenarios.recorded_failure])
def test_the_threads_and_the_database_of_dbos_raise_no_question(workflow):
    report = harness_for(workflow).explore(
        "name", max_faults=1, faults="crash_before", targets="log.deadly", raises=False
    )
    assert (list(report.findings), list(report.questions), report.runs > 1) == ([], [], True)


class NeedsAPerson(Exception):
    pass


@DBOS.workflow()
def approval(name):
    scenarios.write(name, "asked")
    if (answer := DBOS.recv("approval", timeout_seconds=7 * 86400)) is None:
        raise NeedsAPerson
    scenarios.deadly(name)
    return answer


def test_a_message_reaches_the_workflow():
    assert harness_for(approval).run("name", timedelta(minutes=1), Send("yes", "approval")).result == "yes"


def test_a_week_passes_with_no_message():
    assert type(harness_for(approval).run("name").error) is NeedsAPerson


def test_an_exception_out_of_the_workflow_may_be_its_escalation():
    @DBOS.workflow()
    def escalates(name):
        scenarios.write(name, "first")
        try:
            scenarios.deadly(name)
        except Exception as error:
            raise NeedsAPerson from error

    steps = Step("log.write", kind="pivot"), Step("log.deadly", kind="retriable")
    for escalation, verdict in (NeedsAPerson, "passed"), (None, "failed"):
        harness = harness_for(escalates, graph=CompensationGraph(*steps, escalation=escalation))
        assert harness.explore("name", max_faults=1, faults="lost_request", raises=False).verdict == verdict


def test_stepping_by_hand_leaves_the_tests_own_dbos_alone():
    harness = harness_for(scenarios.steps)
    harness.advance("name", expect=["log.write"])
    assert _dbos._dbos_global_instance is None
    for name in "log.write", "log.deadly", "log.write":
        harness.advance(expect=[name])


def test_two_workflows_at_once():
    run = harness_for(scenarios.retries).run(together("a", "b"))
    assert [each.calls[-1].args for each in run.instances.values()] == [{"name": "a"}, {"name": "b"}]


def test_what_is_not_modelled_is_an_error():
    with pytest.raises(SetupError, match="no workflow"):
        DBOSApp(scenarios.write)
    with pytest.raises(SetupError, match="replicas"):
        harness_for(scenarios.steps, replicas=2).run("name")
    with pytest.raises(SetupError, match="schedules"):
        harness_for(scenarios.steps, after_launch=lambda: DBOS.apply_schedules([])).run("name")
    with pytest.raises(SetupError, match="before any workflow"):
        harness_for(approval).run(Send("yes"))


def test_a_dbos_that_is_launched_already_is_an_error(tmp_path):
    DBOS(config={"name": "own", "system_database_url": f"sqlite:///{tmp_path}/own.db", "log_level": "CRITICAL"})
    try:
        assert harness_for(scenarios.steps).run("name").result == 2
        assert not (tmp_path / "own.db").exists()
        DBOS.launch()
        with pytest.raises(SetupError, match=r"DBOS\.destroy"):
            DBOSApp(scenarios.steps)
    finally:
        DBOS.destroy()


@pytest.mark.parametrize("without_consumers", [False, True])
def test_a_kafka_consumer_is_a_question(without_consumers, monkeypatch):
    registry = _dbos._get_or_create_dbos_registry()
    for name, held in vars(registry).items():
        if isinstance(held, list | dict | set):
            monkeypatch.setattr(registry, name, held.copy())

    @DBOS.kafka_consumer({"bootstrap.servers": "kafka.test", "group.id": "orders"}, ["cancelled"])
    @DBOS.workflow()
    def on_cancelled(message):
        pass

    app = DBOSApp(scenarios.steps, without_consumers=without_consumers)
    participants = {"log": Participant(Log, patch=f"{scenarios.__name__}.log")}
    harness = SagaHarness(app, participants=participants, invariants=[lambda run: run.result])
    report = harness.explore("name", max_faults=0, raises=False)
    assert report.verdict == ("passed" if without_consumers else "inconclusive")
