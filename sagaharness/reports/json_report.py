"""A report as JSON, and its plans back again. The same search gives the same bytes."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from sagaharness.formats import json_file
from sagaharness.formats.plans import plan_from_json, plan_to_json
from sagaharness.formats.record_types import check_types
from sagaharness.model.cause import Cause
from sagaharness.model.errors import SetupError
from sagaharness.model.fault import Plan
from sagaharness.model.finding import Entry, Finding, Question, Result, StateChange
from sagaharness.model.graph import Graph
from sagaharness.model.messages import name_of
from sagaharness.model.step import Step
from sagaharness.reports.masking import mask_text
from sagaharness.reports.text import reproduction

VERSION = 1
REMEDY = "Give what --json or report.to_json() wrote."


class ShownEvent(str):
    """An event of a stored report. Only its text is kept."""

    def __repr__(self) -> str:
        return str(self)


def render_json(report: Result, graph: Graph | None) -> str:
    data = {
        "version": VERSION,
        "verdict": report.verdict,
        "runs": report.runs,
        "doubts": [mask_text(doubt) for doubt in report.doubts],
        "questions": [question_to_data(question) for question in report.questions],
        "notes": [mask_text(note) for note in report.notes],
        "findings": [_finding_to_data(finding) for finding in report.findings],
        "saga": mask_text(report.saga),
        "preface": mask_text(report.preface),
        "is_cut_short": report.is_cut_short,
        "bounds": report.bounds,
        "accepted": [_finding_to_data(finding) for finding in report.accepted],
        "no_longer_found": [cause._asdict() for cause in report.no_longer_found],
        "graph": _graph_to_data(graph) if graph else None,
        "coverage": {mask_text(call): cells for call, cells in report.coverage.items()},
    }
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def read_fields(text: str) -> dict[str, Any]:
    """The arguments of the `Report` that this is the JSON of."""
    data = _parsed(text, "<report>")
    try:
        later = [name for name in ("saga", "preface", "is_cut_short", "bounds") if name in data]
        fields: dict[str, Any] = {name: data[name] for name in ("runs", "coverage", "doubts", "notes", *later)} | {
            "accepted": [_finding_from_data(finding) for finding in data.get("accepted", ())],
            "no_longer_found": [Cause(**cause) for cause in data.get("no_longer_found", ())],
            "findings": [_finding_from_data(finding) for finding in data["findings"]],
            "questions": [question_from_data(question) for question in data.get("questions", ())],
        }
        check_types(Result(**fields), Result, "report")
        return fields | {"graph": data["graph"] and _graph_from_data(data["graph"])}
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        cause = f"The key {error} is missing" if isinstance(error, KeyError) else f"It is damaged: {error}"
        raise SetupError(f"<report>: {cause}. {REMEDY}") from None


def load_plans(path: str | PathLike[str]) -> list[Plan]:
    """The plan of each finding in a JSON report, ready for `harness.inject(*plan)`."""
    data = _parsed(json_file.read(Path(path)), str(path))
    return [plan_from_json(finding.get("plan")) for finding in data["findings"]]


def _parsed(text: str, source: str) -> dict[str, Any]:
    data = json_file.parse(text, source, REMEDY)
    if isinstance(data, dict) and data.keys() & {"verdict", "findings"}:
        json_file.check_version(data.get("version"), VERSION, source)
        if isinstance(findings := data.get("findings"), list) and all(isinstance(each, dict) for each in findings):
            return data
    raise SetupError(f"{source} is not a sagaharness report. {REMEDY}")


def question_to_data(question: Question) -> dict[str, Any]:
    texts = {name: getattr(question, name) for name in ("seen", "why", "fix", "step")}
    masked = {name: text and mask_text(text) for name, text in texts.items()}
    return masked | {"plan": plan_to_json(question.plan), "timeline": _timeline_to_data(question.timeline)}


def question_from_data(data: dict[str, Any]) -> Question:
    plan, timeline = plan_from_json(data.get("plan", [])), _timeline_from_data(data.get("timeline", []))
    return Question(data["seen"], data["why"], data["fix"], data["step"], plan, timeline)


def _timeline_to_data(timeline: Sequence[Entry]) -> list[dict[str, Any]]:
    return [asdict(entry) | {"undoes": list(entry.undoes)} for entry in timeline]


def _timeline_from_data(data: list[Any]) -> tuple[Entry, ...]:
    if any(position not in range(len(data)) for entry in data for position in entry["undoes"]):
        raise TypeError("`undoes` names a line that the timeline does not have")
    return tuple(Entry(**entry | {"undoes": tuple(entry["undoes"])}) for entry in data)


def _finding_to_data(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "step": finding.step,
        "cause": finding.cause,
        "trigger": finding.trigger,
        "at": finding.at,
        "change": finding.change,
        "clues": list(finding.clues),
        "output": list(finding.output),
        "message": finding.message,
        "advice": finding.advice,
        "events": list(finding.shown_events),
        "drawn": finding.drawn,
        "plan": plan_to_json(finding.plan),
        "reproduce": reproduction(finding) if finding.timeline else None,
        "timeline": _timeline_to_data(finding.timeline),
        "states": [asdict(state) for state in finding.states],
        "path": list(finding.path),
    }


def _finding_from_data(data: dict[str, Any]) -> Finding:
    return Finding(
        **{name: data[name] for name in ("kind", "step", "cause", "message", "advice", "drawn")},
        **{name: data[name] for name in ("trigger", "at", "change") if name in data},
        clues=tuple(data.get("clues", ())),
        output=tuple(data.get("output", ())),
        events=tuple(map(ShownEvent, data["events"])),
        shown_events=tuple(data["events"]),
        plan=plan_from_json(data["plan"]),
        timeline=_timeline_from_data(data["timeline"]),
        states=tuple(StateChange(**state) for state in data["states"]),
        path=tuple(data["path"]),
    )


def _graph_to_data(graph: Graph) -> dict[str, Any]:
    """Its shape alone: what a step fails with or returns is code."""
    steps = [
        {
            "action": step.action,
            "undo": step.undo,
            "kind": step.kind,
            "optional": step.optional,
            "needs": list(graph.needs[step.action]),
        }
        for step in graph.steps
    ]
    return {"steps": steps, "escalation": graph.escalation and name_of(graph.escalation)}


def _graph_from_data(data: dict[str, Any]) -> Graph:
    return Graph(*(Step(**step) for step in data["steps"]), escalation=data["escalation"])
