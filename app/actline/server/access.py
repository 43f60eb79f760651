"""Who may do what."""

import re
from collections.abc import Mapping
from enum import IntEnum
from hmac import compare_digest

from actline.errors import ActlineError
from actline.server.tokens import Tokens

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = (
    "forwarded",
    "x-forwarded-",
    "x-real-ip",
    "via",
    "cf-connecting-ip",
    "true-client-ip",
)


class Role(IntEnum):
    """Each role may do all that the ones before it may."""

    ANYONE = 0
    ROBOT = 1
    ADMIN = 2


class Access:
    def __init__(self, tokens: Tokens | None, public_act: bool) -> None:
        self._tokens = tokens
        self.to_act = Role.ANYONE if public_act else Role.ROBOT

    def require(self, needed: Role, headers: Mapping[str, str]) -> Role:
        """The caller's role, which is at least `needed`. Header names are in lower case."""
        if needed is Role.ANYONE:
            return needed
        if self._tokens is None:
            _require_local(headers)
            return Role.ADMIN
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() not in ("bearer", "api-key"):
            raise ActlineError("Send a token as `Authorization: Bearer TOKEN`", "no_token", 401)
        offered = token.strip().encode("latin-1")
        if compare_digest(offered, self._tokens.admin.encode()):
            return Role.ADMIN
        if not compare_digest(offered, self._tokens.robot.encode()):
            raise ActlineError("The token is not one of this server's", "bad_token", 401)
        if needed is Role.ADMIN:
            raise ActlineError("This needs the admin token, not the robot token", "forbidden", 403)
        return Role.ROBOT


def _require_local(headers: Mapping[str, str]) -> None:
    """Without tokens, turn away web pages (even by DNS rebinding) and a proxy's visitors."""
    host = headers.get("host", "localhost")
    if not _LOOPBACK_HOST.fullmatch(host):
        sign = "a foreign Host"
    elif headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        sign = "a foreign Origin"
    elif any(name.startswith(_FORWARDING) for name in headers):
        sign = "a forwarding header"
    else:
        return
    raise ActlineError(
        f"This server has no tokens, so it refuses a request with {sign}; "
        "set ACTLINE_ADMIN_TOKEN and ACTLINE_ROBOT_TOKEN to serve others",
        "foreign_request",
        403,
    )
