"""One conversation as each application writes it. The samples are model-written, from each format's source or docs.

The user asks, the model reasons and calls a tool, and answers. An hour later the user thanks it.
"""

import html
import json
from datetime import datetime, timezone

from free_threaded import is_absent

SYSTEM, ASK, THOUGHT, RESULT = "Be brief.", "Where is order A1?", "I should track it.", '{"at": "Köln"}'
ANSWER, THANKS, BYE = "It is in Köln.", "Thanks, 谢谢.", "You are welcome."
ARGUMENTS = {"id": "A1"}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
FUNCTION = {"name": "track", "description": "Finds an order.", "parameters": SCHEMA}
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": json.dumps(ARGUMENTS)}}
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": ASK},
    {"role": "assistant", "content": None, "reasoning_content": THOUGHT, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": ANSWER},
    {"role": "user", "content": THANKS},
    {"role": "assistant", "content": BYE},
]
START, LATER = 1_750_000_000, 1_750_003_600
TIMES = [START] * 5 + [LATER] * 2
THINKING = {"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"}
USE = {"type": "tool_use", "id": "c1", "name": "track", "input": ARGUMENTS}
BLOCKS = [
    {"role": "user", "content": ASK},
    {"role": "assistant", "content": [THINKING, USE]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]},
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    {"role": "user", "content": THANKS},
]
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}], "content": None},
    {"type": "function_call", "call_id": "c1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": THANKS}]},
]
CONTENTS = [
    {"role": "user", "parts": [{"text": ASK}]},
    {
        "role": "model",
        "parts": [
            {"text": THOUGHT, "thought": True},
            {"thoughtSignature": "c2ln", "functionCall": {"name": "track", "args": ARGUMENTS}},
        ],
    },
    {"role": "user", "parts": [{"functionResponse": {"name": "track", "response": json.loads(RESULT)}}]},
    {"role": "model", "parts": [{"text": ANSWER[:5]}, {"text": ANSWER[5:]}]},
    {"role": "user", "parts": [{"text": THANKS}]},
]


