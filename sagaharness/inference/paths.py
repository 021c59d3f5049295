"""Find the ids in the paths of HTTP calls."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from sagaharness.inference.operations import is_http
from sagaharness.model.arguments import contents
from sagaharness.model.call import Call
from sagaharness.model.messages import fields_of


def path_templates(calls: Sequence[Call], events: Sequence[object]) -> dict[str, str]:
    """For each HTTP call whose path seems to hold an id, its name with a placeholder there."""
    sent = [field for call in calls for field in _fields(call.args)]
    answered = [call for call in calls if is_http(call) and hasattr(call.result, "json")]
    answers = [call.result.json for call in answered]
    names = {str(each): "id" for each in contents([events, answers]) if _may_be_an_id(each)}
    for name, text in [*_fields(events), *sent]:
        # A placeholder is an argument, and must agree with any other of its name.
        if name.isidentifier():
            names[text] = name
    templates = {}
    for call in filter(is_http, calls):
        # Small numbers coincide. An id that this participant handed out is likelier than a field that equals it.
        own = [each.result.json for each in answered if each.endpoint.participant == call.endpoint.participant]
        issued = {text for name, text in _fields(own) if text.isdecimal() and (name, text) not in sent}
        method, slash, path = call.name.partition(" /")
        segments = path.split("/")
        for position, segment in enumerate(map(unquote, segments[1:]), 1):
            if segment in names or (re.search(r"\d", segment) and not re.fullmatch(r"v\d+", segment)):
                name = "id" if segment in issued else names.get(segment, "id")
                is_taken = f"{{{name}}}" in segments or (
                    name == "id" and "id" in dict(sent) and (name, segment) not in sent
                )
                segments[position] = f"{{{name}{position if is_taken else ''}}}"
        if (template := method + slash + "/".join(segments)) != call.name:
            templates[call.name] = template
    return templates


def _may_be_an_id(value: Any) -> bool:
    return type(value) in (str, int, UUID)


def _fields(value: Any) -> Iterator[tuple[str, str]]:
    for record in contents(value):
        for name, held in fields_of(record).items() if type(record) is not tuple else ():
            if _may_be_an_id(held):
                yield str(name), str(held)
