"""uvicorn's WebSocket connection, whose unfinished messages count as act bodies do."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame

from actline.server.service import Service


class WebSocketConnection(WebSocketsSansIOProtocol):
    @property
    def service(self) -> Service:
        service: Service = self.app_state["service"]
        return service

    def handle_events(self) -> None:
        events = self.conn.events
        super().handle_events()
        if events and isinstance(events[-1], Frame):
            events[-1].data = b""  # The parser keeps its last frame until another comes.
        budget = self.service.act_bodies
        if not budget.hold(self, len(self.conn.reader.buffer) + sum(map(len, self.frames))):
            self.service.refuse(error := budget.refusal())
            self.conn.fail(CloseCode.TRY_AGAIN_LATER, f"{error.code}: {error}")
            self.transport.write(b"".join(self.conn.data_to_send()))
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.service.act_bodies.release(self)
        super().connection_lost(exc)
