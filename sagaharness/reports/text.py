"""A report as text."""

from collections.abc import Callable, Iterator, Sequence

from sagaharness.model.fault import Plan
from sagaharness.model.finding import BEATS, Entry, Finding, Question, Result
from sagaharness.reports.brief import cut
from sagaharness.reports.folding import Gap, Line, fold
from sagaharness.reports.masking import mask_text, printable
from sagaharness.reports.wording import circumstance, counted, series

MOST_INDENTS = 3
WIDEST_COLUMNS = (12, 60, 30)
ROOM_FOR_COLUMNS = 94
"""In a terminal of 120. Past that, a file's name is given only where it changes."""
LONGEST_HEADLINE = 240
LONGEST_BOUNDS = 160
"""Past that, each bound gets a line."""
IN_FULL = 3
"""So many groups of findings are printed with their runs."""

Paint = Callable[[str, str], str]
"""Colours a text by its tone: a verdict, "strong", "faint", "injected" or "code"."""


def _plain(text: str, tone: str) -> str:
    return text


def render_report(report: Result, paint: Paint = _plain) -> str:
    parts = [paint(prose(mask_text(report.preface)), "inconclusive")] if report.preface else []
    groups = grouped(report.findings)
    parts += [_render_group(group, paint) for group in groups[:IN_FULL]]
    if rest := groups[IN_FULL:]:
        lines = [f"{counted(sum(map(len, rest)), 'more finding')}:"]
        for first, *others in rest:
            lines += [f"  {_headline(first, paint)}", *_in_short([first, *others], paint, "    ")]
        parts.append("\n".join(lines))
    parts += [render_question(question, paint) for question in report.questions]
    closing = [paint(summary(report), report.verdict)]
    closing += [f"  {prose(mask_text(doubt))}" for doubt in report.doubts]
    notes = [f"  Note: {prose(mask_text(note))}" for note in notes_of(report)]
    if report.bounds and report and len(notes[0]) > LONGEST_BOUNDS:
        notes[:1] = ["  Note: The pass holds for:", *(f"    - {prose(mask_text(each))}" for each in report.bounds)]
    closing += [paint(note, "faint") for note in notes]
    return "\n\n".join([*parts, "\n".join(closing)])


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Those that one change would probably fix, each group at the rank of its first."""
    groups: dict[object, list[Finding]] = {}
    for position, finding in enumerate(findings):
        groups.setdefault(finding.change or position, []).append(finding)
    return list(groups.values())


def notes_of(report: Result) -> list[str]:
    bounds = [f"The pass holds for {'; '.join(report.bounds)}."] if report.bounds and report else []
    return [*bounds, *report.notes, *(f"Accepted, but no longer found: {cause}." for cause in report.no_longer_found)]


def _render_group(group: list[Finding], paint: Paint) -> str:
    first, *others = group
    heading = ["", "The same change would probably fix:"] if others else []
    return "\n".join([render_finding(first, paint), *heading, *_in_short(others, paint, "  ")])


def _in_short(findings: Sequence[Finding], paint: Paint, indent: str) -> Iterator[str]:
    """A line for each, with the plan to inject."""
    for finding in findings:
        rule = finding.cause.replace("_", " ")
        subject = printable(f"{finding.step}: {rule}" if finding.step else cut(finding.message, 50))
        if finding.timeline:
            yield f"{indent}{subject}  {paint(reproduction(finding).replace(chr(10), '; '), 'code')}"


def summary(report: Result) -> str:
    return f"{report.verdict}: {tally(report)}"


def tally(report: Result) -> str:
    findings = (
        counted(len(report.findings), "finding")
        if report.findings
        else "nothing new"
        if report.accepted
        else "nothing found"
    )
    findings += f", {counted(len(report.questions), 'question')}" if report.questions else ""
    findings += f", {len(report.accepted):,} accepted" if report.accepted else ""
    findings += f" in {counted(report.runs, 'run')}" if report.runs else ""
    if plans := [what for what in report.sampled if what != BEATS]:
        findings += f", {series(plans, 'and')} sampled (exhaustive=True tries all)"
    return findings + (", idle beats sampled (max_beats= plays more)" if BEATS in report.sampled else "")


def render_finding(finding: Finding, paint: Paint = _plain) -> str:
    body = [*_timeline(finding.timeline, paint)]
    body += [
        printable(f"      {each.participant}: {each.before} before, {each.after} after") for each in finding.states
    ]
    if finding.path:
        body.append(printable(f"  {' '.join(finding.path)}"))
    output = [paint(f"  | {printable(line)}", "faint") for line in finding.output]
    closing = [prose(text) for text in (*finding.clues, finding.advice) if text]
    if finding.timeline:
        closing.append("Reproduce:  " + paint(reproduction(finding).replace("\n", "\n" + " " * 12), "code"))
    heading = [
        _headline(finding, paint),
        *([printable(f"  {circumstance(finding)}")] if finding.has_trigger else []),
    ]
    blocks = [heading, body, ["The run's output ends:", *output] if output else [], closing]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _headline(finding: Finding, paint: Paint) -> str:
    return f"{paint(finding.kind + ':', 'failed')} {paint(prose(cut(finding.message, LONGEST_HEADLINE)), 'strong')}"


def render_question(question: Question, paint: Paint = _plain) -> str:
    seen, why, fix = (prose(mask_text(text)) for text in (question.seen, question.why, question.fix))
    closing = [why, fix, *([f"Reproduce:  {paint(injection(question.plan), 'code')}"] if question.plan else [])]
    heading = f"{paint('question:', 'inconclusive')} {paint(seen, 'strong')}"
    return "\n\n".join(filter(None, [heading, "\n".join(_timeline(question.timeline, paint)), "\n".join(closing)]))


def reproduction(finding: Finding) -> str:
    """The Python to paste. Events that were drawn are part of it, since no test of the user's holds them."""
    run = f"harness.run({', '.join(finding.shown_events) if finding.drawn else ''})"
    if not finding.plan:
        return f"{run}  # it needs no fault"
    return injection(finding.plan) + (f"\n{run}" if finding.drawn and finding.shown_events else "")


