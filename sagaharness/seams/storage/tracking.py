"""Tie the effect of a step to the transaction in which its call leaves it."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from functools import partial
from types import CoroutineType
from typing import Any

from sagaharness.extend import Call, World, Writer
from sagaharness.seams.storage.drivers import connections_in
from sagaharness.seams.storage.journal import Write, contents
from sagaharness.seams.storage.scope import Scope, then

Context = Callable[[], AbstractContextManager[None]]


def track(world: World, call: Call, method: str, scope: Scope | None) -> None:
    if scope:
        scope.used()
    function, args, kwargs = call.work
    work = partial(function, *args, **kwargs)
    for driver, connection in connections_in([*args, *kwargs.values()]):
        driver.lend(connection, world.scheduler)
    if scope and method == "commit":
        call.work = (lambda: then(work(), scope.committed), (), {})
    elif call.endpoint.step is not None:
        holders = [*(each.target for each in (scope.lineage() if scope else ())), *args, *kwargs.values()]
        call.work = (_do_step, (world, call, work, holders, scope), {})


def _do_step(world: World, call: Call, work: Callable[[], Any], holders: list[Any], scope: Scope | None) -> Any:
    if call.landed:  # This is a duplicate.
        return work()
    if connections := connections_in(holders):
        for driver, connection in connections:
            work = partial(_within, partial(driver.around_step, connection, world.scheduler), work)
    elif scope and scope.journal.is_kept:
        work = partial(_on_fake, call, work, scope)
    return _within(partial(Writer.acting, Writer(call)), work)


def _within(context: Context, work: Callable[[], Any]) -> Any:
    with context():
        value = work()
    return _within_async(context, value) if type(value) is CoroutineType else value


async def _within_async(context: Context, coroutine: Coroutine[Any, Any, Any]) -> Any:
    with context():
        return await coroutine


def _on_fake(call: Call, work: Callable[[], Any], scope: Scope) -> Any:
    journal, through = scope.journal, [each.target for each in scope.lineage()]
    handle = scope.target if scope.parent else None
    position, handle_before = journal.look(), contents(handle)

    def note() -> None:
        parts = journal.changes(position, journal.look())
        journal.writes.append(Write(call, through, position, parts, contents(handle) != handle_before))

    return then(work(), note)
