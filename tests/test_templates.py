"""Text and ids equal those of `transformers` on every turn, for every template, across compactions."""

import itertools
import operator

import pytest
from chat import TOOLS, assert_follows, assert_valid, assistant, calls, play, result, rounds, system, tool_rounds, user
from models import SMOLLM, assert_exact, qwen, reference, rendered, template, templates

from ctxmode import ContextManager, TemplateError

NAMES = sorted(file.stem for file in templates().iterdir())
EACH = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
TEXTS = ["a pear", "one\n\n\ntwo", "Really?!", "12345", "yes", "x" * 9000, " padded ", "<é>", "a", "it's a_b/c\r\n"]
ODD_TEXTS = [*rounds(8), *(message for text in TEXTS for message in (user(text), *rounds(9)[1:]))]


def renders(source, messages, tools=None):
    def as_parts(message):
        text = message["content"]
        return message | {"content": [{"type": "text", "text": text}]} if text else message

    for form in (messages, [as_parts(message) for message in messages]):
        try:
            return bool(rendered(qwen(), form, tools, chat_template=source))
        except Exception:
            continue
    return False


def check(source, messages, room, **settings):
    floor = ContextManager(qwen(), chat_template=source, budget=10**6, **settings).session()
    floor.add(user("hi"))
    budget = floor.prompt().tokens + room
    before = None
    for prompt in play(ContextManager(qwen(), chat_template=source, budget=budget, **settings).session(), messages):
        assert_exact(qwen(), prompt, chat_template=source)
        assert_valid(prompt.messages)
        assert_follows(prompt, before)
        assert prompt.tokens <= budget
        if before:
            same = map(operator.eq, prompt.token_ids.tolist(), before.token_ids.tolist())
            assert prompt.reused == sum(itertools.takewhile(bool, same))
        before = prompt
    return before


@pytest.mark.parametrize("name", NAMES)
def test_plain_chat_is_exact(name):
    assert renders(template(name), [user("hi")])
    assert check(template(name), rounds(24), 600, system="Be brief.").epoch > 0


@pytest.mark.parametrize("name", NAMES)
def test_sessions_with_system_prompts_of_their_own_are_exact(name):
    manager = ContextManager(qwen(), chat_template=template(name), budget=10**6)
    for text in ("Be brief.", "Talk to Ann.", " Bo.\n", "Cy.\n", "/no_think", "Use <think> tags. /think", "x"):
        *_, last = play(manager.session(system=text), rounds(3, length=2))
        assert_exact(qwen(), last, chat_template=template(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_long_history_that_comes_at_once_is_exact(name):
    manager = ContextManager(qwen(), chat_template=template(name), budget=10**6, system="Be brief.")
    odd = [user("a "), assistant("<think>\nhm\n</think>\n\nb"), user("c"), user("d")]
    for history in (rounds(140, length=3), [*rounds(90, length=3), *odd, *rounds(50, length=3)]):
        session = manager.session()
        for news in ([*history, user("so?")], [assistant("well"), user("and?")]):
            session.add(*news)
            assert_exact(qwen(), session.prompt(), chat_template=template(name))


@pytest.mark.parametrize("name", NAMES)
def test_odd_sequences_are_made_valid(name):
    messages = [
        *(system("One."), {"role": "developer", "content": "Two."}, assistant("Welcome!"), user("a"), user(" \n b ")),
        *(assistant("c"), assistant("<think>\nhm\n</think>\n\nd"), user([{"type": "text", "text": "e <&> 'f'"}])),
        *(assistant(""), system("Three."), user(""), assistant("g\n"), user("h", name="ann"), *rounds(2)[1:]),
    ]
    assert "Welcome!" in check(template(name), messages, 2000).text


@pytest.mark.parametrize("name", NAMES)
def test_tool_calls_are_exact(name):
    source = template(name)
    if not renders(source, [user("hi"), calls("a1b2c3d4e"), result("a1b2c3d4e")], TOOLS):
        # Arguments then stay text, if that is what the template wants.
        session = ContextManager(qwen(), chat_template=source, tools=TOOLS).session()
        session.add(user("hi"), calls("a1b2c3d4e") | {"content": ""}, result("a1b2c3d4e"))
        options = {"tools": TOOLS, "chat_template": source, "add_generation_prompt": True, "tokenize": False}
        try:
            expected = reference(qwen()).apply_chat_template(session.messages(), **options)
        except Exception:
            with pytest.raises(TemplateError):
                session.prompt()
        else:
            assert session.prompt().text == expected
        return
    odd = [user("x"), calls("bad", arguments="{not json"), result("bad"), calls("lost"), user("y"), assistant("z")]
    check(source, tool_rounds(10) + odd + tool_rounds(2, seed=1), 1500, tools=TOOLS)


def test_a_model_from_the_hub_is_exact():
    for prompt in play(ContextManager(SMOLLM, budget=500).session(), rounds(30)):
        assert_exact(SMOLLM, prompt)
    assert prompt.epoch > 0


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages|length }}{% for m in messages %}{{ m.content }}\n{% endfor %}",
        "{% for m in messages %}{{ loop.index }}: {{ m.content }}\n{% endfor %}",
        "{% for m in messages %}{{ m.content[:5] if loop.revindex > 9 else m.content }}\n{% endfor %}",
        "{% for m in messages %}{{ m.content }}{{ '!' if loop.index0 % 7 == 6 }}\n{% endfor %}",
        "{% for m in messages|reverse %}{{ m.content }}\n{% endfor %}",
        "{% for m in messages[-11:] %}{{ m.content }}\n{% endfor %}",
        "{% set n = namespace(c=0) %}{% for m in messages %}{% set n.c = n.c + m.content|length %}{{ m.content }}"
        "{{ '#' if n.c > 1500 }}\n{% endfor %}",
        "{% for m in messages %}{{ m.content|upper if 'window 7' in messages[-1].content else m.content }}{% endfor %}",
        "{% for m in messages %}{{ m.content }}{{ '*' if messages|length > 60 }}{% endfor %}",
        "{% for m in messages[-(kept|default(20)):] %}{{ m.content }}\n{% endfor %}",
        "{{ '#' if 'window 7' in messages|map(attribute='content')|join }}" + EACH,
        EACH + "{{ messages|map(attribute='role')|join(',') }}",
    ],
)
def test_a_template_that_depends_on_the_whole_history_stays_exact(source):
    check(source, [*rounds(30), user("window 7"), assistant("ok"), *rounds(6, seed=1)], 10_000)


