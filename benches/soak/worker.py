"""A process that plays the steps it is sent, as a server would, and acknowledges each turn with its prompt."""

import asyncio
import faulthandler
import inspect
import json
import traceback
from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from ctxmode import AsyncSession, ContextManager, MessageError, Prompt, Session, StoreError

Message = dict[str, Any]
WAYS = ["add", "add_sampled", "fit of a list", "fit of bytes"]


@dataclass
class Step:
    """A turn in one of the `WAYS`, or else a "fork", a "delete" or a "delete_user"."""

    conversation: int
    user: str
    session: str | None
    way: str
    is_async: bool
    #: For `fit`, a request with the whole history.
    body: bytes = b""
    #: For the other turns, the messages from `start` on.
    messages: list[Message] = field(default_factory=list)
    start: int = 0
    #: The ids that stand for the first of the messages, if that is a sampled reply.
    sampled: list[int] | None = None
    #: The session that a fork is made from.
    parent: str | None = None
    repeats: int = 0


@dataclass
class Answer:
    messages: list[Message]
    tools: list[Any]
    text: str
    #: An array, since that is much quicker to send and to compare than a list.
    ids: array
    tokens: int
    epoch: int
    request_id: str
    session: str


#: A fork or a deletion ends in None, and an error that should never happen in its traceback.
Outcome = Answer | StoreError | str | None


class Worker:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.manager = ContextManager(**settings)

    async def play(self, step: Step) -> Outcome:
        try:
            return await (self.answer if step.way in WAYS else getattr(self, step.way))(step)
        except StoreError as error:
            return error
        except Exception:
            return traceback.format_exc()

    async def answer(self, turn: Step) -> Answer:
        prompt = await (self.fit(turn) if turn.body else self.add(turn))
        forms = prompt.messages, prompt.tools, prompt.text, ids_of(prompt)
        # No public name tells which session `fit` chose.
        return Answer(*forms, prompt.tokens, prompt.epoch, prompt.request_id, prompt._key.session)

    async def fit(self, turn: Step) -> Prompt:
        body = turn.body if turn.way == "fit of bytes" else json.loads(turn.body)["messages"]
        return await done((self.manager.async_fit if turn.is_async else self.manager.fit)(body, user=turn.user))

    async def add(self, turn: Step) -> Prompt:
        session = self.open(turn, turn.session)
        if turn.sampled and not turn.repeats:
            await done(session.add_sampled(turn.sampled))
        elif turn.sampled and len(await done(session.messages())) == turn.start:
            # This call takes no key. If the first try's write arrives only now, the second is refused.
            with suppress(MessageError):
                await done(session.add_sampled(turn.sampled))
        await done(session.add(*turn.messages[bool(turn.sampled) :], idempotency_key=f"message-{turn.start}"))
        return await done(session.prompt())

    async def fork(self, step: Step) -> None:
        # An earlier try may have made the fork, and a second under the same id would be refused.
        if not (step.repeats and await done(self.open(step, step.session).messages())):
            await done(self.open(step, step.parent).fork(step.session))

    async def delete(self, step: Step) -> None:
        await done(self.open(step, step.session).delete())

    async def delete_user(self, step: Step) -> None:
        await done((self.manager.async_delete_user if step.is_async else self.manager.delete_user)(step.user))

    def open(self, step: Step, id: str | None) -> Session | AsyncSession:
        return (self.manager.async_session if step.is_async else self.manager.session)(step.user, id)


def ids_of(prompt: Prompt) -> array:
    return array("I", prompt.token_ids.tobytes())


async def done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def serve(pipe: Connection, kind: type[Worker], settings: dict[str, Any]) -> None:
    """Answers each batch of steps with their outcomes. The first answer, to no steps, says that it is ready."""
    faulthandler.enable()
    worker = kind(settings)

    async def play_all() -> None:
        pipe.send([])
        while True:
            pipe.send(await asyncio.gather(*map(worker.play, pipe.recv())))

    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        asyncio.run(play_all())
