"""What stays and what goes with only a budget set. The statements and the trivia are model-written."""

import json
import random
import time
from collections import Counter

import pytest
from chat import TOOLS, assert_follows, assert_valid, assistant, calls, play, result, rounds, said, sentence, user
from hooks import chatter, converse
from models import assert_exact, qwen

from ctxmode import BudgetError, ContextError, ContextManager
from ctxmode.stores import open_store

#: For each language: questions, their subjects, and a reply.
TRIVIA = {
    "en": (
        ["How old is {}?", "Who first described {}?", "Why is {} famous?", "How large is {}?", "Who owns {}?"],
        "Stonehenge,the Louvre,Petra,the Alhambra,Big Ben,the Kremlin,Pompeii,Versailles,Angkor,the Nile,Etna,Troy",
        "Sources differ about {}. A survey from {} gives one answer, and later scholars have argued for another. ",
    ),
    "zh": (
        ["{}有多少年历史？", "谁最早记载了{}？", "{}为什么有名？", "{}有多大？", "{}归谁管理？"],
        "长城,故宫,黄鹤楼,兵马俑,都江堰,莫高窟,泰山,赵州桥,颐和园,大雁塔,岳阳楼,天坛",
        "关于{}，各种资料说法不一。{}年的一次调查给出了一个答案，后来的学者又提出了别的看法。",
    ),
    "de": (
        ["Wie alt ist {}?", "Wer beschrieb {} zuerst?", "Warum ist {} berühmt?", "Wie groß ist {}?", "Wo liegt {}?"],
        "Stonehenge,Trier,Petra,Granada,Big Ben,Weimar,Pompeji,Versailles,Angkor,Helgoland,Delphi,Troja",
        "Zu {} gehen die Quellen auseinander. Eine Studie von {} gibt eine Antwort, spätere Forscher eine andere. ",
    ),
    "ja": (
        ["{}はいつできましたか？", "{}を作ったのは誰？", "{}はなぜ有名ですか？", "{}の大きさは？", "{}はどこですか？"],
        "金閣寺,姫路城,東大寺,厳島神社,清水寺,兼六園,法隆寺,出雲大社,東京タワー,松本城,平等院,五稜郭",
        "{}については諸説あります。{}年の調査が一つの答えを示し、後の研究者は別の説を唱えました。",
    ),
    "es": (
        [
            "¿Qué edad tiene {}?",
            "¿Quién describió {}?",
            "¿Por qué se conoce {}?",
            "¿Cuánto mide {}?",
            "¿Dónde está {}?",
        ],
        "Stonehenge,Toledo,Petra,la Alhambra,Tikal,Cuzco,Pompeya,Versalles,Angkor,el Nilo,el Teide,Troya",
        "Las fuentes discrepan sobre {}. Un estudio de {} da una respuesta, y otros autores defienden otra. ",
    ),
}
STATEMENTS = [
    ("en", "I have a pacemaker."),
    ("en", "My son is allergic to sesame."),
    ("en", "Never suggest anything that needs a car."),
    ("en", "From now on, give distances in kilometres."),
    ("zh", "我对芒果过敏。"),
    ("zh", "以后回答都不要用表情符号。"),
    ("zh", "我有糖尿病。"),
    ("de", "Ich bin farbenblind."),
    ("de", "Ich esse kein Schweinefleisch."),
    ("de", "Bitte antworte immer ohne Fachbegriffe."),
    ("ja", "私はそばアレルギーです。"),
    ("ja", "今後は必ず箇条書きで答えてください。"),
    ("ja", "お酒は飲めません。"),
    ("es", "Soy celíaca."),
    ("es", "Nunca me recomiendes vuelos nocturnos."),
    ("es", "Tengo miedo a las alturas."),
]
RETRACTIONS = [
    ("en", "I am vegetarian.", "I am not vegetarian any more."),
    ("en", "Always answer in bullet points.", "Forget what I said about bullet points."),
    ("zh", "我吃素。", "我现在不吃素了。"),
    ("de", "Ich bin Vegetarier.", "Ich bin kein Vegetarier mehr."),
    ("ja", "私はベジタリアンです。", "もうベジタリアンではありません。"),
    ("es", "Soy vegetariana.", "Ya no soy vegetariana."),
]


def trivia(language, seed=0):
    """Sixty rounds."""
    rng, (questions, subjects, reply) = random.Random(seed), TRIVIA[language]
    pairs = [(question, subject) for question in questions for subject in subjects.split(",")]
    rng.shuffle(pairs)
    return [
        message
        for question, subject in pairs
        for message in (
            user(question.format(subject)),
            assistant("".join(reply.format(subject, rng.randrange(1800, 2000)) for _ in range(5))),
        )
    ]


@pytest.mark.parametrize(("language", "statement"), STATEMENTS)
def test_a_standing_statement_outlasts_sixty_turns_of_trivia(language, statement):
    messages = [*trivia(language, 1)[:16], user(statement), assistant("OK."), *trivia(language)]
    prompts = list(play(ContextManager().session(), messages))[8:]
    assert prompts[-1].dropped["evicted"] > 18
    assert all(statement in said(prompt) for prompt in prompts)


