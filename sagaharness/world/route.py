"""How calls of one name are carried out, and what their failures look like."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

from sagaharness.model.arguments import find_key
from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call, Endpoint
from sagaharness.model.copies import copied
from sagaharness.model.errors import InjectedError, SetupError
from sagaharness.model.fault_kinds import UNAVAILABLE, FaultKind
from sagaharness.model.messages import name_of, possible_names
from sagaharness.model.step import Failures, Step, failures_of
from sagaharness.model.values import hashable

SILENCE = object()
"""What `Route.timeout` gives if the caller hears nothing at all, and so waits for as long as it is willing to."""


@dataclass(eq=False, kw_only=True)
class Route(Endpoint):
    """A seam subclasses this where its failures are not plain exceptions or values."""

    key: str | None = None
    returns: Any = None
    instant: bool = False
    """Whether the participant is known to answer without awaiting anything."""
    also_undoes: Sequence[Step] = ()
    """For an action, the steps that the same call takes back."""

    @cached_property
    def as_undo(self) -> Route:
        """The same way to the participant. It answers as the action does, unless the graph says otherwise."""
        twin = copy(self)
        vars(twin).update(undo_options(self.also_undoes), key=None)
        vars(twin).pop("failures", None)
        return twin

    def find_key(self, call: Call) -> Any:
        assert self.key is not None
        return find_key(self.key, call.args)

    @cached_property
    def failures(self) -> Failures:
        option = "undo_fails_with" if self.role == "undo" else "fails_with"
        return failures_of(self.fails_with, self.unavailable_with, option)

    def forms(self, kind: FaultKind, call: Call) -> Sequence[str | None]:
        return (None, *filter(None, self.failures)) if kind == "error" else (None,)

    def declared_failure(self, call: Call) -> tuple[str, Any] | None:
        """The one that the call's fault asks for, if the graph has it."""
        failure = self.failures.get(call.fault.form if call.fault else None)
        return (
            self.failures.get(UNAVAILABLE) if failure is None and (self.is_command or self.never_refused) else failure
        )

    def failure(self, call: Call) -> Any:
        """What the saga sees under an `error`: an exception to raise, or a value to return."""
        if declared := self.declared_failure(call):
            return self.produce(declared[1], call, declared[0])
        return InjectedError(f"{self.name} failed")

    def do_part(self, fake: Any, call: Call) -> Any:
        """The work of a call under `partial`. What it raises or returns is the failure that the saga sees."""
        assert self.step and self.step.partly
        return self.step.partly(fake, call)

    def timeout(self, call: Call) -> Any:
        """What the saga sees of a lost call: an exception to raise, a value to return, or `SILENCE`."""
        if self.step is None or self.step.times_out_with is None:
            return TimeoutError(f"{self.name} timed out")
        error = self.produce(self.step.times_out_with, call, "times_out_with")
        if not isinstance(error, BaseException):
            raise SetupError(f"times_out_with of {self.name!r} gave {error!r}. Make it give an exception.")
        return error

    def accepts(self, call: Call, answer: Any) -> bool:
        """Whether this answer from the participant means that the call did its work."""
        return not (self.failures and self.is_refusal(call, answer))

    def leaves_in_doubt(self, call: Call, answer: Any) -> bool:
        """Whether this answer from the participant does not tell the saga if the call did its work."""
        return False

    def is_stub_reply(self, event: Any) -> bool:
        return self.is_stub and self.returns is not None and possible_names(self.returns) <= possible_names(event)

    def stub_work(self, call: Call) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """What stands in for the `work` that a call to a stub lacks."""
        return self.stub_answer, (call,), {}

    def stub_answer(self, call: Call) -> Any:
        option = "undo_returns" if self.role == "undo" else "returns"
        return None if self.returns is None else copied(self.produce(self.returns, call, option))

    def is_refusal(self, call: Call, answer: Any) -> bool:
        """Whether the participant's own answer is one of this call's declared failures."""
        for option, expected in self.failures.values():  # noqa: SIM110  # `any` takes three times as long.
            if self.is_failure(call, answer, option, expected):
                return True
        return False

    def is_failure(self, call: Call, answer: Any, option: str, expected: Any) -> bool:
        if answer is None and expected is not None and not callable(expected):
            return False
        if isinstance(expected, type):
            return isinstance(answer, expected)
        if callable(expected):
            expected = self.produce(expected, call, option)
        if isinstance(expected, BaseException):
            return isinstance(answer, type(expected))
        if self.is_command and isinstance(expected, str | Enum):
            return name_of(expected) in possible_names(answer)
        if self.is_command and name_of(answer) != name_of(expected):
            return False
        return isinstance(answer, bool) == isinstance(expected, bool) and hashable(answer) == hashable(expected)

    @staticmethod
    def produce(recipe: Any, call: Call, option: str) -> Any:
        """The answer that a step's option describes: a class to fill from the call, a function of it, or a value."""
        if isinstance(recipe, BaseException):
            recipe.__context__ = None
            return recipe.with_traceback(None)
        if not callable(recipe):
            return recipe
        is_class = isinstance(recipe, type)
        try:
            return _filled(recipe, call) if is_class else recipe(call)
        except Exception as error:
            if (
                not is_class
                and option.endswith(("fails_with", "unavailable_with"))
                and not isinstance(error, LookupError | AttributeError | TypeError | NameError)
            ):
                return error
            fix = f"Give a function: {option}=lambda call: {recipe.__name__}(...)" if is_class else "Fix that function"
            raise SetupError(f"{option} of {call.name!r} could not make its answer: {error!r}. {fix}.") from error


def undo_options(steps: Sequence[Step]) -> dict[str, Any]:
    """What the steps that share an undo say about it. The first to give an option decides."""
    given = (
        pair for step in steps[::-1] for pair in (("fails_with", step.undo_fails_with), ("returns", step.undo_returns))
    )
    return {"role": "undo", "step": steps[0]} | {name: value for name, value in given if value is not None}


def _filled(cls: type, call: Call) -> Any:
    parameters = _parameters(cls)
    fields = {name: value for name, value in call.args.items() if name in parameters}
    if issubclass(cls, BaseException):
        missing = [name for name, required in parameters.items() if required and name not in fields]
        if not parameters:
            with suppress(TypeError):
                return cls(f"injected into {call.name}")
        if len(missing) == 1:
            fields[missing[0]] = f"injected into {call.name}"
    return cls(**fields)


@lru_cache(maxsize=1024)
def _parameters(cls: type) -> dict[str, bool]:
    """The named parameters of a class, and whether each is required."""
    try:
        parameters = inspect.signature(cls).parameters.values()
    except ValueError:
        return dict.fromkeys(getattr(cls, "__annotations__", ()), True)
    return {p.name: p.default is p.empty for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
