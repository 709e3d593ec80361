"""Keeps a session's context in step with its log in a store.

Writes are optimistic and take no lock. A change is drafted on the cached context, and appended only if the log has not
grown. If it has, the store returns the new records and the change is drafted again. So an outdated cache costs time but
never gives a wrong result, and an interrupted call leaves nothing half done.

A store that loses writes in a failover may grow back to the cached length with other records. So each call also gives
the checksum of the last record that the cached context has read.
"""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Protocol, TypeVar

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.flow import Flow, Slow
from ctxmode._storage.cache import Attempt, CachedLog, Head, Past, empty
from ctxmode._storage.ids import ID_BYTES, length_on_arrival
from ctxmode.errors import ContextError, LogError, StoreError
from ctxmode.stores import AsyncStore, Key, Store, Tail
from ctxmode.stores._memory import MemoryStore
from ctxmode.stores._protocol import goes_on_from, last_for, offered

T = TypeVar("T")
Change = Callable[[_core.Draft], T]

#: A call that took longer than this to fail is not retried. It probably timed out, and a retry would too.
RETRY_WITHIN = 2.0
#: Aliases and a user's slots are renewed each time this fraction of the log's TTL has passed, so they must live that
#: much longer than the log.
RENEW_AFTER = 0.25
#: Replaying more bytes than this would hold up an event loop.
_SLOW_BYTES = 64 << 10


class LastingSlots(Protocol):
    """Carries slots from one session to the next."""

    def load(self) -> Flow[Change[None]]:
        """Returns the change that gives a new session the slots that earlier ones left."""

    def changes(self, before: _core.Context, after: _core.Context) -> Callable[[], Flow[None]] | None:
        """Returns a flow that saves the lasting slots that differ between the contexts, or None if none do."""


