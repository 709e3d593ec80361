"""A call costs what is new in it, however much the session has. Work is counted, and nothing is timed."""

import asyncio
import dataclasses
import json
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import models
import numpy as np
import pytest
from chat import assistant, play, requests, result, rounds, said, system, tool_rounds, user
from counting import counted, traced

from ctxmode import ContextManager, MessageError, NotFoundError, Rule


def test_no_short_turn_pays_for_a_long_paste():
    session = ContextManager(models.qwen(), budget=16_000).session()
    list(play(session, rounds(3)))
    session.add(user("\n".join(message["content"] for message in rounds(4000, seed=1))))
    session.prompt()
    costs = []
    for reply, question in zip(rounds(300, seed=2)[1::2], rounds(300, seed=3)[::2], strict=True):
        with counted() as work:
            session.add(reply, question)
            session.prompt()
        costs.append((work["encoded_bytes"], work["indexed_bytes"]))
    encoded, indexed = np.array(costs).T
    assert session.prompt().dropped["evicted"]
    assert indexed.max() < 1000
    # A compaction encodes its window, which the budget bounds.
    assert np.percentile(encoded, 95) < 8000
    assert encoded.max() < 16_000 * 20


def test_the_first_compaction_finds_recalls_index_ready():
    session, indexed = ContextManager(budget=6000).session(), []
    prompts = play(session, rounds(400))
    while not indexed or not session.prompt().epoch:
        with counted() as work:
            next(prompts)
        indexed.append(work["indexed_bytes"])
    assert indexed[10] == 0
    assert max(indexed) < 1000 < sum(indexed) / 10


@pytest.mark.parametrize("mode", ["session", "stateless"])
@pytest.mark.parametrize("count", [100, 150, 200, 300, 450, 900])
def test_a_cold_history_of_any_length_is_indexed_about_once(count, mode):
    history = rounds(count)[:-1]
    with counted() as work:
        ContextManager(models.qwen(), budget=4000).fit(history, mode=mode)
    assert work["indexed_bytes"] <= 2 * sum(len(message["content"].encode()) for message in history)


def test_turns_after_a_refused_history_do_not_each_build_an_index():
    manager, history = ContextManager(budget=1000), rounds(400)
    manager.fit(history[:199])
    with pytest.raises(MessageError):
        manager.fit([*history, result("unknown")])
    manager.fit(history[:201])
    with counted() as work:
        for end in range(203, 243, 2):
            manager.fit(history[:end])
    assert 0 < work["indexed_bytes"] < 4000


@pytest.mark.parametrize("mode", ["session", "persistent"])
def test_a_turn_does_not_look_at_every_slot(mode):
    def listed(keys):
        session = ContextManager(budget=1000, rules=[Rule("note.*", lifetime=150)]).session("u", mode=mode)
        session.slots.update({f"{space}.k{n}": f"v{n}" for n in range(keys) for space in ("entity", "user", "note")})
        session.prompt()
        with counted() as work:
            for turn, _ in enumerate(play(session, [*rounds(50), user("Is that one still there?")])):
                session.slots[f"k{turn}"] = session.slots["user.k7"] + str(turn)
        assert session.prompt().epoch > 2
        assert session.slots["k50"] == "v750"
        assert "note.k0: v0" in session.prompt().messages[0]["content"]
        return work["listed_slots"]

    # A checkpoint has every key, and one may fall in these turns.
    assert listed(3000) - listed(300) in (0, 3 * 3000)


def test_many_newer_keys_of_a_lower_priority_do_not_hide_an_old_one():
    session = ContextManager(budget=2000, rules=[Rule("*")]).session()
    session.slots.update({"order_id": "A123", "constraint.diet": "no nuts"})
    list(play(session, rounds(2)))
    for number in range(300):
        session.slots.set(f"guess{number}", "maybe", "pending")
    assert "order_id: A123" in said([*play(session, rounds(1))][-1])
    session.slots.update({f"k{number}": "v" for number in range(300)})
    assert "no nuts" in said([*play(session, rounds(1))][-1])


