"""Ask for all that the graph must declare before the paths of a machine can be judged."""

from sagaharness.machines.effects import Effect, Trace
from sagaharness.machines.outcomes import Change, Outcomes
from sagaharness.machines.state_space import Node
from sagaharness.machines.steps import MappedStep
from sagaharness.model.finding import Question


class Questions:
    def __init__(self, outcomes: Outcomes, may_escalate: set[Node]) -> None:
        self.outcomes, self.may_escalate = outcomes, may_escalate
        self.escalations: set[Node] = set()
        self._conditions: dict[str, None] = {}
        self._on_steps: dict[str, Question] = {}

    def ask_about(self, mapped: MappedStep, trace: Trace) -> bool:
        """Ask whatever could clear a path that seems to break a rule, and say whether there was anything."""
        action, path = mapped.step.action, " ".join(trace.path())
        handovers = [at.node for at in trace.history() if at.excused and at.node in self.may_escalate]
        self.escalations.update(handovers[-1:])
        if trace.defied:
            self._conditions |= dict.fromkeys(trace.defied)
            return True
        if trace.effect in (Effect.UNDECLARED, Effect.UNDO_UNDECLARED):
            question = self._on_triggers(mapped, path, of_undo=trace.effect is Effect.UNDO_UNDECLARED)
        elif mapped.step.undo and not mapped.undo.states:
            seen, why = f"{action} must be undone on the path {path}.", "Nothing says in which state it is undone."
            question = Question(seen, why, f"Give Step({action!r}) an undo_machine_state=.", action)
        else:
            return bool(handovers)
        self._on_steps.setdefault(question.fix, question)
        return True

    def ask_about_repeat(self, mapped: MappedStep, trace: Trace) -> None:
        action = mapped.step.action
        seen = f"{action} begins again after it has succeeded, on the path {' '.join(trace.path())}."
        fix = (
            f"If it is for another item, give Step({action!r}) varies=True; if it is harmless, key= or idempotent=True."
        )
        self._on_steps.setdefault(fix, Question(seen, "It may take effect twice.", fix, action))

    def ask_about_guards(self, node: Node, trigger: str, conditions: tuple[str, ...]) -> None:
        seen = f"{node} has no way out on {trigger} unless {' or '.join(conditions)} allows it."
        fix = (
            f"Add a transition with no condition or, if one always does, check with trusted_conditions={[*conditions]}."
        )
        self._on_steps.setdefault(fix, Question(seen, "The saga would wait there for ever.", fix))

    def _on_triggers(self, mapped: MappedStep, path: str, *, of_undo: bool) -> Question:
        step = mapped.step
        call, option = (step.undo, "undo_machine_triggers") if of_undo else (step.action, "machine_triggers")
        triggers = self.outcomes.undeclared(mapped, Change.UNDO_UNDECLARED if of_undo else Change.UNDECLARED)
        line = f"{option}={(getattr(step, option) or {}) | dict.fromkeys(triggers, 'unknown')}"
        return Question(
            f"{step.action} may be left standing on the path {path}.",
            f"Nothing says what became of {call} on {', '.join(triggers)}.",
            f"Give Step({step.action!r}) {line}, with 'succeeded' or 'failed' wherever the trigger tells the saga so.",
            step.action,
        )

    def all(self) -> list[Question]:
        questions = list(self._on_steps.values())
        nodes = (node for node in self.outcomes.regions.space.nodes if node in self.escalations)
        if states := list(dict.fromkeys(name for node in nodes for name in node.leaves)):
            seen = f"After a fault, the saga may reach {', '.join(states)} with its work unfinished."
            fix = f"If so, check with escalation_states={states}; if not, with escalation_states=[]."
            questions.append(Question(seen, "Nothing says whether a person has the case there.", fix))
        if conditions := list(self._conditions):
            seen = f"Whether a step is undone depends on {', '.join(conditions)}."
            fix = f"If so, check with trusted_conditions={conditions}; if not, with trusted_conditions=[]."
            questions.append(Question(seen, "Nothing says whether each remembers what became of the step.", fix))
        return questions
