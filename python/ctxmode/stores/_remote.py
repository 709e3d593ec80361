"""Connection pools and sync and async drivers for the stores that are servers.

A store writes each operation once, as a generator that yields the result of each client method that it calls. The sync
driver sends that result straight back, and the async driver awaits it first. A connection belongs to one process. An
async connection also belongs to one event loop, and is closed when that loop shuts down.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any, ClassVar, TypeVar, cast

from ctxmode._runtime.fork import watch
from ctxmode.errors import StoreError
from ctxmode.stores import _url
from ctxmode.stores._protocol import AsyncStore

T = TypeVar("T")
Steps = Generator[Any, Any, T]

#: One address has no more ports than this to connect from.
_MOST_CONNECTIONS = 1 << 16

# Pools that a forked child inherited. They are kept alive because finalizing them would close the parent's connections.
_inherited: list[object] = []


class Server(ABC):
    """One kind of server. It also has the methods of a `Store` that concern logs, with a client first."""

    name: ClassVar[str]
    errors: ClassVar[tuple[type[Exception], ...]]
    #: Whether one client serves many calls at once, and reconnects by itself after a failure. `connect` may set it.
    shared = False

    @abstractmethod
    def connect(self, is_async: bool) -> Steps[Any]:
        """Makes a client."""

    @abstractmethod
    def disconnect(self, client: Any) -> Steps[None]:
        """Closes a client."""

    def is_stale(self, client: Any) -> bool:
        """Whether the server has hung up on an idle client."""
        return False


class _Pool:
    """The clients of one process or of one event loop."""

    def __init__(self, server: Server, url: str, timeout: float, is_async: bool) -> None:
        self._server, self._url, self._timeout, self._is_async = server, url, timeout, is_async
        self._clients: list[Any] = []
        self._failure: str | None = None  # why the last call failed, if it did

    def call(self, since: float, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Any]:
        # Fail at once if this call has already queued for a whole timeout and the last call failed. Behind a hung
        # server, each queued call would otherwise wait out a timeout of its own. A long queue alone is only load.
        if self._failure and monotonic() - since > self._timeout:
            raise StoreError(self._failure)
        server = self._server
        try:
            client = self._take()
            while client is not None and server.is_stale(client):
                yield from server.disconnect(client)
                client = self._take()
            if client is None:
                client = yield from server.connect(self._is_async)
                if server.shared:
                    self._clients.append(client)
            try:
                result = yield from getattr(server, method)(client, *args, **kwargs)
            except BaseException as error:
                if not server.shared and not isinstance(error, GeneratorExit):
                    yield from server.disconnect(client)
                raise
        except server.errors as error:
            # Keep only the first line, because later ones can quote data. The cause is dropped as it could show a
            # password.
            reason = _url.without_passwords(str(error).partition("\n")[0], self._url)
            self._failure = f"the {server.name} store failed: {type(error).__name__}: {reason}"
            raise StoreError(self._failure) from None
        if not server.shared:
            self._clients.append(client)
        self._failure = None
        return result

    def close(self) -> Steps[None]:
        clients, self._clients = self._clients, []
        for client in clients:
            with suppress(*self._server.errors):
                yield from self._server.disconnect(client)

    def _take(self) -> Any:
        try:
            return self._clients[0] if self._server.shared else self._clients.pop()
        except IndexError:
            return None


def _run(steps: Steps[T]) -> T:
    reply = None
    try:
        while True:
            reply = steps.send(reply)
    except StopIteration as stop:
        return cast(T, stop.value)


async def _run_async(steps: Steps[T]) -> T:
    try:
        pending = next(steps)
        while True:
            try:
                reply = await pending
            except (Exception, asyncio.CancelledError) as error:
                pending = steps.throw(error)
            else:
                pending = steps.send(reply)
    except StopIteration as stop:
        return cast(T, stop.value)


async def _until_shutdown(pool: _Pool) -> AsyncGenerator[None, None]:
    """Closes the pool when the loop shuts down. A loop has no hook for that, but does close its async generators."""
    try:
        yield
    finally:
        await _run_async(pool.close())


def _blocking(method: str) -> Callable[..., Any]:
    """Makes a method of `RemoteStore`."""

    def call(self: "RemoteStore", *args: Any, **kwargs: Any) -> Any:
        since, turns = monotonic(), self._turns
        turns.get()
        try:
            return _run(self._pool.call(since, method, args, kwargs))
        finally:
            turns.put(None)

    return call


def _awaited(method: str) -> Callable[..., Any]:
    """Makes a method of `_AsyncRemoteStore`."""

    async def call(self: "_AsyncRemoteStore", *args: Any, **kwargs: Any) -> Any:
        since = monotonic()
        pool, turns, _ = await self._store._on_this_loop()
        async with turns:
            return await _run_async(pool.call(since, method, args, kwargs))

    return call


class RemoteStore:
    """A store on a server, with the URL options `timeout` and `max_connections`."""

    checks_last = True

    def __init__(self, url: str, server: Callable[[str, float], Server]) -> None:
        self._url = url
        address, options = _url.take(url, {"timeout": 5, "max_connections": 16})
        self._timeout, self._size = options["timeout"], min(max(int(options["max_connections"]), 1), _MOST_CONNECTIONS)
        self._server = server(address, self._timeout)
        self._lock = threading.Lock()
        self._start()
        watch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url,)

    def _start(self) -> None:
        self._pool = _Pool(self._server, self._url, self._timeout, is_async=False)
        # A queue of tokens serves as a semaphore, because `threading.Semaphore` is written in Python and is slow.
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._turns.put(None)
        self._loops: dict[asyncio.AbstractEventLoop, tuple[_Pool, asyncio.Semaphore, object]] = {}

    append = _blocking("append")
    read = _blocking("read")
    read_range = _blocking("read_range")
    replace = _blocking("replace")
    fork = _blocking("fork")
    delete = _blocking("delete")
    keys = _blocking("keys")

    def close(self) -> None:
        _run(self._pool.close())

    def as_async(self) -> AsyncStore:
        return cast(AsyncStore, _AsyncRemoteStore(self))

    async def _on_this_loop(self) -> tuple[_Pool, asyncio.Semaphore, object]:
        loop = asyncio.get_running_loop()
        if (found := self._loops.get(loop)) is None:
            pool = _Pool(self._server, self._url, self._timeout, is_async=True)
            closer = _until_shutdown(pool)
            found = pool, asyncio.Semaphore(self._size), closer
            with self._lock:
                self._loops = {other: kept for other, kept in self._loops.items() if not other.is_closed()}
                self._loops[loop] = found
            await anext(closer)
        return found

    def _before_fork(self) -> None:
        """The parent keeps its connections."""

    def _in_child(self) -> None:
        _inherited.append((self._pool, self._loops))
        self._start()


class _AsyncRemoteStore:
    checks_last = True

    def __init__(self, store: RemoteStore) -> None:
        self._store = store

    append = _awaited("append")
    read = _awaited("read")
    read_range = _awaited("read_range")
    replace = _awaited("replace")
    fork = _awaited("fork")
    delete = _awaited("delete")
    keys = _awaited("keys")

    async def close(self) -> None:
        pool, _, _ = await self._store._on_this_loop()
        await _run_async(pool.close())
        self._store.close()
