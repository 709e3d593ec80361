"""The default store: logs in this process's memory.

It is bounded, and at the bound it refuses a write instead of dropping a live log. Every call first frees whatever has
expired, so no thread is needed. `append` is on the path of every turn and is written for speed.
"""

import heapq
import math
import threading
from collections.abc import Sequence
from time import monotonic
from typing import Any

from ctxmode import _core, _fork
from ctxmode.errors import StoreError
from ctxmode.stores import _async, _url
from ctxmode.stores._protocol import NO_LOG, AsyncStore, Key, Tail

# What Python spends on a log and on a record, besides their bytes.
_LOG_COST = 600
_RECORD_COST = 8


class _Log:
    """The first record is kept apart, because it is the settings and most logs share it."""

    __slots__ = ("checkpoint", "covered", "due", "expires", "first", "length", "log_id", "rest", "size")

    def __init__(self, log_id: bytes, first: bytes) -> None:
        self.log_id = log_id
        self.first = first
        self.rest = _core.Shelf()
        self.length = 1
        self.size = 0  # of the rest before compression, and the checkpoint
        self.checkpoint: bytes | None = None
        self.covered = 0
        self.expires = math.inf
        self.due = math.inf  # the time of this log's entry in the queue; never after `expires`

    def tail(self, log_id: bytes | None, position: int) -> Tail:
        checkpoint = None
        if log_id != self.log_id or position > self.length:
            position, checkpoint = self.covered, self.checkpoint
        records = self.rest.read(position - 1) if position else [self.first, *self.rest.read(0)]
        return Tail(self.log_id, position, records, checkpoint)


class MemoryStore:
    """Keeps up to `max_bytes` of logs in this process. A pickled copy starts empty."""

    def __init__(self, max_bytes: int = 1 << 30) -> None:
        self._max_bytes = int(_url.positive("max_bytes", max_bytes))
        self._used = 0
        self._logs: dict[Key, _Log] = {}
        self._firsts: dict[bytes, tuple[bytes, int]] = {}  # each distinct first record, and how many logs have it
        # A sliding TTL leaves the queue alone: an entry that comes up early is put back.
        self._queue: list[tuple[float, Key]] = []
        self._due = math.inf
        self._removed = 0
        self._lock = threading.Lock()
        _fork.watch(self)

    @classmethod
    def _from_url(cls, url: str) -> "MemoryStore":
        given = _url.options(url, ["max_bytes"])
        return cls(*(int(_url.positive(name, value)) for name, value in given.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryStore, (self._max_bytes,)

    def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
    ) -> Tail | None:
        with self._lock:
            now = monotonic()
            if now >= self._due:
                self._expire(now)
            log = self._logs.get(key)
            if log is None:
                if position:
                    return NO_LOG
                if not records:
                    return None
                log = self._create(key, log_id, records, checkpoint)
                records = records[1:]
            elif position != log.length or log_id != log.log_id:
                return log.tail(log_id, position)
            size = 0 if checkpoint is None else len(checkpoint) - len(log.checkpoint or b"")
            for record in records:
                size += len(record) + _RECORD_COST
            if self._used + size > self._max_bytes:
                raise self._full(self._used + size)
            for record in records:
                log.rest.push(record)
                log.length += 1
            self._used += size
            log.size += size
            if checkpoint is not None:
                log.checkpoint, log.covered = checkpoint, log.length
            log.expires = expires = math.inf if ttl is None else now + ttl
            if expires < log.due:
                self._schedule(key, log)
            return None

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Tail:
        with self._lock:
            now = monotonic()
            if now >= self._due:
                self._expire(now)
            log = self._logs.get(key)
            if log is None:
                return NO_LOG
            if ttl is not None:
                log.expires = now + ttl
                if log.expires < log.due:
                    self._schedule(key, log)
            return log.tail(log_id, position)

    def delete(self, key: Key, log_id: bytes | None = None, length: int | None = None) -> bool:
        with self._lock:
            self._expire(monotonic())
            log = self._logs.get(key)
            if log is None or log_id not in (None, log.log_id) or length not in (None, log.length):
                return False
            self._remove(key)
            self._shrink()
            return True

    def keys(self, namespace: str, user: str | None = None, expiring_within: float | None = None) -> list[Key]:
        with self._lock:
            now = monotonic()
            self._expire(now)
            limit = math.inf if expiring_within is None else now + expiring_within
            return [
                key
                for key, log in self._logs.items()
                if log.expires <= limit and key.namespace == namespace and user in (None, key.user)
            ]

    def close(self) -> None:
        """Does nothing: there is no connection."""

    def as_async(self) -> AsyncStore:
        return _async.direct(self)

    def _create(self, key: Key, log_id: bytes, records: Sequence[bytes], checkpoint: bytes | None) -> _Log:
        """Makes a log of the first record, once it is certain that the rest will fit too."""
        first, sharers = self._firsts.get(records[0], (records[0], 0))
        used = self._used + _cost(key) + (0 if sharers else len(first))
        needed = used + sum(len(record) + _RECORD_COST for record in records[1:]) + len(checkpoint or b"")
        if needed > self._max_bytes:
            raise self._full(needed)
        self._used = used
        self._firsts[first] = first, sharers + 1
        log = self._logs[key] = _Log(log_id, first)
        return log

    def _full(self, needed: int) -> StoreError:
        return StoreError(
            f"the memory store is full: this write needs {needed} bytes and max_bytes is {self._max_bytes}; "
            "raise it (store='memory://?max_bytes=...'), shorten ttl or use another store"
        )

    def _remove(self, key: Key) -> None:
        log = self._logs.pop(key)
        self._used -= _cost(key) + log.size
        first, sharers = self._firsts.pop(log.first)
        if sharers > 1:
            self._firsts[first] = first, sharers - 1
        else:
            self._used -= len(first)
        self._removed += 1

    def _schedule(self, key: Key, log: _Log) -> None:
        log.due = log.expires
        if log.due < math.inf:
            heapq.heappush(self._queue, (log.due, key))
            self._due = min(self._due, log.due)

    def _expire(self, now: float) -> None:
        while self._queue and self._queue[0][0] <= now:
            due, key = heapq.heappop(self._queue)
            log = self._logs.get(key)
            if log is None or log.due != due:
                continue
            if log.expires <= now:
                self._remove(key)
            else:
                self._schedule(key, log)
        self._shrink()
        self._due = self._queue[0][0] if self._queue else math.inf

    def _shrink(self) -> None:
        """Rebuilds the tables once most of what they held is gone, since a dict never gives memory back."""
        if self._removed > len(self._logs):
            self._removed = 0
            self._logs = dict(self._logs.items())
            self._firsts = dict(self._firsts.items())
            self._queue = [(log.due, key) for key, log in self._logs.items() if log.due < math.inf]
            heapq.heapify(self._queue)

    def _before_fork(self) -> None:
        """The child gets its own copy of the logs, whole because the lock is held."""

    _in_child = _before_fork


def _cost(key: Key) -> int:
    return _LOG_COST + sum(map(len, key))
