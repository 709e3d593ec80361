"""Runs the hooks off the request path. Without hooks nothing else of this package is loaded, nor is asyncio."""

from typing import TYPE_CHECKING

from ctxmode import _core
from ctxmode._flow import Flow
from ctxmode._log import Head, Log
from ctxmode._settings import Settings
from ctxmode._stats import Stats
from ctxmode.stores import Key

if TYPE_CHECKING:
    from ctxmode._background.dispatch import Dispatcher


class Background:
    def __init__(self, settings: Settings, stats: Stats) -> None:
        self._hooks: Dispatcher | None = None
        if any(hook is not None for hook in (settings.summarizer, settings.extractor, settings.embedder)):
            from ctxmode._background import dispatch

            self._hooks = dispatch.Dispatcher(settings, stats)

    def added(self, log: Log, head: Head, start: int) -> None:
        """The messages of `head` from `start` on are new."""
        if self._hooks:
            self._hooks.added(log, head, start)

    def serve(self, log: Log, request_id: str | None) -> Flow[tuple[_core.Prompt, Head]]:
        if self._hooks:
            return self._hooks.serve(log, request_id)
        return log.update(lambda draft: draft.serve(request_id)[0])

    def forked(self, source: Key, target: Key) -> None:
        """A fork starts with its source's vectors."""
        if self._hooks and self._hooks.vectors:
            self._hooks.vectors.copy(source, target)

    def forget(self, user: str, session: str | None) -> None:
        """Drops the vectors of one session, or of all of a user's."""
        if self._hooks and self._hooks.vectors:
            self._hooks.vectors.forget(user, session)

    def wait(self, timeout: float | None) -> bool:
        """Waits for the work that has begun. Says whether all of it ended in time."""
        return self._hooks is None or self._hooks.wait(timeout)

    def close(self) -> None:
        """Finishes or cancels that work."""
        if self._hooks:
            self._hooks.close()

    async def aclose(self) -> None:
        """The same, without blocking the loop."""
        if self._hooks:
            await self._hooks.aclose()
