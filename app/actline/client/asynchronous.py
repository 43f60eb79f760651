"""The client for asyncio."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property, wraps
from time import monotonic
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from numpy.typing import ArrayLike

from actline.client.admin import Admin
from actline.client.episode import Actions, Observation
from actline.client.remote import Remote
from actline.client.reply import Reply

P = ParamSpec("P")
T = TypeVar("T")


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _loop: asyncio.AbstractEventLoop
    _reply: Reply
    _answered: asyncio.Future[None] | None = None

    def exchange(self, request: bytes, reply: Reply) -> asyncio.Future[None]:
        """Send `request`. The result is done when `reply` is complete."""
        if self._transport.is_closing() or self._loop is not asyncio.get_running_loop():
            raise ConnectionResetError("the connection closed")
        self._reply = reply
        self._answered = self._loop.create_future()
        self._transport.write(request)
        return self._answered

    def close(self) -> None:
        if not self._loop.is_closed():
            self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()

    def data_received(self, data: bytes) -> None:
        if self._answered is None or self._answered.done():
            self.close()  # No call asked for these bytes.
            return
        try:
            self._reply.feed(data)
        except ConnectionError as error:
            self._answered.set_exception(error)
        if self._reply.complete and not self._answered.done():
            self._answered.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"")


def _in_thread(
    call: Callable[Concatenate[Admin, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(call, self._admin, *args, **kwargs)

    return method


class AsyncClient(Remote[Connection]):
    """`Client` with every call awaited, but for `reset` and `route`."""

    describe = _in_thread(Admin.describe)
    push = _in_thread(Admin.push)
    download = _in_thread(Admin.download)
    versions = _in_thread(Admin.versions)
    activate = _in_thread(Admin.activate)
    request = _in_thread(Admin.request)

    async def act(
        self, obs: Observation, mask: ArrayLike | None = None, *, deadline_ms: float | None = None
    ) -> Actions:
        """As `Client.act`. Calls may overlap, and may be cancelled."""
        request, deadline = self._request(obs, mask, deadline_ms)
        try:
            async with asyncio.timeout(deadline - monotonic()):
                reply = await self._deliver(request)
        except OSError as error:
            raise self._failure(error) from error
        return self._actions(reply, deadline)

    async def close(self) -> None:
        self._close_idle()
        self._admin.close()
        await asyncio.sleep(0)  # Transports close their sockets on the loop's next turn.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _admin(self) -> Admin:
        return Admin(self._address)

    async def _deliver(self, request: bytes) -> Reply:
        if kept := self._take_idle():
            try:
                return await self._exchange(kept, request)
            except OSError:
                pass  # The server closed it meanwhile.
        address = self._address
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection, address.host, address.port, ssl=address.tls
        )
        return await self._exchange(connection, request)

    async def _exchange(self, connection: Connection, request: bytes) -> Reply:
        reply = Reply(self._usual_reply)
        try:
            await connection.exchange(request, reply)
        finally:
            self._give_back(connection, reply)
        return reply
