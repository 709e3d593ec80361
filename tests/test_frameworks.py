"""In every framework, what reaches the provider is valid, in budget, growing, and of one conversation."""

import asyncio
import json
import subprocess
import sys

import models
import pydantic
import pytest
from frameworks import FRAMEWORKS, INSTRUCTIONS, MODELS
from provider import CHECKS, TOPIC, Provider, check_loop, newest, words

from ctxmode import BudgetError, ContextManager, Slot, _core

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def run(framework, manager, scenario, api="chat", rounds=0, identify=None, **options):
    """Plays `scenario(ask)`. Returns its result, the requests by topic, and the prompts."""
    adapter, agent = FRAMEWORKS[framework]
    prompts = []

    async def main(url):
        async with agent(api, url, adapter(manager, identify=identify, on_prompt=prompts.append), **options) as ask:
            return await scenario(ask)

    with Provider(rounds) as provider:
        return asyncio.run(main(provider.url)), provider.requests, prompts


async def converse(ask, *texts):
    history = ()
    for text in texts:
        history = await ask(text, history)
    return history


@pytest.mark.parametrize(
    ("framework", "api"),
    [("langchain", "messages"), ("openai_agents", "responses"), ("pydantic_ai", "chat")],
)
def test_hundred_tool_rounds_stay_in_budget_and_valid_and_only_grow(framework, api):
    check_rounds(framework, api, 100, 4000)


@pytest.mark.parametrize(
    ("framework", "api"),
    [
        ("langchain", "chat"),
        ("langchain", "responses"),
        ("openai_agents", "chat"),
        ("pydantic_ai", "responses"),
        ("pydantic_ai", "messages"),
    ],
)
def test_the_other_apis_of_each_framework_hold_too(framework, api):
    check_rounds(framework, api, 30, 3000 if api == "messages" else 2000)


def check_rounds(framework, api, rounds, budget):
    manager = ContextManager(model=MODELS[api], budget=budget)
    request = "Read all of topic-alpha."
    history, requests, prompts = run(framework, manager, lambda ask: ask(request), api, rounds)
    bodies = requests["topic-alpha"]
    assert len(bodies) == rounds + 1
    check_loop(api, bodies, prompts, budget)
    for step, body in enumerate(bodies):
        assert json.dumps(body).count(INSTRUCTIONS.strip()) == 1
        assert request in json.dumps(body)
        assert step == 0 or f"page {step}:" in newest(body)
    assert all(f"page {step}:" in repr(history) for step in range(1, rounds + 1))
    assert "ctx_" not in repr(history)


SHORT_IDS = """{% for message in messages if message.tool_call_id and message.tool_call_id | length != 9 %}
{{ raise_exception("An id has nine characters.") }}{% endfor %}"""


@each_framework
@pytest.mark.parametrize(("name", "demand"), [("llama3_1", ""), ("qwen2_5", SHORT_IDS)], ids=["one call", "short ids"])
def test_what_an_open_model_is_sent_is_what_was_counted(framework, name, demand):
    """Llama's template takes one call at a time, and some of Mistral's only ids of nine characters."""
    template = demand + models.template(name)
    manager = ContextManager(models.qwen(), chat_template=template, budget=1500)
    _, requests, prompts = run(framework, manager, lambda ask: ask("Read all of topic-alpha."), rounds=11)

    def read(message):
        calls = [(call["id"], json.loads(call["function"]["arguments"])) for call in message.get("tool_calls") or ()]
        return message["role"], message.get("content") or "", message.get("tool_call_id"), calls

    for body, prompt in zip(requests["topic-alpha"], prompts, strict=True):
        CHECKS["chat"](body)
        assert list(map(read, body["messages"])) == list(map(read, prompt.messages))
        sent = models.rendered(models.qwen(), body["messages"], body["tools"], chat_template=template)
        assert len(models.reference(models.qwen()).encode(sent, add_special_tokens=False)) == prompt.tokens
    assert prompts[-1].epoch > prompts[0].epoch


