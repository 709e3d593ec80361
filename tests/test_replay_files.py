"""`ctxmode replay` reads files as people have them, and says where a bad one is wrong."""

import io
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from command_line import chat, printed, read_lines, refused, reported, write_lines

CONVERSATIONS = [
    [{"role": "system", "content": "Be brief."}, *chat(3), {"role": "user", "content": "我要退订单\u2028A123 🙂"}],
    [{"role": "system", "content": "Be kind."}, *chat(2, seed=1)],
]
RECORDS = [{"messages": messages} for messages in CONVERSATIONS]
GOOD = json.dumps(RECORDS[1])


def lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


def sharegpt(messages):
    speakers = {"user": "human", "assistant": "gpt", "system": "system"}
    return [{"from": speakers[message["role"]], "value": message["content"]} for message in messages]


def requests(tmp_path, text, *options):
    (tmp_path / "in").write_bytes(text.encode())
    printed("replay", tmp_path / "in", "--out", tmp_path / "out", *options)
    return [(request["messages"], request["tokens"]) for request in read_lines(tmp_path / "out")]


FORMS = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "bare lists": lines(CONVERSATIONS),
    "array of bare lists": json.dumps(CONVERSATIONS),
    "sharegpt": json.dumps([{"conversations": sharegpt(messages)} for messages in CONVERSATIONS]),
    "sharegpt with system apart": lines(
        {"system": messages[0]["content"], "conversations": sharegpt(messages[1:]), "tools": ""}
        for messages in CONVERSATIONS
    ),
    "messages as a string": lines({"messages": json.dumps(messages)} for messages in CONVERSATIONS),
    "letter case": lines(RECORDS).replace('"user"', '"USER"').replace('"assistant"', '"Assistant"'),
    "byte-order mark": "\ufeff" + lines(RECORDS),
    "joined files": "".join("\ufeff" + lines([record]) for record in RECORDS),
    "crlf and blank lines": "\r\n" + lines(RECORDS, "\r\n \r\n"),
    "no last line break": lines(RECORDS).rstrip(),
    "other fields": lines({"state": "closed", "qa": None, "tools": None, **record} for record in RECORDS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_requests(tmp_path, form):
    expected = requests(tmp_path, lines(RECORDS))
    assert len(expected) == 6
    assert expected[3][0] == CONVERSATIONS[0]
    assert requests(tmp_path, FORMS[form]) == expected


def test_an_array_of_messages_is_one_conversation(tmp_path):
    assert requests(tmp_path, json.dumps(CONVERSATIONS[0], indent=1)) == requests(tmp_path, lines(RECORDS[:1]))


def test_a_record_may_be_longer_than_a_read(tmp_path):
    messages = [{"role": "user", "content": "好", "attachment": "字" * 200_000}]
    assert [sent for sent, _ in requests(tmp_path, lines([messages] * 2), "--budget", 10**6)] == [messages] * 2


def test_sharegpt_calls_are_paired_with_their_results(tmp_path):
    calls = [{"name": "track", "arguments": {"id": "甲"}}, {"name": "track", "arguments": {"id": "B"}}]
    turns = [
        ("human", "Where?"),
        ("function_call", json.dumps(calls)),
        ("observation", "here"),
        ("observation", "lost"),
    ]
    tool = {"name": "track", "parameters": {"type": "object"}}
    record = {"conversations": [{"from": who, "value": text} for who, text in turns], "tools": json.dumps([tool])}
    _, asked, *results = requests(tmp_path, lines([record]))[-1][0]
    assert [call["function"]["arguments"] for call in asked["tool_calls"]] == ['{"id": "甲"}', '{"id": "B"}']
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in asked["tool_calls"]]
    assert read_lines(tmp_path / "out")[0]["tools"] == [{"type": "function", "function": tool}]


def test_results_without_ids_answer_the_calls_that_they_name(tmp_path):
    calls = [{"type": "function", "function": {"name": name, "arguments": {}}} for name in ("track", "refund")]
    results = [{"role": "tool", "name": name, "content": "done"} for name in ("refund", "track")]
    messages = [{"role": "user", "content": "Well?"}, {"role": "model", "tool_calls": calls}, *results]
    _, asked, *answers = requests(tmp_path, lines([messages]))[-1][0]
    assert [answer["tool_call_id"] for answer in answers] == [call["id"] for call in reversed(asked["tool_calls"])]


def test_the_older_function_call_is_a_tool_call(tmp_path):
    function = {"name": "track", "arguments": '{"id": 1}'}
    messages = [
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": None, "function_call": function},
        {"role": "function", "name": "track", "content": "here"},
    ]
    _, asked, answer = requests(tmp_path, lines([{"messages": messages, "functions": [{"name": "track"}]}]))[-1][0]
    assert asked["tool_calls"] == [{"type": "function", "function": function, "id": answer["tool_call_id"]}]
    assert read_lines(tmp_path / "out")[0]["tools"] == [{"type": "function", "function": {"name": "track"}}]


def test_anthropics_tool_blocks_are_calls_and_results(tmp_path):
    messages = [
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "track", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "here"}]},
    ]
    record = {"system": "Be brief.", "messages": messages, "tools": [{"name": "track", "input_schema": {}}]}
    _, _, asked, answer = requests(tmp_path, lines([record]))[-1][0]
    assert (asked["tool_calls"][0]["id"], answer["role"], answer["tool_call_id"]) == ("t1", "tool", "t1")
    assert read_lines(tmp_path / "out")[0]["tools"][0]["function"] == {"name": "track", "parameters": {}}

    both = [messages[0], asked | {"content": messages[1]["content"]}, answer]
    assert requests(tmp_path, lines([both]))[-1][0] == both


