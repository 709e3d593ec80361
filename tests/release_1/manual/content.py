import json

from ctxmode import RESULT_TOOL, ContextManager


def call(id, name, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


session = ContextManager(tools=[RESULT_TOOL], tool_fields={"get_order": ["status", "items.name"]}).session()
order = json.dumps({"status": "sent", "items": [{"name": "tea", "sku": 71}], "warehouse": "north"})
session.add(
    {"role": "user", "content": "Where is my order?"},
    {"role": "assistant", "tool_calls": [call("c1", "get_order")]},
    {"role": "tool", "tool_call_id": "c1", "content": order},
)
shown = session.prompt().messages[-1]["content"]
assert shown == '{"status":"sent","items":[{"name":"tea"}]}\n[shortened from result-2]'
assert session.tool_result("result-2") == order


asked = call("c2", RESULT_TOOL["function"]["name"], handle="result-2")
session.add({"role": "assistant", "tool_calls": [asked]}, session.answer_result_call(asked))
assert session.prompt().messages[-1]["content"] == order


session = ContextManager(clean=True).session()
session.add({"role": "user", "content": "help!!!!!!!\n\n\n\nrun   `a   b`"})
assert session.messages()[0]["content"] == "help!!!\n\nrun `a   b`"


session = ContextManager(redact=True, redact_patterns={"pin": r"PIN (?P<value>\d{4})"}).session()
session.add({"role": "user", "content": "电话13800138000，PIN 4821，订单202405170001"})
assert session.messages()[0]["content"] == "电话[phone]，PIN [pin]，订单202405170001"
