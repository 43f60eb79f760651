"""The page at /ui. Its files are public; what it shows comes from the API, with the admin token."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

_FOLDER = Path(__file__).parents[1] / "ui"
# No other page may frame this one, and trick someone into pressing its buttons.
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'"

router = APIRouter(include_in_schema=False)
assets = StaticFiles(directory=_FOLDER / "assets")


@router.get("/ui")
async def page() -> Response:
    return FileResponse(_FOLDER / "index.html", headers={"content-security-policy": _POLICY})


@router.get("/ui/")
async def page_with_slash() -> Response:
    return RedirectResponse("../ui")
