"""Answers plain act requests straight from the socket, and leaves all else to uvicorn and FastAPI.

One request is in hand at a time. Bytes that arrive behind it wait, which keeps replies in order.
This is the hottest code in the server: each call added here costs about 1% of its throughput.
"""

import asyncio
from time import monotonic

from actline.server.budget import SMALL_BODY
from actline.server.connection import Connection, serialise
from actline.server.lanes import Lane, lanes_of
from actline.wire.messages import ActRequest, Answer

_NO_REQUEST = ActRequest(None)


class FastLane(Connection):
    # Slots stay quick to reach, however many attributes uvicorn's class has.
    __slots__ = ("_closes_next", "_is_clear", "_lane", "_lanes", "_request", "_submit", "_waiting")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._lane: Lane | None = None
        self._request = _NO_REQUEST
        self._is_clear = True
        """Nothing is in hand, waiting or unsent, so the next bytes begin a request."""
        self._parts: list[bytes] = []
        self._missing = 0
        self._waiting = b""
        self._began = self._waiting_since = 0.0
        self._closes_next = self.server_state.lame_duck
        super().connection_made(transport)
        self._lanes = lanes_of(self.service)
        self._submit = self.service.acts.submit

    def data_received(self, data: bytes) -> None:
        if not self._is_clear:
            self._continue(data)
            return
        self._is_clear = False
        self.active_at = now = monotonic()
        head, gap, body = data.partition(b"\r\n\r\n")
        lane = self._lanes[head]
        if lane and gap and lane.body_length == len(body):
            self._act(lane, body, now)
        else:
            self._begin(data, now)

    def connection_lost(self, exc: Exception | None) -> None:
        self._parts = []
        self.service.act_bodies.release(self)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self._is_clear = False
        super().pause_writing()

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

    def _act(self, lane: Lane, body: bytes, arrived: float) -> None:
        self._lane = lane
        try:
            self._request = request = lane.decode(body)
            self._submit(lane.policy, request, arrived, self._reply)
        except Exception as error:
            self._reply(error)

    def _reply(self, outcome: Answer | Exception) -> None:
        lane, request, transport = self._lane, self._request, self.transport
        self._lane, self._request = None, _NO_REQUEST
        if lane is None or transport.is_closing():
            return
        try:
            if isinstance(outcome, Exception):
                reply = self.service.refuse(outcome)
            else:
                reply = lane.encode(request, outcome)
        except Exception as error:
            reply = self.service.refuse(error)
        if self._closes_next or not lane.keep_alive:
            transport.write(serialise(reply, keep_alive=False))
            transport.close()
            return
        if self._waiting:
            self.loop.call_soon(self._read_waiting)
        else:
            self._is_clear = not self.flow.write_paused
        transport.write(serialise(reply))

    def _continue(self, data: bytes) -> None:
        if self._missing:
            self.active_at = monotonic()
            self._read_body(data)
        elif self.is_parsing or super().is_answering():
            super().data_received(data)
        elif self._lane or self._waiting or self.flow.write_paused:
            self._set_aside(data)
        else:
            self._begin(data, monotonic())

    def _begin(self, data: bytes, arrived: float) -> None:
        """Start a request that may be for uvicorn, incomplete, or followed by others."""
        head, gap, body = data.partition(b"\r\n\r\n")
        lane = self._lanes[head] if gap else None
        if lane and (
            lane.body_length <= SMALL_BODY or self.service.act_bodies.hold(self, lane.body_length)
        ):
            self._lane, self._missing = lane, lane.body_length
            self.active_at, self._began = monotonic(), arrived
            self._read_body(body)
        else:
            super().data_received(data)

    def _read_body(self, data: bytes) -> None:
        part, rest = data[: self._missing], data[self._missing :]
        self._parts.append(part)
        self._missing -= len(part)
        if rest:
            self._set_aside(rest)
        if self._lane and not self._missing:
            body, self._parts = b"".join(self._parts), []
            if self._lane.body_length > SMALL_BODY:
                self.service.act_bodies.release(self)
            self._act(self._lane, body, self._began)

    def _set_aside(self, data: bytes) -> None:
        if not self._waiting:
            self._waiting_since = monotonic()
        self._waiting += data
        self.flow.pause_reading()

    def _read_waiting(self) -> None:
        is_free = not (self._lane or self.flow.write_paused or self.transport.is_closing())
        if self._waiting and is_free:
            data, since, self._waiting = self._waiting, self._waiting_since, b""
            self.flow.resume_reading()
            self._begin(data, since)
            self._waiting_since = since
