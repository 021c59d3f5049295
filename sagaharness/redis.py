"""Redis as the store or as a participant, for a saga that uses redis-py. It needs the `redis` extra."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import fakeredis
import redis
from redis.connection import parse_url

from sagaharness.extend import Participant, PerProcess, Process, SetupError, Store, World
from sagaharness.seams.redis.seam import Owner, address_in, check_command, claim
from sagaharness.seams.redis.session import sha_of

__all__ = ["Redis"]


class Redis(Store):
    """A server that is empty in each run, but for what `setup(client)` writes. fakeredis plays it.

    Each redis-py client of `url` reaches it; with no `url`, each client of any address. Each process of the saga is
    handed `connect(url)`. `scripts` gives a name to the calls of each of those Lua scripts.
    """

    hands_over = True
    bounds = ("a Redis that never loses data and checks no password",)

    def __init__(
        self,
        url: str | None = None,
        *,
        connect: Callable[[str], Any] = redis.Redis.from_url,
        setup: Callable[[Any], object] | None = None,
        scripts: Mapping[str, str] | None = None,
    ) -> None:
        self.url = "redis://redis.test" if url is None else url
        try:
            options = parse_url(self.url)  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, AttributeError):
            # Its text is left out, since it may hold a password.
            raise SetupError('Redis needs an address that redis-py reads: "redis://host:6379/0".') from None
        if not callable(connect) or not (setup is None or callable(setup)):
            raise SetupError("connect and setup must be functions: Redis(connect=redis.asyncio.from_url, setup=fill).")
        scripts = scripts or {}
        if not (isinstance(scripts, Mapping) and all(isinstance(each, str) for each in [*scripts, *scripts.values()])):
            raise SetupError('scripts must map each name to the source of a script: scripts={"reserve": RESERVE}.')
        self._address, self._db = None if url is None else address_in(options), options.get("db", 0)
        self._connect, self._setup = connect, setup
        self._scripts = {sha_of(source.encode()): name for name, source in scripts.items()}

    def as_participant(self, *, state: Callable[[Any], Any] | None = None) -> Participant:
        """For when its commands are steps of the saga. `state` is given a client."""
        return Participant(self.build, state=state, seam=self)

    def build(self) -> redis.Redis:
        """The test's own client, whose commands are not calls."""
        client = fakeredis.FakeRedis(server=fakeredis.FakeServer(), db=self._db, decode_responses=True)
        if self._setup:
            self._setup(client)
        return client

    def connect(self, world: World, name: str, fake: Any) -> PerProcess:
        owner = Owner(name, fake.connection_pool.connection_kwargs["server"], self._scripts)
        claim(world, owner, self._address)
        return PerProcess(partial(self._connect, self.url))

    def check_name(self, name: str) -> None:
        check_command(name, self._scripts)

    def disconnect(self, world: World, process: Process) -> None:
        """Its connections close by themselves, and its keys and locks stay."""
