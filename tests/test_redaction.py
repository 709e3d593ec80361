"""What is redacted reaches no log, hook or prompt."""

import json

import pytest
from chat import assistant, calls, play, result, rounds, said, system, user

from ctxmode import ContextManager, SettingsError, Slot

PHONE = "13800138000"
SECRETS = {
    "phone": [
        PHONE,
        "138 0013 8000",
        "+86 138-0013-8000",
        "１３８００１３８０００",
        "(415) 555-0132",
        "+44 20 7946 0958",
    ],
    "card": ["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"],
    "id": ["11010519491231002X", "078-05-1120"],
    "email": ["first.last+tag@mail.example.org"],
}


def entered(text, **settings):
    session = ContextManager(**{"redact": True} | settings).session()
    session.add(user(text))
    return session.messages()[0]["content"]


@pytest.mark.parametrize(("kind", "secret"), [(kind, secret) for kind in SECRETS for secret in SECRETS[kind]])
@pytest.mark.parametrize("sentence", ["It is {}.", "我的是{}，谢谢"])
def test_each_kind_gives_way_to_its_label(kind, secret, sentence):
    assert entered(sentence.format(secret)) == sentence.format(f"[{kind}]")


@pytest.mark.parametrize(
    "text", ["order 202405170001234567", f"ORD-{PHONE}", "at 1715900000000", "2024-05-17 10:30", "$1,299.00", "A123456"]
)
def test_order_numbers_dates_and_prices_survive(text):
    assert entered(text) == text


def test_only_the_chosen_kinds_and_patterns_go():
    patterns = {"member": r"VIP\d+", "pin": r"PIN (?P<value>\d{4})"}
    text = entered(f"{PHONE} a@example.com VIP77 PIN 1234", redact=["email"], redact_patterns=patterns)
    assert text == f"{PHONE} [email] [member] PIN [pin]"


@pytest.mark.parametrize("patterns", [{"x": "("}, {"x": "a*"}, {"[x]": "a"}])
def test_a_pattern_that_cannot_work_is_a_settings_error(patterns):
    with pytest.raises(SettingsError, match="redaction"):
        ContextManager(redact_patterns=patterns)


def test_json_stays_valid():
    session = ContextManager(redact=True).session()
    record = f'{{"phone": {PHONE}, "mail": "a\\u0040example.com", "n": 7}}'
    session.add(user("Find me."), calls("c1", arguments=record), result("c1", record))
    _, call, answer = session.prompt().messages
    for text in (call["tool_calls"][0]["function"]["arguments"], answer["content"]):
        assert json.loads(text) == {"phone": "[phone]", "mail": "[email]", "n": 7}


def test_the_system_prompt_keeps_its_hotline():
    session = ContextManager(redact=True).session()
    session.add(system(f"Our hotline is {PHONE}."), user("hello"))
    assert PHONE in said(session.prompt())


def test_a_caller_that_holds_the_original_history_rewinds_nothing():
    session, history = ContextManager(redact=True).session(), [user(f"Call {PHONE}")]
    session.sync(history)
    before = session.prompt()
    session.sync([*history, assistant("Will do."), user("thanks")])
    assert session.prompt().epoch == before.epoch


@pytest.mark.parametrize("redact", [True, False])
def test_a_secret_reaches_the_stored_bytes_the_hooks_and_the_prompts_only_without_redaction(tmp_path, redact):
    hooked = []

    def hook(answer):
        return lambda *given: hooked.append(repr(given)) or answer

    manager = ContextManager(
        budget=700,
        redact=redact,
        store=f"sqlite:///{tmp_path}/sessions.db",
        slots=[Slot("number", pattern=r"\d{11}")],
        summarizer=hook("They talked."),
        extractor=hook([]),
    )
    messages = [
        user(f"Call {PHONE}"),
        calls("c1", arguments=json.dumps({"to": [PHONE]}), content=f"Dialling {PHONE}", reasoning_content=PHONE),
        result("c1", json.dumps([{"phone": int(PHONE)}] * 200)),
        assistant(f"{PHONE} is busy."),
        user([{"type": "text", "text": f"Try {PHONE} again"}]),
        assistant(None, refusal=f"Not {PHONE}."),
    ]
    with manager:
        session = manager.session()
        session.slots["contact"] = PHONE
        prompts = [said(prompt) for prompt in play(session, messages + rounds(40))]
        whole = session.tool_result("result-2")
        assert manager.wait(30)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    assert [PHONE in text for text in (stored, str(hooked), str(prompts), whole)] == [not redact] * 4