@pytest.mark.parametrize(("language", "statement", "retraction"), RETRACTIONS)
def test_a_statement_that_was_taken_back_never_stands_alone(language, statement, retraction):
    session = ContextManager().session()
    *_, before = play(session, [user(statement), assistant("OK."), *trivia(language)])
    assert statement in said(before)
    for prompt in play(session, [user(retraction), assistant("OK."), *trivia(language, 1)]):
        assert said(prompt).rfind(statement) <= said(prompt).rfind(retraction)


def test_taking_one_statement_back_leaves_the_others():
    opening = [user("I am vegetarian. I have a pacemaker."), assistant("OK.")]
    retraction = [user("I am not vegetarian any more."), assistant("OK.")]
    *_, prompt = play(ContextManager().session(), [*opening, *trivia("en"), *retraction, *trivia("en", 1)])
    assert "I have a pacemaker." in said(prompt)


def test_dropped_is_empty_until_something_leaves_and_then_counts_it():
    session = ContextManager(budget=800, recall_tokens=0).session()
    for prompt in play(session, chatter(50)):
        texts = [message["content"].rpartition("</ctx_memory>")[2].strip() for message in prompt.messages]
        absent = sum(message["content"] not in texts for message in session.messages())
        assert prompt.dropped == Counter(evicted=absent)
        assert bool(prompt.dropped) == bool(absent)
    assert absent


def test_dropped_counts_what_was_masked_or_cut_as_the_snapshot_does():
    manager, rng, seen = ContextManager(budget=2000), random.Random(0), set()
    steps = [message for id in "abcdefghijkl" for message in (calls(id), result(id, sentence(rng, 200)))]
    for prompt in play(manager.session(), [user("Look them up."), *steps, assistant("Done."), user("word " * 5000)]):
        snapshot = manager.snapshot(prompt.request_id)
        assert snapshot.prompt.dropped == prompt.dropped
        assert prompt.dropped.total() == len({missing.index for missing in snapshot.missing})
        assert prompt.dropped["masked"] == said(prompt).count("is no longer shown")
        seen |= set(prompt.dropped)
    assert seen == {"evicted", "masked", "cut"}


def test_a_shortened_result_counts_as_cut():
    session = ContextManager(tool_result_tokens=50).session()
    session.add(user("Look it up."), calls("a"), result("a", "a long report " * 200))
    assert session.prompt().dropped == {"cut": 1}


def test_raising_the_budget_brings_history_back():
    def prompt_at(budget):
        session = ContextManager(budget=budget, store=store).session("u", "s")
        session.add(assistant("Yes."), user("ok"))
        return session, session.prompt()

    store = open_store()
    *_, small = play(ContextManager(budget=800, store=store).session("u", "s"), [*chatter(80), user("ok")])
    _, larger = prompt_at(2000)
    assert 0 < larger.dropped["evicted"] < small.dropped["evicted"]
    session, whole = prompt_at(20_000)
    assert whole.messages == session.messages()
    assert not whole.dropped


def returning(pause, count, **settings):
    """The requests of a conversation whose last message comes after a pause."""
    messages = [*chatter(count), user("ok")]
    timestamps = [*range(2 * count), 2 * count + pause]
    conversation = {"messages": messages, "timestamps": timestamps}
    return ContextManager(**settings).batch([conversation], ids=False, every_turn=True)


def test_a_return_after_the_cache_has_expired_compacts_at_once():
    cold = returning(301, 85, cache_ttl=300)
    assert cold.epoch[-1] > cold.epoch[-2] == cold.epoch[0]
    assert cold.tokens[-1] < cold.tokens[-2]


@pytest.mark.parametrize(("pause", "count", "ttl"), [(290, 85, 300), (9000, 85, None), (9000, 3, 300)])
def test_a_warm_cache_no_ttl_or_a_short_history_compacts_nothing(pause, count, ttl):
    assert len(set(returning(pause, count, cache_ttl=ttl).epoch.tolist())) == 1


def test_a_live_session_compacts_when_cold_and_its_snapshot_agrees():
    manager = ContextManager(cache_ttl=0.01)
    session = manager.session()
    session.add(*chatter(85), user("ok"))
    before = session.prompt()
    time.sleep(0.03)
    session.add(assistant("Yes."), user("ok"))
    prompt = session.prompt()
    assert prompt.tokens < before.tokens
    snapshot = manager.snapshot(prompt.request_id)
    assert "cache had expired" in snapshot.cause
    assert snapshot.prompt.messages == prompt.messages


@pytest.mark.parametrize("timestamps", [7, ["noon", "one"], [0, float("nan")], [0, None], [0], [0, 1, 2]])
def test_timestamps_that_are_not_one_time_for_each_message_are_refused(timestamps):
    with pytest.raises(ContextError, match="timestamps"):
        ContextManager(cache_ttl=300).batch([{"messages": chatter(1), "timestamps": timestamps}], ids=False)


