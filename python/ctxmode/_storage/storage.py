"""Manages everything that one manager stores: sessions, users' slots and aliases, in the hot store and the archive.

A manager has one `Storage` for the sync form of its stores and one for their async form. The two share a cache.
"""

import math
from functools import partial
from typing import cast

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.flow import Flow
from ctxmode._settings import Settings
from ctxmode._storage import aliases
from ctxmode._storage.archive import GRACE, Archive, AsyncTiers, Mark, Tiers, with_grace
from ctxmode._storage.cache import LogCache
from ctxmode._storage.ids import ID_BYTES
from ctxmode._storage.lasting import UserSlots
from ctxmode._storage.log import RENEW_AFTER, Log
from ctxmode.errors import LogError, SettingsError, StoreError
from ctxmode.stores import AsyncStore, Key, Store, Tail
from ctxmode.stores._protocol import NO_LOG, offered

SESSION_TTL = 30 * 60.0
PERSISTENT_TTL = 7 * 24 * 3600.0
#: How many times to try moving or deleting a log that others keep changing, before giving up.
_TRIES = 16


class Storage:
    def __init__(
        self,
        settings: Settings,
        engine: _core.Engine,
        stats: Stats,
        cache: LogCache,
        stores: list[Store] | list[AsyncStore],
        is_async: bool,
    ) -> None:
        """`stores` is the hot store, and then the archive if there is one."""
        self._settings, self._engine, self._stats, self._cache = settings, engine, stats, cache
        self.stores = stores
        self._store: Store | AsyncStore = stores[0]
        self._archive: Archive | None = None
        archived_for = 0.0
        if len(stores) > 1:
            self._archive = Archive(stores[0], stores[1], settings.archive_ttl, engine, stats)
            self._store = cast(Store, (AsyncTiers if is_async else Tiers)(self._archive))
            archived_for = GRACE + (settings.archive_ttl or math.inf)
        self.aliases = aliases.Aliases(stores[-1], archived_for, self._exists)

    def log(self, key: Key, persistent: bool, instructions: _core.Instructions | None) -> Log:
        ttl = self._settings.ttl or (PERSISTENT_TTL if persistent else SESSION_TTL)
        cached = self._cache.open(key)
        if cached.ttl != ttl:
            cached.ttl, cached.due = ttl, 0.0
        if instructions is not None:
            cached.state.instructions = instructions
        lasting = self.lasting(key) if persistent else None
        return Log(self._engine, self._store, key, ttl, instructions, self._stats, cached, lasting, self._renew)

    def lasting(self, session: Key) -> UserSlots | None:
        """Sessions without a user may belong to different people, so no slots are carried between them."""
        ttl = self._settings.ttl or PERSISTENT_TTL
        return UserSlots(partial(self._user_log, session, ttl)) if session.user else None

    def hot_life(self, ttl: float | None) -> float | None:
        """The TTL for a log that is written straight to the hot store, so that no sweep meets it until it is idle."""
        return with_grace(ttl) if self._archive else ttl

    def find(self, key: Key, log_id: bytes | None, position: int, end: int | None = None) -> Flow[Tail]:
        """Reads a log from whichever store has it, without restoring or renewing it.

        `log_id` and the id in the result are the short form that request ids use. With an `end`, the records
        from there on may be left out.
        """
        for store in self.stores:
            read_range = end and offered(store, "read_range")
            if read_range and (records := (yield partial(read_range, key, log_id, position, end))):
                return Tail(log_id, position, records, None)
            tail: Tail = yield partial(store.read, key, log_id, position)
            if tail.log_id is not None and log_id in (None, tail.log_id[:ID_BYTES]):
                if log_id is not None and tail.start != position:
                    tail = yield partial(store.read, key, tail.log_id, position)
                if tail.log_id is not None:
                    return tail._replace(log_id=tail.log_id[:ID_BYTES])
        return NO_LOG

    def delete(self, key: Key) -> Flow[None]:
        try:
            yield from self._erase(key)
            yield from self.aliases.delete(key)
        finally:
            self._cache.forget(key)

    def delete_user(self, user: str) -> Flow[int]:
        """Deletes everything that is stored for a user, and returns the number of sessions."""
        keys: set[Key] = set()
        try:
            for store in self.stores:
                keys.update((yield partial(store.keys, self._settings.namespace, user)))
            # Aliases are stored under the empty user whoever owns them, so they are found through sessions' lists.
            for key in sorted(keys, key=lambda key: key.kind != "session"):
                if key.kind == aliases.LIST:
                    yield from self.aliases.delete(key._replace(kind="session"))
                elif key.kind == "history":
                    yield partial(self.stores[0].delete, key)
                elif key.kind != "request":
                    yield from self._erase(key)
        finally:
            self._cache.forget_user(user)
        return sum(key.kind == "session" for key in keys)

    def archive(self, key: Key, as_of: Mark | None = None) -> Flow[bool]:
        """Moves a log to the archive, and returns whether it did. With `as_of`, only if unchanged since then."""
        archive = self._need_archive()
        entities_only = self._settings.archive_policy == "entities" and key.kind == "session"
        for _ in range(1 if as_of else _TRIES):
            moved = yield from archive.move(key, entities_only, as_of)
            if moved:
                self._cache.forget(key)
                if entities_only:
                    yield from self.aliases.delete(key)
            if moved is not False:
                return bool(moved)
        return False

    def archive_all(self, idle_only: bool) -> Flow[int]:
        """Archives every log, or only the idle ones, and returns how many sessions moved.

        A log that cannot be moved stays in the hot store, and the error is raised at the end. The other logs are still
        moved after a `LogError`, but not after a `StoreError`.
        """
        archive, moved, failure = self._need_archive(), 0, None
        marks: dict[Key, Mark | None] = dict.fromkeys((yield from self._hot_logs(idle_only)))
        if idle_only and marks:
            # A user may return during a long sweep. So mark each log, and keep only those that are still idle
            # afterwards: these were idle at their mark, and `move` refuses one that has changed since.
            for key in marks:
                marks[key] = yield from archive.mark(key)
            marks = {key: marks[key] for key in (yield from self._hot_logs(idle_only)) if key in marks}
        for key, mark in marks.items():
            if not isinstance(failure, StoreError):
                try:
                    moved += (yield from self.archive(key, mark)) and key.kind == "session"
                    continue
                except (StoreError, LogError) as error:
                    self._stats.count("archive_failed")
                    failure = error
            if idle_only:
                yield partial(self.stores[0].read, key, None, 0, GRACE)
        if failure:
            raise failure
        return moved

    def _hot_logs(self, idle_only: bool) -> Flow[list[Key]]:
        """Lists the logs to archive, and deletes the history logs that are idle."""
        keys = yield partial(self.stores[0].keys, self._settings.namespace, None, GRACE if idle_only else None)
        for key in keys:
            if idle_only and key.kind == "history":
                # These are never archived, and every later sweep would list them again.
                yield partial(self.stores[0].delete, key)
        return [key for key in keys if key.kind in ("session", "user")]

    def _need_archive(self) -> Archive:
        if self._archive is None:
            raise SettingsError("there is no archive to move sessions to: name a second store in the setting archive")
        return self._archive

    def _erase(self, key: Key) -> Flow[None]:
        """Deletes a log from every store. With an archive it repeats until none has it, as the log may be moving."""
        for _ in range(_TRIES if self._archive else 1):
            found = False
            for store in self.stores:
                found |= yield partial(store.delete, key)
            if not found:
                return

    def _exists(self, key: Key) -> Flow[bool]:
        return (yield from self.find(key, None, 0)).log_id is not None

    def _user_log(self, session: Key, ttl: float) -> Log:
        key = session._replace(session="", kind="user")
        return Log(self._engine, self._store, key, ttl * (1 + RENEW_AFTER), None, self._stats, self._cache.open(key))

    def _renew(self, log: Log) -> Flow[None]:
        yield from self.aliases.renew(log.key, log.cached, log.ttl or SESSION_TTL)
        if log.lasting:
            yield from log.lasting.load()
