"""Caches the state of the sessions that this worker has served recently.

A cached state may be behind the log, so every call has the store confirm it. The cache therefore needs no invalidation
when other workers write, and dropping an entry only means reading that log again.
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

#: By default the cache has room for about this many tokens of prompts, within these numbers of sessions.
_CACHED_TOKENS = 40_000_000
_FEWEST, _MOST = 256, 10_000


class Head(NamedTuple):
    """A context and the id of the log that it comes from. A log gets its id with its first records."""

    log_id: bytes
    context: _core.Context


class Attempt(NamedTuple):
    """An append that has been tried, with the context that results if it succeeded."""

    before: Head
    records: Sequence[bytes]
    checkpoint: bytes | None
    after: _core.Context


class Past(NamedTuple):
    """A log's records, and its head as it was after some of them."""

    records: Sequence[bytes]
    head: Head


def utc_offset() -> int:
    return time.localtime().tm_gmtoff


def local_clock() -> int:
    """The local time in seconds, which is what a chat template prints as the date."""
    return int(time.time()) + utc_offset()


def empty(engine: _core.Engine) -> Head:
    return Head(b"", engine.open(local_clock()))


class CachedLog:
    """The cached state of one log. All the session objects that a manager opens for that log share it."""

    __slots__ = ("aliases", "due", "expires", "past", "state", "ttl", "unconfirmed")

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
        #: The last append that raised an error but may still have reached the store.
        self.unconfirmed: Attempt | None = None
        #: When the session's aliases and its user's slots are next due for renewal.
        self.due = 0.0
        #: The id and length of the list of this session's aliases.
        self.aliases = (b"", 0)
        #: The earlier state that `fit` last needed, from which it looks for the next one.
        self.past: Past | None = None


class LogCache:
    """Keeps the most recently opened logs for `seconds` each. Expired entries are freed by `open`.

    It keeps `size` of them, or without one as many as have about `_CACHED_TOKENS` together.
    """

    def __init__(self, engine: _core.Engine, size: int | None, seconds: float) -> None:
        self._engine, self._size, self._seconds = engine, _FEWEST if size is None else size, seconds
        self._logs: OrderedDict[Key, CachedLog] = OrderedDict()
        self._due = 0.0
        #: After how many more calls of `open` the size is chosen again.
        self._resize_in = _FEWEST if size is None else math.inf
        self._lock = threading.Lock()
        fork.watch(self)

    def open(self, key: Key) -> CachedLog:
        with self._lock:
            now, logs = time.monotonic(), self._logs
            if now >= self._due:
                self._expire(now)
            self._resize_in -= 1
            if self._resize_in <= 0:
                self._resize()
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

    def _resize(self) -> None:
        """Weighs every session, but so seldom that it comes to a few for each call of `open`."""
        logs = self._logs
        tokens = sum(cached.state.size for cached in logs.values())
        self._size = min(max(_CACHED_TOKENS * len(logs) // (tokens or 1), _FEWEST), _MOST)
        self._resize_in = max(len(logs), _FEWEST) // 4
        while len(logs) > self._size:
            logs.popitem(last=False)

    def _expire(self, now: float) -> None:
        while self._logs:
            self._due = next(iter(self._logs.values())).expires
            if self._due > now:
                return
            self._logs.popitem(last=False)
        self._logs.clear()  # gives the table's memory back

    def _before_fork(self) -> None:
        """Does nothing: the store confirms cached states, so the child can keep its copy."""

    _in_child = _before_fork