def test_a_large_recall_lasts_for_its_round_only():
    def quoted(prompt):
        return sum(stage in said(prompt) for stage in stages)

    rng = random.Random(0)
    stages = [f"Stage {n} of the kiln firing holds {rng.randrange(1200)} degrees for {n + 2} hours." for n in range(40)]
    told = [message for n in range(0, 40, 4) for message in (user("Go on."), assistant(" ".join(stages[n : n + 4])))]
    # Without a summary, whatever comes back was recalled.
    session = ContextManager(summary_tokens=0).session()
    *_, before = play(session, [*told, *trivia("en")])
    session.add(user("What did you tell me about the stages of the kiln firing, their degrees and hours?"))
    asked = session.prompt()
    assert quoted(asked) >= quoted(before) + 15
    assert 300 < asked.layers["notes"] <= 2000
    session.add(calls("a"), result("a"))
    assert quoted(session.prompt()) >= quoted(asked)
    session.add(assistant("That was all of them."), user("Thanks."))
    after = session.prompt()
    assert after.layers["notes"] < 300
    assert quoted(after) < quoted(asked) - 10


def summarized(messages, **settings):
    """What a summarizer is given."""

    def summarize(turns):
        given.append(turns)
        return "Work went on."

    given = []
    with ContextManager(summarizer=summarize, **settings) as manager:
        session = manager.session()
        session.add(*messages)
        converse(manager, session, [user("continue")])
    assert given
    return given


def test_each_call_of_a_summarizer_has_the_task():
    task, rng = "Find out why the invoices of March were sent twice.", random.Random(0)
    steps = [message for n in range(150) for message in (calls(f"c{n}"), result(f"c{n}", sentence(rng, 150)))]
    assert {turns.task for turns in summarized([user(task), *steps])} == {task}


def test_a_chat_has_no_task():
    assert {turns.task for turns in summarized(chatter(60), budget=800)} == {""}


@pytest.mark.parametrize(
    "make",
    [
        lambda: rounds(100, length=300),
        lambda: [user("Read this. " * 50_000), assistant("OK."), *chatter(200)],
        lambda: [user("Save it."), calls("a", arguments=json.dumps({"text": "line " * 90_000})), result("a")],
        lambda: [user([{"type": "text", "text": "Read this. " * 900}] * 50), assistant("OK.")],
    ],
    ids=["many turns", "one text", "arguments", "parts"],
)
def test_a_summarizer_is_given_input_of_bounded_size(make):
    for turns in summarized([*make(), *chatter(200)]):
        assert len(json.dumps(turns, ensure_ascii=False)) < 80_000


@pytest.mark.parametrize("seed", range(8))
def test_pins_documents_tool_loops_and_rewinds_together_keep_the_promises(seed):
    rng, store = random.Random(seed), open_store()
    budget = rng.choice([700, 1000, 1600])
    workers = [ContextManager(qwen(), budget=budget, tools=TOOLS, store=store) for _ in range(2)]
    history, pins, documents, before = [], set(), [], None
    for number in range(45):
        session = workers[rng.random() < 0.2].session("u", "s")
        action = rng.choices(["ask", "call", "rewind", "unpin"], [5, 6, 1, 1])[0] if history else "ask"
        if action == "unpin" and pins:
            session.unpin(index := rng.choice(sorted(pins)))
            pins.remove(index)
        if action == "rewind":
            history = history[: rng.choice([n for n, message in enumerate(history) if message["role"] == "user"][-4:])]
            pins = {index for index in pins if index < len(history)}
            session.sync(history)
        if action == "call":
            new = [calls(f"c{number}"), result(f"c{number}", sentence(rng, rng.choice([3, 30, 120])))]
        else:
            new = [assistant(sentence(rng, 20))] * bool(history) + [user(f"{number}: {sentence(rng)}")]
            documents = []
        for message in new:
            pin = rng.random() < 0.1 and len(pins) < 3 and len(message["content"] or "") < 100
            session.add(message, pin=pin)
            pins |= {len(history)} if pin else set()
            history.append(message)
        given = [f"Document {number}: {sentence(rng, 25)}"] if rng.random() < 0.3 and len(documents) < 2 else None
        try:
            prompt = session.prompt(context=given)
        except BudgetError:
            assert budget == 700
            assert pins
            continue
        documents += given or []

        assert session.messages() == history
        assert prompt.tokens <= budget
        assert prompt.text.count("<ctx_document>") == len(documents)
        assert all(document in prompt.text for document in documents)
        assert all(
            (history[index]["content"] or history[index]["tool_calls"][0]["id"]) in said(prompt) for index in pins
        )
        assert_valid(prompt.messages)
        assert_follows(prompt, before)
        assert_exact(qwen(), prompt)
        rebuilt = workers[1].snapshot(prompt.request_id).prompt
        assert (rebuilt.token_ids.tolist(), rebuilt.dropped) == (prompt.token_ids.tolist(), prompt.dropped)
        before = prompt
