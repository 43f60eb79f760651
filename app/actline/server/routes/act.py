"""What robots call."""

from typing import Any

from fastapi import APIRouter, Request, Response

from actline.server.access import Role
from actline.server.batcher import Batcher
from actline.server.routes.common import (
    documented_body,
    headers_of,
    held_body,
    policy_of,
    require,
    respond,
    service_of,
)
from actline.wire import msgpack
from actline.wire.http import RAW, ActExchange, Exchange
from actline.wire.messages import ActRequest

router = APIRouter(tags=["acting"])

BINARY = {"schema": {"type": "string", "format": "binary"}}
_REQUEST = {
    "type": "object",
    "required": ["obs"],
    "additionalProperties": False,
    "properties": {
        "obs": {"description": "One row, a list of rows, or an object of named inputs."},
        "mask": {"type": "array", "description": "Which discrete actions are legal, for each row."},
        "state": {"type": "object", "description": "The last reply's state; none starts anew."},
        "version": {"type": ["integer", "string"], "description": "Pins a version or a label."},
        "robot": {"type": ["string", "integer"], "description": "An id, for sticky canaries."},
        "deadline_ms": {"type": "number", "description": "Counted from the first byte."},
    },
}
_EXAMPLE = {"obs": [1.0, 0.0, 0.5]}
_ANSWER = {"content": {"application/json": {"example": {"actions": [-1.2], "version": 3}}}}


@router.post(
    "/act",
    openapi_extra=documented_body(
        _REQUEST, _EXAMPLE, **{RAW: BINARY, msgpack.CONTENT_TYPE: BINARY}
    ),
    responses={200: _ANSWER},
)
async def act(request: Request) -> Response:
    """Map observations to actions. The content type picks the encoding, which the reply shares."""
    require(service_of(request).access.to_act, request)
    return await answer(request, ActExchange(policy_of(request), headers_of(request)))


@router.get("/policy")
async def describe(request: Request) -> dict[str, Any]:
    """The interface of the version that would answer this caller."""
    require(Role.ROBOT, request)
    batcher = await routed_to(request)
    identity = {"name": policy_of(request), "version": batcher.version, "sha256": batcher.sha256}
    return identity | batcher.policy.manifest.model_dump(mode="json")


async def answer(request: Request, exchange: Exchange) -> Response:
    """The ordinary way through the act path, for what the fast lane leaves to FastAPI."""
    service = service_of(request)
    async with held_body(request, service.settings.max_act_bytes, service.act_bodies) as body:
        decoded = service.acts.decoder(exchange, len(body))(body)
        outcome = await service.acts.act(exchange.policy, decoded, request.state.arrived)
    return respond(exchange.encode(decoded, outcome))


async def routed_to(request: Request) -> Batcher:
    """The active version, or the canary if `Actline-Robot` falls in its share."""
    robot = headers_of(request).get("actline-robot", "").encode("latin-1").decode(errors="replace")
    asking = ActRequest(None, robot=robot or None)
    return await service_of(request).acts.batcher_for(policy_of(request), asking)
