"""What cloudpickle does not do by itself.

A harness's functions must share their module's globals, so that `patch=` reaches them. And a drawn event must come back
as an instance of the coordinator's own class, which cloudpickle would overwrite with the worker's copy.
"""

import io
import pickle
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

from sagaharness.assembly.recipe import Recipe
from sagaharness.intercept.environment import environment
from sagaharness.intercept.registry import apply
from sagaharness.model.errors import SetupError
from sagaharness.reports.masking import mask_text
from sagaharness.search.runner import Runner

FUNCTION_STATE = ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "annotations", "dict")
REMEDY = "Define the events' classes, and any function that they hold, at the top of a module."

_originals: dict[type, int] = {}
"""For each class that reached this worker as a copy, its `id` in the coordinator. A fork keeps the same `id`."""


def pickled_job(job: Any, recipe: Recipe) -> bytes:
    """Code in a script or a notebook travels by value, with one copy of the globals that it uses."""
    main = sys.modules["__main__"]
    paths = [each.patch.split(".") for each in recipe.cast.values() if each.patch]
    names = {path[1] for path in paths if path[0] == "__main__"}
    with environment.lock:
        # A real client often holds a lock or a socket, and no run will see it.
        clients = [path[1] for path in paths if path[:-1] == ["__main__"] and not _can_travel(getattr(main, path[1]))]
        undo = apply([(main, name, None) for name in clients])
        try:
            anchor = FunctionType((lambda: None).__code__, vars(main))
            file = io.BytesIO()
            pickler = _JobPickler(file)
            pickler.dump((anchor, {name: getattr(main, name) for name in names}))
            pickler.dump(job)
            pickler.dump({cls: (id(cls), cls.__qualname__) for cls in pickler.copied_classes})
            return file.getvalue()
        finally:
            apply(undo)


def unpickled_job(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    _become_main(*unpickler.load())
    job = unpickler.load()
    for cls, (identity, name) in unpickler.load().items():
        _originals[cls], cls.__qualname__ = identity, name  # cloudpickle keeps only the short name.
    return job


def pickled_answer(answer: Any) -> bytes:
    file = io.BytesIO()
    try:
        _AnswerPickler(file).dump(answer)
    except Exception as error:
        raise SetupError(f"A worker cannot send back what it found: {mask_text(str(error))}. {REMEDY}") from None
    return file.getvalue()


class _AnswerPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _has_no_import(value):
            return _original, (_originals.get(value, id(value)), value.__name__)
        return NotImplemented


def _original(identity: int, name: str) -> type:
    todo: list[type] = [object]
    while todo:
        cls = todo.pop()
        if id(cls) == identity and cls.__name__ == name:
            return cls
        subclasses: list[type] = type.__subclasses__(cls)
        todo += (subclass for subclass in subclasses if subclass.__base__ is cls)
    raise SetupError(f"A worker found an event of the class {name}, which exists only there. {REMEDY}")


def _has_no_import(value: Any) -> bool:
    return isinstance(value, type) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__)


def _can_travel(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _become_main(anchor: FunctionType, patched: dict[str, Any]) -> None:
    """Functions that shared their globals when they were pickled share them still, and `anchor` is one of them."""
    anchor.__globals__.update(patched)
    sys.modules["__main__"] = main = _Module()  # type: ignore[assignment]
    main.__dict__ = anchor.__globals__


class _Module:
    """Unlike a real module, it can be given its namespace."""


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.copied_classes: list[type] = []
        self._cells: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        # These two hold what their runs have worked out, which the worker works out again.
        if type(value) is Recipe:
            return partial(Recipe, **value.arguments), ()
        if type(value) is Runner:
            return Runner, (value.recipe, value.events)
        if _has_no_import(value):
            self.copied_classes.append(value)
        if type(value) is CellType and id(value) in self._cells:
            with suppress(ValueError):  # It is empty.
                return CellType, (), (None, {"cell_contents": value.cell_contents})
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and type(value) is FunctionType and (module := _home_of(value)):
            # cloudpickle would give a lambda or an inner function a copy of its module's globals, and cells of its own.
            self._cells.update(map(id, value.__closure__ or ()))
            state = {f"__{name}__": getattr(value, f"__{name}__") for name in FUNCTION_STATE}
            return _function_in, (module, value.__code__, value.__closure__), (None, state)
        return reduced


def _home_of(function: FunctionType) -> str | None:
    """The importable module whose globals it reads."""
    name: str = function.__globals__.get("__name__", "__main__")
    is_home = getattr(sys.modules.get(name), "__dict__", None) is function.__globals__
    return name if is_home and name != "__main__" and "__file__" in function.__globals__ else None


def _function_in(module: str, code: CodeType, cells: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(import_module(module)), closure=cells)
