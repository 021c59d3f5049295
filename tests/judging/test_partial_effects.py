"""Which later try finishes an action that failed halfway."""

from functools import partial

import pytest

from sagaharness import Fault, Step
from tests.judging.kit import Refused, Service, saga, tried, watched
from tests.judging.probes import causes_under


class Shelves(Service):
    def do(self, item, key):
        self.held[item] = 2


def half(fake, call):
    fake.held[call.args["item"]] = 1
    raise Refused


@pytest.mark.parametrize(
    ("a", "item", "key", "finishes"),
    [
        (Shelves, "x", "k", True),
        (Shelves, "x", "other", False),
        (Shelves, "y", "k", False),
        (watched(Shelves), "x", "other", True),
        (watched(Shelves), "y", "k", False),
    ],
)
def test_it_is_the_same_request_or_one_for_the_same_item_that_a_state_shows(a, item, key, finishes):
    def start(order, a):
        tried(partial(a.do, "x", "k"), 1) or a.do(item, key)

    harness = saga(start, Step("a.do", "a.undo", key="key", idempotent=True, partly=half), a=a)
    assert [step for step, _ in causes_under(harness, Fault.partial("a.do"))] == ["a.do"] * (not finishes)
