"""One `act` call as bytes out and bytes in. The blocking and asyncio clients add the I/O.

Requests are msgpack, where an array carries its own shape and type. The server therefore checks
each one against the version that answers it, and the client holds no interface to go out of date.
"""

import os
import ssl
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import ArrayLike

from actline.client.address import Address
from actline.client.episode import Actions, Episode, Observation, as_actions, as_arrays
from actline.client.errors import DeadlineExceeded, Unreachable, foreign_reply, refusal
from actline.client.reply import Reply, Usual
from actline.errors import ActlineError
from actline.wire.msgpack import pack, unpack
from actline.wire.stencil import Stencil

_FOREVER_MS = 1e9  # A socket cannot wait for infinity.


class Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Closable)


class Remote(Episode, Generic[Connection]):
    """A call owns its connection and gives it back only after reading a whole reply, so no reply
    can answer another call: not after a missed deadline, nor across threads, tasks or a fork.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        policy: str = "default",
        *,
        robot: str | None = None,
        version: int | str | None = None,
        deadline_ms: float = 10_000,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Nothing is sent until the first call.

        `token` defaults to ACTLINE_ADMIN_TOKEN, then ACTLINE_ROBOT_TOKEN. `robot` is an id that
        keeps this robot on one side of a canary; `version` pins a number or a label. `deadline_ms`
        bounds each `act`. `tls` replaces the system's trusted certificates for an https URL.
        """
        self.deadline_ms = deadline_ms
        self._address = address = Address(url, token, policy, tls)
        self.route(robot, version)
        headers = {**address.headers, "Content-Type": "application/msgpack"}
        lines = [f"POST {address.path}/act HTTP/1.1", *map(": ".join, headers.items())]
        self._head = "\r\n".join(lines).encode()
        self._usual_reply: Usual | None = None
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    def route(self, robot: str | None = None, version: int | str | None = None) -> None:
        """Replace both `robot` and `version`, as a simulator may between episodes."""
        options = {"robot": robot, "version": version}
        self._options = {name: value for name, value in options.items() if value is not None}
        self._usual_requests: dict[float, Stencil | None] = {}

    def _request(
        self, obs: Observation, mask: ArrayLike | None, deadline_ms: float | None
    ) -> tuple[bytes, float]:
        """The bytes to send, and the `monotonic` time at which their answer turns stale."""
        if deadline_ms is None:
            deadline_ms = self.deadline_ms
        if not deadline_ms > 0:
            raise self._failure(TimeoutError())
        if deadline_ms > _FOREVER_MS:
            deadline_ms = _FOREVER_MS
        deadline = monotonic() + deadline_ms / 1000
        usual = self._usual_requests.get(deadline_ms)
        if usual and mask is None and self._state is None and (request := usual.fill(obs)):
            return request, deadline
        return self._encode(obs, mask, float(deadline_ms)), deadline

    def _encode(self, obs: Observation, mask: ArrayLike | None, deadline_ms: float) -> bytes:
        fields: dict[str, Any] = {
            "obs": as_arrays(obs),
            "deadline_ms": deadline_ms,
            **self._options,
        }
        if mask is not None:
            fields["mask"] = as_arrays(mask)
        if self._state is not None:
            fields["state"] = self._state
        body = pack(fields)
        request = b"%b\r\nContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body)
        if "mask" not in fields and "state" not in fields:
            self._usual_requests = {deadline_ms: Stencil.cut(request, obs)}
        return request

    def _actions(self, reply: Reply, deadline: float) -> Actions:
        if reply.usual and reply.actions is not None:
            actions, version, state = reply.actions, reply.usual.version, None
        else:
            actions, version, state = self._decode(reply)
        if monotonic() > deadline:
            raise self._failure(TimeoutError())
        self.version, self._state = version, state
        return actions

    def _decode(self, reply: Reply) -> tuple[Actions, int, dict[str, Any] | None]:
        body = b"".join(reply.body)
        if reply.status != 200:
            raise refusal(self._address.url, reply.status, body)
        try:
            fields = unpack(body)
            actions, version = as_actions(fields["actions"]), fields["version"]
        except (ActlineError, ValueError, KeyError, TypeError):
            raise foreign_reply(self._address.url, reply.status, body) from None
        if reply.keep_alive and "state" not in fields:
            stencil = Stencil.cut(b"".join(reply.received), actions)
            self._usual_reply = Usual(stencil, version) if stencil else None
        return actions, version, fields.get("state")

    def _failure(self, error: OSError) -> ActlineError:
        if isinstance(error, TimeoutError):
            return DeadlineExceeded(f"no action from {self._address.url} before the deadline")
        return Unreachable(f"cannot reach {self._address.url}: {error}")

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._close_idle()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, connection: Connection, reply: Reply) -> None:
        if reply.complete and reply.keep_alive:
            self._idle.append(connection)
        else:
            connection.close()

    def _close_idle(self) -> None:
        while connection := self._take_idle():
            connection.close()
