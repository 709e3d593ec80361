"""Predicts what each strategy sends in a conversation of equal rounds. Arithmetic only; sizes are in tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

#: A compaction keeps this many rounds whenever they fit.
_KEPT_ROUNDS = 2


@dataclass(frozen=True)
class Shape:
    rounds: int
    #: The system prompt and tools.
    fixed: int
    #: A user message and a reply, each with its framing.
    user: int
    reply: int

    @property
    def round(self) -> int:
        return self.user + self.reply


@dataclass(frozen=True)
class Limits:
    budget: int
    #: The size of a prompt that starts a compaction, and the size that it aims for.
    high: int
    low: int
    summary: int = 0
    max_rounds: int | None = None


class Request(NamedTuple):
    tokens: int
    reused: int
    compacted: bool = False


@dataclass(frozen=True)
class Forecast:
    """The totals of one conversation."""

    tokens: int
    reused: int
    largest: int
    compactions: int


def forecast(shape: Shape, limits: Limits | None) -> Forecast:
    """Without limits, the whole history is sent."""
    return _total(_requests(shape, limits))


def rounds_within(tokens: int, shape: Shape, summary: int) -> int:
    """How many rounds a prompt of this size holds, counting the one that is not answered yet."""
    return max((tokens - shape.fixed - summary + shape.reply) // shape.round, 0)


def _requests(shape: Shape, limits: Limits | None) -> Iterator[Request]:
    held = summary = previous = 0
    for done in range(shape.rounds):
        held += 1
        compacted = False
        if limits and (held > rounds_within(limits.high, shape, summary) or held > (limits.max_rounds or held)):
            kept = _kept(shape, limits, held, done + 1)
            if compacted := kept < held:
                held, summary = kept, _summary(shape, limits, done + 1 - kept)
        tokens = shape.fixed + summary + held * shape.round - shape.reply
        yield Request(tokens, shape.fixed if compacted else previous, compacted)
        previous = tokens


def _kept(shape: Shape, limits: Limits, held: int, seen: int) -> int:
    summary = _summary(shape, limits, seen)
    least = min(_KEPT_ROUNDS, max(rounds_within(limits.budget, shape, summary), 1))
    wanted = rounds_within(limits.low, shape, summary)
    if limits.max_rounds:
        wanted = min(wanted, limits.max_rounds * (limits.low - shape.fixed) // (limits.high - shape.fixed))
    return min(max(wanted, least), held)


def _summary(shape: Shape, limits: Limits, evicted: int) -> int:
    return min(limits.summary, evicted * shape.round)


def _total(requests: Iterable[Request]) -> Forecast:
    tokens = reused = largest = compactions = 0
    for request in requests:
        tokens += request.tokens
        reused += request.reused
        largest = max(largest, request.tokens)
        compactions += request.compacted
    return Forecast(tokens, reused, largest, compactions)
