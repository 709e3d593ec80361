"""Lets callers name a request with an id of their own, as in `prompt(request_id="order-7")`.

An *alias* maps such a name to the id that ctxmode issued. It is stored as a log whose last record is the issued id, so
one append repoints it. It belongs to the user whose session it points to, for as long as that session exists.

Each session also has a list of its aliases, which is used to renew and delete them. An alias is added to the list
before it is written, so the list is never incomplete. An item is `[id, expires]`, or `[null, expires]` to record that
all the aliases before it were renewed.
"""

import json
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ctxmode._runtime.flow import Flow
from ctxmode._storage import ids
from ctxmode._storage.cache import CachedLog
from ctxmode._storage.ids import ID_BYTES, Place
from ctxmode._storage.log import RENEW_AFTER, RETRY_WITHIN
from ctxmode.errors import LogError, SettingsError, StoreError
from ctxmode.stores import AsyncStore, Key, Store, Tail

T = TypeVar("T")

LIST = "requests"
_MOST_CHARACTERS = 1000


def check(request_id: object) -> None:
    if not (isinstance(request_id, str) and 0 < len(request_id) <= _MOST_CHARACTERS and request_id.isprintable()):
        raise SettingsError(f"request_id must be printable text of 1 to {_MOST_CHARACTERS} characters")
    if ids.decode(request_id) is not None:
        raise SettingsError("request_id must be a name of your own, not an id that ctxmode issued")


class Aliases:
    """Creates, renews and deletes the aliases in one store.

    `extra` is how many seconds a session may outlive its TTL in the archive. `exists` says whether a session is stored.
    """

    def __init__(self, store: Store | AsyncStore, extra: float, exists: Callable[[Key], Flow[bool]]) -> None:
        self._store, self._extra, self._exists = store, extra, exists

    def name(
        self, request_id: str, guess: Place, cached: CachedLog, ttl: float, serve: Flow[tuple[T, Place]]
    ) -> Flow[T]:
        """Runs `serve`, which makes a request and returns it with its place, and points `request_id` at that place.

        The id is claimed before `serve` runs, using the expected place `guess`. Otherwise a request could be logged
        under an id that belongs to another user, and looking it up would return that user's prompt.
        """
        key, life = ids.alias(guess.key.namespace, request_id), self._life(ttl)
        yield from self._list(guess.key, cached, request_id, life)
        log_id, length, held = yield from self._claim(key, guess, life)
        try:
            prompt, place = yield from serve
        except Exception as error:
            if length == 1 and held == guess and not isinstance(error, StoreError):
                yield partial(self._store.delete, key, log_id, 1)
            raise
        while held != place:
            if (yield from self._append(key, log_id, length, _record(place), life)) is None:
                break
            log_id, length, held = yield from self._claim(key, place, life)
        return prompt

    def renew(self, session: Key, cached: CachedLog, ttl: float) -> Flow[None]:
        """Extends the life of a session's aliases if they could expire before the session does or the next renewal."""
        if (life := self._life(ttl)) is None:
            return
        listed = yield partial(self._store.read, session._replace(kind=LIST), None, 0)
        items = _items(listed)
        renewed = max((at for at, (name, _) in enumerate(items) if name is None), default=0)
        needed = time.time() + ttl * (1 + RENEW_AFTER) + self._extra
        if any(expires < needed for _, expires in items[renewed:]):
            for key in _keys(session, listed):
                yield partial(self._store.read, key, None, 0, life)
            yield from self._list(session, cached, None, life)

    def delete(self, session: Key) -> Flow[None]:
        """Deletes a session's aliases, except those that now point to another session."""
        list_key = session._replace(kind=LIST)
        while (listed := (yield partial(self._store.read, list_key, None, 0))).log_id is not None:
            for key in _keys(session, listed):
                tail = yield partial(self._store.read, key, None, 0)
                if (place := _place(tail)) and place.key == session:
                    yield partial(self._store.delete, key, tail.log_id, len(tail.records))
            if (yield partial(self._store.delete, list_key, listed.log_id, len(listed.records))):
                return

    def _life(self, ttl: float) -> float | None:
        return None if self._extra == math.inf else 2 * ttl + self._extra

    def _list(self, session: Key, cached: CachedLog, request_id: str | None, life: float | None) -> Flow[None]:
        """Appends an id to the session's list of aliases, or with None a record that all were renewed."""
        key, item = session._replace(kind=LIST), json.dumps([request_id, time.time() + (life or math.inf)]).encode()
        log_id, length = cached.aliases
        while True:
            log_id = log_id if length else os.urandom(ID_BYTES)
            tail = yield from self._append(key, log_id, length, [item], life)
            if tail is None:
                cached.aliases = log_id, length + 1
                return
            log_id, length = tail.log_id or b"", tail.start + len(tail.records)

    def _claim(self, key: Key, place: Place, life: float | None) -> Flow[tuple[bytes, int, Place | None]]:
        """Creates the alias if it does not exist, and refuses one that belongs to another user.

        Returns the id and length of the alias's log, and the place that it points to if this call created it.
        """
        while True:
            log_id = os.urandom(ID_BYTES)
            tail = yield from self._append(key, log_id, 0, _record(place), life)
            if tail is None:
                return log_id, 1, place
            if tail.log_id is None:
                continue
            held = _place(tail)
            if held is None or held.key.user == place.key.user:
                return tail.log_id, len(tail.records), None
            # A session's first prompt claims its alias before the session has a log, so NO_ID counts as existing.
            if held.log_id == ids.NO_ID or (yield from self._exists(held.key)):
                raise SettingsError(f"request_id {key.session!r:.200} names a request of another user")
            yield partial(self._store.delete, key, tail.log_id, len(tail.records))

    def _append(self, key: Key, log_id: bytes, at: int, records: list[bytes], life: float | None) -> Flow[Tail | None]:
        """Appends, retrying once. A lost reply may duplicate the record, which is harmless in an alias or a list."""
        append, since = partial(self._store.append, key, log_id, at, records, life), time.monotonic()
        try:
            tail: Tail | None = yield append
        except StoreError:
            if time.monotonic() - since > RETRY_WITHIN:
                raise
            tail = yield append
        return tail


def _record(place: Place) -> list[bytes]:
    return [ids.encode(place).encode()]


def _place(alias: Tail) -> Place | None:
    return ids.decode(alias.records[-1].decode(errors="replace")) if alias.records else None


def _items(listed: Tail) -> list[tuple[str | None, float]]:
    try:
        return [(name, float(expires)) for name, expires in map(json.loads, listed.records)]
    except (TypeError, ValueError):
        raise LogError("the stored list of a session's request ids is damaged") from None


def _keys(session: Key, listed: Tail) -> set[Key]:
    return {ids.alias(session.namespace, name) for name, _ in _items(listed) if name is not None}
