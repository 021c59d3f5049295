"""Tell whether the saga is still the one that the finished work was done on."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sagaharness.campaigns.spread.parcel import outline
from sagaharness.campaigns.spread.sources import digest_of, package_digest
from sagaharness.kernel.source import owner_of
from sagaharness.model.errors import SetupError
from sagaharness.search.runner import Runner

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
FILES_NAMED = 3


def file_digests(paths: Iterable[str]) -> dict[str, str]:
    files = (Path(path).absolute() for path in paths if owner_of(path) != "system")
    return {str(file): digest_of([file]) for file in files if file.is_file()}


def check_files(recorded: Mapping[str, str]) -> None:
    current = file_digests(recorded)
    changed = [path for path in recorded if current.get(path) != recorded[path]]
    changed.sort(key=lambda path: owner_of(path) != "user")
    if changed:
        more = f" and {len(changed) - FILES_NAMED} more" if len(changed) > FILES_NAMED else ""
        raise _refusal(f"the code has changed in {', '.join(changed[:FILES_NAMED])}{more}")


def behaviour_of(runner: Runner) -> dict[str, str]:
    """What may change while each recorded file stays as it was. Digests hold no secret."""
    runner.run(())  # A library may set itself up on first use, and draw on the run's randomness.
    recipe = runner.recipe
    parts = {
        "the version of sagaharness": package_digest(),
        "the graph": recipe.graph,
        "the list of events": runner.events,
        "the harness's seed or now": (recipe.seed, recipe.origin),
        "the run with no fault": outline(runner),
    }
    return {name: hashlib.sha256(ADDRESS.sub("", ascii(part)).encode()).hexdigest() for name, part in parts.items()}


def check_behaviour(recorded: Mapping[str, str], current: Mapping[str, str]) -> None:
    for name, digest in current.items():
        if recorded.get(name) != digest:
            raise _refusal(f"{name} has changed")


def _refusal(reason: str) -> SetupError:
    return SetupError(
        f"The search cannot be resumed: {reason} since it began, so its finished work may not hold. "
        "Put back what it began with, or start a new search."
    )
