"""The interface of a store: append-only logs of opaque records, each with a key and a sliding time to live."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable


class Key(NamedTuple):
    """The name of a log. The ids are any strings at all, and keys that differ in any way never share a log.

    `kind` is "session", "user" (the slots that a user carries between sessions), "request" (an alias for a caller's
    request id), "requests" (the list of a session's aliases) or "history" (a pointer from a history to its session,
    which is never archived). A store treats all kinds alike, and a later release may add more.
    """

    namespace: str
    user: str
    session: str
    kind: str = "session"


class Tail(NamedTuple):
    """A log's records from position `start` to its end. A `log_id` of None means that there is no such log.

    `checkpoint`, when there is one, stands for the records before `start`.
    """

    log_id: bytes | None
    start: int
    records: Sequence[bytes]
    checkpoint: bytes | None


NO_LOG = Tail(None, 0, (), None)


@runtime_checkable
class Store(Protocol):
    """Keeps logs. `ctxmode.stores.contract` tests everything that is promised here.

    A log has a `log_id`, 8 to 20 bytes chosen by its creator, so that one that expired and was made again is never
    mistaken for the old one. An expired log is no log. Times are in seconds.

    Each call is atomic and safe from any thread. A store does not retry: it raises `StoreError` promptly, and works
    again once the cause is gone. A write that raised may or may not have happened.

    A store may offer more things, and works without them:

    - A method `as_async()` that returns an `AsyncStore` on an async client of its own.
    - The attribute `checks_last = True`, if it can lose writes that it has acknowledged, as in a failover. `append` and
      `read` are then given one more argument, `last: bytes`. The log counts as having `log_id` only if its record
      before `position` ends with those bytes. At position 0 they say nothing.
    - A method `replace(key, log_id, length, new_id, records, ttl) -> bool`, which keeps users' logs short. If the log
      has this id and length, a new log of `new_id` and `records` takes its place. The result says whether it did.
    - A method `fork(key, log_id, length, last, new_key, new_id, ttl) -> bool`, which copies the start of a log at a
      cost that does not depend on its length. The log must have this id and at least `length` records, which is 1 or
      more, and the last of those must end with `last`. `new_key` must be of the same namespace and user, and have no
      log. It gets a log of `new_id` with those records and no checkpoint. The two logs are independent from then on,
      and a record leaves the server with the last log that has it. False means that nothing was made, for any reason.
    - A method `read_range(key, log_id, start, end) -> Sequence[bytes]`, which returns the records from `start` up to
      `end` without reading the rest, and renews nothing. A shorter log gives fewer, and one of another id gives none.
    """

    def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
    ) -> Tail | None:
        """Appends if the log has this id and exactly `position` records. At position 0, the log must not exist yet.

        On success the result is None and the log lives for `ttl` from now, or for ever if that is None. A `checkpoint`
        replaces the stored one, and covers the log up to and including `records`.

        Otherwise nothing changes, and the result is that of `read(key, log_id, position)`.

        With no records, the call checks that the caller is up to date, and never creates a log.
        """

    def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Tail:
        """Returns the records from `position`, if the log has this id and at least that many.

        Otherwise the read is cold: it returns the checkpoint and the records after it, or all the records if there is
        no checkpoint. With a `ttl`, the log lives that long from now.
        """

    def delete(self, key: Key, log_id: bytes | None = None, length: int | None = None) -> bool:
        """Deletes the log if it has the given id and length, where None matches any. Returns whether it did."""

    def keys(self, namespace: str, user: str | None = None, expiring_within: float | None = None) -> list[Key]:
        """Lists the logs of a namespace or of one user in it, or only those that expire within the given time."""

    def close(self) -> None:
        """Releases connections. The logs stay, and a later call connects again."""


class AsyncStore(Protocol):
    """A `Store` whose methods are coroutines. A write that was cancelled may or may not have happened."""

    async def append(
        self,
        key: Key,
        log_id: bytes,
        position: int,
        records: Sequence[bytes],
        ttl: float | None,
        checkpoint: bytes | None = None,
    ) -> Tail | None:
        """See `Store.append`."""

    async def read(self, key: Key, log_id: bytes | None, position: int, ttl: float | None = None) -> Tail:
        """See `Store.read`."""

    async def delete(self, key: Key, log_id: bytes | None = None, length: int | None = None) -> bool:
        """See `Store.delete`."""

    async def keys(self, namespace: str, user: str | None = None, expiring_within: float | None = None) -> list[Key]:
        """See `Store.keys`."""

    async def close(self) -> None:
        """See `Store.close`."""


def offered(store: object, name: str) -> Any:
    """One of a store's optional members, or None.

    `__getattr__` is not asked. A wrapper would pass on the members of the store inside it, and be bypassed by them.
    """
    return getattr(store, name) if hasattr(type(store), name) or name in getattr(store, "__dict__", ()) else None


def last_for(store: object, last: bytes) -> tuple[bytes, ...]:
    """The further arguments of `append` and `read`, which are none for a store that does not check `last`."""
    return (last,) if offered(store, "checks_last") else ()


def can_fork(key: Key, length: int, new_key: Key) -> bool:
    """Whether `fork` may take these arguments. Records are never shared between users."""
    return length > 0 and key[:2] == new_key[:2]


def goes_on_from(tail: Tail, log_id: bytes | None, position: int) -> bool:
    """Whether the store knew the caller's place in the log, so that the read was not cold."""
    return tail.log_id == log_id and tail.start == position and tail.checkpoint is None
