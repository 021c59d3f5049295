"""The compensation graph, as users see it."""

from functools import cached_property
from os import PathLike
from typing import Any, Self

from sagaharness.formats.python_names import Names, refuse_stand_ins
from sagaharness.judge.graph_lint import lint_graph
from sagaharness.model.finding import Result
from sagaharness.model.graph import Graph
from sagaharness.reports.mermaid import render_mermaid
from sagaharness.reports.report import Report


class CompensationGraph(Graph):
    """The steps of a saga, each with its undo, and the way in which it hands a case to a person."""

    @classmethod
    def load(cls, path: str | PathLike[str], *, names: Names | None = None) -> Self:
        """Read a graph from YAML. `names` holds the classes and functions that it names: a file imports nothing."""
        from sagaharness.formats.graph_file import load_graph

        return load_graph(cls, path, names)

    def check(
        self,
        machine: object = None,
        *,
        raises: bool = True,
        escalation_states: Any = None,
        trusted_conditions: Any = None,
    ) -> Report:
        """Check the graph and, if given, every path of a `transitions` machine or its model. Nothing is run.

        `escalation_states` are the machine's states in which a person has the case. `trusted_conditions` are those
        of its conditions that remember what became of a step. The report asks for each where it matters.
        """
        from sagaharness.machines.check import check_machine

        __tracebackhide__ = True
        walked = Result() if machine is None else check_machine(self, machine, escalation_states, trusted_conditions)
        report = Report(findings=lint_graph(self) + walked.findings, notes=walked.notes, graph=self)
        report.questions += walked.questions
        if machine is not None:
            report.bounds = ["the machine's chart alone: no callback is run, and no reply is lost unless it says so"]
        # What was found stands, whatever else could not be checked.
        (report.notes if report.findings else report.doubts).extend(walked.doubts)
        if raises:
            report.raise_unless_passed()
        return report

    def require_names(self) -> None:
        """Raise a `SetupError` if the graph's file names a class or function that `load` was not given."""
        refuse_stand_ins(self._classes)

    @cached_property
    def _classes(self) -> list[type]:
        values = [self.escalation, *(value for step in self.steps for value in vars(step).values())]
        return [value for value in values if isinstance(value, type)]

    def to_yaml(self) -> str:
        """The text of a file that `load` reads back as this graph."""
        from sagaharness.formats.graph_file import dump_graph

        return dump_graph(self)

    def to_mermaid(self) -> str:
        """A Mermaid flowchart of the steps and their undos."""
        return render_mermaid(self)
