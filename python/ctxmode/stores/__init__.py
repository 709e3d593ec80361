"""The stores that sessions are kept in. A store's module and its client library are imported when it is opened."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from ctxmode.errors import SettingsError
from ctxmode.stores import _async
from ctxmode.stores._memory import MemoryStore
from ctxmode.stores._protocol import AsyncStore, Key, Store, Tail

__all__ = ["AsyncStore", "Key", "Store", "Tail", "open_store"]


def open_store(store: "str | Store | AsyncStore | None" = None) -> Store:
    """Opens the store at a URL, or checks a store object. None gives a new memory store.

    Nothing connects until the first call. An async store is returned in a wrapper that serves only async sessions.
    """
    if store is None:
        return MemoryStore()
    if isinstance(store, str):
        return _from_url(store)
    if missing := [name for name in _async.METHODS if not callable(getattr(store, name, None))]:
        raise SettingsError(f"a store is a URL or a Store; this {type(store).__name__} has no {', '.join(missing)}")
    import inspect

    if inspect.iscoroutinefunction(store.append):
        return _async.AsyncOnly(cast(AsyncStore, store))
    return cast(Store, store)


def open_async(store: "str | Store | AsyncStore | None" = None) -> AsyncStore:
    """Deprecated. Pass the store or its URL to `ContextManager`, whose async methods work with any store."""
    message = "ctxmode.stores.open_async is deprecated: a manager's async methods take any store as it is"
    warnings.warn(message, DeprecationWarning, stacklevel=2)
    return _async.async_form(open_store(store))


def _from_url(url: str) -> Store:
    scheme = url.partition("://")[0]
    if scheme == "memory":
        return MemoryStore.from_url(url)
    if scheme == "sqlite":
        from ctxmode.stores._sqlite import SQLiteStore

        return SQLiteStore(url)
    if scheme in ("redis", "rediss"):
        with _needs("redis"):
            from ctxmode.stores._redis import RedisStore
        return RedisStore(url)
    if scheme in ("postgresql", "postgres"):
        with _needs("postgres"):
            from ctxmode.stores._postgres import PostgresStore
        return PostgresStore(url)
    raise SettingsError("a store's URL starts with memory://, sqlite:///, redis://, rediss:// or postgresql://")


@contextmanager
def _needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SettingsError(f"this store needs its client: install ctxmode with the extra [{extra}]") from error
