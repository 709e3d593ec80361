"""Many conversations in one call."""

import json
import numbers
import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ctxmode import _core, _settings
from ctxmode._session import tables
from ctxmode._session.on_demand import OnDemand
from ctxmode._settings import checks
from ctxmode._storage.cache import local_clock
from ctxmode.errors import ContextError, MessageError, SettingsError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


_Given = tuple[object, _core.Instructions | None, list[int]]


@dataclass(frozen=True, eq=False)
class Batch(OnDemand):
    """The requests of many conversations, in order, as numpy arrays with one item for each request.

    Request `i` is from conversation `conversation[i]`, and its ids are `ids_of(i)`. They are also
    `token_ids[offsets[i] : offsets[i + 1]]`, but `token_ids` is made when it is first read, and with `every_turn` it
    repeats each conversation's start for every request. Without ids, both of those are None. With masks, `loss_mask`
    says for each of `token_ids` whether to train on it.
    """

    conversation: "NDArray[np.uint32]"
    tokens: "NDArray[np.uint32]"
    reused: "NDArray[np.uint32]"
    epoch: "NDArray[np.uint32]"
    token_ids: "NDArray[np.uint32] | None"
    offsets: "NDArray[np.int64] | None"
    loss_mask: "NDArray[np.bool_] | None" = None

    def __len__(self) -> int:
        return len(self.tokens)

    def ids_of(self, request: int) -> "NDArray[np.uint32]":
        """The ids of one request, read-only. They are seldom copied."""
        if self.offsets is None:
            raise SettingsError("this batch has no ids: make it with ids=True")
        place = range(len(self))[request]
        if shared := vars(self).get("_shared"):
            ids: NDArray[np.uint32] = _joined(shared[0], shared[1][place])
        else:
            assert self.token_ids is not None
            ids = self.token_ids[self.offsets[place] : self.offsets[place + 1]]
        ids.flags.writeable = False
        return ids


def _joined(ids: "NDArray[np.uint32]", bounds: "NDArray[np.int64]") -> "NDArray[np.uint32]":
    """The ids in some ranges, each of which is given by its start and its end."""
    import numpy as np

    pieces = [ids[start:end] for start, end in bounds.reshape(-1, 2).tolist() if start < end]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def run_batch(
    engine: _core.Engine, conversations: object, ids: bool, every_turn: bool, masks: bool, threads: int | None
) -> Batch:
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    switches = checks.switch("ids", ids), checks.switch("every_turn", every_turn), checks.switch("masks", masks)
    threads = checks.whole("threads", threads, 1)
    if masks and not ids:
        raise SettingsError("masks=True needs ids=True, because a mask has an item for each id")
    try:
        given = _with_instructions(tables.rows(conversations))
        places, tokens, reused, epoch, stored, bounds, mask = engine.batch(given, switches, threads, local_clock())
    except ContextError as error:
        if error.conversation is not None:
            # Tracebacks show it from Python 3.11, which is also the first to have `add_note`.
            vars(error)["__notes__"] = [f"in conversation {error.conversation} of the batch, counted from 0"]
        raise
    if not ids:
        return Batch(places, tokens, reused, epoch, None, None)
    import numpy as np

    bounds = bounds.reshape(-1, 4)
    offsets = np.concatenate([[0], np.cumsum(bounds @ [-1, 1, -1, 1])])
    batch = Batch(places, tokens, reused, epoch, stored, offsets, mask if masks else None)
    if np.array_equal(bounds[:, :2], np.column_stack([offsets[:-1], offsets[1:]])):
        return batch
    vars(batch)["_shared"] = stored, bounds
    return batch._making("token_ids", partial(_joined, stored, bounds))


def _millis(timestamps: object, messages: object) -> list[int]:
    seconds = () if timestamps is None else checks.items("timestamps", timestamps)
    for each in seconds:
        if isinstance(each, bool) or not isinstance(each, numbers.Real) or not abs(float(each)) < 1e12:
            raise checks.refuse("each item of timestamps", "a time in seconds", each)
    if seconds and isinstance(messages, Sized) and len(messages) != len(seconds):
        raise MessageError(f"there are {len(messages)} messages, but {len(seconds)} timestamps")
    return [round(each * 1000) for each in seconds]


def _tools(tools: object) -> object:
    """Datasets often keep their tools as JSON text, because schemas differ too much for a column of structs."""
    if not isinstance(tools, str):
        return tools
    try:
        return json.loads(tools or "null")
    except (ValueError, RecursionError):
        raise checks.refuse("tools", "a list, or one in JSON", tools) from None


def _with_instructions(conversations: Iterable[object]) -> list[_Given]:
    listed: list[_Given] = []
    own: object = (None, None)
    instructions = None
    try:
        for conversation in conversations:
            record = conversation if isinstance(conversation, Mapping) else {"messages": conversation}
            if "messages" not in record:
                raise MessageError('a conversation is a list of messages, or a dict with "messages"')
            if (tools := record.get("tools")) is not None and not isinstance(tools, list | str):
                tools = checks.items("tools", tools)
            # Conversations mostly share their tools, and comparing costs less than converting.
            if (given := (record.get("system"), tools)) != own:
                own, instructions = given, _settings.instructions(given[0], _tools(tools))
            listed.append((record["messages"], instructions, _millis(record.get("timestamps"), record["messages"])))
    except ContextError as error:
        error.conversation = len(listed)
        raise
    return listed
