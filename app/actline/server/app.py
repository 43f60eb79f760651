"""The FastAPI application: its routes, and one shape for every error."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from actline.errors import ActlineError, explain
from actline.server.routes import (
    act,
    experience,
    health,
    kserve,
    openpi,
    rollouts,
    traffic,
    ui,
    weights,
)
from actline.server.routes.common import POLICY_NAME, respond, service_of
from actline.server.service import Service
from actline.server.settings import Settings
from actline.server.tokens import Tokens


class Error(BaseModel):
    error: str
    code: str


def create_app(settings: Settings, tokens: Tokens | None, shared: Path | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        service = Service(settings, tokens, shared)
        async with service.running():
            yield {"service": service}

    app = FastAPI(
        title="actline",
        version=version("actline"),
        summary="A policy server for robots and simulators.",
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
    )
    # This only gives the docs page its Authorize button; each route checks the token itself.
    bearer = Depends(HTTPBearer(auto_error=False))
    named = [bearer, Depends(_valid_name)]
    for router in (act.router, weights.router, rollouts.router, traffic.router, experience.router):
        app.include_router(router, dependencies=[bearer])
        app.include_router(router, prefix="/policies/{name}", dependencies=named)
    for router in (health.router, kserve.router):
        app.include_router(router, dependencies=[bearer])
    app.include_router(openpi.router)
    app.include_router(ui.router)
    app.mount("/ui", ui.assets)
    for kind in (ActlineError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _valid_name(name: Annotated[str, fastapi.Path(pattern=f"^{POLICY_NAME}$")]) -> None:
    """Declared for its constraint."""


async def _refuse(request: Request, error: Exception) -> Response:
    response = respond(service_of(request).refuse(_as_refusal(request, error)))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _as_refusal(request: Request, error: Exception) -> Exception:
    match error:
        case RequestValidationError():
            return ActlineError(explain(error), "bad_request")
        case HTTPException(status_code=status, detail=detail):
            message = f"{detail}: {request.method} {request.scope['path']:.200}; see /docs"
            return ActlineError(message, "no_route", status)
        case ClientDisconnect():
            return ActlineError("The client left before its body was read", "disconnected", 400)
        case _:
            return error
