"""What a worker remembers of the sessions that it has served lately.

A cached state is only a guess at the end of a log. Every call has the store confirm it, so the cache never needs to be
told of other workers, and dropping an entry costs no more than reading that log again.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from ctxmode import _core
from ctxmode._runtime import fork
from ctxmode.stores import Key


class Head(NamedTuple):
    """A context and the id of the log that it comes from. A log gets its id with its first records."""

    log_id: bytes
    context: _core.Context


class Attempt(NamedTuple):
    """An append, and the context that holds if it succeeds."""

    before: Head
    records: Sequence[bytes]
    checkpoint: bytes | None
    after: _core.Context


def utc_offset() -> int:
    return time.localtime().tm_gmtoff


def local_clock() -> int:
    """The local time in seconds, which is what a chat template prints as the date."""
    return int(time.time()) + utc_offset()


def empty(engine: _core.Engine) -> Head:
    return Head(b"", engine.open(local_clock()))


class CachedLog:
    """What is remembered of one log. All the session objects that a manager opens for that log share it."""

    __slots__ = ("aliases", "due", "expires", "state", "ttl", "unconfirmed")

    def __init__(self, engine: _core.Engine) -> None:
        #: The head, and the system prompt and tools that the session was last opened with. The core holds these, so
        #: that a session in memory can move its head without calling Python.
        self.state = _core.CachedState(engine, utc_offset())
        self.expires = math.inf
        self.ttl: float | None = None
        self._forget()

    @property
    def head(self) -> Head:
        return Head._make(self.state.head())

    @head.setter
    def head(self, head: Head) -> None:
        self.state.set_head(*head)

    def clear(self) -> None:
        self.state.clear()
        self._forget()

    def _forget(self) -> None:
        #: The last append that failed in such a way that it may have reached the store after all.
        self.unconfirmed: Attempt | None = None
        #: When to renew what is stored beside the log.
        self.due = 0.0
        #: The id and length of the list of this session's aliases.
        self.aliases = (b"", 0)


class LogCache:
    """Keeps the `size` most recently opened logs, each for `seconds`. Each call frees those whose time is up."""

    def __init__(self, engine: _core.Engine, size: int, seconds: float) -> None:
        self._engine, self._size, self._seconds = engine, size, seconds
        self._logs: OrderedDict[Key, CachedLog] = OrderedDict()
        self._due = 0.0
        self._lock = threading.Lock()
        fork.watch(self)

    def open(self, key: Key) -> CachedLog:
        with self._lock:
            now, logs = time.monotonic(), self._logs
            if now >= self._due:
                self._expire(now)
            cached = logs.get(key)
            if cached is None:
                cached = logs[key] = CachedLog(self._engine)
                if len(logs) > self._size:
                    logs.popitem(last=False)
            else:
                logs.move_to_end(key)
            cached.expires = now + self._seconds
            return cached

    def forget(self, key: Key) -> None:
        with self._lock:
            if (cached := self._logs.pop(key, None)) is not None:
                cached.clear()

    def forget_user(self, user: str) -> None:
        with self._lock:
            for key in [key for key in self._logs if key.user == user]:
                self._logs.pop(key).clear()

    def _expire(self, now: float) -> None:
        while self._logs:
            self._due = next(iter(self._logs.values())).expires
            if self._due > now:
                return
            self._logs.popitem(last=False)
        self._logs.clear()  # gives the table's memory back

    def _before_fork(self) -> None:
        """The child's copy is as good a guess as the parent's."""

    _in_child = _before_fork
