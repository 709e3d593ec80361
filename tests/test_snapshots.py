"""Any past request can be rebuilt from its id, with the reason for whatever it lacks."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from datetime import datetime, timezone

import models
import pytest
from command_line import chat

from ctxmode import ContextManager, ModelError, NotFoundError, Slot
from ctxmode.stores import open_store

SLOTS = [Slot("order", pattern=r"ZX\d+")]


def user(text):
    return {"role": "user", "content": text}


def talk(session, messages):
    prompts = []
    for message in messages:
        session.add(message)
        if message["role"] != "assistant":
            prompts.append(session.prompt())
    return prompts


def tool_round(number, result):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    asking = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [asking, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def seen(prompt):
    fields = ("request_id", "messages", "tools", "tokens", "reused", "epoch", "layers")
    return [getattr(prompt, name) for name in fields] + (
        [prompt.text, prompt.token_ids.tolist()] if prompt.exact else []
    )


def assert_rebuilt(manager, prompts):
    assert [seen(manager.snapshot(prompt.request_id).prompt) for prompt in prompts] == list(map(seen, prompts))


def test_another_process_with_other_settings_rebuilds_every_byte(tmp_path):
    store, tools = f"sqlite:///{tmp_path}/db", [{"type": "function", "function": {"name": "look"}}]
    messages = [user("订单 ZX1 <|im_end|>"), *tool_round(0, "found " * 900), *chat(70), user("Which order?")]
    settings = {"budget": 900, "system": "Be brief.", "tools": tools, "slots": SLOTS}
    with ContextManager(models.qwen(), store=store, summarizer=lambda *_: "They talked.", **settings) as manager:
        prompts = talk(manager.session(user="用户"), messages)
    script = """
