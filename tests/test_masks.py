"""A batch's loss masks equal those of `transformers`, and cover each reply once whatever the budget."""

import itertools
import re
import string

import numpy as np
import pytest
from chat import TOOLS, assistant, calls, play, result, rounds, system, tool_rounds, user
from models import for_transformers, qwen, reference, tagged_templates, template, templates
from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import Metaspace
from transformers import PreTrainedTokenizerFast

from ctxmode import BudgetError, ContextManager, MessageError, ModelError, SettingsError, TemplateError

TAGGED = sorted(file.stem for file in tagged_templates().iterdir())
TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
A, B, C = "a1b2c3d4e", "b1b2c3d4e", "c1b2c3d4e"
CONVERSATIONS = {
    "plain": [system("Be brief."), user("Hi"), assistant("Hello."), user("订单?"), assistant("明天 ok")],
    "reasoning": [
        *(user("Hi"), assistant("Hello.", reasoning_content="Greet.")),
        *(user("And?"), assistant("Done.", reasoning_content="End it.")),
    ],
    "tools": [
        *(user("Hi"), calls(A), result(A), assistant("Here."), user("More")),
        *(calls(B, C, content="Wait."), result(B), result(C, "lost"), assistant("Both.")),
    ],
    "open call": [user("Hi"), calls(A, reasoning_content="Look.")],
    "odd texts": [
        *(user("a"), assistant(""), user(""), assistant("<b>x</b>"), user("Assistant: assistant\n[x]")),
        *(assistant("padded \n"), user("b"), assistant("\nline"), user("end")),
    ],
}
#: The tag covers text that the generation prompt writes. We leave it out, because a model never samples it.
PROMPT = r"<think>\s*|<\|channel>thought\n|>?<\|start\|>assistant|<assistant>\n?(</?think>)?"
#: We mask reasoning that the tag leaves out, because it is in the reply and not in the generation prompt.
REASONING = r"(<think>\n)?(\w[\w .]*\n)?</think>\s*"
#: What may differ once the tag is removed, by the start of the template's name.
DIFFERENCES = {
    ("gemma4_v7", "gemma4_v8", "gemma4_v9", "gemma4_v10", "lfm2_2_5_v3", "muse_spark", "nemotron_3"): PROMPT,
    ("laguna",): f"{PROMPT}|{REASONING}",
    # We mask the line break after the closing token, as TRL's other variants of these templates do.
    ("qwen3_6_v2", "qwen3_8_v2"): rf"{PROMPT}|\n",
    ("deepseekv4_1", "qwen3_5_nothink"): REASONING,
    # The text does not show whose a space beside an empty or padded reply is.
    ("llava_next", "mistral_training", "mistral_v2"): " ",
    # Beside a call, these three write an empty turn for the result, no header for the reply, or the reply's text after
    # the results.
    ("cohere2",): r"(\|START_OF_TURN_TOKEN\|><)+",
    ("deepseekv3_training",): r"\n<.tool▁call▁begin.>function",
    ("diffusion_gemma",): r"\|turn>model\n|Wait",
}


def decoded(ids, flags):
    """The text of each run of tokens whose flag is set."""
    runs = itertools.groupby(zip(ids, flags, strict=True), key=lambda pair: bool(pair[1]))
    return [reference(qwen()).decode([id for id, _ in run]) for is_set, run in runs if is_set]


def rows(batch):
    return [(batch.token_ids[a:b].tolist(), batch.loss_mask[a:b]) for a, b in itertools.pairwise(batch.offsets)]


def masked(batch):
    return [decoded(*row) for row in rows(batch)]


def compare(name):
    """For each conversation that the template takes, the texts whose masks differ with the tag and without it."""
    source = (tagged_templates() / f"{name}.jinja").read_text("utf-8")
    managers = [
        ContextManager(qwen(), chat_template=each, budget=10**5) for each in (source, TAG.sub(r"\1with\2", source))
    ]
    for kind, messages in CONVERSATIONS.items():
        tools = TOOLS if any("tool_calls" in message for message in messages) else None
        session = managers[0].session(tools=tools)
        session.add(*messages)
        try:
            # These are the given messages, in the form that the template accepts.
            shown = session.prompt().messages[: -1 if kind == "open call" else None]
        except TemplateError:
            assert tools
            continue
        options = {"tools": tools, "chat_template": source, "return_assistant_tokens_mask": True}
        expected = reference(qwen()).apply_chat_template(for_transformers(shown), return_dict=True, **options)
        differences = []
        for manager in managers:
            ((ids, mask),) = rows(manager.batch([{"messages": messages, "tools": tools}], masks=True))
            assert ids == expected["input_ids"]
            differences.append(decoded(ids, mask != np.array(expected["assistant_masks"], bool)))
        yield differences


@pytest.mark.parametrize("name", TAGGED)
def test_masks_equal_those_of_transformers_with_the_tag_and_without_it(name):
    allowed = next((pattern for names, pattern in DIFFERENCES.items() if name.startswith(names)), "")
    for with_tag, without_tag in compare(name):
        assert with_tag == []
        assert [text for text in without_tag if not re.fullmatch(allowed, text)] == []


