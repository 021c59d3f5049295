"""Scripts for `Scripted`. Whatever could race in them is at least two seconds apart."""

from dataclasses import dataclass, field
from random import Random


@dataclass
class Scenario:
    steps: list
    events: list = field(default_factory=list)
    """Each is seconds to wait, "cancel", or the kind of a message with its name and arguments."""
    options: dict = field(default_factory=dict)
    lasts: float = 0
    """For how long after its end an attempt or a child may still be at work."""
    slots: int = 100


def act(name, *moves, **options):
    return ["act", name, [[move, 0] if isinstance(move, str) else list(move) for move in moves or ["ok"]], options]


def attempt(*steps):
    return ["attempt", *steps]


def child(name, *steps, **options):
    return ["child", name, list(steps), options]


def start(name, *steps, **options):
    return ["start", name, list(steps), options]


def tries(most, **policy):
    return {"maximum_attempts": most, **policy}


def only(*steps, **more):
    return Scenario([attempt(*steps)], **more)


def cancelled(*steps, **more):
    return Scenario([["cancel_after", 3, *steps], act("after")], **more)


WAIT = "WAIT_CANCELLATION_COMPLETED"
CLEANS_UP = attempt(["sleep", 7]), act("child's last")
SCENARIOS = {
    "in a row": only(act("a"), act("b"), ["info"]),
    "a sync activity": only(act("a", "fail", "ok", sync=True, retry=tries(3))),
    "the default policy": only(act("a", "fail", "fail", "ok")),
    "attempts run out": only(act("a", "fail", retry=tries(3))),
    "a non-retryable error": only(act("a", "refuse")),
    "a non-retryable type": only(act("a", "fail", retry=tries(3, non_retryable_error_types=["ValueError"]))),
    "a type in another case": only(act("a", "fail", retry=tries(2, non_retryable_error_types=["valueerror"]))),
    "backoff meets the deadline": only(act("a", "fail", schedule_to_close_timeout=11, retry={"initial_interval": 2})),
    "the longest interval": only(
        act(
            "a",
            "fail",
            schedule_to_close_timeout=11,
            retry=tries(4, initial_interval=1, maximum_interval=1.5, backoff_coefficient=20),
        )
    ),
    "the next retry's delay": only(act("a", "fail slowly", schedule_to_close_timeout=20)),
    "start to close": only(act("a", ("ok", 4), start_to_close_timeout=2, retry=tries(1)), act("never"), lasts=4),
    "a timeout is retried": only(act("a", ("ok", 4), "ok", start_to_close_timeout=2, retry=tries(2)), lasts=4),
    "a timeout after a failure": only(act("a", "fail", ("ok", 4), start_to_close_timeout=2, retry=tries(2)), lasts=4),
    "a timeout that is not retried": only(
        act(
            "a",
            ("ok", 4),
            start_to_close_timeout=2,
            retry=tries(3, non_retryable_error_types=["TemporalTimeout:StartToClose"]),
        ),
        lasts=4,
    ),
    "the worker ends an overdue attempt": only(act("a", ("ok", 30), start_to_close_timeout=2, retry=tries(1)), lasts=8),
    "and one in a thread": only(act("a", ("ok", 30), sync=True, start_to_close_timeout=2, retry=tries(1)), lasts=8),
    "schedule to close": only(act("a", ("ok", 5), schedule_to_close_timeout=3), lasts=4),
    "schedule to close in a retry": only(
        act("a", "fail", ("ok", 7), schedule_to_close_timeout=5, start_to_close_timeout=5), lasts=6
    ),
    "no time for a retry": only(
        act("a", ("ok", 4), start_to_close_timeout=2, schedule_to_close_timeout=8, retry={"initial_interval": 9}),
        lasts=4,
    ),
    "schedule to start": Scenario(
        [["at_once", [act("a", ("ok", 8))], [["sleep", 2], act("b", schedule_to_start_timeout=2)]]], slots=1
    ),
    "a heartbeat is missed": only(act("a", ("ok", 4), heartbeat_timeout=2, retry=tries(1)), lasts=4),
    "heartbeats keep it alive": only(act("a", ("beat", 9), heartbeat_timeout=8, retry=tries(1))),
    "details reach the next attempt": only(act("a", "note and fail", "note and fail", "ok", retry=tries(3))),
    "details reach the timeout": only(
        act("a", "note and fail", ("ok", 4), heartbeat_timeout=2, retry=tries(2)), lasts=4
    ),
    "a cancelled attempt runs on": cancelled(act("a", ("ok", 6)), lasts=5),
    "a heartbeat brings the cancellation": cancelled(act("a", ("beat", 20), heartbeat_timeout=8), lasts=6),
    "to a thread too": cancelled(act("a", ("beat", 20), heartbeat_timeout=8, sync=True, cancellation=WAIT)),
    "success swallows the cancellation": cancelled(act("a", ("ok", 6), cancellation=WAIT)),
    "an attempt that persists": cancelled(act("a", ("beat and persist", 20), heartbeat_timeout=8, cancellation=WAIT)),
    "no retry once cancelled": cancelled(act("a", ("fail", 6), cancellation=WAIT)),
    "a timeout once cancelled": cancelled(act("a", ("ok", 8), start_to_close_timeout=6, cancellation=WAIT), lasts=4),
    "cancelled in its backoff": cancelled(act("a", "fail", retry={"initial_interval": 30}, cancellation=WAIT)),
    "an abandoned activity is retried": Scenario(
        [["cancel_after", 2, act("a", ("fail", 4), "ok", cancellation="ABANDON", retry=tries(2))], ["sleep", 6]]
    ),
    "cancelled before it is sent": Scenario([["cancel_after", 0, act("a")], act("b")]),
    "the end stops retries": Scenario([["detach", act("a", ("fail", 5), "ok")], ["sleep", 2]], lasts=7),
    "branches": Scenario([["at_once", [act("a", ("ok", 4)), act("c")], [act("b", "refuse")]]]),
    "a local activity": only(act("a", "fail", "ok", local=True, retry=tries(3)), act("b", local=True, sync=True)),
    "a local failure": only(act("a", "fail", local=True, retry=tries(2))),
    "a local type in another case": only(
        act("a", "fail", local=True, retry=tries(2, non_retryable_error_types=["valueerror"]))
    ),
    "a local timeout": only(act("a", ("ok", 9), local=True, start_to_close_timeout=1, retry=tries(2)), ["sleep", 1]),
    # It passes in the second attempt. In the first, both timeouts would fall together, which can hang the real SDK.
    "a local deadline": only(
        act("a", ("ok", 6), local=True, schedule_to_close_timeout=4, start_to_close_timeout=3, retry=tries(2)),
        ["sleep", 1],
    ),
    "is missed in a backoff": only(
        act("a", "fail", "ok", local=True, schedule_to_close_timeout=3, retry={"initial_interval": 6})
    ),
    "but not in a long one": only(
        act(
            "a", "fail", local=True, schedule_to_close_timeout=3, local_retry_threshold=1, retry={"initial_interval": 6}
        )
    ),
    "a long local backoff": only(
        act("a", "fail", "fail", "ok", local=True, local_retry_threshold=0.5, retry={"initial_interval": 1})
    ),
    "a local activity holds up commands": Scenario([["at_once", [act("a", ("ok", 3), local=True)], [act("b")]]]),
    "until the task's heartbeat": Scenario([["at_once", [act("a", ("ok", 12), local=True)], [act("b")]]]),
    "a cancelled local activity": Scenario([["cancel_after", 1, act("a", ("ok", 30), local=True)], act("b")]),
    "a signal": Scenario([["hear"], act("a")], [("signal", "tell", "yes")]),
    "signals keep their order": Scenario([["hear"], ["hear"]], [("signal", "tell", "1"), ("signal", "tell", "2")]),
    "no signal comes": only(["hear", 1]),
    "a signal fails the workflow": Scenario([["hear"]], [("signal", "obey", [["fail"]])]),
    "a signal just before the end": Scenario([act("a", ("ok", 6), local=True)], [3, ("signal", "tell", "late")]),
    "updates": Scenario(
        [["hear"]],
        [
            ("update", "order", []),
            ("update", "order", [act("a")]),
            ("update", "order", [act("b", "refuse")]),
            ("signal", "tell", "end"),
        ],
    ),
    "the end overtakes an update": Scenario([["sleep", 6]], [("update", "order", [["sleep", 60]])]),
    "queries": Scenario(
        [act("a"), ["hear"]], [4, ("query", "so_far"), ("signal", "tell", "x"), 4, ("query", "so_far")]
    ),
    "the workflow is cancelled": Scenario([["sleep", 60]], [2, "cancel"]),
    "in an activity": Scenario([act("a", ("ok", 7))], [4, "cancel"], lasts=5),
    "and cleans up": Scenario([attempt(["hear"]), attempt(act("undo", ("ok", 4)))], [2, "cancel", 2, "cancel"]),
    "the workflow fails": Scenario([act("a", "refuse")]),
    "the workflow is retried": Scenario([["info"], ["fail", 3]], options={"retry": tries(5)}),
    "its attempts run out": Scenario([act("a"), ["fail"]], options={"retry": tries(2)}),
    "a run times out": Scenario([["info"], ["sleep", 60]], options={"run_timeout": 3}),
    "an execution times out": Scenario([["sleep", 60]], options={"execution_timeout": 3, "retry": tries(5)}),
    "an ordinary exception": Scenario([act("a"), ["slip"]]),
    "a forbidden call": Scenario([attempt(act("a", "refuse")), ["forbidden"]]),
    "a patch": only(["patch", "new"], act("a")),
    "continue as new": Scenario([act("a"), ["again", ["info"], act("b")]], options={"run_timeout": 100}),
    "a child": only(child("c", act("a"), ["info"])),
    "a child fails": only(child("c", act("a", "refuse"))),
    "a child is retried": only(child("c", act("a"), ["fail"], retry=tries(2))),
    "a child times out": only(child("c", ["sleep", 60], execution_timeout=2)),
    "a child's run times out": only(child("c", ["sleep", 60], run_timeout=2)),
    "a child continues as new": only(child("c", ["again", ["info"]])),
    "an id in use": only(start("c", ["sleep", 60]), child("c")),
    "an id again": only(child("c"), child("c"), child("c", reuse="ALLOW_DUPLICATE_FAILED_ONLY")),
    "a child is cancelled": cancelled(child("c", ["sleep", 60])),
    "a child cleans up": cancelled(child("c", *CLEANS_UP)),
    "a child is not waited for": cancelled(child("c", *CLEANS_UP, cancellation="TRY_CANCEL", close="ABANDON"), lasts=3),
    "or only for its request": cancelled(
        child("c", *CLEANS_UP, cancellation="WAIT_CANCELLATION_REQUESTED", close="ABANDON"), lasts=3
    ),
    "a child is abandoned": cancelled(
        child("c", ["sleep", 5], act("on"), cancellation="ABANDON", close="ABANDON"), lasts=5
    ),
    "the end terminates a child": only(start("c", *CLEANS_UP), ["sleep", 2], lasts=7),
    "or cancels it": only(
        start("c", attempt(["sleep", 60]), act("last"), close="REQUEST_CANCEL"), ["sleep", 2], lasts=4
    ),
    "signals between workflows": only(
        start("c", ["hear"], ["signal_parent", "pong"]), ["signal_child", "c", "ping"], ["hear"]
    ),
    "a signal to one that has ended": only(child("c"), ["signal_child", "c", "late"]),
    "a cancellation by id": Scenario([["at_once", [child("c", ["sleep", 60])], [["sleep", 3], ["cancel_child", "c"]]]]),
    "of one that has ended": only(child("c"), ["cancel_child", "c"]),
}

