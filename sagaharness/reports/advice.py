"""What to do about a violation. Each sentence rests on something that happened in its run."""

import math
from collections.abc import Callable
from datetime import timedelta
from itertools import takewhile
from typing import NamedTuple

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.kernel.timers import SECOND
from sagaharness.model.arguments import has_key_of, request_of
from sagaharness.model.call import Call
from sagaharness.model.cause import trigger_of
from sagaharness.model.history import History
from sagaharness.reports.clues import exceptions_of, is_slip, listed
from sagaharness.reports.narrator import Narrator
from sagaharness.reports.races import as_seen_by, conflict_in
from sagaharness.reports.wording import counted, event_called, is_unanswered

BY_RULE = {
    "not_finished": "A graph that begins with a retriable step has no way back. Retry until it is done, or escalate.",
    "surplus": "Undo a try before going on to another. If the step may stand more often after a failure, as with a "
    "split payment, say so with varies=True. If the tries are one request, give them a key= or ignore= what differs.",
    "said_success": "Report success only once each required step is known to be done.",
    "said_failure": "Once each required step stands, report success, whatever else has failed.",
    "key_reused": "The service takes it for a repeat. Give each step and each item a key of its own.",
    "unnamed_change": "The graph does not name this call, so it counts as a read. Add a Step for it, with its undo.",
    "changed_unseen": "None of the saga's calls changed it. Look for another fake that does, "
    "or for a `state` function that depends on the time.",
    "other_arguments": "Give the undo the values that its action had. If an argument is only a remark or a counter, "
    "name it: Step(..., ignore=[...]). If they differ in another way, say how they pair up with match=.",
    "never_happened": "Undo only the steps that were tried. If the service ignores an undo for what it never did, "
    "give a fake with `state` to show it.",
    "other_instance": "Undo only what this instance did: not after its own try was refused, and not from a list of "
    "undos that the instances share.",
    "out_of_order": "Undo in reverse order. If the steps are independent, say so with needs=[...] or ordered=False.",
    "keeps_failing": "The runtime retries this for ever. Fix the error, or make it one that is not retried.",
    "never_stops": "Retrying cannot mend a failure that is permanent. Treat it as an answer, or give up and escalate.",
}


class Advice(NamedTuple):
    text: str
    change: str
    """What to change. One edit, perhaps at several lines, would probably fix all findings that agree in this.

    It holds a place only where the edit depends on what the code there does, as with the undos on one way out.
    """


def advise(violation: Violation, judgement: Judgement, narrator: Narrator) -> Advice:
    advice = _Adviser(violation, judgement, narrator).advice()
    if call := _undeclared_failure_of_a_repeat(judgement.history):
        remedy = f"If the service never refuses a repeat, name its refusal: Step({call.name!r}, ..., fails_with=...)."
        return advice._replace(text=f"{advice.text} {remedy}".strip())
    return advice._replace(text=f"{_missing_item(violation, judgement, narrator)}{advice.text}")


def _missing_item(violation: Violation, judgement: Judgement, narrator: Narrator) -> str:
    """Where a step stands for some items, the heading does not say for which it does not."""
    ledger = judgement.ledger
    for outcome in judgement.outcomes if violation.rule in ("unfinished", "not_finished") else ():
        if ledger and ledger.baseline and outcome.missing == violation.step:
            done = {ledger.item(each.call) for each in outcome.wanted.get(outcome.missing or "", ())}
            usual = ledger.baseline.standing.get((outcome.instance, outcome.missing or ""), ())
            if done and (call := next((each for each in usual if ledger.item(each) not in done), None)):
                return f"With no fault {narrator.describe(call)} stands too, and here it does not. "
    return ""


