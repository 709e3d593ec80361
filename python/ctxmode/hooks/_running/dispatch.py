"""Decides which hook has work after each `add` and `prompt`, and ends that work."""

import asyncio
from concurrent import futures
from functools import partial
from typing import TYPE_CHECKING

from ctxmode import _core
from ctxmode._observe.stats import Stats
from ctxmode._runtime.asked import Asked
from ctxmode._runtime.flow import Flow
from ctxmode._settings import Settings
from ctxmode._storage.cache import Head
from ctxmode._storage.log import Log
from ctxmode.hooks._running.jobs import JobSession, Plan, extract, summarize
from ctxmode.hooks._running.queues import Home, HookQueue, Job
from ctxmode.stores import Key

if TYPE_CHECKING:
    from ctxmode.hooks._running.vectors import Vectors

#: Of a history that is added at once, the extractor reads the user's among this many of the newest messages.
_MOST_EXTRACTED = 64
#: How long closing waits before it cancels.
_GRACE = 2.0


class _UnreadyError(Exception):
    """The prompt being drafted may recall something, and the embedder has not answered yet."""

    def __init__(self, head: Head) -> None:
        self.head = head


class Dispatcher:
    def __init__(self, settings: Settings, stats: Stats) -> None:
        self._settings = settings
        self._stats = stats
        queue = partial(HookQueue, timeout=settings.hook_timeout, concurrency=settings.hook_concurrency, stats=stats)
        self._queues = self._summaries, self._extractions, embeddings = (
            queue("summarizer"),
            queue("extractor"),
            queue("embedder"),
        )
        self.vectors: Vectors | None = None
        if settings.embedder is not None and settings.strategy == "layered" and settings.recall_tokens != 0:
            from ctxmode.hooks._running import vectors

            self.vectors = vectors.Vectors(settings.embedder, embeddings)

    def added(self, log: Log, head: Head, start: int) -> None:
        """Starts the work for the messages of `head` from `start` on, which are new."""
        extractor, length = self._settings.extractor, head.context.length
        if extractor is not None and (new := _users(head, max(start, length - _MOST_EXTRACTED))):
            source, queue = JobSession(log, head), self._extractions
            queue.start(partial(extract, source, queue, extractor, self._settings, new), source.home)
        if self.vectors and start < length and _users(head, length - 1):
            self.vectors.ask(JobSession(log, head))

    def serve(self, log: Log, asked: Asked) -> Flow[tuple[_core.Prompt, bool, Head]]:
        """Returns the next prompt, whether it is a new one, and the head that it led to."""
        summarizer, vectors, queue = self._settings.summarizer, self.vectors, self._summaries
        # With a full queue nothing is planned, and the next plan takes in these turns too.
        summarizes = summarizer is not None and not queue.is_full

        def change(may_wait: bool, draft: _core.Draft) -> tuple[_core.Prompt, bool, list[Plan], Head]:
            head = log.head
            similar = vectors.similar(log.key, head) if vectors else None
            served, is_new, plans = draft.serve(asked, summarizes, similar)
            # Nothing has left the prompt in the first epoch.
            if vectors and may_wait and similar is None and served.epoch and _users(head, head.context.length - 1):
                raise _UnreadyError(head)
            return served, is_new, plans, head

        try:
            (served, is_new, plans, before), head = yield from log.update(partial(change, True), serves=True)
        except _UnreadyError as unready:
            if vectors and not (yield from vectors.wait(JobSession(log, unready.head))):
                self._stats.count("embedder_late")
            (served, is_new, plans, before), head = yield from log.update(partial(change, False), serves=True)
        if summarizer is not None:
            for plan in plans:
                source = JobSession(log, head)
                queue.start(partial(summarize, source, queue, summarizer, plan, before.context), source.home)
        return served, is_new, head

    def forked(self, source: Key, target: Key) -> None:
        """Gives a fork the vectors of the session that it was made from."""
        if self.vectors:
            self.vectors.copy(source, target)

    def forget(self, user: str, session: str | None) -> None:
        """Drops the vectors of one session, or of all of a user's."""
        if self.vectors:
            self.vectors.forget(user, session)

    def wait(self, timeout: float | None) -> bool:
        """Waits for the work that has begun. Says whether all of it ended in time."""
        jobs = self._jobs()
        futures.wait([job for job, home in jobs.items() if _can_go_on(home)], timeout)
        return all(job.done() for job in jobs)

    def close(self) -> None:
        """Gives that work a moment to end, and cancels the rest."""
        self.wait(_GRACE)
        for job in self._jobs():
            job.cancel()

    async def aclose(self) -> None:
        if jobs := [asyncio.wrap_future(job) for job in self._jobs()]:
            await asyncio.wait(jobs, timeout=_GRACE)
        for job in self._jobs():
            job.cancel()

    def _jobs(self) -> dict[Job, Home]:
        return {job: home for queue in self._queues for job, home in queue.jobs().items()}


def _users(head: Head, start: int) -> list[int]:
    """The indexes of the user's own messages from `start` on."""
    return [index for index in range(start, head.context.length) if index >= 0 and head.context.is_request(index)]


def _can_go_on(home: Home) -> bool:
    """Whether a job can end while this thread blocks, which it cannot if it needs this thread's loop."""
    if home is None or home.is_closed():
        return True
    try:
        return home.is_running() and home is not asyncio.get_running_loop()
    except RuntimeError:
        return True
