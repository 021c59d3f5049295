"""Which of the loaded code is the user's own, and how another process can import it without the files."""

import hashlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from inspect import getattr_static
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from sagaharness.kernel.source import PACKAGE, owner_of


def loaded_files() -> dict[str, str]:
    """The file of each module, by its name in `sys.modules`. This does not wake a lazy module."""
    files = ((name, getattr_static(module, "__file__", None)) for name, module in sys.modules.copy().items())
    return {name: file for name, file in files if isinstance(file, str)}


def project_path() -> list[str]:
    """The folders on the import path that a new process might not have."""
    return [folder for folder in map(os.path.abspath, sys.path) if owner_of(folder + os.sep) == "user"]


@cache
def package_digest() -> str:
    """Equal only for the same code of sagaharness."""
    tree = os.walk(PACKAGE, followlinks=True)  # In a checkout, `strategies` is a link.
    return digest_of(sorted(Path(folder, name) for folder, _, names in tree for name in names if name.endswith(".py")))


def digest_of(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@dataclass
class SourceFinder(MetaPathFinder):
    """Imports from sources that were sent, ahead of any older copy on this machine."""

    specs: dict[str, ModuleSpec]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return self.specs.get(name)


def project_sources() -> SourceFinder:
    """Each loaded module that is not installed, with the packages above it."""
    specs = {}
    for name, file in loaded_files().items():
        foreign = name.partition(".")[0] in ("sagaharness", "__main__", "__mp_main__")
        if foreign or owner_of(file) != "user" or not (file.endswith(".py") and Path(file).is_file()):
            continue
        own_name = getattr_static(sys.modules[name], "__name__", name)
        is_alias = own_name != name and sys.modules.get(own_name) is sys.modules[name]
        specs[name] = ModuleSpec(name, _AliasLoader(own_name)) if is_alias else _spec(name, file)
    for name in list(specs):
        while (name := name.rpartition(".")[0]) and not getattr(sys.modules.get(name), "__file__", None):
            specs[name] = _spec(name, None)
    return SourceFinder(specs)


def _spec(name: str, file: str | None) -> ModuleSpec:
    """With no file, that of a namespace package."""
    spec = ModuleSpec(name, _SentLoader(name, file) if file else None, origin=file, is_package=not file)
    spec.has_location = bool(file)
    if (folders := getattr_static(sys.modules.get(name), "__path__", None)) is not None:
        spec.submodule_search_locations = list(folders)
    return spec


class _SentLoader(SourceFileLoader):
    def __init__(self, name: str, file: str) -> None:
        super().__init__(name, file)
        self.text = Path(file).read_bytes()

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> NoReturn:
        raise OSError  # So that no cached bytecode is read or written.


@dataclass
class _AliasLoader(Loader):
    original: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.original)
