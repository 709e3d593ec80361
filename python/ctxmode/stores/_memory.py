"""The default store, which keeps logs in this process's memory.

The logs are held by the Rust core, so that a session can append to its log without calling back into Python. This class
exposes the same logs as a `Store` for all other uses.
"""

from collections.abc import Sequence
from typing import Any

from ctxmode import _core
from ctxmode.stores import _async, _url
from ctxmode.stores._protocol import NO_LOG, AsyncStore, Key, Tail


class MemoryStore:
    """Keeps up to `max_bytes` of logs. A forked child gets a copy of them, and a pickled store starts empty."""

    def __init__(self, max_bytes: int = 1 << 30) -> None:
        self._max_bytes = int(_url.positive("max_bytes", max_bytes))
        self.logs = _core.MemoryStore(min(self._max_bytes, 1 << 62))

    @classmethod
    def from_url(cls, url: str) -> "MemoryStore":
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
        refusal = self.logs.append(key, log_id, position, records, ttl, checkpoint)
        return None if refusal is None else _tail(*refusal)

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Tail:
        return _tail(*self.logs.read(key, log_id, position, ttl))

    def read_range(self, key: Key, log_id: bytes, start: int, end: int) -> Sequence[bytes]:
        return self.logs.read_range(key, log_id, start, end)

    def fork(
        self, key: Key, log_id: bytes, length: int, last: bytes, new_key: Key, new_id: bytes, ttl: float | None
    ) -> bool:
        return self.logs.fork(key, (log_id, length, last), new_key, new_id, ttl)

    def delete(self, key: Key, log_id: bytes | None = None, length: int | None = None) -> bool:
        return self.logs.delete(key, log_id, length)

    def replace(
        self, key: Key, log_id: bytes, length: int, new_id: bytes, records: Sequence[bytes], ttl: float | None
    ) -> bool:
        return self.logs.replace(key, log_id, length, new_id, records, ttl)

    def keys(self, namespace: str, user: str | None = None, expiring_within: float | None = None) -> list[Key]:
        return [Key(*parts) for parts in self.logs.keys(namespace, user, expiring_within)]

    def close(self) -> None:
        """Does nothing: there is no connection."""

    def as_async(self) -> AsyncStore:
        return _async.direct(self)


def _tail(log_id: bytes | None, start: int, records: Sequence[bytes], checkpoint: bytes | None) -> Tail:
    return NO_LOG if log_id is None else Tail(log_id, start, records, checkpoint)