@pytest.mark.parametrize("name", sorted(file.stem for file in templates().iterdir()))
def test_every_template_masks_each_reply_of_a_long_conversation_once_and_nothing_else(name):
    messages = [
        make(f"{word} {turn} " * 9 + "end") for turn in range(30) for make, word in ((user, "ask"), (assistant, "say"))
    ]
    floor = ContextManager(qwen(), chat_template=template(name), budget=10**5).batch([messages[:1]]).tokens[0]
    batch = ContextManager(qwen(), chat_template=template(name), budget=int(floor) + 700).batch([messages], masks=True)
    runs = [run for row in masked(batch) for run in row]
    assert len(batch) > 1
    assert batch.tokens.max() <= floor + 700
    for run, reply in zip(runs, messages[1::2], strict=True):
        assert reply["content"] in run
        assert "ask" not in run


@pytest.mark.parametrize("budget", [700, 900, 1300, 10**5])
@pytest.mark.parametrize("every_turn", [False, True])
def test_a_tool_loop_is_masked_as_it_is_without_a_budget(budget, every_turn):
    records = [{"messages": tool_rounds(12, seed), "tools": TOOLS} for seed in range(6)]
    whole = ContextManager(qwen(), budget=10**5).batch(records, masks=True)
    batch = ContextManager(qwen(), budget=budget).batch(records, masks=True, every_turn=every_turn, threads=2)
    assert batch.loss_mask.dtype == bool
    assert batch.tokens.tolist() == np.diff(batch.offsets).tolist()
    assert batch.tokens.max() <= budget
    for number, expected in enumerate(masked(whole)):
        own = list(itertools.compress(masked(batch), batch.conversation == number))
        assert [run for row in own for run in row] == expected
        assert len(expected) == sum(message["role"] == "assistant" for message in records[number]["messages"])
        assert {len(row) for row in own} == {1} or not every_turn


def test_a_reply_follows_the_prompt_that_a_session_serves_for_it():
    manager, messages = ContextManager(qwen(), budget=600), rounds(60)
    batch = manager.batch([messages], masks=True)
    starts = [(ids, start + 1) for ids, mask in rows(batch) for start in np.flatnonzero(~mask[:-1] & mask[1:])]
    prompts = [prompt.token_ids.tolist() for prompt in play(manager.session(), messages)][: len(starts)]
    assert len(starts) == 60
    for (ids, start), prompt in zip(starts, prompts, strict=True):
        assert ids[:start] == prompt or len(prompt) + 60 > 600
    assert 1 < len(batch) < 30


def test_every_turn_keeps_the_reasoning_that_a_template_drops_from_earlier_replies():
    manager, conversations = ContextManager(qwen(), chat_template=template("qwen3")), [CONVERSATIONS["reasoning"]]
    last = "<think>\nEnd it.\n</think>\n\nDone.<|im_end|>\n"
    assert masked(manager.batch(conversations, masks=True)) == [["Hello.<|im_end|>\n", last]]
    first = "<think>\nGreet.\n</think>\n\nHello.<|im_end|>\n"
    assert masked(manager.batch(conversations, masks=True, every_turn=True)) == [[first], [last]]


@pytest.mark.parametrize(
    "source", [template("gemma"), (tagged_templates() / "gemma_training.jinja").read_text("utf-8")]
)
def test_a_filler_is_not_masked(source):
    batch = ContextManager(qwen(), chat_template=source).batch([[user("a"), user("b"), assistant("c")]], masks=True)
    assert "..." in reference(qwen()).decode(batch.token_ids)
    assert masked(batch) == [["c<end_of_turn>\n"]]


def test_a_character_of_several_tokens_is_masked_whole(tmp_path):
    """As in SentencePiece's vocabularies, a character that has no token is spelled in bytes."""
    pieces = ["▁", *string.ascii_lowercase, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(BPE({piece: id for id, piece in enumerate(pieces)}, [], byte_fallback=True))
    tokenizer.pre_tokenizer = Metaspace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    source = "{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    source += "{% endgeneration %}{% else %}{{ m.content }}{% endif %}\n\n{% endfor %}"
    messages = [user("🦀"), assistant("🦀𠀀"), user("🦀")]
    options = {"chat_template": source, "return_dict": True, "return_assistant_tokens_mask": True}
    expected = reference(tmp_path).apply_chat_template(messages, **options)["assistant_masks"]
    assert ContextManager(tmp_path, chat_template=source).batch([messages], masks=True).loss_mask.tolist() == expected
    assert sum(expected) == 8


def test_a_reply_is_never_cut():
    with pytest.raises(BudgetError, match="message 3") as caught:
        ContextManager(qwen(), budget=300).batch(
            [rounds(1), [*rounds(1), user("Go."), assistant("word " * 400)]], masks=True
        )
    assert caught.value.conversation == 1


def test_a_conversation_without_a_reply_has_nothing_masked():
    batch = ContextManager(qwen()).batch([[user("a")], []], masks=True)
    assert masked(batch) == [[], []]
    assert ContextManager(qwen()).batch([[user("a")]]).loss_mask is None


def test_what_cannot_have_masks_is_refused():
    with pytest.raises(ModelError, match="hosted"):
        ContextManager().batch([rounds(1)], masks=True)
    with pytest.raises(SettingsError, match="ids=True"):
        ContextManager(qwen()).batch([rounds(1)], masks=True, ids=False)
    with pytest.raises(MessageError, match="message 1"):
        ContextManager(qwen()).batch([[user("a"), result("none")]], masks=True)


if __name__ == "__main__":
    found = {name: list(compare(name)) for name in TAGGED}
    print(f"{len(found)} templates, {sum(map(len, found.values()))} conversations")
    for place, label in enumerate(["With the tag", "Without it"]):
        equal = [[not pair[place] for pair in pairs] for pairs in found.values()]
        print(f"{label}: {sum(map(sum, equal))} equal conversations, {sum(map(all, equal))} equal templates")
