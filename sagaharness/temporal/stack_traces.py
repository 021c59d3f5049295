"""The SDK formats a stack trace for each failure, which is a third of the cost of a search. They are the same few."""

import traceback
from types import TracebackType

from sagaharness.extend import registry, replace

MOST_KEPT = 1024
_real_format = traceback.format_tb
_formatted: dict[tuple[object, ...], list[str]] = {}


def _format(_: object, tb: TracebackType | None, limit: int | None = None) -> list[str]:
    places: list[object] = [limit]
    entry = tb
    while entry:
        code = entry.tb_frame.f_code
        places += code.co_filename, code.co_name, entry.tb_lineno, entry.tb_lasti
        entry = entry.tb_next
    if (key := tuple(places)) not in _formatted:
        if len(_formatted) == MOST_KEPT:
            _formatted.clear()
        _formatted[key] = _real_format(tb, limit)
    return _formatted[key].copy()


registry.add("A stack trace is formatted once, however many runs meet it.", replace(traceback, "format_tb", _format))
