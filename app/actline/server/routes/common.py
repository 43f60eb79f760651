"""What every route needs: the service, the policy's name, the caller's role and a bounded body."""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from fastapi.requests import HTTPConnection
from pydantic import BaseModel, ConfigDict, ValidationError

from actline.errors import ActlineError, explain
from actline.server.access import Role
from actline.server.budget import SMALL_BODY, Budget
from actline.server.connection import header_map
from actline.server.service import Service
from actline.store.rollout import DEFAULT_POLICY
from actline.wire import json
from actline.wire.http import Reply

POLICY_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
Model = TypeVar("Model", bound=BaseModel)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.state.service
    return service


def policy_of(connection: HTTPConnection) -> str:
    name: str = connection.path_params.get("name", DEFAULT_POLICY)
    return name


def headers_of(connection: HTTPConnection) -> dict[str, str]:
    return header_map(connection.scope["headers"])


def require(role: Role, connection: HTTPConnection) -> Role:
    return service_of(connection).access.require(role, headers_of(connection))


async def _admin(request: Request) -> str:
    """Who is making a change, for the audit trail. The name is the caller's own word."""
    require(Role.ADMIN, request)
    name = headers_of(request).get("actline-actor", "admin").encode("latin-1")
    address = request.client.host if request.client else "unknown"
    return f"{name.decode(errors='replace'):.100} from {address}"


Admin = Annotated[str, Depends(_admin)]


async def stream_body(
    request: Request, limit: int, budget: Budget | None = None
) -> AsyncGenerator[bytes]:
    def admit(size: int) -> None:
        if size > limit:
            message = f"The body is larger than the limit of {limit} bytes"
            raise ActlineError(message, "too_large", 413)
        if budget and not budget.hold(request, size):
            raise budget.refusal()

    size, declared = 0, int(request.headers.get("content-length", 0))
    admit(declared)
    async for chunk in request.stream():
        size += len(chunk)
        if size > declared:
            admit(size)
        yield chunk


async def _read_body(request: Request, limit: int, budget: Budget | None = None) -> bytes:
    return b"".join([chunk async for chunk in stream_body(request, limit, budget)])


@asynccontextmanager
async def held_body(request: Request, limit: int, budget: Budget) -> AsyncIterator[bytes]:
    """The body, which counts against `budget` until the block ends."""
    try:
        yield await _read_body(request, limit, budget)
    finally:
        budget.release(request)


async def read_model(request: Request, model: type[Model]) -> Model:
    """FastAPI's own parsing would read a body of any size before the token is checked."""
    body = await _read_body(request, SMALL_BODY)
    try:
        return model.model_validate_json(body.removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise ActlineError(explain(error), "bad_request") from None


def documented_body(schema: dict[str, Any], example: Any, **others: Any) -> dict[str, Any]:
    """The OpenAPI entry of a body that a route reads by itself."""
    content = {json.CONTENT_TYPE: {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content | others}}


def respond(reply: Reply) -> Response:
    lines = reply.headers.decode("latin-1").split("\r\n")[:-1]
    return Response(reply.body, reply.status, dict(line.split(": ", 1) for line in lines))
