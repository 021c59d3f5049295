"""Judge a `transitions` machine against a graph, without running it."""

from collections.abc import Iterator
from typing import Any

from sagaharness.machines.chart import read_chart
from sagaharness.machines.effects import Effect, EffectTracer, Trace, conditions_of
from sagaharness.machines.outcomes import Change, Outcomes
from sagaharness.machines.questions import Questions
from sagaharness.machines.regions import Regions
from sagaharness.machines.state_space import MAX_MOVES, Move, Node, TooLarge, leading_to, reachable
from sagaharness.machines.steps import MappedStep, map_step, state_names
from sagaharness.model.errors import SetupError, nearest
from sagaharness.model.finding import Finding, FindingKind, Question, Result
from sagaharness.model.graph import Graph
from sagaharness.model.values import one_or_many


def check_machine(graph: Graph, machine: object, escalation_states: Any, trusted_conditions: Any) -> Result:
    chart = read_chart(machine)
    if not chart.initial:
        raise SetupError("The machine has no initial state, so no path starts anywhere. Give it initial=.")
    steps = [map_step(step, chart) for step in graph.steps]
    escalations = state_names(escalation_states, chart, "escalation_states")
    trusted = None if trusted_conditions is None else chart.conditions_named(one_or_many(trusted_conditions))
    try:
        regions = Regions(chart, [mapped for mapped in steps if mapped.action.states], escalations)
    except TooLarge:
        return Result(doubts=[f"The machine has over {MAX_MOVES:,} moves. Check its parallel regions one at a time."])
    outcomes = Outcomes(regions)
    result = _gaps(steps, outcomes)
    if regions.steps:
        may_escalate = outcomes.only_after_faults() if graph.escalation and escalation_states is None else set()
        questions, tracer = Questions(outcomes, may_escalate), EffectTracer(graph, outcomes, may_escalate, trusted)
        result.findings += [*_ways_out(regions, questions, trusted), *_idle_timeouts(regions)]
        result.findings += [*_dead_ends(regions, questions), *_broken_rules(tracer, questions)]
        result.questions += questions.all()
    return result


def _ways_out(regions: Regions, questions: Questions, trusted: frozenset[str] | None) -> Iterator[Finding]:
    for mapped in regions.steps:
        step, triggers = mapped.step, regions.chart.triggers
        for cause, call, phase, may_retry in (
            ("no_way_out", step.action, mapped.action, step.kind == "retriable"),
            ("no_way_out_of_undo", step.undo, mapped.undo, True),
        ):
            for failure in phase.failures:
                node = _trap(regions, phase.states, failure, may_retry)
                if not node and (move := _guarded(regions, phase.states, failure, trusted or frozenset())):
                    if trusted is None:
                        questions.ask_about_guards(move.source, failure, conditions_of(move))
                    else:
                        node = move.source
                if node:
                    advice = f"Add a transition on {failure} that leaves it."
                    if failure not in triggers and (guess := nearest(failure, triggers, cutoff=0.8)):
                        advice += f" The machine has no such trigger. Did you mean {guess!r}?"
                    message = f"{node} has no way out when {call} fails with {failure}"
                    yield Finding("stuck", step.action, message, cause=cause, advice=advice, path=node.path())


def _trap(regions: Regions, states: frozenset[str], failure: str, may_retry: bool) -> Node | None:
    """The nearest node in a state that a failure cannot leave. Of a state's children, one with a way out will do."""
    for name in sorted(states):
        nodes = regions.space.by_state[name]
        nodes = [node for node in nodes if node not in regions.ends] or nodes
        moves = (move for node in nodes for move in node.moves if move.trigger == failure)
        if nodes and not any(may_retry or move.target is not move.source for move in moves):
            return nodes[0]
    return None


def _guarded(regions: Regions, states: frozenset[str], failure: str, trusted: frozenset[str]) -> Move | None:
    """A way out on this failure whose conditions may turn it down, as may those of each other way."""
    nodes = (node for name in sorted(states) for node in regions.space.by_state[name] if failure in node.refusable)
    moves = (move for node in nodes for move in node.moves if move.trigger == failure)
    return next((move for move in moves if not trusted.issuperset(conditions_of(move))), None)


def _idle_timeouts(regions: Regions) -> Iterator[Finding]:
    for name, state in regions.chart.states.items():
        nodes = [node for node in regions.space.by_state[name] if node not in regions.ends]
        is_all_triggers = state.on_timeout and regions.chart.triggers.issuperset(state.on_timeout)
        if is_all_triggers and nodes and not any(m.trigger in state.on_timeout for at in nodes for m in at.moves):
            trigger = state.on_timeout[0]
            step = next((each.step.action for each in regions.steps if nodes[0] in regions.doing[each]), None)
            message = f"{name} has no way out when it times out"
            advice = f"Add a transition on {trigger} that leaves it."
            yield Finding("stuck", step, message, cause="no_way_out", advice=advice, path=nodes[0].path())