def test_standard_input_is_a_file(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["array"].encode())))
    assert reported("replay", "-")["requests"] == 6


BAD = {
    '{"messages": [}': "not valid JSON",
    '{"messages": [{"role": "user", "content": "cut': "not valid JSON",
    '{"messages": [': "not valid JSON",
    "hello": "not valid JSON",
    "42": "a conversation is a list of messages",
    '{"text": "hi"}': "a conversation is a list of messages",
    '{"role": "user", "content": "hi"}': "one message, not a conversation",
    '{"messages": {}}': '"messages" must be a list',
    '{"messages": ["hi"]}': "message 0 must be an object",
    '{"messages": [{"content": "hi"}]}': 'message 0 needs a "role"',
    '{"messages": [{"role": "narrator", "content": "hi"}]}': "role",
    '{"messages": [{"role": "user", "content": 5}]}': "content",
    '{"messages": [{"role": "tool", "tool_call_id": "x", "content": "hi"}]}': "call",
    '{"messages": [{"role": "user", "content": "hi"}], "tools": 3}': '"tools" must be a list',
    '{"messages": [{"role": "user", "content": "hi"}], "tools": [3]}': "tool",
    '{"messages": [], "qa": [{"question": "Why?", "evidence": [3]}]}': '"evidence"',
    '{"conversations": [{"from": "function_call", "value": "f()"}]}': "not valid JSON",
    '{"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}': "tool_use_id",
    '{"a":' * 100_000: "nested too deeply",
}


@pytest.mark.parametrize(("record", "cause"), BAD.items(), ids=range(len(BAD)))
def test_a_bad_record_gets_its_file_line_and_cause(tmp_path, record, cause):
    path = tmp_path / "in.jsonl"
    path.write_text(f"{GOOD}\n\n{record}\n{GOOD}\n")
    place, _, message = refused("replay", path).partition(":3: ")
    assert place == f"error: {path}"
    assert cause in message


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"", "in: there is no conversation"),
        (b"[]", "in: there is no conversation"),
        (b'{"messages": []}', "in: no conversation has a user or tool message"),
        (f"[\n{GOOD},\n{GOOD}\n".encode(), "in:1: not valid JSON: the file ends before this array does"),
        (f"[\n{GOOD}\n{GOOD}]".encode(), "in:3: not valid JSON"),
        (f"[\n{GOOD},\n7]".encode(), "in:3: a conversation is"),
        (f"{GOOD}\n".encode() * 300 + '["é"]'.encode("cp1252"), "in:301: the file is not UTF-8"),
        (GOOD.encode("utf-16"), "in:1: the file is not UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, content, error):
    (tmp_path / "in").write_bytes(content)
    assert error in refused("replay", tmp_path / "in")


def test_a_missing_file_or_folder_is_named(tmp_path):
    assert "absent: No such file" in refused("replay", tmp_path / "absent")
    path = write_lines(tmp_path / "in", *RECORDS)
    assert "page.html: No such file" in refused("replay", path, "--html", tmp_path / "absent" / "page.html")


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize("option", ["--out", "--html"])
def test_an_output_never_replaces_the_input(tmp_path, option, link):
    path = write_lines(tmp_path / "in", *RECORDS)
    if link:
        link(path, tmp_path / "alias")
    assert "would overwrite an input" in refused("replay", path, option, tmp_path / "alias" if link else path)
    assert read_lines(path) == RECORDS


def test_an_output_never_replaces_redirected_input(tmp_path):
    path = write_lines(tmp_path / "in", *RECORDS)
    with path.open() as stdin:
        command = [sys.executable, "-m", "ctxmode", "replay", "-", "--out", path]
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "would overwrite an input" in result.stderr
    assert read_lines(path) == RECORDS


def test_an_output_never_replaces_the_store(tmp_path):
    path, file = write_lines(tmp_path / "in", *RECORDS), tmp_path / "sessions.db"
    store = ("--store", f"sqlite:///{file}")
    request_id = reported("replay", path, *store)["last_request_id"]
    assert "would overwrite" in refused("replay", path, *store, "--out", file)
    assert "would overwrite" in refused("inspect", request_id, *store, "--html", file)
    assert reported("inspect", request_id, *store)["request_id"] == request_id


def test_a_dash_is_not_taken_for_an_outputs_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "takes a file's name" in refused("replay", write_lines(tmp_path / "in", *RECORDS), "--out", "-")


def test_two_outputs_never_share_a_path(tmp_path):
    path = write_lines(tmp_path / "in", *RECORDS)
    assert "the output of --html" in refused("replay", path, "--html", tmp_path / "x", "--out", tmp_path / "x")


def test_a_failed_replay_leaves_the_old_output(tmp_path):
    (tmp_path / "out").write_text("earlier")
    refused("replay", write_lines(tmp_path / "in", *RECORDS, 42), "--out", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(count):
        (tmp_path / "in").write_text(json.dumps([[{"role": "user", "content": "hi", "trace": "x" * 20_000}]] * count))
        tracemalloc.start()
        try:
            assert reported("replay", tmp_path / "in")["conversations"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 1.5 * peak(200)
