"""One conversation. Each thing that it can do is one flow, which `Session` runs and `AsyncSession` awaits."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ctxmode import _aliases, _checks, _core, _ids, _results, _usage
from ctxmode._flow import Flow, run, run_async
from ctxmode._log import Log
from ctxmode._prompt import Prompt
from ctxmode._settings import Mode
from ctxmode._slots import AsyncSlots, Slots
from ctxmode._storage import Storage
from ctxmode.errors import StoreError

if TYPE_CHECKING:
    from ctxmode._manager import ContextManager

S = TypeVar("S", bound="_Flows")


class _Flows:
    __slots__ = ("__weakref__", "_log", "_manager", "_mode", "_storage")

    def __init__(self, manager: "ContextManager", log: Log, mode: Mode, storage: Storage | None) -> None:
        """A stateless session has no `storage`."""
        self._storage = storage
        self._manager = manager
        self._log = log
        self._mode = mode

    @property
    def id(self) -> str:
        return self._log.key.session

    @property
    def user(self) -> str:
        return self._log.key.user

    @property
    def mode(self) -> Mode:
        return self._mode

    def __repr__(self) -> str:
        return f"{type(self).__name__}(user={self.user!r}, id={self.id!r}, mode={self.mode!r})"

    def _add(self, messages: tuple[object, ...]) -> Flow[None]:
        log = self._log

        def add(draft: _core.Draft) -> int:
            return draft.add(messages)

        start, head = (log.live.doubt and (yield from log.completes(add))) or (yield from log.update(add))
        self._manager._background.added(log, head, start)

    def _sync(self, messages: Iterable[object]) -> Flow[None]:
        listed = messages if isinstance(messages, str | dict) or not isinstance(messages, Iterable) else list(messages)
        start, head = yield from self._log.update(lambda draft: draft.sync(listed))
        self._log.live.doubt = None
        self._manager._background.added(self._log, head, start)

    def _prompt(self, request_id: str | None) -> Flow[Prompt]:
        if request_id is None:
            return self._serve(None)
        _aliases.check(request_id)
        log = self._log
        if self._storage is None or log.ttl is None:
            return self._serve(request_id)
        log_id, context = log.head
        guess = _ids.Place(log.key, log_id[: _ids.ID_BYTES] or _ids.NO_ID, context.position + 1)
        return self._storage.aliases.name(request_id, guess, log.live, log.ttl, self._serve(request_id))

    def _serve(self, request_id: str | None) -> Flow[Prompt]:
        served, head = yield from self._manager._background.serve(self._log, request_id)
        return Prompt(served, self._log.key, head.log_id[: _ids.ID_BYTES])

    def _calibrate(self, prompt: Prompt, usage: object) -> Flow[object]:
        if not isinstance(prompt, Prompt) or prompt._key != self._log.key:
            raise _checks.refuse("the prompt to calibrate by", "one of this session's", prompt)
        reported = _usage.input_tokens(usage)
        return self._log.update(lambda draft: draft.calibrate(prompt._core, reported))

    def _messages(self) -> Flow[list[Any]]:
        return self._log.look(lambda context: context.messages(0, context.length))

    def _fork(self: S, id: str | None, mode: Mode | None) -> Flow[S]:
        # What is tried on a copy must not reach the user's later sessions unasked.
        mode = mode or ("session" if self._mode == "persistent" else self._mode)
        copy = self._manager._open(type(self), self.user, id, mode, self._log.layer)
        if not (yield from self._log.copy_to(copy._log)):
            raise StoreError(f"this user already has a session with the id {copy.id!r}")
        self._manager._background.forked(self._log.key, copy._log.key)
        return copy

    def _reset(self) -> Flow[object]:
        self._log.live.doubt = None
        return self._log.update(_core.Draft.reset, anew=True)

    def _archive(self) -> Flow[bool]:
        return self._storage is not None and (yield from self._storage.archive(self._log.key))

    def _end(self) -> Flow[None]:
        log = self._log
        if self._storage is None:
            yield from self._delete()
            return
        if self._manager.settings.archive is not None:
            yield from self._archive()
        self._manager._cache.forget(log.key)
        self._manager._background.forget(self.user, self.id)

    def _delete(self) -> Flow[None]:
        log = self._log
        if self._storage is None:
            yield partial(log.store.delete, log.key)
        else:
            yield from self._storage.delete(log.key)
            self._manager._background.forget(self.user, self.id)
        log.live.clear(log.engine)


class Session(_Flows):
    """One conversation, from `ContextManager.session`. Threads may share it, and a refused call changes nothing."""

    __slots__ = ()

    @property
    def slots(self) -> Slots:
        """A mutable mapping of the active values. A key without a dot lives under "entity."."""
        return Slots(self._log)

    def add(self, *messages: object) -> None:
        """Adds OpenAI chat messages, as dicts or SDK objects: all of them or none."""
        run(self._add(messages))

    def sync(self, messages: Iterable[object]) -> None:
        """Makes the history equal `messages`: adds what is new, and rewinds what was edited or removed."""
        run(self._sync(messages))

    def prompt(self, request_id: str | None = None) -> Prompt:
        """The request for the model's next reply. `request_id` is the caller's own name for it, for a snapshot."""
        return run(self._prompt(request_id))

    def calibrate(self, prompt: Prompt, usage: object) -> None:
        """Corrects later estimates by what the provider counted for `prompt`: a reply's `usage`, or a number."""
        run(self._calibrate(prompt, usage))

    def messages(self) -> list[Any]:
        """The whole history, as it was added."""
        return run(self._messages())

    def tool_result(self, handle: str) -> str:
        """The whole text of a tool result that prompts show shortened or masked, by its handle, such as "result-12"."""
        return run(_results.read(self._log, handle))

    def answer_result_call(self, call: object) -> dict[str, Any]:
        """The tool message that answers the model's call of `RESULT_TOOL`, ready for `add`."""
        return run(_results.answer(self._log, call))

    def fork(self, id: str | None = None, *, mode: Mode | None = None) -> "Session":
        """An independent copy, under a new id. It is persistent only if `mode` says so."""
        return run(self._fork(id, mode))

    def reset(self) -> None:
        """Starts again as a new session of this user would. Snapshots of earlier requests still work."""
        run(self._reset())

    def archive(self) -> bool:
        """Moves the session to the archive, from where its next use brings it back.

        False means that it was not in the hot store, or that others kept writing to it.
        """
        return run(self._archive())

    def end(self) -> None:
        """Ends the conversation. It leaves this worker's cache, and moves to the archive if there is one."""
        run(self._end())

    def delete(self) -> None:
        """Removes the session and its request ids from every store. Slots that it passed on to its user stay."""
        run(self._delete())


