"""The API for a session's slots.

Each operation is written once as a flow, which `Slots` runs and `AsyncSlots` awaits. Nothing is cached here: every read
sees the end of the log, and every write is one commit.
"""

import numbers
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias, TypeVar

from ctxmode import _core
from ctxmode._runtime.flow import Flow, run, run_async
from ctxmode._session.scope import APPLICATION, Scope
from ctxmode._storage.log import Log
from ctxmode.errors import SlotError

S = TypeVar("S", bound="_Flows")
T = TypeVar("T")

Status: TypeAlias = Literal["active", "pending", "negated", "revoked"]
_Stated: TypeAlias = Literal["active", "pending", "negated"]
_Value: TypeAlias = str | float | None
_ENDS = {"lifetime": "expired", "task": "archived"}


@dataclass(frozen=True)
class SlotEntry:
    """A value that a key holds. Beside its active value, a key can hold a pending one and several negated ones.

    `key` is the full key, and `turn` the number of user messages there were when the value was written.
    """

    key: str
    value: str = field(repr=False)
    status: Status
    turn: int
    writer: str


@dataclass(frozen=True)
class SlotChange:
    """One step in a key's history.

    `new` is the value that was given `status`, and `old` the key's active value until then. When a value is revoked,
    expires or is archived with its task, it is `old`, and `new` is None.
    """

    time: datetime
    writer: str
    old: str | None = field(repr=False)
    new: str | None = field(repr=False)
    status: Literal["active", "pending", "negated", "revoked", "expired", "archived"]
    turn: int


def _full(key: object) -> str:
    if not isinstance(key, str):
        raise SlotError(f"a slot key must be text, not a {type(key).__name__}")
    try:
        return _core.full_key(key)
    except UnicodeEncodeError:
        raise SlotError("a slot key cannot contain a lone surrogate") from None


def _shortest(key: str) -> str:
    name = key.removeprefix("entity.")
    return key if "." in name else name


def _text(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, numbers.Number):
        return "" if value is None else str(value)
    raise SlotError(f"the value for {key} must be text or a number, not a {type(value).__name__}")


def _change(logged: Mapping[str, Any], millis: int) -> SlotChange:
    status: Any = _ENDS.get(logged.get("end", ""), logged["status"])
    leaves = status == "revoked" or "end" in logged
    old, new = (logged["value"], None) if leaves else (logged.get("old"), logged["value"])
    return SlotChange(
        datetime.fromtimestamp(millis / 1000, timezone.utc), logged["writer"], old, new, status, logged["turn"]
    )


class _Flows:
    __slots__ = ("_log", "_scope")

    def __init__(self, log: Log, scope: Scope = APPLICATION) -> None:
        self._log = log
        self._scope = scope

    def view(self: S, module: str, *, read: str | Iterable[str] = (), write: str | Iterable[str] = ()) -> S:
        """Returns a view of these slots for one module of the application. Its writes are recorded under its name.

        `read` and `write` list namespaces, such as "entity" or "user.preference.*", or single full keys. A module may
        also read what it may write. Any other access raises `SlotPermissionError`, as does asking for a view that is
        wider than this one.
        """
        return type(self)(self._log, self._scope.narrowed(module, read, write))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(session={self._log.key.session!r}, writer={self._scope.writer!r})"

    def _entries(self, key: str | None = None) -> Flow[list[SlotEntry]]:
        full = None if key is None else self._scope.readable(_full(key))
        table = yield from self._log.look(lambda context: context.slots() if full is None else context.slot(full))
        return [
            SlotEntry(entry["key"], entry["value"], entry["status"], entry["turn"], entry["writer"])
            for entry in table
            if self._scope.may_read(entry["key"])
        ]

    def _active(self) -> Flow[dict[str, str]]:
        entries = yield from self._entries()
        return {_shortest(entry.key): entry.value for entry in entries if entry.status == "active"}

    def _get(self, key: object, default: T) -> Flow[str | T]:
        try:
            full = _full(key)
        except SlotError:
            # As with a dict, an invalid key is simply not found.
            return default
        entries = yield from self._entries(full)
        return next((entry.value for entry in entries if entry.status == "active"), default)

    def _write(self, pairs: Iterable[tuple[object, object]], status: Status) -> Flow[None]:
        keyed = [(self._scope.writable(_full(key)), value) for key, value in pairs]
        texts = [(key, _text(key, value)) for key, value in keyed]

        def change(draft: _core.Draft) -> None:
            for key, text in texts:
                draft.set_slot(key, text, status, self._scope.writer)

        yield from self._log.update(change)

    def _set(self, key: str, value: _Value, status: _Stated) -> Flow[None]:
        if status not in ("active", "pending", "negated"):
            raise SlotError("status must be 'active', 'pending' or 'negated'; to revoke a value, call revoke")
        return self._write([(key, value)], status)

    def _update(self, values: Any, more: Mapping[str, _Value]) -> Flow[None]:
        try:
            pairs = dict(values, **more)
        except (TypeError, ValueError):
            raise SlotError("update takes a mapping, or pairs of a key and a value") from None
        return self._write(pairs.items(), "active")

    def _revoke(self, keys: Iterable[object]) -> Flow[None]:
        return self._write([(key, None) for key in keys], "revoked")

    def _history(self, key: str) -> Flow[list[SlotChange]]:
        full = self._scope.readable(_full(key))
        changes = yield from self._log.look(lambda context: context.slot_history(full))
        return [_change(*change) for change in changes]

    def _end_task(self) -> Flow[None]:
        if self._scope is not APPLICATION:
            table = yield from self._log.look(_core.Context.slots)
            keys = (entry["key"] for entry in table)
            self._scope.check_ending(key for key in keys if self._log.engine.rule(key)["lifetime"] == "task")
        yield from self._log.update(_core.Draft.end_task)


