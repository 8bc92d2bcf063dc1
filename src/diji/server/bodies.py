"""From a request's body to checked parameters."""

import asyncio
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.datastructures import ImmutableMultiDict

from diji.server.errors import Refusal
from diji.server.settings import Settings

MAX_TEXTS = 2048
MAX_FIELDS = MAX_TEXTS + 32

Texts = Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS, fail_fast=True)]


async def read_json(request: Request, settings: Settings) -> dict[str, Any]:
    try:
        # Unlike the standard library's, this parser limits nesting, and refuses half a surrogate pair.
        values = from_json(await _body(request, settings), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise Refusal(400, "the body must be a JSON object")
    return values


async def read_json_or_form(request: Request, settings: Settings) -> dict[str, Any]:
    """A form's fields may also be in the query string. One that is repeated gives a list."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind.endswith("json"):
        return await read_json(request, settings)
    body = await _body(request, settings)
    try:
        if kind == "multipart/form-data":
            limits = {"max_files": 0, "max_fields": MAX_FIELDS, "max_part_size": settings.max_bytes}
            fields: list[tuple[str, Any]] = (await request.form(**limits)).multi_items()
        else:  # Starlette would read the unescaped UTF-8 that `curl -d` sends as Latin-1
            fields = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Refusal(400, f"the body is not a form in UTF-8, of up to {MAX_FIELDS:,} fields") from None
    form = ImmutableMultiDict([*request.query_params.multi_items(), *fields])
    return {name: values if len(values := form.getlist(name)) > 1 else values[0] for name in form}


def checked[Parameters: BaseModel](kind: type[Parameters], values: dict[str, Any]) -> Parameters:
    """A null counts as left out."""
    try:
        return kind.model_validate(without_nulls(values))
    except ValidationError as error:
        # Of a union's complaints, the deepest is about the choice that the caller meant.
        fault = max(error.errors(), key=lambda one: (one["type"] != "string_type", len(one["loc"])))
        name = ".".join(str(step) for step in fault["loc"] if step != "str" and "[" not in str(step))
        raise Refusal(400, f"{name}: {fault['msg'].removeprefix('Value error, ')}", param=name) from None


def without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def listed(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


async def _body(request: Request, settings: Settings) -> bytes:
    try:
        async with asyncio.timeout(settings.upload_seconds):
            return await request.body()
    except TimeoutError:
        message = f"the body did not arrive within {settings.upload_seconds:g} seconds"
        raise Refusal(408, message, headers={"Connection": "close"}) from None