CRASHES = {
    "in an activity": only(
        ["patch", "new"], act("a"), act("b", "die once", start_to_close_timeout=4, retry=tries(3)), act("c")
    ),
    "in its last attempt": only(act("a", "die once", start_to_close_timeout=4, retry=tries(1))),
    "in a local activity": only(act("a"), act("b", local=True), act("c", "die once", local=True)),
}


def random_scenario(seed):
    """No step of it depends on how long another takes."""
    random, names = Random(seed), (f"n{number}" for number in range(1000))

    def activity():
        moves = random.choices(["ok", "fail", "refuse", "note and fail"], [3, 3, 1, 1], k=random.randint(1, 3))
        retry = tries(random.randint(1, 3), non_retryable_error_types=random.choice([[], [], ["ValueError"]]))
        return act(next(names), *moves, retry=retry, local=random.random() < 0.25, sync=random.random() < 0.3)

    def steps(depth):
        return [step(depth) for _ in range(random.randint(1, 3))]

    def step(depth):
        match random.choice(["act", "act", "sleep", "attempt", "branches", "child", "fail"]) if depth else "act":
            case "sleep":
                return ["sleep", 0.1]
            case "attempt":
                return attempt(*steps(depth - 1))
            case "branches":
                return ["in_any_order", steps(depth - 1), steps(depth - 1)]
            case "child":
                return attempt(child(next(names), *steps(depth - 1), retry=tries(random.randint(1, 2))))
            case "fail":
                return attempt(["fail"])
        return activity()

    return Scenario([attempt(*steps(2)), attempt(*steps(2)), step(1)])