class Log:
    """One session's log in one store. `renew` extends the life of related logs: its aliases and its user's slots."""

    __slots__ = ("cached", "checkpoints", "engine", "instructions", "key", "lasting", "renew", "stats", "store", "ttl")

    def __init__(
        self,
        engine: _core.Engine,
        store: Store | AsyncStore,
        key: Key,
        ttl: float | None,
        instructions: _core.Instructions | None,
        stats: Stats,
        cached: CachedLog | None = None,
        lasting: LastingSlots | None = None,
        renew: "Callable[[Log], Flow[None]] | None" = None,
    ) -> None:
        self.engine = engine
        self.store = store
        self.key = key
        self.ttl = ttl
        self.instructions = instructions
        self.stats = stats
        self.cached = cached or CachedLog(engine)
        self.lasting = lasting
        self.renew = renew
        self.checkpoints = type(store) is not MemoryStore

    @property
    def head(self) -> Head:
        return self.cached.head

    @head.setter
    def head(self, head: Head) -> None:
        self.cached.head = head

    def __copy__(self) -> "Log":
        """Returns a log with its own cache, so that no other thread can move the head that a change is drafted on."""
        copy = Log(self.engine, self.store, self.key, self.ttl, self.instructions, self.stats, None, self.lasting)
        copy.head = self.head
        return copy

    def update(self, change: Change[T], anew: bool = False, serves: bool = False) -> Flow[tuple[T, Head]]:
        """Commits a change, and returns its result and the new head. The change is run again after each conflict.

        Pass `anew` if the change empties the session, so that it inherits lasting slots as a new session does. Pass
        `serves` if it makes a prompt, so that async code prepares for that on a thread.
        """
        cached, lasting = self.cached, self.lasting
        while True:
            head = cached.head
            log_id, context = head
            position = context.position
            if serves and context.is_cold:
                # The change meets the same error, if it needs what failed.
                with suppress(ContextError):
                    yield Slow(context.warm_up)
            inherit = (yield from lasting.load()) if lasting and (anew or _is_starting(log_id, context)) else None
            try:
                draft = context.draft(self.instructions if position else self.instructions or cached.state.instructions)
                if inherit and not anew:
                    inherit(draft)
                result = change(draft)
                if inherit and anew:
                    inherit(draft)
                step = draft.commit(self.checkpoints)
            except _core.NeedsHistoryError:
                yield from self._load_all(log_id)
                continue
            except ContextError:
                # The cache may be out of date, and the change may be valid on the records that it lacks.
                if (yield from self._refresh(head)) is not head:
                    continue
                raise
            after, records, checkpoint = step or (context, (), None)
            if records and not position:
                log_id = os.urandom(ID_BYTES)
            if lasting and records and not anew and (save := lasting.changes(_after(inherit, context), after)):
                # Lasting slots are saved first, so that a crash between the two writes loses nothing acknowledged.
                if (yield from self._refresh(head)) is not head:
                    continue
                yield from save()
            now = monotonic()
            try:
                tail = yield self._append(log_id, context, records, checkpoint)
            except (StoreError, GeneratorExit) as error:
                attempt = Attempt(Head(log_id, context), records, checkpoint, after)
                tail = yield from self._recover(attempt, error, now)
            if tail is None:
                cached.head = head = Head(log_id, after)
                if records:
                    after.count_commit()
                if now >= cached.due:
                    yield from self.renew_beside(now, is_new=not position)
                return result, head
            if position:
                self.stats.count("conflicts")
            yield from self._catch_up(head, tail)

    def look(self, read: Callable[[_core.Context], T]) -> Flow[T]:
        """Brings the context up to date with the log, and returns `read(context)`."""
        log_id, context = yield from self._refresh(self.cached.head)
        if (now := monotonic()) >= self.cached.due and context.position:
            yield from self.renew_beside(now, is_new=False)
        while True:
            if self.lasting and _is_starting(log_id, context):
                context = _after((yield from self.lasting.load()), context)
            try:
                return read(context)
            except _core.NeedsHistoryError:
                log_id, context = yield from self._load_all(log_id)

    def completes(self, add: Change[object]) -> Flow[tuple[int, Head] | None]:
        """Finishes an append whose outcome is unknown, if `add` is the caller's retry of it.

        It is a retry if it has the same messages and no other message has been added since. Returns what `update` would
        have returned, or None if `add` must be committed as a new change.
        """
        attempt, self.cached.unconfirmed = self.cached.unconfirmed, None
        if attempt is None or not _repeats(attempt, add):
            return None
        head = Head(attempt.before.log_id, attempt.after)
        try:
            if (tail := (yield self._again(attempt))) is not None:
                if not (yield from self._has_landed(attempt, tail)):
                    return None
                head = yield from self._refresh(head)
        except (StoreError, GeneratorExit):
            self.cached.unconfirmed = attempt
            raise
        if head.context.length != attempt.after.length:
            return None
        self.cached.head = head
        attempt.after.count_commit()
        return attempt.before.context.length, head

    def copy_to(self, other: "Log", past: Past | None = None) -> Flow[bool]:
        """Gives `other` this log's records, or those up to a `past` head. Returns False if `other` already exists."""
        head = past.head if past else (yield from self._refresh(self.cached.head))
        if other.store is self.store and head.context.position and (yield from self._share(other, head)):
            return True
        while past is None:
            tail = yield partial(self.store.read, self.key, head.log_id, 0)
            if tail.log_id == head.log_id or not head.context.position:
                past = Past(tail.records, head)
            else:
                head = yield from self._catch_up(head, tail)
        return (yield from other._begin(past.records[: head.context.position], head.context))

    def _share(self, other: "Log", head: Head) -> Flow[bool]:
        """Has the store make `other` without copying the records, if it can."""
        if not (fork := offered(self.store, "fork")):
            return False
        (log_id, context), new_id, since = head, os.urandom(ID_BYTES), monotonic()
        length, last = context.position, context.checksum
        try:
            is_made: bool = yield partial(fork, self.key, log_id, length, last, other.key, new_id, other.ttl)
        except StoreError:
            if monotonic() - since > RETRY_WITHIN:
                raise
            # Only the reply may have been lost.
            is_made = (yield partial(self.store.read, other.key, new_id, length)).log_id == new_id
        if is_made:
            other.head = Head(new_id, context.fork())
        return is_made

    def _begin(self, records: Sequence[bytes], context: _core.Context) -> Flow[bool]:
        """Starts this log with another's first records, which lead to `context`. Returns False if it already exists."""
        start, after, now = Head(os.urandom(ID_BYTES), empty(self.engine).context), context.fork(), monotonic()
        try:
            refusal = yield partial(self.store.append, self.key, start.log_id, 0, records, self.ttl)
        except StoreError as error:
            refusal = yield from self._recover(Attempt(start, records, None, after), error, now)
        if refusal is None and records:
            self.cached.head = Head(start.log_id, after)
        return refusal is None

    def _recover(self, attempt: Attempt, error: BaseException, since: float) -> Flow[Tail | None]:
        """Retries a failed append once, since it may have succeeded with only its reply lost."""
        try:
            if isinstance(error, GeneratorExit) or monotonic() - since > RETRY_WITHIN:
                raise error
            tail: Tail | None = yield self._again(attempt)
            return None if tail is None or (yield from self._has_landed(attempt, tail)) else tail
        except (StoreError, GeneratorExit):
            if attempt.after.length > attempt.before.context.length:
                self.cached.unconfirmed = attempt
            raise

    def _again(self, attempt: Attempt) -> Callable[[], object]:
        (log_id, context), records, checkpoint, _ = attempt
        return self._append(log_id, context, records, checkpoint)

    def _append(
        self, log_id: bytes, context: _core.Context, records: Sequence[bytes], checkpoint: bytes | None
    ) -> Callable[[], object]:
        last = last_for(self.store, context.checksum)
        return partial(self.store.append, self.key, log_id, context.position, records, self.ttl, checkpoint, *last)

    def _has_landed(self, attempt: Attempt, tail: Tail) -> Flow[bool]:
        """Whether a retry was refused because the first try had succeeded. A nonce makes each record recognisable."""
        log_id, records, at = attempt.before.log_id, list(attempt.records), attempt.before.context.position
        # If the session has since been archived and restored, its id is longer and the tail may start after `at`.
        while records and tail.log_id and tail.log_id[:ID_BYTES] == log_id[:ID_BYTES]:
            if tail.start <= at:
                return list(tail.records[at - tail.start :][: len(records)]) == records
            tail = yield partial(self.store.read, self.key, tail.log_id, at)
        return False

    def renew_beside(self, now: float, is_new: bool) -> Flow[None]:
        """Renews the session's aliases and its user's slots. For a new log this only schedules the first renewal."""
        if self.renew is None or self.ttl is None:
            self.cached.due = math.inf
            return
        self.cached.due = now + self.ttl * RENEW_AFTER
        if not is_new:
            try:
                yield from self.renew(self)
            except (StoreError, LogError):
                # The caller's own operation has succeeded, and raising here would make the caller repeat it.
                self.cached.due = now + min(self.ttl * RENEW_AFTER, 10)
                self.stats.count("renewals_failed")

    def _refresh(self, head: Head) -> Flow[Head]:
        """Returns the up-to-date head, which is the same object as `head` if the log has not changed."""
        position = head.context.position
        log_id, last = head.log_id if position else None, last_for(self.store, head.context.checksum)
        tail = yield partial(self.store.read, self.key, log_id, position, self.ttl, *last)
        if goes_on_from(tail, log_id, position) and not tail.records:
            return head
        return (yield from self._catch_up(head, tail))

    def _load_all(self, log_id: bytes) -> Flow[Head]:
        tail = yield partial(self.store.read, self.key, log_id, 0)
        return (yield from self._catch_up(None, tail))

    def _catch_up(self, head: Head | None, tail: Tail) -> Flow[Head]:
        """Applies what the store returned. Use the returned head, since another thread may replace the cached one."""
        if tail.log_id is None:
            self.cached.state.clear()
            return empty(self.engine)
        if not tail.start:
            context = self.engine.open(0)
        elif tail.checkpoint is not None:
            if (restored := (yield from self._restore(tail.checkpoint))) is None:
                return (yield from self._load_all(tail.log_id))
            context = restored
        elif head is not None and head.log_id == tail.log_id:
            context = head.context
        else:
            raise StoreError("the store broke its contract: it left out the start of a log, and gave no checkpoint")
        if context.position != tail.start:
            raise LogError(f"the log goes on from record {tail.start}, but its state is at {context.position}")
        try:
            context = yield from computed(partial(context.read, tail.records), tail.records)
        except _core.NeedsHistoryError:
            return (yield from self._load_all(tail.log_id))
        self.cached.head = head = Head(tail.log_id, context)
        return head

    def _restore(self, checkpoint: bytes) -> Flow[_core.Context | None]:
        """Returns None if the checkpoint is damaged or from another release. The records can be read instead."""
        try:
            return (yield from computed(partial(self.engine.restore, checkpoint), [checkpoint]))
        except LogError:
            self.stats.count("checkpoints_unreadable")
            return None


def computed(work: Callable[[], T], records: Sequence[bytes]) -> Flow[T]:
    """Does work whose time follows the size of `records`, and for async code does it on a thread if they are large."""
    return (yield Slow(work)) if sum(map(len, records)) > _SLOW_BYTES else work()


def _is_starting(log_id: bytes, context: _core.Context) -> bool:
    """Whether a session is new, or has just been restored from an archive that did not keep its conversation."""
    is_restored = len(log_id) > ID_BYTES and context.position == length_on_arrival(log_id)
    return not context.position or (is_restored and not context.length)


def _after(change: Change[object] | None, context: _core.Context) -> _core.Context:
    """Returns the context that a change would produce, without storing anything."""
    if change is None:
        return context
    draft = context.draft(None)
    change(draft)
    step = draft.commit(False)
    return step[0] if step else context


def _repeats(attempt: Attempt, add: Change[object]) -> bool:
    """Whether `add` would add the same messages as `attempt` did."""
    before = attempt.before.context
    try:
        again, first = (c.messages(before.length, c.length) for c in (_after(add, before), attempt.after))
    except (ContextError, _core.NeedsHistoryError):
        return False
    return again == first
