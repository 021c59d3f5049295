"""The operating system's thread, whichever simulated one is running on it."""

import threading
from _thread import get_ident

from greenlet import greenlet


class _RealThread(threading.local):
    ident = 0

    def __init__(self) -> None:
        # This is read before the thread's first run, so `get_ident` still tells the truth.
        self.ident = get_ident()
        self.idle_fibers: list[greenlet] = []
        self.starter: greenlet | None = None

    @property
    def is_main(self) -> bool:
        return self.ident == threading.main_thread().ident


real_thread = _RealThread()
