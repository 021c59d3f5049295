"""The direction of imports, and what the root exports."""

import ast
import re
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import sagaharness
from sagaharness import extend

PACKAGE = Path(sagaharness.__file__).parent
TOP_DOWN = [
    *("__main__", "cli", "pytest_plugin"),
    *("outcomes", "personas", "stories", "scaffold", "targets"),
    *("aws", "brokers", "celery", "dbos", "django", "grpc", "postgres", "redis", "temporal"),
    "harness",
    "campaigns",
    *("inference", "stepping", "search", "strategies"),
    "graph",
    *("reports", "judge"),
    "assembly",
    *("programs", "seams"),
    "extend",
    "hosts",
    "world",
    "introspection",
    "intercept",
    "kernel",
    "machines",
    *("formats", "model"),
]


def module_name(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


# `strategies` is a link, which `rglob` does not follow.
FILES = {module_name(file): file for folder in (PACKAGE, PACKAGE / "strategies") for file in folder.rglob("*.py")}


def imports_of(file):
    """Each module that it imports anywhere: at the top, in a function, or under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imports_of(file)) for module, file in FILES.items() if module != "sagaharness"}


def place_of(module):
    return module.removeprefix("sagaharness.").partition(".")[0]


def modules_in(place):
    return [module for module in IMPORTS if place_of(module) == place]


PLACES = sorted(set(map(place_of, IMPORTS)))


def test_every_module_has_its_place():
    assert set(PLACES) <= set(TOP_DOWN)


@pytest.mark.parametrize("place", PLACES)
def test_imports_go_down(place):
    allowed = TOP_DOWN[TOP_DOWN.index(place) :]
    ours = [(module, name) for module in modules_in(place) for name in IMPORTS[module] & FILES.keys()]
    assert [(module, name) for module, name in ours if place_of(name) not in allowed] == []


@pytest.mark.parametrize("place", PLACES)
def test_no_import_runs_in_a_circle(place):
    """Imports go down, so a circle could only lie inside one place."""
    try:
        TopologicalSorter({module: IMPORTS[module] for module in modules_in(place)}).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_only_the_core_knows_of_greenlets():
    places = {place_of(module) for module, names in IMPORTS.items() if "greenlet" in names}
    assert places <= {"kernel", "intercept"}


def test_only_the_public_modules_of_hypothesis_are_imported():
    used = {name for names in IMPORTS.values() for name in names if name.startswith("hypothesis.")}
    assert used <= {"hypothesis.errors", "hypothesis.stateful", "hypothesis.strategies"}


@pytest.mark.parametrize(
    "seam",
    [
        "sagaharness.seams.web",
        "sagaharness.seams.storage",
        "sagaharness.seams.redis",
        "sagaharness.seams.grpc",
        "sagaharness.postgres",
        "sagaharness.temporal",
        "sagaharness.celery",
        "sagaharness.dbos",
        "sagaharness.programs",
    ],
)
def test_our_own_seams_use_only_the_extension_points(seam):
    modules = [module for module in IMPORTS if module.startswith(seam)]
    used = {name for module in modules for name in IMPORTS[module] & FILES.keys() if not name.startswith(seam)}
    assert used == {"sagaharness.extend"}
    nodes = (node for module in modules for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert not attributes & {"exchange", "injector", "cluster", "services", "livelock", "recipe"}


def test_the_roots_exports():
    assert sagaharness.__all__ == [
        "Call",
        "CompensationError",
        "CompensationGraph",
        "Fault",
        "Finding",
        "InjectedError",
        "Participant",
        "Question",
        "Report",
        "Run",
        "SagaHarness",
        "SetupError",
        "Step",
        "UnexpectedPublishError",
        "together",
    ]
    assert [getattr(sagaharness, name).__name__ for name in sagaharness.__all__] == sagaharness.__all__


def test_each_extension_point_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
    prose = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    described = set(re.findall(r"(?<![\w.])\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    public = {name for name in vars(extend) if name[0].isalpha()}  # pytest adds some that begin with `@`.
    assert public == set(extend.__all__)
    assert public - described == set()


def test_importing_loads_no_heavy_library():
    code = "import sys; from sagaharness import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"hypothesis", "pydantic", "pytest", "time_machine", "transitions", "typer", "yaml"} & set(loaded)
