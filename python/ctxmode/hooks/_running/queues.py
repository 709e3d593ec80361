"""Schedules background jobs: a few at a time for each hook, from a bounded queue, and every call with a timeout.

Jobs are coroutines on one private event loop, which only schedules. Whatever may block gets a daemon thread of its own
and not one from a pool, so a call that never returns holds up neither later calls nor the interpreter's exit. What an
async session awaits is run on that session's loop, its *home*, because its clients belong there.
"""

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ctxmode._observe.records import logger
from ctxmode._observe.stats import Stats
from ctxmode._runtime import fork

T = TypeVar("T")
Home: TypeAlias = asyncio.AbstractEventLoop | None
Job: TypeAlias = "futures.Future[None]"

_MOST_QUEUED = 1024
#: With this many calls that never returned, a hook is only tried now and then, so that threads do not pile up.
_MOST_HUNG = 32

#: By process id. A child keeps its parent's loop, unused: closing it would also unregister the parent's sockets.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class HookError(Exception):
    """A hook raised, returned the wrong thing or ran out of time. Its own message may quote a user, and is left out."""


class HookQueue:
    """The jobs of one hook. Each hook has its own, so that a slow one does not starve the others."""

    def __init__(self, kind: str, timeout: float, concurrency: int, stats: Stats) -> None:
        self._kind = kind
        self._timeout = timeout
        self._concurrency = concurrency
        self._stats = stats
        self._lock = threading.Lock()
        self._in_child()
        fork.watch(self)

    def _before_fork(self) -> None:
        pass

    def _in_child(self) -> None:
        self._jobs: dict[Job, Home] = {}
        self._turns = asyncio.Semaphore(self._concurrency)
        self._hung: set[futures.Future[Any]] = set()
        self._last_call = 0.0

    @property
    def is_full(self) -> bool:
        return len(self._jobs) >= _MOST_QUEUED

    def start(self, work: Callable[[], Awaitable[None]], home: Home) -> "Job | None":
        """Queues a job, or drops it if the queue is full."""
        if self.is_full:
            self._stats.count("hook_jobs_dropped")
            return None
        job = asyncio.run_coroutine_threadsafe(self._in_turn(work), _private_loop())
        with self._lock:
            self._jobs[job] = home
        job.add_done_callback(self._ended)
        return job

    def jobs(self) -> dict[Job, Home]:
        with self._lock:
            return dict(self._jobs)

    async def call(self, hook: Callable[[], Any], read: Callable[[Any], T], home: Home) -> T:
        """Calls a plain or an async hook, and has `read` check its result. Raises only `HookError`."""
        outcome, start = "error", time.monotonic()
        try:
            excess = len(self._hung) - _MOST_HUNG
            if excess >= 0 and start - self._last_call < self._timeout * (excess + 2):
                raise HookError("too many of its calls have not returned")
            self._last_call = start
            attempt = asyncio.ensure_future(self._attempt(hook, read, home))
            try:
                # Unlike `wait_for`, this does not wait for a hook that ignores its cancellation.
                await asyncio.wait([attempt], timeout=self._timeout)
            finally:
                is_late = attempt.cancel()
            if is_late:
                outcome = "timeout"
                raise HookError("it took longer than hook_timeout")
            if attempt.cancelled():
                raise HookError("it was cancelled")
            result = attempt.result()
        except HookError as error:
            logger.warning("the %s failed, and the conversation goes on without it: %s", self._kind, error)
            self._stats.hook(self._kind, outcome, time.monotonic() - start)
            raise
        self._stats.hook(self._kind, "ok", time.monotonic() - start)
        return result

    async def _attempt(self, hook: Callable[[], Any], read: Callable[[Any], T], home: Home) -> T:
        def begin() -> Any:
            result = hook()
            return result if inspect.isawaitable(result) else read(result)

        async def finish(pending: Awaitable[Any]) -> T:
            try:
                return read(await pending)
            except (Exception, SystemExit) as error:
                raise _failure(error) from None

        thread = in_thread(partial(_guarded, begin))
        try:
            result = await asyncio.wrap_future(thread)
        except asyncio.CancelledError:
            self._hung.add(thread)
            thread.add_done_callback(self._hung.discard)
            raise
        return await at_home(finish(result), home) if inspect.isawaitable(result) else result

    async def _in_turn(self, work: Callable[[], Awaitable[None]]) -> None:
        async with self._turns:
            try:
                await work()
            except Exception as error:
                logger.warning("the work of the %s was lost: %s", self._kind, type(error).__name__)
                self._stats.count("hook_results_lost")

    def _ended(self, job: Job) -> None:
        if job.cancelled():
            self._stats.count("hook_jobs_dropped")
        with self._lock:
            self._jobs.pop(job, None)


def in_thread(call: Callable[[], T]) -> "futures.Future[T]":
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="ctxmode-hook", daemon=True).start()
    return future


async def at_home(work: Coroutine[Any, Any, T], home: Home) -> T:
    """Awaits `work` on a session's loop, or here if it has none or `asyncio.run` has closed it."""
    if home is None or home.is_closed():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, home))


def _guarded(call: Callable[[], T]) -> T:
    try:
        return call()
    except BaseException as error:
        raise _failure(error) from None


def _failure(error: BaseException) -> HookError:
    return error if isinstance(error, HookError) else HookError(f"it raised {type(error).__name__}")


def _private_loop() -> asyncio.AbstractEventLoop:
    """One for the process and never closed, since an async client works only on the loop where it was first used."""
    if (loop := _loops.get(os.getpid())) is None:
        made = asyncio.new_event_loop()
        if (loop := _loops.setdefault(os.getpid(), made)) is made:
            threading.Thread(target=loop.run_forever, name="ctxmode-background", daemon=True).start()
        else:
            made.close()
    return loop
