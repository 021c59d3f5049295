"""Each scenario gives the same on Temporal's dev server as on the stand-in: ending, replies and attempts."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.worker import Worker

from sagaharness import Fault, SagaHarness
from sagaharness.extend import current_world
from sagaharness.temporal import Query, Signal, Temporal, Update, replies
from sagaharness.temporal.limits import MOST_BYTES
from tests.temporal import dev_server
from tests.temporal.scenarios import CRASHES, SCENARIOS, random_scenario
from tests.temporal.scripted import Activities, Scripted, described, options_of

ALL = SCENARIOS | {f"seed {seed}": random_scenario(seed) for seed in range(20)}
ALL |= {f"a crash {name}": scenario for name, scenario in CRASHES.items()}
AT_ONCE, TRIES = 24, 3
STUCK = "its task keeps failing"


def outcome(result, error, answers, notes):
    ending = described(error) if isinstance(error, BaseException) else error or result
    # A cancelled or timed-out workflow has no failure of its own, so only the kind of the error is Temporal's word.
    if isinstance(error, BaseException) and type(error).__name__ in ("CancelledError", "TimeoutError"):
        ending = type(error).__name__
    answers = [described(each) if isinstance(each, BaseException) else each for each in answers]
    return {"ending": ending, "replies": answers, "attempts": sorted(notes, key=lambda note: (note[0], str(note[1])))}


# The stand-in


class Journal(list):
    def note(self, entry):
        self.append(entry)

    def die(self):
        pass


def activities(journal):
    def note(entry):
        journal.note(entry)
        if entry[1] == "die once":
            journal.die()

    return Activities(note)


def simulated(scenario):
    options = options_of(scenario.options)
    runtime = Temporal(Scripted, activities=[activities], max_concurrent_activities=scenario.slots, **options)
    with SagaHarness(runtime, participants={"journal": Journal}) as harness:
        harness.inject(Fault.crash_after("journal.die"))
        step(harness, scenario.steps)
        for event in scenario.events:
            if event == "cancel":
                harness.given(lambda _: current_world().host.cancel_instance(0))
            elif isinstance(event, tuple):
                step(harness, {"signal": Signal, "update": Update, "query": Query}[event[0]](*event[1:]))
            else:
                for _ in range(event * 4):
                    step(harness, timedelta(seconds=0.25))
        run = harness.run()
        is_stuck = any("workflow task" in finding.message for finding in harness.findings())
        return outcome(run.result, STUCK if is_stuck else run.error, replies(run), run.participants["journal"])


def step(harness, event):
    harness.advance(event)
    while harness.has_unanswered:
        harness.advance()


# The real thing


async def drive(client, queue, scenario):
    options = options_of(scenario.options)
    handle = await client.start_workflow(Scripted.run, scenario.steps, id=queue, task_queue=queue, **options)
    answers = []
    for event in scenario.events:
        if event == "cancel":
            await handle.cancel()
        elif not isinstance(event, tuple):
            await asyncio.sleep(event)
        elif event[0] == "signal":
            await handle.signal(*event[1:])
        else:
            try:
                answers.append(await (handle.query if event[0] == "query" else handle.execute_update)(*event[1:]))
            except WorkflowUpdateFailedError as error:
                answers.append(error.cause)
    result = asyncio.ensure_future(handle.result())
    while not (await asyncio.wait([result], timeout=5))[0]:
        async for event in handle.fetch_history_events():
            if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED and (
                event.workflow_task_failed_event_attributes.failure.stack_trace
            ):
                await handle.terminate()
                await asyncio.gather(result, return_exceptions=True)
                return None, STUCK, answers
    await asyncio.sleep(scenario.lasts)
    try:
        return result.result(), None, answers
    except WorkflowFailureError as error:
        return None, error.cause, answers


async def on_a_worker(client, queue, scenario):
    notes = []
    work = Activities(notes.append)
    with ThreadPoolExecutor(scenario.slots) as threads:
        async with Worker(
            client,
            task_queue=queue,
            workflows=[Scripted],
            activities=[work.work, work.work_in_thread],
            activity_executor=threads,
            max_concurrent_activities=scenario.slots,
        ):
            return outcome(*await drive(client, queue, scenario), notes)


async def on_a_worker_that_dies(client, queue, scenario, folder):
    journal = folder / queue
    code = "import asyncio, sys; from tests.temporal.scripted import serve; asyncio.run(serve(*sys.argv[1:]))"
    command = sys.executable, "-c", code, client.service_client.config.target_host, queue, str(journal)
    launch = partial(asyncio.create_subprocess_exec, *command, cwd=Path(__file__).parents[2])
    workers = [await launch()]
    driven = asyncio.ensure_future(drive(client, queue, scenario))
    try:
        await workers[0].wait()
        workers.append(await launch())
        return outcome(*await driven, list(map(json.loads, journal.read_text().splitlines())))
    finally:
        with suppress(ProcessLookupError):
            workers[-1].kill()
        await workers[-1].wait()


async def real_outcomes(expected, folder):
    """A busy machine can make a real deadline pass early, so those that differ run again, with fewer beside them."""
    found, room = {}, asyncio.Semaphore(AT_ONCE)

    async def run(name, queue):
        play = partial(on_a_worker_that_dies, folder=folder) if name.startswith("a crash") else on_a_worker
        async with room:
            try:
                found[name] = await asyncio.wait_for(play(client, queue, ALL[name]), 90)
            except Exception as error:
                found[name] = repr(error)

    async with dev_server.running() as client:
        for turn in range(TRIES):
            differing = [name for name in reversed(expected) if found.get(name) != expected[name]]
            await asyncio.gather(*(run(name, f"q{turn}-{at}") for at, name in enumerate(differing)))
    return found


@pytest.mark.skipif(not dev_server.program(), reason="Temporal's CLI, `temporal`, is not installed")
@pytest.mark.filterwarnings("ignore::temporalio.workflow.UnfinishedUpdateHandlersWarning")
def test_the_stand_in_does_what_the_server_does(tmp_path):
    """One test, so that all scenarios share one server and wait at the same time."""
    expected = {name: simulated(scenario) for name, scenario in ALL.items()}
    found = asyncio.run(real_outcomes(expected, tmp_path))
    differing = [name for name in ALL if found[name] != expected[name]]
    assert not differing, "".join(f"\n{name}\n  real: {found[name]}\n  ours: {expected[name]}" for name in differing)


@pytest.mark.skipif(not dev_server.program(), reason="Temporal's CLI, `temporal`, is not installed")
@pytest.mark.filterwarnings("ignore:.*TMPRL1103")
def test_the_server_has_that_limit_on_a_payload():
    async def start_both():
        async with dev_server.running() as client:
            await client.start_workflow("Any", b"x" * (MOST_BYTES - 1000), id="fits", task_queue="none")
            with pytest.raises(Exception, match=r"(?i)size|limit"):
                await client.start_workflow("Any", b"x" * (MOST_BYTES + 1), id="too large", task_queue="none")

    asyncio.run(start_both())
