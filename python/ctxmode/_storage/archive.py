"""Moves logs between a hot store and an archive, which the code calls `cold`.

The two stores share no transaction. A worker may crash after any step, and several workers may move the same log at
once. Three rules make that safe:

- A log is removed from the hot store by a delete that succeeds only if its length is the one that was archived. The
  archive keeps its copy when the log is restored, and later receives only the new records.
- Each time a log is restored it gets a new *hot id*, made of the log's id, its length on arrival, and random bytes. A
  slow worker may restore an outdated copy, and the new id stops a change that was drafted on one hot copy from being
  appended to another.
- A worker checks a hot copy against the archive before it first writes to it.

With the policy "entities", the archive gets a new log that has only the entity slots. That log's id ends with the last
bytes of the hot id that it was taken from.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.flow import Flow, run, run_async
from ctxmode._storage import lasting
from ctxmode._storage.ids import FIRST_LENGTH, ID_BYTES, length_on_arrival, restored_id
from ctxmode.stores import AsyncStore, Key, Store, Tail
from ctxmode.stores._protocol import NO_LOG, goes_on_from, offered

#: How long an idle log remains in the hot store past its TTL, in case no worker is running or the archive is down.
GRACE = 24 * 3600.0

#: A hot log's id and length.
Mark = tuple[bytes | None, int]


class Archive:
    """A hot store and its archive. Its store's methods are flows, and restore archived logs."""

    def __init__(
        self, hot: Store | AsyncStore, cold: Store | AsyncStore, ttl: float | None, engine: _core.Engine, stats: Stats
    ) -> None:
        self._hot, self._cold, self._ttl, self._engine, self._stats = hot, cold, ttl, engine, stats
        self.checks_last = offered(hot, "checks_last")

    def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
        *last: bytes,
    ) -> Flow[Tail | None]:
        append = partial(self._hot.append, key, log_id, position, records, with_grace(ttl), checkpoint, *last)
        if position:
            tail: Tail | None = yield append
            if tail is None or goes_on_from(tail, log_id, position):
                return tail
            return (yield from self._reconcile(key, tail, ttl))
        tail = yield from self.read(key, None, 0, ttl)
        if tail.log_id is not None:
            return tail
        if not records:
            return None
        refusal = yield append
        tail = yield from self._reconcile(key, refusal or Tail(log_id, 0, records, None), ttl)
        return None if refusal is None and tail.log_id == log_id else tail

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None, *last: bytes) -> Flow[Tail]:
        tail: Tail = yield partial(self._hot.read, key, log_id, position, with_grace(ttl), *last)
        if log_id is not None and goes_on_from(tail, log_id, position):
            return tail
        return (yield from self._reconcile(key, tail, ttl))

    def replace(
        self, key: Key, log_id: bytes, length: int, new_id: bytes, records: Sequence[bytes], ttl: float | None
    ) -> Flow[bool]:
        """Replaces the hot log. Its next move replaces the archived one, if `new_id` is a `replacement_id`."""
        replace = offered(self._hot, "replace")
        return bool(replace and (yield partial(replace, key, log_id, length, new_id, records, with_grace(ttl))))

    def fork(
        self, key: Key, log_id: bytes, length: int, last: bytes, new_key: Key, new_id: bytes, ttl: float | None
    ) -> Flow[bool]:
        """Forks the hot log, unless either store has a log of the new key."""
        if not (fork := offered(self._hot, "fork")) or (yield from self.read(new_key, None, 0, ttl)).log_id is not None:
            return False
        ttl = with_grace(ttl)
        is_made = yield partial(fork, key, log_id, length, last, new_key, new_id, ttl)
        return is_made and (yield from self._check_hot_copy(new_key, new_id, length, ttl))

    def mark(self, key: Key) -> Flow[Mark]:
        """Returns the hot log's id and length, with which `move` can tell whether it has changed since."""
        tail = yield partial(self._hot.read, key, None, 0)
        return tail.log_id, _length(tail)

    def move(self, key: Key, entities_only: bool, as_of: Mark | None) -> Flow[bool | None]:
        """Moves a log to the archive.

        Returns True if it moved, False if it changed during the move or since `as_of`, and None if the hot store does
        not have it.
        """
        tail = yield partial(self._hot.read, key, None, 0)
        hot_id = (yield from self._reconcile(key, tail, 0, restores=False)).log_id
        if hot_id is None:
            return None
        copied = yield from (self._copy_entities if entities_only else self._copy_records)(key, hot_id)
        if copied is None or as_of not in (None, (hot_id, copied)):
            return False
        if not (yield partial(self._hot.delete, key, hot_id, copied)):
            return False
        self._stats.count("archived")
        return True

    def _reconcile(self, key: Key, hot: Tail, ttl: float | None, restores: bool = True) -> Flow[Tail]:
        """Brings the hot store up to date with the archive.

        `hot` and the result are both reads of the hot store from its checkpoint, as `Store.read` gives without an id.
        """
        ttl = with_grace(ttl or 0)
        while True:
            if hot.log_id is not None:
                if (yield from self._check_hot_copy(key, hot.log_id, _length(hot), ttl)):
                    return hot
            elif not restores or not (yield from self._restore(key, ttl)):
                return NO_LOG
            hot = yield partial(self._hot.read, key, None, 0)

    def _check_hot_copy(self, key: Key, hot_id: bytes, length: int, ttl: float | None) -> Flow[bool]:
        """Whether the hot copy can be used as it is. If it is behind the archive, this repairs or deletes it."""
        cold = yield partial(self._cold.read, key, hot_id[:ID_BYTES], min(length, length_on_arrival(hot_id)))
        if _length(cold) < FIRST_LENGTH or _is_taken_from(cold.log_id, hot_id):
            return True
        if cold.log_id[:ID_BYTES] != hot_id[:ID_BYTES]:
            # The hot log was created by a worker that did not know of the archived one. If it has been written to
            # since, it is the newer of the two and is kept.
            if length > length_on_arrival(hot_id):
                return True
            yield partial(self._hot.delete, key, hot_id, length)
            return False
        if _length(cold) <= length:
            return True
        missing = yield partial(self._cold.read, key, cold.log_id, length - 1)
        hot = yield partial(self._hot.read, key, hot_id, length - 1)
        if missing.log_id == cold.log_id and goes_on_from(hot, hot_id, length - 1):
            if list(hot.records[:1]) != list(missing.records[:1]):
                # The hot store lost writes, and the session has gone on without them.
                return True
            yield partial(self._hot.append, key, hot_id, length, missing.records[1:], ttl)
        return False

    def _restore(self, key: Key, ttl: float | None) -> Flow[bool]:
        """Copies an archived log to the hot store. Returns whether the archive had one."""
        cold = yield partial(self._cold.read, key, None, 0, self._ttl)
        if cold.start:
            cold = yield partial(self._cold.read, key, cold.log_id, 0)
        if (length := _length(cold)) < FIRST_LENGTH:
            return False
        hot_id = restored_id(cold.log_id, length)
        if not cold.start and (yield partial(self._hot.append, key, hot_id, 0, cold.records, ttl)) is None:
            if (yield partial(self._cold.read, key, cold.log_id, length)).log_id is None:
                # The session was deleted while it was being restored.
                yield partial(self._hot.delete, key, hot_id, length)
            else:
                self._stats.count("restored")
        return True

    def _copy_records(self, key: Key, hot_id: bytes) -> Flow[int | None]:
        """Copies the records that the archive lacks. Returns how many it then has, or None after a conflict."""
        cold = yield partial(self._cold.read, key, None, 0)
        is_ours = cold.log_id is not None and cold.log_id[:ID_BYTES] == hot_id[:ID_BYTES]
        log_id, length = (cold.log_id, _length(cold)) if is_ours else (hot_id[:ID_BYTES], 1)
        if not is_ours and not (yield from self._create_placeholder(key, hot_id, cold, log_id)):
            return None
        hot = yield from self._read_for_copy(key, hot_id, length - 1, log_id)
        if hot is None:
            return None
        if is_ours and cold.records and (hot.start != length - 1 or list(hot.records[:1]) != [cold.records[-1]]):
            # The hot store lost writes that the archive has, and the session has continued without them. The archived
            # copy has diverged, so it is deleted and the next attempt copies everything.
            yield partial(self._cold.delete, key, log_id, length)
            return None
        refusal = yield partial(self._cold.append, key, log_id, length, hot.records[1:], self._ttl)
        return _length(hot) if refusal is None else None

    def _copy_entities(self, key: Key, hot_id: bytes) -> Flow[int | None]:
        """Archives only the entity slots. Returns how many hot records they reflect, or None after a conflict."""
        cold = yield partial(self._cold.read, key, None, 0)
        if cold.log_id and cold.log_id[:ID_BYTES] == hot_id[:ID_BYTES]:
            since = yield partial(self._hot.read, key, hot_id, _length(cold))
            if (since.log_id, _length(since)) == (hot_id, _length(cold)):
                return _length(cold)
        if _is_taken_from(cold.log_id, hot_id):
            log_id, length = cold.log_id, _length(cold)
        else:
            log_id, length = os.urandom(ID_BYTES) + hot_id[-ID_BYTES:], 1
            if not (yield from self._create_placeholder(key, hot_id, cold, log_id)):
                return None
        hot = yield from self._read_for_copy(key, hot_id, 0, log_id)
        if hot is None:
            return None
        slots = lasting.facts(self._engine.open(0).read(hot.records).slots())
        _, records = lasting.new_log(self._engine, (fact for fact in slots if fact.key.startswith("entity.")))
        refusal = yield partial(self._cold.append, key, log_id, length, records, self._ttl)
        return _length(hot) if refusal is None else None

    def _create_placeholder(self, key: Key, hot_id: bytes, cold: Tail, log_id: bytes) -> Flow[bool]:
        """Replaces the archived log `cold` with one that has only the settings record, which readers treat as no log.

        The conversation is read only after this placeholder exists. So if the session is deleted meanwhile, either that
        read finds nothing or the deletion removes the placeholder, and a deleted session never reappears.
        """
        hot = yield partial(self._hot.read, key, hot_id, 0)
        if hot.log_id != hot_id:
            return False
        if cold.log_id is not None:
            yield partial(self._cold.delete, key, cold.log_id, _length(cold))
        return (yield partial(self._cold.append, key, log_id, 0, hot.records[:1], GRACE)) is None

    def _read_for_copy(self, key: Key, hot_id: bytes, position: int, copy_id: bytes) -> Flow[Tail | None]:
        """Reads the hot log from `position`. If it is gone, removes the archive's placeholder and returns None."""
        hot: Tail = yield partial(self._hot.read, key, hot_id, position)
        if hot.log_id == hot_id:
            return hot
        yield partial(self._cold.delete, key, copy_id, 1)
        return None


