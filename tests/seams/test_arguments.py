"""A call keeps its arguments by name, and as they were when it was sent."""

import copy
from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, PrivateAttr

from sagaharness import SagaHarness


@dataclass
class Box:
    content: Any


@dataclass(frozen=True)
class Sealed:
    content: Any


@dataclass(slots=True)
class Slotted:
    content: Any


class Pair(NamedTuple):
    content: Any


class Model(BaseModel):
    model_config = ConfigDict(extra="allow")
    content: Any


class Guarded(BaseModel):
    content: Any
    _seen: list = PrivateAttr(default_factory=list)


class Colour(Enum):
    RED = "red"


WRAPPERS = [
    *(Box, Sealed, Slotted, Pair),
    *(lambda part: [part, part], lambda part: (1, part), lambda part: {"content": part}),
    *(lambda part: Model(content=part), lambda part: Model(content=1, more=part), lambda part: Guarded(content=part)),
]


def recorded(argument, then=lambda: None):
    def start(order, shop):
        shop.put(argument)
        then()

    class Shop:
        def put(self, value):
            pass

    return SagaHarness(start=start, participants={"shop": Shop}).run("o1").calls[0].args["value"]


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(st.sampled_from([[1], {1}, {"a": 1}, [Colour.RED], {(1, 2)}]), st.lists(st.sampled_from(WRAPPERS), max_size=4))
def test_a_later_change_at_any_depth_does_not_reach_the_record(core, wrappers):
    value = core = core.copy()
    for wrap in wrappers:
        value = wrap(value)
    before = copy.deepcopy(value)
    kept = recorded(value, core.clear)
    assert kept == before != value
    assert repr(kept) == repr(before)


def test_shared_parts_stay_shared_and_cycles_stay_cycles():
    lines = []
    lines += [Sealed(lines), Box(lines)]
    kept = recorded(Sealed(lines)).content
    assert kept is not lines
    assert kept[0].content is kept is kept[1].content


def test_what_cannot_change_is_not_copied_however_often_it_holds_itself():
    value = Colour.RED
    for _ in range(40):
        value = (value, Sealed(value))
    is_itself = recorded(value) is value  # Not in the assertion, which would print it.
    assert is_itself


def test_a_class_that_copies_itself_is_asked_to():
    @dataclass
    class Ticket:
        notes: list = field(default_factory=list)

        def __deepcopy__(self, memo):
            return Ticket(["copied"])

    assert recorded([Ticket()]) == [Ticket(["copied"])]


class Bank:
    def pay(self, order, /, amount, fee=0, *more, key=None, **extra):
        pass


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [
        (("o1", 4), {}, {"order": "o1", "amount": 4}),
        (("o1",), {"key": "k", "amount": 4}, {"order": "o1", "key": "k", "amount": 4}),
        (("o1", 4, 1, 9), {}, {"order": "o1", "amount": 4, "fee": 1, "arg3": 9}),
        (("o1", 4), {"'}; 1 / 0": 2}, {"order": "o1", "amount": 4, "'}; 1 / 0": 2}),
    ],
)
def test_each_way_of_calling_names_its_arguments(args, kwargs, named):
    run = SagaHarness(start=lambda order, bank: bank.pay(*args, **kwargs), participants={"bank": Bank}).run("o1")
    assert list(run.calls[0].args.items()) == list(named.items())


def table():
    return [{"sku": number, "quantity": 1} for number in range(50)]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[30].update(quantity=2),
        lambda rows: rows[30].update(notes=[]),
        lambda rows: rows.pop(),
        lambda rows: rows.reverse(),
    ],
)
def test_a_table_that_is_passed_on_is_kept_as_it_was_at_each_call(change):
    class Shop:
        def put(self, value):
            pass

    def start(rows, shop):
        shop.put(rows)
        change(rows)
        shop.put({"lines": rows})
        for row in rows:
            row.get("notes", []).append("later")
            row.clear()

    changed = table()
    change(changed)
    harness = SagaHarness(start=start, participants={"shop": Shop}, events=[table()])
    for _ in range(2):
        with harness:
            assert [call.args["value"] for call in harness.run().calls] == [table(), {"lines": changed}]


def test_an_event_keeps_the_class_of_each_row_although_an_equal_table_came_before():
    recorded(table())
    rows = [*table()[:-1], OrderedDict(table()[-1])]
    assert SagaHarness(start=lambda rows: type(rows[-1]), events=[rows]).run().result is OrderedDict
