"""Large tool results are cut down in the prompt, and stay whole under a handle."""

import asyncio
import json
import re
from itertools import pairwise

import pytest
from chat import assert_follows, assistant, calls, play, result, said, user
from openai.types.chat import ChatCompletionMessageFunctionToolCall

from ctxmode import RESULT_TOOL, ContextManager, MessageError, NotFoundError

ORDERS = json.dumps({"orders": [{"id": f"A{n}", "note": "fragile " * 9} for n in range(80)], "total": 80})
LINES = "\n".join(f"line {n}: 包裹已到达 📦" for n in range(300))


def given(content, **settings):
    session = ContextManager(**{"tools": [RESULT_TOOL], "tool_result_tokens": 200} | settings).session()
    session.add(user("Look it up."), calls("c1"), result("c1", content))
    return session


def shown(session):
    return session.prompt().messages[-1]["content"]


def reading(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": "r1", "type": "function", "function": {"name": RESULT_TOOL["function"]["name"], "arguments": text}}


def test_large_json_keeps_its_structure_and_the_log_keeps_all_of_it():
    session = given(ORDERS)
    body, mark = shown(session).rsplit("\n", 1)
    short = json.loads(body)
    assert (short["total"], short["orders"][0]["id"]) == (80, "A0")
    assert short["orders"][-1] == f"… {81 - len(short['orders'])} more items"
    assert mark == "[shortened from result-2]"
    assert session.tool_result("result-2") == session.messages()[2]["content"] == ORDERS


def test_large_text_keeps_both_ends():
    text = shown(given(LINES))
    assert re.fullmatch(r"line 0: .*\[… \d+ characters cut …].*line 299: .*", text, re.DOTALL)


@pytest.mark.parametrize(
    ("content", "settings"), [('{ "a": 1.10 }', {}), (LINES, {"tool_result_tokens": 0}), (LINES, {"strategy": "full"})]
)
def test_a_result_that_need_not_be_shortened_is_shown_byte_for_byte(content, settings):
    assert shown(given(content, budget=9000, **settings)) == content


def test_tool_fields_keep_the_named_paths_byte_for_byte():
    content = '{"price": 1.10, "debug": "x", "items": [{"name": "tea", "sku": 1}, {"name": "cup", "sku": 2}]}'
    session = given(content, tool_fields={"look_up": ["price", "items.name"]})
    assert shown(session) == '{"price":1.10,"items":[{"name":"tea"},{"name":"cup"}]}\n[shortened from result-2]'
    assert session.tool_result("result-2") == content


@pytest.mark.parametrize(
    ("tool", "content"),
    [("look_up", '{"error": "timeout"}'), ("look_up", "Timeout"), ("other", '{"price": 1, "b": 2}')],
)
def test_tool_fields_leave_errors_and_other_tools_alone(tool, content):
    assert shown(given(content, tool_fields={tool: ["price"]})) == content


def test_old_results_are_masked_at_a_compaction_before_any_turn_leaves():
    session, messages = ContextManager(budget=1500).session(), []
    for n in range(9):
        messages += [user(f"question {n}"), calls(f"c{n}"), result(f"c{n}", f"stock {n} " * 50), assistant("Done.")]
    prompts = list(play(session, messages))
    for before, prompt in pairwise(prompts):
        assert_follows(prompt, before)
    compacted = next(prompt for prompt in prompts if prompt.epoch)
    assert compacted.messages[0] == messages[0]
    assert compacted.messages[2]["content"] == "[this result is no longer shown]"
    assert said(compacted).count("no longer shown") > 1
    assert session.tool_result("result-2") == messages[2]["content"]


@pytest.mark.parametrize("handle", ["result-0", "result-3", "result--1", "result-" + "9" * 30, "", "\ud800", 2, None])
def test_a_handle_of_no_result_is_not_found(handle):
    with pytest.raises(NotFoundError):
        given(ORDERS).tool_result(handle)


def test_a_handle_means_nothing_in_another_session():
    manager = ContextManager()
    manager.session("u").add(user("Look it up."), calls("c1"), result("c1", ORDERS))
    assert manager.session("u").answer_result_call(reading({"handle": "result-2"}))["content"].startswith("Error")


@pytest.mark.parametrize("content", [ORDERS, LINES], ids=["json", "text"])
@pytest.mark.parametrize("settings", [{}, {"tool_result_tokens": None, "budget": 900}, {"tool_result_tokens": 0}])
def test_the_model_can_read_a_whole_result_in_pages_that_are_not_shortened(content, settings):
    session, read, offset = given(content, **settings), [], 0
    while offset is not None:
        call = reading({"handle": "result-2", "offset": offset})
        page = session.answer_result_call(call)
        session.add(assistant(None, tool_calls=[call]), page)
        assert session.prompt().messages[-1] == page
        text, more = re.fullmatch(r"(.*?)(?:\n\[continues at offset (\d+) of \d+])?", page["content"], re.S).groups()
        read.append(text)
        offset = more and int(more)
    assert "".join(read) == content
    assert 1 < len(read) < 40


def test_a_call_may_be_an_sdk_object_and_the_session_async():
    async def main():
        session = ContextManager().async_session()
        await session.add(user("Look it up."), calls("c1"), result("c1", "in stock"))
        call = ChatCompletionMessageFunctionToolCall(**reading({"handle": "result-2", "offset": "3"}))
        return await session.answer_result_call(call), await session.tool_result("result-2")

    assert asyncio.run(main()) == ({"role": "tool", "tool_call_id": "r1", "content": "stock"}, "in stock")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        *[(text, "JSON object") for text in ("", "{", "[]", "null", "[" * 5000)],
        *[(arguments, "handle") for arguments in ({}, {"handle": 2}, {"handle": "result-0"}, {"handle": "\ud800"})],
        *[({"handle": "result-2", "offset": n}, "offset") for n in (-1, 1.5, 10**30, "next", [1], float("nan"))],
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_arguments_get_a_message_that_tells_the_model_what_to_change(arguments, hint):
    answer = given(ORDERS).answer_result_call(reading(arguments))
    assert answer["tool_call_id"] == "r1"
    assert re.match(f"Error: .*{hint}", answer["content"])


@pytest.mark.parametrize("call", [calls("c1")["tool_calls"][0], calls("c1"), "result-2", None])
def test_anything_but_a_call_of_the_tool_is_refused(call):
    with pytest.raises(MessageError, match="read_tool_result"):
        given(ORDERS).answer_result_call(call)
