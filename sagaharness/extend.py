"""All that is needed to add a client, a store, a runtime or a type of message. Our own seams use nothing else."""

from sagaharness.hosts.entries import wanted
from sagaharness.hosts.runtime import Runtime
from sagaharness.hosts.versions import check_version
from sagaharness.intercept.guard import Guard
from sagaharness.intercept.libraries import senders
from sagaharness.intercept.native import Override
from sagaharness.intercept.network import at_line
from sagaharness.intercept.registry import Patch, in_runs, redirect, registry, replace
from sagaharness.intercept.thread_identity import ThreadIdentity
from sagaharness.introspection.signatures import is_async, shape_of
from sagaharness.kernel.awaiting import resolve, start_task
from sagaharness.kernel.killing import is_control_flow
from sagaharness.kernel.process import Process
from sagaharness.kernel.scheduler import Scheduler, current
from sagaharness.kernel.source import calling_line, is_users
from sagaharness.kernel.timers import Timer, micros
from sagaharness.kernel.waiting import Interrupts, Waiter, Waiters
from sagaharness.model.call import Call
from sagaharness.model.errors import InjectedError, SetupError, nearest, suggestion
from sagaharness.model.fault_kinds import FaultKind
from sagaharness.model.finding import Question
from sagaharness.model.history import Delivery
from sagaharness.model.messages import NO_EVENT, fields_of, name_of, register_message, snake_case
from sagaharness.model.participant import Participant
from sagaharness.model.values import ATOMS, Uncopied, comparable
from sagaharness.world.database import DatabaseConnection
from sagaharness.world.deadline import deadline
from sagaharness.world.host import Host
from sagaharness.world.inbox import Inbox
from sagaharness.world.route import SILENCE, Route
from sagaharness.world.routes import STORE, Routes
from sagaharness.world.seam import Seam, Store
from sagaharness.world.sql import Statement
from sagaharness.world.sql_store import SqlStore
from sagaharness.world.transactions import Unit, Writer
from sagaharness.world.world import PerProcess, World, current_world, world_of

__all__ = [  # noqa: RUF022  # By purpose, as in the manual.
    # A seam for a client
    "Seam", "Route", "Routes", "Call", "FaultKind", "World", "current_world", "world_of", "PerProcess", "Participant",
    "deadline", "SILENCE", "Guard", "senders",
    # A store
    "Store", "STORE", "SqlStore", "DatabaseConnection", "Statement", "Unit", "Writer",
    # A host for a runtime
    "Runtime", "Host", "Delivery", "Inbox", "NO_EVENT", "check_version",
    # Fibers and time
    "Scheduler", "current", "Process", "Timer", "micros", "Waiter", "Waiters", "resolve", "start_task", "Interrupts",
    "ThreadIdentity",
    # Patches
    "registry", "Patch", "replace", "in_runs", "redirect", "Override",
    # Errors and questions
    "SetupError", "Question", "InjectedError", "is_control_flow", "nearest", "suggestion", "calling_line", "at_line",
    # The user's values and functions
    "register_message", "fields_of", "name_of", "snake_case", "comparable", "ATOMS", "Uncopied", "shape_of", "is_async",
    "wanted", "is_users",
]  # fmt: skip
