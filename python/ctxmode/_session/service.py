"""What all the sessions of one manager share: the core's engine, the stores, the cache, the hooks and the counts."""

import os
from collections.abc import Collection
from functools import cached_property
from logging import INFO
from typing import TYPE_CHECKING

from ctxmode import _core
from ctxmode._observe.records import level_for, log_prompt, logger
from ctxmode._observe.stats import Stats
from ctxmode._observe.unset_budget import UnsetBudget
from ctxmode._runtime.flow import Flow, run, run_async
from ctxmode._runtime.periodic import Periodic
from ctxmode._session.prompt import Prompt
from ctxmode._settings import MODES, Mode, Settings, checks, for_core
from ctxmode._storage.cache import LogCache
from ctxmode._storage.log import Log
from ctxmode._storage.storage import SESSION_TTL, Storage
from ctxmode.errors import ContextError
from ctxmode.stores import Key, open_store
from ctxmode.stores._async import AsyncOnly, async_form
from ctxmode.stores._memory import MemoryStore

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from ctxmode.hooks._running.dispatch import Dispatcher

_SWEEP_SECONDS = 60.0


class Service:
    def __init__(self, settings: Settings, given: Collection[str], model: _core.Model) -> None:
        """`given` names the settings that the application set."""
        self.settings = settings
        self.engine = _core.Engine(model, for_core(settings, given))
        self.stats = Stats(settings.namespace, self.engine.totals)
        self.unset_budget = UnsetBudget(settings, given)
        if settings.metrics:
            from ctxmode._observe import metrics

            metrics.export(self.stats, settings.metrics)
        self.hooks: Dispatcher | None = None
        if any(hook is not None for hook in (settings.summarizer, settings.extractor, settings.embedder)):
            from ctxmode.hooks._running import dispatch

            self.hooks = dispatch.Dispatcher(settings, self.stats)

        ttl = settings.ttl or SESSION_TTL
        self.cache = LogCache(self.engine, settings.cache_sessions, min(ttl, SESSION_TTL))
        self._stores = [open_store(settings.store)]
        self.sweeper = None
        if settings.archive is not None:
            self._stores.append(open_store(settings.archive))
            self.sweeper = Periodic("ctxmode-archive", self._sweep, min(ttl / 4, _SWEEP_SECONDS))
        self._is_async_only = any(isinstance(store, AsyncOnly) for store in self._stores)
        self.storage = Storage(settings, self.engine, self.stats, self.cache, self._stores, is_async=False)
        #: Fits most histories in one call into the core, if nothing in a turn waits.
        self.fitter: _core.Fitter | None = None
        if type(hot := self._stores[0]) is MemoryStore and not (self.hooks or self.sweeper):
            self.fitter = _core.Fitter(self.engine, hot.logs, settings.namespace, ttl)

    @cached_property
    def async_storage(self) -> Storage:
        stores = [async_form(store) for store in self._stores]
        return Storage(self.settings, self.engine, self.stats, self.cache, stores, is_async=True)

    def open(
        self, user: str, id: str | None, mode: Mode, instructions: _core.Instructions | None, is_async: bool
    ) -> tuple[Log, Storage | None, _core.Session | None]:
        """Returns a session's log, the storage that keeps it, and the core's own session if that can do its turns.

        The core can do a turn alone when nothing in it waits: no remote store, archive, lasting slots or hook.
        """
        id = os.urandom(16).hex() if id is None else checks.text("a session's id", id)
        key = Key(self.settings.namespace, checks.text("user", user), id)
        store, storage = self._stores[0], None
        if mode != "session" and checks.one_of("mode", mode, MODES) == "stateless":
            # The log lives and dies with the session object.
            store = MemoryStore()
            log = Log(self.engine, store.as_async() if is_async else store, key, None, instructions, self.stats)
        else:
            if self.sweeper:
                self.sweeper.start(on_loop=is_async and self._is_async_only)
            storage = self.async_storage if is_async else self.storage
            log = storage.log(key, mode == "persistent", instructions)
        if type(store) is not MemoryStore or self.hooks or log.lasting or (storage and self.sweeper):
            return log, storage, None
        return log, storage, _core.Session(log.cached.state, store.logs, key, log.ttl, instructions)

    def prompt(self, key: Key, mode: Mode, served: _core.Prompt, is_new: bool, log_id: bytes) -> Prompt:
        """Wraps a prompt that a session has just been served, and tells those who watch."""
        prompt = Prompt(served, key, log_id, self.settings.cache_salt_key, mode)
        if is_new and logger.isEnabledFor(INFO) and logger.isEnabledFor(level_for(served)):
            log_prompt(served, key, prompt.request_id, self.settings.log_text)
        if self.unset_budget.is_watched:
            self.unset_budget.see(served)
        return prompt

    def forget(self, user: str, session: str | None) -> None:
        """Drops what the hooks hold of one session, or of all of a user's."""
        if self.hooks:
            self.hooks.forget(user, session)

    def release(self, storage: Storage) -> Flow[None]:
        """Closes the stores. The sessions of a memory store first move to the archive, if there is one."""
        failure = None
        if self.sweeper and isinstance(self._stores[0], MemoryStore):
            try:
                yield from storage.archive_all(idle_only=False)
            except ContextError as error:
                failure = error
        for store in storage.stores:
            yield store.close
        if failure:
            raise failure

    def _sweep(self, loop: "AbstractEventLoop | None") -> None:
        """Moves idle sessions to the archive. A store that is only async is used on the application's `loop`."""
        try:
            if loop is not None:
                import asyncio

                sweep = run_async(self.async_storage.archive_all(idle_only=True))
                asyncio.run_coroutine_threadsafe(sweep, loop).result(_SWEEP_SECONDS)
            elif not self._is_async_only:
                run(self.storage.archive_all(idle_only=True))
        except Exception:
            # Nobody waits for this, and the next sweep finds the same sessions.
            self.stats.count("sweeps_failed")
