"""Answers plain act requests straight from the socket, and leaves all else to uvicorn and FastAPI.

One request is in hand at a time. Bytes that arrive behind it wait, which keeps replies in order.
"""

import asyncio
from time import monotonic

from actline.server.connection import Connection, serialise
from actline.server.lanes import LONGEST_HEAD, Lane, lane_for
from actline.wire.messages import ActRequest, Answer


class FastLane(Connection):
    _request: ActRequest

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._lane: Lane | None = None
        self._parts: list[bytes] = []
        self._missing = 0
        self._arrived = self._waiting_since = 0.0
        self._waiting = b""
        self._closes_next = self.server_state.lame_duck
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._missing:
            self.active_at = monotonic()
            self._read_body(data)
        elif self.is_parsing or (self.cycle is not None and not self.cycle.response_complete):
            super().data_received(data)
        elif self._lane or self._waiting or self.flow.write_paused:
            self._set_aside(data)
        else:
            self._read_request(data, monotonic())

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._read_waiting)

    def retire(self, within: float) -> None:
        self._closes_next = True
        super().retire(within)

    def shutdown(self) -> None:
        self._closes_next = True
        if self._lane is None:
            super().shutdown()

    def is_receiving(self) -> bool:
        return bool(self._missing) or super().is_receiving()

    def is_answering(self) -> bool:
        return self._lane is not None or super().is_answering()

    def _read_request(self, data: bytes, arrived: float) -> None:
        end = data.find(b"\r\n\r\n", 0, LONGEST_HEAD) + 4
        self._lane = lane = lane_for(self.service, data[:end])
        if lane is None:
            super().data_received(data)
            return
        self.active_at = self._arrived = arrived
        if len(data) - end == lane.body_length:
            self._act(lane, data[end:])
        else:
            self._missing = lane.body_length
            self._read_body(data[end:])

    def _read_body(self, data: bytes) -> None:
        assert self._lane
        part, rest = data[: self._missing], data[self._missing :]
        self._parts.append(part)
        self._missing -= len(part)
        if rest:
            self._set_aside(rest)
        if not self._missing:
            body, self._parts = b"".join(self._parts), []
            self._act(self._lane, body)

    def _act(self, lane: Lane, body: bytes) -> None:
        acts = self.service.acts
        try:
            self._request = request = acts.decode(lane.exchange, body)
            acts.submit(lane.exchange.policy, request, self._arrived, self._reply)
        except Exception as error:
            self._reply(error)

    def _reply(self, outcome: Answer | Exception) -> None:
        lane, self._lane = self._lane, None
        if lane is None or self.transport.is_closing():
            return
        if isinstance(outcome, Exception):
            reply = self.service.refuse(outcome)
        else:
            try:
                reply = lane.exchange.encode(self._request, outcome)
            except Exception as error:
                reply = self.service.refuse(error)
        self._request = _NO_REQUEST
        keep_alive = lane.keep_alive and not self._closes_next
        self.transport.write(serialise(reply, keep_alive))
        if not keep_alive:
            self.transport.close()
        elif self._waiting:
            self.loop.call_soon(self._read_waiting)

    def _set_aside(self, data: bytes) -> None:
        if not self._waiting:
            self._waiting_since = monotonic()
        self._waiting += data
        self.flow.pause_reading()

    def _read_waiting(self) -> None:
        is_free = not (self._lane or self.flow.write_paused or self.transport.is_closing())
        if self._waiting and is_free:
            data, self._waiting = self._waiting, b""
            since = self._waiting_since
            self.flow.resume_reading()
            self._read_request(data, since)
            self._waiting_since, self.active_at = since, monotonic()


_NO_REQUEST = ActRequest(None)
