"""Add one fault to a plan that passed, in every way. What comes of it is the same in any process."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from sagaharness.judge.judgement import Judgement
from sagaharness.model.cause import Cause
from sagaharness.model.fault import Fault, Plan, with_fault_at
from sagaharness.model.finding import WAITS
from sagaharness.model.history import History, PausePoint
from sagaharness.search.budget import Budget, OutOfBudget
from sagaharness.search.choices import Choice, Scope, Timing, ends_of_rows, in_waits, new_faults, thinned, variations
from sagaharness.search.clock_keys import key_that_changes
from sagaharness.search.determinism import not_deterministic
from sagaharness.search.durations import DAY, DELAYS, LongOutages, before_deadline, lateness
from sagaharness.search.interleavings import Interleavings, outline
from sagaharness.search.pause_points import without_repeats
from sagaharness.search.runner import Runner
from sagaharness.search.sampling import Likeness, Share, likeness_of, shared_out, ticks_at
from sagaharness.search.shared_data import shares_data
from sagaharness.search.tally import Tally

ROOT_SHARE = 8
"""The run with no fault is cut into branches of this many first faults, so that one level can be spread too."""


class Branch(NamedTuple):
    """A plan that passed, and from which longer ones grow."""

    plan: Plan
    frontier: int
    ticks: int
    """The length of its run, which must be the same when it is run again."""
    first: int = 0
    last: int | None = None
    """The slice of the possible new faults that is this branch's."""
    outline: str = ""
    """Where there can be a race, pauses are added to the first of the plans that agree in this."""
    likeness: Likeness | None = None
    share: Share | None = None
    """Its share of the second faults, if those are sampled."""
    sites: Sequence[str] = ()
    """Where it is to be paired with all of them even so."""
    places: int = 1
    """How many calls past the frontier no fault has struck yet."""

    @property
    def weight(self) -> int:
        """In step with its work: the places at which a fault can still be added, times the length of a run."""
        places = len(self.sites) + 2 * self.share if self.share else self.places
        return places * (self.ticks + 1)


@dataclass
class BatchResult:
    """What came of expanding some branches."""

    tally: Tally = field(default_factory=Tally)
    branches: list[Branch] = field(default_factory=list)


@dataclass(frozen=True)
class Level:
    """The plans with `depth` faults. Each branch of a level can be expanded on its own, anywhere."""

    depth: int
    is_last: bool
    known: frozenset[Cause]
    max_pauses: int = 0
    """If there are any, the level adds these to its branches, and no fault."""
    exhaustive: bool = False
    leads_to_pairs: bool = False
    """Whether the next level may be sampled, by the `likeness` of this one's runs."""

    @property
    def number(self) -> int:
        """Tells it from every other level of its search."""
        return -self.depth if self.max_pauses else self.depth


class Expander:
    def __init__(self, runner: Runner, scope: Scope) -> None:
        self.runner, self.scope = runner, replace(scope, longest_delay=runner.recipe.longest_delay)
        self.outages = LongOutages(runner)

    def roots(self) -> list[Branch]:
        history = self.runner.unfaulted.history
        count = sum(1 for _ in new_faults(history, 0, self.scope, {}, thins=False))
        firsts = range(0, max(count, 1), ROOT_SHARE)
        return [Branch((), 0, history.tick, at, None if at == firsts[-1] else at + ROOT_SHARE) for at in firsts]

    def expand_batch(self, branches: Iterable[Branch], level: Level, left: tuple[float, float]) -> BatchResult | None:
        """Expand the branches up to the first that raises a doubt. None if too little budget is `left`."""
        result, budget = BatchResult(), Budget(*left)
        try:
            for branch in branches:
                result.branches += self.expand(branch, level, result.tally, budget)
                if result.tally.doubts:
                    break
        except OutOfBudget:
            return None
        return result

    def expand(self, branch: Branch, level: Level, tally: Tally, budget: Budget) -> list[Branch]:
        """Count each plan that is the branch's with one more fault, and return those to expand next."""
        history = self.runner.run_once(branch.plan, stacks=branch.share is not None).history
        if history.tick != branch.ticks:
            tally.doubts.append(not_deterministic(branch.plan, "one is longer"))
            return []
        expansion = Expansion(self, branch.plan, history, level, tally, budget, branch.share)
        if level.max_pauses:
            return expansion.add_pauses()
        expansion.new_ground = ticks_at(branch.sites, history)
        for fault, tick in expansion.choices(branch)[branch.first : branch.last]:
            expansion.add(fault, tick)
        return expansion.children


