"""What release 1 stored opens and goes on, in every store and in the archive.

The expected values are what release 1 itself gave. Prompts that it made are compared byte for byte. Prompts that are
made after a new compaction are only held to the promises, so that the defaults, the summary and recall can change.
"""

import json
from itertools import count

import pytest
from chat import assert_follows, assert_valid, assistant, said, user
from release_1 import native, observe
from release_1.sessions import ADAPTER_ARGUMENTS, ARGUMENTS, USER, manager_for, small_talk

EXPECTED = json.loads(native.read("expected"))
DATABASE_NUMBERS = count(1)

each_store = pytest.mark.parametrize("kind", ["memory", "sqlite", "redis", "postgres", "archive"])


@pytest.fixture(scope="module")
def copies():
    return {}


@pytest.fixture
def storage(kind, copies, request, server, tmp_path):
    """The manager's arguments for a restored store.

    Filling a server is slow, so the cases of one test function share a copy there. Each case has its own session.
    """
    if kind == "memory":
        return {"store": native.restore_memory()}
    if kind == "sqlite":
        return {"store": native.restore_sqlite(kind, tmp_path)}
    if kind in ("archive", "entities"):
        policy = "entities" if kind == "entities" else "everything"
        return {"archive": native.restore_sqlite(kind, tmp_path), "archive_policy": policy}
    if (kind, request.function) not in copies:
        restore = native.restore_redis if kind == "redis" else native.restore_postgres
        copies[kind, request.function] = restore(server(kind), next(DATABASE_NUMBERS))
    return {"store": copies[kind, request.function]}


def assert_rebuilds(manager, requests):
    for request_id, expected in requests.items():
        assert observe.of_snapshot(manager.snapshot(request_id)) == expected


def without_tags(messages):
    """Release 1's adapters numbered what they stored in a `ctxmode` field, which a later release may leave out."""
    return [json.loads(text, object_hook=lambda fields: fields | {"ctxmode": None}) for text in messages]


@each_store
@pytest.mark.parametrize("name", [*ARGUMENTS, *ADAPTER_ARGUMENTS])
def test_a_session_opens_whole_and_its_requests_rebuild(kind, name, storage):
    stored = EXPECTED[kind][name]
    with manager_for(name, **storage) as manager:
        assert_rebuilds(manager, stored["requests"])
        found, expected = observe.of_session(manager.session(USER, name)), dict(stored["session"])
        if name in ADAPTER_ARGUMENTS:
            assert without_tags(found.pop("messages")) == without_tags(expected.pop("messages"))
        assert found == expected
        assert manager.stats()["checkpoints_unreadable"] == 0


@each_store
@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name != "moved_folder"])
def test_a_session_keeps_its_last_prompt_and_extends_it(kind, name, storage):
    """A model's folder under another path is another setting, so that one session rightly starts a new epoch."""
    with manager_for(name, **storage) as manager:
        session = manager.session(USER, name)
        last = session.prompt()
        assert observe.of_prompt(last) == EXPECTED[kind][name]["last"]

        turn = [assistant("Anything else?"), user("OK.")]
        session.add(*turn)
        prompt = session.prompt()
        assert prompt.epoch == last.epoch
        assert observe.as_text(prompt.messages) == observe.as_text([*last.messages, *turn])
        assert prompt.tools == last.tools
        if prompt.exact:
            assert prompt.token_ids[: last.tokens].tolist() == last.token_ids.tolist()
            assert prompt.reused == last.tokens


@each_store
@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_session_goes_on_through_compactions_and_remembers(kind, name, storage):
    stored, added, prompt = EXPECTED[kind][name], [], None
    with manager_for(name, **storage) as manager:
        session = manager.session(USER, name)
        for number in range(60):
            question, answer = small_talk(name, number)
            turn = [assistant(" ".join([answer] * 4)), user(question)]
            session.add(*turn)
            added += turn
            before, prompt = prompt, session.prompt()
            assert manager.wait(10)
            assert prompt.tokens <= ARGUMENTS[name]["budget"]
            assert_valid(prompt.messages)
            assert_follows(prompt, before)
            # It stops once the window holds nothing that release 1 wrote.
            if prompt.epoch >= stored["last"]["epoch"] + 2 and len(prompt.messages) < len(added):
                break
        else:
            pytest.fail("the session was not compacted twice")

        assert observe.as_text(session.messages()) == stored["session"]["messages"] + observe.as_text(added)
        assert dict(session.slots) == stored["session"]["active"]
        if name != "window":  # That strategy keeps neither slots nor a summary.
            # The voucher's code is in no slot, so only the summary can have kept it.
            assert [fact for fact in ("QX48213", *session.slots.values()) if fact not in said(prompt)] == []
        prompt = session.prompt(f"{name}/later")

        # The archive's hot store is the first manager's own, so the session has to move before another can see it.
        session.end()
        with manager_for(name, **storage) as second:
            assert observe.of_prompt(second.snapshot(f"{name}/later").prompt) == observe.of_prompt(prompt)
            assert observe.of_prompt(second.session(USER, name).prompt()) == observe.of_prompt(prompt)
            assert_rebuilds(second, stored["requests"])


@each_store
@pytest.mark.parametrize("name", ADAPTER_ARGUMENTS)
def test_an_adapter_goes_on_without_a_rewind_or_a_new_epoch(kind, name, storage):
    from release_1 import adapters

    stored = EXPECTED[kind][name]
    with manager_for(name, **storage) as manager:
        _, [prompt], [sent] = adapters.converse(name, manager, stored["history"], lambda _: [("OK.", 0)])
        assert prompt.epoch == stored["last"]["epoch"]
        assert manager.snapshot(prompt.request_id).previous == [*stored["requests"]][-1]
        assert sent[: len(stored["sent"])] == stored["sent"]
        assert len(sent) > len(stored["sent"])
        assert len(manager.session(USER, name).messages()) == len(stored["session"]["messages"]) + 2
        assert_rebuilds(manager, stored["requests"])


@pytest.mark.parametrize("kind", ["sqlite"])
@pytest.mark.parametrize("name", ["defaults", "chinese", "claude"])
def test_requests_rebuild_under_other_settings(kind, name, storage):
    with manager_for("open_defaults", budget=700, system="Another.", **storage) as manager:
        assert_rebuilds(manager, EXPECTED[kind][name]["requests"])


@pytest.mark.parametrize("kind", ["memory", "sqlite", "redis", "postgres", "archive", "entities"])
def test_a_new_session_gets_the_users_lasting_slots(storage):
    with manager_for("persistent", **storage) as manager:
        assert dict(manager.session(USER, "new").slots) == {"user.city": "Bangor", "user.language": "Welsh"}


@pytest.mark.parametrize("kind", ["entities"])
@pytest.mark.parametrize("name", ["chinese", "slots", "tool_loop"])
def test_an_archive_of_entities_gives_them_back(kind, name, storage):
    active = {key: value for key, value, status, *_ in EXPECTED[kind][name] if status == "active"}
    entities = {key.removeprefix("entity."): value for key, value in active.items() if key.startswith("entity.")}
    with manager_for(name, **storage) as manager:
        session = manager.session(USER, name)
        assert session.messages() == []
        assert dict(session.slots) == entities != {}
        session.add(user("OK."))
        assert [value for value in entities.values() if value not in said(session.prompt())] == []
