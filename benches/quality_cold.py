"""What `cache_ttl` saves on real coding sessions, of which only the times and the sizes were recorded."""

import argparse
import json
from collections.abc import Iterator
from itertools import cycle, islice, pairwise

import numpy as np
from quality_agents import SHELL, split_reply
from quality_data import Message, Record, Row, billed, read, said
from quality_peers import Counter

from ctxmode import ContextManager

BUDGET = 128_000
CACHE_TTL = 300
#: About what the chat template adds to a call and its result.
STEP_FRAME = 35
#: What a session had before its first recorded request is made of steps of this size.
EARLIER_STEP = 1500


class Writer:
    """Writes messages of given sizes from the commands, prose and output of the recorded agent runs."""

    def __init__(self, runs: list[Record], count: Counter) -> None:
        replies = [split_reply(reply) for run in runs for reply in run["messages"][2::2]]
        outputs = [output["content"] for run in runs for output in run["messages"][3::2]]
        self._count = count
        self._commands = cycle(command for _, command in replies if 0 < len(command) < 100)
        self._prose = cycle(line for prose, _ in replies for line in self._lines(prose))
        self._output = cycle(line for output in outputs for line in self._lines(output))

    def prose(self, tokens: int) -> str:
        return self._text(self._prose, tokens)

    def step(self, id: str, tokens: int, reply_tokens: int) -> list[Message]:
        """A call and its result, of `tokens` together. A reply can be larger, as its reasoning is not sent again."""
        arguments = json.dumps({"command": next(self._commands)})
        frame = STEP_FRAME + self._size(arguments)
        prose = max(min(reply_tokens, tokens) - frame, 0)
        call = {"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}}
        return [
            said("assistant", self.prose(prose)) | {"tool_calls": [call]},
            said("tool", self._text(self._output, tokens - frame - prose)) | {"tool_call_id": id},
        ]

    def _size(self, text: str) -> int:
        return self._count.message({"content": text}) - self._count.message({"content": ""})

    def _lines(self, text: str) -> Iterator[tuple[str, int]]:
        """Pieces of a few lines, each with its tokens."""
        lines = iter(text.splitlines())
        while piece := "".join(f"{line[:200]}\n" for line in islice(lines, 4)):
            yield piece, self._size(piece)

    @staticmethod
    def _text(pieces: Iterator[tuple[str, int]], tokens: int) -> str:
        parts = []
        while tokens > 0:
            piece, size = next(pieces)
            parts.append(piece if size <= tokens else piece[: len(piece) * tokens // size])
            tokens -= max(size, 1)
        return "".join(parts)


def conversations(trace: Record, writer: Writer) -> Iterator[tuple[Record, list[int]]]:
    """A session as conversations for a batch, each with the seconds of its recorded requests, which are its last.

    Where the recorded prompt shrank, the client cleared or compacted its history, and a new conversation begins.
    """
    requests = trace["requests"]
    starts = [at for at, request in enumerate(requests) if at == 0 or request[1] < requests[at - 1][1]]
    for start, end in pairwise([*starts, len(requests)]):
        part = requests[start:end]
        seconds, tokens, _ = part[0]
        earlier, task = divmod(max(tokens - trace["fixed"], 1), EARLIER_STEP)
        steps = [(seconds, EARLIER_STEP, EARLIER_STEP // 5)] * earlier
        steps += [(later[0], later[1] - before[1], before[2]) for before, later in pairwise(part)]
        messages = [said("system", writer.prose(trace["fixed"])), said("user", writer.prose(task + 1))]
        times = [seconds] * 2
        for number, (time, size, reply) in enumerate(steps):
            messages += writer.step(f"c{number}", size, reply)
            times += [time] * 2
        yield {"messages": messages, "timestamps": times}, [request[0] for request in part]


def cold(options: argparse.Namespace) -> Iterator[Row]:
    yield "Setting", "Billed tokens a request", "Saving", "Tokens a prompt", "Requests", "After the cache expired"
    writer = Writer(read(options.data, "agent_runs"), Counter(options.model))
    traces = read(options.data, "timings", options.limit)
    records, times = zip(*(each for trace in traces for each in conversations(trace, writer)), strict=True)
    expired = np.concatenate([np.diff(seconds, prepend=seconds[0]) > CACHE_TTL for seconds in times])
    is_first = np.concatenate([np.arange(len(seconds)) == 0 for seconds in times])
    costs = []
    for title, cache_ttl in (("Without `cache_ttl`", None), (f"`cache_ttl={CACHE_TTL}`", CACHE_TTL)):
        manager = ContextManager(options.model, budget=BUDGET, tools=[SHELL], cache_ttl=cache_ttl)
        batch = manager.batch(records, ids=False, every_turn=True)
        ends = np.bincount(batch.conversation).cumsum()
        recorded = np.concatenate([np.arange(end - len(each), end) for end, each in zip(ends, times, strict=True)])
        tokens, reused = batch.tokens[recorded], np.where(expired | is_first, 0, batch.reused[recorded])
        costs.append(billed(tokens.mean(), reused.mean()))
        sizes = f"{tokens.mean():,.0f}", f"{len(tokens):,}", f"{expired.sum():,}"
        yield title, f"{costs[-1]:,.0f}", f"{1 - costs[-1] / costs[0]:.1%}", *sizes
