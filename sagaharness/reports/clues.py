"""What a timeline does not show: the fate of each exception, and how the nearest run that passed differs."""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import attrgetter, eq
from traceback import walk_tb

from sagaharness.judge.judgement import Judgement
from sagaharness.kernel.exception_trace import Line, Raised
from sagaharness.kernel.source import owner_of
from sagaharness.model.arguments import item_of
from sagaharness.model.history import History
from sagaharness.reports.brief import cut
from sagaharness.reports.races import as_seen_by

MOST_EXCEPTIONS = 3
MOST_NAMED = 4
RECENT_CALLS = 100
SLIPS = (AttributeError, LookupError, NameError, TypeError, ArithmeticError)


def exceptions_of(judgement: Judgement) -> Sequence[Raised]:
    """Those since the first fault. Of a run that was not traced, only the one that left the saga is known."""
    history = judgement.history
    if judgement.raised is None:
        return list(_escaped(history))
    first = min((call.tick for call in history.calls if call.fault or call.seen == "failed"), default=0)
    first = min([tick for tick in (first, *(point.tick for point in history.cancelled_waits)) if tick], default=0)
    return [raised for raised in judgement.raised if raised.tick >= first]


def _escaped(history: History) -> Iterator[Raised]:
    if (error := history.error) is None:
        return
    frames = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)]
    fakes = {getattr(call.work and call.work[0], "__code__", None) for call in history.calls}
    own = [(code, line) for code, line in frames if owner_of(code.co_filename) == "user" and code not in fakes]
    if lines := [Line.at(code, line) for code, line in own]:
        yield Raised(type(error), str(error), id(error), history.tick, lines[-1], lines[0])


def is_slip(raised: Raised, history: History) -> bool:
    """Whether this is a mistake in the saga's own code, and not a failure that it was given or means to report."""
    if not issubclass(raised.kind, SLIPS) or raised.origin.code.startswith("raise"):
        return False
    is_expected = raised.handler and any(kind.__name__ in raised.handler.code for kind in raised.kind.__mro__[:-3])
    return not (is_expected or _is_an_answer(raised, history))


def _is_an_answer(raised: Raised, history: History) -> bool:
    """Whether a call raised it. That is one which had been sent by then, and hardly ever long before."""
    sent = bisect(history.calls, raised.tick, key=lambda call: call.tick)
    answers = (call.reply[1] for call in history.calls[max(sent - RECENT_CALLS, 0) : sent] if call.reply)
    return any(id(answer) == raised.identity and type(answer) is raised.kind for answer in answers)


def fates(judgement: Judgement, mask: Callable[[str], str]) -> list[str]:
    """The saga's own slips, and then the last few of the others."""
    history = judgement.history
    told = {
        mask(_fate(replace(raised, text=mask(raised.text)), history)): raised for raised in exceptions_of(judgement)
    }
    slips = [text for text, raised in told.items() if is_slip(raised, history)]
    kept = {*slips[:MOST_EXCEPTIONS], *list(told)[-MOST_EXCEPTIONS:]}
    return [text for text in told if text in kept]


def _fate(raised: Raised, history: History) -> str:
    is_telling = raised.text and not (_is_an_answer(raised, history) or issubclass(raised.kind, BaseExceptionGroup))
    says = f" ({cut(raised.text.splitlines()[0], 80)})" if is_telling else ""
    parts = [f"went past {_quoted(line)}" for line in dict.fromkeys(raised.passed[-2:]) if line != raised.handler]
    if raised.handler:
        parts.append(f"was caught by {_quoted(raised.handler)}")
    if not raised.is_caught:
        parts.append(f"{'was raised again out of' if raised.handler else 'escaped'} {raised.last.function}()")
    return f"{raised.kind.__name__}{says} at {raised.origin.place} {', and '.join(parts) or 'was raised'}."


def _quoted(line: Line) -> str:
    return f"`{cut(line.code.partition('  #')[0].removesuffix(':'), 60)}` at {line.place}"


def contrast(supposing: str, failed: History, passed: History) -> str:
    """`supposing` says how the plan of the run that passed differs."""
    struck = [call for call in failed.calls if call.fault] + [point.call for point in failed.cancelled_waits]
    ours, theirs = _rows(failed), _rows(passed)
    if len({call.instance for call in struck}) == 1:
        ours, theirs = (_rows(as_seen_by(struck[0].instance, each)) for each in (failed, passed))
    here, there = ([name for name, _ in rows] for rows in (ours, theirs))
    if here == there:
        if not passed.fired:
            return ""
        is_same = [call.name for call in failed.calls] == [call.name for call in passed.calls]
        return f"{supposing}, the run passes" + (", though the saga sends the same calls." if is_same else ".")
    shared = sum(takewhile(bool, map(eq, here, there)))
    since = f"After {here[shared - 1]}, that" if shared else "That"
    more = [f"another {there[shared - 1]}"] if shared and theirs[shared - 1][1] > ours[shared - 1][1] else []
    that, this = (f"sends {listed(rest)}" if rest else "stops" for rest in (more + there[shared:], here[shared:]))
    return f"{supposing}, the run passes. {since} run {that}; this one {this}."


def _rows(history: History) -> list[tuple[str, int]]:
    """Each row of steps with one name, and for how many items it was."""
    sent = (call for call in history.calls if not (call.fault and call.fault.kind == "crash_before"))
    rows = groupby((call for call in sent if call.endpoint.role not in ("store", "read")), attrgetter("name"))
    return [(name, len(set(map(item_of, calls)))) for name, calls in rows]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