def injection(plan: Plan) -> str:
    return printable(f"harness.inject({', '.join(map(repr, plan))})")


def prose(text: str) -> str:
    """Text with users' words in it. Its later lines are set off, so that none can pass for a line of the report."""
    return "\n  | ".join(map(printable, text.split("\n")))


def clock(seconds: float) -> str:
    """A virtual time, such as `0s`, `2.5s`, `15m` or `1d2h`."""
    rest, text = round(seconds, 3), ""
    for unit, size in ("d", 86400), ("h", 3600), ("m", 60):
        whole, rest = divmod(rest, size)
        text += f"{whole:.0f}{unit}" if whole else ""
    return text + (f"{round(rest, 3):g}s" if rest or not text else "")


def _timeline(entries: Sequence[Entry], paint: Paint) -> Iterator[str]:
    rows = fold(entries)
    lanes = _lanes(entries)
    cells = [_cells(row, lanes) for row in rows if isinstance(row, Line)]
    widths = [
        min(max(map(len, column)), most) for column, most in zip(zip(*cells, strict=True), WIDEST_COLUMNS, strict=False)
    ]
    if lanes:
        widths[1] = min(max(len(text) for _, text, _ in cells), WIDEST_COLUMNS[1] + max(map(len, lanes.values())))
    is_tight = sum(widths) + max((len(entry.source or "") for entry in entries), default=0) > ROOM_FOR_COLUMNS
    last_file = None
    for row in rows:
        if isinstance(row, Gap):
            yield paint(f"      ... {printable(row.text)}", "faint")
            continue
        at, text, outcome = _cells(row, lanes)
        line = f"  {paint(at.rjust(widths[0]), 'faint')}  {text:<{widths[1]}}   {outcome:<{widths[2]}}"
        file, colon, number = (row.entry.source or "").rpartition(":")
        source = ("" if is_tight and file == last_file else file) + colon + number
        last_file = file or last_file
        yield "  ".join(
            filter(None, [line, source and paint(printable(source), "faint"), _mark(row.entry, paint)])
        ).rstrip()


def _lanes(entries: Sequence[Entry]) -> dict[str, str]:
    """What stands before the lines of each lane: its name, in a column of its own."""
    names = list(dict.fromkeys(entry.lane for entry in entries if entry.lane))
    width = max(map(len, names), default=0)
    return {name: f"{'    ' * min(number, MOST_INDENTS)}{name:<{width}} | " for number, name in enumerate(names)}


def _cells(line: Line, lanes: dict[str, str]) -> tuple[str, str, str]:
    entry = line.entry
    return clock(entry.at), printable(lanes.get(entry.lane, "") + (entry.brief or entry.text)), printable(line.outcome)


def _mark(entry: Entry, paint: Paint) -> str:
    if entry.injected:
        return paint("<- injected", "injected")
    marks = ["conflict"] * entry.conflicts + ["left standing"] * entry.standing
    return paint(f"<- {', '.join(marks)}", "failed") if marks else ""
