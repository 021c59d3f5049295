"""The steps of a saga, and which depends on which."""

from functools import cached_property

from sagaharness.model.errors import SetupError, suggestion
from sagaharness.model.messages import name_of
from sagaharness.model.step import Named, Step


class Graph:
    """The data of a `CompensationGraph`."""

    def __init__(self, *steps: Step, escalation: Named | None = None, ordered: bool = True) -> None:
        from sagaharness.model.validation import validate_graph

        if not all(isinstance(step, Step) for step in steps):
            remedy = "Give Step objects, each as its own argument: CompensationGraph(*steps)."
            raise SetupError(f"CompensationGraph: steps cannot be {steps!r}. {remedy}")
        validate_graph({"escalation": escalation, "ordered": ordered})
        self.steps, self.escalation, self.ordered = steps, escalation, ordered
        self.by_action = {step.action: step for step in steps}
        self.by_undo: dict[str, list[Step]] = {}
        for step in steps:
            if step.undo:
                self.by_undo.setdefault(step.undo, []).append(step)
        self.two_way = self.by_action.keys() & self.by_undo.keys()
        """The calls that are both an action and an undo, as a credit is in a transfer."""
        self.required = tuple(step.action for step in steps if step.required)
        self.escalation_error: type[BaseException] | None = None
        self.escalation_call: str | None = None
        if isinstance(escalation, type) and issubclass(escalation, BaseException):
            self.escalation_error = escalation
        elif escalation is not None:
            self.escalation_call = name_of(escalation)
        self._check_names()

    def _check_names(self) -> None:
        if not self.steps:
            raise SetupError('A graph with no steps checks nothing. Add one: Step("payments.charge", undo=...).')
        for step in self.steps:
            if self.by_action[step.action] is not step or sum(other is step for other in self.steps) > 1:
                raise SetupError(f"Two steps have the action {step.action!r}. Keep one: it covers every such call.")
            for needed in step.needs or ():
                if needed not in self.by_action:
                    hint = suggestion(needed, self.by_action)
                    raise SetupError(f"Step({step.action!r}) needs {needed!r}, which is no step's action. {hint}")
        if self.escalation_call in self.by_action or self.escalation_call in self.by_undo:
            raise SetupError(f"{self.escalation_call!r} is both the escalation and a step's call. Give each its own.")

    @cached_property
    def names(self) -> list[str]:
        """Every call that the graph names."""
        return [*self.by_action | self.by_undo, *filter(None, [self.escalation_call])]

    @cached_property
    def names_under(self) -> dict[str, list[str]]:
        """For each path that begins a name, such as `stripe.refunds`, what follows it."""
        under: dict[str, list[str]] = {}
        for name in sorted(self.names):
            for end in (position for position, letter in enumerate(name) if letter == "."):
                under.setdefault(name[:end], []).append(name[end + 1 :])
        return under

    @cached_property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """For each action, the actions that it directly depends on."""
        needs: dict[str, tuple[str, ...]] = {}
        previous: tuple[str, ...] = ()
        for step in self.steps:
            needs[step.action] = previous if step.needs is None else step.needs
            previous = (step.action,) if self.ordered else ()
        return needs

    @cached_property
    def prerequisites(self) -> dict[str, frozenset[str]]:
        """For each action, all that it depends on, directly or not."""
        closed: dict[str, frozenset[str]] = {}
        for action, direct in self.needs.items():
            found: set[str] = set()
            todo = list(direct)
            while todo:
                if (needed := todo.pop()) not in found:
                    found |= closed.get(needed, frozenset()) | {needed}
                    todo += () if needed in closed else self.needs[needed]
            closed[action] = frozenset(found)
        return closed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.steps, self.escalation_call, self.escalation_error, self.ordered

    def __repr__(self) -> str:
        lines = [repr(step) for step in self.steps]
        if self.escalation is not None:
            lines.append(f"escalation={getattr(self.escalation, '__name__', None) or repr(self.escalation)}")
        if not self.ordered:
            lines.append("ordered=False")
        return "CompensationGraph(\n" + "".join(f"    {line},\n" for line in lines) + ")"