class Tiers:
    """Presents an `Archive` as a sync store, with the members that a `Log` uses."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.checks_last = archive, archive.checks_last

    def append(self, *args: Any) -> Tail | None:
        return run(self._archive.append(*args))

    def read(self, *args: Any) -> Tail:
        return run(self._archive.read(*args))

    def replace(self, *args: Any) -> bool:
        return run(self._archive.replace(*args))

    def fork(self, *args: Any) -> bool:
        return run(self._archive.fork(*args))


class AsyncTiers:
    def __init__(self, archive: Archive) -> None:
        self._archive, self.checks_last = archive, archive.checks_last

    async def append(self, *args: Any) -> Tail | None:
        return await run_async(self._archive.append(*args))

    async def read(self, *args: Any) -> Tail:
        return await run_async(self._archive.read(*args))

    async def replace(self, *args: Any) -> bool:
        return await run_async(self._archive.replace(*args))

    async def fork(self, *args: Any) -> bool:
        return await run_async(self._archive.fork(*args))


def with_grace(ttl: float | None) -> float | None:
    return None if ttl is None else ttl + GRACE


def _length(tail: Tail) -> int:
    return tail.start + len(tail.records)


def _is_taken_from(copy_id: bytes | None, hot_id: bytes) -> bool:
    """Whether `copy_id` names an entities-only copy of this hot log."""
    return copy_id is not None and copy_id[ID_BYTES:] == hot_id[-ID_BYTES:]
