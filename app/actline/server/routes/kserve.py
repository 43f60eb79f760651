"""The Open Inference Protocol (KServe v2) over REST. Its models are our policies."""

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response

from actline.server.access import Role
from actline.server.batcher import Batcher
from actline.server.routes.act import BINARY, answer
from actline.server.routes.common import (
    documented_body,
    headers_of,
    policy_of,
    require,
    service_of,
)
from actline.server.routes.health import why_unready
from actline.store.rollout import DEFAULT_POLICY
from actline.wire import kserve
from actline.wire.http import RAW
from actline.wire.messages import ActRequest

router = APIRouter(prefix="/v2", tags=["KServe v2"])
_model = APIRouter()

_EXAMPLE = {"inputs": [{"name": "obs", "shape": [1, 3], "datatype": "FP32", "data": [1, 0, 0.5]}]}
_BODY = documented_body({"type": "object", "required": ["inputs"]}, _EXAMPLE, **{RAW: BINARY})


@router.get("")
async def server_metadata(request: Request) -> dict[str, Any]:
    require(Role.ROBOT, request)
    extensions = ["binary_tensor_data", "parameters"]
    return {"name": "actline", "version": version("actline"), "extensions": extensions}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
async def server_ready(request: Request) -> dict[str, bool]:
    if error := why_unready(request):
        raise error
    return {"ready": True}


@_model.get("")
async def model_metadata(request: Request) -> dict[str, Any]:
    """The tensors that a policy takes and gives, and the versions that can be asked for."""
    require(Role.ROBOT, request)
    name, batcher = policy_of(request), await _loaded(request)
    statuses = service_of(request).catalog[name].rollout.statuses
    versions = sorted(number for number, status in statuses.items() if status != "withdrawn")
    return kserve.metadata(name, versions, batcher.policy.interface)


@_model.get("/ready")
async def model_ready(request: Request) -> dict[str, Any]:
    require(service_of(request).access.to_act, request)
    await _loaded(request)
    return {"name": policy_of(request), "ready": True}


@_model.post("/infer", openapi_extra=_BODY)
async def infer(request: Request) -> Response:
    """Map observations to actions, as JSON or with the binary tensor extension."""
    require(service_of(request).access.to_act, request)
    pinned = request.path_params.get("version")
    exchange = kserve.InferExchange(policy_of(request), pinned, headers_of(request))
    return await answer(request, exchange)


async def _loaded(request: Request) -> Batcher:
    asking = ActRequest(None, version=kserve.pin(request.path_params.get("version")))
    return await service_of(request).acts.batcher_for(policy_of(request), asking)


async def _name(name: Annotated[str, Path(examples=[DEFAULT_POLICY])]) -> None:
    """Declared for the docs page."""


async def _version(version: Annotated[str, Path(max_length=256, examples=["1"])]) -> None:
    """Declared for the docs page."""


router.include_router(_model, prefix="/models/{name}", dependencies=[Depends(_name)])
router.include_router(
    _model,
    prefix="/models/{name}/versions/{version}",
    dependencies=[Depends(_name), Depends(_version)],
)
