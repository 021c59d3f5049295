"""What to ask where the judge cannot tell. A question names calls and arguments, and quotes no value."""

from collections.abc import Iterable

from sagaharness.judge.judgement import Judgement
from sagaharness.judge.violation import Unknown
from sagaharness.model.arguments import Path
from sagaharness.model.finding import Question
from sagaharness.model.step import Step
from sagaharness.model.values import hashable

MATCH = "Step({step!r}, ..., match=lambda action, undo: ...)"
IGNORE = "Step({step!r}, ..., ignore={names!r})"
VARIES = "Step({step!r}, ..., varies=True)"
WORDING = {
    "other_amounts": (
        "A run committed with other calls of {call}, and other amounts in the state of {participant}.",
        "The run with no fault has the same steps, so that is either a slip or a fallback that costs more or less.",
        f"Fix the saga or, if it is meant, write {VARIES} and check the total in an invariant.",
    ),
    "other_effect": (
        "A run committed in which {call} changed the state of {participant} otherwise than with no fault.",
        "It may have done less than its work, as a confirmation does once its hold has expired.",
        "If its answer is a failure, write Step({step!r}, ..., fails_with=...). If it is meant, write varies=True.",
    ),
    "other_answer": (
        "A run committed in which {call} got another answer than with no fault.",
        "With no state, that may be a refusal, as when a hold has expired, or only a detail.",
        "If it is a refusal, write Step({step!r}, ..., fails_with=...). If not, give {participant!r} a state.",
    ),
    "other_number": (
        "A run committed with another {listed} in {call} than the run with no fault has.",
        "No state shows that number, so that may be a wrong amount, a dearer fallback, or only the number of a try.",
        f"Fix the saga; or write {IGNORE} if it is no amount, and varies=True if it is meant.",
    ),
    "other_value": (
        "A run committed with another {listed} in {call} than the event asked for.",
        "That was not refused and no reply offered another, so it is either a slip or a fallback of its own.",
        f"Fix the saga; or write {VARIES} if it is meant.",
    ),
    "stale_value": (
        "A run committed in which {call} went to a second choice, and {other} kept the first as its `{listed}`.",
        "With no fault the two agree, so that is either a slip or a likeness by chance.",
        f"Fix the saga; or write {IGNORE} if the two need not agree.",
    ),
    "undone_result": (
        "A run committed in which {other} was given, as {listed}, what an undone {call} had returned.",
        "If that is an id, it names something that no longer stands.",
        f"Fix the saga; or write {IGNORE} if it is only for the record.",
    ),
    "other_price": (
        "A run committed in which {call} stood in for another step, with another {listed} than the event gave that.",
        "That is either a slip, or a fallback that costs more or counts in other units.",
        f"Fix the saga; or write {VARIES} if it is meant.",
    ),
    "missing_share": (
        "A run committed without {call}, and {other} did not make up for its share.",
        "With no fault, their numbers add up to an amount in the event.",
        "Fix the saga; or, if less is meant, check the total in an invariant: SagaHarness(..., invariants=[...]).",
    ),
    "not_adjusted": (
        "A run committed with less of {call} than with no fault, and with the same numbers in {other}.",
        "If those depend on what was left out, as a bill does, they are wrong.",
        "Fix the saga; or, if they do not, check the total of {step} in an invariant: invariants=[...].",
    ),
    "spent_key": (
        "A run committed in which {call} was undone, and then sent again under the same key.",
        "A service that remembers the key would answer as before, and do nothing.",
        "Give {step} a new key after its undo, or a fake with state that shows it done again.",
    ),
    "other_total": (
        "A run committed in which the calls of {call} do not add up to the same as with no fault.",
        "With varies=True and no invariant, nothing would notice if that were too much or too little.",
        "Check the total of {step} in an invariant: SagaHarness(..., invariants=[...]).",
    ),
    "swapped": (
        "In a race, one instance sent {call} with the {listed} that another sends when they come in turn.",
        "It was told nothing else, so that is either a mix-up in shared memory or a count that they share on purpose.",
        f"Keep each instance's values in its own variables; or write {IGNORE} if it is meant.",
    ),
    "opaque_state": (
        "{call} was undone, and another call that stands changed the same value in the state of {participant}.",
        "That value, such as a text, has no parts to show what each call left.",
        "Let the state of {participant!r} give a number, a dict, a list or a set.",
    ),
    "changed_again": (
        "{call} reached the fake a second time, and changed its {listed} again.",
        "With no state, a second refund cannot be told from a line in a log.",
        "Say what an undo must restore in {participant!r}, as in Participant(..., state=lambda fake: fake.{names[0]}).",
    ),
    "late_copy": (
        "A second copy of {call} landed after the first had been undone.",
        "With no state, the service may have ignored it, or done the work again.",
        "Give {participant!r} a fake with state or, if it goes by a key, write Step({step!r}, ..., key=...).",
    ),
    "nothing_in_common": (
        "{call} was given values that neither {other} nor its result had.",
        "Nothing shows that it takes back that very call.",
        f"Call both by keyword, give a fake with state, or write {MATCH}.",
    ),
    "other_name": (
        "{call} was given a number in {listed} that {other} never had, and not the number that it did have.",
        "That may be a wrong amount under another name, or only something like the number of a try.",
        f"Give a fake with state; call both by the same keyword; or, if it is no amount, write {IGNORE}.",
    ),
    "differs": (
        "{call} differs from {other} in {listed}.",
        "That may be a field which the saga keeps up to date, or a wrong amount.",
        f"Give a fake with state or, if it is harmless, write {IGNORE}.",
    ),
    "undo_of_nothing": (
        "{call} changed nothing, and {other} stands in a run that committed.",
        "Either the saga meant to undo it and named the wrong thing, or that was a precaution.",
        f"Say which undo is for it: {MATCH}.",
    ),
    "undo_in_parts": (
        "{call} was sent again after it had gone through, with another {listed}.",
        "That is either a second part of the undo, or the same undo twice.",
        f"Give a fake with state; or write {IGNORE} if it is the same, and match= if it is a part.",
    ),
    "news_of_a_step": (
        "{call} was sent again after the event {listed}.",
        "That is right only if the event says that the step has landed late.",
        "Name the step's reply, Step({step!r}, ..., returns=...), or give a fake with state.",
    ),
    "one_undo_for_equals": (
        "{other} stands several times with equal arguments, and {call} was sent less often.",
        "Only the service knows whether one undo takes back all of them.",
        "Give the participant of {other} a fake with state.",
    ),
    "equal_calls": (
        "With nothing in doubt, {call} took effect twice with equal arguments.",
        "The event may ask for that many, or the saga may repeat itself.",
        f"Give each call its own key or number, or write {VARIES}.",
    ),
    "one_key_for_two": (
        "{call} was sent under one key with another {listed}.",
        "A service that goes by the key alone would drop the second call.",
        "Give each call of {step} its own key, or a fake with state that shows both.",
    ),
    "retry_or_another": (
        "{call} went unanswered, and took effect again with another {listed}.",
        "That is either the same thing twice, or something else in its place.",
        f"Write {IGNORE} if it is the same, and varies=True if it is not.",
    ),
    "action_or_undo": (
        "{call} was sent with arguments that fit neither {other} nor the run with no fault.",
        "It is both an action and an undo, and could be either here.",
        f"Say when it is the undo: {MATCH}.",
    ),
}


def questions_of(judgement: Judgement) -> list[Question]:
    return list(dict.fromkeys([*judgement.history.questions, *map(_question, judgement.unknowns)]))


def _question(unknown: Unknown) -> Question:
    call, other = unknown.call, unknown.other or unknown.call
    unlike = [
        (name,) for name in call.args | other.args if hashable(call.args.get(name)) != hashable(other.args.get(name))
    ]
    names, step = names_in(unknown.paths or unlike), other.endpoint.step.action if other.endpoint.step else other.name
    blanks = {"call": call.name, "other": other.name, "participant": call.endpoint.participant, "step": step}
    seen, why, fix = (text.format(**blanks, names=names, listed=", ".join(names)) for text in WORDING[unknown.rule])
    return Question(seen, why, fix, step)


def never_refused(step: Step) -> Question:
    seen = f"{step.action} follows a step that would have to be undone, and was never refused."
    why = "The graph does not say what its refusal looks like."
    fix = f"Write Step({step.action!r}, ..., fails_with=TheReply), or fails_with=[] if it is never refused."
    return Question(seen, why, fix, step.action)


def names_in(paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(str(path[-1]) for path in paths))
