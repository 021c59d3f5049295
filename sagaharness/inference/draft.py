"""Write what was observed as steps, with the reason for each guess and a question for all that the runs leave open."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sagaharness.assembly.recipe import Recipe
from sagaharness.inference import arguments, order, pairs
from sagaharness.inference.code import names_in
from sagaharness.inference.first_run import FirstRun
from sagaharness.inference.forward import Forward
from sagaharness.inference.observer import Observer
from sagaharness.inference.operations import offered_beside
from sagaharness.inference.probes import Probe, Prober, calls_in, is_a_slip
from sagaharness.intercept.environment import environment
from sagaharness.model.arguments import item_of, references
from sagaharness.model.errors import SetupError
from sagaharness.model.finding import Question
from sagaharness.model.step import Named, Step
from sagaharness.model.step_kind import StepKind
from sagaharness.reports.tracebacks import short_traceback
from sagaharness.search.runner import Runner

CARRIES_ON = "When it fails, the saga carries on without it."
MAY_BE_MISSED = "That may be meant, or a failure that is missed."


@dataclass
class Inference:
    steps: list[Step]
    escalation: Named | None
    guesses: dict[str, list[str]]
    """For each action, why it is written as it is."""
    remarks: list[str]
    """What was seen and is no step."""
    questions: list[Question]


def infer(recipe: Recipe, events: Sequence[Any]) -> Inference:
    with environment:
        prober = Prober(recipe, events)
        first = FirstRun(prober)
        first.check()
        first.leak()
        prober.learn_paths(calls_in(first.history))
        observer = Observer(prober)
        first.leak()
        if prober.learn_paths([*(forward.call for forward in observer.forwards), *observer.reactions.values()]):
            observer = Observer(prober)
        inference = _Drafter(observer).draft()
        inference.questions[:0] = [*first.questions(), *first.leak()]
        return inference


class _Drafter:
    def __init__(self, observer: Observer) -> None:
        self.observer, self.prober, self.smooth = observer, observer.prober, observer.smooth
        reads = list(filter(self._sounds_like_a_read, observer.forwards))
        observer.pair([each for each in observer.forwards if each not in reads], reads)
        self.lists = [each for each in observer.forwards if each not in reads and self._lists_the_work(each)]
        self.reads = [each for each in (*reads, *self.lists) if each.undo is None]
        self.steps = [each for each in observer.forwards if each not in self.reads]
        if not self.steps:
            raise SetupError("The saga only seems to read, so it has no step. Give an event that makes it act.")
        self.undos = observer.undos
        self.failed_undos = observer.failed_undos()
        self.escalation = observer.escalation(self.failed_undos)
        self.needs = order.prerequisites(self.steps, self.prober)
        recipe = self.prober.runner.recipe
        self.reseeded = Runner(recipe.starting_at(recipe.origin, recipe.seed + 1), self.prober.events).observe(())

    def draft(self) -> Inference:
        steps = list(self._steps())
        questions = [*self._doubts(), *(question for step in self.steps for question in step.questions)]
        guesses = {step.name: step.guesses for step in self.steps}
        return Inference(steps, self.escalation, guesses, list(self._remarks()), questions)

    def _sounds_like_a_read(self, forward: Forward) -> bool:
        return pairs.sounds_like_a_read(forward.call) and not pairs.change_by(forward.call, self.smooth)

    def _lists_the_work(self, forward: Forward) -> bool:
        """Whether it changes no state, has no undo, and answers with a list of what later calls are about."""
        call = forward.call
        if forward.undo or type(call.result) is not list or pairs.change_by(call, self.smooth):
            return False
        later = references([each.args for each in calls_in(self.smooth) if each.tick > call.tick])
        return bool((references(call.result) - references(call.args)) & later)

    def _remarks(self) -> Iterator[str]:
        escalation = self.escalation
        yield from (f"{read.name} is taken for a read, which needs no undo." for read in self.reads)
        for name, provoked in self.observer.provoked_by.items():
            if name not in self.undos and name != escalation:
                yield f"{name} is called after {provoked[0][0].name} fails, but seems to undo no step."
        slips: dict[str, Probe] = {}
        for probe in self.observer.probes:
            errors = [probe.history.error, *(death.error for death in probe.history.deaths)]
            for error in (error for error in errors if error and is_a_slip(error)):
                slips.setdefault(
                    " ".join(short_traceback(error, frames=1).replace("^", "").replace("~", "").split()), probe
                )
        yield from (f"When {probe.struck.name} fails, the saga raises: {text}" for text, probe in slips.items())
        if escalation is not None:
            name = escalation if isinstance(escalation, str) else escalation.__name__
            yield f"{name} is taken for the escalation: it comes when a call keeps failing."
        elif self.undos:
            yield "No escalation was seen: when an undo keeps failing, nobody seems to be told."

    def _doubts(self) -> Iterator[Question]:
        for read in self.lists:
            seen = f"{read.name} answers with a list that later calls work through."
            yield Question(seen, "No state shows whether it also changes something.", "If it does, give it a Step.")
        for step in self.steps:
            undo = self.observer.reactions.get(step.undo or "")
            if undo and step.call.endpoint.is_stub and any(value is None for value in undo.args.values()):
                seen = f"{step.name} is a stub, which answers None, and its undo is handed None."
                yield Question(seen, "The saga may expect a receipt.", "Give the step returns=, or a fake.", step.name)
        calls = (call for probe in self.failed_undos for call in probe.reaction if call.name == self.escalation)
        if (call := next(calls, None)) and not pairs.sounds_like_an_escalation(call):
            seen = f"{call.name} is all that the saga does when an undo keeps failing."
            yield Question(seen, "As the escalation, it excuses what is left.", "If no person acts on it, take it out.")
        for step in self.steps[1:]:
            if pairs.sounds_like_an_undo(step.name):
                seen = f"{step.name} sounds like an undo, yet comes with no fault."
                yield Question(
                    seen, "That run may have failed.", "Give fakes that let it succeed: a stub answers None."
                )

    def _steps(self) -> Iterator[Step]:
        pivots: list[str] = []
        for position, forward in enumerate(self.steps):
            waits_for = self.needs.get(forward.name, pivots)
            kind = self._kind(forward, past_the_pivot=any(pivot in waits_for for pivot in pivots))
            pivots += [forward.name] * (kind in ("pivot", "retriable"))
            options = arguments.repeats(forward, self.prober, self.smooth, self.reseeded)
            options |= arguments.ignored(forward, [*self.observer.probes, *self.failed_undos], self.prober.events)
            options |= self._needs(forward, self.steps[:position]) | self._varies(forward) | self._refusals(forward)
            if kind == "compensable" and (forward.stands_in_for or self._is_skipped(forward)):
                options["optional"] = True
                forward.guesses.append("It is taken for optional: the saga can go on without it.")
                if not (forward.stands_in_for or self._has_fallback(forward)):
                    forward.ask(CARRIES_ON, MAY_BE_MISSED, "If it must happen, take out optional=True.")
            yield Step(forward.name, forward.undo, kind=kind, **options)

    def _has_fallback(self, forward: Forward) -> bool:
        return any(each.stands_in_for is forward for each in self.steps)

    def _is_skipped(self, forward: Forward) -> bool:
        probe = forward.refusal
        if not probe or probe.came_through or not self.observer.carries_on(probe):
            return False
        if any(call.name == self.escalation for call in probe.reaction):
            return False
        # With no call that comes after it, nothing shows that the saga went on, rather than had nothing left to do.
        is_beside = any(not self._waits(each, forward) for each in self._after(forward))
        return bool(probe.reaction) or not (forward.undo or is_beside)

    def _waits(self, later: Forward, earlier: Forward) -> bool:
        return later.name not in self.needs or earlier.name in self.needs[later.name]

    def _after(self, forward: Forward) -> list[Forward]:
        return self.steps[self.steps.index(forward) + 1 :]

    def _rolls_back(self, probes: Sequence[Probe]) -> bool:
        return any(call.name in self.undos for probe in probes for call in probe.reaction)

    def _is_a_notice(self, forward: Forward) -> bool:
        """Whether it is also made when the saga has given up before it."""
        waits_for = self.needs.get(forward.name, ())
        refusals = [each.refusal for each in self.steps if each.name in waits_for and each.refusal]
        return forward.undo is None and any(
            forward.name in {call.name for call in probe.reaction} and not self.observer.carries_on(probe)
            for probe in refusals
        )

    def _kind(self, forward: Forward, past_the_pivot: bool) -> StepKind:
        probe, guess = forward.refusal, forward.guesses.append
        later = [each for each in self._after(forward) if not self._is_a_notice(each)]
        if forward.undo:
            return "compensable"
        if self._is_a_notice(forward):
            guess("It is taken for best effort: it is also sent when the saga fails, so it seems to be a notice.")
            if pairs.change_by(forward.call, self.smooth):
                seen = "It changes a state even when the saga has given up."
                forward.ask(seen, "That may be a bug.", 'If it belongs only to a success, write kind="pivot".')
            return "best_effort"
        if probe is None and not forward.call.endpoint.is_command:
            forward.ask(
                "No run with a fault got as far.", "So its failure was not seen.", "Write its undo or its kind."
            )
            return "compensable" if later else "pivot"
        if probe is None:
            forward.ask("It has no reply.", "So it could not be made to fail.", "Give it a handler, and infer again.")
            return "compensable" if later else "best_effort"
        if (
            not self._insists(forward)
            and self._is_skipped(forward)
            and not (past_the_pivot and probe.tries > 1)
            and (self.undos or later)
        ):
            return self._kind_of_skipped(forward, past_the_pivot)
        if past_the_pivot:
            guess("It is taken for retriable: it comes after the pivot, and its failure undoes nothing.")
            return "retriable"
        is_beside = not all(self._waits(each, forward) for each in later)
        may_go_back = any(self._rolls_back(each.probes) for each in later)
        if self._insists(forward) and not may_go_back:
            guess("It is taken for retriable: the saga tries it until it works or someone is told, and undoes nothing.")
            return "retriable"
        if (
            may_go_back
            or is_beside
            or (not self.undos and not probe.came_through and not all(map(self._insists, later)))
        ):
            fix = 'Write its undo; or, if it may stay, kind="best_effort".'
            forward.ask("It stays in effect when another step fails.", "That may be a bug.", fix)
            return "compensable"
        if undo := self._unused_undo(forward):
            forward.undo = undo
            guess(
                f"{undo} is taken for its undo, though no run sent it: its participant has it, and it sounds like one."
            )
            return "compensable"
        if undo := self._undo_like_the_others(forward):
            forward.undo = undo
            guess(f"{undo} is taken for its undo, though no run sent it: each like step before it is undone so.")
            return "compensable"
        guess("It is taken for the pivot: once it has taken effect, no failure undoes anything.")
        if self._gives_up_in_doubt(forward) or not self.undos:
            forward.ask(
                "No run undid it.", "A missing undo looks like a pivot.", "If it has one, put undo= in place of kind=."
            )
        return "pivot"

    def _insists(self, forward: Forward) -> bool:
        def is_outlasted(probe: Probe) -> bool:
            return probe.came_through or any(call.name == self.escalation for call in probe.reaction)

        probes = forward.probes
        return bool(probes) and not self._rolls_back(probes) and all(map(is_outlasted, probes))

    def _kind_of_skipped(self, forward: Forward, past_the_pivot: bool) -> StepKind:
        seen, why = CARRIES_ON, MAY_BE_MISSED
        undone = {each.call.endpoint.participant for each in self.steps[: self.steps.index(forward)] if each.undo}
        if forward.call.endpoint.participant in undone - {None}:
            forward.guesses.append("It is taken for required: it seems to complete an earlier step on its participant.")
            forward.ask(seen, why, 'If it may be left out, write kind="best_effort".')
            return "retriable" if past_the_pivot else "pivot"
        forward.guesses.append("It is taken for best effort.")
        forward.ask(seen, why, 'If it must happen, write kind="retriable" or "pivot".')
        return "best_effort"

    def _gives_up_in_doubt(self, forward: Forward) -> bool:
        """A saga that knew it for a pivot would not roll back when only the reply is lost."""
        return self._rolls_back([probe for probe in forward.probes if probe.kind == "lost_reply"])

    def _unused_undo(self, forward: Forward) -> str | None:
        if not self._gives_up_in_doubt(forward):
            return None
        mentioned = {name for function in self.prober.saga for name in names_in(function.__code__)}
        offered = filter(pairs.sounds_like_an_undo, offered_beside(forward.call, mentioned))
        participant = forward.call.endpoint.participant
        if any(each.call.endpoint.participant == participant for each in self.steps if each is not forward):
            offered = filter(lambda name: name not in self.undos and pairs.likeness(forward.name, name), offered)
        found = [name for name in offered if name not in self.observer.usual]
        return found[0] if len(found) == 1 else None

    def _undo_like_the_others(self, forward: Forward) -> str | None:
        """For a participant that does not show what it offers, where several others take the same pair of calls."""
        participant, _, operation = forward.name.partition(".")
        if not self._gives_up_in_doubt(forward) or not forward.call.endpoint.is_stub:
            return None
        undos = [
            (each.undo or "").removeprefix(f"{each.call.endpoint.participant}.")
            for each in self.steps
            if each is not forward and each.name.partition(".")[2] == operation
        ]
        return f"{participant}.{undos[0]}" if len(undos) > 1 and len(set(undos)) == 1 and undos[0] else None

    def _needs(self, forward: Forward, earlier: list[Forward]) -> dict[str, Any]:
        if forward.route or not earlier or earlier[-1].route:
            return {}
        if (needs := order.direct(forward.name, self.needs)) == [earlier[-1].name]:
            return {}
        forward.guesses.append("Its needs are the steps whose answers it waits for.")
        return {"needs": needs}

    def _varies(self, forward: Forward) -> dict[str, Any]:
        """Whether the saga makes up for one refused call of several with other arguments in the rest."""
        usual = self.smooth.by_name.get(forward.name, ())
        probe = self.prober.probe((), forward.call, "error", times=1) if len(usual) > 1 else None
        if not probe or not self.observer.carries_on(probe):
            return {}
        done = [call for call in probe.history.by_name[forward.name] if call.seen == "ok"]
        if not 0 < len(done) < len(usual):
            return {}
        if set(map(item_of, done)) <= set(map(item_of, usual)):
            seen = "When one of its calls is refused, the saga goes on with the rest."
            forward.ask(seen, MAY_BE_MISSED, "If it is meant, add varies=True.")
            return {}
        forward.guesses.append("It varies: when one of its calls is refused, the others make up for it.")
        return {"varies": True}

    def _refusals(self, forward: Forward) -> dict[str, Any]:
        call, refusal = forward.call, self.prober.refusals.get(forward.name)
        if call.name in self.prober.unheeded and refusal is None:
            seen = f"Its fake can also answer {self.prober.unheeded[call.name]!r}, and the saga takes no notice."
            forward.ask(seen, "That may be a refusal.", "If it is, give it as fails_with=.")
        elif refusal is None and call.endpoint.is_command and call.result is not None:
            fix = "Give that reply as fails_with=, or [] if there is none."
            forward.ask("No reply was found that refuses it.", "So the saga's answer to one was not seen.", fix)
        return {} if refusal is None else {"fails_with": refusal}
