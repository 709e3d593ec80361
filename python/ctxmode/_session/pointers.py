"""Reads and writes the pointers that say which session has a conversation. `history/pointer.rs` has their form.

They are kept in the hot store.
"""

import os
from collections.abc import Iterator
from functools import partial

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.flow import Flow
from ctxmode._storage.ids import ID_BYTES
from ctxmode.errors import StoreError
from ctxmode.stores import AsyncStore, Key, Store, Tail

_KIND = "history"
#: A pointer with this many records starts again.
_MOST_RECORDS = 16


def find(store: Store | AsyncStore, namespace: str, user: str, history: _core.History) -> Flow[str | None]:
    """The id of a session that has had some of the history's replies, the more the better."""
    for reply in _replies(history):
        tail: Tail = yield partial(store.read, Key(namespace, user, reply, _KIND), None, 0)
        if found := history.session_in(tail.records):
            return found[0]
    return None


def note(
    store: Store | AsyncStore, session: Key, history: _core.History, ttl: float | None, stats: Stats
) -> Flow[None]:
    """Points the history's newest reply to its session, unless that leads to one with the same instructions already."""
    if (reply := history.reply(0)) is None:
        return
    key = Key(session.namespace, session.user, reply, _KIND)
    records = [history.pointer_to(session.session)]
    try:
        tail: Tail | None = yield partial(store.append, key, os.urandom(ID_BYTES), 0, records, ttl)
        if tail is None or tail.log_id is None or ((found := history.session_in(tail.records)) and found[1]):
            return
        if len(tail.records) < _MOST_RECORDS:
            yield partial(store.append, key, tail.log_id, len(tail.records), records, ttl)
        else:
            yield partial(store.delete, key, tail.log_id)
            yield partial(store.append, key, os.urandom(ID_BYTES), 0, records, ttl)
    except StoreError:
        # The prompt has been made and stored, and the next request finds its session by an earlier reply.
        stats.count("pointers_failed")


def _replies(history: _core.History) -> Iterator[str]:
    """The replies to look up. The newest is not the first, since it is usually new in this very request."""
    if (before := history.reply(1)) is None:
        return
    yield before
    back = 0
    while reply := history.reply(back):
        yield reply
        back = max(2, back * 3 // 2)
