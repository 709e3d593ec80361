"""One conversation.

Each thing that a session can do is written once, as a flow, which `Session` runs and `AsyncSession` awaits. A turn that
waits for nothing skips the flows: `add`, `add_sampled`, `sync` and `prompt` are then one call each into the core's own
session.
"""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any, TypeVar

from ctxmode import _core
from ctxmode._runtime.asked import Asked
from ctxmode._runtime.flow import Flow, run, run_async, run_off_loop
from ctxmode._session import results, sampled
from ctxmode._session.prompt import Prompt
from ctxmode._session.sampled import Reply, Sample
from ctxmode._session.service import Service
from ctxmode._session.slots import AsyncSlots, Slots
from ctxmode._session.usage import input_tokens
from ctxmode._settings import Mode, checks
from ctxmode._storage import aliases, ids
from ctxmode.errors import NotFoundError, StoreError

S = TypeVar("S", bound="_Flows")

#: One turn seldom has more messages than this.
_TURN_MESSAGES = 6


class _Flows:
    __slots__ = ("__weakref__", "_cached", "_core", "_log", "_mode", "_service", "_storage")
    _is_async = False

    def __init__(
        self, service: Service, user: str, id: str | None, mode: Mode, instructions: _core.Instructions | None
    ) -> None:
        self._service = service
        self._mode = mode
        # A stateless session has no storage, and one that has to wait for something has no session in the core.
        self._log, self._storage, self._core = service.open(user, id, mode, instructions, self._is_async)
        self._cached = self._log.cached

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

    def _add(self, messages: tuple[object, ...], pin: bool, key: str | None) -> Flow[None]:
        log = self._log
        if key is not None:
            # The key says whether this is a repeat, so the last failed call need not be compared with it.
            key, log.cached.unconfirmed = checks.text("idempotency_key", key), None

        def add(draft: _core.Draft) -> int:
            if key is None:
                return draft.add(messages, pin)
            return draft.add_once(key.encode(errors="surrogatepass"), messages, pin)

        start, head = (log.cached.unconfirmed and (yield from log.completes(add))) or (yield from log.update(add))
        if hooks := self._service.hooks:
            hooks.added(log, head, start)

    def _sync(self, messages: object) -> Flow[None]:
        start, head = yield from self._log.update(lambda draft: draft.sync(messages, self._mode == "stateless"))
        self._cached.unconfirmed = None
        if hooks := self._service.hooks:
            hooks.added(self._log, head, start)

    def _follow(self, history: _core.History, may_rewind: bool) -> Flow[None]:
        start, head = yield from self._log.update(lambda draft: draft.follow(history, may_rewind))
        if hooks := self._service.hooks:
            hooks.added(self._log, head, start)

    def _fit(self, history: _core.History) -> Flow[Prompt]:
        """The prompt for a history that begins with this session's messages. Another raises `DivergedError`."""
        if self._core is not None:
            return self._service.prompt(self._log.key, self._mode, *self._core.fit(history))
        # Another worker has probably served the turns between, and reading them costs far less than making them again.
        if history.length > self._log.head.context.length + _TURN_MESSAGES:
            yield from self._log.look(attrgetter("position"))
        if self._service.hooks:
            yield from self._follow(history, False)
        return (yield from self._serve(Asked(history=history)))[0]

    def _prompt(self, asked: Asked) -> Flow[Prompt]:
        log, request_id, serve = self._log, asked.request_id, self._serve(asked)
        if request_id is not None:
            aliases.check(request_id)
        if request_id is None or self._storage is None or log.ttl is None:
            return (yield from serve)[0]
        log_id, head = log.head
        guess = ids.Place(log.key, log_id[: ids.ID_BYTES] or ids.NO_ID, head.position + 1)
        return (yield from self._storage.aliases.name(request_id, guess, log.cached, log.ttl, serve))

    def _serve(self, asked: Asked) -> Flow[tuple[Prompt, ids.Place]]:
        if hooks := self._service.hooks:
            served, is_new, head = yield from hooks.serve(self._log, asked)
        else:
            (served, is_new, _), head = yield from self._log.update(lambda draft: draft.serve(asked), serves=True)
        prompt = self._service.prompt(self._log.key, self._mode, served, is_new, head.log_id[: ids.ID_BYTES])
        return prompt, prompt._place()

    def _renew(self, is_new: bool) -> Flow[None]:
        """Does the upkeep that a flow does by itself, after a call into the core's session."""
        return self._log.renew_beside(monotonic(), is_new)

    def _calibrate(self, prompt: Prompt, usage: object) -> Flow[object]:
        if not isinstance(prompt, Prompt) or prompt._key != self._log.key:
            raise checks.refuse("the prompt to calibrate by", "one of this session's", prompt)
        if not isinstance(prompt._core, _core.Prompt):
            raise checks.refuse("the prompt to calibrate by", "the original, not one from a pickle", prompt)
        reported = input_tokens(usage)
        return self._log.update(lambda draft: draft.calibrate(prompt._core, reported))

    def _unpin(self, index: int) -> Flow[None]:
        place = checks.whole("the index to unpin", index)
        was_pinned, _ = yield from self._log.update(lambda draft: draft.unpin(place))
        if not was_pinned:
            raise NotFoundError(f"message {place} of this session is not pinned")

    def _messages(self) -> Flow[list[Any]]:
        return self._log.look(lambda context: context.messages(0, context.length))

    def _fork(self: S, id: str | None, mode: Mode | None) -> Flow[S]:
        # What is tried on a copy must not reach the user's later sessions unasked.
        mode = mode or ("session" if self._mode == "persistent" else self._mode)
        copy = type(self)(self._service, self.user, id, mode, self._log.instructions)
        if not (yield from self._log.copy_to(copy._log)):
            raise StoreError(f"this user already has a session with the id {copy.id!r}")
        if hooks := self._service.hooks:
            hooks.forked(self._log.key, copy._log.key)
        return copy

    def _reset(self) -> Flow[object]:
        self._log.cached.unconfirmed = None
        return self._log.update(_core.Draft.reset, anew=True)

    def _archive(self) -> Flow[bool]:
        return self._storage is not None and (yield from self._storage.archive(self._log.key))

    def _end(self) -> Flow[None]:
        log = self._log
        if self._storage is None:
            yield from self._delete()
            return
        if self._service.settings.archive is not None:
            yield from self._archive()
        self._service.cache.forget(log.key)
        self._service.forget(self.user, self.id)

    def _delete(self) -> Flow[None]:
        log = self._log
        if self._storage is None:
            yield partial(log.store.delete, log.key)
        else:
            yield from self._storage.delete(log.key)
            self._service.forget(self.user, self.id)
        log.cached.clear()


