"""One HTTP reply, read as it arrives."""

from typing import NamedTuple

import httptools

from actline.arrays import Array
from actline.wire.stencil import Stencil


class Usual(NamedTuple):
    """The bytes of an earlier answer, and the version that they name."""

    stencil: Stencil
    version: int


class Reply:
    complete = keep_alive = False
    actions: Array | None = None
    """Set when the reply is the usual one but for its numbers. Nothing is parsed then."""
    status = 0
    _parser: httptools.HttpResponseParser | None = None

    def __init__(self, usual: Usual | None) -> None:
        self.usual = usual

    def feed(self, data: bytes) -> None:
        if self.usual and self._parser is None:
            self.actions = self.usual.stencil.read(data)
        if self.actions is None:
            self._parse(data)
        else:
            self.complete = self.keep_alive = True

    def _parse(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError("the connection closed before the reply was complete")
        if self._parser is None:
            self._parser = httptools.HttpResponseParser(self)
            self.received: list[bytes] = []
            self.body: list[bytes] = []
        self.received.append(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ConnectionError(f"the reply is not HTTP: {error}") from error
        if self.complete:
            self._parser = None  # It refers back to us; spare the control loop a collection.

    def on_body(self, chunk: bytes) -> None:
        self.body.append(chunk)

    def on_message_complete(self) -> None:
        assert self._parser
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()
        self.complete = self.status >= 200