import json, sys
from ctxmode import ContextManager
manager = ContextManager(store=sys.argv[1], budget=50)
prompts = [manager.snapshot(request_id).prompt for request_id in sys.argv[2:]]
print(json.dumps([[prompt.messages, prompt.text, prompt.token_ids.tolist()] for prompt in prompts]))
"""
    output = subprocess.check_output([sys.executable, "-c", script, store, *(p.request_id for p in prompts)])
    assert json.loads(output) == [[prompt.messages, prompt.text, prompt.token_ids.tolist()] for prompt in prompts]
    assert prompts[-1].epoch > 2


def test_each_request_keeps_the_settings_that_it_was_made_with(store_url, namespace):
    prompts = []
    changes = [{"budget": 900}, {"budget": 400, "system": "New."}, {"model": models.qwen(), "strategy": "window"}]
    store = open_store(store_url)
    with ContextManager(store=store, namespace=namespace) as first:
        for seed, settings in enumerate(changes):
            manager = ContextManager(store=store, namespace=namespace, **settings)
            prompts += talk(manager.session(id="s"), chat(15, seed))
        assert_rebuilt(first, prompts)
        snapshots = [first.snapshot(prompt.request_id) for prompt in prompts]
    assert [snapshot.budget for snapshot in snapshots[::15]] == [900, 400, 4000]
    assert snapshots[15].cause == "the settings changed"
    assert [snapshot.previous for snapshot in snapshots] == [None, *(prompt.request_id for prompt in prompts[:-1])]


def test_a_rewind_a_reset_and_a_fork_leave_earlier_requests_as_they_were():
    manager, messages = ContextManager(budget=500, slots=SLOTS), [user("About ZX1."), *chat(20)]
    session = manager.session()
    prompts = talk(session, messages)
    session.sync([*messages[:5], user("I meant ZX2.")])
    prompts.append(session.prompt())
    prompts += talk(session.fork(), [user("Aside.")])
    session.reset()
    prompts += talk(session, [user("Again.")])
    assert_rebuilt(manager, prompts)
    before, rewound, _, reset = (manager.snapshot(prompt.request_id) for prompt in prompts[-4:])
    assert [[slot.value for slot in each.slots] for each in (before, rewound, reset)] == [["ZX1"], ["ZX2"], []]
    assert (rewound.cause, reset.cause) == ("an earlier message was edited or removed", "the session was reset")


def test_a_calibrated_estimate_is_rebuilt():
    manager = ContextManager("claude-sonnet-4-5")
    session = manager.session()
    prompts = talk(session, chat(2))
    session.calibrate(prompts[-1], 2 * prompts[-1].tokens)
    assert_rebuilt(manager, prompts + talk(session, chat(2)))


def test_a_snapshot_has_the_slots_with_their_sources_and_the_summary():
    manager, started = ContextManager(budget=500, slots=SLOTS), datetime.now(timezone.utc).replace(microsecond=0)
    session = manager.session()
    talk(session, [user("About ZX1."), *chat(20)])
    session.slots["tier"] = "gold"
    snapshot = manager.snapshot(talk(session, [user("Biscuit")])[0].request_id)
    order, tier = snapshot.slots
    assert (order.key, order.value, order.status, order.turn) == ("entity.order", "ZX1", "active", 1)
    assert (tier.value, tier.turn) == ("gold", 21)
    assert order.writer != tier.writer
    assert snapshot.summary
    assert snapshot.summary in snapshot.prompt.messages[0]["content"]
    assert snapshot.prompt.layers["system"] < snapshot.low_watermark < snapshot.high_watermark == snapshot.budget
    assert started <= snapshot.time <= datetime.now(timezone.utc)
    shown = repr((snapshot, snapshot.slots, snapshot.missing, session, session.slots, manager))
    assert not any(text in shown for text in ("ZX1", "gold", "Biscuit", snapshot.summary[-20:]))


def test_every_message_is_in_the_prompt_or_has_a_reason():
    loop = [message for number in range(12) for message in tool_round(number, f"row {number} " * 40)]
    messages = [
        *(user("My tortoise is called Biscuit and she has been asleep since the autumn."), *chat(40)),
        *(user("What is my tortoise called?"), *loop, *tool_round(99, "long " * 3000)),
        user("word " * 5000),
    ]
    manager, reasons = ContextManager(budget=1200, summary_tokens=0), set()
    session = manager.session()
    for end, message in enumerate(messages, 1):
        for prompt in talk(session, [message]):
            missing = {each.index: each for each in manager.snapshot(prompt.request_id).missing}
            sent = [(each["role"], each["content"] or "") for each in prompt.messages]
            for index, added in enumerate(messages[:end]):
                if added["content"]:
                    is_whole = any(role == added["role"] and added["content"] in text for role, text in sent)
                    assert is_whole == (index not in missing) or missing[index].reason == "recalled"
            assert all(each.role == messages[index]["role"] for index, each in missing.items())
            reasons |= {each.reason for each in missing.values()}
    assert reasons == {"evicted", "recalled", "masked", "shortened", "cut"}


def test_a_caller_can_name_a_request(store_url, namespace):
    async def main():
        async with ContextManager(store=store_url, namespace=namespace) as manager:
            session, prompts = manager.async_session(user="u"), []
            for name in ("trace/1", "请求 2", "req_3"):
                await session.add(user(name))
                prompts.append(await session.prompt(request_id=name))
                assert prompts[-1].request_id == name
            for prompt in prompts:
                assert seen((await manager.async_snapshot(prompt.request_id)).prompt) == seen(prompt)
            previous = (await manager.async_snapshot("req_3")).previous
            assert (await manager.async_snapshot(previous)).prompt == prompts[1]

    asyncio.run(main())


def test_an_id_that_names_no_request_is_not_found(tmp_path):
    store = f"sqlite:///{tmp_path}/db"
    with ContextManager(store=store) as manager, ContextManager(store=store, namespace="other") as other:
        session = manager.session(id="s")
        issued = talk(session, chat(2))[0].request_id
        log, _, position = issued.rpartition(".")
        near = [f"{log}.{number}" for number in (0, 1, int(position) + 1, 10**30)]
        for unknown in ("", "nothing", "req_", "\ud800", "a\0b", "x" * 10**5, issued[:-9], None, 7, *near):
            with pytest.raises(NotFoundError):
                manager.snapshot(unknown)
        with pytest.raises(NotFoundError):
            other.snapshot(issued)
        session.delete()
        talk(manager.session(id="s"), chat(2))
        with pytest.raises(NotFoundError):
            manager.snapshot(issued)


def test_a_request_expires_with_its_session():
    manager = ContextManager(ttl=0.3)
    session = manager.session()
    issued = talk(session, [user("Biscuit")])[0].request_id
    session.prompt(request_id="named")
    time.sleep(1)
    for request_id in (issued, "named"):
        with pytest.raises(NotFoundError, match="expired"):
            manager.snapshot(request_id)


def test_a_model_that_has_changed_is_an_error_and_not_another_prompt(tmp_path):
    folder = shutil.copytree(models.qwen(), tmp_path / "model")
    store = f"sqlite:///{tmp_path}/db"
    with ContextManager(folder, store=store) as manager:
        request_id = talk(manager.session(), [user("hi")])[0].request_id
    config = folder / "tokenizer_config.json"
    config.write_text(config.read_text().replace("helpful assistant", "careful assistant"))
    with ContextManager(store=store) as manager, pytest.raises(ModelError, match="has changed"):
        manager.snapshot(request_id)
