from ctxmode import ContextManager, Slot

manager = ContextManager(
    model="HuggingFaceTB/SmolLM2-135M-Instruct",  # a hub name, a folder, or a hosted model such as "gpt-4o"
    budget=4000,
    system="You are a support agent.",
    slots=[Slot("order_id", pattern=r"[A-Z]\d{3,}"), Slot("color", choices=["黑色", "红色"])],
)
session = manager.session(user="u1", id="s1")
session.add({"role": "user", "content": "订单 A123，不要黑色，换成红色"})
prompt = session.prompt()

prompt.messages  # for an OpenAI-compatible client
prompt.token_ids  # or for vLLM, SGLang and llama.cpp; the same ids as transformers gives
assert dict(session.slots) == {"order_id": "A123", "color": "红色"}

session.add({"role": "assistant", "content": "好的。"}, {"role": "user", "content": "When will it arrive?"})
assert session.prompt().reused == prompt.tokens  # all of the last prompt is still in the engine's cache
