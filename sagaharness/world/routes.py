"""The routes of one recipe, each worked out on first use and kept for all its runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import finalize

from sagaharness.introspection.signatures import UNKNOWN, Shape, hides_coroutine, never_awaits, shape_of
from sagaharness.model.call import Call
from sagaharness.model.graph import Graph
from sagaharness.model.participant import Participant
from sagaharness.world.route import Route, undo_options

R = TypeVar("R", bound=Route)
STORE = "store"


@dataclass(eq=False, kw_only=True)
class MethodRoute(Route):
    shape: Shape
    hides_coroutine: bool = False
    driver: Any = None

    def failure(self, call: Call) -> Any:
        """Where there is a real database, the saga expects that library's errors."""
        if self.driver and not self.declared_failure(call):
            return self.driver.failure(call)
        return super().failure(call)


Latest = dict[str, tuple[object, MethodRoute]]
"""By name, the last route that was made, with all but the graph that went into it."""
_by_graph: dict[int, Latest] = {}


def _latest_on(graph: Graph) -> Latest:
    """A property test builds a harness for each example, all on one graph. An equal graph has other `Step`s."""
    if id(graph) not in _by_graph:
        _by_graph[id(graph)] = {}
        finalize(graph, _by_graph.pop, id(graph), None)
    return _by_graph[id(graph)]


class Routes:
    def __init__(self, graph: Graph | None, participants: Mapping[str, Participant], has_store: bool) -> None:
        self.graph, self.participants, self.has_store = graph, participants, has_store
        self.named = frozenset(graph.names if graph else ())
        self.methods: dict[str, dict[str, MethodRoute]] = {}
        """By the path to an object, such as `stripe.refunds`, and then by method."""
        self.drivers: dict[str, Any] = {}
        """For each participant, the driver of the database that it holds, if any."""
        self.transactions: dict[str, Sequence[str] | None] = {}
        """For each participant, the methods whose `with` blocks are declared to be transactions."""
        self.transactional: dict[str, bool] = {}
        self.plain: dict[tuple[str, type], Any] = {}
        """The proxy's class for each participant that needs nothing more, by its name and its fake's class."""
        self.inert: set[type] = set()
        """Types of returned value that no effect can slip through, unless the graph names their methods."""
        self._made: dict[str, Any] = {}
        self._under = graph.names_under if graph else {}
        self._latest = _latest_on(graph) if graph else {}

    def get(self, kind: type[R], name: str, participant: str | None = None, **options: Any) -> R:
        """The same route each time. Its participant is by default the one that the name begins with."""
        if name not in self._made:
            given = self.participants.get(participant := participant or name.partition(".")[0])
            options.setdefault("is_stub", bool(given and not given.factory))
            self._made[name] = self.make(kind, name, participant, **options)
        route: R = self._made[name]
        return route

    def make(self, kind: type[R], name: str, participant: str | None, **options: Any) -> R:
        """A route with all that the graph and the participant say about this name."""
        graph = self.graph
        options["role"] = "store" if participant == STORE and self.has_store else "read"
        if graph and (step := graph.by_action.get(name)):
            options |= {"role": "action", "step": step, "key": step.key}
            options |= {
                "fails_with": step.fails_with,
                "unavailable_with": step.unavailable_with,
                "returns": step.returns,
            }
            options["also_undoes"] = graph.by_undo.get(name, ())
        elif graph and (steps := graph.by_undo.get(name)):
            options |= undo_options(steps)
            # A command's failure is a reply, which belongs to that command alone.
            if not options.get("is_command") and steps[0].action.partition(".")[0] == participant:
                options["unavailable_with"] = steps[0].unavailable_with
        elif graph and name == graph.escalation_call:
            options["role"] = "escalation"
        return kind(name=name, participant=participant, stateful=self._is_stateful(participant), **options)

    def method(self, path: str, method: str, function: Callable[..., Any] | None) -> MethodRoute:
        """The route to a method, or with no `method` to the object itself. A stub's has no `function`."""
        name, participant = f"{path}.{method}".rstrip("."), path.partition(".")[0]
        shape, driver = UNKNOWN if function is None else shape_of(function), self.drivers.get(participant)
        circumstances = shape, driver, self._is_stateful(participant), self.has_store
        if (latest := self._latest.get(name)) and latest[0] == circumstances:
            return latest[1]
        if function is None:
            route = self.make(MethodRoute, name, participant, shape=shape, is_stub=True, instant=True)
        else:
            route = self.make(MethodRoute, name, participant, shape=shape, instant=never_awaits(function))
            route.hides_coroutine, route.driver = hides_coroutine(function), driver
        self._latest[name] = circumstances, route
        return route

    def _is_stateful(self, participant: str | None) -> bool:
        given = self.participants.get(participant or "")
        return bool(given and given.state)

    def names_under(self, path: str) -> Sequence[str]:
        """What follows this path in the graph's names."""
        return self._under.get(path, ())
