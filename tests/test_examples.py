"""Every example runs as its docstring says, and some also against a real `llama-server`."""

import itertools
import json
import os
import re
import subprocess
import sys

import httpx
import models
import numpy as np
import pytest
from free_threaded import is_absent
from llama_server import llama_server
from provider import SUMMARY, Provider, check_messages, check_responses
from servers import Http, Redis, wait_until

from ctxmode import ContextManager

EXAMPLES = models.ROOT / "examples"


def run(script, *arguments, **environment):
    command = [sys.executable, EXAMPLES / script, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def chat_service(model, url, redis, budget):
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "chat_service:app"]
    settings = {
        "MODEL": str(model),
        "STORE": redis.url,
        "BUDGET": str(budget),
        "REPLY_TOKENS": "8",
        "HOOK_TIMEOUT": "150",
    }
    return Http(*command, OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="none", **settings)


def say(service, text, user="u1"):
    return httpx.post(f"{service.url}/sessions/s1", headers={"X-User": user}, json={"text": text}, timeout=120)


def question(number):
    return f"Question {number}: where is the parcel that I sent to you last week, and when will it arrive?"


@pytest.mark.parametrize("script", ["langchain_agent.py", "openai_agents_agent.py", "pydantic_ai_agent.py"])
def test_agent_finishes_forty_rounds_in_budget(script):
    if is_absent(script):
        pytest.skip("LangChain has no free-threaded build")
    output = run(script, PYDANTIC_AI_NO_VERSION_CHECK="1")
    requests = re.findall(r"(\d+) tokens, epoch (\d+)", output)
    assert len(requests) == 41
    assert max(int(tokens) for tokens, _ in requests) <= 2000
    assert int(requests[-1][1]) > 0
    assert output.endswith("The north did better.\n")


@pytest.mark.parametrize(
    ("script", "vendor", "check"),
    [("anthropic_messages.py", "ANTHROPIC", check_messages), ("openai_responses.py", "OPENAI", check_responses)],
)
def test_provider_gets_its_own_reasoning_back(script, vendor, check):
    with Provider(rounds=0) as provider:
        output = run(script, **{f"{vendor}_BASE_URL": provider.url, f"{vendor}_API_KEY": "none"})
    _, second = provider.requests[""]
    check(second)
    assert "Step 1 is next." in json.dumps(second)
    assert output.count("All done.") == 2


@pytest.mark.parametrize("server", ["llama.cpp", "vllm", "sglang"])
def test_token_ids_are_those_of_the_conversation(server):
    with Provider(rounds=0) as provider:
        output = run("token_ids.py", "--url", provider.url, "--model", models.qwen(), "--server", server)
    last = provider.requests[""][-1]
    text = models.reference(models.qwen()).decode(last.get("prompt") or last["input_ids"])
    assert text.endswith("All done.<|im_end|>\n<|im_start|>user\nThank you.<|im_end|>\n<|im_start|>assistant\n")
    assert output.count("7 cached by the server") == 4


@pytest.mark.parametrize("server", ["llama.cpp", "vllm"])
def test_llama_server_has_cached_what_was_reused(server):
    """It has vLLM's endpoint too. Its cache also holds the reply that it wrote, so it may find more."""
    with llama_server() as (url, _):
        output = run("token_ids.py", "--url", url, "--model", models.SMOLLM, "--server", server)
    _, *later = (map(int, row) for row in re.findall(r"(\d+) tokens, (\d+) reused, (\d+) cached", output))
    assert len(later) == 3
    assert all(0 < reused <= cached < tokens for tokens, reused, cached in later)


def test_a_rollout_on_llama_server_reuses_each_prompt_and_reply(tmp_path):
    with llama_server() as (url, gguf):
        output = run("rollout.py", "--url", url, "--model", gguf, "--out", tmp_path / "out.npz")
    turns = [
        tuple(map(int, row)) for row in re.findall(r"epoch (\d+), (\d+) tokens, (\d+) cached, (\d+) sampled", output)
    ]
    # The server never reads the last id that it samples, so its cache cannot have that one.
    kept = [
        cached == tokens + sampled - 1
        for (epoch, tokens, _, sampled), (later, _, cached, _) in itertools.pairwise(turns)
        if later == epoch
    ]
    assert len(kept) >= 5
    assert all(kept), output
    with np.load(tmp_path / "out.npz") as arrays:
        assert len(arrays["token_ids"]) == len({epoch for epoch, *_ in turns}) > 1
        assert arrays["loss_mask"].sum() == sum(sampled for *_, sampled in turns)
        assert arrays["logprobs"][arrays["loss_mask"]].mean() < 0
        assert not arrays["logprobs"][~arrays["loss_mask"]].any()


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_a_rollout_reads_the_ids_of_other_engines(server, tmp_path):
    with Provider(rounds=0) as provider:
        arguments = ["--url", provider.url, "--model", models.qwen(), "--server", server, "--out", tmp_path / "out.npz"]
        assert run("rollout.py", *arguments).count("3 sampled: 'All done.'") == 10
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["logprobs"].sum() == -15


def test_chat_service_summarizes_keeps_users_apart_and_survives_a_restart():
    with Redis() as redis, Provider(rounds=0) as provider, chat_service("gpt-4o", provider.url, redis, 600) as service:
        requests = provider.requests[""]
        say(service, "I want to return order A123.")

        def is_summarized():
            assert say(service, question(len(requests))).raise_for_status().json()["tokens"] <= 600
            return SUMMARY in json.dumps(requests[-1])

        wait_until(is_summarized)
        service.crash()
        service.start()
        request_id = say(service, "Thanks.").json()["request_id"]
        assert "order_id: A123" in json.dumps(requests[-1])
        with ContextManager(store=redis.url) as manager:
            assert manager.snapshot(request_id).prompt.messages == requests[-1]["messages"]
        say(service, "Hello.", user="u2")
        assert [message["content"] for message in requests[-1]["messages"][1:]] == ["Hello."]
        redis.crash()
        assert say(service, "Hello?").status_code == 503


@pytest.mark.long
def test_chat_service_counts_as_llama_server_does_and_gets_its_summary():
    with (
        Redis() as redis,
        llama_server(slots=2) as (url, _),
        chat_service(models.SMOLLM, url, redis, 600) as service,
    ):
        replies = [say(service, question(number)).raise_for_status().json() for number in range(18)]

        def stats():
            return httpx.get(f"{service.url}/stats").json()

        wait_until(lambda: stats()["summarizer_ok"] + stats()["summarizer_error"] + stats()["summarizer_timeout"], 160)
        assert stats()["summarizer_ok"], stats()
    assert all(reply["text"] and reply["tokens"] == reply["server_tokens"] <= 600 for reply in replies)
    assert replies[-1]["epoch"] > 0
