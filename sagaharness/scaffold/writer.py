"""Put the file together, and run it to draft its graph."""

import inspect
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sagaharness.harness import SagaHarness
from sagaharness.inference.graph import InferredGraph, comments
from sagaharness.kernel.source import owner_of
from sagaharness.model.errors import SetupError
from sagaharness.model.participant import Participant
from sagaharness.reports.masking import mask_text
from sagaharness.reports.python_source import PythonSource
from sagaharness.scaffold.fakes import skeleton
from sagaharness.scaffold.samples import Samples
from sagaharness.scaffold.wiring import Wiring

MOST_ADDRESSES = 20
DATABASES = ("sqlalchemy", "sqlmodel", "psycopg", "asyncpg", "aiosqlite")
HEADING = '''"""A first test, written by `sagaharness init`. The event and the fakes' answers are made up.

Give each fake a `state`, so that the harness can tell whether an undo really puts things back.
"""'''
TESTS = """def test_with_no_fault():
    with harness() as saga:
        saga.run()
        saga.assert_consistent()


def test_every_failure():
    harness().explore()"""
TEST_WITH_NO_GRAPH = """def test_it_has_a_graph():
    if graph is None:
        pytest.fail(f"Put this in place of `graph = None`:\\n\\n{harness().infer_graph()}", pytrace=False)"""


@dataclass
class Scaffold:
    text: str
    graph: InferredGraph | None
    problem: str | None = None
    """Why there is no graph."""


def scaffold(saga: Any, start: str | None, file: Path) -> Scaffold:
    """The text of a test file for this class or function, to be kept as `file`."""
    module = getattr(saga, "__module__", "")
    is_named = getattr(sys.modules.get(module), getattr(saga, "__qualname__", ""), None) is saga
    if not (is_named and (inspect.isclass(saga) or inspect.isfunction(saga))):
        raise SetupError(
            "That is no saga that a test could import. Name its class or function: shop.checkout:Checkout."
        )
    writer = _Writer(saga, start, file)
    for _ in range(MOST_ADDRESSES):
        try:
            graph = writer.infer()
            return Scaffold(writer.text(graph), graph)
        except SetupError as error:
            problem = str(error)
            # Nothing was sent. An address that the saga knows by itself becomes a participant too.
            if not (error.unowned_url and writer.add_url(error.unowned_url)):
                break
    problem += "".join(
        f"\n{name} is a database, which no made-up fake can play. Give a real one as store=: see docs/stores.md."
        for name, each in writer.wiring.collaborators.items()
        if each.kind and each.kind.__module__.partition(".")[0] in DATABASES
    )
    return Scaffold(writer.text(None, problem), None, problem)


class _Writer:
    def __init__(self, saga: Any, start: str | None, file: Path) -> None:
        self.file, self.source = file, PythonSource(set())
        self.path_lines = _path_to(saga.__module__, file)
        samples = Samples(self.source)
        self.wiring = Wiring(saga, start, samples)
        self.fakes = {
            name: skeleton(each, self.wiring.scopes, samples) for name, each in self.wiring.collaborators.items()
        }

    def add_url(self, url: str) -> bool:
        """Name it after its host, with the port if need be."""
        urls, address = self.wiring.urls, urlsplit(url)
        if url in urls.values():
            return False
        name = re.sub(r"\W", "_", (address.hostname or "").removeprefix("api.").partition(".")[0])
        is_free = name.isidentifier() and name not in (*urls, *self.fakes, "localhost", "bus", "store")
        urls[name if is_free else re.sub(r"\W", "_", address.netloc)] = url
        return True

    def infer(self) -> InferredGraph:
        namespace: dict[str, Any] = {"__name__": self.file.stem, "__file__": str(self.file)}
        try:
            exec(compile(self._module("graph = None", [], []), str(self.file), "exec"), namespace)
            harness = namespace["harness"]()
            arguments = harness.recipe.arguments
            # HTTP clients are watched only where some participant has a url, and only they know a request's scheme.
            participants = arguments["participants"] | {"_": Participant(url="http://unused.invalid")}
            return SagaHarness(**arguments | {"participants": participants}).infer_graph(*harness.events)
        except SetupError:
            raise
        except Exception as error:  # The user's classes may refuse a made-up value in any way.
            raise SetupError(
                mask_text(f"The made-up event or wiring was refused: {error!r}. Mend it in harness().")
            ) from None

    def text(self, graph: InferredGraph | None, problem: str = "") -> str:
        if graph is not None:
            return self._module(graph.definition(self.source), ["CompensationGraph", "Step"], [TESTS])
        self.source.imports.add("import pytest")
        said = f"QUESTION: No graph could be drafted. {problem}".splitlines()
        lines = [*comments([line for line in said if line.strip(" ^~")]), "graph = None"]
        return self._module("\n".join(lines), [], [TEST_WITH_NO_GRAPH, TESTS])

    def _module(self, graph: str, names: list[str], tests: list[str]) -> str:
        functions, arguments = self.wiring.definitions()
        participants = [f"    {name!r}: {value}," for name, value in self._participants().items()]
        arguments += ["graph=graph", "\n        ".join(["participants={", *participants, "},"])[:-1]]
        arguments.append(f"events={self.wiring.events}")
        harness = "".join(
            ["def harness():\n    return SagaHarness(\n", *(f"        {each},\n" for each in arguments), "    )"]
        )
        ours = f"from sagaharness import {', '.join(sorted(['Participant', 'SagaHarness', *names]))}"
        imports = "\n".join([*self.path_lines, *_merged(self.source.imports), ours])
        blocks = [f"{HEADING}\n\n{imports}", *filter(None, self.fakes.values()), *functions, graph, harness, *tests]
        return "\n\n\n".join(blocks) + "\n"

    def _participants(self) -> dict[str, str]:
        found = {}
        for name, each in self.wiring.collaborators.items():
            options = [each.class_name] * bool(self.fakes[name]) + [f"patch={each.patch!r}"] * bool(each.patch)
            found[name] = f"Participant({', '.join(options)})"
        return found | {name: f"Participant(url={url!r})" for name, url in self.wiring.urls.items()}


def _merged(imports: set[str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for line in sorted(imports):
        start, _, name = line.rpartition(" ")
        names.setdefault(start, []).append(name)
    return [*(f"import {name}" for name in names.pop("import", ())), *(f"{a} {', '.join(b)}" for a, b in names.items())]


def _path_to(module: str, file: Path) -> list[str]:
    """The lines that let `file` import the module wherever pytest is run. It needs none for its own folder."""
    place = Path(getattr(sys.modules[module], "__file__", None) or "").resolve()
    parts = [*module.split("."), *(["__init__"] if place.stem == "__init__" else [])]
    if place.with_suffix("").parts[-len(parts) :] != tuple(parts):
        raise SetupError(f"A test cannot import {place.name} by that name. Rename it, or name it as a module.")
    root, home = place.parents[len(parts) - 1], file.resolve().parent
    if owner_of(str(place)) != "user" or (root == home and not (home / "__init__.py").exists()):
        return []
    way = Path(os.path.relpath(root, home)).as_posix()
    return [
        "import sys",
        "from pathlib import Path",
        "",
        f"sys.path.insert(0, str((Path(__file__).parent / {way!r}).resolve()))",
        "",
    ]
