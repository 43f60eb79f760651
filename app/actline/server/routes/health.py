"""The server as a whole: health, metrics and the list of policies."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from actline.errors import ActlineError
from actline.server.access import Role
from actline.server.catalog import no_policy
from actline.server.metrics import gauge
from actline.server.routes.common import Admin, require, service_of
from actline.store.rollout import DEFAULT_POLICY

router = APIRouter(tags=["server"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"description": "Send this replica no robots."}})
async def ready(request: Request) -> Response:
    """A policy is loaded, and this replica is neither draining nor left behind by the others."""
    store = {"store": service_of(request).fleet.describe_store()}
    if error := why_unready(request):
        return JSONResponse({"ready": False, "error": str(error), "code": error.code} | store, 503)
    return JSONResponse({"ready": True} | store)


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics, over all of this server's workers."""
    require(Role.ROBOT, request)
    service = service_of(request)
    service.catalog.measure_queues()
    deployments, fleet = service.catalog.deployments.items(), service.fleet
    active = {name: each.rollout.active or 0 for name, each in deployments}
    canary = {name: c.version if (c := each.rollout.canary) else 0 for name, each in deployments}
    loaded = {name: len(each.loaded) for name, each in deployments}
    drifting = {
        name: len(each.drift(each.traffic.recent())["drifting"])
        for name, each in deployments
        if each.active
    }
    gauges = [
        gauge("actline_drifting_dimensions", "Inputs outside the training range.", drifting),
        gauge("actline_active_version", "The active version, or 0.", active),
        gauge("actline_canary_version", "The canary version, or 0.", canary),
        gauge("actline_loaded_versions", "Versions in one worker's memory.", loaded),
        gauge("actline_store_reachable", "1 while the store answers.", fleet.is_in_touch),
        gauge("actline_store_staleness_seconds", "Since the store last answered.", fleet.staleness),
        gauge("actline_left_behind", "1 while cut off alone and not acting.", fleet.is_left_behind),
    ]
    return Response(service.metrics.render(gauges), media_type=CONTENT_TYPE_LATEST)


@router.get("/policies")
async def policies(request: Request, _: Admin) -> dict[str, Any]:
    """Every policy, with the state of its rollout."""
    deployments = sorted(service_of(request).catalog.deployments.items())
    return {"policies": [{"name": name, **each.rollout.summary()} for name, each in deployments]}


def why_unready(request: Request) -> ActlineError | None:
    service = service_of(request)
    if request.state.draining:
        return ActlineError("The server is shutting down", "draining", 503)
    if service.fleet.is_left_behind:
        return service.fleet.left_behind_error()
    if not any(each.active for each in service.catalog.deployments.values()):
        return no_policy(DEFAULT_POLICY)
    return None
