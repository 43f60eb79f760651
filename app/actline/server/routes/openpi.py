"""openpi's WebSocket protocol: the server sends metadata, then answers each msgpack observation."""

from contextlib import suppress
from time import monotonic
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from actline.errors import ActlineError
from actline.policy.interface import Action
from actline.server.access import Role
from actline.server.routes.common import policy_of, require, service_of
from actline.server.service import Service
from actline.wire import msgpack, openpi
from actline.wire.messages import ActRequest, Answer, Memory
from actline.wire.steady import SteadyCodec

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

    conversation = _Conversation(service, policy)
    with suppress(WebSocketDisconnect):
        await socket.accept()
        await socket.send_bytes(msgpack.pack(metadata))
        while (frame := await socket.receive())["type"] == "websocket.receive":
            try:
                await socket.send_bytes(await conversation.answer(frame.get("bytes") or b""))
            except ActlineError as error:
                service.refuse(error)
                await socket.send_text(f"{error.code}: {error}")
            del frame  # It may be large, and the next may be long in coming.


class _Conversation:
    """One connection. It keeps the recurrent state, because openpi's client keeps none."""

    def __init__(self, service: Service, policy: str) -> None:
        self._acts, self._policy = service.acts, policy
        self._codec = SteadyCodec(openpi.decode)
        self._state: Memory | None = None
        self._version = 0
        self._actions: tuple[Action, ...] = ()

    async def answer(self, frame: bytes) -> bytes:
        arrived = monotonic()
        request = self._codec.decode(frame)
        if isinstance(request, openpi.Restart):
            self._state = None
        request.state = request.state or self._state
        answer = await self._acts.act(self._policy, request, arrived)
        if answer.version != self._version:
            pinned = ActRequest(None, version=answer.version)
            batcher = await self._acts.batcher_for(self._policy, pinned)
            self._version, self._actions = batcher.version, batcher.policy.interface.actions
        self._state = answer.state
        chunks = openpi.as_chunks(answer.actions, self._actions)
        return self._codec.encode(Answer(chunks, answer.version))