class Slots(_Flows, MutableMapping[str, str]):
    """The active values of a session, from `Session.slots`.

    A key without a dot lives under "entity.". Both spellings look it up, and iteration gives the shorter. A number is
    stored as its text. None or an empty value changes nothing, and `del` revokes.
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> str:
        value = run(self._get(key, None))
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: _Value) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.revoke(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_dict())

    def __len__(self) -> int:
        return len(self.to_dict())

    # The inherited `items` and `values` would call the store for each key, and fail if one was revoked meanwhile.
    def items(self) -> ItemsView[str, str]:
        return self.to_dict().items()

    def values(self) -> ValuesView[str]:
        return self.to_dict().values()

    def to_dict(self) -> dict[str, str]:
        """The active values at one moment."""
        return run(self._active())

    def set(self, key: str, value: _Value, status: _Stated = "active") -> None:
        """Writes a value as chosen, as "pending" (mentioned but not confirmed) or as "negated" (rejected)."""
        run(self._set(key, value, status))

    def update(self, values: Any = (), /, **more: _Value) -> None:
        """Like `dict.update`, in one commit: all of the values are written or none."""
        run(self._update(values, more))

    def revoke(self, *keys: str) -> None:
        """Withdraws the active or else the pending value of each key that has one. The prompt says so."""
        run(self._revoke(keys))

    def clear(self) -> None:
        """Revokes every active value, in one commit."""
        self.revoke(*self)

    def entries(self, key: str | None = None) -> list[SlotEntry]:
        """What one key or all keys hold, whatever the status."""
        return run(self._entries(key))

    def history(self, key: str) -> list[SlotChange]:
        """Every change to a key, oldest first."""
        return run(self._history(key))

    def end_task(self) -> None:
        """Archives the slots that last for the task, which are `task.*` by default. Their history stays."""
        run(self._end_task())


class AsyncSlots(_Flows):
    """The methods of `Slots` as coroutines, from `AsyncSession.slots`. `view` alone is not awaited."""

    __slots__ = ()

    async def get(self, key: str, default: str | None = None) -> str | None:
        return await run_async(self._get(key, default))

    async def to_dict(self) -> dict[str, str]:
        return await run_async(self._active())

    async def set(self, key: str, value: _Value, status: _Stated = "active") -> None:
        await run_async(self._set(key, value, status))

    async def update(self, values: Any = (), /, **more: _Value) -> None:
        await run_async(self._update(values, more))

    async def revoke(self, *keys: str) -> None:
        await run_async(self._revoke(keys))

    async def clear(self) -> None:
        await self.revoke(*await self.to_dict())

    async def entries(self, key: str | None = None) -> list[SlotEntry]:
        return await run_async(self._entries(key))

    async def history(self, key: str) -> list[SlotChange]:
        return await run_async(self._history(key))

    async def end_task(self) -> None:
        await run_async(self._end_task())
