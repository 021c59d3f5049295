"""How a `state` has changed, part by part, in a form that adds up."""

from collections.abc import Hashable, Iterable, Iterator
from math import copysign
from numbers import Number
from types import SimpleNamespace
from typing import Any

from sagaharness.model.arguments import contents
from sagaharness.model.history import History, Landing
from sagaharness.model.values import DEEPEST, hashable, same_state

Part = tuple[Hashable, ...]
Change = dict[Part, float]
"""For each number, by how much it grew. For anything else, how many were added."""
ROUNDING = 1e-9


def change_between(before: Any, after: Any, initial: Any) -> Change:
    if type(before) is type(after) is int and before != after:
        return {(): after - before}  # A balance or a count, which most states are.
    return total(_parts((), before, after, initial))


def changes_at(participant: str | None, history: History) -> list[Landing]:
    return [each for each in history.lasting_landings if each.states and each.call.endpoint.participant == participant]


def net_change(landings: Iterable[Landing], history: History) -> Change:
    """What these landings did, together, to the `state` of their participant."""
    moves = ((*each.states, history.initial[each.call.endpoint.participant or ""]) for each in landings if each.states)
    return total(part for move in moves for part in change_between(*move).items())


def total(parts: Iterable[tuple[Part, float]]) -> Change:
    change: Change = {}
    for part, amount in parts:
        change[part] = change.get(part, 0) + amount
    return {part: amount for part, amount in change.items() if abs(amount) > ROUNDING}


def set_off(debt: Change, payment: Change, *, wholly: bool = False) -> bool:
    """Cancel the opposite parts of two changes in place, if there are any or, with `wholly`, if all of `debt` are."""
    parts = [part for part, amount in debt.items() if amount * payment.get(part, 0) < -ROUNDING]
    if wholly and len(parts) < len(debt):
        return False
    for part in parts:
        taken = copysign(min(abs(payment[part]), abs(debt[part])), payment[part])
        debt[part] += taken
        payment[part] -= taken
    return bool(parts)


def is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool | complex) and value - value == 0  # type: ignore[operator]


def _parts(path: Part, before: Any, after: Any, initial: Any) -> Iterator[tuple[Part, float]]:
    if same_state(before, after):
        return
    if _is_record(before, after, initial):
        before, after, initial = (dict(enumerate(each)) for each in (before, after, initial))
    yield from _counted(path, before, -1)
    yield from _counted(path, after, 1)
    old, new, first = _fields(before), _fields(after), _fields(initial)
    for name in old | new:
        yield from _parts((*path, name), old.get(name, ...), new.get(name, ...), first.get(name))


def _fields(value: Any) -> dict[Any, Any]:
    return value if type(value) is dict else vars(value) if type(value) is SimpleNamespace else {}


def _is_record(before: Any, after: Any, initial: Any) -> bool:
    """A sequence that keeps its length is compared place by place, unless it is a list in another order."""
    if any(type(each) not in (list, tuple) or len(each) != len(before) for each in (before, after, initial)):
        return False
    return type(before) is tuple or bool(total([*_counted((), before, -1), *_counted((), after, 1)]))


def _counted(path: Part, value: Any, sign: int) -> Iterator[tuple[Part, float]]:
    if type(value) in (dict, SimpleNamespace):
        yield (*path, dict), sign
    elif type(value) in (list, tuple, set):
        yield (*path, list), sign
        yield from (((*path, list, hashable(held)), sign) for held in value)
    elif value is not ...:
        yield (path, sign * float(value)) if is_number(value) else ((*path, object, hashable(value)), sign)


def is_opaque(part: Part) -> bool:
    """Whether it is a value, such as a text, in which one change cannot be told from another."""
    return part[-2:-1] == (object,)


def is_amount(part: Part) -> bool:
    """Whether it is a number, or a row that holds one."""
    if part[-2:-1] == (list,):
        return bool(numbers(part[-1]))
    return not is_opaque(part) and part[-1:] not in ((dict,), (list,))


def amounts(change: Change) -> Iterator[float]:
    """The sizes of a change, whatever they are filed under: 40 on one card is as much as 40 on another."""
    for part, amount in change.items():
        is_row = part[-2:-1] == (list,)
        yield from [copysign(1, amount), *map(float, numbers(part[-1]))] * round(abs(amount)) if is_row else [amount]


def numbers(value: Any) -> list[Any]:
    return list(filter(is_number, contents(value, depth=DEEPEST)))


def leaves(state: Any, initial: Any, path: tuple[Hashable, ...] = ()) -> Iterator[Hashable]:
    """The values in a state. A number whose place was there from the start, such as a balance, comes with its place."""
    state, initial = (vars(each) if type(each) is SimpleNamespace else each for each in (state, initial))
    if type(state) is dict:
        for name, held in state.items():
            yield from leaves(name, None)
            yield from leaves(held, initial.get(name) if type(initial) is dict else None, (*path, name))
    elif type(state) is tuple and type(initial) is tuple and len(state) == len(initial):
        for position, pair in enumerate(zip(state, initial, strict=True)):
            yield from leaves(*pair, (*path, position))
    elif type(state) in (list, tuple, set, frozenset):
        for held in state:
            yield from leaves(held, None)
    else:
        value = round(state, 6) if type(state) is float else hashable(state)
        yield (path, value) if is_number(state) and is_number(initial) else value
