"""Workers that go wrong on purpose. Each changes what ctxmode is given or what it returns, and nothing inside it."""

from array import array
from contextlib import closing
from dataclasses import replace
from typing import Any

from ctxmode.stores import open_store

from .worker import Answer, Step, Worker


class Lost(Worker):
    """Acknowledges replies that it has not added."""

    async def answer(self, turn: Step) -> Answer:
        if turn.way == "add" and turn.start and turn.messages[-1]["role"] == "user":
            turn = replace(turn, messages=turn.messages[1:])
        return await super().answer(turn)


class Doubled(Worker):
    """Forgets the key when it adds a turn again."""

    async def answer(self, turn: Step) -> Answer:
        if turn.way == "add":
            self.manager.session(turn.user, turn.session).add(*turn.messages)
        return await super().answer(turn)


class Crossed(Worker):
    """Answers with the prompt that it made before this one."""

    before: Answer | None = None

    async def answer(self, turn: Step) -> Answer:
        answer = await super().answer(turn)
        before, self.before = self.before, answer
        return replace(before or answer, request_id=answer.request_id, session=answer.session)


class OverBudget(Worker):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings | {"budget": settings["budget"] + 100})


class Unanswered(Worker):
    """Leaves the tools' results out."""

    async def answer(self, turn: Step) -> Answer:
        answer = await super().answer(turn)
        return replace(answer, messages=[message for message in answer.messages if message["role"] != "tool"])


class WrongId(Worker):
    async def answer(self, turn: Step) -> Answer:
        answer = await super().answer(turn)
        answer.ids[-2] += 1
        return answer


class SplitId(Worker):
    """Spells the last "assistant" letter by letter, which gives the right text in the wrong ids."""

    async def answer(self, turn: Step) -> Answer:
        answer = await super().answer(turn)
        answer.ids[-2:-1] = array("I", [ord(letter) - ord("!") for letter in "assistant"])
        return replace(answer, tokens=len(answer.ids))


class Leak(Worker):
    """Keeps a quarter of a megabyte for each of its first 1,000 turns, so it suits a short run."""

    kept: tuple[bytes, ...] = ()

    async def answer(self, turn: Step) -> Answer:
        self.kept = (*self.kept[-999:], b"x" * (1 << 18) + turn.user.encode())
        return await super().answer(turn)


class Orphaned(Worker):
    """Deletes a session's forks with it."""

    async def delete(self, step: Step) -> None:
        with closing(open_store(self.manager.settings.store)) as store:
            for key in store.keys("default", step.user):
                if key.session.startswith(f"{step.session}/"):
                    self.manager.session(step.user, key.session).delete()
        await super().delete(step)


class Undeleted(Worker):
    async def delete(self, step: Step) -> None:
        """Does nothing."""


class Stray(Worker):
    """Also stores a user's first message where deleting that user does not reach it."""

    async def answer(self, turn: Step) -> Answer:
        if turn.way == "add" and not turn.start:
            self.manager.session("", turn.user).add(*turn.messages)
        return await super().answer(turn)


class WrongRequest(Worker):
    """Gives each prompt the request id of the first that it made for that conversation."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.first: dict[int, str] = {}

    async def answer(self, turn: Step) -> Answer:
        answer = await super().answer(turn)
        return replace(answer, request_id=self.first.setdefault(turn.conversation, answer.request_id))


FAULTS = {
    "lost": Lost,
    "doubled": Doubled,
    "crossed": Crossed,
    "over-budget": OverBudget,
    "unanswered": Unanswered,
    "wrong-id": WrongId,
    "split-id": SplitId,
    "leak": Leak,
    "orphaned": Orphaned,
    "undeleted": Undeleted,
    "stray": Stray,
    "wrong-request": WrongRequest,
}
