"""Decides what comes next in each conversation: a turn, a branch, a fork, a deletion or the end.

A conversation has one step under way at a time, and none while it is being forked. So what it should hold is known.
"""

import itertools
import random
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from .conversations import Conversation
from .worker import WAYS, Step

#: A short run has fewer, so that its conversations still outgrow the budget.
USERS_AT_ONCE = 12
#: The share of turns after which a conversation of `fit` branches, and any other is forked.
PARTING = 0.03
#: A sampled reply is encoded in these pieces, which is seldom how the whole text is encoded.
PIECE = re.compile(r" [a-z]{1,6}|[^ \d]{1,2}|.")


class Traffic:
    def __init__(self, turns: int, seed: int, tokenizer: Any, send: Callable[[Step], None]) -> None:
        self.turns, self.rng, self.send = turns, random.Random(seed), send
        self.encode = lru_cache(1 << 16)(partial(tokenizer.encode, add_special_tokens=False))
        self.end_id = tokenizer.eos_token_id
        self.user_numbers, self.numbers = itertools.count(), itertools.count()
        #: The conversations of each user who has not been deleted, and by number those that are not over.
        self.users: dict[int, list[Conversation]] = {}
        self.going: dict[int, Conversation] = {}
        self.begun, self.room = 0, len(WAYS) * min(USERS_AT_ONCE, turns // 150)

    def welcome(self) -> None:
        """Starts new users while there is room, each with a conversation in every way. A few are long."""
        while self.begun < self.turns and len(self.going) < self.room:
            user = next(self.user_numbers)
            for way in WAYS:
                length = 600 if self.rng.random() < 0.02 else self.rng.randint(5, 80)
                rng, session = random.Random(self.rng.random()), None if way.startswith("fit") else way
                self.go_on(self.enter(Conversation(user, next(self.numbers), way, rng, length, session)))

    def finished_users(self) -> list[int]:
        return sorted(self.users.keys() - {conversation.user for conversation in self.going.values()})

    def dismiss(self, user: int) -> None:
        """Deletes a user who has finished, as one more step of their first conversation."""
        first = self.users[user][0]
        self.going[first.number] = first
        self.ask(first, "delete_user")

    def follow(self, step: Step) -> None:
        """Goes on from a step that has been acknowledged."""
        conversation = self.going[step.conversation]
        if step.way == "delete_user":
            del self.going[conversation.number], self.users[conversation.user]
            return
        if step.way == "fork":
            self.go_on(self.going[conversation.origin])
        elif step.way == "delete":
            conversation.is_doomed, conversation.is_deleted = False, True
        elif self.begun < self.turns and conversation.rng.random() < PARTING:
            if conversation.session:
                self.ask(self.enter(conversation.fork(next(self.numbers))), "fork", parent=conversation.session)
                return
            self.go_on(self.enter(conversation.branch(next(self.numbers))))
        self.go_on(conversation)

    def give_up(self, step: Step) -> None:
        conversation = self.going.pop(step.conversation)
        if step.way == "fork":
            self.go_on(self.going[conversation.origin])
        elif step.way == "delete_user":
            del self.users[conversation.user]

    def enter(self, conversation: Conversation) -> Conversation:
        self.users.setdefault(conversation.user, []).append(conversation)
        self.going[conversation.number] = conversation
        return conversation

    def go_on(self, conversation: Conversation) -> None:
        if conversation.turns_left and self.begun < self.turns:
            self.begun += 1
            conversation.advance()
            self.ask(conversation, conversation.way, **self.turn(conversation))
        elif conversation.is_doomed:
            self.ask(conversation, "delete")
        else:
            del self.going[conversation.number]

    def turn(self, conversation: Conversation) -> dict[str, Any]:
        if not conversation.session:
            return {"body": conversation.body()}
        start, sampled = conversation.acknowledged, None
        if conversation.way == "add_sampled" and start:
            pieces = PIECE.findall(conversation.history[start]["content"])
            sampled = [*itertools.chain.from_iterable(map(self.encode, pieces)), self.end_id]
        return {"messages": conversation.history[start:], "start": start, "sampled": sampled}

    def ask(self, conversation: Conversation, way: str, **fields: Any) -> None:
        is_async = conversation.rng.random() < 0.5
        self.send(Step(conversation.number, conversation.user_name, conversation.session, way, is_async, **fields))
