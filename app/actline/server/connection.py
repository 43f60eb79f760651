"""uvicorn's HTTP connection, with the limits that it lacks: on a head's size and on stalls."""

import asyncio
from collections.abc import Iterable, Sized
from time import monotonic

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from actline.errors import ActlineError
from actline.server.service import Service
from actline.wire.http import Reply

_MOST_PIPELINED = 1024
_CLOSE = b"connection: close\r\n"


class _Flow(FlowControl):
    """uvicorn reads on after each reply, so a client that pipelines could fill the memory."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """Gives each request the state `arrived` (its first byte's time) and `draining`."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.service: Service = self.app_state["service"]
        self.active_at = monotonic()
        self.flow = _Flow(transport, self.pipeline)
        self.is_parsing = self._takes_no_more = False
        self._unparsed = self._unsent = 0
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser keeps an unfinished header to itself, so count what goes in unreported.
        self._unparsed += len(data)
        while data:
            data = self._parse(data)
        if self._unparsed > self.service.settings.max_header_bytes:
            self._refuse_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.is_parsing = True
        self.active_at = monotonic()
        self.scope["state"] |= {"arrived": self.active_at, "draining": self.server_state.lame_duck}

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        if size > self.service.settings.max_header_bytes:
            self._refuse_head()
        if len(self.pipeline) >= _MOST_PIPELINED:
            self.cycle.keep_alive, self._takes_no_more = False, True
        if not self._takes_no_more:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if not self._takes_no_more:
            if self.is_answering():  # The rest of a refused body does not count as progress.
                self.active_at = monotonic()
            super().on_body(body)

    def on_message_complete(self) -> None:
        self.is_parsing, self._unparsed = False, 0
        if not self._takes_no_more:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self.active_at = monotonic()
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """The watchdog does this, at no cost per request."""

    def is_receiving(self) -> bool:
        return self.is_parsing and not self.flow.read_paused

    def is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _parse(self, data: bytes) -> bytes:
        """Gives what must be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(ActlineError("The request is not valid HTTP/1.1", "bad_http", 400))
        except httptools.HttpParserUpgrade as upgrade:
            if self._takes_no_more or not self._should_upgrade():
                return b""
            if self._get_upgrade() != b"websocket":
                return self._decline_upgrade() + data[upgrade.args[0] :]
            self._watchdog.cancel()
            self.handle_websocket_upgrade()
        return b""

    def _should_upgrade(self) -> bool:
        """uvicorn then leaves the request to `_parse`, whichever protocol it offers."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _decline_upgrade(self) -> bytes:
        """The head without its offer, behind which the parser would skip the body.

        Java's client and `curl --http2` offer HTTP/2 in this way.
        """
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's has.
        return b"\r\n".join([*lines, b"", b""])

    def _refuse_head(self) -> None:
        message = f"The headers are larger than {self.service.settings.max_header_bytes} bytes"
        self._refuse(ActlineError(message, "headers_too_large", 431))

    def _refuse(self, error: ActlineError) -> None:
        self._takes_no_more = True
        if not self.transport.is_closing():
            self.transport.write(serialise(self.service.refuse(error), keep_alive=False))
            self.transport.close()

    def _watch(self) -> None:
        settings, now = self.service.settings, monotonic()
        period = min(settings.stall_seconds, settings.keep_alive_seconds) / 4
        self._watchdog = self.loop.call_later(period, self._watch)
        unsent_before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        awaits_client = bool(self._unsent) or self.is_receiving()
        if self._unsent != unsent_before or (self.is_answering() and not awaits_client):
            self.active_at = now
        elif awaits_client and now - self.active_at > settings.stall_seconds:
            self.transport.abort()
        elif now - self.active_at > settings.keep_alive_seconds and not awaits_client:
            self.transport.close()


def header_map(raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1").strip() for name, value in raw}


def serialise(reply: Reply, keep_alive: bool = True) -> bytes:
    status, body = STATUS_LINE[reply.status], reply.body
    headers = reply.headers if keep_alive else reply.headers + _CLOSE
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (status, headers, len(body), body)
