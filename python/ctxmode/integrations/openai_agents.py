"""An input filter for the OpenAI Agents SDK. It needs `ctxmode[openai-agents]`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, cast

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    FunctionTool,
    RunContextWrapper,
    TResponseInputItem,
    UserError,
    handoff,
)
from agents.models.openai_responses import Converter
from agents.run import CallModelData, ModelInputData
from agents.tool_context import ToolContext

from ctxmode import ContextManager, Prompt
from ctxmode.formats import _chat, responses
from ctxmode.formats._call_ids import CallIds
from ctxmode.formats._chat import Json
from ctxmode.integrations._requests import READER, Conversations, Request

__all__ = ["ContextFilter"]

# The SDK shows a tool neither the history nor anything else that the filter sees. But it starts a reply's tools from
# the task that ran the filter, so they inherit this variable, and runs in other tasks do not.
_latest_request: ContextVar[Request] = ContextVar("ctxmode_latest_request")


class ContextFilter:
    """Fits each model request, with its instructions, tools, handoffs and output schema, into the manager's budget.

    Pass it as `RunConfig.call_model_input_filter`. `identify` returns a request's user and session id; by default
    conversations are told apart by their history. `on_prompt` is called with each prompt.

    With `result_tool`, `tools` has `read_tool_result`, with which the model reads a result that was shortened or
    masked. A filter cannot add a tool, so put it among the agent's own: `Agent(tools=[..., *filter.tools])`.
    """

    def __init__(
        self,
        manager: ContextManager,
        *,
        identify: Callable[[CallModelData[Any]], tuple[str, str] | None] | None = None,
        on_prompt: Callable[[Prompt], object] | None = None,
        result_tool: bool = False,
    ) -> None:
        self._identify = identify
        self._conversations = Conversations(manager, on_prompt)
        self.tools: list[FunctionTool] = []
        if result_tool:
            schema = READER["name"], READER["description"], READER["parameters"]
            self.tools.append(FunctionTool(*schema, self._read_result, strict_json_schema=False))

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        name = self._identify(data) if self._identify else None
        instructions, history = (
            data.model_data.instructions,
            _with_distinct_ids(responses.to_chat(data.model_data.input)),
        )
        request = Request(name, instructions, history, await _tools(data))
        if self.tools:
            _latest_request.set(request)
        kept = await self._conversations.afit(request)
        items = responses.from_chat([entry.message for entry in kept])
        return ModelInputData(input=cast("list[TResponseInputItem]", items), instructions=instructions)

    async def _read_result(self, context: ToolContext[Any], arguments: str) -> str:
        # In a run without this filter, the variable may still have the request of an earlier conversation.
        is_filtered = context.run_config is not None and context.run_config.call_model_input_filter is self
        if not is_filtered or (request := _latest_request.get(None)) is None:
            raise UserError(f"{READER['name']} needs its own ContextFilter as the run's call_model_input_filter")
        return self._conversations.read_result(request, arguments)


def _with_distinct_ids(history: list[Json]) -> list[Json]:
    """After the filter the SDK keeps the first call and the last output of each id, which would part the two."""
    ids = CallIds()
    for message in history:
        if message["role"] == "tool":
            message["tool_call_id"] = ids.result(message["tool_call_id"])
        elif calls := message.get("tool_calls"):
            ids.new_reply()
            for call in calls:
                call["id"] = ids.call(call["id"])
    return history


def _chat_tool(tool: Json) -> Json:
    """A chat template is given functions in the form of Chat Completions."""
    if tool["type"] != "function":
        return tool
    return _chat.function_tool(tool["name"], tool.get("description"), tool["parameters"], strict=tool["strict"])


async def _tools(data: CallModelData[Any]) -> list[Json]:
    """The SDK does not show a filter the request's tools, so the agent is asked again. Every handoff is counted."""
    agent = data.agent
    tools = await agent.get_all_tools(RunContextWrapper(data.context))
    handoffs = [handoff(target) if isinstance(target, Agent) else target for target in agent.handoffs]
    schemas = [_chat_tool(dict(tool)) for tool in Converter.convert_tools(tools, handoffs).tools]
    if (output := agent.output_type) is None:
        return schemas
    schema = output if isinstance(output, AgentOutputSchemaBase) else AgentOutputSchema(output)
    if schema.is_plain_text():
        return schemas
    return [*schemas, _chat.function_tool("final_output", None, schema.json_schema())]
