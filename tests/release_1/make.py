"""Writes the record of release 1. It is kept to show how the data was made, and it needs release 1 itself to run.

From `tests/`, with a build of release 1 on the path and Redis and PostgreSQL installed: `python -m release_1.make`.
"""

import importlib
import inspect
import json
import os
import subprocess
import tempfile
from collections.abc import MutableMapping
from contextlib import ExitStack
from pathlib import Path

import models
from manual import FENCE
from servers import Postgres, Redis

import ctxmode
from ctxmode.stores import Key, open_store
from release_1 import FOLDER, adapters, interface, native, observe, plays
from release_1.sessions import ADAPTER_ARGUMENTS, ARGUMENTS, USER, manager_for

COMMIT = "30427543cbea1c6217c0290e634715dcff9df7d4"
# Every stored expiry time follows from the TTL, including those inside the lists of request ids. This is the longest
# that release 1 takes, 68 years, so the contents can be restored exactly as they were saved.
TTL = 2**31 - 1
MODULES = ["", ".cli", ".errors", ".formats.anthropic", ".formats.responses", ".hooks", ".report", ".stores"]
MODULES += [".stores.contract", ".integrations.langchain", ".integrations.openai_agents", ".integrations.pydantic_ai"]
# Programs get objects of these classes from the library, and never call their constructors.
RETURNED = {"AsyncSession", "AsyncSlots", "Batch", "Prompt", "Session", "Slots", "Snapshot"}
SPECIAL = {"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__getitem__", "__setitem__", "__delitem__"}


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=models.ROOT, capture_output=True, check=True).stdout.decode()


def check_release():
    for path in git("ls-tree", "-r", "--name-only", COMMIT, "python").split():
        running = Path(ctxmode.__file__).parents[1] / path.removeprefix("python/")
        assert running.read_text("utf-8") == git("show", f"{COMMIT}:{path}"), f"{running} is not release 1's"


def freeze_manual():
    for page in git("ls-tree", "-r", "--name-only", COMMIT, "README.md", "docs").split():
        blocks = FENCE.finditer(git("show", f"{COMMIT}:{page}")) if page.endswith(".md") else ()
        if code := [block["code"] for block in blocks if block["language"] == "python" and not block["unrun"]]:
            (FOLDER / "manual" / f"{Path(page).stem}.py").write_text("\n\n".join(code), "utf-8")


