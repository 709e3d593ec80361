from ctxmode import ContextManager

messages = [{"role": "user", "content": "Hello! My order is QX48213. I do not want the black one."}]
for turn in range(60):
    messages.append({"role": "assistant", "content": f"Plant {turn} likes a sunny corner and rich soil."})
    messages.append({"role": "user", "content": f"And what does plant {turn + 1} need in spring?"})

session = ContextManager(budget=900).session()
session.add(*messages)
assert "#1 user: My order is QX48213. I do not want the black one." in session.prompt().messages[0]["content"]


manager = ContextManager(budget=900, summarizer=lambda turns: "They talked about plants.")
session = manager.session()
session.add(*messages)
session.prompt()  # does not wait for the hook
manager.wait()
assert manager.stats()["guard_repairs"] == 2  # the order number and the refusal were put back
