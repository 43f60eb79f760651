"""Load from wrk or from a Python robot. Every reply is checked against onnxruntime."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from actline.wire import msgpack
from benchmarks.serving.environments import python
from benchmarks.serving.models import Model
from benchmarks.serving.servers import Server

HERE = Path(__file__).parent
CLIENT_HOMES = {"httpx": "fastapi", "openpi-client": "openpi", "tritonclient": "triton"}


@dataclass
class Timing:
    rate: float
    """Successful requests a second."""
    p50: float
    p99: float
    """Microseconds."""
    failed: int


@dataclass
class Request:
    body: bytes
    headers: dict[str, str]
    read: Callable[[bytes], np.ndarray]
    """Finds the actions in the reply."""


def as_json(obs: np.ndarray) -> Request:
    body = _dumps({"obs": obs[0] if len(obs) == 1 else obs})
    headers = {"Content-Type": "application/json"}
    return Request(body, headers, lambda reply: orjson.loads(reply)["actions"])


def as_raw(obs: np.ndarray) -> Request:
    headers = {"Content-Type": "application/octet-stream", "Actline-Rows": str(len(obs))}
    return Request(obs.tobytes(), headers, lambda reply: np.frombuffer(reply, "<f4"))


def as_msgpack(obs: np.ndarray) -> Request:
    body = msgpack.pack({"obs": obs[0] if len(obs) == 1 else obs})
    headers = {"Content-Type": msgpack.CONTENT_TYPE}
    return Request(body, headers, lambda reply: msgpack.unpack(reply)["actions"])


def as_triton_json(obs: np.ndarray) -> Request:
    body = _dumps({"inputs": [_tensor(obs) | {"data": obs.ravel()}]})
    return Request(body, {}, lambda reply: orjson.loads(reply)["outputs"][0]["data"])


def as_triton_binary(obs: np.ndarray) -> Request:
    tensor = _tensor(obs) | {"parameters": {"binary_data_size": obs.nbytes}}
    head = _dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})

    def read(reply):
        _, end = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        return np.frombuffer(reply[end:], "<f4")

    return Request(head + obs.tobytes(), {"Inference-Header-Content-Length": str(len(head))}, read)


def message(server: Server, request: Request) -> bytes:
    headers = {"Host": f"127.0.0.1:{server.port}", "Content-Length": len(request.body)}
    if server.token:
        headers["Authorization"] = f"Bearer {server.token}"
    lines = [f"{name}: {value}\r\n" for name, value in (headers | request.headers).items()]
    return f"POST {server.route} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + request.body


def wrk(
    server: Server, request: Request, connections: int, seconds: int
) -> tuple[Timing, list[bytes]]:
    """The timing, and each distinct reply that came with status 200."""
    with tempfile.TemporaryDirectory() as folder:
        sent, received = Path(folder, "request"), Path(folder, "replies")
        sent.write_bytes(message(server, request))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", HERE / "load.lua"]
        timing = _timing([*command, server.url, "--", sent, received])
        return timing, list(_replies(received))


def hammer(server: Server, model: Model, encode, rows: int, connections: int):
    """A function of seconds that puts this load on the server."""
    obs = model.observations(rows)
    request, expected = encode(obs), model.actions(obs)

    def run(seconds: int) -> Timing:
        timing, replies = wrk(server, request, connections, seconds)
        require_actions(server, request, replies, expected)
        return timing

    return run


def robot(server: Server, model: Model, client: str, rows: int):
    """A function of seconds that drives the server from one of robot.py's clients."""
    feeds = model.feeds(rows)
    actions = model.session.run(None, feeds)[0]

    def run(seconds: float) -> Timing:
        with tempfile.NamedTemporaryFile(suffix=".npz") as arrays:
            np.savez(arrays.name, actions=actions, **feeds)
            script = [python(CLIENT_HOMES.get(client, "actline")), "-Wignore", HERE / "robot.py"]
            place = [server.port, server.token, server.model_file]
            return _timing([*script, client, *place, seconds, arrays.name])

    return run


def require_actions(server: Server, request: Request, replies, expected: np.ndarray) -> None:
    is_echo = server.name == "socket echo"
    if not replies or not (is_echo or all(agree(request.read(x), expected) for x in replies)):
        raise SystemExit(f"{server.name} did not give the model's actions")


def agree(actions, expected: np.ndarray) -> bool:
    actions = np.ravel(actions)
    return actions.size == expected.size and np.allclose(actions, expected.ravel(), atol=1e-5)


def _tensor(obs: np.ndarray) -> dict:
    datatype = "UINT8" if obs.dtype == np.uint8 else "FP32"
    return {"name": "obs", "shape": obs.shape, "datatype": datatype}


def _dumps(value) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _timing(command: list) -> Timing:
    output = subprocess.check_output(list(map(str, command)), text=True)
    return Timing(**json.loads(output.splitlines()[-1]))


def _replies(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while size := file.readline():
            yield file.read(int(size))
