"""Where the real server would refuse or reorder work, and the stand-in asks instead."""

from typing import Any

from sagaharness.extend import Question, World

MOST_BYTES = 2 * 1024 * 1024
"""The server's default for one request's payloads, and Temporal Cloud's limit."""
PRIORITY = Question(
    "An activity that has a priority waits for a free slot on the worker.",
    "The server would let it pass others or be passed, and that order is not modelled.",
    "Raise max_concurrent_activities, so that none waits.",
)


def check_size(world: World, message: Any, what: str) -> None:
    if message.ByteSize() > MOST_BYTES:
        world.history.ask(
            Question(
                f"{what} has a payload of more than 2 MB.",
                "Temporal refuses that, and what the saga would then do was never tested.",
                "Pass a reference to the data in its place, or give a data_converter that compresses or offloads it.",
            )
        )