def test_template_arguments_reach_the_template():
    session = ContextManager(
        qwen(), chat_template=template("qwen3"), template_args={"enable_thinking": False}
    ).session()
    session.add(user("hi"))
    assert_exact(qwen(), session.prompt(), chat_template=template("qwen3"), enable_thinking=False)
    assert session.prompt().text.endswith("</think>\n\n")


@pytest.mark.parametrize(
    "expression",
    [
        *("c|upper", "c|tojson", "c[:500]", "c|replace('pear', 'fig')", "c.split('\\n\\n\\n')[0]", "c.strip('?!')"),
        *("c ~ ('' if c[-1] == '!' else '.')", "c ~ (c|length)", "'#' if 'PEAR' in c|upper else c", "c|e", "c|trim"),
        *(
            "'#' if c.isdigit() else c",
            "'#' if c < 'b' else c",
            "c ~ '#' * (c|length % 2)",
            "'#' if c in 'yes no' else c",
        ),
        *("{'yes': '#'}[c]|default(c)", "{'yes': '#'}.get(c, c)", "'#' if c is lower else c", "c|safe ~ '<'"),
        *("c ~ ('' if c[-1] in '.?!' else '.')", "c if c.split()|length > 1 else '#'", "c.title()", "'%s!' % (c)"),
        *("c|indent(2)", "c|indent('> ', true, blank=true)", "c.split(' ', maxsplit=1)", "c ~ m.items.type"),
        *("c.rsplit()", "c.rsplit(none, 1)", "c.rsplit(maxsplit=0)", "c.split(none, 1)", "c.rsplit('\\n\\n')"),
    ],
)
def test_a_template_that_looks_into_the_text_stays_exact(expression):
    source = "{% for m in messages %}{% set c = m.content %}<{{ m.role }}>{{ " + expression + " }}\n{% endfor %}"
    check(source, ODD_TEXTS, 20_000)


@pytest.mark.parametrize(
    "condition", ["'PEAR' in c|upper", "c[:3] == 'one'", "c.endswith('\\n')", "c.isdigit()", "c.split(' ')[0] == 'a'"]
)
@pytest.mark.parametrize(
    "setting", ["{% if ? %}{% set ns.seen = true %}{% endif %}", "{% set ns.seen = ns.seen or ? %}"]
)
def test_a_template_that_remembers_what_a_text_was_like_stays_exact(condition, setting):
    looks = "{% for m in messages %}{% set c = m.content %}" + setting.replace("?", condition) + "{% endfor %}"
    check("{% set ns = namespace(seen=false) %}" + looks + EACH + "{{ ns.seen }}", ODD_TEXTS, 20_000)


def test_a_template_that_trims_all_it_wrote_stays_exact():
    gathers = "{% for m in messages %}{% set ns.all = ns.all ~ '|' ~ m.content %}{% endfor %}"
    check("{% set ns = namespace(all='') %}" + gathers + "{{ ns.all|trim }}", ODD_TEXTS, 20_000)


def test_a_key_that_is_also_a_method_of_dicts_is_looked_up_as_in_python():
    schemas = [{"type": "array", "items": {"type": "string"}}, {"type": "object"}]
    looks = "{{ t.items.type }} {{ t['items'].type }} {{ t['items'] is defined }} {{ 'items' in t }} t.items"
    source = "{% set ns = namespace() %}{% set ns.items = ['items'] %}{{ ns.items }}{% for t in tools or [] %}"
    check(source + looks + "{% endfor %}" + EACH, [user("hi")], 100, tools=schemas)


def test_special_tokens_that_only_the_tokenizers_class_names_are_known():
    model, source = "openai-community/gpt2", "{{ bos_token }}" + EACH + "{{ eos_token }}{{ pad_token }}"
    session = ContextManager(model, chat_template=source).session()
    session.add(user("hi"))
    assert_exact(model, session.prompt(), chat_template=source)


@pytest.mark.parametrize("odd", ["e\u0301", "\x04"], ids=["normalized", "not in the vocabulary"])
def test_text_is_whole_where_the_ids_do_not_spell_it(odd):
    for model in (qwen(), SMOLLM):
        messages = [*rounds(30), user(f"a {odd} b"), *rounds(30)[1:]]
        for prompt in play(ContextManager(model, budget=10**5).session(), messages):
            assert_exact(model, prompt)
