"""One turn: add the reply and the next user message, then get the token ids. Each group is one size of history.

Every timed turn is new text. A history starts afresh, untimed, when it has grown by a tenth.
"""

import functools

import pytest
from workload import SIZES, chatml, endless, floor, peer, qwen, reference, take, template, tools

from ctxmode import ContextManager

SYSTEM = {"role": "system", "content": "You are a helpful assistant."}


@functools.cache
def manager(name="qwen2_5", data=None, with_tools=False):
    return ContextManager(qwen(), chat_template=template(name), budget=10**6, tools=tools(data) if with_tools else None)


def ours(manager, history):
    session = manager.session()
    session.add(*history)

    def turn(reply, question):
        session.add(reply, question)
        return session.prompt().token_ids

    return turn


def again(encode, history):
    def turn(reply, question):
        history.extend((reply, question))
        return encode(history)

    return turn


def by_transformers(messages):
    return reference(qwen()).apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def by_fastokens(messages):
    return peer().encode(chatml(messages)).ids


WAYS = {
    "ctxmode": lambda data, history: ours(manager(), history),
    "ctxmode with 14 tools": lambda data, history: ours(manager(data=data, with_tools=True), history),
    "ctxmode with Llama 3.1": lambda data, history: ours(manager("llama3_1"), history),
    "ctxmode with Qwen3": lambda data, history: ours(manager("qwen3"), history),
    "fastokens": lambda data, history: again(by_fastokens, history),
    "transformers": lambda data, history: again(by_transformers, history),
    "floor": lambda data, history: lambda *messages: floor().encode(chatml(messages)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", SIZES)
def test_turn(benchmark, data, size, way):
    stream = endless(data)
    history = [SYSTEM, *take(stream, SIZES[size])]

    def turns():
        while True:
            turn = WAYS[way](data, list(history))
            turn(next(stream), next(stream))
            for _ in range(len(history) // 20):
                yield (turn, next(stream), next(stream)), {}

    benchmark.group, benchmark.name = size, way
    rounds = 7 if way == "transformers" else 300
    benchmark.pedantic(lambda turn, *messages: turn(*messages), setup=turns().__next__, rounds=rounds)


def test_the_ways_agree(data):
    *history, reply, question = [SYSTEM, *take(endless(data), 3000)]
    ids = [list(WAYS[way](data, list(history))(reply, question)) for way in ("ctxmode", "fastokens", "transformers")]
    assert ids[0] == ids[1] == ids[2] == floor().encode(chatml([*history, reply, question])).ids


@pytest.mark.parametrize("way", ["ctxmode", "floor"])
def test_load(benchmark, data, way):
    """A 100k-token history at once, beside `tokenizers` 1.0 encoding its text."""
    history = take(endless(data), 100_000)
    text = chatml(history)

    def load():
        session = manager().session(mode="stateless")
        session.add(*history)
        return session.prompt().tokens

    benchmark.group, benchmark.name = "load", way
    benchmark.pedantic(load if way == "ctxmode" else lambda: floor().encode(text), rounds=30, warmup_rounds=1)
