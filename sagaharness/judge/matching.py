"""Decide, by their arguments, which tries of an action an undo is aimed at."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from sagaharness.judge.evidence import OTHER_SEED, Evidence
from sagaharness.model.arguments import (
    Path,
    differences,
    is_kept_up,
    is_positional,
    item_of,
    none_drawn,
    reference,
    references,
)
from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call
from sagaharness.model.changes import is_number
from sagaharness.model.graph import Graph
from sagaharness.model.history import History
from sagaharness.model.undoing import holds
from sagaharness.model.values import ATOMS, hashable, only_atoms


@dataclass(slots=True)
class Aim:
    tries: Sequence[Call]
    """Those that the undo fits or, if it fits none, the closest."""
    fits: bool = True
    unlike: Sequence[Path] = ()
    """The arguments in which it differs from them. If it fits all the same, they leave room for doubt."""


class Values(dict[Call, set[Hashable]]):
    """For each call, the values that could identify something. They are read when first asked for."""

    def __init__(self, read: Callable[[Call], set[Hashable]]) -> None:
        self.read = read

    def __missing__(self, call: Call) -> set[Hashable]:
        return self.setdefault(call, self.read(call))


class Matcher:
    def __init__(self, history: History, evidence: Evidence) -> None:
        self.history, self.evidence = history, evidence
        self.is_drawn = evidence.is_drawn if history.drew else none_drawn
        self.item = cache(partial(item_of, is_drawn=self.is_drawn)) if history.drew else item_of
        self.given = Values(lambda call: references(call.args, call.endpoint.ignored))
        self.handed = Values(lambda call: references(call.result, call.args) if call.took_effect else set())
        self._indexes: dict[Hashable, dict[Hashable, list[Call]]] = {}

    def held(self, tries: Sequence[Call]) -> set[Hashable]:
        return set().union(*(self.given[each] | self.handed[each] for each in tries))

    def aims(self, graph: Graph) -> dict[Call, Aim]:
        if self.history.by_name.keys().isdisjoint(graph.by_undo):
            return {}
        aims, earlier = {}, dict[str, list[Call]]()
        for call in (*self.history.presumed.values(), *self.history.calls):
            if call.endpoint.role == "action":
                own = earlier.setdefault(call.name, [])
                if len(own) > 1 and self._are_alike_in_vain(own[-1], call):
                    own.pop()  # Or each of a thousand undos would be held against a thousand tries.
                own.append(call)
            elif call.endpoint.role == "undo":
                tries: list[Call] = []
                for step in graph.by_undo[call.name]:
                    own = earlier.get(step.action, [])
                    tries += self._likeliest(own, call) if len(own) > 1 and not step.match else own
                is_plain = len(tries) == 1 and _plainly_agree(tries[0], call)
                aims[call] = Aim(tries, is_plain) if is_plain or not tries else self.aim(call, tries)
        return aims

    @cached_property
    def _effective(self) -> set[Call]:
        return {each.call for each in self.history.landings if each.accepted or each.states or each.call.took_effect}

    def _are_alike_in_vain(self, one: Call, other: Call) -> bool:
        is_alike = (one.instance, one.seen) == (other.instance, other.seen) and one.handle is other.handle
        return is_alike and self._effective.isdisjoint((one, other)) and hashable(one.args) == hashable(other.args)

    def aim(self, undo: Call, tries: list[Call]) -> Aim:
        if undo.handle is not None:
            tries = [each for each in tries if undo.handle is each.result or undo.handle is each.handle] or tries
        unlike = {action: self._differences(action, undo) for action in tries}
        # Differences that leave room for doubt count for less than any that do not.
        distance = {action: (sum(paths.values()), len(paths)) for action, paths in unlike.items()}
        least = min(distance.values())
        closest = self._narrowed([action for action in tries if distance[action] == least], undo)
        aim = Aim(closest, not least[0], list(filter(None, unlike[closest[-1]])))
        if aim.fits and undo.handle is None and not any(each.step.match for each in closest):
            aim = self._points_elsewhere(closest, undo) or aim
        # Only by fitting it can an undo be for another instance's try. To be the closest is not enough.
        own = [each for each in tries if each.instance == undo.instance]
        return aim if aim.fits or own == tries else self.aim(undo, own) if own else Aim(own, fits=False)

    def _likeliest(self, tries: list[Call], undo: Call) -> list[Call]:
        """If some tries have the undo's very values, no other is closer. That spares a loop from comparing them all."""
        shared = [name for name in undo.args if name in tries[0].args and name not in tries[0].step.incidental]
        names = tuple(
            [name for name in shared if type(undo.args[name]) in ATOMS and not self.is_drawn(undo.args[name])]
        )
        if not (index := self._indexes.setdefault((tries[-1], names), {})):
            for each in tries:
                index.setdefault(tuple([hashable(each.args.get(name)) for name in names]), []).append(each)
        # By position, a number may as well be one try's result as another's argument.
        has_number = any(is_positional(name) and is_number(undo.args[name]) for name in names)
        if has_number and any(each.result is not None for each in tries):
            return tries
        equal = index.get(tuple([undo.args[name] for name in names]), [])
        return equal if undo.instance in [each.instance for each in equal] else tries

    def _differences(self, action: Call, undo: Call) -> dict[Path, bool]:
        """Where they disagree, and whether that is sure to mean that the undo is not for this action."""
        if action.step.match:
            return {} if holds(action.step, "match", action, undo) else {(): True}
        key = action.step.key or ""
        if action.instance != undo.instance and reference(undo.args.get(key, action.key)) != reference(action.key):
            return {(key,): True}
        found = {}
        for path, (_, value) in differences(action, undo, self.is_drawn).items():
            if reference(value) not in self.handed[action]:
                is_left_out = value is None and self.given[undo] & self.held([action])
                found[path] = not (is_kept_up(path, action, undo) or is_positional(path[0]) or is_left_out)
            elif is_number(value):  # A row's id, or a balance taken for the amount.
                found[path] = False
        return found

    def _points_elsewhere(self, tries: list[Call], undo: Call) -> Aim | None:
        """For an undo that disagrees with none of these tries, and yet names something other than them."""
        ours, key = self.given[undo] & self.held(tries), tries[0].step.key
        if not ours and any(value is None for value in undo.args.values()):
            return Aim(tries, fits=False) if self.held(tries) else None
        handed = set().union(*(self.handed[each] for each in tries))
        if ours & (marks := handed | {reference(each.key) for each in tries}):
            return None
        # Other undos name their try by its key or its result, and this one has a key that no try has.
        if key in undo.args and any(marks & self.given[other] for other in self.history.by_name[undo.name]):
            return Aim(tries, fits=False, unlike=[(key,)])
        rivals = [each for each in self.history.calls if each.endpoint.role == "action"] if handed else []
        theirs = set().union(*(self.handed[each] for each in rivals if each.name == tries[0].name or not ours))
        for name, value in undo.args.items():
            if name not in (*tries[0].args, *undo.step.incidental) and reference(value) in theirs - ours:
                return Aim(tries, is_number(value), [(name,)])  # A number may be another's result by chance.
        return None

    def _narrowed(self, closest: list[Call], undo: Call) -> list[Call]:
        """A result, the key, a random id, or a value under another name can still pick tries out of several."""
        tries = [each for each in closest if not each.step.match]
        for name, value in undo.args.items():
            if len(tries) < 2 or name in undo.endpoint.ignored:
                continue
            values = references(value, undo.endpoint.ignored)
            if name == undo.step.key:
                keyed = [each for each in tries if reference(each.key) == reference(value)]
                tries = (keyed if undo.endpoint.stateful else self.with_retries(keyed, tries)) or tries
            elif is_positional(name) or not any(name in each.args for each in tries):
                tries = self._holders(tries, values)
            else:
                unshared = (each for each in values if not all(each in self.given[action] for action in tries))
                tries = self._holders(tries, {each for each in unshared if not self._is_time(each)})
        tries += [each for each in closest if each.step.match]
        return [each for each in tries if each.instance == undo.instance] or tries

    def _is_time(self, value: Hashable) -> bool:
        return self.is_drawn(value) and not self.evidence.depends_on(OTHER_SEED, value)

    def _holders(self, tries: list[Call], values: set[Hashable]) -> list[Call]:
        for held_by in self.handed, self.given:
            owners: set[Call] = set()
            # Rarest first, so that a currency which every result holds does not widen what an id has picked out.
            for holders in sorted(([each for each in tries if value in held_by[each]] for value in values), key=len):
                if owners.isdisjoint(holders):
                    owners.update(holders)
            if 0 < len(owners) < len(tries):
                return [action for action in tries if action in owners]
        return tries

    def with_retries(self, tries: Sequence[Call], among: Sequence[Call]) -> list[Call]:
        """Those under the same key and, if the tries were all refused, those for the same item under a fresh one."""
        keys = {(each.name, reference(each.key)) for each in tries if each.key is not None}
        items = set(map(self.item, tries)) if all(each.seen == "failed" for each in tries) else ()
        return [each for each in among if (each.name, reference(each.key)) in keys or self.item(each) in items]


def _plainly_agree(action: Call, undo: Call) -> bool:
    """The common case, decided without a look inside any value."""
    is_flat = only_atoms(map(type, undo.args.values()))
    return is_flat and undo.args.items() <= action.args.items() and not action.step.match
