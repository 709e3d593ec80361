"""Finds the session for a conversation whose client sends its whole history and no id.

A history continues the session whose last request it begins with. That session is then synced to the history, so
nothing can reach the prompt that is not in the conversation's own messages.
"""

import hashlib
import json
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ctxmode.errors import MessageError

#: A user and a session id.
Name = tuple[str, str]

#: Forgetting a conversation costs one cold start. It loses nothing, since the client holds the history.
_REMEMBERED = 10_000


def name_for(conversation: str, user: str | None = None) -> Name:
    """Without a user, each conversation is its own: a shared one would carry `user.*` slots among strangers."""
    return user or f"conversation:{conversation}", conversation


class Resolver:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy: set[Name] = set()
        self._by_last_request: OrderedDict[bytes, Name] = OrderedDict()

    @contextmanager
    def session_for(self, history: Sequence[Mapping[str, object]], known: Name | None = None) -> Iterator[Name]:
        """Names the session for one request: the `known` one, or else the one that `history` continues, or a new one.

        Until the block ends no other request is given that session, so none can sync it to another history.
        """
        prefixes = [] if known else _prefix_digests(history)
        with self._lock:
            continued = (self._by_last_request.pop(p) for p in reversed(prefixes) if p in self._by_last_request)
            name = known or next(continued, None)
            if name is None or name in self._busy:
                name = name_for(uuid.uuid4().hex)
            self._busy.add(name)
        try:
            yield name
        finally:
            with self._lock:
                self._busy.remove(name)
                if prefixes:
                    self._by_last_request[prefixes[-1]] = name
                if len(self._by_last_request) > _REMEMBERED:
                    self._by_last_request.popitem(last=False)


def _prefix_digests(history: Sequence[Mapping[str, object]]) -> list[bytes]:
    running, digests = hashlib.sha256(), []
    for message in history:
        try:
            running.update(json.dumps(message).encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise MessageError(f"a value cannot be written as JSON ({type(error).__name__})") from None
        digests.append(running.digest())
    return digests
