"""What every route needs: the service, the policy's name, the caller's role and a bounded body."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from fastapi.requests import HTTPConnection
from pydantic import BaseModel, ConfigDict, ValidationError

from actline.errors import ActlineError, explain
from actline.server.access import Role
from actline.server.connection import header_map
from actline.server.service import Service
from actline.store.rollout import DEFAULT_POLICY
from actline.wire import json
from actline.wire.http import Reply

POLICY_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
Model = TypeVar("Model", bound=BaseModel)

_SMALL_BODY = 2**16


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


async def stream_body(request: Request, limit: int) -> AsyncGenerator[bytes]:
    too_large = ActlineError(
        f"The body is larger than the limit of {limit} bytes", "too_large", 413
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        yield chunk


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in stream_body(request, limit)])


async def read_model(request: Request, model: type[Model]) -> Model:
    """FastAPI's own parsing would read a body of any size before the token is checked."""
    try:
        return model.model_validate_json(await read_body(request, _SMALL_BODY))
    except ValidationError as error:
        raise ActlineError(explain(error), "bad_request") from None


def documented_body(schema: dict[str, Any], example: Any, **others: Any) -> dict[str, Any]:
    """The OpenAPI entry of a body that a route reads by itself."""
    content = {json.CONTENT_TYPE: {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content | others}}


def respond(reply: Reply) -> Response:
    lines = reply.headers.decode("latin-1").split("\r\n")[:-1]
    return Response(reply.body, reply.status, dict(line.split(": ", 1) for line in lines))
