"""A queue of events, which outlives the processes that take from it."""

from collections import deque
from dataclasses import replace

from sagaharness.intercept.assumptions import assumed
from sagaharness.model.history import Delivery
from sagaharness.world.injector import Injector


class Inbox(deque[Delivery]):
    def __init__(self, injector: Injector) -> None:
        self.injector = injector

    def take(self) -> Delivery:
        """The oldest event, which the history now shows to have reached the saga."""
        injector, history, delivery = self.injector, self.injector.history, self.popleft()
        delivery.tick = history.last_wake = history.tick = history.tick + 1
        delivery.micros = injector.scheduler.now
        history.deliveries.append(delivery)
        if (call := delivery.call) and call.reply and not call.seen:
            call.seen, call.seen_tick = call.reply[0], history.tick
        if injector.holds and delivery.origin == "outside":
            injector.notice(delivery.name)
        return delivery

    def put_back(self, delivery: Delivery) -> None:
        """For an event that was taken and never acknowledged."""
        assumed(self.injector.scheduler).add("redelivery of an event after a failure or a crash")
        self.appendleft(replace(delivery, origin="retry", occurrence=0, fault=None, arrived=0))