@dataclass
class Expansion:
    """The runs that grow from one plan."""

    expander: Expander
    plan: Plan
    history: History
    level: Level
    tally: Tally
    budget: Budget
    share: Share | None
    new_ground: set[int] = field(default_factory=set)
    """In a sample, the ticks of the calls at which every fault is tried."""
    children: list[Branch] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Not the tally's causes: those depend on which branches happened to be expanded with this one.
        self.known = set(self.level.known)

    def choices(self, branch: Branch) -> list[Choice]:
        """The faults to add. A first fault is tried at every call."""
        faults = partial(new_faults, self.history, branch.frontier, self.expander.scope, self.tally.skipped)
        every = list(faults(thins=False))
        if points := self.history.wait_points:
            waits = set(in_waits(self.history, branch.frontier, self.expander.scope, len(points)))
            self.tally.sampled.update((fault.target, WAITS) for fault, _ in waits.difference(every))
        if self.level.exhaustive or self.level.depth == 1:
            return every
        kept = list(faults())
        if self.share:
            at_calls = [choice for choice in kept if not choice[0].wait]
            shared = set(shared_out(at_calls, self.share, self.plan[-1], self.history))
            kept = [choice for choice in kept if choice in shared or choice[0].wait or choice[1] in self.new_ground]
        if len(kept) < len(every):
            self.tally.sampled.update((fault.target, "pairs") for fault, _ in set(every).difference(kept))
        return kept

    def add(self, fault: Fault, tick: int) -> None:
        """Run the plan with this fault, and with each variation of that."""
        first = None
        todo = [((*self.plan, fault), tick)]
        while todo:
            plan, frontier = todo.pop()
            history, passed = self._run(plan, fault, tick)
            first = first or history
            if passed:
                todo += reversed(self._follow(plan, history, frontier, tick))
        if first and (first.reads_clock or self.history.reads_clock):
            self._vary_time(fault, tick, first)

    def _vary_time(self, fault: Fault, tick: int, history: History) -> None:
        """What goes by the clock sets no timer to show when it changes."""
        if fault.kind == "slow":
            self._vary_delay(fault, tick, history)
        if fault.kind == "crash_after":
            self._crash_in_last_wait(fault, tick)
        if fault.kind in ("lost_reply", "crash_after") and (fault.form, fault.after) == (None, None):
            self._send_again_tomorrow(fault, tick, history)
        if after := lateness(fault, history, self.expander.scope.longest_delay):
            self._run((*self.plan, replace(fault, after=after)), fault, tick)
        if fault.kind == "duplicate" and any(call.fault == fault for call in history.calls):
            self.tally.bounds.add("second copies of a call that arrive at once")

    def _send_again_tomorrow(self, fault: Fault, tick: int, history: History) -> None:
        """Only a key that is known to change gets so long a delay, and the saga's own deadline may cut that short."""
        if question := key_that_changes(self.expander.runner, (*self.plan, fault), history):
            _, passed = self._run((*self.plan, replace(fault, after=DAY + 1.0)), fault, tick)
            self.tally.ask([question] if passed else [], question.plan)

    def _crash_in_last_wait(self, fault: Fault, tick: int) -> None:
        """A crash before the next call stands for one at the end of a wait. After the last call, none does."""
        last = self.history.calls[-1]
        waited = min((self.history.waited_until - last.micros) / 1e6, self.expander.scope.longest_delay)
        if last.tick == tick and waited > 0 and not self.history.endless:
            self._run((*self.plan, replace(fault, after=waited)), fault, tick)

    def add_pauses(self) -> list[Branch]:
        """Run the plan in other orders. Give those that make a call which no other does, for faults to be tried on."""
        recipe = self.expander.runner.recipe
        # An invariant may look at anything, such as the order of the calls.
        share, reduces = cache(partial(shares_data, self.expander.runner, self.plan)), not recipe.invariants
        orders = Interleavings(recipe, self._count, self._points, share, self.level.max_pauses, reduces=reduces)
        orders.search(self.plan, self.history)
        return [] if self.level.is_last else [Branch(*each) for each in orders.with_new_calls]

    def _points(self, points: list[PausePoint]) -> list[PausePoint]:
        kept = points if self.level.exhaustive else without_repeats(points)
        if len(kept) < len(points):
            self.tally.sampled.update((point.at.name, "pauses") for point in set(points).difference(kept))
        return kept

    def _count(self, plan: Plan) -> Judgement:
        self.budget.check(self.tally.runs)
        stacks = self.level.leads_to_pairs or plan[-1].times > 1
        judgement = self.expander.runner.run(plan, known=self.known, stacks=stacks, waits=False)
        self.tally.count(plan, judgement)
        self.known.update(judgement.causes)
        return judgement

    def _run(self, plan: Plan, fault: Fault, tick: int) -> tuple[History, bool]:
        """Its history, and whether it passed."""
        judgement = self._count(plan)
        if _went_elsewhere(judgement, fault, tick):
            self.tally.doubts.append(not_deterministic(self.plan, f"they part before {fault.target}"))
            return judgement.history, False
        return judgement.history, not judgement.violations

    def _follow(self, plan: Plan, history: History, frontier: int, tick: int) -> list[tuple[Plan, int]]:
        """Keep a plan that passed for the next level, and give its variations."""
        expander = self.expander
        overdue = expander.runner.recipe.overdue(history)
        if not (self.level.is_last or overdue):
            self._keep(plan, frontier, history)
        pruned = self.level.is_last and not overdue
        keep = partial(self._timings, tick in self.new_ground)
        varied = list(variations(plan, history, frontier, pruned=pruned, keep=keep))
        for fault in (fault for fault in overdue if fault.after is None):
            bounded = replace(fault, after=expander.scope.longest_delay)
            varied.append((with_fault_at(plan, plan.index(fault), bounded), frontier))
        return [*varied, *expander.outages.after(plan, history, frontier, self.budget)] if history.outlasted else varied

    def _keep(self, plan: Plan, frontier: int, history: History) -> None:
        likeness = likeness_of(plan[-1], frontier, history) if self.level.leads_to_pairs else None
        places = 1 + sum(call.tick > frontier and not call.fault for call in history.calls)
        branch = Branch(plan, frontier, history.tick, outline=outline(history), likeness=likeness, places=places)
        self.children.append(branch)

    def _timings(self, is_new_ground: bool, fault: Fault, timings: list[Timing]) -> list[Timing]:
        if self.share:
            shared = [timing for timing in timings if timing.is_own or is_new_ground]
            kept = thinned(shared, lambda timing: timing.is_own and timing.row, alike=1)
        else:
            kept = timings if self.level.exhaustive else ends_of_rows(fault, timings)
        if len(kept) < len(timings):
            self.tally.sampled.add((fault.target, "timings"))
        return kept

    def _vary_delay(self, fault: Fault, tick: int, history: History) -> None:
        """A first fault on a call's first try gets every delay. Others are bisected where two delays end unlike."""
        bound = self.expander.scope.longest_delay
        longest = bound if fault.after else before_deadline(fault, history, bound)
        if longest <= 0:
            return
        delays = [0.0, *(delay for delay in DELAYS if delay < longest), longest]
        courses: dict[int, object] = {0: self.history.course()}

        def run(at: int) -> None:
            plan = (*self.plan, replace(fault, after=delays[at]))
            delayed, passed = self._run(plan, fault, tick)
            # The longest may change nothing alone, and yet add up with another.
            is_new = at == len(delays) - 1 or delayed.course() not in (history.course(), *courses.values())
            if passed and is_new and not self.level.is_last:
                self._keep(plan, tick, delayed)
            courses[at] = passed and delayed.course()

        if fault.after is None:
            run(len(delays) - 1)
        courses.setdefault(len(delays) - 1, history.course())
        spans, tries_all = [(0, len(delays) - 1)], self.level.exhaustive or (not self.plan and fault.occurrence == 1)
        while spans:
            low, high = spans.pop()
            if high - low > 1 and (tries_all or courses[low] != courses[high]):
                run(middle := (low + high) // 2)
                spans += (middle, high), (low, middle)
        if len(courses) < len(delays):
            self.tally.sampled.add((fault.target, "timings"))


def _went_elsewhere(judgement: Judgement, fault: Fault, tick: int) -> bool:
    """Up to its new fault, a run must be the one that it grew from."""
    history = judgement.history
    if fault.wait:
        return history.fired.get(fault) != tick and not history.endless
    calls = history.by_name.get(fault.target, ())
    if len(calls) >= fault.occurrence and calls[fault.occurrence - 1].tick == tick:
        return False
    return not any(event.arrived == tick for event in history.deliveries) and not history.endless
