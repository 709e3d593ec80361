"""No text of one session reaches another's prompt, hook or tool handle, whatever the ids are."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

import pytest
from chat import assistant, calls, result, said, sentence, user
from servers import on
from spies import texts

from ctxmode import ContextManager, NotFoundError
from ctxmode.hooks import Extraction
from ctxmode.stores import open_store

IDS = ["", "a", "A", "a:b", "b", ":", "a%3Ab", "{a}", "*", "é", "e\u0301", "用户", "\ud83d", "a\0"]


def marks(value):
    return set(re.findall(r"MARK\d+X", str(value)))


def test_no_two_choices_of_ids_share_a_session(store_url, namespace):
    store = open_store(store_url)
    with (
        ContextManager(store=store, namespace=namespace) as one,
        ContextManager(store=store, namespace=namespace) as two,
    ):
        for number, ids in enumerate(product(IDS, IDS)):
            one.session(*ids).add(user(str(number)))
        for number, ids in enumerate(product(IDS, IDS)):
            assert texts(two.session(*ids)) == [str(number)]
        assert len({two.session(name, "a").prompt().cache_salt for name in IDS}) == len(IDS)
        assert two.snapshot(two.session("\ud83d", "\ud83d").prompt().request_id).prompt.tokens


def test_two_applications_with_the_same_ids_are_separate():
    store = open_store()
    shop, bank = (ContextManager(store=store, namespace=name, mode="persistent") for name in ("shop", "bank"))
    shop.session("u", "s").add(user("shoes"))
    shop.session("u", "s").slots["user.name"] = "Ann"
    issued, named = shop.session("u", "s").prompt().request_id, shop.session("u", "s").prompt("r1")
    bank.session("u", "s").add(user("loan"))
    for request_id in (issued, "r1"):
        with pytest.raises(NotFoundError):
            bank.snapshot(request_id)
    prompt = bank.session("u", "s").prompt("r1")
    assert prompt.messages == [user("loan")]
    assert prompt.cache_salt != named.cache_salt
    bank.delete_user("u")
    assert shop.snapshot("r1").prompt == named


@on("memory", "cluster")
def test_many_users_threads_and_hooks_never_cross(store_url, namespace):
    shown_to_hooks, sessions = [], list(product(IDS[:6], IDS[:4]))

    def summarizer(turns):
        shown_to_hooks.append(marks((list(turns), turns.earlier)))
        return f"Summed up {' '.join(marks(list(turns)))}."

    def extractor(messages, _):
        shown_to_hooks.append(marks(messages))
        return [Extraction("mark", mark) for mark in marks(messages)]

    def work(seed):
        rng, prompts = random.Random(seed), 0
        for step in range(100):
            number = rng.randrange(len(sessions))
            session, mark, draw = rng.choice(managers).session(*sessions[number]), f"MARK{number}X", rng.random()
            if draw < 0.08:
                rng.choice([session.reset, session.end, session.end, session.delete])()
            elif draw < 0.12:
                session = session.fork()
            elif draw < 0.25:
                session.add(user(mark), calls(f"c{step}"), result(f"c{step}", f"{mark} {sentence(rng, 200)}"))
            session.add(assistant(sentence(rng, 25)), user(f"What about {mark}? {sentence(rng, 25)}"))
            prompt = session.prompt()
            assert marks((said(prompt), session.slots.to_dict())) <= {mark}
            prompts += mark in said(prompt)
            for handle in re.findall(r"result-\d+", said(prompt)):
                try:
                    assert marks(session.tool_result(handle)) == {mark}
                except NotFoundError:
                    continue  # another thread has emptied the session
        return prompts

    settings = {"store": open_store(store_url), "archive": open_store(), "namespace": namespace, "budget": 600}
    settings |= {"summarizer": summarizer, "extractor": extractor, "cache_sessions": 12}
    settings |= {"embedder": lambda batch: [[len(text) % 7 + 1.0, 1.0] for text in batch]}
    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        managers = [stack.enter_context(ContextManager(**settings)) for _ in range(2)]
        assert sum(pool.map(work, range(6))) > 500
    assert max(map(len, shown_to_hooks)) == 1
    for name in ("summaries_accepted", "extractor_ok", "embedder_ok", "restored", "conflicts"):
        assert sum(manager.stats()[name] for manager in managers), name
