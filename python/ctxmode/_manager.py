"""The entry point: a model, settings and a store, shared by any number of sessions."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from ctxmode import _checks, _core, _models, _settings, _snapshot
from ctxmode._background import Background
from ctxmode._batch import Batch, run_batch
from ctxmode._flow import run
from ctxmode._log import Log
from ctxmode._session import AsyncSession, Session, _Flows
from ctxmode._settings import Mode, Settings
from ctxmode._stats import Stats
from ctxmode.errors import SettingsError
from ctxmode.stores import AsyncStore, Key, Store, open_async, open_store

S = TypeVar("S", bound=_Flows)

_DEFAULT_TTL = {"stateless": None, "session": 30 * 60.0, "persistent": 7 * 24 * 3600.0}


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
        self._store = open_store(given.store)
        self._stats = Stats(self._engine, given.namespace)
        self._background = Background(given, self._stats)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "ContextManager":
        """Reads the settings from a YAML file. Keyword arguments override it."""
        from ctxmode import _config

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
        return self._open(Session, user, id, mode or self._route(request_type), _layer(system, tools))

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
        return self._open(AsyncSession, user, id, mode or self._route(request_type), _layer(system, tools))

    def batch(
        self, conversations: Iterable[object], *, ids: bool = True, every_turn: bool = False, threads: int | None = None
    ) -> Batch:
        """The prompts of many conversations, made on all cores and without the store or the hooks.

        A conversation is a list of messages, or `{"messages": ..., "tools": ...}`. Each gives one request, or with
        `every_turn` one wherever a model would be called. A hosted model needs `ids=False`. An error has the number of
        its conversation in `conversation`.
        """
        return run_batch(self._engine, conversations, ids, every_turn, threads)

    def snapshot(self, request_id: str) -> _snapshot.Snapshot:
        """Rebuilds a stored request byte for byte, whatever the settings are now. Raises `NotFoundError`."""
        return run(_snapshot.rebuild(self._store, self._settings.namespace, request_id))

    def rule_for(self, key: str) -> _settings.Rule:
        """The rule that decides a slot's key: one of the setting `rules`, or a built-in one."""
        return _settings.Rule(**self._engine.rule(_checks.text("a slot's key", key)))

    def stats(self) -> dict[str, float]:
        """Counts of what this manager has done in this process."""
        return self._stats.read()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the hooks that are running to commit. Says whether they all ended in time."""
        return self._background.wait(timeout)

    def close(self) -> None:
        """Finishes or cancels background work, and releases the store's connections."""
        self._background.close()
        self._store.close()

    def __enter__(self) -> "ContextManager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **vars(self._settings)), ()

    def __repr__(self) -> str:
        settings = self._settings
        return f"ContextManager(model={settings.model!r}, budget={settings.budget}, strategy={settings.strategy!r})"

    @cached_property
    def _async_store(self) -> AsyncStore:
        return open_async(self._store)

    def _route(self, request_type: str | None) -> Mode:
        return self._settings.routes.get(request_type or "", self._settings.mode)

    def _open(self, kind: type[S], user: str, id: str | None, mode: Mode, layer: _core.Layer | None) -> S:
        id = os.urandom(16).hex() if id is None else _checks.text("a session's id", id)
        key = Key(self._settings.namespace, _checks.text("user", user), id)
        ttl = _DEFAULT_TTL[_checks.one_of("mode", mode, _settings.MODES)]
        store: Store | AsyncStore
        if mode == "stateless":
            # The log lives and dies with the session object.
            store = open_async() if kind is AsyncSession else open_store()
        else:
            store, ttl = self._async_store if kind is AsyncSession else self._store, self._settings.ttl or ttl
        return kind(self, Log(self._engine, store, key, ttl, layer, self._stats), mode)


def _layer(system: str | None, tools: object) -> _core.Layer | None:
    if system is None and tools is None:
        return None
    return _core.Layer(system, None if tools is None else _checks.tools(tools))
