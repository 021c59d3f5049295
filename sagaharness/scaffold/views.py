"""A saga that is itself a Flask view, and so runs only inside a request."""

import ast
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from sagaharness.scaffold.fakes import Scope
from sagaharness.scaffold.samples import Samples


class View(NamedTuple):
    """Both as Python."""

    app: str
    body: str
    """A sample of the request's JSON."""


def flask_view(function: Any, scopes: Sequence[Scope], samples: Samples) -> View | None:
    flask, module = sys.modules.get("flask"), vars(sys.modules[function.__module__])
    if flask is None:
        return None
    apps = [name for name, value in module.items() if issubclass(type(value), flask.Flask)]
    app = next((name for name in apps if function in module[name].view_functions.values()), None)
    requests = [name for name, value in module.items() if value is flask.request]
    requests += [f"{name}.request" for name, value in module.items() if value is flask]
    code = ast.Module(list(scopes), [])
    reads = [node for node in ast.walk(code) if isinstance(node, ast.Attribute) and ast.unparse(node.value) in requests]
    if not (app or reads):
        return None
    samples.source.imports.add(f"from {function.__module__} import {app}" if app else "from flask import Flask")
    return View(app or "Flask(__name__)", _body([read for read in reads if "json" in read.attr], code, samples))


def _body(reads: list[ast.Attribute], code: ast.AST, samples: Samples) -> str:
    """With the keys that are read from it, at once or through a variable."""
    spellings = [ast.unparse(read) + call for read in reads for call in ("", "()")]
    for node in ast.walk(code):
        if isinstance(node, ast.Assign):
            value = node.value.values[0] if isinstance(node.value, ast.BoolOp) else node.value
            if getattr(value, "func", value) in reads:
                spellings.append(ast.unparse(node.targets[0]))
    found = (samples.by_use(spelling, code, "body") or "" for spelling in spellings)
    return next((sample for sample in found if sample.startswith(("{", "["))), "{}")
