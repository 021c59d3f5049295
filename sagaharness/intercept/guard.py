"""What a seam may ask of, and tell, the guards that keep a run from doing anything unseen."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, NoReturn

from sagaharness.intercept import network
from sagaharness.intercept.assumptions import assumed
from sagaharness.intercept.programs import stand_ins
from sagaharness.kernel.scheduler import Scheduler

Tables = Mapping[str, Mapping[Hashable, Any]]
"""What a store holds. Each table has its values by their place in it, such as a row and a column."""
Readers = dict[Hashable, Callable[[], Tables]]


class Guard(NamedTuple):
    scheduler: Scheduler

    def allows(self, host: str, port: int | None) -> bool:
        """Whether the user lets the run really go there."""
        return network.allowed_in(self.scheduler).covers(host, port)

    def refuse(self, host: str, port: int | None, attempt: str, scheme: str = "") -> NoReturn:
        """End the run, which tried to do `attempt` at an address that nobody owns."""
        network.refuse(self.scheduler, host, port, attempt, scheme)

    def claim(self, address: tuple[str | None, int], participant: str) -> None:
        """If another client connects there, the error names this participant."""
        network.owners(self.scheduler)[address] = participant

    def vouch_for(self, host: str, port: int | None) -> None:
        """The seam itself really connects there, in C. For a Unix socket, give its path and None."""
        network.allowed_in(self.scheduler).vouched.add((host, port))

    def note_unwired_client(self) -> None:
        """The seam has asked about a client that may connect in C, so a search need not refuse its address."""
        network.allowed_in(self.scheduler).has_unwired_client = True

    def assume(self, bound: str) -> None:
        """This run takes something for granted. `bound` finishes "The pass holds for"."""
        assumed(self.scheduler).add(bound)

    def stand_in(self, program: str, take_over: Callable[[Any, list[str], dict[str, Any]], None]) -> None:
        """In place of starting the program, call `take_over(the Popen, the command's words, its options)`."""
        stand_ins(self.scheduler)[program] = take_over

    @property
    def store_readers(self) -> Readers | None:
        """Only in a close look. A seam adds a function that reads its store, to show what idle beats do there."""
        readers: Readers | None = self.scheduler.locals.get(Guard)
        return readers

    def want_store_readers(self) -> Readers:
        readers: Readers = self.scheduler.locals.setdefault(Guard, {})
        return readers
