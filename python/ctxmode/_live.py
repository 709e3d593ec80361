"""What a worker remembers of the sessions that it has served lately.

It is only ever a guess at the end of a log. Every call has the store confirm it, so nothing here needs to be told of
other workers, and dropping an entry costs one cold read.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from ctxmode import _core, _fork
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


def local_clock() -> int:
    now = time.localtime()
    return int(time.time()) + now.tm_gmtoff


def empty(engine: _core.Engine) -> Head:
    return Head(b"", engine.open(local_clock()))


class Live:
    """Shared by all the objects, sync and async, that one manager has opened for one log."""

    __slots__ = ("aliases", "doubt", "due", "expires", "head", "layer", "ttl")

    def __init__(self, engine: _core.Engine) -> None:
        self.expires = math.inf
        self.ttl: float | None = None
        self.clear(engine)

    def clear(self, engine: _core.Engine) -> None:
        self.head = empty(engine)
        #: The system prompt and tools that the session was opened with, for whichever object starts its log.
        self.layer: _core.Layer | None = None
        #: The last append whose outcome its caller never learned.
        self.doubt: Attempt | None = None
        #: When to renew what is stored beside the log.
        self.due = 0.0
        #: The id and length of the list of this session's aliases.
        self.aliases = (b"", 0)


class LiveCache:
    """Keeps the `size` most recently opened logs, each for `seconds`. Each call frees those whose time is up."""

    def __init__(self, engine: _core.Engine, size: int, seconds: float) -> None:
        self._engine, self._size, self._seconds = engine, size, seconds
        self._lives: OrderedDict[Key, Live] = OrderedDict()
        self._due = 0.0
        self._lock = threading.Lock()
        _fork.watch(self)

    def open(self, key: Key) -> Live:
        with self._lock:
            now, lives = time.monotonic(), self._lives
            if now >= self._due:
                self._expire(now)
            live = lives.get(key)
            if live is None:
                live = lives[key] = Live(self._engine)
                if len(lives) > self._size:
                    lives.popitem(last=False)
            else:
                lives.move_to_end(key)
            live.expires = now + self._seconds
            return live

    def forget(self, key: Key) -> None:
        with self._lock:
            if (live := self._lives.pop(key, None)) is not None:
                live.clear(self._engine)

    def forget_user(self, user: str) -> None:
        with self._lock:
            for key in [key for key in self._lives if key.user == user]:
                self._lives.pop(key).clear(self._engine)

    def _expire(self, now: float) -> None:
        while self._lives:
            self._due = next(iter(self._lives.values())).expires
            if self._due > now:
                return
            self._lives.popitem(last=False)
        self._lives.clear()  # gives the table's memory back

    def _before_fork(self) -> None:
        """The child's copy is as good a guess as the parent's."""

    _in_child = _before_fork
