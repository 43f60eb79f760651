"""uvicorn's WebSocket connection, which hands each message straight to a `Conversation`.

ASGI serves only the handshake: its queue and task would double the cost of a message.
"""

from collections import deque
from time import monotonic
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame
from websockets.http11 import Request
from websockets.protocol import State

from actline.server.budget import SMALL_BODY
from actline.server.service import Service
from actline.wire.messages import Answer
from actline.wire.openpi import Conversation


class WebSocketConnection(WebSocketsSansIOProtocol):
    """One message is in hand at a time. Those behind it wait, which keeps replies in order."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.service: Service = self.app_state["service"]
        self._conversation = Conversation()
        self._policy = ""
        self._is_free = self._is_counted = False
        self._waiting: deque[tuple[bytes, float]] = deque()

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.handshake_complete:
            self.scope["state"]["answer_as"] = self.answer_as

    def answer_as(self, policy: str) -> None:
        """The route calls this once it has let the robot in and greeted it."""
        self._policy, self._is_free = policy, True
        self._take_next()

    def handle_events(self) -> None:
        events = self.conn.events
        super().handle_events()
        if events and isinstance(events[-1], Frame):
            events[-1].data = b""  # The parser keeps its last frame until another comes.
        unfinished = len(self.conn.reader.buffer) + sum(map(len, self.frames))
        if self._is_counted or unfinished > SMALL_BODY:
            self._count(unfinished)

    def send_receive_event_to_app(self) -> None:
        frames, self.frames = self.frames, []
        message = b"".join(frames) if self.curr_msg_data_type == "bytes" else b""
        self._waiting.append((message, monotonic()))
        self._take_next()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._take_next)

    def connection_lost(self, exc: Exception | None) -> None:
        self._waiting.clear()
        self.service.act_bodies.release(self)
        super().connection_lost(exc)

    def _take_next(self) -> None:
        if self._waiting and self._is_free and self.writable.is_set():
            self._is_free = False
            message, arrived = self._waiting.popleft()
            try:
                request = self._conversation.decode(message)
                self.service.acts.submit(self._policy, request, arrived, self._reply)
            except Exception as error:
                self._reply(error)
        if self._waiting:
            self.transport.pause_reading()
        elif not self.transport.is_reading():
            self.transport.resume_reading()

    def _reply(self, outcome: Answer | Exception) -> None:
        if self.conn.state is not State.OPEN or self.transport.is_closing():
            return
        if isinstance(outcome, Exception):
            self.conn.send_text(self._worded(outcome).encode())
        else:
            self.conn.send_binary(self._conversation.encode(outcome))
        self.transport.writelines(self.conn.data_to_send())
        self._is_free = True
        if self._waiting:
            self.loop.call_soon(self._take_next)

    def _count(self, unfinished: int) -> None:
        """An unfinished message takes room as an act request's body does."""
        budget, self._is_counted = self.service.act_bodies, unfinished > SMALL_BODY
        if not budget.hold(self, unfinished):
            self.conn.fail(CloseCode.TRY_AGAIN_LATER, self._worded(budget.refusal()))
            self.transport.writelines(self.conn.data_to_send())
            self.transport.close()

    def _worded(self, error: Exception) -> str:
        refusal = self.service.count_refusal(error)
        return f"{refusal.code}: {refusal}"
