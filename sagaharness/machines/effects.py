"""Follow one step's effect through a machine, along all paths at once.

Paths that reach a node with the effect in the same condition are one from there on. So the work grows with
steps times moves, and never with the number of paths.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from sagaharness.machines.chart import Guard, negation
from sagaharness.machines.outcomes import Change, Outcomes
from sagaharness.machines.state_space import Move, Node, written
from sagaharness.machines.steps import MappedStep
from sagaharness.model.graph import Graph


class Effect(IntEnum):
    UNTRIED = auto()
    UNDER_WAY = auto()
    FAILED = auto()
    UNKNOWN = auto()
    EITHER = auto()
    UNDECLARED = auto()
    DONE = auto()
    OVERTAKEN = auto()
    """Done, and the undo of a step that it needs has begun."""
    UNDONE = auto()
    UNDO_FAILED = auto()
    UNDO_UNDECLARED = auto()


ABSENT = {Effect.UNTRIED, Effect.FAILED}
IN_DOUBT = {Effect.UNKNOWN, Effect.UNDECLARED}
NOT_UNDONE = {Effect.UNDO_FAILED, Effect.UNDO_UNDECLARED}
STANDING = {Effect.DONE, Effect.OVERTAKEN, *IN_DOUBT, *NOT_UNDONE}
UNSETTLED = {Effect.UNDER_WAY, Effect.FAILED, Effect.EITHER, *IN_DOUBT}
CHANGES: dict[Change, dict[Effect, Effect]] = {
    Change.BEGUN: dict.fromkeys([*ABSENT, Effect.UNDONE], Effect.UNDER_WAY),
    Change.SUCCEEDED: dict.fromkeys(Effect, Effect.DONE),
    Change.FAILED: {Effect.UNDER_WAY: Effect.FAILED} | dict.fromkeys(IN_DOUBT, Effect.EITHER),
    Change.UNKNOWN: dict.fromkeys(UNSETTLED - {Effect.UNDECLARED}, Effect.UNKNOWN),
    Change.EITHER: dict.fromkeys([*UNSETTLED, Effect.DONE], Effect.EITHER),
    Change.UNDECLARED: dict.fromkeys(UNSETTLED, Effect.UNDECLARED),
    Change.UNDO_BEGUN: dict.fromkeys(set(Effect) - ABSENT, Effect.UNDONE),
    Change.UNDO_FAILED: {Effect.UNDONE: Effect.UNDO_FAILED},
    Change.UNDO_UNDECLARED: {Effect.UNDONE: Effect.UNDO_UNDECLARED},
}
OF_UNDOS = (Change.UNDO_BEGUN, Change.UNDO_FAILED, Change.UNDO_UNDECLARED)


@dataclass(frozen=True, slots=True)
class Edge:
    """A move, with what it means worked out once for all walks."""

    move: Move
    changes: dict[MappedStep, list[Change]]
    undoes: list[MappedStep]
    excuse: bool
    gained: int
    lost: int
    """The required steps that stand after it, and those that no longer do, as bits."""


class Trace(NamedTuple):
    """The shortest path to a node with the effect in some condition."""

    node: Node
    effect: Effect
    excused: bool
    missing: int
    """The required steps that do not stand, as bits."""
    defied: tuple[str, ...] = ()
    """The conditions that the path needs to be wrong about the effect."""
    edge: Edge | None = None
    previous: Trace | None = None

    def history(self) -> list[Trace]:
        traces = [self]
        while previous := traces[-1].previous:
            traces.append(previous)
        return traces[::-1]

    def edges(self) -> list[Edge]:
        return [trace.edge for trace in self.history() if trace.edge]

    def path(self) -> tuple[str, ...]:
        moves = [edge.move for edge in self.edges()]
        return written(moves[0].source if moves else self.node, moves)


Choice = tuple[str, tuple[Guard, ...]]


class EffectTracer:
    def __init__(
        self, graph: Graph, outcomes: Outcomes, may_escalate: set[Node], trusted: frozenset[str] | None
    ) -> None:
        """`trusted` names the conditions that remember what became of a step, if the user has said which do."""
        self.graph, self.outcomes, self.regions, self.trusted = graph, outcomes, outcomes.regions, trusted
        self.handovers, steps = may_escalate | self.regions.escalations, self.regions.steps
        self.bits = {each: 1 << position for position, each in enumerate(steps) if each.step.required}
        self.edges = {
            node: [self._edge(move) for move in node.moves if not self.regions.is_aftermath(move)]
            for node in self.regions.space.nodes
        }
        self.telling: dict[MappedStep, list[Choice]] = {}
        """The conditions that may ask whether a step was done. Empty for the walks that find them."""
        guarded = {each for edges in self.edges.values() for edge in edges if edge.move.guards for each in edge.undoes}
        self.telling = {each: self._telling_conditions(each) for each in steps if each in guarded}

    def _edge(self, move: Move) -> Edge:
        changes = self.outcomes.changes.get(move, {})
        # An undeclared outcome is asked about for its own step, and not held against the others.
        gained = sum(
            self.bits.get(each, 0) for each in changes if {Change.SUCCEEDED, Change.UNDECLARED} & {*changes[each]}
        )
        lost = sum(self.bits.get(each, 0) for each in changes if {Change.FAILED, Change.UNDO_BEGUN} & {*changes[each]})
        undoes = [each for each in changes if Change.UNDO_BEGUN in changes[each]]
        return Edge(move, changes, undoes, move in self.outcomes.excuses, gained, lost)

    def _telling_conditions(self, mapped: MappedStep) -> list[Choice]:
        """A condition that guards an undo, and is met both with and without the effect, may tell them apart."""
        met: dict[Choice, set[bool]] = defaultdict(set)
        for before, trace in self._walk(mapped):
            if trace.edge and trace.edge.move.guards and mapped in trace.edge.undoes:
                move = trace.edge.move
                met[move.trigger, move.fired[0].guards or move.guards].add(before in ABSENT)
        return [choice for choice, cases in met.items() if len(cases) == 2]

    def violations(self, mapped: MappedStep) -> Iterator[tuple[str, Trace]]:
        """Each rule that the machine can break for this step, with a trace that breaks it. The shortest come first."""
        step = mapped.step
        # A state that undoes several steps picks those that were done.
        shared = any(other is not mapped and other.undo.states & mapped.undo.states for other in self.regions.steps)
        for before, trace in self._walk(mapped):
            if trace.edge and trace.edge.undoes:
                if mapped in trace.edge.undoes and before in ABSENT and not shared:
                    yield "undo_never_done", trace
                elif mapped in trace.edge.undoes and before is Effect.OVERTAKEN:
                    yield "undo_out_of_order", trace
                elif step.kind == "pivot" and before is Effect.DONE:
                    yield "undo_after_pivot", trace
            is_begun = trace.edge and trace.edge.changes.get(mapped, ())[-1:] == [Change.BEGUN]
            if is_begun and trace.effect is Effect.DONE and not (step.key or step.idempotent or step.varies):
                yield "action_twice", trace
            if trace.node in self.regions.ends and trace.effect in STANDING and not self._handed_over(trace):
                committed = not trace.missing and trace.effect in (Effect.DONE, Effect.OVERTAKEN)
                if not committed:
                    yield "left_standing", trace

    def _handed_over(self, trace: Trace) -> bool:
        return trace.excused and trace.node in self.regions.escalations

    def _walk(self, mapped: MappedStep) -> Iterator[tuple[Effect, Trace]]:
        """Each trace, shortest first, with the effect as it was just before any undo that its last edge begins."""
        start, needed = self.regions.space.start, self.graph.prerequisites[mapped.step.action]
        effect = Effect.UNDER_WAY if start in self.regions.doing[mapped] else Effect.UNTRIED
        queue = deque([Trace(start, effect, False, sum(self.bits.values()))])
        seen: dict[tuple[Node, Effect, bool, tuple[str, ...]], int] = {}
        while queue:
            trace = queue.popleft()
            for edge in self.edges[trace.node]:
                effect = before = trace.effect
                for change in edge.changes.get(mapped, ()):
                    effect = CHANGES[change].get(effect, effect)
                    before = before if change in OF_UNDOS else effect
                defied = self._defied(edge.move, mapped, before) if edge.move.guards else ()
                if defied and self.trusted is not None:
                    if self.trusted.issuperset(defied):
                        continue
                    defied = ()
                if effect is Effect.DONE and any(each.step.action in needed for each in edge.undoes):
                    effect = Effect.OVERTAKEN
                node, excused, defied = edge.move.target, trace.excused or edge.excuse, trace.defied or defied
                onward = Trace(node, effect, excused, trace.missing & ~edge.gained | edge.lost, defied, edge, trace)
                yield before, onward
                # A longer path matters only if it lacks a required step that no shorter one did.
                known = seen.get((node, effect, excused, defied))
                over = self._handed_over(onward) or (node is start and start in self.regions.ends)
                if (known is None or onward.missing & ~known) and not over:
                    seen[node, effect, excused, defied] = onward.missing | (known or 0)
                    queue.append(onward)

    def _defied(self, move: Move, mapped: MappedStep, effect: Effect) -> tuple[str, ...]:
        """The conditions that must answer against what is known of the effect, for this move to be taken."""
        for asked, choices in self.telling.items():
            # A step is not done without those that it needs.
            implied = asked is mapped or mapped.step.action in self.graph.prerequisites[asked.step.action]
            present = asked is mapped and (effect in STANDING or move.source in self.regions.undoing[mapped])
            for guards in (guards for trigger, guards in choices if trigger == move.trigger):
                says_done, says_not = set(guards) <= set(move.guards), negation(guards) in move.guards
                if (implied and effect in ABSENT and says_done) or (present and says_not):
                    return conditions_of(move)
        if effect not in NOT_UNDONE or move.target in self.handovers:
            return ()
        # After a failed undo, a condition that can lead to the escalation may remember it.
        rivals = (other.target for other in move.source.moves if other.trigger == move.trigger)
        return () if self.handovers.isdisjoint(rivals) else conditions_of(move)


def conditions_of(move: Move) -> tuple[str, ...]:
    """All that choose between this move and the others on its trigger."""
    rivals = (other for other in move.source.moves if other.trigger == move.trigger)
    return tuple(dict.fromkeys(name for other in rivals for each in other.fired for name, _ in each.guards))