def _undeclared_failure_of_a_repeat(history: History) -> Call | None:
    """With no `fails_with`, a search takes the error for one that any try can meet."""
    fault = history.last_fault
    if fault is None or fault.kind != "error" or fault.form is not None:
        return None
    tries = history.tries(fault.target)
    call = next((each for each in tries if each.fault == fault), None)
    if call is None or call.step.fails_with is not None or not (call.step.key or call.step.idempotent):
        return None
    earlier = (each for each in tries if each.tick < call.tick and each.took_effect)
    return call if request_of(call) in map(request_of, earlier) else None


def undo_of_missing(violation: Violation, history: History) -> Call | None:
    """For a saga that is unfinished past its pivot: the call that undid the missing step, if its last try worked."""
    tries = history.tries(violation.step or "") if violation.rule == "unfinished" else []
    if not (tries and (last := tries[-1]).took_effect):
        return None
    undos = history.by_name.get(last.step.undo or "", ())
    return next((undo for undo in undos if undo.took_effect and undo.landed > last.landed), None)


def _instance_of(violation: Violation, judgement: Judgement) -> int:
    if call := violation.call or violation.other:
        return call.instance
    return next((each.instance for each in judgement.outcomes if each.missing and each.missing == violation.step), 0)


class _Adviser:
    def __init__(self, violation: Violation, judgement: Judgement, narrator: Narrator) -> None:
        self.violation, self.judgement, self.narrator = violation, judgement, narrator
        self.history = history = as_seen_by(_instance_of(violation, judgement), judgement.history)
        self.fault = judgement.history.last_fault
        self.trigger = trigger_of(self.fault)
        self.exceptions = exceptions_of(judgement)
        self.failed = next((call for call in reversed(history.calls) if call.seen in ("failed", "timeout")), None)
        """The last call that the saga saw fail."""
        self.struck = next((call for call in history.calls if self.fault and call.fault == self.fault), None)

    def advice(self) -> Advice:
        violation = self.violation
        if violation.kind == "unhandled":
            # A participant's failure needs one `except` at the top, whichever line it came through.
            death = violation.detail
            is_a_calls = any(call.reply and call.reply[1] is death.error for call in self.judgement.history.calls)
            return Advice(self._unhandled(), death.where if is_a_calls else violation.rule)
        if violation.kind == "race" or (self.history.pauses and violation.kind != "invariant"):
            return self._race()
        slip = next((each for each in self.exceptions if is_slip(each, self.history)), None)
        if slip and violation.rule in ("not_undone", "unfinished", "not_finished", "waits"):
            where = slip.origin.place
            return Advice(f"The saga's own code raised {slip.kind.__name__} at {where}. Fix that first.", where)
        advisers: dict[str, Callable[[Call], Advice]] = {
            "not_undone": self._not_undone,
            "undo_failed": self._undo_failed,
            "undo_in_vain": self._undo_in_vain,
            "late": self._late,
            "never_learned": self._never_learned,
            "after_pivot": self._after_pivot,
            "action_twice": self._action_twice,
            "undo_twice": self._undo_twice,
        }
        if violation.call and violation.kind != "invariant" and violation.rule in advisers:
            return advisers[violation.rule](violation.call)
        if violation.rule == "unfinished":
            return self._unfinished()
        if violation.rule in ("waits", "no_timeout"):
            return self._waits(violation.call)
        text = "" if violation.kind == "invariant" else BY_RULE.get(violation.rule, "")
        return self._about(violation.call, violation.rule, text)

    def _race(self) -> Advice:
        history = self.judgement.history
        conflict = conflict_in(history, self.violation)
        call = conflict.later if conflict else self.violation.call
        if self.history.is_only_sticky:
            text = "One event left something in its replica's memory that a later one used. Clear it, or store it."
        elif any(pause.end_micros > pause.micros for pause in self.history.pauses):
            text = (
                "A worker can stall at any moment, for longer than any lease, and then go on as if it had not. "
                "Have the participant refuse it: send an idempotency key, or a fencing token that it checks."
            )
        elif self.violation.kind == "stuck":
            text = "Each may be waiting for the other. Take locks in one order, and put a deadline on each wait."
        elif conflict and conflict.earlier:
            read, write = (self._named(each) for each in (conflict.earlier, conflict.later))
            text = (
                f"What {read} told the saga was out of date by {write}. "
                "Have the participant check and write in one step, or hold a lock that all replicas share."
            )
        elif self.history.is_spread and not (history.pauses or history.instances_overlap):
            text = "Each replica went by what it keeps in memory, which the other had outdated. Keep that in the store."
        else:
            text = "The work of two instances or replicas can come in this order. Make it safe, or take a lock."
        return self._about(call, "race", text)

    def _named(self, call: Call) -> str:
        """All statements have one name."""
        return self.narrator.describe(call) if "sql" in call.args else call.name

    def _waits(self, call: Call | None) -> Advice:
        if self.violation.rule == "no_timeout":
            text = "No timer ends this wait. Start one with each command."
            text += " If your broker loses nothing, leave lost_request and lost_reply out of faults=."
            return Advice(text, "timeout")
        if call and is_unanswered(call):
            return Advice(f"{call.name} was sent with no timeout. Give it one, and handle its running out.", "timeout")
        text = "Put a deadline on the wait, and make sure that each path which fails also ends it."
        return Advice(text, f"wait after {self.trigger}")

    def _about(self, call: Call | None, topic: str, text: str) -> Advice:
        return Advice(text, f"{topic} at {(call and call.source) or self.violation.step}")

    def _in_the_handling(self, call: Call | None, topic: str, text: str) -> Advice:
        """For a change to the code that deals with this call's failure."""
        later = [each for each in self.exceptions if call and call.seen_tick and each.tick >= call.seen_tick]
        if later:
            # A wrapper may raise another exception in its place. The last before the saga goes on is the one to follow.
            raised = [each for each in later if each.tick == later[0].tick][-1]
            where = raised.handler.place if raised.handler else raised.last.function
            return Advice(text, f"{topic} at {where}")
        return Advice(text, f"{topic} at {call and (call.source or call.name)}")

    def _sent_after(self, tick: int) -> list[str]:
        calls = (call for call in self.history.calls if call.tick > tick)
        return list(dict.fromkeys(call.name for call in calls if call.endpoint.role not in ("store", "read")))

    def _instead_of(self, undo: str | None, tick: int) -> str:
        sent = self._sent_after(tick)
        if not sent:
            others = list(dict.fromkeys(call.name for call in self.history.calls if call.tick > tick))
            return f"called only {listed(others)}" if others else "sent nothing more"
        return f"sent {listed(sent)}" + (
            "" if undo is None else ", but not for this call" if undo in sent else f", but no {undo}"
        )

    def _not_undone(self, call: Call) -> Advice:
        history, failed, struck = self.history, self.failed, self.struck
        undo = call.endpoint.step.undo if call.endpoint.step else None
        if not (failed or self.fault):
            missing = self.violation.detail
            if missing and not history.by_name.get(missing):
                return Advice(
                    f"Nothing failed, yet {missing} was never called, so the run did not commit. Make the saga "
                    "reach it, give the harness the events that it waits for, or mark that step optional=True. "
                    f"If the saga meant to give up{self._after_waiting()}, it must undo {call.name}.",
                    missing,
                )
            undos = [each for each in history.calls if each.endpoint.role == "undo"]
            names = listed(list(dict.fromkeys(each.name for each in undos)))
            fact = f"sent {names}{self._on_a_timer(undos[0])}" if undos else "did not finish"
            return self._about(
                call, "no fault", f"Nothing failed, yet the saga {fact}. Do all steps, or undo them all."
            )
        if history.restarts and (self.trigger == "crash" or not struck or struck.tick < history.restarts[-1][0]):
            return self._across_a_restart(call, undo)
        if self.trigger == "cancellation":
            return self._cancelled(undo)
        if call.seen == "ok" and (last_undo := self._turned_back_before(call)):
            text = (
                f"The saga sent {call.name} after {last_undo.name}, and never undid it. Once it rolls back, it must "
                "start no more work: stop the tasks that are still running, and let no late reply move it forward."
            )
            return Advice(text, "forward in a rollback")
        if self.judgement.escalated:
            text = f"The saga escalated without trying {undo}. Escalating is for what it cannot mend: run the undos."
            return self._in_the_handling(failed, "escalation", text)
        if failed and failed.endpoint.role == "undo":
            fact = f"After {failed.name} failed, the saga {self._instead_of(undo, failed.seen_tick)}."
            if failed.fault:
                return Advice(f"{fact} Retry that undo, or go on to the others and escalate.", "failed undo")
            text = f"{fact} The participant itself refused that undo. Send {undo} first, or in its place."
            return self._in_the_handling(failed, "rollback", text)
        if self.trigger == "repeat" and self.fault:
            fact = f"The second copy of {event_called(self.fault.target)} led to this."
            return Advice(f"{fact} Remember what was handled, and ignore a copy.", "second copy")
        if (len(self.violation.left) == 1 or call is not struck) and (own := self._in_doubt(call, undo)):
            return own
        # Of several tries, the last is the one whose failure the saga had to deal with.
        tries = (each for each in reversed(history.calls) if struck and each.fault == struck.fault)
        if (cause := next(tries, failed)) is None:
            return self._about(call, "undo", "Undo each step that was begun.")
        if cause.seen == "ok":
            how = "was slow to answer" if cause.fault and cause.fault.does.is_delay else "answered"
            fact = f"{cause.name} {how}. After sending it, the saga {self._instead_of(undo, cause.tick)}."
            text = f"{fact} Whatever ran out meanwhile, finish each step or undo each that may stand."
            return self._in_the_handling(cause, "undos", text)
        what = "failed" if cause.seen == "failed" else "gave no answer in time"
        since = cause.seen_tick or cause.tick
        later = [each for each in history.calls if each.tick > since and each.endpoint.step]
        # A step that may be left out, such as a notice, may well be sent because of the failure.
        begun = {each.name for each in history.calls if each.tick <= since}  # More of those may be retries.
        onward = [each for each in later if each.step.kind != "best_effort" and each.name not in begun]
        if cause.endpoint.role == "action" and onward and all(each.endpoint.role == "action" for each in later):
            fact = f"After {cause.name} {what}, the saga went on to {onward[-1].name} as if it had worked."
            return self._in_the_handling(cause, "undos", f"{fact} Get that step done, or undo the others.")
        fact = f"After {cause.name} {what}, the saga {self._instead_of(undo, since)}."
        if cause.endpoint.role == "undo":
            return Advice(f"{fact} Retry that undo, or go on to the others and escalate.", "failed undo")
        if cause.endpoint.role == "store":
            return self._in_the_handling(cause, "undos", f"{fact} Retry the store, or run the undos when it fails.")
        text = f"{fact} That way out must undo each step that may stand."
        if undo is None:
            text += f" The graph names no undo for {call.name}: write one or, if it may stay, say kind='best_effort'."
        return self._in_the_handling(cause, "undos", text)

    def _turned_back_before(self, call: Call) -> Call | None:
        """The last undo before this action, if nothing failed after it and the run did not commit all the same."""
        own = [each for each in self.history.calls if each.instance == call.instance]
        undos = [each for each in own if each.endpoint.role == "undo"]
        has_failed = any(each.tick > call.tick and (each.fault or each.seen != "ok") for each in own)
        is_rolled_back = undos and undos[-1].tick < call.tick and not self.judgement.outcomes[call.instance].committed
        return undos[-1] if is_rolled_back and not has_failed else None

    def _after_waiting(self) -> str:
        timeouts = (each for each in self.exceptions if issubclass(each.kind, TimeoutError))
        return next((f" when its wait at {each.origin.place} ran out" for each in timeouts), "")

    def _on_a_timer(self, call: Call) -> str:
        before = [each for each in self.history.deliveries if each.tick < call.tick]
        return (
            f" when the timer for {event_called(before[-1].name)} fired"
            if before and before[-1].origin == "timer"
            else ""
        )

    def _stopped_waiting(self, call: Call) -> bool:
        """Whether the saga never took the reply, or had turned back by then."""
        meanwhile = (each for each in self.history.calls if call.tick < each.tick < call.seen_tick)
        return call.seen in (None, "timeout") or any(
            each.instance == call.instance and each.endpoint.role in ("undo", "escalation") for each in meanwhile
        )

    def _in_doubt(self, call: Call, undo: str | None) -> Advice | None:
        """If the saga gave up on the call before it had the answer."""
        if call.fault and call.fault.kind == "slow" and self._stopped_waiting(call):
            text = f"The saga stopped waiting for {call.name}, which does not stop the remote work. Undo it too."
            return Advice(text, "under way")
        if call.seen == "timeout" or (trigger_of(call.fault) == "unknown outcome" and call.seen is None):
            fact = f"The saga never heard that {call.name} worked, and {self._instead_of(undo, call.tick)}."
            remedy = "undo that step too" if undo else "ask whether it did"
            retries = [each for each in self.history.by_name[call.name] if each.tick > call.tick]
            if not (retries := [each for each in retries if each.has_arguments_of(call)]):
                text = f"No answer does not mean no effect: {remedy}, or retry it with the same key."
            elif retries[-1].seen == "failed":
                text = f"That a retry failed says nothing of the first try: {remedy}, or go on retrying."
            else:
                text = f"When the retries run out, the outcome is still unknown: {remedy}, or escalate."
            return Advice(f"{fact} {text}", "doubt")
        if call.seen == "failed":
            remedy = "Undo it too." if undo else "Finish it with another try, or escalate."
            return Advice(f"{call.name} failed, yet did some of its work. {remedy}", "partial")
        has_answer = call.endpoint.replies and not (call.endpoint.is_command and call.result is None)
        answered = call.seen_tick or (math.inf if has_answer else call.tick)
        if self.failed and call.tick < self.failed.seen_tick < answered:
            other = "another call of it" if self.failed.name == call.name else self.failed.name
            text = (
                f"The saga had no answer from {call.name} when {other} failed, yet it took effect. "
                "Undo each step that was begun, and not only those that had answered."
            )
            return Advice(text, "under way")
        return None

    def _across_a_restart(self, call: Call, undo: str | None) -> Advice:
        restart = self.history.restarts[-1][0]
        stored = [each for each in self.history.calls if each.endpoint.role == "store" and each.took_effect]
        fact = f"After the restart the saga {self._instead_of(undo, restart)}."
        if self.history.is_durable:
            text = f"{fact} An attempt that a crash cuts off may have taken effect: retry it safely, or undo it too."
            return Advice(text, "recovery")
        if self.history.reacts and self.history.last_wake < restart:
            return Advice(
                f"{fact} Nothing woke it: timers die with the process. Set them again in recovery.", "recovery"
            )
        if not (before := [each for each in stored if each.tick < restart]):
            text = f"{fact} Nothing had reached the store. Record each step before taking it, so that recovery knows."
            return Advice(text, "recovery")
        if before[-1].tick < call.tick:
            when, remedy = f"before {call.name}", "That must be enough for recovery to know that the step may stand"
        else:
            when, remedy = "before the restart", f"Recovery must still see from it that {call.name} stands"
        last = self.narrator.describe(before[-1])
        text = f"{fact} Its last call to the store {when} was {last}. {remedy}, and then undo it or finish."
        return Advice(text + self._next_stored(before[-1]), "recovery")

    def _next_stored(self, last: Call) -> str:
        """When the record that the crash forestalled would have been made."""
        ledger = self.judgement.ledger
        if not (ledger and ledger.baseline) or len(self.history.fired) > 1:
            return ""
        usual = [each for each in ledger.baseline.history.calls if each.tick > last.tick]
        steps = list(takewhile(lambda each: each.endpoint.role != "store", usual))
        if not (0 < len(steps) < len(usual)):
            return ""
        return f" With no crash, the next is {usual[len(steps)].name}, after {listed([each.name for each in steps])}."

    def _cancelled(self, undo: str | None, *, undo_failed: bool = False) -> Advice:
        since = self._fired_at()
        if self._was_rolling_back() and (undo_failed or not self._undoes_after(since)):
            text = "Run the whole rollback as one task under asyncio.shield: a shield for each call is not enough."
            return Advice(f"The cancellation cut the rollback short. {self._past_a_shield() or text}", "shield")
        fact = f"Once cancelled, the saga {self._instead_of(undo, since)}."
        if wait := next((each for each in self.history.cancelled_waits if each.fault == self.fault), None):
            text = "A cancellation can come in any wait: catch it there too, and undo each step that may stand."
            return Advice(f"{fact} {text}", f"cancellation at {wait.source}")
        if self._sent_after(since) or any(
            each.handler and not issubclass(each.kind, Exception) for each in self.exceptions
        ):
            return Advice(f"{fact} A cancelled call still takes effect: undo each step that was begun.", "under way")
        return Advice(f"{fact} Catch asyncio.CancelledError, which is no Exception, and run the undos.", "cancellation")

    def _undoes_after(self, tick: int) -> bool:
        return any(call.tick > tick and call.endpoint.role == "undo" for call in self.history.calls)

    def _fired_at(self) -> int:
        return self.history.fired.get(self.fault, 0) if self.fault else 0

    def _past_a_shield(self) -> str:
        """What to do instead, if the cancellation came out of a shield that the saga has already."""
        for raised in self.exceptions:
            if raised.tick >= self._fired_at() and "shield(" in raised.origin.code:
                return (
                    f"The shield at {raised.origin.place} guards the work inside it, but the `await` still raises. "
                    "Put all that must be done into that one task, and wait for it again until it has ended."
                )
        return ""

    def _was_rolling_back(self) -> bool:
        """Whether the last step that the saga had sent when the fault struck was an undo."""
        struck_at = self.struck.tick if self.struck else self._fired_at()
        sent = (call for call in self.history.calls if call.tick <= struck_at)
        return [call.endpoint.role for call in sent if call.endpoint.step][-1:] == ["undo"]

    def _undo_failed(self, call: Call) -> Advice:
        undo = self.violation.other
        assert undo is not None and self.judgement.ledger is not None
        tries = [each for each in self.history.by_name[undo.name] if each.tick > call.tick and not each.took_effect]
        if self.history.restarts and undo.tick < self.history.restarts[-1][0]:
            text = f"{undo.name} had not gone through when the saga restarted, and recovery did not send it again."
            return Advice(f"{text} Keep the undo on record until it is confirmed.", "recovery")
        is_cut_short = undo.fault == self.fault or (self.struck is None and undo.tick < self._fired_at())
        if self.trigger == "cancellation" and is_cut_short:
            return self._cancelled(undo.name, undo_failed=True)
        if not undo.fault and undo.landed:
            why = self.narrator.outcome(undo) + (f" ({undo.error})" if str(undo.error or "") else "")
            text = f"No fault struck {undo.name}: the participant itself {why}. Check its arguments and its order."
            return self._about(undo, "refused undo", text)
        has_escalation = self.judgement.ledger.graph.escalation is not None
        how = "escalate" if has_escalation else "escalate, and name that in the graph's escalation="
        fact = f"The saga gave up on {undo.name} after {counted(len(tries), 'try', 'tries')}"
        if self.judgement.escalated:
            return self._about(undo, "give up", f"{fact}, and did not escalate after that. Escalate once it fails.")
        end = f"raised {type(self.history.error).__name__}" if self.history.error else "told nobody"
        return Advice(f"{fact}, and {end}. Retry it until it goes through, or {how}.", "failed undo")

    def _undo_in_vain(self, call: Call) -> Advice:
        undo = self.violation.other
        fact = f"{self.narrator.describe(undo)} was accepted, and left the state as shown. " if undo else ""
        text = "Fix its arguments, or the participant; if the difference is harmless, leave it out of `state`."
        if undo and has_key_of(undo, call):
            text += " It has the key of its action: if the service takes that for a repeat, give it one of its own."
        return Advice(fact + text, f"undo in vain of {call.name}")

    def _late(self, call: Call) -> Advice:
        undo = self.violation.other
        text = (
            f"{undo.name if undo else 'The undo'} overtook it. Have the service fence it off: remember the undo, and "
            "decline an action that comes after it. If the real service does, make the fake do so too."
        )
        if call.seen == "ok":
            text += " The saga did hear of the late success, so it could also undo the step again."
        return Advice(text, "fence")

    def _never_learned(self, call: Call) -> Advice:
        if self.history.restarts:
            return self._across_a_restart(call, None)
        text = "It would have ended the same had the request been lost. Retry with the same key, ask, or undo the step."
        if error := self.history.error:
            text += f" To hand the doubt to the caller, say so: escalation={type(error).__name__}."
        return Advice(text, f"forward with {call.name}" if call.step.kind == "retriable" else "doubt")

    def _unfinished(self) -> Advice:
        step, restarts = self.violation.step or "", self.history.restarts
        tries = self.history.tries(step)
        undo, pivot = undo_of_missing(self.violation, self.history), self.violation.other
        if undo and pivot and undo.tick < pivot.tick:
            text = f"The saga sent {pivot.name} after {undo.name}. Once it rolls back, let nothing move it forward."
            return Advice(text, "forward in a rollback")
        if undo:
            text = f"{step} had worked, and the saga undid it with {undo.name}. Go back only once it is sure that"
            return Advice(f"{text} the pivot has not taken effect, and never will.", "pivot in doubt")
        if self.trigger == "cancellation":
            text = self._past_a_shield() or "Past the pivot, go on under asyncio.shield."
            return Advice(f"The saga was cancelled before {step} was done. {text}", "cancellation")
        if pivot and tries and tries[-1].tick < pivot.tick and self._is_before(tries[-1], pivot):
            return self._too_early(pivot, tries[-1])
        if restarts and not (tries and tries[-1].tick > restarts[-1][0]):
            text = f"After the restart the saga {self._instead_of(step, restarts[-1][0])}. Recovery must go forward."
            return Advice(text, "recovery")
        fact = f"gave up on {step} after {counted(len(tries), 'try', 'tries')}" if tries else f"never sent {step}"
        if tries and tries[-1].took_effect and tries[-1].seen == "ok":
            fact = f"got {step} through, but too little of it stands"
        text = f"The saga {fact}. Past the pivot it can only go forward: retry until it is done, or escalate."
        return Advice(text, f"forward with {step}") if tries else self._in_the_handling(self.failed, "forward", text)

    def _is_before(self, call: Call, pivot: Call) -> bool:
        assert self.judgement.ledger is not None
        steps = self.judgement.ledger.graph.steps
        return steps.index(call.step) < steps.index(pivot.step)

    def _too_early(self, pivot: Call, last_try: Call) -> Advice:
        name = last_try.name
        if last_try.seen == "ok":
            fact = f"The saga sent {pivot.name} once {name} was accepted, but that left too little standing."
            return Advice(f"{fact} A service may ignore a step after its undo: stay in a rollback.", f"void {name}")
        text = f"The saga sent {pivot.name} though it had not seen the last {name} work. Roll back, or retry first."
        return self._in_the_handling(last_try, "early pivot", text)

    def _after_pivot(self, undo: Call) -> Advice:
        pivot = self.violation.other
        assert pivot is not None
        if pivot.seen == "ok" and pivot.seen_tick < undo.tick and pivot.process == undo.process:
            text = f"The saga knew that {pivot.name} had worked. From then on, go forward whatever fails, or escalate."
            return Advice(text, "past the pivot")
        text = f"The saga did not know whether {pivot.name} had worked, and took it as failed."
        return Advice(f"{text} Find out, by retrying it or asking, or escalate.", "pivot in doubt")

    def _why_again(self, call: Call, first: Call | None) -> Advice:
        if first and first.process != call.process and any(first.tick < at for at, *_ in self.history.restarts):
            return Advice("It was sent again after the restart. ", "recovery")
        unprovoked = self._about(call, "twice", "")
        if first is None or first is call:
            return unprovoked
        between = (each for each in self.history.deliveries if first.tick < each.tick < call.tick)
        if copy := next((each for each in between if self.history.is_repeat(each)), None):
            return Advice(f"It was sent again for the second copy of {event_called(copy.name)}. ", "second copy")
        if first.seen == "ok" and first.seen_tick < call.tick:
            return unprovoked
        return Advice("It was sent again for want of an answer. ", "retry")

    def _action_twice(self, call: Call) -> Advice:
        first = self.violation.other
        why, change = self._why_again(call, first)
        if call is first or (first and call.key is not None and call.key == first.key):
            return self._acted_twice(call, first)
        if call.key is not None:
            remedy = "Make the key once, and keep it until the outcome is known."
            if change in ("recovery", "second copy"):
                remedy = "Work the key out from the event, so that it is the same whenever the event is handled."
            if self.history.is_durable and change in ("recovery", "retry"):
                remedy = "The runtime runs that code again: work the key out from the id of the workflow or message."
            fact = "The two have different keys. " if first and first.key is not None else ""
            return Advice(f"{why}{fact}{remedy}", "one key")
        text = (
            "Send it once, or with a key that each try shares: Step(..., key=...). "
            "If a repeat is harmless, say idempotent=True; if both are meant, varies=True."
        )
        return Advice(why + text, change)

    def _acted_twice(self, call: Call, first: Call | None) -> Advice:
        times = [each.micros for each in self.history.landings if each.call in (first, call)]
        gap = timedelta(seconds=(times[-1] - times[0]) // SECOND)
        if not (self.history.reads_clock and gap):
            text = "Make it honour the key, or stop calling the step idempotent."
            return Advice(f"The service acted twice on one request. {text}", "idempotent service")
        text = (
            f"The service acted twice on one request, whose copies landed {gap} apart. If it ignores keys, make it "
            "honour them. If they expire, ask what became of an old try before sending it again or, if no call can "
            "take that long, give max_delay=."
        )
        return Advice(text, "idempotent service")

    def _undo_twice(self, undo: Call) -> Advice:
        why, change = self._why_again(undo, self.violation.other)
        if undo.endpoint.stateful:
            text = "The service acted on both. Have it do nothing when it has already undone this."
            return Advice(why + text, "idempotent undo")
        if left := self.violation.left:
            text = f"No undo was for {self.narrator.describe(left[-1])}. Give each undo the values of its own action."
            return self._about(undo, "wrong item", text)
        text = "Remember which undos went through. If a repeat is harmless, give a fake with `state` to show it."
        return Advice(why + text, change)

    def _unhandled(self) -> str:
        where = self.violation.detail.where
        if not where.startswith("the handler of "):
            return "Nothing awaits this, so its failure is lost. Catch the exception inside it, or await it."
        events = [each for each in self.history.deliveries if each.name == where.removeprefix("the handler of ")]
        if any(map(self.history.is_repeat, events)):
            return "That event came twice. Ignore one that no longer applies."
        if self.fault and (self.fault.does.is_delay or self.fault.after is not None):
            return "That event came after the saga had moved on. Handle it in each state that it can reach."
        return "Fix that error, or ignore the event where it does not apply."
