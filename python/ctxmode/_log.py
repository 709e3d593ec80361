"""Keeps a context in step with its log in a store.

Nothing here takes a lock. A change is drafted on the context at hand and appended only if the log has not moved; if it
has, the store returns what is new and the change is drafted again. So a context that is behind is never wrong, only
slower, and an interrupted call leaves nothing half done.
"""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from ctxmode import _core
from ctxmode._flow import Flow
from ctxmode._stats import Stats
from ctxmode.errors import ContextError, StoreError
from ctxmode.stores import AsyncStore, Key, Store, Tail
from ctxmode.stores._memory import MemoryStore

T = TypeVar("T")


class Head(NamedTuple):
    """A context and the id of the log that it comes from."""

    log_id: bytes
    context: _core.Context


def local_clock() -> int:
    now = time.localtime()
    return int(time.time()) + now.tm_gmtoff


def empty(engine: _core.Engine) -> Head:
    return Head(os.urandom(8), engine.open(local_clock()))


class Log:
    __slots__ = ("checkpoints", "engine", "head", "key", "layer", "stats", "store", "ttl")

    def __init__(
        self,
        engine: _core.Engine,
        store: Store | AsyncStore,
        key: Key,
        ttl: float | None,
        layer: _core.Layer | None,
        stats: Stats,
    ) -> None:
        self.engine = engine
        self.store = store
        self.key = key
        self.ttl = ttl
        self.layer = layer
        self.stats = stats
        self.checkpoints = not isinstance(store, MemoryStore)
        self.head = empty(engine)

    def update(self, change: Callable[[_core.Draft], T]) -> Flow[tuple[T, Head]]:
        """Commits a change, which may be drafted many times. Returns its result and the head that it led to."""
        while True:
            head = self.head
            log_id, context = head
            try:
                draft = context.draft(self.layer)
                result = change(draft)
                step = draft.commit(self.checkpoints)
            except _core.NeedsHistoryError:
                yield from self._load_all(log_id)
                continue
            except ContextError:
                # The change may be valid after all, on records that this worker has not seen.
                if (yield from self._refresh(head)):
                    continue
                raise
            after, records, checkpoint = step or (context, (), None)
            append = partial(self.store.append, self.key, log_id, context.position, records, self.ttl, checkpoint)
            try:
                tail = yield append
            except StoreError:
                # The reply may be all that was lost. The condition makes a second try safe.
                tail = yield append
                if tail is not None and _begins_with(tail, head, records):
                    tail = None
            if tail is None:
                self.head = head = Head(log_id, after)
                if records:
                    self.stats.committed(self.key, context, after)
                return result, head
            self.stats.count("conflicts")
            yield from self._catch_up(head, tail)

    def look(self, read: Callable[[_core.Context], T]) -> Flow[T]:
        """Reads something from the context at the end of the log."""
        yield from self._refresh(self.head)
        while True:
            log_id, context = self.head
            try:
                return read(context)
            except _core.NeedsHistoryError:
                yield from self._load_all(log_id)

    def copy_to(self, other: "Log") -> Flow[bool]:
        """Gives another log the records of this one. Says whether it did, which it does not if that log exists."""
        yield from self._refresh(self.head)
        while True:
            head = self.head
            tail = yield partial(self.store.read, self.key, head.log_id, 0)
            if tail.log_id == head.log_id or not head.context.position:
                break
            yield from self._catch_up(head, tail)
        log_id, records = other.head.log_id, tail.records[: head.context.position]
        if (yield partial(other.store.append, other.key, log_id, 0, records, other.ttl)) is not None:
            return False
        other.head = Head(log_id, head.context.fork())
        return True

    def delete(self) -> Flow[None]:
        yield partial(self.store.delete, self.key)
        self.head = empty(self.engine)

    def _refresh(self, head: Head) -> Flow[bool]:
        """Says whether `head` was behind."""
        tail = yield partial(self.store.append, self.key, head.log_id, head.context.position, (), self.ttl)
        if tail is not None:
            yield from self._catch_up(head, tail)
        return tail is not None

    def _load_all(self, log_id: bytes) -> Flow[None]:
        tail = yield partial(self.store.read, self.key, log_id, 0)
        yield from self._catch_up(empty(self.engine), tail)

    def _catch_up(self, head: Head, tail: Tail) -> Flow[None]:
        if tail.log_id is None:
            self.head = empty(self.engine)
            return
        if tail.checkpoint is not None:
            context = self.engine.restore(tail.checkpoint)
        else:
            context = head.context if tail.start else self.engine.open(0)
        try:
            self.head = Head(tail.log_id, context.read(tail.records))
        except _core.NeedsHistoryError:
            yield from self._load_all(tail.log_id)


def _begins_with(tail: Tail, head: Head, records: Sequence[bytes]) -> bool:
    """Whether a tail shows that these records were appended. Each has a random number that makes it unique."""
    in_place = tail.log_id == head.log_id and tail.start == head.context.position
    return in_place and bool(records) and list(tail.records[: len(records)]) == list(records)
