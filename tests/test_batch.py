"""A batch gives what sessions give, one conversation at a time."""

import multiprocessing

import numpy as np
import pytest
from chat import TOOLS, assistant, play, result, rounds, system, tool_rounds, user
from models import qwen

from ctxmode import ContextManager, MessageError, ModelError, SettingsError

RECORDS = [{"messages": tool_rounds(seed + 1, seed), "tools": TOOLS if seed % 3 else None} for seed in range(12)]


@pytest.mark.parametrize("threads", [1, 4])
def test_a_batch_equals_its_sessions(threads):
    manager = ContextManager(qwen(), budget=900)
    batch = manager.batch(RECORDS, every_turn=True, threads=threads)
    expected = [
        (number, prompt.token_ids.tolist(), prompt.tokens, prompt.reused, prompt.epoch)
        for number, record in enumerate(RECORDS)
        for prompt in play(manager.session(tools=record["tools"]), record["messages"])
    ]
    ids = [batch.token_ids[start:end].tolist() for start, end in zip(batch.offsets, batch.offsets[1:], strict=False)]
    assert list(zip(batch.conversation, ids, batch.tokens, batch.reused, batch.epoch, strict=True)) == expected
    assert batch.epoch.max() > 0


def test_by_default_each_conversation_gives_one_request():
    manager, conversations = ContextManager(budget=300), [rounds(count)[:-1] for count in (1, 50)]
    batch = manager.batch(iter(conversations), ids=False)
    for messages, tokens in zip(conversations, batch.tokens, strict=True):
        session = manager.session()
        session.add(*messages)
        assert session.prompt().tokens == tokens
    assert batch.token_ids is None
    assert len(manager.batch([])) == 0


@pytest.mark.parametrize("bad", [[user("a"), result("none")], [user("a"), {}], "text", user("a")])
def test_an_error_names_its_conversation(bad):
    with pytest.raises(MessageError) as caught:
        ContextManager().batch([rounds(1)] * 7 + [bad] * 3, ids=False)
    assert caught.value.conversation == 7
    assert "conversation 7" in caught.value.__notes__[0]


def test_tools_may_be_an_array_as_a_data_frame_holds_them():
    records = [{"messages": rounds(1), "tools": tools} for tools in (np.array(TOOLS * 2), TOOLS * 2)]
    first, second = ContextManager().batch(records, ids=False).tokens
    assert first == second


@pytest.mark.parametrize("name", ["ids", "every_turn", "threads"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(SettingsError, match=name):
        ContextManager().batch([], **{name: "no"})


def test_a_hosted_model_has_no_ids():
    with pytest.raises(ModelError, match="hosted"):
        ContextManager().batch([rounds(1)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_batch_works_after_fork():
    manager, forking = ContextManager(qwen(), budget=900), multiprocessing.get_context("fork")
    expected, answers = manager.batch(RECORDS, threads=2).tokens.tolist(), forking.Queue()
    child = forking.Process(target=lambda: answers.put(manager.batch(RECORDS, threads=2).tokens.tolist()), daemon=True)
    child.start()
    assert answers.get(timeout=60) == expected


def test_a_conversations_own_system_prompt_counts_and_a_reminder_delays_no_request():
    manager, messages = ContextManager(qwen()), [user("a"), system("Be kind."), assistant("b")]
    session = manager.session(system="Answer in French.")
    session.add(*messages[:2])
    batch = manager.batch([{"messages": messages, "system": "Answer in French."}], every_turn=True)
    assert batch.token_ids.tolist() == session.prompt().token_ids.tolist()
