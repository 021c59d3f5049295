"""Long values cut to the fields that matter, so that a line fits a terminal. The texts are masked already."""

import re
from collections.abc import Collection, Sequence

from sagaharness.reports.masking import CUT

Fields = Sequence[tuple[str, str]]
"""The scalars in a value: each one's path, with dots, and its text."""
LONGEST_VALUE = 24


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - len(CUT)] + CUT


def brief(fields: Fields, width: int, first: Collection[str] = ()) -> str:
    """As many fields as fit, in their own order. Those in `first` are chosen first, and then the short ones."""
    texts = {path: f"{path.rpartition('.')[2]}={_ends_of(text)}".lstrip("=") for path, text in fields}
    values = dict(fields)
    chosen: list[str] = []
    room = width - len(f", {CUT}")
    for path in sorted(texts, key=lambda path: (path not in first, len(values[path]) > LONGEST_VALUE)):
        if len(texts[path]) <= room or not chosen:
            chosen.append(path)
            room -= len(texts[path]) + len(", ")
    return ", ".join([text for path, text in texts.items() if path in chosen] + [CUT] * (len(chosen) < len(texts)))


def statement(sql: str, values: Sequence[str], width: int) -> str:
    """What a statement does and to which table, and then as many of its parameters as fit."""
    text = re.sub(r"(?i)^(select) .+? (from)\b", rf"\1 {CUT} \2", " ".join(sql.split()))
    if not values:
        return cut(text, width)
    head = cut(text, width * 2 // 3)
    numbered = [(f"{position}.", value) for position, value in enumerate(values)]
    return f"{head}; {brief(numbered, width - len(head) - 2)}"


def differing(*alike: Fields) -> set[str]:
    """The paths at which any two of these have other values."""
    seen: dict[str, str] = {}
    return {path for fields in alike for path, text in fields if seen.setdefault(path, text) != text}


def _ends_of(text: str) -> str:
    """Keys and ids often differ only at their end."""
    return text if len(text) <= LONGEST_VALUE else text[:10] + CUT + text[-7:]