def _documents(context: Iterable[str]) -> list[str]:
    """A lone text is one document, and not a list of its characters."""
    return [context] if isinstance(context, str) else list(checks.texts("context", context))


def listed(messages: object) -> object:
    """Reads an iterator once, since a change may be drafted again. The core refuses what is no list of messages."""
    if isinstance(messages, list | str | dict) or not isinstance(messages, Iterable):
        return messages
    return list(messages)


class Session(_Flows):
    """One conversation, from `ContextManager.session`. Threads may share it, and a refused call changes nothing."""

    __slots__ = ()

    @property
    def slots(self) -> Slots:
        """A mutable mapping of the active values. A key without a dot lives under "entity."."""
        return Slots(self._log)

    def add(self, *messages: object, pin: bool = False, idempotency_key: str | None = None) -> None:
        """Adds OpenAI chat messages, as dicts or SDK objects: all of them or none.

        With `pin`, every prompt has them word for word until `unpin`. Pins that cannot fit raise `BudgetError`.
        A call that repeats an `idempotency_key`, such as the id of the client's message, adds nothing on any worker.
        """
        if self._core is None or idempotency_key is not None:
            run(self._add(messages, pin, idempotency_key))
            return
        is_new = self._core.add(messages, pin)
        if monotonic() >= self._cached.due:
            run(self._renew(is_new))

    def add_sampled(self, ids: object, logprobs: object = None, *, message: object = None) -> Reply:
        """Adds the ids that an engine sampled for the last prompt, and returns the message that they spell.

        Until the next compaction, later prompts begin with that prompt's ids and then exactly these. `ids` and
        `logprobs` are lists or arrays. A `message` that you have parsed yourself is taken as it is.
        """
        completion = _core.Completion(ids, logprobs, message)
        if self._core is None:
            return run(sampled.add(self._log, completion))
        return sampled.as_reply(*self._core.add_sampled(completion))

    def samples(self) -> list[Sample]:
        """Sequences to train on, with each sampled id in one of them. A new one starts wherever the prefix broke."""
        return run(sampled.samples(self._log, self._service.settings.model))

    def sync(self, messages: Iterable[object]) -> None:
        """Makes the history equal `messages`: adds what is new, and rewinds what was edited or removed."""
        if self._core is None:
            run(self._sync(listed(messages)))
            return
        is_new = self._core.sync(listed(messages), self._mode == "stateless")
        if monotonic() >= self._cached.due:
            run(self._renew(is_new))

    def prompt(
        self, request_id: str | None = None, *, context: Iterable[str] | None = None, continue_final: bool = False
    ) -> Prompt:
        """The request for the model's next reply. `request_id` is the caller's own name for it, for a snapshot.

        `context` has texts for this round only, such as retrieved documents. They stay through the round's tool loop,
        and are withdrawn when the user's next message comes. With `continue_final` the prompt ends inside the last
        message, which must be the assistant's, for the model to go on with.
        """
        documents = None if context is None else _documents(context)
        if self._core is None or request_id is not None:
            return run(self._prompt(Asked(request_id, documents, continue_final)))
        served, is_new, log_id = self._core.prompt(documents, continue_final)
        prompt = self._service.prompt(self._log.key, self._mode, served, is_new, log_id)
        if monotonic() >= self._cached.due:
            run(self._renew(False))
        return prompt

    def unpin(self, index: int) -> None:
        """Lets a pinned message leave at a later compaction. `index` is its place in `messages()`."""
        run(self._unpin(index))

    def calibrate(self, prompt: Prompt, usage: object) -> None:
        """Corrects later estimates by what the provider counted for `prompt`: the reply, its `usage`, or a number.

        Give the whole reply if the provider may have run a tool. Such a count is ignored, and the usage may not tell.
        """
        run(self._calibrate(prompt, usage))

    def messages(self) -> list[Any]:
        """The whole history, as it was added."""
        return run(self._messages())

    def tool_result(self, handle: str) -> str:
        """The whole text of a tool result that prompts show shortened or masked, by its handle, such as "result-12"."""
        return run(results.read(self._log, handle))

    def answer_result_call(self, call: object) -> dict[str, Any]:
        """The tool message that answers the model's call of `RESULT_TOOL`, ready for `add`."""
        return run(results.answer(self._log, call))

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
    _is_async = True

    @property
    def slots(self) -> AsyncSlots:
        return AsyncSlots(self._log)

    async def add(self, *messages: object, pin: bool = False, idempotency_key: str | None = None) -> None:
        if self._core is None or idempotency_key is not None:
            # Closed at once if cancelled, so that a repeat of this call knows that the append is unconfirmed.
            with closing(self._add(messages, pin, idempotency_key)) as flow:
                await run_async(flow)
            return
        is_new = self._core.add(messages, pin)
        if monotonic() >= self._cached.due:
            await run_async(self._renew(is_new))

    async def add_sampled(self, ids: object, logprobs: object = None, *, message: object = None) -> Reply:
        completion = _core.Completion(ids, logprobs, message)
        if self._core is None:
            with closing(sampled.add(self._log, completion)) as flow:
                return await run_async(flow)
        return sampled.as_reply(*self._core.add_sampled(completion))

    async def samples(self) -> list[Sample]:
        # Off the loop, because it replays the whole log.
        return await run_off_loop(sampled.samples(self._log, self._service.settings.model))

    async def sync(self, messages: Iterable[object]) -> None:
        if self._core is None:
            await run_async(self._sync(listed(messages)))
            return
        is_new = self._core.sync(listed(messages), self._mode == "stateless")
        if monotonic() >= self._cached.due:
            await run_async(self._renew(is_new))

    async def prompt(
        self, request_id: str | None = None, *, context: Iterable[str] | None = None, continue_final: bool = False
    ) -> Prompt:
        documents = None if context is None else _documents(context)
        if self._core is None or request_id is not None:
            return await run_async(self._prompt(Asked(request_id, documents, continue_final)))
        served, is_new, log_id = self._core.prompt(documents, continue_final)
        prompt = self._service.prompt(self._log.key, self._mode, served, is_new, log_id)
        if monotonic() >= self._cached.due:
            await run_async(self._renew(False))
        return prompt

    async def unpin(self, index: int) -> None:
        await run_async(self._unpin(index))

    async def calibrate(self, prompt: Prompt, usage: object) -> None:
        await run_async(self._calibrate(prompt, usage))

    async def messages(self) -> list[Any]:
        return await run_async(self._messages())

    async def tool_result(self, handle: str) -> str:
        return await run_async(results.read(self._log, handle))

    async def answer_result_call(self, call: object) -> dict[str, Any]:
        return await run_async(results.answer(self._log, call))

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
