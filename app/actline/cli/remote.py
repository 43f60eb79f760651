"""The flags and the output that the commands which call a server share."""

import getpass
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from cyclopts import Parameter

from actline.client.address import Address
from actline.client.admin import Admin, Json


@Parameter(name="*")
@dataclass(frozen=True)
class Remote:
    url: str = "http://127.0.0.1:8000"
    """The server."""
    name: str = "default"
    """The policy."""
    token: str | None = None
    """The admin token. Default: ACTLINE_ADMIN_TOKEN."""
    json: bool = False
    """Print the server's reply as JSON."""

    def connect(self) -> closing[Admin]:
        address = Address(self.url, self.token, self.name, tls=None)
        with suppress(KeyError, OSError):  # A container's user may have no name.
            caller = f"{getpass.getuser()}@{socket.gethostname()}"
            address.headers["Actline-Actor"] = caller.encode("ascii", "replace").decode()
        return closing(Admin(address))

    def call(self, method: str, path: str, show: Callable[[Json], str], **options: Any) -> None:
        with self.connect() as admin:
            self.report(admin.request(method, path, **options).json(), show)

    def report(self, reply: Json, show: Callable[[Json], str]) -> None:
        print(msgspec.json.encode(reply).decode() if self.json else _printable(show(reply)))
        if late := reply.get("replicas", {}).get("unconfirmed"):
            print(f"warning: not confirmed by {', '.join(late)}", file=sys.stderr)


def table(rows: list[list[Any]]) -> str:
    cells = [
        ["-" if cell is None else str(cell).replace("\n", " ") for cell in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _printable(text: str) -> str:
    """Names that others chose must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
