"""Turns a framework's whole history into a session's prompt, and says where each message of the prompt came from.

One adapter serves many conversations. A named one has the session of that name. One without a name continues the
session whose last request its history begins with, so nothing can reach its prompt that is not in its own history.
"""

import hashlib
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from ctxmode import ContextManager, Prompt
from ctxmode.formats import _chat
from ctxmode.formats._chat import Json

Name = tuple[str, str]
"""A user and a session id."""

_FORM = "history"
# Forgetting a conversation costs one cold start. It loses nothing, since the framework holds the history.
_UNNAMED_REMEMBERED = 10_000


class Kept(NamedTuple):
    """A message of the prompt. `source` is its index in the history, or None if the session wrote it."""

    message: Json
    source: int | None
    changed: bool


@dataclass(frozen=True, repr=False)
class Request:
    """What a framework is about to send, as chat messages and tool schemas."""

    name: Name | None
    instructions: str | None
    history: list[Json]
    tools: list[Json]

    @property
    def opening(self) -> list[Json]:
        return list(takewhile(lambda message: message["role"] in _chat.SYSTEM_ROLES, self.history))

    @property
    def system(self) -> str:
        return "\n\n".join(filter(None, [self.instructions, *map(_chat.text_of, self.opening)]))

    def turns(self) -> list[Json]:
        """Numbers the messages from the first turn on, so that a change of system prompt does not rewind them."""
        turns = self.history[len(self.opening) :]
        return [_chat.carry(message, _FORM, number=number) for number, message in enumerate(turns, start=1)]

    def kept(self, turns: list[Json], prompt: Prompt) -> list[Kept]:
        """The framework sends its own instructions, so the prompt's system message is needed only if it has none."""
        kept = [Kept(message, index, False) for index, message in enumerate(self.opening)]
        offset, instructed = len(kept), bool(self.system)
        for message in prompt.messages:
            if number := _chat.carried(message, _FORM).get("number"):
                kept.append(Kept(message, offset + number - 1, message != turns[number - 1]))
            elif not (instructed and message["role"] in _chat.SYSTEM_ROLES):
                kept.append(Kept(message, None, True))
        return kept


def name_for(conversation: str, user: str | None = None) -> Name:
    """Without a user, each conversation is its own: a shared one would carry `user.*` slots among strangers."""
    return user or f"conversation:{conversation}", conversation


class Conversations:
    def __init__(self, manager: ContextManager, on_prompt: Callable[[Prompt], object] | None) -> None:
        self._manager = manager
        self._on_prompt = on_prompt
        self._lock = threading.Lock()
        self._busy: set[Name] = set()
        self._unnamed: OrderedDict[bytes, Name] = OrderedDict()

    def fit(self, request: Request) -> list[Kept]:
        turns = request.turns()
        with self._claim(request, turns) as arguments:
            session = self._manager.session(**arguments)
            session.sync(turns)
            prompt = session.prompt()
        return request.kept(turns, self._reported(prompt))

    async def afit(self, request: Request) -> list[Kept]:
        turns = request.turns()
        with self._claim(request, turns) as arguments:
            session = self._manager.async_session(**arguments)
            await session.sync(turns)
            prompt = await session.prompt()
        return request.kept(turns, self._reported(prompt))

    def _reported(self, prompt: Prompt) -> Prompt:
        if self._on_prompt:
            self._on_prompt(prompt)
        return prompt

    @contextmanager
    def _claim(self, request: Request, turns: list[Json]) -> Iterator[dict[str, Any]]:
        """Gives a request a session that no other request can sync until this one has its prompt."""
        prefixes = [] if request.name else _prefix_digests(turns)
        with self._lock:
            name = request.name or next((self._unnamed.pop(p) for p in reversed(prefixes) if p in self._unnamed), None)
            if name is None or name in self._busy:
                name = name_for(uuid.uuid4().hex)
            self._busy.add(name)
        # With None the session would keep the instructions of the agent before this one.
        system = request.system or self._manager.settings.system or ""
        try:
            yield {"user": name[0], "id": name[1], "system": system, "tools": request.tools}
        finally:
            with self._lock:
                self._busy.remove(name)
                if prefixes:
                    self._unnamed[prefixes[-1]] = name
                if len(self._unnamed) > _UNNAMED_REMEMBERED:
                    self._unnamed.popitem(last=False)


def _prefix_digests(turns: list[Json]) -> list[bytes]:
    running, digests = hashlib.sha256(), []
    for message in turns:
        running.update(_chat.encode(message).encode(errors="surrogatepass"))
        digests.append(running.digest())
    return digests
