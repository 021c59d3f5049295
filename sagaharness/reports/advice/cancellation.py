"""Advice for an effect that a cancellation left standing."""

from sagaharness.reports.advice.failed_run import Advice, FailedRun


def cancelled(run: FailedRun, undo: str | None, *, undo_failed: bool = False) -> Advice:
    since = run.fired_at()
    if _was_rolling_back(run) and (undo_failed or not _undoes_after(run, since)):
        text = "Run the whole rollback as one task under asyncio.shield: a shield for each call is not enough."
        return Advice(f"The cancellation cut the rollback short. {past_a_shield(run) or text}", "shield")
    fact = f"Once cancelled, the saga {run.instead_of(undo, since)}."
    if wait := next((each for each in run.history.cancelled_waits if each.fault == run.fault), None):
        text = "A cancellation can come in any wait: catch it there too, and undo each step that may stand."
        return Advice(f"{fact} {text}", f"cancellation at {wait.source}")
    if run.sent_after(since) or any(each.handler and not issubclass(each.kind, Exception) for each in run.exceptions):
        return Advice(f"{fact} A cancelled call still takes effect: undo each step that was begun.", "under way")
    return Advice(f"{fact} Catch asyncio.CancelledError, which is no Exception, and run the undos.", "cancellation")


def _undoes_after(run: FailedRun, tick: int) -> bool:
    return any(call.tick > tick and call.endpoint.role == "undo" for call in run.history.calls)


def past_a_shield(run: FailedRun) -> str:
    """What to do instead, if the cancellation came out of a shield that the saga has already."""
    for raised in run.exceptions:
        if raised.tick >= run.fired_at() and "shield(" in raised.origin.code:
            return (
                f"The shield at {raised.origin.place} guards the work inside it, but the `await` still raises. "
                "Put all that must be done into that one task, and wait for it again until it has ended."
            )
    return ""


def _was_rolling_back(run: FailedRun) -> bool:
    """Whether the last step that the saga had sent when the fault struck was an undo."""
    struck_at = run.struck.tick if run.struck else run.fired_at()
    sent = (call for call in run.history.calls if call.tick <= struck_at)
    return [call.endpoint.role for call in sent if call.endpoint.step][-1:] == ["undo"]
