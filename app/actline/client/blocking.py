"""The client for an ordinary control loop."""

import socket
import ssl
from time import monotonic
from typing import Self

from numpy.typing import ArrayLike

from actline.client.admin import Admin
from actline.client.episode import Actions, Observation
from actline.client.remote import Remote
from actline.client.reply import Reply

_READ_BYTES = 65536
_NEVER_BLOCKS = 2048  # An idle connection always has room to send this many bytes.
# Sleeping and waking take some 20 µs, so a client first watches for a quick reply. Where none
# comes, because the server is far away or needs this very core, it does not try again for a while.
_WATCH_SECONDS = 250e-6
_CALLS_BETWEEN_TRIES = 500


class Client(Remote[socket.socket], Admin):
    """A policy on an actline server: `Client(url).act(obs)`."""

    _calls_until_watch = 1

    def act(
        self, obs: Observation, mask: ArrayLike | None = None, *, deadline_ms: float | None = None
    ) -> Actions:
        """The action for one observation, or a row of actions for each row of observations.

        Raises DeadlineExceeded, Unreachable, or the server's refusal as an ActlineError. A failed
        call leaves recurrent state as it was.
        """
        request, deadline = self._request(obs, mask, deadline_ms)
        try:
            reply = self._deliver(request, deadline)
        except OSError as error:
            raise self._failure(error) from error
        return self._actions(reply, deadline)

    def close(self) -> None:
        self._close_idle()
        super().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _deliver(self, request: bytes, deadline: float) -> Reply:
        if kept := self._take_idle():
            try:
                return self._exchange(kept, request, deadline)
            except TimeoutError:
                raise
            except OSError:
                pass  # The server closed it meanwhile. Acting changes nothing there, so ask again.
        return self._exchange(self._connect(deadline), request, deadline)

    def _connect(self, deadline: float) -> socket.socket:
        address = self._address
        connection = socket.create_connection((address.host, address.port), _left(deadline))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if address.tls:
            return address.tls.wrap_socket(connection, server_hostname=address.host)
        return connection

    def _exchange(self, connection: socket.socket, request: bytes, deadline: float) -> Reply:
        reply = Reply(self._usual_reply)
        try:
            if len(request) > _NEVER_BLOCKS:
                connection.settimeout(_left(deadline))
            try:  # noqa: SIM105  # `suppress` would add a microsecond or two to every call.
                connection.sendall(request)
            except (ConnectionError, ssl.SSLEOFError):
                pass  # A server that refuses a request early has still said why.
            if self._calls_until_watch > 0:
                self._calls_until_watch -= 1
            elif not _watch(connection, reply):
                self._calls_until_watch = _CALLS_BETWEEN_TRIES
            while not reply.complete:
                connection.settimeout(_left(deadline))
                reply.feed(connection.recv(_READ_BYTES))
        finally:
            self._give_back(connection, reply)
        return reply


def _watch(connection: socket.socket, reply: Reply) -> bool:
    """Read without going to sleep, for a moment. Returns whether the whole reply came."""
    until = monotonic() + _WATCH_SECONDS
    if connection.gettimeout():
        connection.setblocking(False)
    while not reply.complete and monotonic() < until:
        try:
            reply.feed(connection.recv(_READ_BYTES))
        except (BlockingIOError, ssl.SSLWantReadError):
            continue
    return reply.complete


def _left(deadline: float) -> float:
    seconds = deadline - monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds
