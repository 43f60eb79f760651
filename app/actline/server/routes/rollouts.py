"""Changing which version answers. Each reply is the rollout as every worker now serves it."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field, model_validator

from actline.server.changes import Json
from actline.server.routes.common import (
    Admin,
    Body,
    documented_body,
    policy_of,
    read_model,
    service_of,
)
from actline.server.routes.weights import Force
from actline.store.policies import Transition
from actline.store.rollout import CanaryRule, Rollout, Trial

router = APIRouter(tags=["rollouts"])

Label = Annotated[str, Path(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,63}$")]


class VersionBody(Body):
    version: int


class TrialBody(VersionBody):
    share: float = Field(gt=0, le=1)


class RuleBody(Body):
    min_episodes: int = Field(10, ge=3)
    max_episodes: int = Field(80, le=1000)
    alpha: float = Field(0.05, ge=0.005, le=0.5)
    undecided: Literal["withdraw", "promote"] = "withdraw"

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max_episodes < self.min_episodes:
            raise ValueError("max_episodes must be at least min_episodes")
        return self


class GateBody(Body):
    max_action_change: float | None = Field(ge=0)


_TRIAL = documented_body(TrialBody.model_json_schema(), {"version": 2, "share": 0.1})


@router.post("/weights/{version}/activate")
async def activate(request: Request, who: Admin, version: int, force: Force = False) -> Json:
    """Roll back or forward, or promote a canary. Going back holds: later pushes do not go live."""
    return await _apply(request, who, f"activate {version}", lambda r: r.activated(version), force)


@router.post("/rollback")
async def roll_back(request: Request, who: Admin, force: Force = False) -> Json:
    """Withdraw the canary if there is one, else go back to the version before. Either holds."""
    return await _apply(request, who, "roll back", Rollout.rolled_back, force)


@router.post("/release")
async def release(request: Request, who: Admin, force: Force = False) -> Json:
    """End the hold. The newest push that it kept back goes live."""
    return await _apply(request, who, "release", Rollout.released, force)


@router.put("/canary", openapi_extra=_TRIAL)
async def start_canary(request: Request, who: Admin) -> Json:
    """Route a share of robots, sticky by their `robot` id, to a candidate."""
    return await _start_trial(request, who, "canary", Rollout.with_canary)


@router.delete("/canary")
async def stop_canary(request: Request, who: Admin) -> Json:
    """Withdraw the canary, without a hold."""
    return await _apply(request, who, "stop canary", Rollout.without_canary)


@router.put(
    "/canary/rule", openapi_extra=documented_body(RuleBody.model_json_schema(), {"alpha": 0.05})
)
async def set_rule(request: Request, who: Admin) -> Json:
    """From now on, promote or withdraw each canary by the returns that robots report."""
    rule = CanaryRule(**dict(await read_model(request, RuleBody)))
    state = await _apply(request, who, "set canary rule", lambda r: r.with_canary_rule(rule))
    service_of(request).judge.look_again(policy_of(request))
    return state


@router.delete("/canary/rule")
async def remove_rule(request: Request, who: Admin) -> Json:
    return await _apply(request, who, "remove canary rule", lambda r: r.with_canary_rule(None))


@router.put("/shadow", openapi_extra=_TRIAL)
async def start_shadow(request: Request, who: Admin) -> Json:
    """Run a candidate on a share of live batches, off the reply's path."""
    return await _start_trial(request, who, "shadow", Rollout.with_shadow)


@router.delete("/shadow")
async def stop_shadow(request: Request, who: Admin) -> Json:
    return await _apply(request, who, "stop shadow", lambda r: r.with_shadow(None))


@router.put(
    "/labels/{label}",
    openapi_extra=documented_body(VersionBody.model_json_schema(), {"version": 1}),
)
async def set_label(request: Request, who: Admin, label: Label) -> Json:
    """Name a version. A request can pin the name, and the version is never pruned."""
    version = (await read_model(request, VersionBody)).version
    action = f"label {version} as {label}"
    return await _apply(request, who, action, lambda r: r.with_label(label, version))


@router.delete("/labels/{label}")
async def remove_label(request: Request, who: Admin, label: Label) -> Json:
    return await _apply(request, who, f"remove label {label}", lambda r: r.without_label(label))


@router.put(
    "/gate",
    openapi_extra=documented_body(GateBody.model_json_schema(), {"max_action_change": 0.5}),
)
async def set_gate(request: Request, who: Admin) -> Json:
    """Bound how far a push may move an action on recent observations. Null lifts the bound."""
    bound = (await read_model(request, GateBody)).max_action_change
    action = "lift gate" if bound is None else f"gate at {bound:g}"
    return await _apply(request, who, action, lambda r: r.with_gate(bound))


@router.get("/audit")
def audit(request: Request, _: Admin, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Json:
    """Who changed what and when, newest first."""
    service = service_of(request)
    service.fleet.require_store()
    return {"changes": service.store.audit(policy_of(request), limit)}


async def _start_trial(
    request: Request, who: str, role: str, start: Callable[[Rollout, Trial], Rollout]
) -> Json:
    trial = Trial(**dict(await read_model(request, TrialBody)))
    action = f"{role} {trial.version} at {trial.share:g}"
    return await _apply(request, who, action, lambda r: start(r, trial))


async def _apply(
    request: Request, who: str, action: str, transition: Transition, force: bool = False
) -> Json:
    changes = service_of(request).changes
    return await changes.apply(policy_of(request), action, who, transition, force)