class AsyncSession(_Flows):
    """A `Session` whose methods are coroutines, from `ContextManager.async_session`."""

    __slots__ = ()

    @property
    def slots(self) -> AsyncSlots:
        return AsyncSlots(self._log)

    async def add(self, *messages: object) -> None:
        # Closed at once if cancelled, so that a repeat of this call finds it in doubt.
        with closing(self._add(messages)) as flow:
            await run_async(flow)

    async def sync(self, messages: Iterable[object]) -> None:
        await run_async(self._sync(messages))

    async def prompt(self, request_id: str | None = None) -> Prompt:
        return await run_async(self._prompt(request_id))

    async def calibrate(self, prompt: Prompt, usage: object) -> None:
        await run_async(self._calibrate(prompt, usage))

    async def messages(self) -> list[Any]:
        return await run_async(self._messages())

    async def tool_result(self, handle: str) -> str:
        return await run_async(_results.read(self._log, handle))

    async def answer_result_call(self, call: object) -> dict[str, Any]:
        return await run_async(_results.answer(self._log, call))

    async def fork(self, id: str | None = None, *, mode: Mode | None = None) -> "AsyncSession":
        return await run_async(self._fork(id, mode))

    async def reset(self) -> None:
        await run_async(self._reset())

    async def archive(self) -> bool:
        return await run_async(self._archive())

    async def end(self) -> None:
        await run_async(self._end())

    async def delete(self) -> None:
        await run_async(self._delete())
