"""Sends token ids to llama.cpp, vLLM or SGLang, so the server neither renders nor tokenizes the history again.

pip install httpx
llama-server -m smollm2-135m-instruct.gguf --port 8080 -np 1
python examples/token_ids.py --url http://127.0.0.1:8080 --model HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
from typing import Any

import httpx

from ctxmode import ContextManager, Prompt

QUESTIONS = ("I want to return order A123.", "It arrived damaged.", "How long does a refund take?", "Thank you.")
REPLY_TOKENS = 32


def post(client: httpx.Client, path: str, **body: object) -> Any:
    return client.post(path, json=body).raise_for_status().json()


def llama_cpp(client: httpx.Client, prompt: Prompt) -> tuple[str, int]:
    """Each of these returns the reply, and how many of the prompt's tokens the server had cached."""
    reply = post(client, "/completion", prompt=prompt.token_ids.tolist(), n_predict=REPLY_TOKENS, temperature=0)
    return reply["content"], reply["timings"]["cache_n"]


def vllm(client: httpx.Client, prompt: Prompt) -> tuple[str, int]:
    options = {"max_tokens": REPLY_TOKENS, "temperature": 0, "cache_salt": prompt.cache_salt}
    reply = post(client, "/v1/completions", prompt=prompt.token_ids.tolist(), **options)
    details = reply["usage"].get("prompt_tokens_details") or {}  # Needs vLLM's --enable-prompt-tokens-details.
    return reply["choices"][0]["text"], details.get("cached_tokens", 0)


def sglang(client: httpx.Client, prompt: Prompt) -> tuple[str, int]:
    options = {"sampling_params": {"max_new_tokens": REPLY_TOKENS, "temperature": 0}, "cache_salt": prompt.cache_salt}
    reply = post(client, "/generate", input_ids=prompt.token_ids.tolist(), **options)
    return reply["text"], reply["meta_info"]["cached_tokens"]


SERVERS = {"llama.cpp": llama_cpp, "vllm": vllm, "sglang": sglang}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True, help="the hub name or folder of the model that the server runs")
    parser.add_argument("--server", choices=SERVERS, default="llama.cpp")
    arguments = parser.parse_args()

    manager = ContextManager(model=arguments.model, budget=1500, system="You are a support agent. Be brief.")
    session = manager.session(user="u1", id="s1")
    with httpx.Client(base_url=arguments.url, timeout=120) as client:
        for question in QUESTIONS:
            session.add({"role": "user", "content": question})
            prompt = session.prompt()
            text, cached = SERVERS[arguments.server](client, prompt)
            session.add({"role": "assistant", "content": text})
            print(f"{prompt.tokens} tokens, {prompt.reused} reused, {cached} cached by the server: {text!r}")


if __name__ == "__main__":
    main()
