from ctxmode import ContextManager
from ctxmode.formats import anthropic

thinking = {"type": "thinking", "thinking": "I need the order.", "signature": "c2lnbmVk"}
history = [
    {"role": "user", "content": "Where is order A123?"},
    {"role": "assistant", "content": [thinking, {"type": "tool_use", "id": "t1", "name": "track", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "In Leeds"}]},
]
session = ContextManager(model="claude-opus-5", budget=4000).session(user="u1", id="s1")
session.sync(anthropic.to_chat(history, system="You are a support agent."))

body = anthropic.request(session.prompt())  # client.messages.create(model=..., max_tokens=..., **body)
assert body["messages"][1]["content"][0] == thinking
assert body["system"][0]["cache_control"] == {"type": "ephemeral"}


from ctxmode.formats import responses

items = [
    {"role": "user", "content": "Where is order A123?"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"},
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "track", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "In Leeds"},
]
session = ContextManager(model="gpt-5", budget=4000).session(user="u1", id="s1")
session.sync(responses.to_chat(items))

assert responses.request(session.prompt()) == {"input": items}  # client.responses.create(model=..., **request)


from ctxmode.integrations.langchain import ContextMiddleware

manager = ContextManager(model="gpt-4o", budget=8000)
middleware = ContextMiddleware(manager)  # create_agent(model, tools, middleware=[..., middleware])


from agents import RunConfig

from ctxmode.integrations.openai_agents import ContextFilter

fit = ContextFilter(manager, identify=lambda data: (data.context.user, data.context.chat_id))
config = RunConfig(call_model_input_filter=fit)  # Runner.run(agent, input, context=..., run_config=config)


from pydantic_ai import Agent

from ctxmode.integrations.pydantic_ai import ContextCapability

agent = Agent("test", instructions="You are a support agent.", capabilities=[ContextCapability(manager)])
