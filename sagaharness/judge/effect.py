"""One thing that an action really did."""

from sagaharness.model.cached import cached_property
from sagaharness.model.call import Call
from sagaharness.model.changes import Change, net_change
from sagaharness.model.history import History, Landing


class Effect:
    undo: Call | None = None
    undone = 0
    """The undo that took it back, and when."""
    is_repeat = False
    """Whether it stands beside an earlier effect of the same item, which the saga did not mean."""

    def __init__(self, landing: Landing, history: History) -> None:
        self.tick, _, call, _, self.states = landing
        self.call, self.step, self.history = call, call.step, history
        self.landings = [landing]
        """With its harmless repeats, and the tries that carried it on."""
        self.is_partial = call.fault is not None and call.is_partial
        """Whether it failed halfway, and no later try has finished it."""
        self.confirmed = call.seen_tick if call.seen == "ok" else 0
        """When the saga first saw it succeed, or 0."""
        self.undos: list[Call] = []
        """Each that was sent for it since it was last asked for."""

    @property
    def calls(self) -> list[Call]:
        return [landing.call for landing in self.landings]

    @property
    def was_undo_sent(self) -> bool:
        """One that a crash kept from leaving does not count, so a recovery may still go forward."""
        return bool(self.undos) and any(not undo.fault or undo.fault.kind != "crash_before" for undo in self.undos)

    @cached_property
    def remaining(self) -> Change:
        """The part of its change that no undo has taken back."""
        return net_change(self.landings, self.history)

    def take_in(self, retry: Landing) -> None:
        if retry.states:
            self.remaining = net_change([*self.landings, retry], self.history)
        self.landings.append(retry)
        self.is_partial &= retry.call.is_partial
        if retry.call.seen == "ok":
            self.confirmed = min(self.confirmed or retry.call.seen_tick, retry.call.seen_tick)

    def was_in_doubt_at(self, tick: int) -> bool:
        """Whether the saga had waited for the answer in vain."""
        call = self.call
        return not 0 < self.confirmed < tick and bool(call.fault or call.error or call.seen == "timeout")

    def invites_retry(self, call: Call) -> bool:
        """Whether the saga had reason to ask for it again with this call."""
        return self.was_in_doubt_at(call.tick) or self.history.replayed_between(*sorted([self.call.tick, call.tick]))
