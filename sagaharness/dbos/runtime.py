"""`DBOSApp`, which stands in the place of a saga's factory."""

from collections.abc import Callable, Collection
from typing import Any

from dbos import Serializer, _dbos
from dbos._registrations import get_dbos_func_name, get_func_info

from sagaharness.dbos.host import DBOSHost
from sagaharness.extend import Question, Runtime, SetupError, World

CONSUMERS = Question(
    "The application has a Kafka consumer.",
    "It does not run, so what its workflow would do to the saga was never tested.",
    "Give what it sends the saga as Send(...) events, and write DBOSApp(..., without_consumers=True).",
)


class DBOSApp(Runtime):
    """Starts `workflow` with each event as its argument. After a crash, DBOS is launched again, and recovers it.

    `after_launch` does what the application does after `DBOS.launch()`, such as registering its queues.
    `without_consumers` says that the saga is to be judged without the application's Kafka consumers.
    """

    is_durable = True
    bounds = ("a system database that never fails", "one version of the application")

    def __init__(
        self,
        workflow: Callable[..., Any],
        *,
        after_launch: Callable[[], Any] | None = None,
        serializer: Serializer | None = None,
        without_consumers: bool = False,
    ) -> None:
        workflows = _dbos._get_or_create_dbos_registry().workflow_info_map
        if not (get_func_info(workflow) and get_dbos_func_name(workflow) in workflows):
            raise SetupError(f"{workflow!r} is no workflow. Give a function that has @DBOS.workflow().")
        if not (after_launch is None or callable(after_launch)):
            raise SetupError(f"after_launch cannot be {after_launch!r}. Give a function with no parameters.")
        if (own := _dbos._dbos_global_instance) and own._launched:
            raise SetupError("DBOS has been launched, and its threads would meet the run's. Call DBOS.destroy() first.")
        self.workflow, self.after_launch, self.serializer = workflow, after_launch, serializer
        self.without_consumers = without_consumers
        self.code = (workflow, after_launch)

    def takes(self, available: Collection[str]) -> Collection[str]:
        """A workflow is handed nothing: it reaches its participants through globals or URLs."""
        return ()

    def host(self, world: World) -> DBOSHost:
        if DBOSHost in world.scheduler.locals:
            raise SetupError("Several DBOS executors are not modelled. Leave out replicas=.")
        if _dbos._get_or_create_dbos_registry().pollers and not self.without_consumers:
            world.history.ask(CONSUMERS)
        host = world.scheduler.locals[DBOSHost] = DBOSHost(world, self.workflow, self.after_launch, self.serializer)
        return host
