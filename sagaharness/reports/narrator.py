"""Tell what happened in a run, line by line, with its secrets masked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Violation
from sagaharness.model.call import Call
from sagaharness.model.finding import Entry, StateChange
from sagaharness.model.history import Delivery, Pause
from sagaharness.model.instance import name_at
from sagaharness.model.messages import fields_of, is_record_class
from sagaharness.model.values import ATOMS, same_state
from sagaharness.reports.brief import Fields, brief, cut, differing, statement
from sagaharness.reports.masking import MASK, mask_text, scalars_in, secrets_in, show
from sagaharness.reports.races import conflict_in, lane_of
from sagaharness.reports.secret_text import is_secret_name
from sagaharness.reports.wording import UNHEARD, UNNAMED, event_called
from sagaharness.seams.web.messages import Reply

LONGEST_TIMELINE = 2000
"""Of a longer run, a finding keeps the beginning and the end."""
CALL_WIDTH, ANSWER_WIDTH, STATE_WIDTH = 60, 44, 48
LANE_WIDTH = 14
MOST_COMPARED = 20
EVENT_OUTCOMES = {"outside": "", "reply": "", "timer": "timer", "copy": "second copy", "retry": "delivered again"}


def _is_record(value: object) -> bool:
    return isinstance(value, dict) or is_record_class(type(value))


class Narrator:
    def __init__(self, judgement: Judgement, events: Sequence[Any]) -> None:
        self.history, self.ledger = judgement.history, judgement.ledger
        calls, half = self.history.calls, LONGEST_TIMELINE // 2
        self.calls = calls if len(calls) <= LONGEST_TIMELINE else calls[:half] + calls[-half:]
        delivered = (delivery.event for delivery in self.history.deliveries[:LONGEST_TIMELINE])
        # Not any result: a connection or a response leads on to half the process.
        exchanged = [call.args for call in self.calls] + [call.result for call in self.calls if _is_record(call.result)]
        self.secrets = set().union(*map(secrets_in, [*events, *delivered, *exchanged]))
        self.secrets.update(*(secrets_in(call.result, "secret") for call in self.calls if _fetches_a_secret(call)))
        self._scalars: dict[Call, Fields] = {}

    def show(self, value: Any, name: str = "") -> str:
        return show(value, name, self.secrets)

    def mask(self, text: str) -> str:
        return mask_text(text, self.secrets)

    def quote(self, text: str) -> str:
        """Users' own text, which is to be the same on every run."""
        return self.mask(re.sub(r" at 0x[0-9a-fA-F]+", "", text))

    def describe(self, call: Call) -> str:
        """With all of its arguments if they fit, and else with those that tell it from the step's other calls."""
        return self._shortened(call, self._with_fields(call.name, call.args))

    def _shortened(self, call: Call, whole: str) -> str:
        if len(whole) <= CALL_WIDTH:
            return whole
        if call.endpoint.role == "store" and isinstance(sql := call.args.get("sql"), str):
            values = [text for path, text in self._scalars_of(call) if path != "sql"]
            return f"{call.name}({statement(self.mask(sql), values, CALL_WIDTH - len(call.name) - 2)})"
        step, by_name = call.endpoint.step, self.history.by_name
        names = [step.action, step.undo] if step else [call.name]
        related = [each for name in names for each in by_name.get(name or "", ())[:MOST_COMPARED]]
        telling = differing(*map(self._scalars_of, related))
        if call.key is not None:
            telling.update(path for path, text in self._scalars_of(call) if text == self.show(call.key))
        return self._in_brief(call.name, self._scalars_of(call), CALL_WIDTH, telling)

    def _in_brief(self, name: str, fields: Fields, width: int, first: set[str]) -> str:
        return f"{self.mask(name)}({brief(fields, width - len(name) - 2, first)})"

    def _scalars_of(self, call: Call) -> Fields:
        if call not in self._scalars:
            self._scalars[call] = scalars_in(call.args, self.secrets)
        return self._scalars[call]

    def _with_fields(self, name: str, fields: dict[str, Any]) -> str:
        shown = ", ".join(f"{self.mask(str(field))}={self.show(value, str(field))}" for field, value in fields.items())
        return f"{self.mask(name)}({shown})"

    def result(self) -> str:
        """What each `start` returned, if that is data."""
        results, instances = {"The saga": self.history.result}, self.history.instances
        if len(instances) > 1:
            results = {f"Instance {name_at(at, instances)}": each.result for at, each in enumerate(instances)}
        shown = {who: self._data(each, ()) for who, each in results.items() if each is not None and _is_data(each)}
        return " ".join(f"{who} returned {each}." for who, each in shown.items())

    def states(self) -> Iterator[StateChange]:
        for name, before in self.history.initial.items():
            if not same_state(before, after := self.history.final[name]):
                shown = [self.show(before), self.show(after)]
                if len("".join(shown)) > 2 * STATE_WIDTH:
                    old, new = scalars_in(before, self.secrets), scalars_in(after, self.secrets)
                    shown = [_only_in(old, new), _only_in(new, old)] if old != new else shown
                yield StateChange(name, *shown)

    def timeline(self, violation: Violation | None = None) -> tuple[Entry, ...]:
        happenings = sorted(self._happenings(), key=lambda happening: happening[0])
        # The effect of a late call begins where it lands, which is its second line.
        position = {
            subject: index for index, (*_, role, subject) in enumerate(happenings) if role in ("call", "landing")
        }
        undone: dict[Call, list[int]] = {}
        for effect in self.ledger.effects if self.ledger else ():
            if effect.undo and effect.call in position:
                undone.setdefault(effect.undo, []).append(position[effect.call])
        standing, blamed = (set(violation.left), violation.call) if violation else (set(), None)
        conflict = conflict_in(self.history, violation) if violation else None
        entries = []
        for index, (tick, micros, role, subject) in enumerate(happenings):
            at = micros / 1e6
            if role == "restart":
                entries.append(Entry(at, role, "restart", f"-- {self._restart(tick, subject)} --"))
            elif role == "event":
                entries.append(replace(self._event(at, subject), lane=self._lane(subject)))
            elif role == "cancel":
                text, lane = "-- cancelled while it waits --", self._lane(subject.call)
                entries.append(Entry(at, role, role, text, injected=role, source=subject.source, lane=lane))
            elif role == "pause":
                entries.append(self._pause(at, subject))
            else:
                conflicts = conflict is not None and subject in (conflict.intruder, conflict.later)
                entry = replace(self._call(at, subject), lane=self._lane(subject), conflicts=conflicts)
                if role == "landing":
                    outcome = "lands now" if subject.took_effect else "arrives now, and is declined"
                    entry = replace(entry, role=role, outcome=outcome, injected=None, source=None)
                if position[subject] == index:
                    entry = replace(
                        entry,
                        undoes=tuple(undone.get(subject, ())),
                        standing=subject in standing,
                        took_effect=subject.took_effect,
                        blamed=subject is blamed,
                    )
                entries.append(entry)
        return tuple(entries)

    def _happenings(self) -> Iterator[tuple[int, int, str, Any]]:
        history = self.history
        yield from ((call.tick, call.micros, "call", call) for call in self.calls)
        yield from ((tick, micros, "restart", crashed) for tick, micros, crashed in history.restarts)
        yield from ((pause.point.tick, pause.micros, "pause", pause) for pause in history.pauses)
        yield from ((point.tick, point.micros, "cancel", point) for point in history.cancelled_waits)
        for tick, micros, call, _, _ in history.landings:
            if call.fault and call.fault.kind == "late":
                yield tick, micros, "landing", call
        if history.reacts:
            yield from ((event.tick, event.micros, "event", event) for event in history.deliveries[:LONGEST_TIMELINE])

    def _restart(self, tick: int, crashed: bool) -> str:
        who = "a replica" if self.history.replicas > 1 else "the saga"
        if not crashed and tick in self.history.takeovers:
            return "another replica starts, and recovers"
        return f"{who} restarts" + ("" if crashed else ", since a failure escaped it")

    def _lane(self, subject: Call | Delivery) -> str:
        return cut(self.mask(lane_of(subject, self.history)), LANE_WIDTH)

    def _pause(self, at: float, pause: Pause) -> Entry:
        name = self.mask(pause.point.at.name)
        if pause.fault.form:
            return Entry(at, "pause", name, "-- one replica takes the events --", "whenever it is idle")
        outcome = "while time passes" if pause.end_micros > pause.micros else "while others go on"
        return Entry(
            at, "pause", name, f"-- paused before {event_called(name)} --", outcome, lane=self._lane(pause.point.at)
        )

    def _event(self, at: float, delivery: Delivery) -> Entry:
        fields = {} if isinstance(delivery.event, str) else fields_of(delivery.event)
        whole, short = self._with_fields(delivery.name, fields), ""
        if delivery.name in UNNAMED:
            whole = self.show(delivery.event)
            short = f"> {{{brief(scalars_in(delivery.event, self.secrets), CALL_WIDTH - 4, set())}}}"
            short *= len(whole) > CALL_WIDTH
        elif len(whole) > CALL_WIDTH:
            short = "> " + self._in_brief(delivery.name, scalars_in(fields, self.secrets), CALL_WIDTH - 2, set())
        return Entry(
            at,
            "event",
            self.mask(delivery.name),
            f"> {whole}",
            EVENT_OUTCOMES[delivery.origin],
            (delivery.call.endpoint.participant or "bus") if delivery.call else None,
            "duplicate" if delivery.origin == "copy" else None,
            brief=short,
        )

    def _call(self, at: float, call: Call) -> Entry:
        endpoint, kind = call.endpoint, call.fault.kind if call.fault else None
        whole = self._with_fields(call.name, call.args)
        short = self._shortened(call, whole)
        entry = Entry(at, endpoint.role, self.mask(call.name), whole, self.outcome(call), endpoint.participant, kind)
        return replace(entry, source=call.source, brief="" if short == whole else short)

    def outcome(self, call: Call) -> str:
        endpoint, fault = call.endpoint, call.fault
        if fault and fault.kind != "error":
            outcome = fault.does.label + (f" ({fault.form})" if fault.form else "")
            if not call.took_effect:
                return outcome.replace("took effect", "declined")
            return outcome.replace("took effect", "changed nothing") if self._changed_nothing(call) else outcome
        is_late = bool(fault and fault.after is not None and call.seen in (None, "timeout"))
        has_failed = call.error is not None or call.result is not None
        if ((is_late and has_failed) or (call.error is not None and not call.seen)) and not endpoint.is_command:
            return UNHEARD
        if call.error is not None:
            return f"raised {type(call.error).__name__}"
        answer = "" if endpoint.is_command else self._answer(call)
        if not call.took_effect:
            if call.landed and any(call in rollback.calls for rollback in self.history.rollbacks):
                return "rolled back"
            return "not answered" if call.result is None else f"declined: {answer}".removesuffix(": ")
        if call.seen is None and not endpoint.is_command:
            return "took effect, reply not awaited"
        if self._changed_nothing(call):
            return f"{_ok(answer)}, changed nothing"
        return f"returned {answer or None}" if endpoint.role == "read" and not endpoint.is_command else _ok(answer)

    def _answer(self, call: Call) -> str:
        """What the call returned, if that is data."""
        value = _returned(call)
        alike = map(_returned, self.history.by_name[call.name][:MOST_COMPARED])
        if value is None:
            # As from Redis's SET NX, it is an answer if another such call got one.
            return "None" if call.took_effect and any(each is not None for each in alike) else ""
        if _fetches_a_secret(call):
            return MASK
        if isinstance(value, Reply):
            return f"HTTP {value.status} {'' if value.json is None else self._data(value.json, ())}".strip()
        if not _is_data(value):
            return f"<{type(value).__name__}>"
        return self._data(value, filter(_is_data, alike))

    def _data(self, value: Any, others: Iterable[Any]) -> str:
        if len(whole := self.show(value)) <= ANSWER_WIDTH:
            return whole
        fields = scalars_in(value, self.secrets)
        telling = differing(*(scalars_in(other, self.secrets) for other in others))
        return f"{{{brief(fields, ANSWER_WIDTH - 2, telling)}}}" if len(fields) > 1 else cut(whole, ANSWER_WIDTH)

    def _changed_nothing(self, call: Call) -> bool:
        """Whether the participant has a `state` that shows such calls, and did not show this one."""
        if not (call.endpoint.stateful and call.endpoint.step and call.landed) or call in self._changing:
            return False
        participant = call.endpoint.participant
        return call.endpoint.role == "undo" or any(each.endpoint.participant == participant for each in self._changing)

    @cached_property
    def _changing(self) -> set[Call]:
        return {landing.call for landing in self.history.landings if landing.states}


def _is_data(value: object) -> bool:
    return type(value) in ATOMS or isinstance(value, list | tuple | set | frozenset | str | int) or _is_record(value)


def _returned(call: Call) -> Any:
    return call.result if call.returned is None else call.returned


def _ok(answer: str) -> str:
    return f"ok: {answer}" if answer else "ok"


def _fetches_a_secret(call: Call) -> bool:
    """As `vault.get_token()` and `vault.get("db_password")` do."""
    if call.endpoint.step or not isinstance(call.result, str | bytes):
        return False
    words = [call.name.rpartition(".")[2], *(value for value in call.args.values() if isinstance(value, str))]
    return any(map(is_secret_name, words))


def _only_in(fields: Fields, others: Fields) -> str:
    own = [f"{path}={text}".lstrip("=") for path, text in fields if (path, text) not in others]
    return cut("{" + ", ".join([*own, "..."]) + "}", 2 * STATE_WIDTH)
