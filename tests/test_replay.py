"""`ctxmode replay` reports what sessions would have sent."""

import pytest
from command_line import SUPPORT, chat, printed, read_lines, refused, reported, write_lines

from ctxmode import ContextManager


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def test_the_demo_compacts_and_beats_the_sliding_window():
    totals = reported("replay", SUPPORT)
    window, full = totals["sliding_window"], totals["full_history"]
    assert totals["compactions"] >= totals["conversations"]
    assert totals["largest_prompt"] <= totals["budget"] < full["largest_prompt"]
    assert totals["over_budget"] == window["over_budget"] == full["compactions"] == 0 < full["over_budget"]
    assert totals["prompt_tokens"] - totals["reused_tokens"] < window["prompt_tokens"] - window["reused_tokens"]
    row = next(line for line in printed("replay", SUPPORT).splitlines() if "Tokens sent" in line)
    assert row.split()[2:] == [f"{each['prompt_tokens']:,}" for each in (totals, window, full)]


def test_totals_and_requests_are_those_of_a_session(tmp_path):
    messages = chat(60)
    session = ContextManager(budget=600).session(user="u")
    prompts = []
    for question, answer in zip(messages[::2], messages[1::2], strict=True):
        session.add(question)
        prompts.append(session.prompt())
        session.add(answer)

    path = write_lines(tmp_path / "in", {"id": "first", "messages": messages})
    totals = reported("replay", path, "--budget", 600, "--out", tmp_path / "out")
    assert totals["requests"] == 60
    assert totals["prompt_tokens"] == sum(prompt.tokens for prompt in prompts)
    assert totals["reused_tokens"] == sum(prompt.reused for prompt in prompts)
    assert totals["compactions"] == prompts[-1].epoch > 0
    requests = read_lines(tmp_path / "out")
    assert [request["messages"] for request in requests] == [prompt.messages for prompt in prompts]
    assert [(request["conversation"], request["request"]) for request in requests] == [("first", n) for n in range(60)]


@pytest.mark.parametrize("words", [3, 12, 60])
def test_the_sliding_window_has_the_newest_rounds_that_fit(tmp_path, words):
    messages = chat(70, words=words)
    unlimited = ContextManager(strategy="full", budget=10**6)
    sizes = []
    for end in range(1, len(messages), 2):
        suffixes = unlimited.batch([messages[start:end] for start in range(0, end, 2)], ids=False).tokens
        sizes.append(int(suffixes[suffixes <= 900].max()))
    totals = reported("replay", write_lines(tmp_path / "in", messages), "--budget", 900)
    window, late = totals["sliding_window"], totals["full_history"]["over_budget"]
    assert window["prompt_tokens"] == sum(sizes)
    assert 0 < window["prompt_tokens_once_full"] == sum(sizes[-late:])


def test_a_prompt_is_made_wherever_a_model_would_be_called(tmp_path):
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    results = [{"role": "tool", "tool_call_id": id, "content": f"result {id}"} for id in "ab"]
    asking = {"role": "assistant", "content": None, "tool_calls": calls}
    messages = [assistant("hello"), user("1"), user("2"), asking, *results, assistant("3"), assistant("4"), user("5")]
    totals = reported("replay", write_lines(tmp_path / "in", messages), "--out", tmp_path / "out")
    requests = read_lines(tmp_path / "out")
    assert [request["messages"][-1]["content"] for request in requests] == ["2", "result b", "5"]
    assert (totals["requests"], totals["prompt_tokens"]) == (3, sum(request["tokens"] for request in requests))


def test_a_conversation_that_cannot_fit_is_named(tmp_path):
    path = write_lines(tmp_path / "in", chat(1), [{"role": "system", "content": "rule " * 500}, user("hi")])
    assert f"{path}:2: " in refused("replay", path, "--budget", 300)


@pytest.mark.parametrize(("option", "value"), [("--budget", -5), ("--store", "carrier-pigeon://")])
def test_a_bad_option_is_named(option, value):
    assert option[2:] in refused("replay", SUPPORT, option, value)


def test_options_override_the_settings_file_and_its_store_is_left_alone(tmp_path):
    config = tmp_path / "settings.yaml"
    config.write_text("context_window: 900\noutput_reserve: 200\nstore: sqlite:///live.db\n")
    path = write_lines(tmp_path / "in", chat(3))
    assert reported("replay", path, "--config", config, "--out", tmp_path / "out")["budget"] == 700
    assert reported("replay", path, "--config", config, "--budget", 500)["budget"] == 500
    assert not (tmp_path / "live.db").exists()


def test_gold_values_are_sought_in_the_last_prompt(tmp_path):
    messages = [user("My order is ZX-90417."), assistant("Noted, yes."), *chat(40), user("Send it to New  York.")]
    slots = {"order": ["zx-90417"], "city": ["NYC", "New York"], "unsaid": ["Paris"], "flag": ["yes"], "short": ["it"]}
    state = [{"after": 0, "slots": {"order": ["order"]}}, {"after": 82, "slots": slots}]
    totals = reported("replay", write_lines(tmp_path / "in", {"messages": messages, "state": state}), "--budget", 800)
    assert totals["sliding_window"]["values_kept"] == 0.5
    assert totals["values_kept"] == totals["full_history"]["values_kept"] == 1
    assert totals["evidence_recalled"] is None


def test_gold_evidence_is_sought_after_each_question(tmp_path):
    messages = [user("My tortoise is called Biscuit."), assistant("Lovely."), *chat(100)]
    qa = [
        {"question": "What is my tortoise called?", "evidence": [0, 201], "category": 1},
        {"question": "What is my hamster called?", "evidence": [3], "category": 5},
        {"question": "Why?", "evidence": []},
    ]
    path = write_lines(tmp_path / "in", {"messages": messages, "qa": qa})
    totals = reported("replay", path, "--budget", 1500)
    assert (totals["evidence_recalled"], totals["sliding_window"]["evidence_recalled"]) == (1, 0.5)
    assert "Evidence recalled" in printed("replay", path)
