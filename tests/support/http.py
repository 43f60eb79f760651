"""Talking to a server: one policy's routes, and a bare socket."""

import http.client
import json
import socket
import uuid

from prometheus_client.parser import text_string_to_metric_families

from tests.support.policies import RAW


class Routes:
    """The routes of one policy, by default one that no other test uses."""

    def __init__(self, server, name=None, query=""):
        self.server = server
        self.name = name or uuid.uuid4().hex
        self.prefix = "" if self.name == "default" else f"/policies/{self.name}"
        self.act_path = f"{self.prefix}/act{query}"

    def __call__(self, method, path, **options):
        return self.server.http.request(method, self.prefix + path, **options)

    def push(self, policy, **params):
        body = {"content": policy, "headers": RAW} if type(policy) is bytes else {"json": policy}
        return self("POST", "/weights", params=params, **body)

    def serving(self, *policies):
        for policy in policies:
            reply = self.push(policy)
            assert reply.status_code == 201, reply.text
        return self

    def post(self, **options):
        return self.server.http.post(self.act_path, **options)

    def act(self, obs=(0, 0, 0), **fields):
        return self.post(json={"obs": obs, **fields})

    def version(self, **fields):
        """Who answers. With `shifted(version)` pushed as each version, the action must agree."""
        reply = self.act(**fields)
        assert reply.status_code == 200, reply.text
        assert reply.json()["actions"] == [reply.json()["version"]] * 2
        return reply.json()["version"]

    def request_bytes(self, body, *headers, protocol="HTTP/1.1"):
        body = body if type(body) is bytes else json.dumps(body).encode()
        lines = [f"POST {self.act_path} {protocol}", "Host: localhost", *headers]
        return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


class Wire:
    """A socket whose replies are read one at a time, by the standard library's parser."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def reply(self):
        """Status, headers and the parsed body."""
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        body = self.file.read(int(headers.get("content-length", 0)))
        return status, headers, json.loads(body) if "json" in headers.get_content_type() else body

    def is_closed(self):
        """Waits for the server to close or to send more."""
        try:
            return self.file.read(1) == b""
        except ConnectionError:
            return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()


def refusal(reply):
    """The status and code of an error, which must have the documented shape."""
    body = reply.json()
    assert set(body) == {"error", "code"}, body
    assert len(body["error"]) > 15
    return reply.status_code, body["code"]


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and s.labels == labels)
