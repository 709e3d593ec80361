"""The entry point: a model, settings and a store, shared by any number of sessions."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ctxmode import _checks, _core, _ids, _models, _settings, _snapshot
from ctxmode._background import Background
from ctxmode._batch import Batch, run_batch
from ctxmode._flow import Flow, run, run_async
from ctxmode._live import LiveCache
from ctxmode._log import Log
from ctxmode._session import AsyncSession, Session, _Flows
from ctxmode._settings import Mode, Settings
from ctxmode._stats import Stats
from ctxmode._storage import SESSION_TTL, Storage
from ctxmode._sweeper import Sweeper
from ctxmode.errors import ContextError, NotFoundError, SettingsError
from ctxmode.stores import Key, Store, open_async, open_store
from ctxmode.stores._async import AsyncOnly
from ctxmode.stores._memory import MemoryStore

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

S = TypeVar("S", bound=_Flows)
T = TypeVar("T")

#: The default cache has room for about this many tokens of prompts.
_CACHED_TOKENS = 40_000_000
_SWEEP_SECONDS = 60.0


class ContextManager:
    """Makes the prompts of many conversations. Create one and share it: it is safe across threads and `fork`.

    `model` is a Hugging Face name, a folder with a `tokenizer.json`, or a hosted model. Every field of `Settings` is a
    keyword argument.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        given = _settings.checked({"model": model, **settings})
        template = given.chat_template and _models.template_source(given.chat_template)
        self._settings = given = dataclasses.replace(given, model=_models.locate(given.model), chat_template=template)
        self._model = _models.load(given.model, template, given.template_args)
        self._engine = _core.Engine(self._model, _settings.for_core(given))
        self._stats = Stats(given)
        self._background = Background(given, self._stats)
        ttl, size = given.ttl or SESSION_TTL, given.cache_sessions
        if size is None:
            size = min(max(_CACHED_TOKENS // given.budget, 256), 10_000)
        self._cache = LiveCache(self._engine, size, min(ttl, SESSION_TTL))
        self._stores = [open_store(given.store), *([] if given.archive is None else [open_store(given.archive)])]
        self._is_async_only = any(isinstance(store, AsyncOnly) for store in self._stores)
        self._storage = Storage(given, self._engine, self._stats, self._cache, self._stores, is_async=False)
        self._sweeper = None if given.archive is None else Sweeper(self._sweep, min(ttl / 4, _SWEEP_SECONDS))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "ContextManager":
        """Reads the settings from a YAML file. Keyword arguments override it."""
        from ctxmode import _config

        # Checked apart, so that the file is not blamed for them.
        overrides |= _settings.each_checked(overrides)
        settings = _config.read(path)
        for one, others in (("budget", ("context_window", "output_reserve")), ("context_window", ("budget",))):
            if one in overrides:
                settings = {name: value for name, value in settings.items() if name not in others}
        try:
            return cls(**settings | overrides)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None

    @property
    def settings(self) -> Settings:
        return self._settings

    def session(
        self,
        user: str = "",
        id: str | None = None,
        *,
        mode: Mode | None = None,
        request_type: str | None = None,
        system: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> Session:
        """Opens or creates a user's session. Without an `id` it gets a random one.

        The mode is `mode`, or else what the setting `routes` gives for `request_type`, or else the setting `mode`.
        `system` and `tools` replace those of the settings for this session. The store is first asked on first use.
        """
        return self._open(Session, user, id, mode or self._route(request_type), _settings.layer(system, tools))

    def async_session(
        self,
        user: str = "",
        id: str | None = None,
        *,
        mode: Mode | None = None,
        request_type: str | None = None,
        system: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
    ) -> AsyncSession:
        """Like `session`, for async code. This call itself waits for nothing and is not awaited."""
        return self._open(AsyncSession, user, id, mode or self._route(request_type), _settings.layer(system, tools))

    def batch(
        self, conversations: Iterable[object], *, ids: bool = True, every_turn: bool = False, threads: int | None = None
    ) -> Batch:
        """The prompts of many conversations, made on all cores and without the store or the hooks.

        A conversation is a list of messages, or a dict of `messages` and perhaps `system` and `tools`. Each gives one
        request, or with `every_turn` one wherever a model would be called. A hosted model needs `ids=False`. An error
        has the number of its conversation in `conversation`.
        """
        return run_batch(self._engine, conversations, ids, every_turn, threads)

    def snapshot(self, request_id: str) -> _snapshot.Snapshot:
        """Rebuilds a stored request byte for byte, whatever the settings are now. Raises `NotFoundError`."""
        return run(self._rebuild(self._storage, request_id, run))

    async def async_snapshot(self, request_id: str) -> _snapshot.Snapshot:
        """Like `snapshot`, for async code."""
        return await _run_off_loop(self._rebuild(self._async_storage, request_id, run_async))

    def delete_user(self, user: str) -> int:
        """Removes a user's sessions, lasting slots and request ids from every store. Returns the number of sessions."""
        return run(self._delete_user(self._storage, user))

    async def async_delete_user(self, user: str) -> int:
        """Like `delete_user`, for async code."""
        return await run_async(self._delete_user(self._async_storage, user))

    def archive_idle(self) -> int:
        """Moves the sessions that have gone unused for their TTL to the archive, and returns their number.

        A manager that serves sessions does this by itself. Call it from a job for the times when none is running.
        """
        return run(self._storage.archive_all(idle_only=True))

    async def async_archive_idle(self) -> int:
        """Like `archive_idle`, for async code."""
        return await run_async(self._async_storage.archive_all(idle_only=True))

    def rule_for(self, key: str) -> _settings.Rule:
        """The rule that decides a slot's key: one of the setting `rules`, or a built-in one."""
        return _settings.Rule(**self._engine.rule(_checks.text("a slot's key", key)))

    def stats(self) -> dict[str, float]:
        """Counts of what this manager has done in this process."""
        return self._stats.read()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the hooks that are running to commit. Says whether they all ended in time.

        On an event loop use `await asyncio.to_thread(manager.wait)`: that loop's own sessions commit on it.
        """
        return self._background.wait(timeout)

    def close(self) -> None:
        """Finishes or cancels background work, and releases the stores' connections.

        The sessions of a memory store move to the archive, if there is one, since they would end with the process.
        """
        self._background.close()
        if self._sweeper:
            self._sweeper.stop()
        run(self._release(self._storage))

    async def aclose(self) -> None:
        """Like `close`, for async code."""
        import asyncio

        await self._background.aclose()
        if self._sweeper:
            await asyncio.to_thread(self._sweeper.stop)
        await run_async(self._release(self._async_storage))

    def __enter__(self) -> "ContextManager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "ContextManager":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **vars(self._settings)), ()

    def __repr__(self) -> str:
        settings = self._settings
        return f"ContextManager(model={settings.model!r}, budget={settings.budget}, strategy={settings.strategy!r})"

    @cached_property
    def _async_storage(self) -> Storage:
        stores = [open_async(store) for store in self._stores]
        return Storage(self._settings, self._engine, self._stats, self._cache, stores, is_async=True)

    def _route(self, request_type: str | None) -> Mode:
        if request_type is None:
            return self._settings.mode
        return self._settings.routes.get(_checks.text("request_type", request_type), self._settings.mode)

    def _open(self, kind: type[S], user: str, id: str | None, mode: Mode, layer: _core.Layer | None) -> S:
        id = os.urandom(16).hex() if id is None else _checks.text("a session's id", id)
        key = Key(self._settings.namespace, _checks.text("user", user), id)
        if mode != "session" and _checks.one_of("mode", mode, _settings.MODES) == "stateless":
            # The log lives and dies with the session object.
            store = open_async() if kind is AsyncSession else open_store()
            return kind(self, Log(self._engine, store, key, None, layer, self._stats), mode, None)
        if self._sweeper:
            self._sweeper.start(on_loop=kind is AsyncSession and self._is_async_only)
        storage = self._async_storage if kind is AsyncSession else self._storage
        return kind(self, storage.log(key, mode == "persistent", layer), mode, storage)

    def _rebuild(self, storage: Storage, request_id: str, drive: Callable[..., Any]) -> Flow[_snapshot.Snapshot]:
        stores = SimpleNamespace(read=lambda *args: drive(storage.find(*args)))
        found = yield from _snapshot.rebuild(cast(Store, stores), self._settings, request_id)
        if _ids.decode(request_id) is None and found.prompt.request_id != request_id:
            raise NotFoundError(f"the request with the id {request_id!r:.200} was never completed")
        return found

    def _delete_user(self, storage: Storage, user: str) -> Flow[int]:
        self._background.forget(_checks.text("user", user), None)
        return storage.delete_user(user)

    def _sweep(self, loop: "AbstractEventLoop | None") -> None:
        try:
            if loop is not None:
                import asyncio

                asyncio.run_coroutine_threadsafe(self.async_archive_idle(), loop).result(_SWEEP_SECONDS)
            elif not self._is_async_only:
                self.archive_idle()
        except Exception:
            # Nobody waits for this, and the next sweep finds the same sessions.
            self._stats.count("sweeps_failed")

    def _release(self, storage: Storage) -> Flow[None]:
        failure = None
        if self._sweeper and isinstance(self._stores[0], MemoryStore):
            try:
                yield from storage.archive_all(idle_only=False)
            except ContextError as error:
                failure = error
        for store in storage.stores:
            yield store.close
        if failure:
            raise failure


async def _run_off_loop(flow: Flow[T]) -> T:
    """Awaits a flow's calls on the loop and does the work between them on a thread: it may load a model."""
    import asyncio

    def step(reply: object) -> tuple[bool, Any]:
        try:
            return False, flow.send(reply)
        except StopIteration as done:
            return True, done.value

    is_done, value = await asyncio.to_thread(step, None)
    while not is_done:
        is_done, value = await asyncio.to_thread(step, await value())
    return cast(T, value)
