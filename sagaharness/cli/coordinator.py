"""The program that a campaign starts in the background. It loads the harness, and goes on where the record ends."""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from sagaharness.campaigns import fingerprint
from sagaharness.campaigns.cluster import dask_executor
from sagaharness.campaigns.record import Record
from sagaharness.campaigns.spread import explore_spread
from sagaharness.campaigns.spread.sources import loaded_files
from sagaharness.model.errors import SetupError
from sagaharness.model.messages import NO_EVENT
from sagaharness.reports.masking import mask_text
from sagaharness.search.budget import Limits
from sagaharness.search.explore import Explorer
from sagaharness.search.runner import Runner
from sagaharness.targets import load_harness

CANCEL_CHECK = 0.1


def main() -> NoReturn:
    """Its standard output gets one line of JSON, once the search is under way: null, or why it is not."""
    placement, folder = sys.argv.pop(), sys.argv.pop()
    starter = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(problem: str | None = None) -> None:
        with suppress(OSError, ValueError), starter:  # The starter may be gone, or told already.
            print(json.dumps(problem), file=starter)

    record, problem = Record(Path(folder)), None
    try:
        if record.take_lock() and record.read("report") is None:
            _search(record, tell, **json.loads(placement))
    except BaseException as error:
        problem = str(error) if isinstance(error, SetupError) else mask_text(traceback.format_exc())
        print(problem, file=sys.stderr)
        if starter.closed:
            record.write(error=problem)
    finally:
        tell(problem)
        sys.stdout.flush()
        os._exit(0)  # A thread of the user's must not keep the lock held.


def _search(record: Record, begun: Callable[[], None], workers: int, scheduler: str | None) -> None:
    record.write(pid=os.getpid())
    request = record.request
    fingerprint.check_files(record.files())
    harness = load_harness(request.target)
    events = harness.events or (NO_EVENT,)
    scope = harness.scope(request.faults, request.targets)
    behaviour = fingerprint.behaviour_of(Runner(harness.recipe, events))
    fingerprint.check_behaviour(record.read("behaviour") or behaviour, behaviour)
    record.add_files(loaded_files().values())
    with dask_executor(scheduler) if scheduler is not None else nullcontext() as executor:
        placement = {"workers": workers, "scheduler": scheduler}
        record.write(behaviour=behaviour, placement=placement, error=None)
        record.cancelled.unlink(missing_ok=True)
        threading.Thread(target=_stop_when_cancelled, args=(record,), daemon=True).start()
        begun()
        limits = Limits(
            request.max_faults, request.max_runs, request.max_seconds, request.max_pauses, request.exhaustive
        )
        report = explore_spread(Explorer(Runner(harness.recipe, events), scope, limits), workers, executor, record)
        record.write(report=json.loads(report.to_json()))


def _stop_when_cancelled(record: Record) -> NoReturn:
    """Dying at any moment is safe, so that is all there is to cancelling. A removed folder counts too."""
    while record.folder.exists() and not record.cancelled.exists():
        time.sleep(CANCEL_CHECK)
    os._exit(0)
