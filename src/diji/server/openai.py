"""OpenAI's API: models, chat, completions and embeddings."""

import asyncio
import base64
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse
from starlette.requests import ClientDisconnect

from diji.search.decoder import Floats
from diji.server.bodies import checked, listed, read_json
from diji.server.completions import Choices
from diji.server.errors import Refusal
from diji.server.openai_requests import MAX_CHOICES, ChatCompletion, Completion, Embeddings, Writing
from diji.server.settings import Settings
from diji.server.work import OwnWork, Work
from diji.tasks.encoders import embed_whole, text_groups
from diji.tasks.generate import prepare
from diji.tasks.model import Model

WRITERS, ENCODERS = ("generate", "translate"), ("embed", "fill", "classify")


def routes(models: Mapping[str, Model], settings: Settings) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())
    # A request takes a lane for one group of texts at a time, so that a large one lets others in between.
    lanes = {name: asyncio.Semaphore(model.engine.lanes) for name, model in models.items()}

    def model_for(name: str, tasks: tuple[str, ...] = WRITERS + ENCODERS) -> Model:
        able = ", ".join(other for other, model in models.items() if model.config.task in tasks) or "none"
        if name not in models:
            message = f"there is no model {name[:200]!r}; those for this job are: {able}"
            raise Refusal(404, message, param="model", code="model_not_found")
        if models[name].config.task not in tasks:
            raise Refusal(400, f"{name} is for another job; those for this one are: {able}", param="model")
        return models[name]

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "diji"}

    @router.get("/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [described(name) for name in models]}

    @router.get("/models/{name:path}")
    async def one_model(name: str) -> dict[str, Any]:
        model_for(name)
        return described(name)

    @router.post("/chat/completions")
    async def chat(request: Request, work: OwnWork) -> Response:
        asked = checked(ChatCompletion, await read_json(request, settings))
        model = model_for(asked.model, ("generate",))

        def start() -> Choices:
            messages = [message.plain() for message in asked.messages]
            replies = [model.chat(**asked.search(choice)).prepare(messages, asked.stream) for choice in range(asked.n)]
            return Choices(work, asked, model, replies, [""] * asked.n)

        return await _reply(work, asked, start)

    @router.post("/completions")
    async def complete(request: Request, work: OwnWork) -> Response:
        asked = checked(Completion, await read_json(request, settings))
        model, prompts = model_for(asked.model, WRITERS), listed(asked.prompt)
        if len(prompts) * asked.n > MAX_CHOICES:
            raise Refusal(400, f"the prompts times n are over the limit of {MAX_CHOICES}: send fewer", param="prompt")

        def start() -> Choices:
            rounds = [prepare(model.checkpoint, prompts, asked.search(n), asked.stream) for n in range(asked.n)]
            generations = [generation for of_a_prompt in zip(*rounds, strict=True) for generation in of_a_prompt]
            return Choices(work, asked, model, generations, [one * asked.echo for one in prompts for _ in rounds])

        return await _reply(work, asked, start)

    @router.post("/embeddings")
    async def embed(request: Request) -> Response:
        asked = checked(Embeddings, await read_json(request, settings))
        model, rows, tokens = model_for(asked.model, ENCODERS), list[str](), 0

        def embedded(texts: list[str], first: int) -> tuple[list[str], int]:
            vectors, read = embed_whole(model.checkpoint, model.engine, texts, first + 1)
            return [_embedding(asked, index, vector) for index, vector in enumerate(vectors, first)], read

        for group in text_groups(model.engine, listed(asked.input)):
            async with lanes[asked.model]:
                if await request.is_disconnected():
                    raise ClientDisconnect
                new_rows, read = await run_in_threadpool(embedded, group, len(rows))
            rows, tokens = rows + new_rows, tokens + read
        # Joined from parts, since one call of `json.dumps` on a million numbers would hold up every other thread.
        heading = {"object": "list", "model": asked.model, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
        return Response(f'{json.dumps(heading)[:-1]}, "data": [{", ".join(rows)}]}}', media_type="application/json")

    return router


async def _reply(work: Work, asked: Writing, start: Callable[[], Choices]) -> Response:
    choices = await run_in_threadpool(start)
    if asked.stream:
        return EventSourceResponse(choices.events(), headers={"X-Accel-Buffering": "no"})
    await work.finish()
    return await run_in_threadpool(choices.whole)


def _embedding(asked: Embeddings, index: int, vector: Floats) -> str:
    if asked.dimensions not in (None, len(vector)):
        message = f"{asked.model} gives {len(vector)} dimensions, and no other number: leave that out"
        raise Refusal(400, message, param="dimensions")
    packed = asked.encoding_format == "base64"
    numbers = base64.b64encode(vector.astype("<f4").tobytes()).decode() if packed else vector.tolist()
    return json.dumps({"object": "embedding", "index": index, "embedding": numbers})
