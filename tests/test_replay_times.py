"""`ctxmode replay` reads when messages were sent, and with `cache_ttl` lets the cache expire."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from command_line import chat, printed, read_lines, refused, reported, run, write_lines

from ctxmode import ContextManager

START = 1_740_821_400
MESSAGES = chat(24)
#: Ten seconds a message, and an hour's break before round 20.
SECONDS = [START + 10 * at + 3600 * (at >= 40) for at in range(len(MESSAGES))]
OPTIONS = ("--budget", 1000, "--cache-ttl", 300)


def stamped(field, times):
    return {"messages": [message | {field: time} for message, time in zip(MESSAGES, times, strict=True)]}


def requests(tmp_path, record, *options):
    printed("replay", write_lines(tmp_path / "in", record), *options, "--out", tmp_path / "out")
    return [(line["tokens"], line["reused"], line["messages"]) for line in read_lines(tmp_path / "out")]


def iso(seconds, hours=0):
    return datetime.fromtimestamp(seconds, timezone(timedelta(hours=hours))).isoformat()


def test_a_request_after_the_cache_expired_compacts_and_reuses_nothing(tmp_path):
    path = write_lines(tmp_path / "in", stamped("timestamp", SECONDS))
    store = f"sqlite:///{tmp_path / 'sessions.db'}"
    warm = reported("replay", path, "--budget", 1000)
    cold = reported("replay", path, *OPTIONS, "--out", tmp_path / "out", "--store", store, "--html", tmp_path / "page")
    lines = read_lines(tmp_path / "out")
    assert (warm["compactions"], cold["compactions"], cold["expired_requests"]) == (0, 1, 1)
    assert [line["request"] for line in lines if not line["reused"]] == [0, 20]
    assert lines[20]["tokens"] < lines[19]["tokens"]
    assert sum(line["tokens"] for line in lines) == cold["prompt_tokens"]
    assert sum(line["reused"] for line in lines) == cold["reused_tokens"]
    for column in ("sliding_window", "full_history"):
        assert cold[column]["prompt_tokens"] == warm[column]["prompt_tokens"]
        assert warm[column]["reused_tokens"] - cold[column]["reused_tokens"] == lines[19]["tokens"]
    with ContextManager(store=store) as manager:
        assert manager.snapshot(lines[20]["request_id"]).time.timestamp() == SECONDS[40]


@pytest.mark.parametrize(
    "record",
    [
        stamped("created_at", [iso(each).replace("+00:00", ".1234567Z") for each in SECONDS]),
        stamped("create_time", [each + 0.25 for each in SECONDS]),
        stamped("time", [each * 1000 for each in SECONDS]),
        stamped("timestamp", map(str, SECONDS)),
        stamped("timestamp", [iso(each, hours=at % 5) for at, each in enumerate(SECONDS)]),
        stamped("timestamp", [iso(each)[:19].replace("T", " ") for each in SECONDS]),
        stamped("timestamp", [each if at in (4, 40) else [None, ""][at % 2] for at, each in enumerate(SECONDS)]),
        {"messages": MESSAGES, "timestamps": SECONDS},
        {"messages": MESSAGES, "timestamps": json.dumps([iso(each) for each in SECONDS])},
        [
            {"from": message["role"], "value": message["content"], "time": each}
            for message, each in zip(MESSAGES, SECONDS, strict=True)
        ],
    ],
)
def test_every_spelling_of_the_times_gives_the_same_requests(tmp_path, record):
    assert requests(tmp_path, record, *OPTIONS) == requests(tmp_path, stamped("timestamp", SECONDS), *OPTIONS)


@pytest.mark.parametrize("times", [SECONDS, ["after lunch"] * len(MESSAGES)])
def test_without_cache_ttl_times_change_nothing(tmp_path, times):
    assert requests(tmp_path, stamped("time", times)) == requests(tmp_path, MESSAGES)


def test_times_follow_messages_that_are_split_or_added(tmp_path):
    uses = [{"type": "tool_use", "id": id, "name": "track", "input": {}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "In Leeds"} for id in "ab"]
    messages = [MESSAGES[0], {"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    record = {"system": "Be brief.", "messages": messages + MESSAGES[1:3], "timestamps": [0, 1, 400, 401, 700]}
    assert [reused > 0 for _, reused, _ in requests(tmp_path, record, *OPTIONS)] == [False, False, True]


def test_gold_questions_are_asked_while_the_cache_is_warm(tmp_path):
    labels = {"timestamps": [START] * len(MESSAGES), "qa": [{"question": "Well?", "evidence": [0, 1, 2, 3]}]}
    path = write_lines(tmp_path / "in", {"messages": MESSAGES} | labels)
    assert reported("replay", path, *OPTIONS)["evidence_recalled"] == 1


@pytest.mark.parametrize("time", ["01/02/2025 09:30", "2025-03-01", "2025-13-01T09:30", True, -5, 1e15, 10**400, {}])
def test_a_bad_time_is_named_by_its_place(tmp_path, time):
    times = [*SECONDS[:3], time, *SECONDS[4:]]
    path = write_lines(tmp_path / "in", MESSAGES, stamped("timestamp", times))
    assert "in:2: the time of message 3 is " in refused("replay", path, *OPTIONS)
    path = write_lines(tmp_path / "in", {"messages": MESSAGES, "timestamps": times})
    assert 'in:1: item 3 of "timestamps" is ' in refused("replay", path, *OPTIONS)


def test_a_list_of_the_wrong_length_is_refused(tmp_path):
    path = write_lines(tmp_path / "in", {"messages": MESSAGES, "timestamps": SECONDS[1:]})
    assert "48 messages, but has 47" in refused("replay", path, *OPTIONS)


def test_cache_ttl_without_times_says_so(tmp_path):
    path = write_lines(tmp_path / "in", MESSAGES)
    assert "no message has a time" in printed("replay", path, *OPTIONS)
    status, out, err = run("replay", write_lines(path, MESSAGES, stamped("time", SECONDS)), *OPTIONS, "--json")
    assert (status, json.loads(out)["expired_requests"]) == (0, 1)
    assert "1 of 2 conversations have no times" in err


@pytest.mark.parametrize("seconds", ["0", "nan", "inf"])
def test_cache_ttl_must_be_a_length_of_time(tmp_path, seconds):
    assert "cache_ttl" in refused("replay", write_lines(tmp_path / "in", MESSAGES), "--cache-ttl", seconds)
