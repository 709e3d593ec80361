"""A history that changes near its end, or in its system message, costs little and gives the prompt of a fresh start."""

import json
import random
import uuid

import pytest
from chat import assistant, calls, play, result, rounds, said, system, user
from counting import counted
from models import assert_exact, qwen

from ctxmode import BudgetError, ContextManager

HISTORY = rounds(600)


def with_documents(history):
    return [*history[:-1], user("From the manual: parcels are weighed. " + history[-1]["content"])]


def with_reminder(history):
    return [*history, system("Be brief.")]


def with_time(history):
    return [system(f"It is minute {len(history)}."), *history]


def later_turns(send):
    """The work of twenty turns of a long conversation, after two to get it started."""
    ends = range(1001, 1045, 2)
    for end in ends[:2]:
        send(HISTORY[:end])
    with counted() as work:
        for end in ends[2:]:
            send(HISTORY[:end])
    return work


@pytest.mark.parametrize("change", [with_documents, with_reminder, with_time])
def test_sync_does_not_index_an_edited_history_again(change):
    session = ContextManager(qwen(), budget=2000).session()
    work = later_turns(lambda history: (session.sync(change(history)), session.prompt()))
    assert 0 < work["indexed_bytes"] < 10_000
    assert session.messages() == change(HISTORY[:1043])
    assert_exact(qwen(), session.prompt())


@pytest.mark.parametrize("change", [with_documents, with_reminder])
def test_fit_reads_only_the_end_of_a_history_whose_last_request_is_taken_back(change):
    # A process remembers each user's bodies, so every run has a user of its own.
    manager, name = ContextManager(qwen(), budget=2000), uuid.uuid4().hex
    work = later_turns(lambda history: manager.fit(json.dumps({"messages": change(history)}).encode(), user=name))
    assert 0 < work["indexed_bytes"] < 10_000
    assert work["parsed_messages"] < 200


def test_a_branch_takes_over_the_index_and_the_vectors():
    def embed(texts):
        embedded.extend(texts)
        return [[1.0, len(text)] for text in texts]

    def send(history):
        for request in (history, [*history, assistant("Yes."), user("Suggest a title.")]):
            manager.fit(request)
            assert manager.wait(30)

    embedded, manager = [], ContextManager(qwen(), budget=2000)
    assert 0 < later_turns(send)["indexed_bytes"] < 10_000
    manager = ContextManager(qwen(), budget=2000, embedder=embed)
    later_turns(send)
    assert 1000 < len(embedded) < 1200


@pytest.mark.parametrize("on_disk", [False, True])
def test_questions_about_one_history_share_the_work_of_taking_it_in(on_disk, tmp_path):
    store = f"sqlite:///{tmp_path}/db" if on_disk else "memory://"
    history = [user("My locker code is QX-4471."), assistant("Noted."), *HISTORY]
    with ContextManager(qwen(), budget=2000, store=store) as manager:
        with counted() as first:
            manager.fit([*history, user("Hello?")])
        for question in ("What was my locker code?", "What did I say about the invoice?", "Thanks!"):
            with counted() as work:
                prompt = manager.fit([*history, user(question)])
            assert work["encoded_bytes"] < first["encoded_bytes"] / 10
            assert prompt.text == manager.fit([*history, user(question)], mode="stateless").text
            assert manager.snapshot(prompt.request_id).prompt.text == prompt.text


def test_an_edit_or_a_late_result_encodes_only_from_where_it_stands():
    session = ContextManager(qwen(), budget=10**6).session()
    session.add(*HISTORY, user("Look both up."), calls("a", "b"), result("a"))
    session.prompt()
    for change in (lambda: session.add(result("b")), lambda: session.sync([*HISTORY, user("Never mind.")])):
        with counted() as work:
            change()
            prompt = session.prompt()
        assert work["encoded_bytes"] < 4000
        assert_exact(qwen(), prompt)


def test_sync_with_another_system_message_keeps_pins_and_reads_no_message_again():
    def extract(messages, slots):
        read.append(messages[-1]["content"])

    read, pinned = [], user("Some text about the weather, in passing. " * 6)
    manager = ContextManager(qwen(), budget=2000, extractor=extract)
    session = manager.session()
    session.add(system("It is Monday."), *rounds(2))
    session.add(pinned, pin=True)
    session.add(*HISTORY[1:])
    assert manager.wait(30)
    read.clear()

    history = [system("It is Tuesday."), *session.messages()[1:], user("And now?")]
    session.sync(history)
    prompt = session.prompt()
    assert manager.wait(30)
    assert (session.messages(), read, prompt.messages[0]) == (history, ["And now?"], history[0])
    assert pinned["content"] in said(prompt)
    with pytest.raises(BudgetError):
        session.sync([system("Very long. " * 2000), *history[1:]])
    assert session.messages() == history


@pytest.mark.parametrize(("mode", "before"), [("session", "Very long. " * 450), ("stateless", "It is now Monday.")])
def test_sync_chooses_anew_for_a_much_shorter_system_message_or_in_stateless_mode(mode, before):
    manager = ContextManager(qwen(), budget=2000)
    used, fresh = manager.session(mode=mode), manager.session(mode=mode)
    used.sync([system(before), *HISTORY[:399]])
    used.prompt()
    for session in (used, fresh):
        session.sync([system("Hi."), *HISTORY[:401]])
    assert used.prompt().text == fresh.prompt().text


def test_sync_with_another_system_message_keeps_an_open_loops_reasoning():
    session = ContextManager("claude-sonnet-4-5", budget=4000).session()
    history = [user("Look it up.")]
    for step in range(3):
        thinking = [{"type": "thinking", "thinking": f"Step {step}.", "signature": f"s{step}"}]
        history += [calls(f"c{step}", thinking_blocks=thinking), result(f"c{step}")]
        session.sync([system(f"It is minute {step}."), *history])
        assert session.prompt().messages[1:] == history


@pytest.mark.parametrize("count", [3, 100, 150])
def test_a_cold_history_with_a_late_result_gives_the_prompt_of_a_live_session(count):
    opening = [user("Start the job."), calls("job"), user("Is it done?"), assistant("Not yet."), result("job")]
    history = [*opening, assistant("It is done."), *rounds(count)[:-1]]
    manager = ContextManager("claude-sonnet-4-5", budget=1000)
    *_, live = play(manager.session(), history)
    cold = manager.fit(history, mode="stateless")
    assert (cold.messages, cold.epoch) == (live.messages, live.epoch)


@pytest.mark.parametrize("seed", range(4))
def test_recall_after_any_edits_is_that_of_a_worker_with_a_new_index(seed, tmp_path):
    rng, settings = random.Random(seed), {"budget": 600, "store": f"sqlite:///{tmp_path}/db?synchronous=normal"}
    history, has_recalled = [], False
    with ContextManager(**settings) as manager:
        session = manager.session("u", "s")
        for step in range(25):
            history = history[: max(0, len(history) - 2 * rng.choice([0, 1, 3, 30]))]
            history += rounds(rng.choice([1, 5, 40]), seed=100 * seed + step)
            session.sync([*history, user(f"What did I say about {rng.choice(history)['content']}?")])
            session.fork(f"f{step}")
            with ContextManager(**settings) as other:
                expected = other.session("u", f"f{step}").prompt()
            assert session.prompt().messages == expected.messages
            has_recalled |= "<ctx_note>" in said(expected)
    assert has_recalled
