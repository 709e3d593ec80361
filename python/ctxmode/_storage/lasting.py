"""Carries a user's lasting slots, such as `user.language`, from one session to the next in persistent mode.

The slots are kept in a separate log for each user. A session reads that log when it starts, and writes only the slots
that it changes. So concurrent sessions do not undo each other's facts, the last write to a key wins, and a turn that
changes no lasting slot makes no extra call to the store. A log that has grown long is replaced by one that has only
the present slots.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from ctxmode import _core
from ctxmode._runtime.flow import Flow
from ctxmode._storage.cache import Head, empty
from ctxmode._storage.ids import replacement_id
from ctxmode._storage.log import Change, Log
from ctxmode.errors import ContextError
from ctxmode.stores._protocol import offered

WRITER = "carried"
_MOST_RECORDS = 128


class Fact(NamedTuple):
    key: str
    value: str
    status: str


def facts(entries: Iterable[Mapping[str, Any]]) -> list[Fact]:
    return [Fact(entry["key"], entry["value"], entry["status"]) for entry in entries]


def write(listed: Iterable[Fact], draft: _core.Draft) -> None:
    """Writes facts to a draft. Revoking does nothing on an empty table, so later sessions never see revoked values."""
    for fact in listed:
        draft.set_slot(*fact, WRITER)


def new_log(engine: _core.Engine, listed: Iterable[Fact]) -> tuple[_core.Context, list[bytes]]:
    """The context and the records of a log that has nothing but these facts."""
    draft = empty(engine).context.draft(None)
    # With this event the log has a record even if there are no facts.
    draft.reset()
    write(listed, draft)
    step = draft.commit(False)
    assert step is not None
    return step[:2]


class UserSlots:
    """The `LastingSlots` of one user. The user's log is opened on demand, because most turns do not need it."""

    __slots__ = ("_open_log",)

    def __init__(self, open_log: Callable[[], Log]) -> None:
        self._open_log = open_log

    def load(self) -> Flow[Change[None]]:
        return partial(write, (yield from self.read()))

    def read(self) -> Flow[list[Fact]]:
        return facts((yield from self._open_log().look(_core.Context.lasting_slots)))

    def changes(self, before: _core.Context, after: _core.Context) -> Callable[[], Flow[None]] | None:
        old, new = after.lasting_changes(before)
        return None if old == new else partial(self._save, facts(old), facts(new))

    def _save(self, old: list[Fact], new: list[Fact]) -> Flow[None]:
        said = [fact for fact in new if fact not in old]
        # A fact that disappeared without a new statement about its key came from a turn that has been taken back.
        keys = {fact.key for fact in said}
        undone = {fact for fact in old if fact not in new and (fact.key not in keys or fact.status == "negated")}
        shared = self._open_log()
        log = copy(shared)

        def change(draft: _core.Draft) -> None:
            held = facts(log.head.context.slots()) if undone else []
            if undone.intersection(held):
                draft.reset()
                write((fact for fact in held if fact not in undone), draft)
            write(said, draft)

        _, head = yield from log.update(change)
        shared.head = head
        if head.context.position >= _MOST_RECORDS:
            # The change is saved, and the next one tries this again.
            with suppress(ContextError):
                yield from _shorten(shared, head)


def _shorten(log: Log, head: Head) -> Flow[None]:
    if replace := offered(log.store, "replace"):
        new_id, (context, records) = replacement_id(), new_log(log.engine, facts(head.context.slots()))
        if (yield partial(replace, log.key, head.log_id, head.context.position, new_id, records, log.ttl)):
            log.head = Head(new_id, context)
