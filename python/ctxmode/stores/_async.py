"""Bridges between the sync and the async form of a store."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn, cast

from ctxmode.errors import SettingsError
from ctxmode.stores._protocol import AsyncStore, Store, offered

METHODS = ("append", "read", "delete", "keys", "close")
OPTIONAL_METHODS = ("replace", "fork", "read_range")


class _Awaited:
    """Gives a sync store async methods, each of which calls the sync one through `run`."""

    def __init__(self, store: Store, run: Callable[..., Awaitable[Any]]) -> None:
        for name in METHODS:
            setattr(self, name, partial(run, getattr(store, name)))
        for name in OPTIONAL_METHODS:
            setattr(self, name, (method := offered(store, name)) and partial(run, method))
        self.checks_last = offered(store, "checks_last")


async def _call(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return method(*args, **kwargs)


def direct(store: Store) -> AsyncStore:
    """The async form of a store that never waits."""
    return cast(AsyncStore, _Awaited(store, _call))


def async_form(store: Store) -> AsyncStore:
    """A store's methods as coroutines: on its async client if it has one, and otherwise on worker threads."""
    if hasattr(store, "as_async"):
        return cast(AsyncStore, store.as_async())
    import asyncio

    return cast(AsyncStore, _Awaited(store, asyncio.to_thread))


class AsyncOnly:
    """Wraps an async store where a sync one is expected. Its sync methods raise an error that says what to use."""

    def __init__(self, store: AsyncStore) -> None:
        self._store = store

    def as_async(self) -> AsyncStore:
        return self._store

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise SettingsError(f"{type(self._store).__name__} is an async store: use async_session() and async methods")

    append = read = delete = keys = _refuse

    def close(self) -> None:
        """Does nothing: the store's owner awaits its `close`."""
