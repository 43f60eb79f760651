"""The server's two tokens: given, or generated once and kept in a private file."""

import os
import secrets
from pathlib import Path

import msgspec

from actline.errors import ActlineError
from actline.server.settings import DEFAULT_STORE, Settings


class Tokens(msgspec.Struct, frozen=True):
    admin: str
    robot: str


def token_file(store: str) -> Path:
    return Path(DEFAULT_STORE if "://" in store else store) / "tokens.json"


def resolve_tokens(settings: Settings) -> Tokens | None:
    """The tokens in force, or None for a private server that was given none."""
    admin, robot = ((token or "").strip() for token in (settings.admin_token, settings.robot_token))
    if admin and admin == robot:
        raise ActlineError("The admin and robot tokens must differ", "bad_setting")
    if admin and robot:
        return Tokens(admin, robot)
    if settings.is_private and not (admin or robot):
        return None
    path = token_file(settings.store)
    if not path.exists():
        _generate(path)
    generated = read_tokens(path)
    return Tokens(admin or generated.admin, robot or generated.robot)


def read_tokens(path: Path) -> Tokens:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Tokens)
    except FileNotFoundError:
        raise ActlineError(
            f"No tokens were generated: {path} does not exist", "no_tokens"
        ) from None
    except msgspec.DecodeError as error:
        raise ActlineError(f"{path} is not a token file: {error}", "no_tokens") from None


def _generate(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(Tokens(secrets.token_hex(24), secrets.token_hex(24))))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
