"""Every node that a machine can reach, and the moves between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from sagaharness.machines.chart import Chart, Guard, Transition, arrow, negation

MAX_MOVES = 200_000
"""Parallel regions multiply. Past this many moves the check is inconclusive."""


class TooLarge(Exception):
    pass


@dataclass(eq=False)
class Node:
    """The states that are active together: one on a flat machine."""

    active: frozenset[str]
    leaves: list[str]
    arrival: Move | None = field(repr=False)
    """The last move of the shortest path here."""
    moves: list[Move] = field(default_factory=list, repr=False)
    refusable: set[str] = field(default_factory=set, repr=False)
    """The triggers all of whose transitions from here can be turned down by their conditions."""

    def __str__(self) -> str:
        return " + ".join(self.leaves)

    @property
    def following(self) -> set[Node]:
        """Where it leads by transitions of its own. A wildcard leads everywhere, so it says nothing of a node."""
        return {move.target for move in self.moves if not move.wildcard} - {self}

    def path(self) -> tuple[str, ...]:
        moves, node = [], self
        while node.arrival:
            moves.append(node.arrival)
            node = node.arrival.source
        return written(node, reversed(moves))


@dataclass(eq=False)
class Move:
    """One thing that a trigger can do in one node. Its conditions may answer either way."""

    source: Node
    target: Node
    trigger: str
    guards: tuple[Guard, ...]
    fired: tuple[Transition, ...]
    wildcard: bool


def written(start: Node, moves: Iterable[Move]) -> tuple[str, ...]:
    return (str(start), *(part for move in moves for part in (arrow(move.trigger, move.guards), str(move.target))))


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    todo = list(found)
    while todo:
        fresh = set(neighbours(todo.pop())) - found
        found |= fresh
        todo += fresh
    return found


def leading_to(goals: Iterable[Node], moves: Iterable[Move]) -> set[Node]:
    """The nodes from which these moves can reach a goal."""
    sources = defaultdict(list)
    for move in moves:
        sources[move.target].append(move.source)
    return reachable(goals, sources.__getitem__)


class StateSpace:
    """`nodes` are in order of their distance from the start."""

    def __init__(self, chart: Chart, possible: Callable[[frozenset[str], str, bool], bool]) -> None:
        """`possible` says if a trigger can come in certain states, given whether they only inherit it."""
        self.chart = chart
        self._order = {name: position for position, name in enumerate(chart.states)}
        self._lineage = {name: chart.lineage(name) for name in chart.states}
        self._from: dict[str, list[Transition]] = defaultdict(list)
        for transition in chart.transitions:
            self._from[transition.source].append(transition)
        wildcards = self._wildcards()
        self.start = self._node(frozenset(name for state in chart.initial for name in self._entering(state)), None)
        self.nodes, self.moves = [self.start], list[Move]()
        known = {self.start.active: self.start}
        self.by_state: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.active:
                self.by_state[name].append(node)
            for trigger, candidates in self._candidates(node).items():
                for active, guards, fired in self._fire(candidates, node.active, (), ()):
                    wildcard = all((trigger, each.dest) in wildcards for each in fired)
                    inherited = all(each.source not in node.leaves for each in fired)
                    if not fired:
                        node.refusable.add(trigger)
                    if not fired or not possible(node.active, trigger, wildcard or inherited):
                        continue
                    move = Move(node, node, trigger, guards, fired, wildcard)
                    if active not in known:
                        known[active] = self._node(active, move)
                        self.nodes.append(known[active])
                    move.target = known[active]
                    node.moves.append(move)
                    self.moves.append(move)
                    if len(self.moves) > MAX_MOVES:
                        raise TooLarge

    def _wildcards(self) -> set[tuple[str, str | None]]:
        outermost = {name for name, state in self.chart.states.items() if state.parent is None}
        sources = defaultdict(set)
        for transition in self.chart.transitions:
            sources[transition.trigger, transition.dest].add(transition.source)
        return {key for key, names in sources.items() if names >= outermost}

    def _node(self, active: frozenset[str], arrival: Move | None) -> Node:
        leaves = active - {self.chart.states[name].parent for name in active}
        return Node(active, sorted(leaves, key=self._order.__getitem__), arrival)

    def _entering(self, name: str) -> set[str]:
        return set(self._lineage[name]).union(*map(self._entering, self.chart.states[name].initial))

    def _candidates(self, node: Node) -> dict[str, list[Transition]]:
        """For each trigger, its transitions in the order in which the machine tries them: innermost first."""
        transitions = [each for name in sorted(node.active, key=self._order.__getitem__) for each in self._from[name]]
        transitions.sort(key=lambda each: (-len(self.chart.lineage(each.scope)), -len(self._lineage[each.source])))
        # A trigger that is a state's `on_final` callback comes only once all of its regions have finished.
        waiting, ready = set[str](), set[str]()
        for name in node.active:
            inside = (leaf for leaf in node.leaves if name in self._lineage[leaf])
            finished = all(self.chart.states[leaf].final for leaf in inside)
            (ready if finished else waiting).update(self.chart.states[name].on_final)
        by_trigger = defaultdict(list)
        for transition in transitions:
            if transition.trigger in ready or transition.trigger not in waiting:
                by_trigger[transition.trigger].append(transition)
        return by_trigger

    def _fire(
        self,
        candidates: list[Transition],
        active: frozenset[str],
        assumed: tuple[Guard, ...],
        fired: tuple[Transition, ...],
    ) -> Iterator[tuple[frozenset[str], tuple[Guard, ...], tuple[Transition, ...]]]:
        """Each way in which one trigger can end. It fires at most one transition in each parallel region."""
        for position, each in enumerate(candidates):
            if each.source not in active or any(self._overlap(each.source, other.source) for other in fired):
                continue
            if any((name, not answer) in assumed for name, answer in each.guards):
                continue
            open_guards = tuple(guard for guard in each.guards if guard not in assumed)
            after = self._after(each, active)
            yield from self._fire(candidates[position + 1 :], after, assumed + open_guards, (*fired, each))
            if not open_guards:
                return
            assumed += (negation(open_guards),)
        yield active, assumed, fired

    def _overlap(self, one: str, other: str) -> bool:
        return one in self._lineage[other] or other in self._lineage[one]

    def _after(self, transition: Transition, active: frozenset[str]) -> frozenset[str]:
        if transition.dest is None:
            return active
        below_scope = self._lineage[transition.dest][len(self.chart.lineage(transition.scope)) :]
        entered = next((name for name in below_scope if name not in active), transition.dest)
        if transition.scope is not None:
            entered = below_scope[0]
        parent = self.chart.states[entered].parent
        siblings = {name for name in active if self.chart.states[name].parent == parent}
        # Among parallel regions only the one entered is restarted; otherwise it replaces its sibling.
        left = {entered} if len(siblings) > 1 else siblings
        kept = frozenset(name for name in active if left.isdisjoint(self._lineage[name]))
        return kept | self._entering(transition.dest)
