"""Runs a task at intervals on a background thread. Each process starts its own thread when it first needs it."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ctxmode._runtime import fork

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Periodic:
    """Calls the bound method `chore` every `seconds`. It is held weakly, so the thread ends when its object dies."""

    def __init__(self, name: str, chore: "Callable[[AbstractEventLoop | None], None]", seconds: float) -> None:
        self._name, self._chore, self._seconds = name, weakref.WeakMethod(chore), seconds
        self._running: tuple[threading.Thread, threading.Event] | None = None
        self._loop: AbstractEventLoop | None = None
        self._lock = threading.Lock()
        fork.watch(self)

    def start(self, on_loop: bool) -> None:
        """Starts the thread if it is not running.

        With `on_loop`, the chore is passed the caller's event loop, because an async store may work on no other.
        """
        if on_loop:
            import asyncio

            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()
        if self._running is not None:
            return
        with self._lock:
            if self._running is None:
                stop = threading.Event()
                thread = threading.Thread(target=self._run, args=(stop,), name=self._name, daemon=True)
                thread.start()
                self._running = thread, stop

    def stop(self) -> None:
        """Stops the thread, after waiting for a chore that is in progress."""
        with self._lock:
            running, self._running = self._running, None
        if running is not None:
            running[1].set()
            running[0].join()

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(self._seconds) and (chore := self._chore()) is not None:
            chore(self._loop if self._loop and self._loop.is_running() else None)
            del chore

    def _before_fork(self) -> None:
        """The parent keeps its thread."""

    def _in_child(self) -> None:
        self._running = self._loop = None
