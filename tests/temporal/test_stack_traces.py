import traceback

import sagaharness.temporal  # noqa: F401
from sagaharness import SagaHarness


def traces():
    for numbers in [0], [], [1, 0], [0], []:
        try:
            1 / numbers[0] + 1 / numbers[1]
        except Exception as error:
            yield [traceback.format_tb(error.__traceback__, limit) for limit in (None, 0)]


def test_a_stack_trace_in_a_run_is_the_one_that_python_gives():
    outside = list(traces())
    assert len(set(map(repr, outside))) == 3
    assert SagaHarness(start=lambda: list(traces())).run().result == outside
