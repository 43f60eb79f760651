"""What the client raises in place of a stale or invented action."""

import orjson

from actline.errors import ActlineError


class Unreachable(ActlineError):
    """The network failed, or a proxy could not reach the server."""

    def __init__(self, message: str, code: str = "unreachable", status: int = 503) -> None:
        super().__init__(message, code, status)


class DeadlineExceeded(ActlineError):
    """No action arrived in time."""

    def __init__(self, message: str, code: str = "deadline_passed", status: int = 504) -> None:
        super().__init__(message, code, status)


def refusal(url: str, status: int, body: bytes) -> ActlineError:
    """The error that a failed reply stands for, whether actline or a proxy wrote it."""
    try:
        error = orjson.loads(body)
        message, code = error["error"], error["code"]
    except (ValueError, KeyError, TypeError):
        if status in (502, 503, 504):
            return Unreachable(f"cannot reach the server behind {url}: HTTP {status}")
        return foreign_reply(url, status, body)
    if code == "no_token":  # The server's advice is for those who write their own headers.
        message = f"{url} needs a token: set ACTLINE_ADMIN_TOKEN or ACTLINE_ROBOT_TOKEN"
    return (DeadlineExceeded if status == 504 else ActlineError)(message, code, status)


def foreign_reply(url: str, status: int, body: bytes) -> ActlineError:
    message = f"{url} did not answer as an actline server: HTTP {status}, {body[:100]!r}"
    return ActlineError(message, "bad_reply", status if status >= 400 else 502)
