"""A durable search, as any process sees it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from sagaharness.campaigns.record import Record, Request
from sagaharness.campaigns.spread.dispatch import check_options
from sagaharness.campaigns.spread.sources import project_path
from sagaharness.kernel.source import PACKAGE
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.step import Named
from sagaharness.reports.report import Report
from sagaharness.search.budget import Limits
from sagaharness.search.choices import Scope

State = Literal["running", "finished", "interrupted", "cancelled", "error"]
Home = str | os.PathLike[str] | None
ID = re.compile(r"[0-9a-f]{8}")
POLL = 0.05
BOOT = "import sys; sys.path[:] = {!r} + sys.path + [{!r}]; import sagaharness.cli.coordinator as it; it.main()"


@dataclass(frozen=True)
class Status:
    id: str
    target: str
    started: datetime
    state: State
    runs: int
    """How many are finished and kept."""
    depth: int
    """The number of faults in the plans that it has got to."""
    max_faults: int
    fraction: float
    """Of that depth's work."""
    found: int
    """Until it has finished, the causes so far, which shrinking may merge into fewer findings."""
    verdict: str | None
    error: str | None
    pid: int | None
    """Of the coordinator, while it runs."""


class Campaign:
    """The search with this id. `home` is where records are kept: `$SAGAHARNESS_HOME`, or else `.sagaharness`."""

    def __init__(self, id: str, *, home: Home = None) -> None:
        folder = _runs_folder(home)
        if not (isinstance(id, str) and ID.fullmatch(id) and (folder / id).is_dir()):
            raise SetupError(f"There is no search {id!r} in {folder}. {suggestion(str(id), _ids(folder))}")
        self.id, self._record = id, Record(folder / id)

    def __repr__(self) -> str:
        return f"Campaign({self.id!r})"

    @classmethod
    def start(
        cls,
        target: str,
        *,
        max_faults: int = 2,
        max_pauses: int = 2,
        exhaustive: bool = False,
        faults: Iterable[str] | None = None,
        targets: Iterable[Named] | None = None,
        max_runs: int | None = None,
        max_seconds: float | None = None,
        workers: int = 1,
        scheduler: str | None = None,
        home: Home = None,
    ) -> "Campaign":
        """Explore `file.py:name` or `module:name` in the background. It returns once the harness has run once."""
        if not isinstance(target, str):
            raise SetupError('Another process must be able to load the harness. Give its place: "file.py:name".')
        limits, scope = Limits(max_faults, max_runs, max_seconds, max_pauses, exhaustive), Scope.of(faults, targets)
        check_options(workers, scheduler is not None)
        hash_seed = os.environ.get("PYTHONHASHSEED", "")
        request = Request(
            target,
            os.getcwd(),
            project_path(),
            hash_seed if hash_seed.isdigit() else "0",  # Sets must keep their order from one process to the next.
            faults=None if faults is None else list(scope.kinds),
            targets=None if scope.targets is None else sorted(scope.targets),
            **vars(limits),
        )
        folder = _runs_folder(home) / secrets.token_hex(4)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            (folder.parent / ".gitignore").write_text("*\n")
            Record.create(folder, request, datetime.now(UTC).isoformat())
        except OSError as error:
            raise SetupError(f"{folder} cannot be made: {error.strerror}. Set SAGAHARNESS_HOME elsewhere.") from error
        campaign = cls(folder.name, home=home)
        try:
            campaign._launch(workers, scheduler)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return campaign

    @classmethod
    def all(cls, *, home: Home = None) -> list["Campaign"]:
        return [cls(id, home=home) for id in _ids(_runs_folder(home))]

    def status(self) -> Status:
        record = self._record
        running = record.is_locked()  # First, so that a search which finishes meanwhile does not look interrupted.
        request, report, error = record.request, record.report(), record.read("error")
        runs, depth, fraction, found = record.progress()
        state: State = "cancelled" if record.cancelled.exists() else "error" if error else "interrupted"
        state, verdict = "running" if running else state, None
        if report is not None:
            state, verdict, runs, found = "finished", report.verdict, report.runs, len(report.findings)
        return Status(
            id=self.id,
            target=request.target,
            started=datetime.fromisoformat(record.read("started")),
            state=state,
            runs=runs,
            depth=min(depth, request.max_faults),
            max_faults=request.max_faults,
            fraction=fraction,
            found=found,
            verdict=verdict,
            error=error if state == "error" else None,
            pid=record.read("pid") if state == "running" else None,
        )

    def wait(self, timeout: float | None = None) -> Status:
        """Its status, once it has stopped for any reason or `timeout` seconds have passed."""
        began = time.perf_counter()
        while self._record.is_locked() and (timeout is None or time.perf_counter() - began < timeout):
            time.sleep(POLL)
        return self.status()

    def result(self, *, timeout: float | None = None, raises: bool = True) -> Report:
        """Wait for the report. As with `explore`, one that did not pass is raised unless `raises=False`."""
        __tracebackhide__ = True
        status = self.wait(timeout)
        if status.state == "running":
            if timeout is None:
                return self.result(raises=raises)  # It was resumed in the same moment.
            raise TimeoutError(f"Search {self.id} is still running after {timeout} seconds.")
        if status.error:
            raise SetupError(status.error)
        if (report := self._record.report()) is None:
            raise SetupError(
                f"Search {self.id} was {status.state} after {status.runs:,} runs. "
                f"Carry on with: sagaharness runs resume {self.id}"
            )
        if raises:
            report.raise_unless_passed()
        return report

    def resume(self, *, workers: int | None = None, scheduler: str | None = None) -> None:
        """Carry on, where it ran before unless told otherwise. A running or finished search is left as it is."""
        if workers is None and scheduler is None and (before := self._record.read("placement")):
            workers, scheduler = before["workers"], before["scheduler"]
        workers = 1 if workers is None else workers
        check_options(workers, scheduler is not None)
        if self.status().state not in ("running", "finished"):
            self._launch(workers, scheduler)

    def cancel(self) -> None:
        """Stop it, and wait until it has. Its finished work is kept, so it can be resumed."""
        while self.status().state in ("running", "interrupted"):
            self._record.cancelled.touch()
            self.wait(POLL)

    def _launch(self, workers: int, scheduler: str | None) -> None:
        record, request = self._record, self._record.request
        if not os.path.isdir(request.folder):
            raise SetupError(f"The search began in {request.folder}, which is gone. Put it back, or start a new one.")
        boot = BOOT.format(request.import_path, str(Path(PACKAGE).parent))
        placement = json.dumps({"workers": workers, "scheduler": scheduler})
        with record.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", boot, record.folder, placement],
                cwd=request.folder,
                env=os.environ | {"PYTHONHASHSEED": request.hash_seed},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        assert process.stdout
        try:
            with process.stdout:
                line = process.stdout.readline()
            problem = json.loads(line) if line else f"The search died as it began. See {record.log}."
            if problem:
                raise SetupError(problem)
        except BaseException:
            process.kill()
            process.wait()
            raise
        threading.Thread(target=process.wait, daemon=True).start()  # Or it would linger as a zombie.


def _runs_folder(home: Home) -> Path:
    return Path(home or os.environ.get("SAGAHARNESS_HOME") or ".sagaharness").absolute() / "runs"


def _ids(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.glob("*") if ID.fullmatch(entry.name) and entry.is_dir())
