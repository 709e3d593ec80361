"""Forty tool rounds of a Pydantic AI agent in 2,000 tokens. A scripted model stands in, so it needs no key."""

import asyncio

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from ctxmode import ContextManager
from ctxmode.integrations.pydantic_ai import ContextCapability


def read_page(number: int) -> str:
    """Returns one page of the report."""
    return f"Page {number}. " + "Sales rose in the north and fell in the south. " * 10


calls = [ModelResponse([ToolCallPart("read_page", {"number": n})]) for n in range(40)]
script = iter([*calls, ModelResponse([TextPart("The north did better.")])])
model = FunctionModel(lambda messages, info: next(script))

manager = ContextManager(budget=2000)
fit = ContextCapability(manager, on_prompt=lambda prompt: print(f"{prompt.tokens} tokens, epoch {prompt.epoch}"))
agent = Agent(model, instructions="You are an analyst.", tools=[read_page], capabilities=[fit])

print(asyncio.run(agent.run("Read the report.")).output)
