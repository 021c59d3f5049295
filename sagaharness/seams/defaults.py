"""The seams that a participant gets without naming one."""

from collections.abc import Mapping
from importlib import import_module

from sagaharness.intercept.registry import registry
from sagaharness.model.participant import Participant
from sagaharness.seams.redis.seam import OwnClient, is_client
from sagaharness.world.routes import Routes
from sagaharness.world.seam import Seam

import_module("sagaharness.seams.storage.unseen")
registry.when_imported("sqlite3", lambda _: import_module("sagaharness.seams.storage.sqlite"))
registry.when_imported("sqlalchemy", lambda _: import_module("sagaharness.seams.storage.alchemy"))
registry.when_imported("redis", lambda _: import_module("sagaharness.seams.redis.under_redis"))


def seams_of(cast: Mapping[str, Participant], routes: Routes, *, allows: bool) -> tuple[dict[str, Seam], list[Seam]]:
    """The seam of each participant that is no plain object, and all the seams that a run needs."""
    seams = {name: each.seam for name, each in cast.items() if each.seam is not None}
    needed = list({id(seam): seam for seam in seams.values()}.values())
    on_web = [name for name, each in cast.items() if each.url is not None]
    if on_web or allows:
        from sagaharness.seams.web.clients import Web  # Late, since most sagas have no use for it.

        needed.append(Web(routes))
        seams |= dict.fromkeys(on_web, needed[-1])
    return seams, needed


def seam_for(fake: object) -> Seam | None:
    """The seam of a participant that turns out, once it is built, to be a library's client."""
    return OwnClient() if is_client(fake) else None
