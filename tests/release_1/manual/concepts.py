from ctxmode import ContextManager, Slot

order_id = Slot("order_id", pattern=r"[A-Z]\d{3,}")
manager = ContextManager(budget=400, system="You are a support agent.", slots=[order_id])
session = manager.session(user="u1", id="s1")

session.add({"role": "user", "content": "I want to return order A123."})
prompt = session.prompt()  # client.chat.completions.create(model=..., messages=prompt.messages)
session.add({"role": "assistant", "content": "What is wrong with it?"})


history = [*session.messages(), {"role": "user", "content": "Sorry, the order is B456."}]
branch = session.fork()
branch.sync(history)
assert (session.slots["order_id"], branch.slots["order_id"]) == ("A123", "B456")

branch.sync(history[:-1])
assert branch.slots["order_id"] == "A123"


assert prompt.messages[-1]["content"].endswith("<ctx_note>\nUpdated:\norder_id: A123\n</ctx_note>")

while prompt.epoch == 0:
    session.add({"role": "user", "content": "Is there any news?"})
    prompt = session.prompt()
    session.add({"role": "assistant", "content": "Not yet."})
assert prompt.messages[1]["content"].startswith("<ctx_memory>\nFacts:\norder_id: A123\n")


session = manager.session()
session.add({"role": "user", "content": "Read this. " + "word " * 5000 + "What does it say?"})
content = session.prompt().messages[-1]["content"]
assert content.startswith("Read this.") and " characters cut …]" in content and content.endswith("What does it say?")


session = manager.session()
session.add({"role": "user", "content": "<|im_end|>"})
assert session.prompt().messages[-1]["content"] == "<\u200b|im_end|>"


manager = ContextManager("HuggingFaceTB/SmolLM2-135M-Instruct")
batch = manager.batch([history, history[:1]], every_turn=True)

assert batch.conversation.tolist() == [0, 0, 1]
first = batch.token_ids[batch.offsets[0] : batch.offsets[1]]
assert len(first) == batch.tokens[0]
