"""Records a conversation's requests as differences, so that the page's size is linear in the conversation's length.

Each distinct message is stored once. A request says how many leading messages it keeps from the previous request, and
which runs of stored messages follow them. Any other field is written only when it changes.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ctxmode import Snapshot


class Gap(NamedTuple):
    """Consecutive messages that are missing from a prompt for the same reason."""

    first_turn: int
    last_turn: int
    messages: int
    reason: str


def gaps(snapshot: Snapshot) -> list[Gap]:
    found = []
    for reason, group in groupby(snapshot.missing, lambda missing: missing.reason):
        turns = [missing.turn for missing in group]
        found.append(Gap(turns[0], turns[-1], len(turns), reason))
    return found


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


class Timeline:
    """The requests of one conversation, oldest first."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.requests: list[dict[str, Any]] = []
        self._numbers: dict[str, int] = {}
        self._messages: Sequence[object] = ()
        self._fields: dict[str, object] = {}
        self._slots: dict[str, list[list[object]]] = {}

    def add(self, snapshot: Snapshot, *, expired: bool = False) -> None:
        """`expired` says that the provider's cache had expired, so that the request reused nothing."""
        prompt = snapshot.prompt
        keep = shared_length(self._messages, prompt.messages)
        fields: dict[str, object] = {
            "tokens": prompt.tokens,
            "reused": 0 if expired else prompt.reused,
            "exact": prompt.exact,
            "epoch": prompt.epoch,
            "layers": dict(prompt.layers),
            "budget": snapshot.budget,
            "high": snapshot.high_watermark,
            "low": snapshot.low_watermark,
            "cause": snapshot.cause,
            "gaps": gaps(snapshot),
            "tools": prompt.tools or [],
        }
        slots: dict[str, list[list[object]]] = {}
        for slot in snapshot.slots:
            slots.setdefault(slot.key, []).append([slot.value, slot.status, slot.turn, slot.writer])
        self.requests.append(
            {
                "id": prompt.request_id,
                "keep": keep,
                "runs": self._runs(prompt.messages[keep:]),
                "slots": {key: [] for key in self._slots if key not in slots} | _changed(self._slots, slots),
                **_changed(self._fields, fields),
            }
        )
        self._messages, self._fields, self._slots = prompt.messages, fields, slots

    def to_json(self) -> str:
        return f'{{"messages":[{",".join(self._numbers)}],"requests":{compact_json(self.requests)}}}'

    def _runs(self, messages: Iterable[object]) -> list[list[int]]:
        """Stores any new messages, and returns them all as runs of `[first number, count]`."""
        runs: list[list[int]] = []
        for message in messages:
            text = compact_json(message)
            number = self._numbers.setdefault(text, len(self._numbers))
            if runs and sum(runs[-1]) == number:
                runs[-1][1] += 1
            else:
                runs.append([number, 1])
        return runs


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in new.items() if key not in old or old[key] != value}