def describe(value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {"parameters": interface.parameters(value), "async": inspect.iscoroutinefunction(value)}
    return {}


def describe_class(cls):
    if issubclass(cls, Exception):
        return {"bases": [base.__name__ for base in cls.__mro__[1:-2]]}
    if cls.__name__ == "StoreContract":
        return {}
    own = [base for base in cls.__mro__ if base.__module__.startswith("ctxmode")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= set(dir(MutableMapping)) if issubclass(cls, MutableMapping) else set()
    public = sorted(name for name in names & interface.members(cls) if name in SPECIAL or not name.startswith("_"))
    described = {
        "members": {
            name: {} if name in SPECIAL - {"__call__"} else describe(getattr(cls, name, None)) for name in public
        }
    }
    if cls.__name__ not in RETURNED and not getattr(cls, "_is_protocol", False):
        described["parameters"] = interface.parameters(cls)
    return described


def freeze_interface():
    names = {}
    for module in (importlib.import_module(f"ctxmode{suffix}") for suffix in MODULES):
        exported = getattr(module, "__all__", None) or [name for name in vars(module) if name.endswith("Error")]
        for name in [*exported, *["open_async"] * (module is ctxmode.stores)]:
            value = getattr(module, name)
            names[f"{module.__name__}:{name}"] = describe_class(value) if inspect.isclass(value) else describe(value)
    commands = ["ctxmode", "ctxmode replay", "ctxmode inspect", "ctxmode plan"]
    frozen = {"names": names, "flags": {command: interface.flags(command) for command in commands}}
    sections = (
        f' "{section}": {{\n' + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in items.items()) + "\n }"
        for section, items in frozen.items()
    )
    (FOLDER / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n", "utf-8")


def record(manager, name, prompts):
    """Keeps the first and last requests, those on both sides of each new epoch, and a share of the rest."""
    epochs = [None, *(prompt.epoch for prompt in prompts), None]
    requests = {}
    for number, prompt in enumerate(prompts):
        if epochs[number] != epochs[number + 2] or number % 10 in (1, 4) or number >= len(prompts) - 3:
            snapshot = manager.snapshot(prompt.request_id)
            assert observe.of_prompt(snapshot.prompt) == observe.of_prompt(prompt)
            requests[prompt.request_id] = observe.of_snapshot(snapshot)
    assert prompts[-1].tokens + 100 < snapshot.high_watermark, f"{name} has no room for another turn"
    session = observe.of_session(manager.session(USER, name))
    return {"requests": requests, "session": session, "last": observe.of_prompt(prompts[-1])}


def play_all(plain=ARGUMENTS, adapted=ADAPTER_ARGUMENTS, **storage):
    sessions = {}
    with ExitStack() as stack:

        def open_manager(name, **changed):
            return stack.enter_context(manager_for(name, ttl=TTL, **storage, **changed))

        for name in plain:
            play = plays.Player(name, open_manager)
            getattr(plays, name)(play)
            play.finish()
            assert "<ctx_note>" not in play.prompts[-1].messages[-1]["content"]
            sessions[name] = record(play.manager, name, play.prompts)
        for name in adapted:
            manager = open_manager(name)
            history, prompts, sent = adapters.converse(name, manager, [], plays.through_adapter)
            sessions[name] = record(manager, name, prompts) | {"history": history, "sent": sent[-1]}
    return sessions


def check_coverage(sessions, store):
    requests = [request for session in sessions.values() for request in session["requests"].values()]
    causes = {request["cause"] for request in requests}
    for word in ("began", "watermark", "budget", "max_rounds", "settings", "unanswered", "edited", "reset"):
        assert any(word in cause for cause in causes), word
    reasons = {each.rpartition(":")[2] for request in requests for each in request["missing"].split()}
    assert reasons == {"evicted", "recalled", "masked", "cut", "shortened"}, reasons
    for name in ("defaults", "open_defaults", "chinese"):
        assert ":recalled" in [*sessions[name]["requests"].values()][-1]["missing"], name
    loop = [*sessions["tool_loop"]["requests"].values()][-1]
    assert "3:2:assistant:evicted" in loop["missing"].split()
    assert "2:2:user:evicted" not in loop["missing"].split()
    assert store.read(Key("default", USER, "defaults"), None, 0).checkpoint
    assert {key.kind for key in store.keys("default")} == {"session", "user", "request", "requests"}
    store.close()


def freeze_stores(folder):
    # Release 1 stores the absolute path of a model's folder. The bare name is stored instead, so that the logs hold no
    # path from this machine and the tests have to find the model by its fingerprint.
    os.chdir(models.qwen().parent)
    ctxmode._models.locate = lambda name: "qwen" if name == str(models.qwen()) else name

    store = open_store()
    expected = {"memory": play_all(store=store)}
    native.write("memory", native.dump_memory(store))
    expected["sqlite"] = play_all(store=f"sqlite:///{folder}/sqlite?synchronous=normal")
    check_coverage(expected["sqlite"], open_store(f"sqlite:///{folder}/sqlite"))
    # Closing a manager moves all that its memory store holds to the archive.
    expected["archive"] = play_all(archive=f"sqlite:///{folder}/archive?synchronous=normal")
    names, archive = ["chinese", "slots", "tool_loop", "persistent"], f"sqlite:///{folder}/entities?synchronous=normal"
    played = play_all(names, [], archive=archive, archive_policy="entities")
    expected["entities"] = {name: played[name]["session"]["slots"] for name in names}
    for kind in ("sqlite", "archive", "entities"):
        assert not (folder / f"{kind}-wal").exists()
        native.write(kind, (folder / kind).read_bytes())
    for kind, server, dump in (("redis", Redis(), native.dump_redis), ("postgres", Postgres(), native.dump_postgres)):
        with server:
            expected[kind] = play_all(store=server.url)
            native.write(kind, dump(server))
    native.write("expected", json.dumps(expected, ensure_ascii=False).encode())


if __name__ == "__main__":
    check_release()
    freeze_manual()
    freeze_interface()
    with tempfile.TemporaryDirectory() as scratch:
        freeze_stores(Path(scratch))
