"""A chat service in front of an OpenAI-compatible server, with sessions in Redis and summaries in the background.

    pip install fastapi uvicorn openai redis
    export MODEL=HuggingFaceTB/SmolLM2-135M-Instruct OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=none
    STORE=redis://127.0.0.1:6379/0 uvicorn --app-dir examples chat_service:app --workers 2
    curl 127.0.0.1:8000/sessions/s1 -H 'X-User: u1' --json '{"text": "I want to return order A123."}'

Any worker can take any turn. `X-User` is trusted, so have your gateway set it from the login.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, cast

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse
from openai import APIError, AsyncOpenAI

from ctxmode import BudgetError, ContextManager, MessageError, Slot, StoreError
from ctxmode.hooks import OpenAISummarizer

MODEL = os.environ["MODEL"]
STATUS = {MessageError: 422, BudgetError: 413, StoreError: 503, APIError: 502}

client = AsyncOpenAI()
manager = ContextManager(
    model=MODEL,
    budget=int(os.environ.get("BUDGET", "4000")),
    system="You are a support agent. Be brief.",
    slots=[Slot("order_id", pattern=r"[A-Z]\d{3,}")],
    store=os.environ["STORE"],
    summarizer=OpenAISummarizer(MODEL),
    hook_timeout=float(os.environ.get("HOOK_TIMEOUT", "30")),
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client, manager:
        yield


async def refuse(request: Request, error: Exception) -> JSONResponse:
    status = next(status for kind, status in STATUS.items() if isinstance(error, kind))
    return JSONResponse({"error": type(error).__name__}, status)


app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(STATUS, refuse))


@app.post("/sessions/{id}")
async def chat(id: str, text: Annotated[str, Body(embed=True)], x_user: Annotated[str, Header()]) -> dict[str, object]:
    session = manager.async_session(user=x_user, id=id)
    await session.add({"role": "user", "content": text})
    prompt = await session.prompt()
    reply = await client.chat.completions.create(
        model=MODEL, messages=cast("Any", prompt.messages), max_tokens=int(os.environ.get("REPLY_TOKENS", "256"))
    )
    message = reply.choices[0].message
    await session.add(message)
    return {
        "text": message.content,
        "request_id": prompt.request_id,
        "tokens": prompt.tokens,
        "server_tokens": reply.usage and reply.usage.prompt_tokens,
        "epoch": prompt.epoch,
    }


@app.get("/stats")
async def stats() -> dict[str, float]:
    """This worker's counts, among them the summaries that were accepted, repaired or failed."""
    return manager.stats()
