"""Moves logs between a hot store and an archive, which share no transaction.

Any step may be the last before a crash, and any number of workers may take them at once. Three rules make that safe:

- A log leaves the hot store by a delete that is conditional on the length which the archive has. The archive keeps its
  copy when the log comes back, and later gets only what is new.
- Each stay in the hot store has its own id: the log's id, its length on arrival, and random bytes. So a head from one
  stay can never append to another, which a slow worker may have restored from an older copy.
- Nobody writes to a stay before checking it against the archive.

A copy of the entities alone is a new log. Its id ends in the last bytes of the id of the stay that it was taken from.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.flow import Flow, run, run_async
from ctxmode._storage import lasting
from ctxmode._storage.cache import empty
from ctxmode._storage.ids import FIRST_LENGTH, ID_BYTES, length_on_arrival, restored_id
from ctxmode.stores import AsyncStore, Key, Store, Tail
from ctxmode.stores._protocol import NO_LOG

#: How long an idle log stays in the hot store past its TTL, if no worker is running or the archive is down.
GRACE = 24 * 3600.0

#: A hot log's id and length.
Mark = tuple[bytes | None, int]


class Archive:
    """`append` and `read` are a store's, as flows over both stores."""

    def __init__(
        self, hot: Store | AsyncStore, cold: Store | AsyncStore, ttl: float | None, engine: _core.Engine, stats: Stats
    ) -> None:
        self._hot, self._cold, self._ttl, self._engine, self._stats = hot, cold, ttl, engine, stats

    def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
    ) -> Flow[Tail | None]:
        append = partial(self._hot.append, key, log_id, position, records, _graced(ttl), checkpoint)
        if position:
            tail: Tail | None = yield append
            return tail if tail is None or tail.log_id == log_id else (yield from self._settle(key, tail, ttl))
        tail = yield from self.read(key, None, 0, ttl)
        if tail.log_id is not None:
            return tail
        if not records:
            return None
        refusal = yield append
        tail = yield from self._settle(key, refusal or Tail(log_id, 0, records, None), ttl)
        return None if refusal is None and tail.log_id == log_id else tail

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Flow[Tail]:
        tail: Tail = yield partial(self._hot.read, key, log_id, position, _graced(ttl))
        return tail if log_id is not None and tail.log_id == log_id else (yield from self._settle(key, tail, ttl))

    def mark(self, key: Key) -> Flow[Mark]:
        tail = yield partial(self._hot.read, key, None, 0)
        return tail.log_id, _length(tail)

    def move(self, key: Key, entities_only: bool, as_of: Mark | None) -> Flow[bool | None]:
        """Says whether the log has moved. False means that it changed meanwhile, or since `as_of`; None, that it was
        not there."""
        tail = yield partial(self._hot.read, key, None, 0)
        stay = (yield from self._settle(key, tail, 0, restores=False)).log_id
        if stay is None:
            return None
        copied = yield from (self._copy_entities if entities_only else self._copy_records)(key, stay)
        if copied is None or as_of not in (None, (stay, copied)):
            return False
        if not (yield partial(self._hot.delete, key, stay, copied)):
            return False
        self._stats.count("archived")
        return True

    def _settle(self, key: Key, hot: Tail, ttl: float | None, restores: bool = True) -> Flow[Tail]:
        """Brings the hot store in line with the archive, given a cold read of it. Returns a cold read."""
        ttl = _graced(ttl or 0)
        while True:
            if hot.log_id is not None:
                if (yield from self._is_sound(key, hot.log_id, _length(hot), ttl)):
                    return hot
            elif not restores or not (yield from self._restore(key, ttl)):
                return NO_LOG
            hot = yield partial(self._hot.read, key, None, 0)

    def _is_sound(self, key: Key, stay: bytes, length: int, ttl: float | None) -> Flow[bool]:
        """Whether a stay lacks nothing that the archive has. If it does, this mends or removes it."""
        cold = yield partial(self._cold.read, key, stay[:ID_BYTES], min(length, length_on_arrival(stay)))
        if _length(cold) < FIRST_LENGTH or _is_taken_from(cold.log_id, stay):
            return True
        if cold.log_id[:ID_BYTES] != stay[:ID_BYTES]:
            # It was begun in ignorance of the archived log. If it has grown since, it is the archive that is behind.
            if length > length_on_arrival(stay):
                return True
            yield partial(self._hot.delete, key, stay, length)
            return False
        if _length(cold) <= length:
            return True
        missing = yield partial(self._cold.read, key, cold.log_id, length)
        if missing.log_id == cold.log_id:
            yield partial(self._hot.append, key, stay, length, missing.records, ttl)
        return False

    def _restore(self, key: Key, ttl: float | None) -> Flow[bool]:
        """Says whether the archive had anything."""
        cold = yield partial(self._cold.read, key, None, 0, self._ttl)
        if cold.start:
            cold = yield partial(self._cold.read, key, cold.log_id, 0)
        if (length := _length(cold)) < FIRST_LENGTH:
            return False
        stay = restored_id(cold.log_id, length)
        if not cold.start and (yield partial(self._hot.append, key, stay, 0, cold.records, ttl)) is None:
            if (yield partial(self._cold.read, key, cold.log_id, length)).log_id is None:
                # The session was deleted while it was on its way.
                yield partial(self._hot.delete, key, stay, length)
            else:
                self._stats.count("restored")
        return True

    def _copy_records(self, key: Key, stay: bytes) -> Flow[int | None]:
        """Returns how many of the stay's records the archive has, unless something got in the way."""
        cold = yield partial(self._cold.read, key, None, 0)
        is_ours = cold.log_id is not None and cold.log_id[:ID_BYTES] == stay[:ID_BYTES]
        log_id, length = (cold.log_id, _length(cold)) if is_ours else (stay[:ID_BYTES], 1)
        if not is_ours and not (yield from self._begin(key, stay, cold, log_id)):
            return None
        hot = yield from self._read_for_copy(key, stay, length - 1, log_id)
        if hot is None:
            return None
        if is_ours and cold.records and (hot.start != length - 1 or list(hot.records[:1]) != [cold.records[-1]]):
            # The hot store has lost writes that the archive has, and has gone on without them.
            yield partial(self._cold.delete, key, log_id, length)
            return None
        refusal = yield partial(self._cold.append, key, log_id, length, hot.records[1:], self._ttl)
        return _length(hot) if refusal is None else None

    def _copy_entities(self, key: Key, stay: bytes) -> Flow[int | None]:
        cold = yield partial(self._cold.read, key, None, 0)
        if cold.log_id and cold.log_id[:ID_BYTES] == stay[:ID_BYTES]:
            since = yield partial(self._hot.read, key, stay, _length(cold))
            if (since.log_id, _length(since)) == (stay, _length(cold)):
                return _length(cold)
        if _is_taken_from(cold.log_id, stay):
            log_id, length = cold.log_id, _length(cold)
        else:
            log_id, length = os.urandom(ID_BYTES) + stay[-ID_BYTES:], 1
            if not (yield from self._begin(key, stay, cold, log_id)):
                return None
        hot = yield from self._read_for_copy(key, stay, 0, log_id)
        if hot is None:
            return None
        slots = lasting.facts(self._engine.open(0).read(hot.records).slots())
        draft = empty(self._engine).context.draft(None)
        draft.reset()
        lasting.write((fact for fact in slots if fact.key.startswith("entity.")), draft)
        step = draft.commit(False)
        refusal = yield partial(self._cold.append, key, log_id, length, step[1] if step else (), self._ttl)
        return _length(hot) if refusal is None else None

    def _begin(self, key: Key, stay: bytes, cold: Tail, log_id: bytes) -> Flow[bool]:
        """Replaces `cold` by a log of the settings alone, which counts as none.

        The conversation is read only after this. So if the session is deleted meanwhile, either that read finds nothing
        or the deletion finds this log, and no copy appears afterwards.
        """
        hot = yield partial(self._hot.read, key, stay, 0)
        if hot.log_id != stay:
            return False
        if cold.log_id is not None:
            yield partial(self._cold.delete, key, cold.log_id, _length(cold))
        return (yield partial(self._cold.append, key, log_id, 0, hot.records[:1], GRACE)) is None

    def _read_for_copy(self, key: Key, stay: bytes, position: int, copy_id: bytes) -> Flow[Tail | None]:
        hot: Tail = yield partial(self._hot.read, key, stay, position)
        if hot.log_id == stay:
            return hot
        yield partial(self._cold.delete, key, copy_id, 1)
        return None


class Tiers:
    """The two methods of a store that a log uses, over both stores."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def append(self, *args: Any) -> Tail | None:
        return run(self._archive.append(*args))

    def read(self, *args: Any) -> Tail:
        return run(self._archive.read(*args))


class AsyncTiers:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    async def append(self, *args: Any) -> Tail | None:
        return await run_async(self._archive.append(*args))

    async def read(self, *args: Any) -> Tail:
        return await run_async(self._archive.read(*args))


def _graced(ttl: float | None) -> float | None:
    return None if ttl is None else ttl + GRACE


def _length(tail: Tail) -> int:
    return tail.start + len(tail.records)


def _is_taken_from(copy_id: bytes | None, stay: bytes) -> bool:
    return copy_id is not None and copy_id[ID_BYTES:] == stay[-ID_BYTES:]
