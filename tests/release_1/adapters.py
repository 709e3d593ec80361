"""Runs an agent of each framework on a named session, with a history that can be kept as JSON between releases."""

import asyncio

from frameworks import FRAMEWORKS
from langchain_core.messages import messages_from_dict, messages_to_dict
from provider import Provider, sequence
from pydantic_ai.messages import ModelMessagesTypeAdapter

from release_1.sessions import USER

APIS = {"langchain": "messages", "openai_agents": "responses", "pydantic_ai": "chat"}
SAVE = {
    "langchain": messages_to_dict,
    "openai_agents": list,
    "pydantic_ai": lambda history: ModelMessagesTypeAdapter.dump_python(history, mode="json"),
}
LOAD = {"langchain": messages_from_dict, "openai_agents": list, "pydantic_ai": ModelMessagesTypeAdapter.validate_python}


def converse(framework, manager, saved, turns):
    """Plays turns after the saved history, and returns the new history, the prompts and what each request sent.

    `turns` is given the list of prompts so far. It yields the user's text and the number of tool rounds that follow.
    """
    adapter_class, agent = FRAMEWORKS[framework]
    prompts = []
    adapter = adapter_class(manager, identify=lambda _: (USER, framework), on_prompt=prompts.append)

    async def main(provider):
        history = LOAD[framework](saved)
        options = {"instructions": "You sell plants.", "description": "Looks up a page."}
        async with agent(APIS[framework], provider.url, adapter, **options) as ask:
            for text, rounds in turns(prompts):
                provider.rounds = len(provider.requests[""]) + rounds
                history = await ask(text, history)
        return SAVE[framework](history)

    with Provider(0) as provider:
        # The provider numbers its replies by the requests that it has had, and a framework may merge equal numbers.
        provider.requests[""] += [None] * len(saved)
        history = asyncio.run(main(provider))
    return history, prompts, [sequence(body) for body in provider.requests[""][len(saved) :]]
