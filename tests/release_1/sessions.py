"""The constructor arguments of the stored sessions, and the small talk that fills them.

The tests open each session with the arguments that it was written with, so these must not change. All that they leave
out was at release 1's default.
"""

import models

from ctxmode import ContextManager, Rule, Slot

USER = "ana:森/1"  # The stores have to escape these characters in a key.
ORDER = Slot("order_id", pattern=r"[A-Z]\d{3,}")
COLOR = Slot("color", choices={"black": ["黑色"], "red": ["红色"]})
PARAMETERS = {"type": "object", "properties": {"shelf": {"type": "string"}}, "required": ["shelf"]}
TOOLS = [{"type": "function", "function": {"name": "stock", "description": "Lists a shelf.", "parameters": PARAMETERS}}]


def summarize(turns):
    return "The customer and the agent talked about the garden."


# The model "qwen" stands for the folder that `models.qwen()` makes, whose path differs between machines.
ARGUMENTS = {
    "defaults": {"model": "gpt-4o", "budget": 1200},
    "open_defaults": {"model": models.SMOLLM, "budget": 1200},
    "chinese": {"model": models.SMOLLM, "budget": 3000, "system": "你是花店的客服。", "slots": [ORDER, COLOR]},
    "slots": {"budget": 1400, "slots": [ORDER, COLOR], "rules": [Rule("coupon", lifetime=3)], "redact": True},
    "claude": {"model": "claude-sonnet-4-5", "budget": 2400, "tools": TOOLS, "slots": [ORDER]},
    "hook": {"budget": 1400, "summarizer": summarize},
    "tool_loop": {"budget": 1600, "tools": TOOLS, "slots": [ORDER]},
    "moved_folder": {"model": "qwen", "budget": 1600, "tools": TOOLS, "slots": [ORDER]},
    "edited": {"budget": 1400, "tools": TOOLS, "slots": [ORDER]},
    "own_system": {"budget": 1400, "system": "The session replaces this."},
    "new_settings": {"model": "gpt-4o", "budget": 1400, "system": "You sell plants.", "slots": [ORDER]},
    "window": {"budget": 1000, "strategy": "window", "max_rounds": 8},
    "persistent": {"budget": 1200, "mode": "persistent", "slots": [ORDER]},
}
ADAPTER_ARGUMENTS = {
    "langchain": {"model": "claude-opus-5", "budget": 3000},
    "openai_agents": {"model": "gpt-5", "budget": 1600},
    "pydantic_ai": {"model": "gpt-4o", "budget": 1400},
}

PLANTS = ["fern", "rose", "maple", "basil", "tulip", "cactus", "willow", "orchid", "clover", "poppy", "lilac"]
SEASONS = ["spring", "summer", "autumn", "winter", "a dry week", "a wet month", "a frost"]
CHINESE_PLANTS = ["兰花", "月季", "竹子", "桂花", "茉莉", "荷花", "梅花", "菊花", "杜鹃", "水仙", "牡丹"]
CHINESE_SEASONS = ["春天", "夏天", "秋天", "冬天", "雨季", "旱季", "霜降以后"]


def manager_for(name, **more):
    arguments = (ARGUMENTS | ADAPTER_ARGUMENTS)[name] | more
    if arguments.get("model") == "qwen":
        arguments["model"] = models.qwen()
    return ContextManager(**arguments)


def small_talk(name, number):
    """A question and its answer, in the session's language and with nothing in them that has to be remembered."""
    if name == "chinese":
        plant, season = CHINESE_PLANTS[number % 11], CHINESE_SEASONS[number % 7]
        return f"{plant}在{season}应该怎么养？", f"{season}的{plant}喜欢通风和散光，早上浇水，土面干了再浇下一次就好。"
    plant, season = PLANTS[number % 11], SEASONS[number % 7]
    return (
        f"How should I look after the {plant} in {season}?",
        f"In {season} the {plant} likes soft light and loose soil. Water it early, and turn the pot now and then.",
    )
