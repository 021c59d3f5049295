"""How the user describes a service that the saga talks to."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from typing import Any

from sagaharness.model.errors import SetupError


@dataclass(frozen=True)
class Participant:
    """A fake or real service, built anew for each run. With no `factory` it is a stub.

    `state` maps it to the part that an undo must restore. `patch` names a module global that holds it,
    and `url` says where the saga reaches it over HTTP. `transactions` names those of its methods whose `with` blocks
    are transactions, for when the fake does not show it. `seam` is a `sagaharness.extend.Seam`, for any other client.
    """

    factory: Callable[..., Any] | None = None
    _: KW_ONLY
    state: Callable[[Any], Any] | None = None
    patch: str | None = None
    url: str | None = None
    transactions: Sequence[str] | None = None
    seam: Any = None

    def __post_init__(self) -> None:
        # A mock or an app is callable, and still no factory.
        is_instance = any(map(hasattr, repeat(type(self.factory)), ("assert_called", "wsgi_app", "add_route")))
        if self.factory is not None and (is_instance or not callable(self.factory)):
            kind = type(self.factory).__name__
            raise SetupError(
                f"A participant is an instance of {kind}, but each run needs a fresh one. "
                f"Give its class, or a function that builds it: Participant({kind})."
            )
        if self.state is not None and not callable(self.state):
            raise SetupError(f"state cannot be {self.state!r}. Give a function: state=lambda fake: fake.balance.")
        if self.state is not None and self.factory is None:
            raise SetupError("A stub has no state. Give the participant a fake: Participant(FakePayments, state=...).")
        if not isinstance(self.patch, str | None):
            raise SetupError(f'patch cannot be {self.patch!r}. Give a dotted path: patch="shop.checkout.payments".')
        names = self.transactions
        if names is not None and not (isinstance(names, list | tuple) and all(type(name) is str for name in names)):
            raise SetupError(f'transactions cannot be {names!r}. Give a list of methods: transactions=["atomic"].')
        if self.seam is not None and self.url is not None:
            raise SetupError("A participant is reached in one way. Keep url= for HTTP, or seam= for another client.")
        if self.patch is not None and self.url is not None:
            raise SetupError("A participant is reached in one way. Keep url= for HTTP, or patch= for a module global.")
