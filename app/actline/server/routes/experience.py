"""Robots report what happened; a learner reads it back; versions are judged by it."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from actline.errors import ActlineError
from actline.server.access import Role
from actline.server.changes import Json
from actline.server.routes.act import BINARY
from actline.server.routes.common import (
    Admin,
    Body,
    documented_body,
    headers_of,
    held_body,
    policy_of,
    read_model,
    require,
    service_of,
)
from actline.server.service import Service
from actline.store.experience import Progress
from actline.wire import json, msgpack
from actline.wire.experience import SentChunk, check_chunk
from actline.wire.http import media_type
from actline.wire.messages import ActRequest

router = APIRouter(tags=["experience"])


_EXAMPLE = {
    "chunk_id": "9f1c-0",
    "robot": "arm-1",
    "episode": "9f1c",
    "step": 0,
    "version": 1,
    "obs": [[1.0, 0.0, 0.5]],
    "action": [[-1.2]],
    "reward": [-0.03],
    "next_obs": [[0.99, 0.02, 0.3]],
    "terminated": [False],
    "truncated": [False],
}
_SCHEMA = {
    "type": "object",
    "required": [f.name for f in msgspec.structs.fields(SentChunk) if f.required],
}


class LearnerBody(Body):
    cursor: int = Field(ge=0, lt=2**63)


@router.post(
    "/experience",
    status_code=201,
    openapi_extra=documented_body(_SCHEMA, _EXAMPLE, **{msgpack.CONTENT_TYPE: BINARY}),
    responses={200: {"description": "This chunk is stored already; nothing changed."}},
)
async def upload(request: Request) -> Response:
    """Store a chunk of one robot's transitions. It is on disk when the reply comes."""
    require(Role.ROBOT, request)
    service, policy = service_of(request), policy_of(request)
    service.fleet.require_store()
    interface = (await service.acts.batcher_for(policy, ActRequest(None))).policy.interface
    is_msgpack = media_type(headers_of(request)).endswith("msgpack")

    def store(body: bytes) -> tuple[bool, Progress]:
        sent = _sent_chunk(msgpack.unpack(body) if is_msgpack else json.loads(body))
        chunk = check_chunk(sent, interface, service.settings.max_rows)
        _check_versions(service, policy, int(chunk.version.min()), int(chunk.version.max()))
        return service.experience.append(policy, str(sent.chunk_id), chunk)

    loop, limit = asyncio.get_running_loop(), service.settings.max_experience_bytes
    async with held_body(request, limit, service.experience_bodies) as body:
        is_new, progress = await loop.run_in_executor(service.ingest, store, body)
    service.judge.look_again(policy)
    return Response(msgspec.json.encode(progress), 201 if is_new else 200, None, json.CONTENT_TYPE)


@router.get(
    "/experience", response_class=Response, responses={200: {"content": {msgpack.CONTENT_TYPE: {}}}}
)
def read(
    request: Request,
    _: Admin,
    cursor: Annotated[int, Query(ge=0, lt=2**63, description="From the last page, or 0.")] = 0,
    max_bytes: Annotated[int, Query(ge=0, le=2**26)] = 2**22,
) -> Response:
    """A page of chunks in commit order, with the next `cursor` and how many were `missed`."""
    page = _with_store(request).experience.read(policy_of(request), cursor, max_bytes)
    return Response(msgpack.pack(page), media_type=msgpack.CONTENT_TYPE)


@router.get("/experience/progress")
def progress(request: Request) -> Json:
    """How much is stored and how far the learner is, by which a collector paces itself."""
    require(Role.ROBOT, request)
    return msgspec.structs.asdict(_with_store(request).experience.progress(policy_of(request)))


@router.put(
    "/learner", openapi_extra=documented_body(LearnerBody.model_json_schema(), {"cursor": 0})
)
async def note_learned(request: Request, _: Admin) -> Json:
    """The learner says how far it has learned."""
    cursor = (await read_model(request, LearnerBody)).cursor
    await asyncio.to_thread(
        _with_store(request).experience.note_learned, policy_of(request), cursor
    )
    return {"cursor": cursor}


@router.delete("/learner")
def sign_off(request: Request, _: Admin) -> Json:
    """The learner has ended, so collectors need not wait for it."""
    _with_store(request).experience.note_learned(policy_of(request), None)
    return {"cursor": None}


@router.get("/returns")
def returns(
    request: Request, _: Admin, limit: Annotated[int, Query(ge=0, le=10_000)] = 1000
) -> Json:
    """Each version's mean return, the latest episodes, and the verdict so far on a canary."""
    service, policy = _with_store(request), policy_of(request)
    verdict = service.judge.verdict(policy, service.catalog[policy].rollout)
    return {
        "versions": service.episodes.by_version(policy),
        "episodes": service.episodes.latest(policy, limit),
        "verdict": msgspec.to_builtins(verdict),
    }


def _with_store(request: Request) -> Service:
    """The service, once it is sure that the policy exists and the store answers."""
    service = service_of(request)
    service.catalog[policy_of(request)]
    service.fleet.require_store()
    return service


def _sent_chunk(message: Any) -> SentChunk:
    try:
        return msgspec.convert(message, SentChunk)
    except msgspec.ValidationError as error:
        raise ActlineError(str(error)[:300], "bad_request") from None


def _check_versions(service: Service, policy: str, lowest: int, highest: int) -> None:
    if highest > service.catalog[policy].rollout.newest:
        service.catalog.sync()  # Another replica may have served it a moment before this one.
    newest = service.catalog[policy].rollout.newest
    if lowest < 0 or highest > newest:
        message = f"version must be from 1 to {newest}, or 0 where no version chose the action"
        raise ActlineError(message, "version_unknown")
