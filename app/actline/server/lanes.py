"""Which requests may skip ASGI. A robot repeats its head, so each head is judged only once."""

import re
from collections.abc import Callable, Mapping
from functools import cache

import httptools
import msgspec

from actline.errors import ActlineError
from actline.server.connection import header_map
from actline.server.routes.common import POLICY_NAME
from actline.server.service import Service
from actline.store.rollout import DEFAULT_POLICY
from actline.wire.http import ActExchange, Exchange, Reply
from actline.wire.kserve import InferExchange
from actline.wire.messages import ActRequest, Answer

_LONGEST_HEAD = 4096
_MOST_HEADS = 8192

_EXCHANGES: dict[str, Callable[[re.Match[str], Mapping[str, str]], Exchange]] = {
    rf"(?:/policies/({POLICY_NAME}))?/act": lambda path, headers: ActExchange(
        path[1] or DEFAULT_POLICY, headers
    ),
    rf"/v2/models/({POLICY_NAME})(?:/versions/([0-9]+))?/infer": lambda path, headers: (
        InferExchange(path[1], path[2], headers)
    ),
}
_UNUSUAL_HEADERS = {"transfer-encoding", "expect", "upgrade"}


class Lane(msgspec.Struct, frozen=True):
    policy: str
    decode: Callable[[bytes], ActRequest]
    encode: Callable[[ActRequest, Answer], Reply]
    body_length: int
    keep_alive: bool


class Lanes(dict[bytes, Lane | None]):
    """By a request's head, without the blank line that ends it."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def __missing__(self, head: bytes) -> Lane | None:
        if len(head) > _LONGEST_HEAD:
            return None
        if len(self) >= _MOST_HEADS:
            self.clear()
        self[head] = lane = _judge(self._service, head + b"\r\n\r\n")
        return lane


lanes_of = cache(Lanes)


def _judge(service: Service, head: bytes) -> Lane | None:
    """None for all but a plain, permitted act request: the ordinary route words every refusal."""
    if not head.startswith(b"POST /") or len(head) > service.settings.max_header_bytes:
        return None
    try:
        request = _Head(head)
        headers = header_map(request.headers)
        length = int(headers.get("content-length", 0))
        if _UNUSUAL_HEADERS & headers.keys() or not 0 < length <= service.settings.max_act_bytes:
            return None
        for pattern, make_exchange in _EXCHANGES.items():
            if path := re.fullmatch(pattern, request.url):
                service.access.require(service.access.to_act, headers)
                exchange = make_exchange(path, headers)
                decode = service.acts.decoder(exchange, length)
                return Lane(exchange.policy, decode, exchange.encode, length, request.keep_alive)
    except (ActlineError, httptools.HttpParserError, httptools.HttpParserUpgrade):
        pass
    return None


class _Head:
    def __init__(self, head: bytes) -> None:
        self.url = ""
        self.headers: list[tuple[bytes, bytes]] = []
        parser = httptools.HttpRequestParser(self)
        parser.feed_data(head)
        self.keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"

    def on_url(self, url: bytes) -> None:
        self.url += url.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))
