"""Each form of a long prompt is made from the last prompt's, and is the same as one that is made afresh."""

import json

import pytest
from chat import TOOLS, assistant, calls, play, requests, result, rounds, tool_rounds, user
from models import assert_exact, qwen, template

from ctxmode import ContextManager, MessageError


def forms(prompt):
    return prompt.messages, prompt.text, prompt.to_json(), prompt.token_ids_json()


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_forms_follow_compactions_documents_edits_and_earlier_prompts(name):
    manager = ContextManager(qwen(), chat_template=template(name), budget=6500, tools=TOOLS)
    session, histories, prompts = manager.session(), requests(tool_rounds(70)), []
    for turn, history in enumerate(histories[55:]):
        edited = [*history[:-1], {**history[-1], "content": "订正😀"}]
        for each in [history, edited, history][: 3 if turn % 9 == 0 else 1]:
            session.sync(each)
            prompts.append(session.prompt(context=["订单 A1"] if turn % 7 == 0 else None))
            forms(prompts[-1])
    assert prompts[-1].dropped["evicted"]
    assert sum(prompt.tokens > 4096 for prompt in prompts) > 50
    for prompt in [*prompts[::3], *prompts[::-11]]:
        assert forms(prompt) == forms(manager.snapshot(prompt.request_id).prompt)
        assert json.loads(prompt.token_ids_json()) == prompt.token_ids.tolist()
    assert_exact(qwen(), prompts[-1], chat_template=template(name))


def test_a_caller_who_changes_the_messages_changes_nothing_else():
    session = ContextManager(budget=10**5).session()
    history = [*rounds(300), user([{"type": "text", "text": "a"}]), calls("c1"), result("c1")]
    session.add(*history)
    messages = session.prompt().messages
    messages[0]["content"] = "changed"
    messages[-3]["content"][0]["text"] = "changed"
    messages[-2]["tool_calls"][0]["function"].clear()
    assert session.prompt().messages == history


@pytest.mark.parametrize("value", [1, True, 1.5, 2**63, None, "1", [1], {"a": 1}], ids=repr)
def test_sync_sees_a_change_of_any_value(value):
    session = ContextManager().session()
    for other in (0, False, 1, True, 1.5, 2**63 + 1, "1", [1, 1], [2], {"a": 2}, {"b": 1}):
        for each in (value, other):
            session.sync([user("a"), assistant("b", data={"arguments": {"x": each}}), user("c")])
            assert repr(session.messages()[1]["data"]["arguments"]["x"]) == repr(each)


def test_sync_names_a_bad_message_by_its_place_in_the_whole_history():
    session = ContextManager().session()
    session.add(*rounds(2))
    for bad in ({"role": "robot"}, result("none")):
        with pytest.raises(MessageError, match="message 4"):
            session.sync([*rounds(2), bad])


def test_a_stateless_sync_gives_the_prompts_of_a_session_that_saw_every_turn():
    manager, messages = ContextManager(qwen(), budget=700), tool_rounds(30)
    pairs = list(zip(requests(messages), play(manager.session(), messages), strict=True))
    for history, expected in pairs[::5]:
        session = manager.session(mode="stateless")
        session.sync(history)
        assert session.prompt().text == expected.text


# Dashes have few tokens, so a sample of the text makes the history seem smaller than it is.
@pytest.mark.parametrize("task", ["Do it.", "-" * 20_000], ids=["plain", "dashes"])
@pytest.mark.parametrize("is_inline", [False, True])
def test_a_cold_history_compacts_where_reasoning_filled_a_prompt_that_is_small_again(is_inline, task):
    thought = "Let me think about this. " * 20
    reasoning = {"content": f"<think>{thought}</think>"} if is_inline else {"reasoning_content": thought}
    loop = [message for step in range(12) for message in (calls(f"c{step}", **reasoning), result(f"c{step}"))]
    history = [user(task), *loop, assistant("Done."), *rounds(2), user("Thanks.")]
    manager = ContextManager(qwen(), chat_template=template("qwen3"), budget=1400)
    *_, live = play(manager.session(), history)
    assert live.epoch
    assert manager.fit(history, mode="stateless").text == live.text
