"""A `SagaHarness` in the place of a dispatch function: its commands and calls are the effects."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import EnumType
from functools import partial
from inspect import getmembers, isfunction, ismodule
from itertools import pairwise
from typing import Any

from sagaharness.assembly import fault_targets
from sagaharness.harness import SagaHarness
from sagaharness.kernel.source import owner_of
from sagaharness.model.copies import copied
from sagaharness.model.errors import SetupError
from sagaharness.model.messages import is_record_class
from sagaharness.model.together import flattened, together
from sagaharness.reports.masking import show
from sagaharness.reports.text import render_finding
from sagaharness.search.invariants import sent_calls
from sagaharness.stepping import assertions
from sagaharness.stepping.run import send_copy
from sagaharness.stories.effects import effect_of_call
from sagaharness.stories.loading import StorySource, as_story
from sagaharness.stories.replies import OwnReplies
from sagaharness.stories.result import Miss, Played, StoryResult
from sagaharness.stories.saved import filled
from sagaharness.stories.stages import Stage, wait_for
from sagaharness.stories.story import TIME_PASSES, Event, Scene, Story
from sagaharness.stories.typed import Known, Types, build_event, by_kind
from sagaharness.world.simulation import Simulation


def story_events(story: StorySource, harness: SagaHarness, *, event_types: Types | None = None) -> list[Any]:
    """The story's events and the time between them, for the harness's `explore`, `fuzz` or `run`."""
    story, known = as_story(story), classes_near(harness) | by_kind(event_types, "kind")
    events: list[Any] = []
    for before, scene in pairwise([story.events[0], *story.events]):
        if scene.at > before.at:
            events.append(scene.at - before.at)
        try:
            fields = filled(scene.fields, {})
        except KeyError as error:
            message = f"A search cannot fill in the saved {error}, which a fault may keep from existing. Write it out."
            raise story.document.error(["events", scene.index], message) from None
        if scene.kind != TIME_PASSES:
            events.append(build_event(story, scene, fields, known))
            if len(group := story.racing_with(scene)) > 1 and scene.index == group[-1]:
                events[-len(group) :] = [together(*events[-len(group) :])]
    return events


def classes_near(harness: SagaHarness) -> Known:
    """The classes of the harness's own events, and the data classes that its saga's modules can see."""
    recipe = harness.recipe
    parts = (recipe.factory, *recipe.hooks.values(), *map(type, flattened(harness.events)))
    modules = (sys.modules.get(getattr(getattr(part, "func", part), "__module__", "")) for part in parts if part)
    found = [each for module in modules if module for each in vars(module).values()]
    own = [
        each for each in found if ismodule(each) and owner_of(getattr(each, "__file__", None) or "<frozen") == "user"
    ]
    found = [*(each for module in own for each in vars(module).values()), *found]
    data = [
        each for each in found if (is_record_class(each) or isinstance(each, EnumType)) and each is not recipe.factory
    ]
    # A saga that reads `event.kind` wants the story's own events, whatever classes happen to lie near it.
    if "kind" in (used := _names_used((recipe.factory, *recipe.hooks.values()))):
        data = [cls for cls in data if cls.__name__ in used or "kind" in (*dir(cls), *_declared(cls))]
    given = [type(event) for event in flattened(harness.events) if not isinstance(event, Event | dict | timedelta)]
    return by_kind([cls for cls in (*data, *given) if cls.__module__ != "builtins"], "kind")


def _declared(cls: type) -> list[str]:
    return [name for base in cls.__mro__ for name in getattr(base, "__annotations__", ())]


def _names_used(parts: tuple[Any, ...]) -> set[str]:
    """The globals and attributes that these functions, and the methods of these classes, mention."""
    methods = [method for part in parts if isinstance(part, type) for _, method in getmembers(part, isfunction)]
    return {name for each in (*parts, *methods) if isfunction(each) for name in each.__code__.co_names}


class HarnessStage:
    """Afterwards the story's run is the harness's current one, so its assertions and fakes can be used."""

    def __init__(self, harness: SagaHarness, story: Story, seed: int, event_types: Known) -> None:
        if story.expect_consistent and not (harness.graph or harness.recipe.invariants):
            message = "expect_consistent has nothing to judge by. Give the harness a graph or invariants."
            raise story.document.error(["expect_consistent"], message)
        self.run = harness.begin(now=story.start, seed=seed)
        self.story, self.racing = story, list[Any]()
        self.at, self.calls_seen = story.start, 0
        self.replies = OwnReplies.of(story, event_types)
        kinds = {event_types.get(scene.kind, scene.kind) for scene in story.events}
        for position, fault in enumerate(story.faults):
            try:
                fault_targets.check_target(fault, harness.recipe, harness.participants, (*harness.events, *kinds))
            except SetupError as error:
                raise story.document.error(["faults", position], str(error)) from None
            self.run.simulation.injector.arm(fault)

    @contextmanager
    def opened(self) -> Iterator[Stage]:
        yield self

    def play(self, played: Played, event: Any, following: Scene | None) -> None:
        """An event owns what is sent until the next one, unless that one is `time_passes` and owns the wait."""
        scene = played.scene
        if len(group := self.story.racing_with(scene)) > 1:
            # They go as one, so the last of them owns what they all send.
            self.racing.append(event)
            if scene.index != group[-1]:
                return
            event, self.racing = together(*self.racing), []
        self.replies = self.replies.during(scene)
        if scene.kind == TIME_PASSES:
            self._wait_until(scene.at)
        else:
            self.run.inputs.append(copied(event))
            self._move(partial(send_copy, event))
            if following is None:
                self.run.finish(())
            elif following.at == scene.at:
                self._move(_wait_for_replies)
        if following and following.kind != TIME_PASSES:
            self._wait_until(following.at)
        history = self.run.simulation.history
        played.effects += (effect_of_call(call, scene.index) for call in sent_calls(history, self.calls_seen))
        self.calls_seen = len(history.calls)

    def _wait_until(self, at: datetime) -> None:
        if at > self.at:
            self.run.inputs.append(at - self.at)
            self.at = at
            self._move(lambda simulation: simulation.pass_time(max(at - simulation.now, timedelta(0))))

    def _move(self, move: Callable[[Simulation], object]) -> None:
        is_left_to_story = self.replies.is_left_to_story

        def answering(simulation: Simulation) -> None:
            exchange = simulation.exchange
            exchange.automatic, exchange.is_left_to_test = True, is_left_to_story
            simulation.boot()
            move(simulation)
            # Two commands may have waited for the one reply that has now gone.
            exchange.waiting += (call for call in exchange.left_to_test if not is_left_to_story(call))
            exchange.left_to_test = list(filter(is_left_to_story, exchange.left_to_test))
            simulation.settle()
            exchange.automatic = False

        self.run.moves.append(answering)
        with self.run.simulation as simulation:
            answering(simulation)

    def conclude(self, result: StoryResult) -> None:
        if result.events_executed == len(result.story.events) and not result.error:
            if result.played[-1].scene.kind == TIME_PASSES:
                self.run.finish(())
            judgement = self.run.judgement()
            if result.story.expect_consistent is False:
                judgement.violations = [each for each in judgement.violations if each.kind == "unhandled"]
            for name in sorted(set(result.story.unanswered).difference(judgement.history.by_name)):
                result.failed.append(Miss(None, f"unanswered names {name!r}, which the saga never sent."))
            report = assertions.report_of(self.run, judgement)
            result.findings += report.findings
            result.failed += (Miss(None, render_finding(finding)) for finding in report.findings)
            questions = (judgement.history if result.story.expect_consistent is False else report).questions
            result.failed += (Miss(None, str(doubt), undecided=True) for doubt in (*report.doubts, *questions))
        if error := self.run.simulation.history.error:
            result.notes.append(f"The saga raised {show(error)}.")


def _wait_for_replies(simulation: Simulation) -> None:
    """As `run` does between two events that have no time between them."""
    wait_for(simulation, lambda: not simulation.in_flight)
