"""A plan with pauses gives the same run from its printed form, in a process whose sets have another order."""

import json
import os
import subprocess
import sys
from importlib import import_module
from itertools import islice
from pathlib import Path

from benchmarks.random_sagas.pairs import random_pair
from sagaharness import Fault

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases" / "races"


def makers():
    modules = (import_module(f"tests.cases.races.{file.stem}") for file in sorted(CASES.glob("case_*.py")))
    # A sweeper's run that fails is given thousands of beats, which takes seconds.
    cases = [case["make"] for module in modules for case in module.CASES if "sweeper" not in case["name"]]
    return cases + [random_pair(seed, broken=seed % 2 == 0).harness for seed in range(10)]


def plans_with_pauses(harness):
    """Each single pause, one more after each, and a few after a fault."""
    openings = harness.openings()
    for pause in openings.pauses:
        yield (pause,)
        yield from ((pause, other) for other in harness.openings(pause).pauses[-1:])
    for fault in openings.faults[::10]:
        yield from ((fault, pause) for pause in harness.openings(fault).pauses[:1])


def outcome(make, plan):
    with make() as harness:
        harness.inject(*plan)
        calls = [f"{call.instance} {call.replica} {call.at} {call.name} {call.seen}" for call in harness.run().calls]
        assert harness.current_run.simulation.history.pauses
        return calls, [finding.kind for finding in harness.findings()]


def outcomes_of(lines):
    made = makers()
    return [outcome(made[position], eval(line, {"Fault": Fault})) for position, line in lines]


def test_each_plan_replays_in_a_new_process():
    plans = [(at, make, plan) for at, make in enumerate(makers()) for plan in islice(plans_with_pauses(make()), 12)]
    program = f"import json, sys, {__name__} as t; print(json.dumps(t.outcomes_of(json.load(sys.stdin))))"
    replayed = subprocess.check_output(
        [sys.executable, "-c", program],
        input=json.dumps([(at, repr(plan)) for at, _, plan in plans]),
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        cwd=ROOT,
        text=True,
    )
    assert len(plans) > 300
    for (_, make, plan), there in zip(plans, json.loads(replayed), strict=True):
        assert tuple(there) == outcome(make, plan), plan
