"""Make an endless recursion end at the same call in every run of a plan.

Left to itself, the stack would overflow somewhere in the harness or its tracer, which need more of it in some runs.
"""

import sys

DEEP = 100
"""Frames. A fiber that has fewer cannot be near the limit."""
RESERVE = 100
"""The frames that the harness keeps for carrying a call."""
UNCHECKED_CALLS = 8


def check_stack() -> int:
    """Raise a `RecursionError` if there is no room for a call. Return how many more may be made with no check."""
    try:
        sys._getframe(DEEP)
    except ValueError:
        return UNCHECKED_CALLS
    limit = sys.getrecursionlimit()
    try:
        sys.setrecursionlimit(max(limit - RESERVE, DEEP))  # Python refuses a limit that the stack is past already.
    except RecursionError:
        raise RecursionError("maximum recursion depth exceeded") from None
    finally:
        sys.setrecursionlimit(limit)
    return 0
