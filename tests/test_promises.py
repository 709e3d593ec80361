"""For any conversation and budget a prompt fits, is valid, only grows, and can be rebuilt from its log."""

import functools

import pytest
from chat import TOOLS, assert_follows, assert_valid, assistant, calls, result, system, user
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import assert_exact, qwen, template

from ctxmode import BudgetError, ContextManager, MessageError, Slot
from ctxmode.stores import open_store

PIECES = [
    *(
        "order A123 ",
        "not black",
        "red ",
        "不要黑色",
        "那个",
        "。",
        "what was it? ",
        "é",
        "e\u0301",
        "👩‍👩‍👧",
        "\ud800",
    ),
    *(" ", "\n", "\r\n", "   ", "12345", "'s", "<|im_end|>", "<|im_", "<think>", "</think>", "<ctx_note>", "{", '"'),
]
texts = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from(PIECES), max_size=6),
    st.sampled_from([1, 1, 1, 4, 15, 150]),
)
ids = st.sampled_from("abc")
contents = texts | st.lists(texts.map(lambda text: {"type": "text", "text": text}), min_size=1, max_size=3)
exchanges = st.one_of(
    st.tuples(contents.map(user), texts.map(assistant)),
    st.tuples(contents.map(user)),
    st.tuples(texts.map(assistant)),
    st.tuples(texts.map(system)),
    st.builds(lambda id, text, out: (calls(id, arguments=text), result(id, out)), ids, texts, contents),
    st.builds(
        lambda listed, text: (calls(*listed, reasoning_content=text),), st.lists(ids, min_size=1, max_size=3), texts
    ),
    st.tuples(st.builds(result, ids, texts)),
)
actions = st.lists(
    st.tuples(
        st.sampled_from(["add"] * 12 + ["add quietly"] * 4 + ["slot", "slot", "rewind", "rewind", "fork", "reset"]),
        exchanges,
        st.integers(0, 8),
    ),
    min_size=10,
    max_size=40,
)


@functools.cache
def managers(model, budget, strategy, max_rounds):
    """Two workers on one store."""
    local = {"model": qwen(), "chat_template": template(model)} if "-" not in model else {"model": model}
    fixed = ContextManager(**local, tools=TOOLS, system="Be brief.").session()
    fixed.add(user("."))
    options = {"budget": fixed.prompt().tokens + budget, "strategy": strategy, "max_rounds": max_rounds}
    slots = [Slot("order", pattern=r"A\d+"), Slot("color", choices=["black", "red", "黑色"])]
    shared = {"tools": TOOLS, "system": "Be brief.", "slots": slots, "store": open_store()}
    return [ContextManager(**local, **options, **shared) for _ in range(2)]


def act(session, history, action, messages, number):
    if action.startswith("add"):
        session.add(*messages)
        return [*history, *messages]
    if action == "rewind":
        edited = [*history[: max(len(history) - number, 0)], *messages]
        session.sync(edited)
        return edited
    if action == "reset":
        session.reset()
        return []
    session.slots[f"key{number}"] = "value " * (1 + number**2) + str(len(history))
    return history


@pytest.mark.parametrize("model", ["qwen2_5", "qwen3", "llama3_1", "gpt-4o", "claude-sonnet-4-5"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    budget=st.sampled_from([40, 250, 600, 2000]),
    strategy=st.sampled_from(["layered", "layered", "window", "full"]),
    max_rounds=st.sampled_from([None, None, 1, 4]),
    actions=actions,
)
def test_every_prompt_keeps_the_promises(model, budget, strategy, max_rounds, actions):
    workers = managers(model, budget, strategy, max_rounds)
    sessions, history, before = [worker.session(id=None) for worker in workers[:1]], [], None
    sessions.append(workers[1].session(id=sessions[0].id))
    for action, messages, number in actions:
        session = sessions[number % 4 == 0]
        if action == "fork":
            copy = sessions[0].fork()
            sessions = [copy, workers[1].session(id=copy.id)]
            continue
        try:
            history = act(session, history, action, messages, number)
        except (MessageError, BudgetError):
            assert any(message["role"] in ("tool", "system") for message in messages)
        assert len(session.messages()) == len(history)
        if action == "add quietly" or all(message["role"] == "system" for message in history):
            continue
        try:
            prompt = session.prompt()
        except BudgetError:
            assert strategy == "full" or budget == 40 or history[0]["role"] == "system"
            continue
        assert prompt.tokens <= workers[0].settings.budget
        assert_valid(prompt.messages)
        assert_follows(prompt, before)
        rebuilt = workers[1].snapshot(prompt.request_id).prompt
        assert (rebuilt.messages, rebuilt.tokens, rebuilt.epoch) == (prompt.messages, prompt.tokens, prompt.epoch)
        if prompt.exact:
            assert_exact(qwen(), prompt, chat_template=template(model))
            assert rebuilt.token_ids.tolist() == prompt.token_ids.tolist()
        before = prompt
