"""The conversations and the model that the speed benchmarks share."""

import functools
import importlib.machinery
import importlib.util
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from models import SMOLLM, cached, files_of, qwen, reference, rendered, template  # noqa: E402, F401

SIZES = {"3k": 3_000, "27k": 27_000, "107k": 107_000}
Messages = list[dict[str, str]]
_numbers = itertools.count()


def seconds(call: Callable[[], object]) -> float:
    """The time of a call, without that of freeing its result."""
    start = time.perf_counter()
    result = call()
    spent = time.perf_counter() - start
    del result
    return spent


def records(file):
    with open(file, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def dialogues(data):
    """English and Chinese dialogues by turns. Without a data folder, the project's own examples."""
    if data:
        both = zip(*(records(Path(data) / f"{name}.jsonl") for name in ("sgd", "crosswoz")), strict=False)
        return [record["messages"] for pair in both for record in pair]
    plain = (record["messages"] for record in records(ROOT / "examples/support.jsonl") if not record.get("tools"))
    return [[message for message in messages if message["role"] != "system"] for messages in plain]


def endless(data):
    """Messages that alternate between user and assistant, for ever."""
    roles = itertools.cycle(["user", "assistant"])
    texts = (message["content"] for messages in itertools.cycle(dialogues(data)) for message in messages)
    return ({"role": role, "content": text} for role, text in zip(roles, texts, strict=False))


def take(messages, tokens):
    """About `tokens` of history from an endless stream, ending with a user message."""
    history, encode = [], reference(qwen()).backend_tokenizer.encode
    while tokens > 0 or history[-1]["role"] != "user":
        history.append(next(messages))
        tokens -= len(encode(history[-1]["content"])) + 5
    return history


def body(history: Messages) -> bytes:
    return json.dumps({"model": "m", "messages": history}, ensure_ascii=False).encode()


def histories(stream: Iterator[dict[str, str]], start: Messages, turns: int) -> Iterator[Messages]:
    """A new conversation, with one more turn each time. A number makes each new message unlike any before it."""
    history = [{"role": "system", "content": f"You are assistant {next(_numbers)}."}, *start]
    for _ in range(turns + 1):
        news = (next(stream), next(stream))
        history = [*history, *({**message, "content": f"{message['content']} {next(_numbers)}"} for message in news)]
        yield history


def tools(data):
    """Fourteen tool schemas."""
    source = Path(data) / "tau_airline.jsonl" if data else ROOT / "examples/support.jsonl"
    found = next(record["tools"] for record in records(source) if record.get("tools"))
    return list(itertools.islice(itertools.cycle(found), 14))


@functools.cache
def peer():
    """The fastest peer's tokenizer, which remembers the text between control tokens."""
    import fastokens

    tokenizer = fastokens.Tokenizer.from_file(str(qwen() / "tokenizer.json"))
    tokenizer.enable_segment_cache(256 << 20)
    return tokenizer


@cached
def tokenizers_1(folder):
    (library,) = files_of("tokenizers>=1,<2", lambda name: name.endswith((".so", ".pyd"))).values()
    (folder / "library").write_bytes(library)


@functools.cache
def floor():
    """`tokenizers` 1.0 on one thread. It is loaded under another name, because `transformers` needs 0.23."""
    loader = importlib.machinery.ExtensionFileLoader("floor.tokenizers", str(tokenizers_1() / "library"))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader(loader.name, loader))
    loader.exec_module(module)
    module.set_max_threads(1)
    return module.Tokenizer.from_file(qwen() / "tokenizer.json").compile()


def chatml(messages):
    turns = "".join([f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in messages])
    return turns + "<|im_start|>assistant\n"
