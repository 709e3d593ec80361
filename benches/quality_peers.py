"""What `quality.py` compares with and plugs in: the simple methods, a token counter and a small embedder."""

from collections.abc import Callable
from functools import cache

import numpy as np
import snowballstemmer
from langchain_core import messages as langchain
from quality_data import Message, said, words
from rank_bm25 import BM25Okapi

from ctxmode import ContextManager

_KINDS = {"system": langchain.SystemMessage, "user": langchain.HumanMessage, "assistant": langchain.AIMessage}
_ROLES = {kind: role for role, kind in _KINDS.items()}
_stem = cache(snowballstemmer.stemmer("english").stemWord)


class Counter:
    """Counts with the model's template and tokenizer, and leaves nothing out."""

    def __init__(self, model: str) -> None:
        self._manager = ContextManager(model, strategy="full", budget=10**8)
        self._text = cache(self._count_text)
        self._opening = [{"role": "system", "content": "."}, {"role": "user", "content": "."}]
        self._opening_tokens = self.prompt(self._opening)
        #: What a prompt costs apart from its messages, without and with a system message of its own.
        self.frames = (
            self.prompt(self._opening[1:]) - self._text("."),
            self._opening_tokens - 2 * self._text("."),
        )

    def ids(self, requests: list[list[Message]]) -> list[np.ndarray]:
        batch = self._manager.batch(requests, threads=1)
        return np.split(batch.token_ids, batch.offsets[1:-1])

    def prompt(self, messages: list[Message]) -> int:
        return len(self.ids([messages])[0])

    def message(self, message: Message) -> int:
        return self._text(message["content"])

    def _count_text(self, text: str) -> int:
        return self.prompt([*self._opening, {"role": "assistant", "content": text}]) - self._opening_tokens


def sliding_window(messages: list[Message], budget: int, count: Counter) -> list[Message]:
    """The system message and the newest messages that fit."""
    system = [message for message in messages[:1] if message["role"] == "system"]
    start, room = len(messages), budget - count.frames[len(system)] - sum(map(count.message, system))
    while start > len(system) and (room := room - count.message(messages[start - 1])) >= 0:
        start -= 1
    return system + messages[start:]


@cache
def _for_langchain(role: str, content: str) -> langchain.BaseMessage:
    return _KINDS[role](content)


def trim_messages(messages: list[Message], budget: int, count: Counter) -> list[Message]:
    """LangChain's function, with the arguments that its documentation gives for a chat history."""
    kept = langchain.trim_messages(
        [_for_langchain(message["role"], message["content"]) for message in messages],
        max_tokens=budget - count.frames[messages[0]["role"] == "system"],
        token_counter=lambda some: sum(count.message({"content": message.content}) for message in some),
        strategy="last",
        start_on="human",
        include_system=True,
    )
    return [{"role": _ROLES[type(message)], "content": message.content} for message in kept]


class Retriever:
    """Gives half of the budget to the newest messages, and half to the older ones that BM25 finds for a question."""

    def __init__(self, messages: list[Message], budget: int, count: Counter) -> None:
        self._messages, self._room = messages, budget // 2
        self._recent = sliding_window(messages, self._room, count)
        self._sizes = np.array([count.message(message) for message in messages])
        self._index = BM25Okapi([list(map(_stem, words(message["content"]))) for message in messages])

    def prompt(self, question: Message) -> list[Message]:
        scores = np.pad(self._index.get_scores(list(map(_stem, words(question["content"])))), 1)
        # An answer often shares no word with the question, while the message beside it does.
        worth = (scores[1:-1] + np.maximum(scores[:-2], scores[2:]) / 2) / np.sqrt(self._sizes)
        ranked = np.argsort(-worth[: len(worth) - len(self._recent)], kind="stable")
        ranked = ranked[self._sizes[ranked] < self._room / 2]
        found = ranked[self._sizes[ranked].cumsum() <= self._room]
        return [*(self._messages[at] for at in sorted(found)), *self._recent, question]


def task_and_window(run: list[Message], budget: int, count: Counter) -> list[Message]:
    """An agent's system prompt and task, and the newest steps that fit. A step is a reply and its observation."""
    start, excess = 2, sum(map(count.message, run)) - budget
    while excess > 0 and start + 2 < len(run):
        excess -= sum(map(count.message, run[start : start + 2]))
        start += 2
    return run[:2] + run[start:]


def masking(run: list[Message], budget: int, count: Counter) -> list[Message]:
    """Hides an agent's observations, oldest first and never the newest, and drops steps only if that is not enough."""
    shown, mask = list(run), said("user", "[omitted]")
    excess = sum(map(count.message, run)) - budget
    for at in range(3, len(run) - 1, 2):
        if excess <= 0:
            break
        shown[at] = mask
        excess -= count.message(run[at]) - count.message(mask)
    return task_and_window(shown, budget, count)


def onnx_embedder(name: str) -> Callable[[list[str]], list[np.ndarray]]:
    """A sentence-transformers model exported to ONNX, with mean pooling."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), options)

    def embed(text: str) -> np.ndarray:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return model.run(None, {given.name: inputs[given.name] for given in model.get_inputs()})[0][0].mean(axis=0)

    return lambda texts: [embed(text) for text in texts]
