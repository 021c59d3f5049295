"""The grid of calls against faults, as HTML."""

from collections.abc import Iterator
from itertools import cycle
from string import ascii_lowercase
from xml.etree.ElementTree import Element

from sagaharness.model.fault_kinds import KINDS
from sagaharness.model.finding import SAMPLED, TRIED, WAITS, Result
from sagaharness.reports.coverage import is_gap
from sagaharness.reports.elements import tag
from sagaharness.reports.masking import mask_text


def coverage_table(report: Result) -> Iterator[Element]:
    """Each reason for not trying a cell is a lettered note. Those that a deeper search could mend come first."""
    given = (reason for row in report.coverage.values() for reason in row.values())
    reasons = dict.fromkeys(reason for reason in given if reason not in (TRIED, SAMPLED))
    letters = dict(zip(sorted(reasons, key=lambda each: not is_gap(each)), cycle(ascii_lowercase)))
    faults = (fault for finding in report.findings for fault in finding.plan)
    failing = {(mask_text(fault.target), WAITS if fault.wait else fault.kind) for fault in faults}
    columns: dict[str, str] = {kind: kind.replace("_", " ") for kind in KINDS}
    if any(WAITS in row for row in report.coverage.values()):
        columns[WAITS] = "cancel in a wait after"

    def mark(reason: str, fails: bool = False) -> Element:
        if reason not in (TRIED, SAMPLED):
            return tag("span.mark.gap" if is_gap(reason) else "span.mark.moot", letters[reason], title=reason)
        if fails:
            return tag("span.mark.found", "✕", title="part of a failing plan")
        return tag("span.mark.tried", "✓", title=TRIED)

    rows = []
    for call, row in report.coverage.items():
        name = mask_text(call)
        cells = (tag("td", mark(row[kind], (name, kind) in failing) if kind in row else None) for kind in columns)
        sampled = " and ".join(what for what, reason in row.items() if reason == SAMPLED)
        rows.append(tag("tr", tag("th", f"{name} ({sampled} sampled)" if sampled else name, scope="row"), *cells))
    heads = (tag("th", head, scope="col") for head in columns.values())
    yield tag("div.scroll", tag("table", tag("thead", tag("tr", tag("td"), *heads)), tag("tbody", *rows)))
    yield tag(
        "ul.key",
        tag("li", mark(TRIED), "tried"),
        tag("li", mark(TRIED, True), "part of a failing plan") if failing else None,
        *(tag("li", mark(reason), reason) for reason in letters),
    )