def iso(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")


def chatgpt_message(role, content, time=START, *, name=None, recipient="all", **metadata):
    content = content if isinstance(content, dict) else {"content_type": "text", "parts": [content]}
    author = {"role": role, "name": name, "metadata": {}}
    return {"author": author, "create_time": time, "content": content, "metadata": metadata, "recipient": recipient}


def chatgpt_tree(*messages):
    mapping = {"n0": {"id": "n0", "message": None, "parent": None}}
    mapping |= {f"n{at}": {"message": each, "parent": f"n{at - 1}"} for at, each in enumerate(messages, 1)}
    return {"title": "Order", "conversation_id": "g1", "mapping": mapping, "current_node": f"n{len(messages)}"}


def chatgpt():
    context = {"content_type": "user_editable_context", "user_profile": "", "user_instructions": SYSTEM}
    call = {"content_type": "code", "language": "json", "text": json.dumps(ARGUMENTS)}
    tree = chatgpt_tree(
        chatgpt_message("system", "", None, is_visually_hidden_from_conversation=True),
        chatgpt_message("user", context, None),
        chatgpt_message("user", ASK),
        chatgpt_message("assistant", {"content_type": "thoughts", "thoughts": [{"summary": "", "content": THOUGHT}]}),
        chatgpt_message("assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}),
        chatgpt_message("assistant", call, recipient="track"),
        chatgpt_message("tool", {"content_type": "execution_output", "text": RESULT}, name="track"),
        chatgpt_message("assistant", ANSWER),
        chatgpt_message("user", THANKS, LATER + 0.25),
        chatgpt_message("assistant", BYE, LATER),
    )
    tree["mapping"]["edited"] = {"message": chatgpt_message("user", "An abandoned edit."), "parent": "n8"}
    return tree


def claude():
    def message(number, sender, time, *content, parent=None):
        links = {"uuid": f"m{number}", "parent_message_uuid": parent or f"m{number - 1}"}
        return links | {"sender": sender, "created_at": iso(time), "text": "Unused.", "content": list(content)}

    result = {"type": "tool_result", "name": "track", "content": [{"type": "text", "text": RESULT}]}
    loop = [THINKING, USE | {"id": None}, result, {"type": "token_budget"}, {"type": "text", "text": ANSWER}]
    messages = [
        message(1, "human", START, {"type": "text", "text": ASK}),
        message(2, "assistant", START, *loop),
        message(3, "human", START, {"type": "text", "text": "An abandoned edit."}),
        message(4, "human", LATER, parent="m2") | {"text": THANKS, "attachments": [], "files": []},
    ]
    return {"uuid": "k1", "name": "Order", "chat_messages": messages}


def open_webui(reply):
    said = [("user", ASK, START), ("assistant", "", START), ("user", THANKS, LATER), ("assistant", BYE, LATER)]
    messages = {
        f"m{at}": {"id": f"m{at}", "parentId": f"m{at - 1}" if at else None, "role": role, "content": content}
        | {"timestamp": time, "models": ["qwen"]}
        for at, (role, content, time) in enumerate(said)
    }
    messages["m1"] |= reply
    messages["again"] = {"parentId": "m0", "role": "assistant", "content": "An abandoned reply."}
    history = {"currentId": "m3", "messages": messages}
    return {"title": "Order", "params": {"system": SYSTEM}, "history": history, "messages": [messages["m0"]]}


def details(**attributes):
    written = " ".join(f'{name}="{html.escape(json.dumps(value))}"' for name, value in attributes.items())
    return {
        "content": f'<details type="reasoning" done="true">\n<summary>Thought</summary>\n> {THOUGHT}\n</details>\n'
        f'<details type="tool_calls" done="true" {written}>\n<summary>Done</summary>\n</details>\n{ANSWER}'
    }


def ai_studio():
    chunks = [
        {"text": ASK, "role": "user", "tokenCount": 6, "createTime": iso(START)},
        {"text": THOUGHT, "role": "model", "isThought": True, "parts": [{"text": THOUGHT, "thought": True}]},
        {"text": ANSWER, "role": "model", "finishReason": "STOP", "parts": CONTENTS[3]["parts"]},
        {"text": THANKS, "role": "user", "createTime": iso(LATER)},
    ]
    prompt = {"chunks": chunks, "pendingInputs": [{"text": "", "role": "user"}]}
    return {"runSettings": {"model": "models/gemini"}, "systemInstruction": {"text": SYSTEM}, "chunkedPrompt": prompt}


def entry(uuid, parent, kind, content=None, time=START, reply_id=None, **fields):
    message = {"message": {"id": reply_id, "role": kind, "content": content}} if content else {}
    links = {"parentUuid": parent, "isSidechain": False, "sessionId": "s1", "uuid": uuid}
    return links | {"type": kind, "timestamp": iso(time), **message, **fields}


def claude_code():
    return [
        {"type": "file-history-snapshot", "messageId": "a", "snapshot": {}},
        {"type": "summary", "summary": "Order", "leafUuid": "z"},
        entry("a", None, "user", ASK),
        entry("b", "a", "assistant", [THINKING], reply_id="r1"),
        entry("c", "b", "assistant", [USE], reply_id="r1"),
        entry("d", "c", "progress", data={}),
        entry("e", "d", "user", BLOCKS[2]["content"], toolUseResult={"stdout": RESULT}),
        entry("f", "e", "assistant", BLOCKS[3]["content"], reply_id="r2"),
        entry("x", "f", "user", "An abandoned edit."),
        entry("g", None, "system", subtype="compact_boundary", logicalParentUuid="f"),
        entry("h", "g", "user", "A summary.", isCompactSummary=True),
        entry("i", "h", "user", THANKS, LATER),
        entry("j", "i", "assistant", [{"type": "text", "text": "API Error"}], isApiErrorMessage=True),
        {"type": "last-prompt", "sessionId": "s1"},
    ]


def line(kind, payload, time=START):
    return {"timestamp": iso(time), "type": kind, "payload": payload}


def codex():
    tool = {"name": "track", "description": FUNCTION["description"], "inputSchema": SCHEMA}
    return [
        line("session_meta", {"id": "x1", "base_instructions": {"text": SYSTEM}, "dynamic_tools": [tool]}),
        line("turn_context", {"model": "codex"}),
        line("event_msg", {"type": "user_message", "message": ASK}),
        *(line("response_item", item) for item in ITEMS[:5]),
        line("response_item", {"type": "ghost_snapshot", "ghost_commit": {"id": "abc"}}),
        line("response_item", {"type": "message", "role": "user", "content": "An abandoned turn."}),
        line("response_item", {"type": "message", "role": "user", "content": "<turn_aborted></turn_aborted>"}),
        line("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        line("compacted", {"message": "A summary.", "replacement_history": ITEMS[:1]}),
        line("response_item", ITEMS[5], LATER),
    ]


def old_codex():
    failed = ITEMS[3] | {"output": {"content": RESULT, "success": False}}
    header = {"id": "x1", "timestamp": iso(START), "instructions": None}
    return [header, {"record_type": "state"}, *ITEMS[:3], failed, {"record_type": "state"}, *ITEMS[4:]]


def swe_history():
    history = [each | {"agent": "main", "message_type": "action", "thought": "Not sent."} for each in CHAT]
    history[3]["tool_call_ids"] = [history[3].pop("tool_call_id")]
    return history


def mini_swe_agent(entries, times):
    timed = zip(entries, times, strict=False)
    messages = [each | {"extra": {"timestamp": time, "response": {"id": "Not sent."}}} for each, time in timed]
    exit_message = {"role": "exit", "content": "diff", "extra": {"exit_status": "Submitted"}}
    return {"info": {}, "messages": [*messages, exit_message], "trajectory_format": "mini-swe-agent-1.1"}


def tau2_bench():
    own_call = {"id": "u1", "name": "look", "arguments": {}, "requestor": "user"}
    messages = [
        {"role": "user", "content": ASK, "tool_calls": None, "turn_idx": 0, "timestamp": iso(START)},
        {"role": "assistant", "tool_calls": [{"id": "c1", "name": "track", "arguments": ARGUMENTS}], "cost": 0.1},
        {"id": "c1", "role": "tool", "content": RESULT, "requestor": "assistant", "error": False},
        {"role": "assistant", "content": ANSWER, "raw_data": {"message": {"content": ANSWER}}},
        {"role": "user", "content": None, "tool_calls": [own_call]},
        {"id": "u1", "role": "tool", "content": "Only the user sees this.", "requestor": "user"},
        {"role": "user", "content": THANKS, "timestamp": iso(LATER)},
    ]
    tools = {"track": {"name": "track", "doc": FUNCTION["description"], "params": SCHEMA}}
    simulation = {"id": "s", "task_id": "7", "termination_reason": "user_stop", "messages": messages}
    info = {"environment_info": {"policy": SYSTEM, "tool_defs": tools}}
    return {"timestamp": iso(START), "info": info, "tasks": [], "simulations": [simulation]}


def by_langchain():
    """The samples that LangChain itself writes. There are none where it cannot be installed."""
    if is_absent("langchain_core"):
        return {}
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

    call = {"id": "c1", "name": "track", "args": ARGUMENTS}
    asked = AIMessage([THINKING, USE], tool_calls=[call], response_metadata={"model": "Not sent."})
    answered = ToolMessage(RESULT, tool_call_id="c1", artifact="Not sent.")
    messages = [SystemMessage(SYSTEM), HumanMessage(ASK), asked, answered, AIMessage(ANSWER), HumanMessage(THANKS)]
    samples = {
        "langchain's dicts": [messages_to_dict(messages)],
        "langchain's dumpd": [dumpd(messages)],
        "langchain's message on each line": messages_to_dict(messages),
        "langgraph's state": [{"values": {"messages": [each.model_dump() for each in messages]}}],
        "langsmith's run": [{"inputs": {"messages": [dumpd(messages)]}}],
    }
    return {name: (records, "system reasoning calls") for name, records in samples.items()}


def old_langchain():
    extras = {"function_call": CALL["function"], "reasoning_content": THOUGHT}
    turns = [("system", SYSTEM), ("human", ASK), ("ai", ""), ("function", RESULT), ("ai", ANSWER), ("human", THANKS)]
    dumped = [{"type": kind, "data": {"content": content}} for kind, content in turns]
    dumped[2]["data"]["additional_kwargs"] = extras
    return dumped


def snake_case(value):
    """What the Python SDK's `model_dump` makes of a request."""
    if isinstance(value, list):
        return [snake_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    named = {"".join(f"_{c.lower()}" if c.isupper() else c for c in key): snake_case(value[key]) for key in value}
    return {"inline_data": None, "text": None} | named if named.keys() & {"text", "function_call"} else named


def llama_factory():
    call = json.dumps({"name": "track", "arguments": ARGUMENTS})
    turns = [("human", ASK), ("function_call", f"<think>\n{THOUGHT}\n</think>\n\n{call}"), ("observation", RESULT)]
    turns += [("gpt", ANSWER), ("human", THANKS)]
    pair = {"chosen": {"from": "gpt", "value": BYE}, "rejected": {"from": "gpt", "value": "No."}}
    conversations = [{"from": who, "value": value} for who, value in turns]
    return {"conversations": conversations, "system": SYSTEM, "tools": json.dumps([FUNCTION]), **pair}


def typed_values():
    call = json.dumps({"name": "track", "arguments": ARGUMENTS})
    messages = [{"role": each["role"], "content": [{"type": "text", "value": each["content"]}]} for each in CHAT]
    messages[2]["content"] = [{"type": "reasoning", "value": THOUGHT}, {"type": "tool_call", "value": call}]
    return {"messages": [each | {"loss_weight": 0.0} for each in messages]}


def logged(bodies, key="request"):
    return [{"timestamp": iso(time), key: body} for time, body in zip((START, START, LATER), bodies, strict=True)]


def marked(messages):
    """Anthropic's messages with a cache mark on the last block, as a client sends them."""
    *earlier, last = messages
    blocks = last["content"] if isinstance(last["content"], list) else [{"type": "text", "text": last["content"]}]
    return [*earlier, last | {"content": [blocks[0] | {"cache_control": {"type": "ephemeral"}}]}]


def stored_responses():
    steps = [(None, ITEMS[:1], ITEMS[1:3]), ("r0", ITEMS[3:4], ITEMS[4:5]), ("r1", THANKS, [])]
    bodies = [{"model": "m", "instructions": SYSTEM, "previous_response_id": at, "input": new} for at, new, _ in steps]
    responses = [{"response": {"id": f"r{at}", "output": step[2]}} for at, step in enumerate(steps)]
    return [record | response for record, response in zip(logged(bodies), responses, strict=True)]


GEMINI = {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "tools": [{"functionDeclarations": [FUNCTION]}]}
RESPONSES = {"model": "m", "instructions": SYSTEM, "tools": [{"type": "function", **FUNCTION}]}
ANTHROPIC = {"system": SYSTEM, "tools": [{"name": "track", "description": "Finds an order.", "input_schema": SCHEMA}]}
RESPONSE_OBJECTS = [{"object": "response", "output": output} for output in (ITEMS[1:3], ITEMS[4:5])]
PLAIN = [CHAT[0], CHAT[1], *CHAT[4:]]

#: For each sample, the values on its file's lines, and which of these it has: system, reasoning, calls, tools, times.
SAMPLES = {
    "chatgpt": ([[chatgpt()]], "system reasoning calls times"),
    "claude": ([[claude()]], "reasoning calls times"),
    "open webui": (
        [[{"id": "w1", "chat": open_webui({"output": ITEMS[1:5]})}]],
        "system reasoning calls times",
    ),
    "open webui with details": (
        [[{"chat": open_webui(details(name="track", arguments=json.dumps(ARGUMENTS), result=RESULT))}]],
        "system reasoning calls times",
    ),
    "open webui, oldest": ([[open_webui(details(content=[CALL], results=[CHAT[3]]))]], "system reasoning calls times"),
    "ai studio": ([ai_studio()], "system reasoning times"),
    "claude code": (claude_code(), "reasoning calls times"),
    "claude code as an array": ([claude_code()], "reasoning calls times"),
    "claude code's stream": (
        [{"type": "system", "subtype": "init", "session_id": "s"}]
        + [{"type": each["role"], "message": each, "session_id": "s"} for each in BLOCKS],
        "reasoning calls",
    ),
    "codex": (codex(), "system reasoning calls tools times"),
    "codex, oldest": (old_codex(), "reasoning calls"),
    "swe-agent": ([{"environment": "e", "trajectory": [], "history": swe_history()}], "system reasoning calls"),
    "swe-agent's attempts": ([{"attempts": [{"history": swe_history()}]}], "system reasoning calls"),
    "swe-agent's steps": (
        [{"trajectory": [{"observation": "", "query": swe_history()[:end]} for end in (2, 4, 6)]}],
        "system reasoning calls",
    ),
    "swe-agent's rows": (
        [{"trajectory": [{"role": each["role"], "text": each["content"], "mask": False} for each in PLAIN]}],
        "system",
    ),
    "mini-swe-agent": ([mini_swe_agent(CHAT, TIMES)], "system reasoning calls times"),
    "mini-swe-agent with responses": (
        [mini_swe_agent([CHAT[0], ITEMS[0], RESPONSE_OBJECTS[0], ITEMS[3], RESPONSE_OBJECTS[1], ITEMS[5]], TIMES)],
        "system reasoning calls times",
    ),
    "tau-bench": ([[{"task_id": 0, "reward": 1.0, "info": {}, "traj": CHAT, "trial": 0}]], "system reasoning calls"),
    "tau2-bench": ([tau2_bench()], "system calls tools times"),
    **by_langchain(),
    "langchain, oldest": ([old_langchain()], "system reasoning calls"),
    "langchain's pairs": ([{"messages": [[each["role"], each["content"]] for each in PLAIN]}], "system"),
    "gemini": ([{"contents": CONTENTS, **GEMINI}], "system reasoning calls tools"),
    "gemini's sdk": ([snake_case({"contents": CONTENTS, "config": GEMINI})], "system reasoning calls tools"),
    "gemini's history": ([CONTENTS], "reasoning calls"),
    "gemini's requests": (
        logged([{"contents": CONTENTS[:end], **GEMINI} for end in (1, 3, 5)]),
        "system reasoning calls tools times",
    ),
    "responses items": ([ITEMS], "reasoning calls"),
    "responses requests": ([RESPONSES | {"input": ITEMS[:end]} for end in (1, 4, 6)], "system reasoning calls tools"),
    "stored responses": (stored_responses(), "system reasoning calls times"),
    "chat requests": (
        logged([json.dumps({"messages": CHAT[:end], "functions": [FUNCTION]}) for end in (2, 4, 6)], "body"),
        "system reasoning calls tools times",
    ),
    "anthropic requests": (
        logged([ANTHROPIC | {"messages": marked(BLOCKS[:end])} for end in (1, 3, 5)], "params"),
        "system reasoning calls tools times",
    ),
    "alpaca": ([[{"instruction": THANKS, "input": "", "system": SYSTEM, "history": [[ASK, ANSWER]]}]], "system"),
    "prompt and completion": ([{"prompt": CHAT[:6], "completion": CHAT[6:]}], "system reasoning calls"),
    "pair of replies": ([{"prompt": PLAIN[:4], "chosen": PLAIN[4:], "rejected": CHAT[4:5]}], "system"),
    "pair of conversations": ([{"prompt": ASK, "chosen": PLAIN, "rejected": PLAIN[:3]}], "system"),
    "pair of texts": (
        [{"chosen": f"\n\nHuman: {ASK}\n\nAssistant: {ANSWER}\n\nHuman: {THANKS}\n\nAssistant: {BYE}", "rejected": ""}],
        "",
    ),
    "openai's pair": ([{"input": {"messages": PLAIN[:4]}, "preferred_output": PLAIN[4:]}], "system"),
    "llama-factory": ([[llama_factory()]], "system reasoning calls tools"),
    "llama-factory's typed values": ([typed_values()], "system reasoning calls"),
    "a message on each line": (CHAT, "system reasoning calls"),
    "a tracer's input": ([{"type": "GENERATION", "sessionId": "s", "input": CHAT[:6]}], "system reasoning calls"),
    "an object of conversations": ([{"conversations": [{"messages": CHAT}]}], "system reasoning calls"),
}
