"""Which objects of other libraries are only data in the process's memory, as a cache or a registry is."""

import gc
import io
import pickle
import socket
import sys
import threading
from array import array
from functools import lru_cache
from types import FunctionType, MappingProxyType, ModuleType, WrapperDescriptorType
from typing import Any

from sagaharness.kernel.source import owner_of

STANDARD = frozenset({"collections", "weakref", "_weakrefset", "argparse", "configparser", "sched"})
LEFT_ALONE = frozenset({
    # What a crash does to these is up to their seam or runtime.
    "aio_pika", "aiohttp", "aiokafka", "aiosqlite", "anyio", "asyncpg", "boto3", "botocore", "celery",
    "confluent_kafka", "dbos", "django", "fakeredis", "flask_sqlalchemy", "google", "grpc", "httpx", "httpx2", "kombu",
    "pika", "psycopg", "psycopg_pool", "redis", "requests", "sqlalchemy", "stripe", "temporalio", "urllib3",
    # And these are how a test watches the saga.
    "_pytest", "hypothesis", "loguru", "mock", "opentelemetry", "prometheus_client", "sentry_sdk", "structlog",
})  # fmt: skip
DJANGO_CACHE = "django.core.cache"
"""No seam looks after this part."""
CACHED = type(lru_cache(print))


@lru_cache(maxsize=4096)
def is_librarys(module: str) -> bool:
    """Whether this module's objects may hold the saga's data."""
    package, file = str(module).partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    return package in STANDARD or (not is_left_alone(module) and bool(file) and owner_of(str(file)) == "library")


def is_left_alone(module: str) -> bool:
    return str(module).partition(".")[0] in LEFT_ALONE and not str(module).startswith(DJANGO_CACHE)


def module_of(value: Any) -> ModuleType | None:
    """The installed library's module that it is, or that defines it or its class."""
    kind = type(value)
    if kind is ModuleType or kind is FunctionType:
        name = (vars(value) if kind is ModuleType else value.__globals__).get("__name__")
    elif value is getattr(sys.modules.get(DJANGO_CACHE), "cache", kind):
        name = DJANGO_CACHE  # Its class also stands in for a database's connection.
    elif kind is CACHED:
        return module_of(value.__wrapped__)
    else:
        name = (value if issubclass(kind, type) else kind).__module__
    is_installed = type(name) is str and is_librarys(name) and name.partition(".")[0] not in STANDARD
    return sys.modules.get(str(name)) if is_installed else None


class LibraryData:
    def __init__(self) -> None:
        self._known: dict[int, Any] = {}

    def includes(self, value: Any) -> bool:
        """One that leads to a real thread or socket stands for something outside, and must not change under those."""
        if issubclass(type(value), threading.local):
            return True
        if not is_librarys(type(value).__module__):
            return False
        todo, reached = [value], dict[int, Any]()
        while todo:
            each = todo.pop()
            if issubclass(type(each), threading.Thread | socket.socket):
                return False
            if id(each) not in reached and id(each) not in self._known and _leads_on(type(each)):
                reached[id(each)] = each
                todo += gc.get_referents(each)
        self._known |= reached
        return True


def _leads_on(kind: type) -> bool:
    is_code = issubclass(kind, type | ModuleType | FunctionType)
    return not is_code and (issubclass(kind, dict | list | tuple | set) or is_librarys(kind.__module__))


def is_sealed(kind: type) -> bool:
    """Whether it is a container that keeps its items in C, where they cannot be put back."""
    if issubclass(kind, io.StringIO | io.BytesIO | bytearray | array):
        return True
    is_native = type(getattr(kind, "__len__", None)) is WrapperDescriptorType
    is_plain = issubclass(kind, dict | list | tuple | set | frozenset | str | bytes | MappingProxyType)
    return is_native and not is_plain and kind.__module__ != "collections" and is_librarys(kind.__module__)


def contents_of(sealed: Any) -> object:
    try:
        return pickle.dumps(sealed)
    except Exception:
        return repr(sealed)
