"""Forty tool rounds of a LangChain agent in 2,000 tokens. A scripted model stands in for yours, so it needs no key."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from ctxmode import ContextManager
from ctxmode.integrations.langchain import ContextMiddleware


def read_page(number: int) -> str:
    """Returns one page of the report."""
    return f"Page {number}. " + "Sales rose in the north and fell in the south. " * 10


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *args: Any, **kwargs: Any) -> "ScriptedModel":
        return self


calls = [AIMessage("", tool_calls=[{"id": f"c{n}", "name": "read_page", "args": {"number": n}}]) for n in range(40)]
model = ScriptedModel(messages=iter([*calls, AIMessage("The north did better.")]))

manager = ContextManager(budget=2000)
middleware = ContextMiddleware(manager, on_prompt=lambda prompt: print(f"{prompt.tokens} tokens, epoch {prompt.epoch}"))
agent = create_agent(model, [read_page], system_prompt="You are an analyst.", middleware=[middleware])

state = agent.invoke({"messages": [{"role": "user", "content": "Read the report."}]}, {"recursion_limit": 100})
print(state["messages"][-1].text)
