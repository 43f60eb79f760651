"""openpi's WebSocket protocol: the server sends metadata, then answers each msgpack observation."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from actline.errors import ActlineError
from actline.server.access import Role
from actline.server.routes.common import policy_of, require, service_of
from actline.wire import msgpack
from actline.wire.messages import ActRequest

router = APIRouter()


@router.websocket("/")
@router.websocket("/policies/{name}")
async def talk(socket: WebSocket) -> None:
    service, policy = service_of(socket), policy_of(socket)
    require(service.access.to_act, socket)
    batcher = await service.acts.batcher_for(policy, ActRequest(None))
    metadata: dict[str, Any] = {"name": policy, "version": batcher.version}
    with suppress(ActlineError):  # Public acting does not make the interface public.
        require(Role.ROBOT, socket)
        metadata |= batcher.policy.manifest.model_dump(mode="json")
    del batcher  # A connection may outlive this version by months.

    with suppress(WebSocketDisconnect):
        await socket.accept()
        await socket.send_bytes(msgpack.pack(metadata))
        socket.state.answer_as(policy)
        await socket.receive()  # The connection answers by itself; only its end arrives here.
