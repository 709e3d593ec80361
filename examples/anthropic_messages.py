"""A conversation with Claude, within a budget and with cache breakpoints.

pip install anthropic
ANTHROPIC_API_KEY=... python examples/anthropic_messages.py
"""

from anthropic import Anthropic

from ctxmode import ContextManager
from ctxmode.formats import anthropic

MODEL = "claude-opus-5"

manager = ContextManager(model=MODEL, budget=4000, system="You are a support agent. Be brief.")
session = manager.session(user="u1", id="s1")

with Anthropic() as client:
    for question in ("I want to return order A123.", "Which order did I mention?"):
        session.add({"role": "user", "content": question})
        prompt = session.prompt()
        reply = client.messages.create(model=MODEL, max_tokens=1024, **anthropic.request(prompt))
        session.calibrate(prompt, reply.usage)
        session.add(*anthropic.to_chat(reply))
        print(f"{prompt.tokens} tokens:", *(block.text for block in reply.content if block.type == "text"))
