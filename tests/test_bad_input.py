"""Bad input gets a typed error that names the cause, and changes nothing."""

import shutil

import pytest
from chat import TOOLS, assistant, calls, system, user
from models import qwen

from ctxmode import BudgetError, ContextManager, MessageError, ModelError, SettingsError, TemplateError


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def explosive():
    value = [0]
    for _ in range(40):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "hello", "a dict"),
        (lambda: {"content": "a"}, "role"),
        (lambda: {"role": "robot", "content": "a"}, '"robot" is not system'),
        (lambda: {"role": "user"}, 'needs "content"'),
        (lambda: user(7), "must be a string, a list of parts or null"),
        (lambda: user(b"a"), "bytes"),
        (lambda: user(["a"]), "part 0"),
        (lambda: user([{"type": "text"}]), "part 0"),
        (lambda: user([{"type": "tool_result", "tool_use_id": "a", "content": "b"}]), "anthropic.to_chat"),
        (lambda: user("a", extra={1: 2}), "key must be a string"),
        (lambda: user("a", extra=float("nan")), "not finite"),
        (lambda: user("a", extra=1 << 70), "64 bits"),
        (lambda: {"role": "tool", "content": "a"}, "tool_call_id"),
        (lambda: assistant(None, tool_calls=[{"id": "a"}]), "function"),
        (lambda: assistant(None, tool_calls=[7]), "tool call 0"),
        (lambda: calls("a", arguments=7), "arguments"),
        (lambda: user("a", extra=nested(100_000)), "limit of 64 levels"),
        (lambda: user("a", extra=explosive()), r"limit of \d+ values"),
        (lambda: user("a" * (65 << 20)), r"limit of \d+ bytes"),
    ],
)
def test_a_malformed_message_is_refused(make, cause):
    session = ContextManager().session()
    session.add(user("first"))
    with pytest.raises(MessageError, match=cause):
        session.add(assistant("fine"), make())
    assert session.messages() == [user("first")]


@pytest.mark.parametrize("name", ["no-such-model", "./absent", "a/b/c", ""])
def test_an_unknown_model_is_named(name):
    with pytest.raises(ModelError, match=repr(name)):
        ContextManager(name)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("tokenizer.json", "{}", "tokenizer.json cannot be used"),
        ("tokenizer_config.json", "{", "not a JSON object"),
        ("tokenizer_config.json", "{}", "no chat template"),
    ],
)
def test_a_damaged_model_folder_is_named(tmp_path, file, text, cause):
    folder = shutil.copytree(qwen(), tmp_path / "model")
    (folder / file).write_text(text)
    with pytest.raises(ModelError, match=cause):
        ContextManager(folder)


def test_a_template_that_raises_leaves_the_session_unchanged():
    source = (
        "{% for m in messages %}{{ raise_exception('No pears.') if 'pear' in m.content else m.content }}{% endfor %}"
    )
    session = ContextManager(qwen(), chat_template=source).session()
    session.add(user("a pear"))
    with pytest.raises(TemplateError, match="No pears"):
        session.prompt()
    session.sync([user("an apple")])
    assert (session.prompt().text, session.prompt().epoch) == ("an apple", 0)


@pytest.mark.parametrize(
    "source", ["{% for %}", "{{ 1 // 0 }}", "{{ 'a'|safe + '<' }}", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"]
)
def test_a_broken_template_is_refused_at_once(source):
    with pytest.raises(TemplateError):
        ContextManager(qwen(), chat_template=source)


def test_a_budget_below_the_fixed_layer_gives_both_numbers():
    with pytest.raises(BudgetError, match=r"system prompt, the tools .* need \d{3} tokens but the budget is 100"):
        ContextManager(budget=100, system="word " * 50, tools=TOOLS)
    session = ContextManager(budget=100).session()
    with pytest.raises(BudgetError, match="budget is 100"):
        session.add(system("word " * 200))
    assert session.messages() == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"budgit": 1}, "did you mean 'budget'"),
        ({"budget": 0}, "budget must be"),
        ({"budget": True}, "budget must be"),
        ({"low_watermark": 0.9, "high_watermark": 0.75}, "above high_watermark"),
        ({"high_watermark": float("nan")}, "high_watermark must be"),
        ({"context_window": 100, "output_reserve": 100}, "leaves no room"),
        ({"output_reserve": 100}, "needs a context_window"),
        ({"tools": TOOLS[0]}, "tools must be a list"),
        ({"tools": [{"a": {1, 2}}]}, "set"),
        ({"chat_template": "{{ messages }}"}, "hosted"),
    ],
)
def test_an_impossible_setting_is_named(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        ContextManager(**settings)
