"""What the replicas have seen of a policy's live requests, taken together."""

from fastapi import APIRouter, Request

from actline.errors import ActlineError
from actline.server.changes import Json
from actline.server.metrics import LATENCY, quantile
from actline.server.routes.common import Admin, policy_of, service_of
from actline.server.traffic import ShadowReport

router = APIRouter(tags=["traffic"])


@router.get("/traffic")
def traffic(request: Request, _: Admin) -> Json:
    """Requests a second, and their latency inside the server."""
    reports = service_of(request).fleet.reports(policy_of(request))
    rates = [sum(bucket) for bucket in zip(*(each.latencies for each in reports), strict=False)]
    p50, p99 = (quantile(LATENCY, rates, share) for share in (0.5, 0.99))
    return {
        "requests_per_second": sum(rates),
        "p50_ms": p50 and p50 * 1e3,
        "p99_ms": p99 and p99 * 1e3,
    }


@router.get("/shadow")
def shadow_report(request: Request, _: Admin) -> Json:
    """How far the shadow's actions are from the active version's, over all replicas."""
    service, policy = service_of(request), policy_of(request)
    rollout = service.catalog[policy].rollout
    if rollout.shadow is None or rollout.active is None:
        raise ActlineError(f"The policy {policy!r} has no shadow", "no_shadow", 404)
    total = ShadowReport(rollout.shadow.version, rollout.active)
    for report in service.fleet.reports(policy):
        if report.shadow:
            total.add(report.shadow)
    return total.summary()


@router.get("/drift")
def drifting(request: Request, _: Admin) -> Json:
    """The dimensions in which recent observations are outside the range seen in training."""
    service, policy = service_of(request), policy_of(request)
    return service.catalog[policy].drift(service.fleet.recent_observations(policy))
