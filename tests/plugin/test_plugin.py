import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = """
from sagaharness import CompensationGraph, Fault, SagaHarness, Step
from tests.reports.sagas import GRAPH, forgets_the_refund, harness, retries
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options, prelude=PRELUDE):
        (tmp_path / "test_it.py").write_text(prelude + source)
        command = [sys.executable, "-B", "-m", "pytest", "-p", "sagaharness.pytest_plugin", *options]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return ended.stdout + ended.stderr

    return run


def test_unused_it_loads_nearly_nothing_and_says_nothing(run):
    source = """
import sys
def test_fails():
    assert 1 == 2
def test_modules():
    assert len([name for name in sys.modules if name.startswith("sagaharness")]) <= 6
    assert not {"greenlet", "hypothesis", "pydantic", "typer", "yaml"} & set(sys.modules)
"""
    output = run(source, prelude="")
    assert "1 failed, 1 passed" in output
    assert "= sagaharness =" not in output


def test_the_fixture_closes_its_harnesses(run):
    source = """
ended = []
def waits(order, stock):
    try:
        stock.reserve()
    finally:
        ended.append(order)
kept = []
def test_first(saga_harness):
    kept.append(saga_harness(start=waits, graph=GRAPH))
    kept[0].advance("o1", expect=["stock.reserve"])
    assert not ended
def test_second():
    assert ended == ["o1"]
"""
    assert "2 passed" in run(source)


def test_a_nightly_run_goes_deeper_and_sets_the_seed(run):
    source = """
def test_depth():
    assert harness(forgets_the_refund).explore(max_faults=0, raises=False).verdict == "failed"
def test_seed():
    assert "4321" in str(harness(forgets_the_refund).fuzz(examples=30, raises=False))
"""
    output = run(source, "--saga-max-faults=1", "--saga-seed=4321")
    assert "2 passed" in output
    assert "with --saga-max-faults=1 --saga-seed=4321" in output


def test_hypothesiss_seed_fixes_that_of_fuzz(run):
    source = """
def test_twice():
    assert len({str(harness(forgets_the_refund).fuzz(examples=30, raises=False)) for _ in range(2)}) == 1
"""
    assert "1 passed" in run(source, "-p", "_hypothesis_pytestplugin", "--hypothesis-seed=7")


@pytest.mark.parametrize("options", [(), ("-p", "xdist.plugin", "-n2")], ids=["alone", "xdist"])
def test_the_summary_and_the_folder_of_reports(run, tmp_path, options):
    source = """
def test_search():
    harness(retries).explore(faults=["error"], max_faults=1, targets=["payments"])
def test_by_hand():
    with harness(forgets_the_refund) as checkout:
        checkout.inject(Fault.lost_reply("payments.charge"))
        checkout.run()
        checkout.findings()
        checkout.assert_consistent()
"""
    output = run(source, "--saga-reports=out", *options)
    assert "4 plans run by 2 tests" in output
    assert "payments.refund: never called" in output
    (charge,) = (line for line in output.splitlines() if line.startswith("  payments.charge: "))
    assert "lost_request" in charge and "lost_reply" not in charge and "error" not in charge
    page, data = sorted((tmp_path / "out").iterdir())
    assert page.name.startswith("test_by_hand") and page.suffix == ".html"
    assert json.loads(data.read_text())["verdict"] == "failed"
    run("def test_by_hand(): ...", "--saga-reports=out", prelude="")
    assert not list((tmp_path / "out").iterdir())


def test_a_failure_shows_none_of_our_frames(run):
    source = """
def test_finding():
    harness(forgets_the_refund).explore(max_faults=1)
def test_mistake():
    harness(retries).inject(Fault.error("payments.chrage"))
def test_cause():
    SagaHarness(start=lambda order, stock: None, participants={"stock": lambda: 1 / 0}).run("o1")
"""
    output = run(source)
    assert "3 failed" in output and "Reproduce:" in output and "Did you mean" in output
    assert "ZeroDivisionError" in output
    assert str(ROOT / "sagaharness") not in output
    assert str(ROOT / "sagaharness") in run(source, "--full-trace", "-k", "mistake")


def test_nor_does_a_mistake_during_collection(run):
    output = run('graph = CompensationGraph(Step("a", kind="pivto"))')
    assert "SetupError" in output and "test_it.py:4" in output
    assert str(ROOT / "sagaharness") not in output


@pytest.mark.parametrize("options", [(), ("-p", "xdist.plugin", "-n2")], ids=["alone", "xdist"])
def test_findings_are_accepted_for_a_whole_session(run, tmp_path, options):
    source = """
def test_stock():
    harness(forgets_the_refund).explore(max_faults=1, targets=["stock"])
def test_payments():
    harness(forgets_the_refund).explore(max_faults=1, targets=["payments"])
"""
    assert "2 findings added" in run(source, "--saga-accepted=known.yaml", "--saga-write-accepted", *options)
    output = run(source, "-o", "saga_accepted=known.yaml", *options)
    assert "2 passed" in output and "2 accepted findings" in output and "no longer found" not in output
    assert "Passed, but not verified:\n" in output and "Judged by calls alone: stock.reserve" in output
    assert "no longer found" in run(source, "--saga-accepted=known.yaml", "-k", "stock")
