"""The entry point: a model, settings and a store, shared by any number of sessions."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ctxmode import _settings
from ctxmode._runtime.flow import Flow, run, run_async, run_off_loop
from ctxmode._session import fitting
from ctxmode._session.batch import Batch, run_batch
from ctxmode._session.prompt import Prompt
from ctxmode._session.service import Service
from ctxmode._session.session import AsyncSession, Session
from ctxmode._session.snapshot import Snapshot, rebuild
from ctxmode._settings import Mode, Rule, Settings, checks
from ctxmode._storage.storage import Storage
from ctxmode.errors import SettingsError


class ContextManager:
    """Makes the prompts of many conversations. Create one and share it: it is safe across threads and `fork`.

    `model` is a Hugging Face name, a model's folder, a file such as `model.gguf`, or a hosted model. Every field of
    `Settings` is a keyword argument.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._settings, self._given, self._model = _settings.resolved({"model": model, **settings})
        self._service = Service(self._settings, self._given, self._model)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "ContextManager":
        """Reads the settings from a YAML file. Keyword arguments override it."""
        from ctxmode._settings import file

        # Checked apart, so that the file is not blamed for them.
        overrides |= _settings.each_checked(overrides)
        settings = file.overridden(file.read(path), overrides)
        try:
            return cls(**settings)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def window(self) -> int | None:
        """The most tokens that the model takes for a prompt and its reply together, or None if that is not known."""
        return _settings.window_of(self._settings.model, self._model)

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
        return Session(
            self._service, user, id, mode or self._route(request_type), _settings.instructions(system, tools)
        )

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
        mode = mode or self._route(request_type)
        return AsyncSession(self._service, user, id, mode, _settings.instructions(system, tools))

    def fit(
        self,
        history: object,
        *,
        user: str = "",
        system: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        mode: Mode | None = None,
    ) -> Prompt:
        """The prompt for a whole history that comes with no session id. Its session is found among those of `user`.

        `history` is a list of chat messages, or the body of a Chat Completions request with its tools: as JSON bytes,
        which is quickest, or parsed. `system` and `tools` replace those of the settings. With `mode="stateless"` no
        store is used.
        """
        user, mode = checks.text("user", user), mode or self._settings.mode
        fitted = fitting.fit(self._service, Session, history, user, system, tools, mode)
        return fitted if isinstance(fitted, Prompt) else run(fitted)

    async def async_fit(
        self,
        history: object,
        *,
        user: str = "",
        system: str | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        mode: Mode | None = None,
    ) -> Prompt:
        """Like `fit`, for async code."""
        user, mode = checks.text("user", user), mode or self._settings.mode
        fitted = fitting.fit(self._service, AsyncSession, history, user, system, tools, mode)
        return fitted if isinstance(fitted, Prompt) else await run_async(fitted)

    def calibrate(self, prompt: Prompt, usage: object) -> None:
        """Like `Session.calibrate`, for the session that `fit` found for `prompt`."""
        run(self._calibrate(Session, prompt, usage))

    async def async_calibrate(self, prompt: Prompt, usage: object) -> None:
        """Like `calibrate`, for async code."""
        await run_async(self._calibrate(AsyncSession, prompt, usage))

    def batch(
        self,
        conversations: object,
        *,
        ids: bool = True,
        every_turn: bool = False,
        masks: bool = False,
        threads: int | None = None,
    ) -> Batch:
        """The prompts of many conversations, made on all cores and without the store or the hooks.

        A conversation is a list of messages, or a dict of `messages` and perhaps `system`, `tools` and, for
        `cache_ttl`, the `timestamps` of its messages in seconds. They come in a list, an array, a table or a dataset.
        Each gives one request, or with `every_turn` one wherever a model would be called. With `masks` the rows are for
        training: they have no generation prompt, and `loss_mask` covers each reply once. A hosted model needs
        `ids=False`. An error has the number of its conversation in `conversation`.
        """
        batch = run_batch(self._service.engine, conversations, ids, every_turn, masks, threads)
        if self._service.unset_budget.is_watched:
            self._service.unset_budget.see_batch(bool(batch.epoch.any()))
        return batch

    def snapshot(self, request_id: str) -> Snapshot:
        """Rebuilds a stored request byte for byte, whatever the settings are now. Raises `NotFoundError`."""
        return run(rebuild(lambda *where: run(self._service.storage.find(*where)), self._settings, request_id))

    async def async_snapshot(self, request_id: str) -> Snapshot:
        """Like `snapshot`, for async code."""
        find = self._service.async_storage.find
        # Off the loop, because it may have to load a model.
        return await run_off_loop(rebuild(lambda *where: run_async(find(*where)), self._settings, request_id))

    def delete_user(self, user: str) -> int:
        """Removes a user's sessions, lasting slots and request ids from every store. Returns the number of sessions."""
        return run(self._delete_user(self._service.storage, user))

    async def async_delete_user(self, user: str) -> int:
        """Like `delete_user`, for async code."""
        return await run_async(self._delete_user(self._service.async_storage, user))

    def archive_idle(self) -> int:
        """Moves the sessions that have gone unused for their TTL to the archive, and returns their number.

        A manager that serves sessions does this by itself. Call it from a job for the times when none is running.
        """
        return run(self._service.storage.archive_all(idle_only=True))

    async def async_archive_idle(self) -> int:
        """Like `archive_idle`, for async code."""
        return await run_async(self._service.async_storage.archive_all(idle_only=True))

    def rule_for(self, key: str) -> Rule:
        """The rule that decides a slot's key: one of the setting `rules`, or a built-in one."""
        return Rule(**self._service.engine.rule(checks.text("a slot's key", key)))

    def stats(self) -> dict[str, float]:
        """Counts of what this manager has done in this process."""
        return self._service.stats.read()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the hooks that are running to commit. Says whether they all ended in time.

        On an event loop use `await asyncio.to_thread(manager.wait)`: that loop's own sessions commit on it.
        """
        return self._service.hooks is None or self._service.hooks.wait(timeout)

    def close(self) -> None:
        """Finishes or cancels background work, and releases the stores' connections.

        The sessions of a memory store move to the archive, if there is one, since they would end with the process.
        """
        if self._service.hooks:
            self._service.hooks.close()
        if self._service.sweeper:
            self._service.sweeper.stop()
        run(self._service.release(self._service.storage))

    async def aclose(self) -> None:
        """Like `close`, for async code."""
        import asyncio

        if self._service.hooks:
            await self._service.hooks.aclose()
        if self._service.sweeper:
            await asyncio.to_thread(self._service.sweeper.stop)
        await run_async(self._service.release(self._service.async_storage))

    def __enter__(self) -> "ContextManager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "ContextManager":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **{name: getattr(self._settings, name) for name in self._given}), ()

    def __repr__(self) -> str:
        settings = self._settings
        return f"ContextManager(model={settings.model!r}, budget={settings.budget}, strategy={settings.strategy!r})"

    def _route(self, request_type: str | None) -> Mode:
        if request_type is None:
            return self._settings.mode
        return self._settings.routes.get(checks.text("request_type", request_type), self._settings.mode)

    def _calibrate(self, kind: type[Session | AsyncSession], prompt: Prompt, usage: object) -> Flow[None]:
        if not isinstance(prompt, Prompt) or prompt._key.namespace != self._settings.namespace:
            raise checks.refuse("the prompt to calibrate by", "one of this manager's", prompt)
        session = kind(self._service, prompt._key.user, prompt._key.session, prompt._mode, None)
        yield from session._calibrate(prompt, usage)

    def _delete_user(self, storage: Storage, user: str) -> Flow[int]:
        self._service.forget(checks.text("user", user), None)
        return storage.delete_user(user)
