"""What a seam may ask of, and tell, the guards that keep a run off the network and from starting programs."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from sagaharness.intercept import network
from sagaharness.intercept.programs import stand_ins
from sagaharness.kernel.scheduler import Scheduler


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
        network.vouched_for(self.scheduler).add((host, port))

    def stand_in(self, program: str, take_over: Callable[[Any, list[str], dict[str, Any]], None]) -> None:
        """In place of starting the program, call `take_over(the Popen, the command's words, its options)`."""
        stand_ins(self.scheduler)[program] = take_over
