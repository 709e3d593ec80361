"""Made-up conversations. Each message opens with a mark that names its user, its conversation and its place."""

import json
import random
import re
from dataclasses import dataclass, field
from typing import Any

from chat import assistant, calls, result, sentence, user

from .worker import Answer, Message

MARK = re.compile(r"zq(?P<user>\d+)x\d+x(?P<place>\d+)qz")
#: All conversations open alike, so that `fit` has to tell them apart.
OPENING = user("Hello, I need some help.")


@dataclass(eq=False)
class Conversation:
    user: int
    number: int
    way: str
    rng: random.Random
    turns_left: int
    #: The id of its session, unless `fit` finds that. Every user has the same ids and idempotency keys to begin with,
    #: so only the user's name keeps them apart.
    session: str | None = None
    #: The number of the conversation that this one is a branch or a fork of.
    origin: int | None = None
    history: list[Message] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)
    #: How many messages of the history have been acknowledged, and the prompt that came with the last of them.
    acknowledged: int = 0
    last: Answer | None = None
    #: Whether its session is to be deleted once it is over, and whether that has been acknowledged.
    is_doomed: bool = False
    is_deleted: bool = False
    #: For each step that was handed out: its way, the history's length, whether it was async, and the worker's pid.
    steps: list[tuple[str, int, bool, int]] = field(default_factory=list)
    _encoded: list[bytes] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"conversation {self.number} ({self.way}) of user {self.user}"

    @property
    def user_name(self) -> str:
        return f"user-{self.user}"

    def body(self) -> bytes:
        """A request with the whole history. Each message is encoded only once."""
        self._encoded += (json.dumps(message).encode() for message in self.history[len(self._encoded) :])
        return b'{"messages": [%b]}' % b", ".join(self._encoded)

    def advance(self) -> None:
        """Writes the next turn: a reply to the last prompt, and then a user's message or the results of its calls."""
        self.turns_left -= 1
        if not self.history:
            self.history.append(OPENING)
        elif self.way != "add_sampled" and self.rng.random() < 0.25:
            ids = [f"call_{self.number}_{len(self.history)}_{each}" for each in range(self.rng.randint(1, 2))]
            self._say(lambda text: calls(*ids, content=text, arguments=json.dumps({"order": text.split()[0]})), 4)
            for id in ids:
                self._say(lambda text, id=id: result(id, text), 60)
        else:
            self._say(assistant, 30)
            self._say(self._question, 20)

    def branch(self, number: int) -> "Conversation":
        """A conversation in which one of the last few replies, or the coming one, is generated anew."""
        replies = [place for place, message in enumerate(self.history) if message["role"] == "assistant"]
        return self._copy(number, self.rng.choice([*replies[-6:], len(self.history)]))

    def fork(self, number: int) -> "Conversation":
        """A conversation that goes on from the last prompt, in a fork of this one's session.

        Half of the forks take over the turns that are left, and their parent is deleted at once or within a few turns.
        So a long conversation becomes a chain of forks whose ancestors are gone. Some forks are deleted instead.
        """
        fork = self._copy(number, len(self.history))
        fork.session, fork.acknowledged, fork.last = f"{self.session}/{number}", self.acknowledged, self.last
        if self.rng.random() < 0.5:
            fork.turns_left += self.turns_left
            self.turns_left, self.is_doomed = self.rng.choice([0, self.rng.randint(1, 6)]), True
        else:
            fork.is_doomed = self.rng.random() < 0.3
        return fork

    def _copy(self, number: int, length: int) -> "Conversation":
        rng, history = random.Random(self.rng.random()), self.history[:length]
        copy = Conversation(self.user, number, self.way, rng, rng.randint(1, 12), origin=self.number, history=history)
        copy.marks = {mark[0] for message in history if (mark := MARK.match(message["content"]))}
        copy._encoded = self._encoded[:length]
        return copy

    def _say(self, make: Any, most_words: int) -> None:
        mark = f"zq{self.user}x{self.number}x{len(self.history)}qz"
        self.marks.add(mark)
        self.history.append(make(f"{mark} {sentence(self.rng, self.rng.randint(2, most_words))}"))

    def _question(self, text: str) -> Message:
        """Some put a mark into a slot, and some ask for an old turn, so that marks also reach the memory and notes."""
        old = self.history[self.rng.randrange(1, len(self.history))]["content"].split()[0]
        more = [f" My email is {text.split()[0]}@example.com.", f" What did we say earlier about {old}?", ""]
        return user(text + self.rng.choices(more, [1, 1, 8])[0])
