"""Where a policy is served, and the credentials for it."""

import os
import re
import ssl
from urllib.parse import quote, urlsplit

from actline.errors import ActlineError


class Address:
    def __init__(
        self, url: str, token: str | None, policy: str, tls: ssl.SSLContext | None
    ) -> None:
        try:
            parts = urlsplit(url.strip())
            self.port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            self.host = (parts.hostname or "").encode("idna").decode()
        except (ValueError, KeyError):
            raise _bad_url(url) from None
        if parts.scheme not in ("http", "https") or not self.host or parts.query:
            raise _bad_url(url)
        if parts.username is not None:
            raise ActlineError("pass credentials as a token, not inside the URL", "bad_url")
        if not policy.strip("."):
            raise ActlineError(f"{policy!r} is not a policy's name", "policy_name")

        self.path = quote(parts.path.rstrip("/"), safe="/%")
        if policy != "default":
            self.path += f"/policies/{quote(policy, safe='')}"
        authority = f"[{self.host}]" if ":" in self.host else self.host
        if parts.port:
            authority += f":{parts.port}"
        self.url = f"{parts.scheme}://{authority}{self.path}"
        self.headers = {"Host": authority, **_authorization(token)}
        self.tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None


def _authorization(token: str | None) -> dict[str, str]:
    if token is None:
        token = os.getenv("ACTLINE_ADMIN_TOKEN") or os.getenv("ACTLINE_ROBOT_TOKEN") or ""
    token = token.strip()  # A token read from a file ends in a newline.
    if not re.fullmatch(r"[ -~]*", token):
        raise ActlineError("a token is one line of printable ASCII", "bad_token")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _bad_url(url: str) -> ActlineError:
    return ActlineError(f"expected a URL such as http://127.0.0.1:8000, got {url!r}", "bad_url")
