"""Rebuilds a past request from its log, under the settings that it was made with."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from ctxmode import _core
from ctxmode._runtime.flow import Flow
from ctxmode._session.on_demand import OnDemand
from ctxmode._session.prompt import Prompt
from ctxmode._session.slots import SlotEntry
from ctxmode._settings import Settings, models
from ctxmode._storage import ids
from ctxmode.errors import ContextError, ModelError, NotFoundError
from ctxmode.stores import Key

#: Like a store's `read`, over the hot store and the archive, and with the position up to which records are wanted.
_Find = Callable[[Key, bytes | None, int, int | None], object]
#: How many records before a request are read first. That is usually enough to reach a checkpoint.
_NEAR = 1024


@dataclass(frozen=True)
class Missing:
    """A message that the prompt lacks in whole or in part. It was evicted, recalled, masked, cut or shortened."""

    index: int
    turn: int
    role: str
    reason: str


@dataclass(frozen=True)
class Snapshot(OnDemand):
    """A past request.

    The watermarks are in tokens, and so are the `limits` of slots, summary, recall and one tool result. `cause` says
    why its epoch began, and `previous` is the id of the session's request before it.
    """

    prompt: Prompt
    time: datetime
    budget: int
    high_watermark: int
    low_watermark: int
    limits: dict[str, int] = field(hash=False)
    cause: str
    summary: str = field(repr=False)
    slots: tuple[SlotEntry, ...] = field(repr=False)
    missing: tuple[Missing, ...] = field(repr=False)
    previous: str | None

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def rebuild(find: _Find, present: Settings, request_id: str) -> Flow[Snapshot]:
    namespace = present.namespace
    unknown = NotFoundError(
        f"no request has the id {request_id!r:.200} in the namespace {namespace!r}, or it has expired"
    )
    if not isinstance(request_id, str):
        raise unknown
    place = ids.decode(request_id)
    if place is None:
        alias = yield partial(find, ids.alias(namespace, request_id), None, 0, None)
        place = ids.decode(alias.records[-1].decode(errors="replace")) if alias.records else None
    if place is None or place.key.namespace != namespace:
        raise unknown

    def read(start: int, end: int) -> Flow[list[bytes]]:
        tail = yield partial(find, place.key, place.log_id, start, end)
        if (tail.log_id, tail.start) != (place.log_id, start) or len(tail.records) < end - start:
            raise unknown
        return list(tail.records[: end - start])

    served = (yield from _replayed(read, place.position, present.model)).prompt
    if served is None or served.position != place.position:
        raise unknown

    prompt, account = Prompt(served, place.key, place.log_id, present.cache_salt_key), served.account()
    if ids.decode(request_id) is None and prompt.request_id != request_id:
        raise NotFoundError(f"the request with the id {request_id!r:.200} was never completed")
    limits, shown = account["limits"], ("key", "value", "status", "turn", "writer")
    return Snapshot(
        prompt=prompt,
        time=datetime.fromtimestamp(served.millis / 1000, timezone.utc),
        budget=limits["budget"],
        high_watermark=limits["high"],
        low_watermark=limits["low"],
        limits={name: limits[name] for name in ("slots", "summary", "recall")} | {"tool_result": limits["result"]},
        cause=account["cause"],
        summary=account["summary"],
        slots=tuple(SlotEntry(*(entry[name] for name in shown)) for entry in account["slots"]),
        missing=(),
        previous=None if served.previous is None else prompt._issued_id(served.previous),
    )._making("missing", lambda: tuple(Missing(**missing) for missing in served.missing()))


def _replayed(read: Callable[[int, int], Flow[list[bytes]]], position: int, model: str) -> Flow[_core.Context]:
    """The context at a position of a log, from the last checkpoint before it."""
    start, records, count = position, list[bytes](), _NEAR
    while start:
        earlier = yield from read(max(start - count, 0), start)
        start, records, count = start - len(earlier), earlier + records, count * 4
        if found := _core.last_checkpoint(earlier):
            place, settings_at, checkpoint = found
            later = records[place:]
            engine = engine_of((yield from read(settings_at, settings_at + 1)) + later, model)
            # A rewind needs the messages that the checkpoint has left out.
            with suppress(_core.NeedsHistoryError):
                if context := engine.restore(checkpoint):
                    return context.read(later)
    return engine_of(records, model).open(0).read(records)


def engine_of(records: Sequence[bytes], model: str) -> _core.Engine:
    """The engine for the last settings among a log's records. `model` is the name of the manager's own model."""
    return _engine(json.dumps(_core.stored_settings(records)), model)


@lru_cache(maxsize=4)
def _engine(stored: str, present: str) -> _core.Engine:
    """The `present` model comes first: it may be the stored one under another path."""
    source, fingerprint, settings = itemgetter("model", "fingerprint", "settings")(json.loads(stored))
    given = source["chat_template"], source["template_args"]
    if not fingerprint:  # Only hosted models have none.
        return _core.Engine(_core.Model.hosted_as_stored(source["name"], source["rules"]), settings)
    for name in dict.fromkeys((present, source["name"])):
        for load in (models.load, models.load_as_release_1):
            with suppress(ContextError):
                if (model := load(name, *given)).fingerprint == fingerprint:
                    return _core.Engine(model, settings)
    model = models.load(source["name"], *given)
    if model.fingerprint != fingerprint:
        raise ModelError(f"the tokenizer or template of {source['name']} has changed since this request was made")
    return _core.Engine(model, settings)
