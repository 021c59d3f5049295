"""Participants that the saga reaches by publishing commands."""

from dataclasses import dataclass
from typing import Any

from sagaharness.introspection.signatures import never_awaits, returns_nothing
from sagaharness.model.call import Call
from sagaharness.model.errors import SetupError
from sagaharness.model.finding import Question
from sagaharness.model.messages import fields_of, name_of, possible_names, snake_case
from sagaharness.world.route import Route
from sagaharness.world.routes import Routes
from sagaharness.world.world import World


@dataclass(eq=False, kw_only=True)
class CommandRoute(Route):
    method: str = ""


class Commands:
    """Finds the handler of each command."""

    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.known: dict[str, CommandRoute] = {}

    def route(self, name: str, fakes: dict[str, Any]) -> CommandRoute:
        if route := self.known.get(name):
            return route
        method = snake_case(name)
        owners = [
            owner for owner, fake in fakes.items() if _handles(fake, method) and owner in self.routes.participants
        ]
        if len(owners) > 1:
            raise SetupError(f"{' and '.join(map(repr, owners))} each have {method}(). Let one of them handle {name}.")
        if owners:
            route = self.routes.make(CommandRoute, name, owners[0], is_command=True, method=method)
            handler = getattr(fakes[owners[0]], method)
            route.instant, route.returns_nothing = never_awaits(handler), returns_nothing(handler)
        else:
            route = self.routes.make(CommandRoute, name, None, is_command=True, is_stub=True)
            route.replies = route.returns is not None
        self.known[name] = route
        return route

    def call(self, command: Any, world: World) -> Call:
        fakes = world.participants
        try:
            route = self.route(name_of(command), fakes)
        except SetupError as mistake:
            world.scheduler.abort(mistake)
        if isinstance(command, dict):
            self._check_name(command, route, world)
        call = Call(route, {} if isinstance(command, str) else fields_of(command))
        call.command = command
        if route.participant is not None:
            call.work = (getattr(fakes[route.participant], route.method), (command,), {})
        return call

    def _check_name(self, command: dict[Any, Any], route: CommandRoute, world: World) -> None:
        """A step that was taken for some other command would go unjudged."""
        is_known = route.name in self.routes.named or route.participant is not None
        for other in sorted(self.routes.named & possible_names(command, trusts_type=is_known) - {route.name}):
            seen = f"A command that is a dict was taken for {route.name}, and one of its fields says {other}."
            fix = 'Use sagaharness.extend.register_message(dict, dict, name=lambda message: message.get("...", "")).'
            world.history.ask(Question(seen, "Nothing says which field names it.", fix))


def _handles(fake: Any, method: str) -> bool:
    return method in dir(fake) and callable(getattr(fake, method))
