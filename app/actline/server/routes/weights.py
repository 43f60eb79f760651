"""Pushing, listing and downloading versions."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from actline.errors import ActlineError
from actline.server.access import Role
from actline.server.routes.act import BINARY, routed_to
from actline.server.routes.common import Admin, documented_body, policy_of, require, service_of
from actline.server.routes.uploads import MULTIPART, read_upload
from actline.store.rollout import Rollout
from actline.wire.http import RAW

router = APIRouter(tags=["weights"])

Force = Annotated[bool, Query(description="Accept an interface that differs from the active one.")]

_LAYER_SPECS = {"type": "object", "required": ["layers", "layout"]}
_EXAMPLE = {
    "layers": [{"in_dim": 3, "out_dim": 1, "weights": [0.0, -1.0, -0.2], "biases": [0.0]}],
    "layout": "in_out",
    "output": "tanh",
    "action_low": [-2],
    "action_high": [2],
}
_FILE = BINARY["schema"]
_FORM = {
    "type": "object",
    "required": ["model"],
    "properties": {
        "model": _FILE,
        "external": {"type": "array", "items": _FILE},
        "spec": {"type": "string", "description": "JSON: the fields that stand beside `layers`."},
    },
}


@router.post(
    "/weights",
    status_code=201,
    openapi_extra=documented_body(
        _LAYER_SPECS, _EXAMPLE, **{RAW: BINARY, MULTIPART: {"schema": _FORM}}
    ),
    responses={
        200: {"description": "These weights are stored already; nothing changed."},
        201: {"description": "Stored and being served."},
        202: {"description": "Stored, but not the active version."},
    },
)
async def push(
    request: Request,
    who: Admin,
    force: Force = False,
    # The example is false, so that trying this page out does not replace a fleet's policy.
    activate: Annotated[bool, Query(openapi_examples={"stage": {"value": False}})] = True,
    canary: Annotated[float | None, Query(gt=0, le=1, description="A share of robots.")] = None,
) -> Response:
    """Push layer specs, an ONNX file, or an ONNX file with its external data and a spec."""
    service = service_of(request)
    upload = await read_upload(request, service.settings.max_weights_bytes)
    transition = partial(Rollout.pushed, activate=activate, canary_share=canary)
    status, receipt = await service.changes.push(policy_of(request), upload, who, transition, force)
    return JSONResponse(receipt, status, {"actline-version": str(receipt["version"])})


@router.get("/weights")
def list_versions(request: Request, _: Admin) -> dict[str, Any]:
    """The stored versions, oldest first, and the state of the rollout."""
    service, policy = service_of(request), policy_of(request)
    service.fleet.require_store()
    stored, rollout = service.store.versions(policy), service.store.rollout(policy)
    versions = [
        each | {"status": "active" if each["version"] == rollout.active else status}
        for each in stored
        if (status := rollout.statuses.get(each["version"]))
    ]
    return rollout.summary() | {"versions": versions}


@router.get("/weights/{version}", response_class=Response, responses={200: {"content": {RAW: {}}}})
async def download(request: Request, version: int | Literal["active"]) -> Response:
    """A version's ONNX file. `active` is the one routed to this caller; a robot gets no other."""
    service, policy = service_of(request), policy_of(request)
    role = require(Role.ROBOT, request)
    if version == "active" or role is not Role.ADMIN:
        routed = await routed_to(request)
        if version not in ("active", routed.version):
            message = f"The robot token may download only version {routed.version}"
            raise ActlineError(message, "forbidden", 403)
        if _is_cached(request, routed.sha256):
            return Response(
                None, 304, _headers(service.catalog[policy].rollout, routed.version, routed.sha256)
            )
        version = routed.version
    service.fleet.require_store()
    rollout = await asyncio.to_thread(service.store.rollout, policy)
    rollout.status(version)
    onnx, sha256 = await asyncio.to_thread(service.store.weights, policy, version)
    if _is_cached(request, sha256):
        return Response(None, 304, _headers(rollout, version, sha256))
    return Response(onnx, 200, _headers(rollout, version, sha256), RAW)


def _is_cached(request: Request, sha256: str) -> bool:
    return f'"{sha256}"' in request.headers.get("if-none-match", "")


def _headers(rollout: Rollout, version: int, sha256: str) -> dict[str, str]:
    return {
        "etag": f'"{sha256}"',
        "cache-control": "no-cache",
        "actline-version": str(version),
        # A robot that runs the policy itself may still be in an episode on one of these.
        "actline-withdrawn": " ".join(map(str, rollout.withdrawn[-100:])),
    }