def _dead_ends(regions: Regions, questions: Questions) -> Iterator[Finding]:
    moves = regions.space.moves
    can_end = leading_to(regions.ends | regions.escalations, moves)
    reported: set[Node] = set()
    # Sinks first: a node that leads only to one is not a finding of its own.
    trapped = sorted((at for at in regions.space.nodes if at not in can_end), key=lambda at: not _is_sink(at))
    for node in trapped:
        if node in reported:
            continue
        upstream = leading_to([node], moves)
        if not reachable([node], lambda at: (move.target for move in at.moves)) <= upstream:
            continue
        reported |= upstream
        if node in questions.may_escalate:
            questions.escalations.add(node)
            continue
        owners = (each for each in regions.steps if node in regions.doing[each] or node in regions.undoing[each])
        yield Finding(
            "stuck",
            next((each.step.action for each in owners), None),
            f"{node} is a dead end: " + ("no transition leaves it" if _is_sink(node) else "it only leads round a loop"),
            cause="dead_end",
            advice="Add a way from it to a final state. If the saga is meant to end here, mark it final=True.",
            path=node.path(),
        )


def _is_sink(node: Node) -> bool:
    return all(move.target is node for move in node.moves)


def _broken_rules(tracer: EffectTracer, questions: Questions) -> Iterator[Finding]:
    steps = [mapped for mapped in tracer.regions.steps if mapped.step.kind != "best_effort"]
    violations = [(mapped, cause, trace) for mapped in steps for cause, trace in tracer.violations(mapped)]
    for mapped, _, trace in (each for each in violations if each[1] == "action_twice"):
        questions.ask_about_repeat(mapped, trace)
    violations = [each for each in violations if each[1] != "action_twice"]
    past_pivot = [(trace, trace.edges()) for mapped, _, trace in violations if mapped.step.kind == "pivot"]
    found: set[tuple[MappedStep, str]] = set()
    for mapped, cause, trace in violations:
        # Past a pivot, the cause is what went unfinished or was undone, not each effect that stands.
        earlier = (start for other, start in past_pivot if other is not trace)
        if cause == "left_standing" and any(trace.edges()[: len(start)] == start for start in earlier):
            continue
        if (mapped, cause) not in found and not questions.ask_about(mapped, trace):
            found.add((mapped, cause))
            yield _finding(mapped, cause, trace, tracer)


def _finding(mapped: MappedStep, cause: str, trace: Trace, tracer: EffectTracer) -> Finding:
    step = mapped.step
    kind: FindingKind = "asymmetric"
    if cause == "undo_never_done":
        why = "was never tried" if trace.effect is Effect.UNTRIED else "definitely failed"
        message = f"{trace.node} undoes {step.action}, which {why}"
        advice = "Lead this transition past the undo."
    elif cause == "undo_out_of_order":
        needed = tracer.graph.prerequisites[step.action]
        early = [each.step.action for edge in trace.edges()[:-1] for each in edge.undoes if each.step.action in needed]
        message = f"undos out of order: {early[-1]} is undone before {step.action}, which needs it"
        advice = "Undo the later step first. If the two are independent, say so with needs=."
    elif cause == "undo_after_pivot":
        message = f"{trace.node} undoes {trace.edges()[-1].undoes[0].step.action} after the pivot {step.action}"
        advice = "Past the pivot, go only forward: retry, or escalate."
    else:
        kind = "incomplete"
        message, advice = _left_standing(mapped, trace, tracer)
    return Finding(kind, step.action, message, cause=cause, advice=advice, path=trace.path())


def _left_standing(mapped: MappedStep, trace: Trace, tracer: EffectTracer) -> tuple[str, str]:
    action, ending = mapped.step.action, f"the saga ends in {trace.node}"
    if trace.effect is Effect.UNDO_FAILED:
        advice = "Retry the undo, or escalate: give the graph an escalation, and check() its escalation_states=."
        return f"{ending} although the undo of {action} did not succeed", advice
    if trace.effect is Effect.UNKNOWN:
        trigger = [edge.move.trigger for edge in trace.edges() if Change.UNKNOWN in edge.changes.get(mapped, ())][-1]
        remedy = "Undo the step too, retry it" if mapped.step.undo else "Retry it"
        advice = f"{trigger} does not say that the call failed. {remedy}, or escalate (see escalation_states=)."
        return f"{ending} although {action} may have taken effect", advice
    lacking = [each.step.action for each, bit in tracer.bits.items() if trace.missing & bit]
    if mapped.step.kind != "compensable":
        return f"{ending} past {action}, which cannot be undone, without {lacking[0]}", "Retry that step, or escalate."
    advice = f"Lead this path through the undo. If the saga succeeds here without {lacking[0]}, make that optional."
    return f"{ending} with {action} standing and never undone", advice


def _gaps(steps: list[MappedStep], outcomes: Outcomes) -> Result:
    """What cannot be checked. A step that the saga can do without gets only a note, unless it is all that there is."""
    result, regions = Result(), outcomes.regions
    for mapped in steps:
        action, states = mapped.step.action, mapped.action.states
        gaps = result.doubts if mapped.step.required else result.notes
        if not states and (mapped.step.required or not regions.steps):
            why, fix = "So it cannot be found on the machine.", f"Give Step({action!r}) a machine_state=."
            result.questions.append(Question(f"{action} has no machine_state.", why, fix, action))
        elif not states:
            gaps.append(f"{action} has no machine_state, so it was not checked.")
        elif not regions.doing[mapped]:
            gaps.append(f"No path reaches {min(states)}, so {action} was not checked.")
        elif mapped in outcomes.blocked:
            gaps.append(f"No path goes on from {min(states)} to finish the saga with {action} done.")
        elif not mapped.action.failures and mapped.step.fails_with != [] and mapped.step.kind != "best_effort":
            result.notes.append(f"{action} names no trigger in fails_with, so its way out on failure was not checked.")
    return result