def test_a_worker_that_only_adds_encodes_no_prompt(tmp_path):
    settings = {"budget": 10**6, "store": f"sqlite:///{tmp_path}/db?synchronous=normal"}
    with ContextManager(models.qwen(), **settings) as serving, ContextManager(models.qwen(), **settings) as adding:
        serving.session("u", "s").add(*rounds(800)[:-1])
        serving.session("u", "s").prompt()
        with counted() as work:
            adding.session("u", "s").add(assistant("Yes."))
    assert work["encoded_bytes"] < 100


def test_a_long_async_session_in_memory_needs_no_asyncio():
    manager = ContextManager(budget=1000, mode="persistent", cache_sessions=0)
    manager.session("u", "s").add(*rounds(1500)[:-1])
    with pytest.raises(StopIteration) as done:
        manager.async_session("u", "s").prompt().send(None)
    assert done.value.value.dropped["evicted"] > 2000


@pytest.fixture(params=["memory", "sqlite"])
def url(request, tmp_path):
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/db?synchronous=normal"


def test_a_snapshot_replays_only_the_records_near_it(url):
    with ContextManager(budget=600, store=url) as manager:
        session, messages = manager.session("u", "s"), [system("Be brief."), *tool_rounds(20), *rounds(1500)]
        prompts = list(play(session, messages))
        for place in range(1, len(prompts), 97):
            with counted() as work:
                snapshot = manager.snapshot(prompts[place].request_id)
            assert work["replayed_records"] < 700
            assert snapshot.prompt.messages == prompts[place].messages
            assert snapshot.previous == prompts[place - 1].request_id
        evicted = [(gone.index, gone.turn, gone.role) for gone in snapshot.missing]
        turns = np.cumsum([message["role"] == "user" for message in messages])
        assert len(evicted) == prompts[place].dropped["evicted"] > 2000
        # The system prompt and the agent's task stay.
        assert evicted == [(index, turns[index], messages[index]["role"]) for index in range(2, len(evicted) + 2)]
        again = manager.snapshot(prompts[place].request_id)
        assert pickle.loads(pickle.dumps(again)) == snapshot == dataclasses.replace(snapshot)

        # Going back needs messages that no checkpoint has.
        session.sync([*messages[:40], assistant("Let us start again."), user("Yes.")])
        assert manager.snapshot(session.prompt().request_id).prompt.messages == session.prompt().messages
        with pytest.raises(NotFoundError):
            manager.snapshot(session.prompt().request_id + "0")


def test_a_snapshot_from_a_checkpoint_has_the_settings_of_its_time(tmp_path):
    made = []
    for budget in (600, 900):
        with ContextManager(budget=budget, store=f"sqlite:///{tmp_path}/db?synchronous=normal") as manager:
            prompts = list(play(manager.session("u", "s"), rounds(400, seed=budget)))
            made += [(budget, prompt) for prompt in (prompts[0], prompts[-1])]
            for own, prompt in made:
                snapshot = manager.snapshot(prompt.request_id)
                assert (snapshot.budget, snapshot.prompt.messages) == (own, prompt.messages)


def test_a_long_session_is_opened_off_the_event_loop(tmp_path):
    settings = {"budget": 1000, "store": f"sqlite:///{tmp_path}/db?synchronous=normal"}
    with ContextManager(**settings) as manager:
        session = manager.session("u", "s")
        session.add(*rounds(1500))
        list(play(session, rounds(70)))
        expected = session.fork()
        expected.add(user("What did I say about the invoice?"))
        expected = expected.prompt()

    async def reopen():
        async with ContextManager(**settings) as manager:
            session = manager.async_session("u", "s")
            await session.add(user("What did I say about the invoice?"))
            return await session.prompt()

    with counted() as work:
        assert asyncio.run(reopen()).messages == expected.messages
    assert work["replayed_records"] < 128
    assert work["indexed_bytes"] < 1000


