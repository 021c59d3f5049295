"""Change a built-in function or class itself, so that every reference to it follows.

Replacing `time.sleep` on its module misses `from time import sleep` and `def __init__(self, clock=time.monotonic)`.
time-machine solves this for the wall clock by changing the C function behind the built-in; this does the same.
"""

import ctypes
import gc
from collections.abc import Callable
from threading import get_ident
from typing import Any

from sagaharness.model.errors import SetupError

METH_NOARGS, METH_O = 0x4, 0x8
CALL_SELF = {METH_NOARGS: ctypes.pythonapi.PyObject_CallObject, METH_O: ctypes.pythonapi.PyObject_CallOneArg}
"""For each calling convention, a C function of that shape that calls the built-in's `self`."""

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
keep_forever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
_forget_lookups = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_void_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_void_p))


class _Binding(ctypes.Structure):
    """The first two fields of a built-in function object."""

    _fields_ = (("definition", ctypes.c_void_p), ("self", ctypes.c_void_p))


def _binding(builtin: Callable[..., Any]) -> _Binding:
    if type(builtin) is not type(len):
        raise SetupError(
            f"sagaharness was first imported while {builtin!r} stood in for a built-in function. "
            "Import SagaHarness at the top of the test module, before anything is patched."
        )
    return _Binding.from_address(id(builtin) + object.__basicsize__)


def twin(builtin: Any) -> Any:
    """A second object for the same built-in, which no redirection touches."""
    return _new_builtin(_binding(builtin).definition, builtin.__self__, None)


def members_of(owner: Any) -> dict[str, Any]:
    """The very dict that holds its attributes, of which a class shows only a view."""
    members: dict[str, Any] = gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)
    return members


class Redirection:
    """While it is on, the built-in function calls `replacement`."""

    def __init__(self, builtin: Any, replacement: Callable[..., Any]) -> None:
        binding = _binding(builtin)
        definition = _MethodDef.from_buffer_copy(_MethodDef.from_address(binding.definition))
        definition.code = ctypes.cast(CALL_SELF[definition.flags], ctypes.c_void_p)
        # The built-in will point at these without owning a reference.
        for target in builtin, definition, replacement:
            keep_forever(target)
        self._memory = memoryview(binding).cast("B")
        self._bindings = bytes(binding), bytes(_Binding(ctypes.addressof(definition), id(replacement)))

    def turn(self, on: bool) -> None:
        self._memory[:] = self._bindings[on]


class Override:
    """While it is on, a built-in class has these methods, and so has every instance, whenever it was made."""

    def __init__(self, builtin: type, methods: dict[str, Any]) -> None:
        self._builtin = ctypes.py_object(builtin)
        self._members = members_of(builtin)
        self._methods = {name: self._members[name] for name in methods}, methods

    def turn(self, on: bool) -> None:
        self._members.update(self._methods[on])
        _forget_lookups(self._builtin)


real_ident: Callable[[], int] = twin(get_ident)
"""The operating system's thread, whichever simulated one is running."""
