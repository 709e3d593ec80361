"""Sends commands to a single Redis server or to a cluster, through the same few methods, sync or async."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

from redis import ResponseError

from ctxmode.stores._remote import Steps

Command = tuple[bytes | str | int, ...]

_CHECK_EVERY = 0.002


class Client:
    """A redis-py client. As it is, it serves a cluster, and many calls at once."""

    #: Whether one server is known to have all the keys, so that a script can use any of them.
    has_every_key = False

    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, command: Command) -> Steps[Any]:
        return (yield self._client.execute_command(*command))

    def in_order(self, *commands: Command) -> Steps[list[Any]]:
        """Runs commands one after another, and returns their replies. A cluster's pipeline would keep no order."""
        replies = []
        for command in commands:
            replies.append((yield self._client.execute_command(*command)))
        return replies

    def in_any_order(self, commands: Sequence[Command]) -> Steps[list[Any]]:
        pipeline = self._client.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        replies: list[Any] = yield pipeline.execute()
        return replies

    def scan(self, pattern: str) -> Steps[list[bytes]]:
        keys = self._client.scan_iter(match=pattern, count=2000)
        found: list[bytes] = yield _collect(keys) if hasattr(keys, "__aiter__") else list(keys)
        return found

    def close(self) -> Steps[None]:
        yield self._client.aclose() if hasattr(self._client, "aclose") else self._client.close()


class SingleServer(Client):
    """One connection, for one call at a time. Any number of commands take one round trip.

    It keeps the connection between calls, because borrowing one from redis-py's pool would slow each of them down.
    Close it after any error but a `ResponseError`.
    """

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._connection: Any = None
        self._borrowed = -math.inf

    def run(self, command: Command) -> Steps[Any]:
        if monotonic() - self._borrowed > _CHECK_EVERY:
            yield from self._borrow()
        yield self._connection.send_packed_command([_packed(command)])
        return (yield self._connection.read_response())

    def in_order(self, *commands: Command) -> Steps[list[Any]]:
        if monotonic() - self._borrowed > _CHECK_EVERY:
            yield from self._borrow()
        yield self._connection.send_packed_command([b"".join(map(_packed, commands))])
        # Every reply is read before an error is raised, so that none is taken for the reply to a later command.
        replies, errors = [], []
        for _ in commands:
            try:
                replies.append((yield self._connection.read_response()))
            except ResponseError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return replies

    def in_any_order(self, commands: Sequence[Command]) -> Steps[list[Any]]:
        return self.in_order(*commands)

    def _borrow(self) -> Steps[None]:
        """Takes the connection from the pool again, which reconnects if the server has hung up."""
        pool = self._client.connection_pool
        if self._connection is not None:
            yield pool.release(self._connection)
        self._connection, self._borrowed = (yield pool.get_connection()), monotonic()


def _packed(command: Command) -> bytes:
    """A command as an array of bulk strings. redis-py's own packer would take a tenth of a turn."""
    parts = [b"*%d\r\n" % len(command)]
    for word in command:
        data = word if isinstance(word, bytes) else str(word).encode()
        parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return b"".join(parts)


async def _collect(keys: Any) -> list[bytes]:
    return [key async for key in keys]