def test_forks_and_branches_take_no_room_for_what_they_share():
    manager, history = ContextManager(budget=10**6, store="memory://?max_bytes=1500000"), rounds(2000)[:-1]
    session = manager.session()
    session.add(*history)
    with counted() as work:
        forks = [session.fork() for _ in range(50)]
    session.delete()
    assert not work["replayed_records"]
    assert forks[-1].messages() == history

    for turn in range(50):
        manager.fit([*history, assistant("Yes."), user("Go on.")])
        history += [assistant(f"Reply {turn}."), user("Go on.")]
        with counted() as work:
            assert manager.fit(history).messages == history
        assert work["replayed_records"] < 20 or not turn


@pytest.mark.parametrize("form", [list, lambda messages: json.dumps({"messages": messages}).encode()])
def test_fit_crosses_into_the_core_once_and_reads_only_what_is_new(form):
    manager, histories = ContextManager(models.qwen(), budget=10**6), requests(tool_rounds(30))
    for history in histories[:-1]:
        manager.fit(form(history))
    last = form(histories[-1])
    with traced() as seen, counted() as work:
        prompt = manager.fit(last)
    assert seen["c_call"] == ["fit"]
    assert work["parsed_messages"] < 8
    models.assert_exact(models.qwen(), prompt)


def test_a_system_prompt_of_its_own_does_not_make_a_conversation_run_the_template():
    manager = ContextManager(models.qwen(), budget=10**6)
    for name in ("Ann", "Bo"):
        prompts = play(manager.session(system=f"You are talking to {name}.\n"), rounds(20))
        next(prompts)
        with counted() as work:
            *_, last = prompts
    assert not work["rendered_messages"]
    models.assert_exact(models.qwen(), last)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_forks_while_its_threads_fit():
    manager, done = ContextManager(budget=2000), threading.Event()
    histories = [json.dumps({"messages": history}).encode() for history in requests(rounds(30))]

    def fit_all(name):
        return [manager.fit(history, user=name).tokens for history in histories]

    def keep_fitting(name):
        while not done.is_set():
            assert fit_all(name) == expected
            manager.delete_user(name)

    expected = fit_all("first")
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(keep_fitting, name) for name in "ab"]
        statuses = []
        for _ in range(15):
            if not (child := os.fork()):
                signal.alarm(20)
                try:
                    os._exit(fit_all("child") != expected)
                finally:
                    os._exit(2)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
    assert [each.result() for each in running] == [None, None]
    assert statuses == [0] * 15


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_a_batch_stores_each_conversations_start_once(name):
    manager = ContextManager(models.qwen(), chat_template=models.template(name), budget=3000)
    conversations = [rounds(150), tool_rounds(8), rounds(1)]
    batch = manager.batch(conversations, every_turn=True)
    stored = len(pickle.dumps(batch))
    expected = [prompt.token_ids.tolist() for each in conversations for prompt in play(manager.session(), each)]
    assert [batch.ids_of(request).tolist() for request in range(len(batch))] == expected
    assert [ids.tolist() for ids in np.split(batch.token_ids, batch.offsets[1:-1])] == expected
    assert stored < batch.token_ids.nbytes / 5
    assert batch.ids_of(-1).tolist() == expected[-1]
    with pytest.raises(ValueError, match="read-only"):
        batch.ids_of(0)[0] = 1
    with pytest.raises(IndexError):
        batch.ids_of(len(batch))


@pytest.mark.parametrize(("room", "is_kept"), [(10**6, True), (1000, False)])
def test_the_cache_goes_by_the_size_of_sessions_and_not_by_the_budget(monkeypatch, room, is_kept):
    monkeypatch.setattr("ctxmode._storage.cache._CACHED_TOKENS", room)
    manager = ContextManager(budget=10**6)
    for _ in range(2):
        with counted() as work:
            for number in range(600):
                list(play(manager.session("u", str(number)), rounds(1)))
    assert (not work["replayed_records"]) == is_kept
