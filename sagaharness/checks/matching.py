"""Decide which actions an undo is aimed at."""

from collections.abc import Hashable, Iterable

from sagaharness.checks.comparison import differences, is_number, parts, reference
from sagaharness.model.arguments import MEASURE, POSITIONAL, REMARK, item_of
from sagaharness.model.call import Call
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.model.undoing import matches
from sagaharness.model.values import ATOMS

FEW = 8
"""Up to so many tries of an action are compared one by one. More are looked up by value."""

Index = dict[Hashable, list[Call]]


class Matcher:
    """In order: the step's `match`; the result that the undo was handed; agreement on same-named arguments."""

    def __init__(self, history: History, graph: Graph) -> None:
        self.graph = graph
        self.actions = self.undos = history.by_name
        """The calls by name. One that can play both parts is listed under the part that it played."""
        if graph.two_way:
            self.actions, self.undos = _playing("action", history), _playing("undo", history)
        self.mismatches: dict[Call, list[str]] = {}
        """For an undo that was handed an action's result, the arguments in which it still differs."""
        self._by_result: dict[str, Index] = {}
        self._by_value: dict[str, Index] = {}
        self.aims: dict[Call, list[Call]] = {}
        """For each undo in order, the tries of an action, sent before it, that it would take back."""
        for call in history.calls:
            if call.endpoint.role == "undo":
                self.aims[call] = self._find(call)

    def _find(self, undo: Call) -> list[Call]:
        handed: list[Call] = []
        agreeing: list[Call] = []
        steps = self.graph.by_undo[undo.name]
        for step in steps:
            tries = self.actions.get(step.action)
            if not tries or tries[0].tick > undo.tick:
                continue
            if step.match:
                agreeing += (action for action in _before(undo, tries) if matches(step, action, undo))
            elif len(tries) == 1 and _plainly_agree(tries[0], undo):
                if len(steps) == 1:
                    return tries
                agreeing += tries
            elif by_result := self._handed(tries, undo):
                handed += by_result
            else:
                agreeing += self._agreeing(tries, undo)
        if not handed:
            return _of_the_step_whose_key(undo, agreeing) if len(steps) > 1 else agreeing
        if exact := [action for action in handed if not differences(action, undo, lenient=True)]:
            return exact
        self.mismatches[undo] = differences(handed[0], undo, lenient=True)
        return handed

    def _handed(self, tries: list[Call], undo: Call) -> list[Call]:
        """The tries whose result, or part of it, is among the undo's arguments."""
        if undo.handle is not None:
            return [action for action in tries if undo.handle is action.result or undo.handle is action.handle]
        index = self._results(tries[0].name)
        if not index:
            return []
        # An amount that happens to equal a row id is no reference.
        offered = [
            value
            for name, value in undo.args.items()
            if not (is_number(value) and (name in tries[0].args or MEASURE.fullmatch(name)))
        ]
        owners: dict[Call, None] = {}
        # Rarest first, so that a currency which every result holds does not widen what an id has picked out.
        for holders in sorted((index[part] for part in parts(offered) if part in index), key=len):
            if owners.keys().isdisjoint(holders):
                owners.update(dict.fromkeys(holders))
        return self._narrowed(_before(undo, owners), undo)

    def _agreeing(self, tries: list[Call], undo: Call) -> list[Call]:
        if undo.args.keys().isdisjoint(tries[0].args) and self._refers_elsewhere(tries[0].name, undo):
            return []
        for lenient in False, True:
            candidates = _before(undo, tries if lenient or len(tries) <= FEW else self._sharing_rarest(tries, undo))
            if found := [action for action in candidates if not differences(action, undo, lenient=lenient)]:
                return self._narrowed(found, undo)
        return []

    def _refers_elsewhere(self, action: str, undo: Call) -> bool:
        """Whether an undo that works by reference was given none, or that of another step."""
        if not undo.args or not self._results(action):
            return False
        given = set(parts(undo.args))
        if not given.isdisjoint(self._values(action)):
            return False
        others = (other for other in self.graph.by_action if other != action and other in self.actions)
        return not given or any(isinstance(part, str) and part in self._results(o) for o in others for part in given)

    def _sharing_rarest(self, tries: list[Call], undo: Call) -> list[Call]:
        index = self._values(tries[0].name)
        shared = [value for name, value in undo.args.items() if name in tries[0].args] or undo.args
        return min((index[part] for part in parts(shared) if part in index), key=len, default=tries)

    def _narrowed(self, found: list[Call], undo: Call) -> list[Call]:
        """The key, and arguments that have other names in the undo or none, can still pick items out of several."""
        if len(found) < 2:
            return found
        index, step = self._values(found[0].name), found[0].endpoint.step
        for name, value in undo.args.items():
            if step and name == step.key:
                found = _under_key(found, value) or found
            elif POSITIONAL.fullmatch(name) or not (
                name in found[0].args or is_number(value) or REMARK.fullmatch(name)
            ):
                named = value if type(value) in (list, tuple, set) else [value]
                holders = {action for each in named for action in index.get(reference(each), ())}
                found = [action for action in found if action in holders] or found
        return found

    def _results(self, action: str) -> Index:
        """The tries by each thing that their results told the saga."""
        if (index := self._by_result.get(action)) is None:
            index = self._by_result[action] = {}
            for call in self.actions[action]:
                if call.result is not None and call.took_effect:
                    for part in set(parts(call.result)).difference(parts(call.args)):
                        index.setdefault(part, []).append(call)
        return index

    def _values(self, action: str) -> Index:
        """The tries by each thing in their arguments."""
        if (index := self._by_value.get(action)) is None:
            index = self._by_value[action] = {}
            for call in self.actions[action]:
                for part in set(parts(call.args)):
                    index.setdefault(part, []).append(call)
        return index


def _playing(role: str, history: History) -> dict[str, list[Call]]:
    named = ((name, [call for call in calls if call.endpoint.role == role]) for name, calls in history.by_name.items())
    return {name: calls for name, calls in named if calls}


def _before(undo: Call, tries: Iterable[Call]) -> list[Call]:
    return [action for action in tries if action.tick < undo.tick]


def _under_key(tries: list[Call], key: object) -> list[Call]:
    """The tries with this key; if they were all refused, also those of the same item under a fresh one."""
    holders = [action for action in tries if reference(action.key) == reference(key)]
    if any(action.seen != "failed" for action in holders):
        return holders
    items = set(map(item_of, holders))
    return [action for action in tries if item_of(action) in items]


def _of_the_step_whose_key(undo: Call, found: list[Call]) -> list[Call]:
    """A shared undo that quotes one step's idempotency key is not for the steps that have other keys."""
    quoted = set(parts(undo.args)).intersection(reference(action.key) for action in found)
    names = {action.name for action in found if action.key is None or not quoted.isdisjoint(parts(action.args))}
    return [action for action in found if action.name in names] if quoted else found


def _plainly_agree(action: Call, undo: Call) -> bool:
    """The common case, decided without a look inside any value."""
    if action.result is not None or undo.args is not undo.live_args or undo.handle is not None:
        return False
    ours, theirs = action.args, undo.args
    for name in theirs:
        value = ours.get(name, other := theirs[name])
        if value is not other and not (type(value) in ATOMS and value == other):
            return False
    return True