@each_framework
def test_conversations_that_open_alike_never_mix(framework):
    topics = ["topic-alpha", "topic-beta", "topic-gamma"]
    manager = ContextManager(budget=1200, mode="persistent", slots=[Slot("user.topic", pattern=r"topic-[a-z]+")])

    async def scenario(ask):
        opening = await ask("Hello")
        texts = [(f"Read {topic}.", f"Thanks for {topic}.") for topic in topics]
        await asyncio.gather(*(ask(pair[0], opening) for pair in texts[:2]), converse(ask, "Hello", *texts[2]))

    _, requests, _ = run(framework, manager, scenario, rounds=12)
    for topic in topics:
        assert len(requests[topic]) >= 13
        for body in requests[topic]:
            assert set(TOPIC.findall(json.dumps(body))) == {topic}
            CHECKS["chat"](body)
            assert words(body) <= 1200
    assert not TOPIC.findall(json.dumps(requests[""]))


@each_framework
def test_later_runs_continue_the_session_and_remember(framework):
    manager = ContextManager(budget=900, slots=[Slot("order_id", pattern=r"[A-Z]\d{3,}")])
    texts = ["My order is A123.", *(f"Question {n}: " + "is the old road home open " * 8 for n in range(20))]
    _, requests, prompts = run(framework, manager, lambda ask: converse(ask, *texts))
    check_loop("chat", requests[""], prompts, 900)
    assert "A123" in json.dumps(requests[""][-1])
    assert texts[1] not in [message["content"] for message in requests[""][-1]["messages"]]


@each_framework
def test_named_session_shares_slots_and_snapshots_with_the_application(framework):
    manager = ContextManager(budget=2000)
    manager.session(user="u1", id="s1").slots["plan"] = "gold"
    _, requests, prompts = run(framework, manager, lambda ask: ask("Hello"), identify=lambda _: ("u1", "s1"))
    assert "gold" in json.dumps(requests[""][0]["messages"])
    assert manager.snapshot(prompts[0].request_id).prompt.messages == prompts[0].messages


@each_framework
@pytest.mark.parametrize("part", ["instructions", "description", "output"])
def test_instructions_tools_and_output_schema_count(framework, part):
    long = "the old road home " * 300
    value = pydantic.create_model("Report", text=(str, pydantic.Field(description=long))) if part == "output" else long
    with pytest.raises(BudgetError):
        run(framework, ContextManager(budget=1000), lambda ask: ask("Hello"), **{part: value})


@each_framework
@pytest.mark.parametrize(("instructions", "sent"), [(None, "From the manager."), ("Its own.", "Its own.")])
def test_manager_system_prompt_is_for_agents_without_one(framework, instructions, sent):
    manager = ContextManager(budget=1000, system="From the manager.")
    _, requests, _ = run(framework, manager, lambda ask: ask("Hello"), instructions=instructions)
    assert [message["content"] for message in requests[""][0]["messages"]] == [sent, "Hello"]


def test_optional_packages_are_not_loaded():
    script = (
        "import sys, ctxmode.formats.anthropic, ctxmode.formats.responses, ctxmode.integrations; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "ctxmode" in loaded
    assert not {"agents", "anthropic", "langchain", "langchain_core", "openai", "pydantic", "pydantic_ai"} & {*loaded}


@each_framework
def test_a_plain_turn_through_an_adapter_renders_nothing(framework):
    adapter, agent = FRAMEWORKS[framework]
    rendered = []
    fit = adapter(
        ContextManager(models.qwen(), budget=10**5),
        on_prompt=lambda _: rendered.append(_core.work()["rendered_messages"]),
    )

    async def main(url):
        async with agent("chat", url, fit) as ask:
            history = ()
            for turn in range(16):
                history = await ask(f"Question {turn}.", history)

    with Provider(0) as provider:
        asyncio.run(main(provider.url))
    assert rendered[-1] == rendered[-4]
