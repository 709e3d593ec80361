"""`prompt.message_index` gives each token's message, for any template."""

import models
import numpy as np
import pytest
from chat import TOOLS, assistant, calls, play, result, rounds, system, user

from ctxmode import ContextManager, ModelError, TemplateError

CHAT = [user("apricot one"), assistant("banana two"), user("cherry 三"), assistant("damson four"), user("elder five")]
LOOP = [user("apricot"), calls("a", arguments='{"order": "banana"}'), result("a", "cherry"), assistant("damson")]


def pieces(prompt, count):
    decode = models.reference(models.qwen()).decode
    return [decode(prompt.token_ids[prompt.message_index == index].tolist()) for index in range(count)]


@pytest.mark.parametrize("name", sorted(file.stem for file in models.templates().iterdir()))
def test_each_message_has_its_own_text_and_no_other(name):
    manager = ContextManager(models.qwen(), chat_template=models.template(name), budget=10**5)
    words = ["apricot", "banana", "cherry", "damson", "elder"]
    for history, tools in ((CHAT, None), ([*LOOP, user("elder")], TOOLS)):
        session = manager.session(tools=tools)
        session.add(*history)
        try:
            prompt = session.prompt()
        except TemplateError:
            assert tools
            continue
        shown = [[word] * (word in prompt.text) for word in words]
        assert [[word for word in words if word in piece] for piece in pieces(prompt, 5)] == shown


@pytest.mark.parametrize("name", ["qwen2_5", "gemma3", "phi3"])
def test_a_message_ends_where_transformers_ends_the_conversation_up_to_it(name):
    template = models.template(name).replace("{{ eos_token }}", "")
    session = ContextManager(models.qwen(), chat_template=template).session()
    session.add(*CHAT)
    prompt, reference = session.prompt(), models.reference(models.qwen())
    for index in range(len(CHAT)):
        upto = reference.apply_chat_template(CHAT[: index + 1], chat_template=template, tokenize=False)
        last = np.flatnonzero(prompt.message_index == index)[-1]
        assert reference.decode(prompt.token_ids[: last + 1].tolist()) == upto


def test_places_are_those_of_the_history_after_a_compaction_and_the_rest_has_none():
    session = ContextManager(models.qwen(), budget=400, system="Be brief.").session()
    *_, prompt = play(session, [system("Be kind."), *rounds(40)[:-1]])
    places, history = prompt.message_index, session.messages()
    assert (prompt.epoch > 0, places[0], places[-1], places.max()) == (True, -1, -1, len(history) - 1)
    texts = pieces(prompt, len(history))
    assert all(history[index]["content"] in texts[index] for index in set(places.tolist()) - {-1})
    assert "Be kind." in texts[0]


def test_a_hosted_model_has_no_tokens_to_index():
    with pytest.raises(ModelError, match="hosted"):
        _ = ContextManager().session().prompt().message_index
