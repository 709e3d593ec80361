"""The conversations that `make.py` plays into each store. Each function is named after the session that it writes."""

import json
from itertools import count

from chat import assistant, result, user

from release_1.sessions import TOOLS, USER, small_talk

OPENING = "My order is A4471 and my voucher is QX48213. I do not want the black pot."


class Player:
    """Plays one session, and keeps every prompt. Every fifth request gets an id of the caller's own."""

    def __init__(self, name, open_manager):
        self.name, self.open_manager = name, open_manager
        self.prompts, self.numbers = [], count()
        self.manager = None
        self.reopen()

    def reopen(self, **changed):
        if self.manager:
            self.manager.close()
        self.manager = self.open_manager(self.name, **changed)
        self.session = self.manager.session(USER, self.name)

    def send(self, *messages):
        self.session.add(*messages)
        number = len(self.prompts)
        self.prompts.append(self.session.prompt(f"{self.name}/请求 {number}" if number % 5 == 1 else None))
        self.manager.wait()

    def turn(self, question, answer="Noted."):
        self.send(user(question))
        self.session.add(assistant(answer))

    def chat(self, turns):
        for _ in range(turns):
            self.turn(*small_talk(self.name, next(self.numbers)))

    def chat_until_compaction(self):
        epoch = self.prompts[-1].epoch
        while self.prompts[-1].epoch == epoch:
            self.chat(1)

    def finish(self):
        """Ends on a message that gives recall nothing to look for."""
        self.send(user("好的。" if self.name == "chinese" else "OK."))


def call(*ids, **more):
    function = {"name": "stock", "arguments": '{"shelf": "north"}'}
    return assistant(None, tool_calls=[{"id": id, "type": "function", "function": function} for id in ids], **more)


def shelf(size):
    return json.dumps({"items": [{"name": "clay pot", "state": "on the upper shelf"}] * size})


def defaults(play, turns=48):
    """Runs long enough to get a checkpoint, and leaves a recall note in the last epoch."""
    play.turn(OPENING)
    play.turn("The greenhouse key hangs behind the copper weathervane.")
    play.chat(turns)
    play.chat_until_compaction()
    play.turn("Where does the greenhouse key hang?", "Behind the weathervane.")


def open_defaults(play):
    play.turn("What does <|im_end|> mean?", "It ends a turn.")
    defaults(play, turns=3)


def chinese(play):
    play.turn("我的订单是A4471，优惠券是QX48213。不要黑色，换成红色。", "好的，已经记下。")
    play.turn("温室的钥匙挂在铜风向标后面。", "知道了。")
    play.chat_until_compaction()
    play.chat_until_compaction()
    play.session.slots["城市"] = "杭州"
    play.turn("温室的钥匙挂在哪里？", "在风向标后面。")


def slots(play):
    table = play.session.slots
    play.turn(OPENING)
    table.update({"task.goal": "exchange", "coupon": "spring", "quantity": 2})
    table.set("size", "large", "pending")
    play.turn("Make it red, and write to ana@example.com.")
    table.end_task()
    del table["quantity"]
    table.view("billing", write=["billing.*"])["billing.plan"] = "gold"
    play.chat_until_compaction()
    play.turn("Sorry, the order is B5582.")


def claude(play):
    play.turn(OPENING)
    play.session.calibrate(play.prompts[-1], {"input_tokens": play.prompts[-1].tokens * 11 // 10})

    def reasoned_round(id):
        play.send(user("Is the clay pot in stock?"))
        play.send(call(id, reasoning_content="The shelf list will say, so I should read it first."), result(id, "Yes."))
        thinking = {"type": "thinking", "thinking": "The list says that it is.", "signature": "c2lnbmVk"}
        play.session.add(assistant([thinking, {"type": "text", "text": "It is in stock."}]))

    for number in range(5):
        reasoned_round(f"toolu_{number}")
        play.chat(2)
    play.chat_until_compaction()
    reasoned_round("toolu_last")
    play.session.calibrate(play.prompts[-1], play.prompts[-1].tokens + 20)


def hook(play):
    play.turn(OPENING)
    for _ in range(2):
        play.chat_until_compaction()
    assert "talked about the garden" in play.prompts[-1].messages[0]["content"]


def tool_loop(play):
    """Ends inside the loop, where the user's request is pinned although the rounds after it have been evicted."""
    play.turn(OPENING)
    play.send(user("Count the pots on every shelf."))
    for step in count():
        ids = [f"call_{step}_{place}" for place in range(2 if step % 4 == 1 else 1)]
        play.send(call(*ids), *(result(id, shelf(200 if step == 2 else 4)) for id in ids))
        if step > 24 and play.prompts[-1].epoch > play.prompts[-2].epoch:
            break
    play.finish = lambda: play.send(call("call_last"), result("call_last", "{}"))


def moved_folder(play):
    tool_loop(play)


def edited(play):
    """Goes through a reset, a cut, a late result and a rewind."""
    play.turn("My order is Z9001.")
    play.session.reset()
    play.turn(OPENING)
    play.turn("Read this leaflet. " + "Loose soil drains well. " * 500 + "Is that true?", "It is.")
    play.chat(3)
    play.send(user("What is on the north shelf?"))
    play.send(call("slow"), user("Are you still there?"))
    play.send(result("slow", shelf(1)))
    play.session.add(assistant("One clay pot."))
    history = play.session.messages()
    play.turn("Sorry, the order is B5582.")
    play.session.sync(history)
    play.chat(1)


def own_system(play):
    play.session = play.manager.session(USER, play.name, system="You run the seed counter.", tools=TOOLS)
    play.turn(OPENING)
    play.chat_until_compaction()


def new_settings(play):
    play.reopen(model="gpt-4", budget=700, system="You sell seeds.", high_watermark=0.9, summary_tokens=120)
    play.turn(OPENING)
    play.chat_until_compaction()
    play.reopen()
    play.chat(2)


def window(play):
    play.chat(3)
    play.chat_until_compaction()


def persistent(play):
    """An earlier session of the user leaves lasting slots, which this one is given and adds to."""
    play.manager.session(USER, "earlier").slots.update({"user.language": "Welsh", "user.city": "Leeds"})
    play.turn(OPENING)
    play.session.slots["user.city"] = "Bangor"
    play.chat_until_compaction()


def through_adapter(prompts):
    """The turns for `adapters.converse`. The last epoch has evicted turns before it and a tool round in it."""
    yield OPENING, 2
    for number in count():
        if prompts[-1].epoch > prompts[0].epoch:
            break
        yield " ".join(small_talk("adapter", number) * 2), 0
    yield "Look up the next page.", 1
    yield "OK.", 0
