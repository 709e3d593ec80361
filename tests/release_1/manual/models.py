from transformers import AutoTokenizer

from ctxmode import ContextManager

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
session = ContextManager(name).session()
session.add({"role": "user", "content": "Where is order A123?"})
prompt = session.prompt()

expected = AutoTokenizer.from_pretrained(name).apply_chat_template(prompt.messages, add_generation_prompt=True)
assert prompt.exact and prompt.token_ids.tolist() == expected["input_ids"]


session = ContextManager("claude-sonnet-4-5").session()
session.add({"role": "user", "content": "Where is order A123?"})
session.calibrate(session.prompt(), {"input_tokens": 14})  # reply.usage
assert session.prompt().tokens == 14
