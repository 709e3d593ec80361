"""One conversation. Each thing that it can do is one flow, which `Session` runs and `AsyncSession` awaits."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ctxmode import _checks, _core, _ids, _results, _usage
from ctxmode._flow import Flow, run, run_async
from ctxmode._log import Log
from ctxmode._prompt import Prompt
from ctxmode._settings import Mode
from ctxmode._slots import AsyncSlots, Slots
from ctxmode.errors import SettingsError, StoreError

if TYPE_CHECKING:
    from ctxmode._manager import ContextManager

S = TypeVar("S", bound="_Flows")


class _Flows:
    __slots__ = ("__weakref__", "_log", "_manager", "_mode")

    def __init__(self, manager: "ContextManager", log: Log, mode: Mode) -> None:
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
        start, head = yield from self._log.update(lambda draft: draft.add(messages))
        self._manager._background.added(self._log, head, start)

    def _sync(self, messages: Iterable[object]) -> Flow[None]:
        listed = messages if isinstance(messages, str | dict) or not isinstance(messages, Iterable) else list(messages)
        start, head = yield from self._log.update(lambda draft: draft.sync(listed))
        self._manager._background.added(self._log, head, start)

    def _prompt(self, request_id: str | None) -> Flow[Prompt]:
        log = self._log
        if request_id is not None and not (isinstance(request_id, str) and request_id and request_id.isprintable()):
            raise SettingsError("request_id must be printable text, and not empty")
        served, head = yield from self._manager._background.serve(log, request_id)
        prompt = Prompt(served, log.key, head.log_id)
        if request_id is not None:
            alias = _ids.alias(log.key.namespace, request_id)
            yield partial(log.store.delete, alias)
            yield partial(log.store.append, alias, head.log_id, 0, [_ids.encode(prompt._place()).encode()], log.ttl)
        return prompt

    def _calibrate(self, prompt: Prompt, usage: object) -> Flow[object]:
        if not isinstance(prompt, Prompt) or prompt._key != self._log.key:
            raise _checks.refuse("the prompt to calibrate by", "one of this session's", prompt)
        reported = _usage.input_tokens(usage)
        return self._log.update(lambda draft: draft.calibrate(prompt._core, reported))

    def _messages(self) -> Flow[list[Any]]:
        return self._log.look(lambda context: context.messages(0, context.length))

    def _fork(self: S, id: str | None, mode: Mode | None) -> Flow[S]:
        copy = self._manager._open(type(self), self.user, id, mode or self._mode, self._log.layer)
        if not (yield from self._log.copy_to(copy._log)):
            raise StoreError(f"this user already has a session with the id {copy.id!r}")
        return copy


class Session(_Flows):
    """One conversation, from `ContextManager.session`. Safe to share between threads; a call that fails changes nothing."""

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
        """An independent copy, under a new id."""
        return run(self._fork(id, mode))

    def reset(self) -> None:
        """Starts again with no messages, slots or summary. Snapshots of earlier requests still work."""
        run(self._log.update(_core.Draft.reset))

    def delete(self) -> None:
        """Removes everything that is stored of this session."""
        run(self._log.delete())


class AsyncSession(_Flows):
    """A `Session` whose methods are coroutines, from `ContextManager.async_session`."""

    __slots__ = ()

    @property
    def slots(self) -> AsyncSlots:
        return AsyncSlots(self._log)

    async def add(self, *messages: object) -> None:
        await run_async(self._add(messages))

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
        await run_async(self._log.update(_core.Draft.reset))

    async def delete(self) -> None:
        await run_async(self._log.delete())
