"""Build a Flask fake sooner, since each run builds its own."""

from collections.abc import Callable
from typing import Any

from sagaharness.extend import Patch, replace


def patches(rules: Any) -> list[Patch]:
    """Werkzeug compiles two functions for `url_for` with each route, which is most of the cost of an app."""
    real: Any = getattr(rules.Rule, "_compile_builder", None)

    def on_first_use(_: object, *options: Any, **named: Any) -> Callable[..., Any]:
        compiled: list[Callable[..., Any]] = []

        def build(*args: Any, **values: Any) -> Any:
            if not compiled:
                compiled.append(real(*options, **named))
            return compiled[0](*args, **values)

        return build

    return [replace(rules.Rule, "_compile_builder", on_first_use)] if real else []
