"""Read off a saga's code where it begins, what it is given, and whom it talks to."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from enum import Enum
from typing import Any

from sagaharness.inference.code import nodes_in, values_named_by
from sagaharness.introspection.signatures import is_async
from sagaharness.kernel.source import is_users
from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.messages import snake_case
from sagaharness.scaffold.fakes import Collaborator, Scope
from sagaharness.scaffold.samples import Samples, hints_of, is_record, required_by
from sagaharness.scaffold.views import flask_view

ENTRIES = ("handle", "run", "execute", "start")
METHODS_OF_DATA = {name for kind in (dict, list, str) for name in dir(kind)} | {"model_dump", "dict"}
NO_SERVICES = {*sys.stdlib_module_names, "transitions"}
URL = re.compile(r"(?:_service)?(?:_base)?_?url$")


class Wiring:
    """The parts of a call to `SagaHarness`, as Python."""

    def __init__(self, saga: Any, start: str | None, samples: Samples) -> None:
        self.saga, self.samples, self.is_class = saga, samples, inspect.isclass(saga)
        self.name = samples.source.of_class(saga)
        methods = _methods_of(saga) if self.is_class else {}
        self.start = _entry(saga, methods, start) if self.is_class else saga.__name__
        self.entry = getattr(saga, self.start) if self.is_class else saga
        functions = methods.values() if self.is_class else _helped_by(saga)
        self.scopes = [scope for function in functions if (scope := _scope_of(function))]
        self.collaborators: dict[str, Collaborator] = {}
        self.urls: dict[str, str] = {}
        self.event: dict[str, str] = {}
        """A sample for each argument of the entry that is data."""
        self.built_with = dict(self._constructor()) if self.is_class else {}
        self.called_with = dict(self._arguments())
        self.replaced = dict(self._made_inside()) if self.is_class else {}
        """The attributes that the saga's constructor fills with a client of its own, and the participant for each."""
        self._globals()
        self.view = None if self.is_class else flask_view(saga, self.scopes, samples)

    def _constructor(self) -> Iterator[tuple[str, str]]:
        hints = hints_of(self.saga) | hints_of(self.saga.__init__)
        for name in required_by(self.saga):
            if URL.search(name):
                participant = URL.sub("", name) or "service"
                self.urls[participant] = f"http://{participant.replace('_', '-')}.test"
                yield name, repr(self.urls[participant])
            else:
                kept = {ast.unparse(target) for target, value in self._assignments() if ast.unparse(value) == name}
                yield (
                    name,
                    name
                    if self._takes(name, {name, f"self.{name}", *kept}, hints.get(name))
                    else (self.samples.of(f"self.{name}", hints.get(name), ast.Module(list(self.scopes), []), name)),
                )

    def _arguments(self) -> Iterator[tuple[str, str]]:
        hints, scope = hints_of(self.entry), _scope_of(self.entry)
        is_method = self.is_class and inspect.isfunction(inspect.getattr_static(self.saga, self.start))
        for position, name in enumerate(required_by(self.entry)[is_method:]):
            used = {node.attr for node, _ in Collaborator(name, {name}).uses(self.scopes) if self._is_called(node)}
            is_service = used - METHODS_OF_DATA or name == "bus" or (position and not used and not self.is_class)
            if is_service and self._takes(name, {name}, hints.get(name), unless_unused=name != "bus"):
                yield name, name
            else:
                self.event[name] = self.samples.of(name, hints.get(name), scope, name)

    def _is_called(self, attribute: ast.Attribute) -> bool:
        """Itself, or something in it."""
        calls = (node.func for scope in self.scopes for node in ast.walk(scope) if isinstance(node, ast.Call))
        return any(
            attribute is each
            or (getattr(each, "value", None) is attribute and getattr(each, "attr", "") not in METHODS_OF_DATA)
            for each in calls
        )

    def _takes(self, name: str, spellings: set[str], annotation: Any, *, unless_unused: bool = False) -> bool:
        """Note the parameter as a participant, unless it is data."""
        if self.samples.knows(annotation):
            return False
        collaborator = Collaborator(name, spellings, annotation if _is_a_service(annotation) else None)
        if unless_unused and not any(collaborator.uses(self.scopes)):
            return False
        if name != "bus":
            self.collaborators.setdefault(name, collaborator).spellings |= spellings
        return True

    def _assignments(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        for node in nodes_in([self.saga.__init__]):
            if isinstance(node, ast.AnnAssign) and node.value:
                yield node.target, node.value
            elif isinstance(node, ast.Assign):
                target, value = node.targets[0], node.value
                is_pairs = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
                yield from zip(target.elts, value.elts, strict=False) if is_pairs else [(target, value)]  # type: ignore[attr-defined]

    def _made_inside(self) -> Iterator[tuple[str, str]]:
        known = getattr(self.saga.__init__, "__globals__", {})
        for target, value in self._assignments():
            made = value.values[-1] if isinstance(value, ast.BoolOp) else value
            kind = known.get(ast.unparse(made.func)) if isinstance(made, ast.Call) else None
            if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self" and _is_a_service(kind):
                collaborator = Collaborator(target.attr.strip("_"), {ast.unparse(target)}, kind)
                is_free = collaborator.name.isidentifier() and collaborator.name not in self.collaborators
                if is_free and not target.attr.startswith("__") and any(collaborator.uses(self.scopes)):
                    self.collaborators[collaborator.name] = collaborator
                    yield target.attr, collaborator.name

    def _globals(self) -> None:
        """Clients that the saga's module holds: objects, and classes that are used without being made."""
        module = inspect.getmodule(self.saga)
        for name, value in vars(module).items():
            kind = value if inspect.isclass(value) else type(value)
            collaborator = Collaborator(snake_case(name).strip("_"), {name}, kind, f"{self.saga.__module__}.{name}")
            if value is self.saga or not _is_a_service(kind) or not is_users(kind):
                continue
            used = [getattr(kind, node.attr, None) for node, _ in collaborator.uses(self.scopes)]
            if used and all(map(callable, used)) and collaborator.name.isidentifier():
                self.collaborators.setdefault(collaborator.name, collaborator)

    def definitions(self) -> tuple[list[str], list[str]]:
        """The functions that the harness needs, if any; and the arguments that name the saga."""
        if self.view:
            return [self._in_a_request(self.view.app)], ["start=start_saga"]
        hook = "handle" if self.is_class and self.start == "handle" else "start"
        is_plain = all(name == value for name, value in self.built_with.items()) and not self.replaced
        if self.is_class and is_plain and len(self.event) <= 1 and not self.called_with:
            return [], [self.name, f"{hook}={self.start!r}"]
        if not self.is_class and len(self.event) <= 1:
            return [], [f"start={self.name}"]
        given = [name for name, value in self.built_with.items() if name == value]
        taken = list(dict.fromkeys([*given, *self.replaced.values(), *self.called_with]))
        body = []
        if self.is_class:
            arguments = ", ".join(f"{name}={value}" for name, value in self.built_with.items())
            body = [f"saga = {self.name}({arguments})", *(f"saga.{a} = {b}" for a, b in self.replaced.items())]
        if self.is_class and len(self.event) <= 1 and not self.called_with:
            return [_function(f"def build_saga({', '.join(taken)})", [*body, "return saga"])], [
                "build_saga",
                f"{hook}={self.start!r}",
            ]
        event = ["**event"] if len(self.event) > 1 else [f"{name}=event" for name in self.event]
        passed = ", ".join([*(f"{name}={name}" for name in self.called_with), *event])
        waits, entry = is_async(self.entry), f"saga.{self.start}" if self.is_class else self.name
        header = f"{'async ' * waits}def start_saga({', '.join(['event'] * bool(event) + taken)})"
        return [_function(header, [*body, f"return {'await ' * waits}{entry}({passed})"])], ["start=start_saga"]

    def _in_a_request(self, app: str) -> str:
        """The event is the request's body. The view's own arguments, which come from the path, are written out."""
        passed = ", ".join(f"{name}={value}" for name, value in (self.called_with | self.event).items())
        waits = is_async(self.entry)
        header = f"{'async ' * waits}def start_saga({', '.join(['event', *self.called_with])})"
        call = f"    return {'await ' * waits}{self.name}({passed})"
        return _function(header, [f"with {app}.test_request_context(method='POST', json=event):", call])

    @property
    def events(self) -> str:
        if self.view:
            return f"[{self.view.body}]"
        if len(self.event) > 1:
            return "[{" + ", ".join(f"{name!r}: {value}" for name, value in self.event.items()) + "}]"
        return f"[{''.join(self.event.values())}]"


def _function(header: str, body: list[str]) -> str:
    return "\n    ".join([f"{header}:", *body])


def _is_a_service(kind: Any) -> bool:
    is_class = isinstance(kind, type) and kind.__module__.partition(".")[0] not in NO_SERVICES
    return is_class and not is_record(kind) and not issubclass(kind, BaseException | Enum)


def _scope_of(function: Any) -> Scope | None:
    return next((node for node in nodes_in([function]) if isinstance(node, Scope)), None)


def _methods_of(saga: type) -> dict[str, Any]:
    names = (name for base in saga.__mro__[:-1] for name in vars(base))
    return {name: getattr(saga, name) for name in names if inspect.isroutine(getattr(saga, name, None))}


def _helped_by(function: Any) -> list[Any]:
    """The function, and those of its module that it leads to."""
    found = [inspect.unwrap(function)]
    for each in found:
        named = (value for value in values_named_by(each) if inspect.isfunction(value))
        found += dict.fromkeys(value for value in named if value.__module__ == each.__module__ and value not in found)
    return found


def _entry(saga: type, methods: dict[str, Any], start: str | None) -> str:
    public = [name for name in methods if not name.startswith("_")]
    if start is not None:
        if start not in methods or not start.isidentifier():
            raise SetupError(f"{saga.__name__} has no method {start!r}. {suggestion(start, public)}")
        return start
    called = {
        node.attr
        for node in nodes_in(methods.values())
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }
    outermost = [name for name in public if name not in called]
    for found in [name for name in ENTRIES if name in outermost][:1], outermost:
        if len(found) == 1:
            return found[0]
    choices = ", ".join(outermost or public) or "none"
    raise SetupError(f"Say where {saga.__name__} begins, with --start METHOD. Its public methods: {choices}.")
