"""When a prompt is compacted, how far, and what gives way."""

import itertools
import json

import pytest
from chat import assistant, calls, play, result, rounds, said, user
from models import qwen

from ctxmode import BudgetError, ContextManager


def compactions(prompts):
    return [(before, after) for before, after in itertools.pairwise(prompts) if after.epoch > before.epoch]


@pytest.mark.parametrize("strategy", ["layered", "window"])
def test_a_compaction_goes_from_the_high_watermark_to_the_low(strategy):
    manager = ContextManager(qwen(), budget=2000, strategy=strategy, recall_tokens=0)
    prompts = list(play(manager.session(), rounds(150)))
    marks = manager.snapshot(prompts[0].request_id)
    assert len(compactions(prompts)) > 5
    assert max(prompt.tokens for prompt in prompts) <= marks.high_watermark
    for before, after in compactions(prompts):
        assert before.tokens > marks.high_watermark - 80
        assert marks.low_watermark - 300 < after.tokens <= marks.low_watermark
        assert after.messages[0]["role"] == "user"
        assert ("<ctx_memory>" in after.text) == (strategy == "layered")


def test_between_compactions_the_whole_prompt_is_reused():
    prompts = list(play(ContextManager(qwen(), budget=1500).session(), rounds(80)))
    assert all(b.reused == a.tokens for a, b in itertools.pairwise(prompts) if a.epoch == b.epoch)


def test_the_full_strategy_evicts_nothing_and_says_when_it_cannot_fit():
    session = ContextManager(budget=500, strategy="full").session()
    session.add(*rounds(14))
    assert session.prompt().messages == rounds(14)
    session.add(*rounds(14))
    with pytest.raises(BudgetError, match=r"full history need \d+ tokens but the budget is 500"):
        session.prompt()


@pytest.mark.parametrize("most", [1, 2, 6])
def test_a_round_limit_holds_and_evicts_in_batches(most):
    prompts = list(play(ContextManager(max_rounds=most, strategy="window").session(), rounds(30)))
    assert max(sum(message["role"] == "user" for message in prompt.messages) for prompt in prompts) == most
    assert most < 6 or len(compactions(prompts)) <= 30 / 4


def test_the_last_two_rounds_stay_whenever_they_fit():
    messages = rounds(12, length=120)
    for turn, prompt in enumerate(play(ContextManager(budget=520).session(), messages)):
        for message in messages[max(2 * turn - 2, 0) : 2 * turn + 1]:
            assert message["content"] in said(prompt)


def test_turns_that_are_above_the_watermark_do_not_compact_on_every_turn():
    session = ContextManager(budget=1000).session()
    loop = [message for step in range(3) for message in (calls(f"c{step}", arguments="{}"), result(f"c{step}"))]
    prompts = list(play(session, [user("word " * 800), *loop, assistant("Done."), user("Thanks.")]))
    assert [prompt.epoch for prompt in prompts] == [0] * 5


@pytest.mark.parametrize("strategy", ["layered", "window"])
def test_an_oversized_message_is_cut_in_the_middle_and_kept_in_the_log(strategy):
    text = "BEGIN " + "中文 and words " * 5000 + "END"
    session = ContextManager(qwen(), budget=400, strategy=strategy).session()
    session.add(*rounds(3), user(text))
    shown = session.prompt().messages[-1]["content"]
    assert 380 < session.prompt().tokens <= 400
    assert shown.index("BEGIN") < shown.index("characters cut …]") < shown.index("END")
    assert session.messages()[-1] == user(text)
    *_, later = play(session, rounds(3)[1:])
    assert "characters cut" not in later.messages[-1]["content"]


def test_old_tool_results_are_masked_in_batches():
    messages = []
    for turn in range(30):
        messages += [user(f"Check {turn}."), calls(f"c{turn}"), result(f"c{turn}", "row " * 100), assistant("Done.")]
    prompts = list(play(ContextManager(budget=2500).session(), messages))
    masked = [said(prompt).count("is no longer shown") for prompt in prompts]
    assert max(masked) > 3
    for (before, was), (after, now) in itertools.pairwise(zip(prompts, masked, strict=True)):
        assert now == was or after.epoch > before.epoch
    assert prompts[-1].epoch <= len(prompts) // 6


def test_cut_arguments_are_still_json():
    session = ContextManager(budget=300).session()
    session.add(user("Save it."), calls("c", arguments=json.dumps({"text": "word " * 2000})), result("c"))
    arguments = session.prompt().messages[1]["tool_calls"][0]["function"]["arguments"]
    assert "characters cut" in json.loads(arguments)["arguments"]


def test_a_long_history_at_once_is_summarized_from_its_start():
    session = ContextManager(qwen(), budget=1000).session()
    session.add(user("Never call me after 21:30, order ZX-99231."), assistant("Noted."), *rounds(3000), user("ok"))
    assert session.prompt().tokens <= 1000
    assert "ZX-99231" in session.prompt().text


def test_the_budget_can_come_from_a_context_window():
    manager = ContextManager(context_window=1000, output_reserve=600)
    assert 250 < max(prompt.tokens for prompt in play(manager.session(), rounds(40))) <= 400


def test_signed_reasoning_is_stripped_from_the_turns_that_a_compaction_keeps():
    messages = [
        message | {"reasoning_content": "hm"} if message["role"] == "assistant" else message for message in rounds(40)
    ]
    prompts = list(play(ContextManager("claude-sonnet-4-5", budget=800).session(), messages))
    assert compactions(prompts)
    for before, after in compactions(prompts):
        assert ("reasoning_content" in said(before), "reasoning_content" in said(after)) == (True, False)
