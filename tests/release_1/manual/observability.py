from ctxmode import ContextManager

manager = ContextManager(budget=300)
session = manager.session(user="u1")
for number in range(40):
    session.add({"role": "user", "content": f"Where is parcel {number}?"})
    prompt = session.prompt(request_id=f"trace-{number}")  # without one, an id is issued
    session.add({"role": "assistant", "content": "On its way."})

snapshot = manager.snapshot("trace-39")
assert snapshot.prompt.messages == prompt.messages
assert snapshot.missing[0].reason == "evicted"


stats = manager.stats()
assert stats["prompts"] == 40
print(f"{stats['reused_tokens'] / stats['prompt_tokens']:.0%} reused, {stats['compactions']} compactions")


from opentelemetry.sdk.metrics import MeterProvider

manager = ContextManager(metrics=MeterProvider())
