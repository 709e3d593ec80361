"""`ctxmode inspect` shows what the model saw, as text."""

from itertools import pairwise

import pytest
from command_line import chat, printed, read_lines, refused, reported, write_lines

from ctxmode import ContextManager


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    store = f"sqlite:///{folder}/sessions.db"
    config = folder / "settings.yaml"
    config.write_text("budget: 600\nslots:\n  - {name: order_id, pattern: 'ZX\\d+'}\n")
    path = write_lines(folder / "in", [{"role": "user", "content": "About order ZX123."}, *chat(30)])
    totals = reported("replay", path, "--config", config, "--store", store, "--out", folder / "out")
    requests = read_lines(folder / "out")
    assert totals["last_request_id"] == requests[-1]["request_id"]
    return store, requests


def test_a_replayed_request_is_shown_in_full(replayed):
    store, (*_, last) = replayed
    shown = reported("inspect", last["request_id"], "--store", store)
    assert (shown["messages"], shown["tokens"], shown["budget"]) == (last["messages"], last["tokens"], 600)
    assert [(slot["key"], slot["value"]) for slot in shown["slots"]] == [("entity.order_id", "ZX123")]
    text = " ".join(printed("inspect", last["request_id"], "--store", store).split())
    assert shown["previous"] in text
    for expected in (last["messages"][-1]["content"], "entity.order_id ZX123 active", shown["missing"][0]["reason"]):
        assert expected in text


def test_two_requests_part_only_at_a_compaction(replayed):
    store, requests = replayed
    for one, other in pairwise(requests[:20]):
        parting = reported("inspect", one["request_id"], other["request_id"], "--store", store)
        assert parting["shared_tokens"] == other["reused"]
        if one["epoch"] == other["epoch"]:
            assert parting["cause"] == "One request extends the other."
            assert (parting["shared_messages"], parting["first"]) == (len(one["messages"]), "")
        else:
            assert parting["cause"].startswith(f"Epoch {other['epoch']} began")
            assert parting["first"][0] != parting["second"][0]
    assert requests[19]["epoch"] > 0
    assert reported("inspect", other["request_id"], "--previous", "--store", store) == parting


def test_a_changed_system_prompt_is_found_to_the_character(tmp_path):
    store = f"sqlite:///{tmp_path}/sessions.db"
    manager = ContextManager(store=store, namespace="shop")
    for day in ("Monday", "Friday"):
        session = manager.session(user="u", system=f"Today is {day}.")
        session.add({"role": "user", "content": "hi"})
        session.prompt(request_id=day)
    manager.close()
    arguments = ("inspect", "Monday", "Friday", "--store", store, "--namespace", "shop")
    parting = reported(*arguments)
    assert parting["before"].endswith("Today is ")
    assert (parting["first"][:6], parting["second"][:6]) == ("Monday", "Friday")
    assert "The system prompts differ." in printed(*arguments)


def test_an_issued_id_needs_no_namespace(tmp_path):
    store = f"sqlite:///{tmp_path}/sessions.db"
    with ContextManager(store=store, namespace="shop") as manager:
        session = manager.session(user="u")
        session.add({"role": "user", "content": "hi"})
        prompt = session.prompt()
    assert reported("inspect", prompt.request_id, "--store", store)["messages"] == prompt.messages
    assert "'other'" in refused("inspect", prompt.request_id, "--store", store, "--namespace", "other")


def test_conversation_text_cannot_drive_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    store = f"sqlite:///{tmp_path}/sessions.db"
    text = "\x1b[2J\x9b31m\r\x07\u202e [bold]x[/nothing] :smile:\n1 system"
    manager = ContextManager(store=store)
    session = manager.session(user="u")
    session.slots["note"] = "[red]\x1b[0m"
    session.add({"role": "user", "content": text})
    request_id = session.prompt().request_id
    manager.close()
    shown = printed("inspect", request_id, "--store", store)
    assert r"\x1b[2J\x9b31m\r\x07\u202e [bold]x[/nothing] :smile:" in shown
    assert "\n1 system" not in shown
    assert not set(shown + printed("inspect", request_id, "--store", store, "--json")) & set("\x1b\x9b\r\x07\u202e")


def test_a_request_that_cannot_be_found_is_an_error(replayed):
    store, (first, *_) = replayed
    assert "no-such-id" in refused("inspect", "no-such-id", "--store", store)
    assert "--store" in refused("inspect", first["request_id"])
    assert "first request" in refused("inspect", first["request_id"], "--previous", "--store", store)


@pytest.mark.parametrize("option", ["--store", "--archive"])
def test_a_mistyped_store_is_named_and_not_created(replayed, tmp_path, option):
    store, (first, *_) = replayed
    path = tmp_path / "typo.db"
    error = refused("inspect", first["request_id"], "--store", store, option, f"sqlite:///{path}")
    assert f"no SQLite store at {path}" in error
    assert not path.exists()
