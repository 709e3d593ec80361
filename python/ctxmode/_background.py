"""Runs the hooks off the request path."""

from ctxmode import _core
from ctxmode._flow import Flow
from ctxmode._log import Head, Log
from ctxmode._settings import Settings
from ctxmode._stats import Stats


class Background:
    def __init__(self, settings: Settings, stats: Stats) -> None:
        self._settings = settings
        self._stats = stats

    def added(self, log: Log, head: Head, start: int) -> None:
        """The messages of `head` from `start` on are new."""

    def serve(self, log: Log, request_id: str | None) -> Flow[tuple[_core.Prompt, Head]]:
        (served, _), head = yield from log.update(lambda draft: draft.serve(request_id))
        return served, head

    def wait(self, timeout: float | None) -> bool:
        """Waits for the work that has begun. Says whether all of it ended in time."""
        return True

    def close(self) -> None:
        """Finishes or cancels that work."""

    async def aclose(self) -> None:
        """The same, without blocking the loop."""
