"""Load from wrk or from a Python robot. Every reply is checked against onnxruntime."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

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


def as_triton_json(obs: np.ndarray) -> Request:
    tensor = {"name": "obs", "shape": obs.shape, "datatype": "FP32", "data": obs.ravel()}
    body = _dumps({"inputs": [tensor]})
    return Request(body, {}, lambda reply: orjson.loads(reply)["outputs"][0]["data"])


def as_triton_binary(obs: np.ndarray) -> Request:
    tensor = {"name": "obs", "shape": obs.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": obs.nbytes}
    head = _dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})

    def read(reply):
        _, end = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        return np.frombuffer(reply[end:], "<f4")

    return Request(head + obs.tobytes(), {"Inference-Header-Content-Length": str(len(head))}, read)


def wrk(
    server: Server, request: Request, connections: int, seconds: int, pause_ms: int = 0
) -> tuple[Timing, list[bytes]]:
    """The timing, and each distinct reply that came with status 200."""
    headers = {"Host": f"127.0.0.1:{server.port}", "Content-Length": len(request.body)}
    if server.token:
        headers["Authorization"] = f"Bearer {server.token}"
    lines = [f"{name}: {value}\r\n" for name, value in (headers | request.headers).items()]
    head = f"POST {server.route} HTTP/1.1\r\n{''.join(lines)}\r\n"
    with tempfile.TemporaryDirectory() as folder:
        sent, received = Path(folder, "request"), Path(folder, "replies")
        sent.write_bytes(head.encode() + request.body)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", HERE / "load.lua"]
        timing = _timing([*command, server.url, "--", sent, received, pause_ms])
        return timing, list(_replies(received))


def hammer(server: Server, model: Model, encode, rows: int, connections: int, pause_ms: int = 0):
    """A function of seconds that puts this load on the server."""
    obs = model.observations(rows)
    request, expected = encode(obs), model.actions(obs)

    def run(seconds: int) -> Timing:
        timing, replies = wrk(server, request, connections, seconds, pause_ms)
        if not replies or not all(agree(request.read(reply), expected) for reply in replies):
            raise SystemExit(f"{server.name} did not give the model's actions")
        return timing

    return run


def robot(server: Server, model: Model, client: str, rows: int):
    """A function of seconds that drives the server from one of robot.py's clients."""
    obs = model.observations(rows)

    def run(seconds: int) -> Timing:
        with tempfile.NamedTemporaryFile(suffix=".npz") as arrays:
            np.savez(arrays.name, obs=obs[0] if rows == 1 else obs, actions=model.actions(obs))
            script = [python(CLIENT_HOMES.get(client, "actline")), "-Wignore", HERE / "robot.py"]
            return _timing([*script, client, server.port, server.token, seconds, arrays.name])

    return run


def agree(actions, expected: np.ndarray) -> bool:
    actions = np.ravel(actions)
    return actions.size == expected.size and np.allclose(actions, expected.ravel(), atol=1e-5)


def _dumps(value) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _timing(command: list) -> Timing:
    output = subprocess.check_output(list(map(str, command)), text=True)
    return Timing(**json.loads(output.splitlines()[-1]))


def _replies(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while size := file.readline():
            yield file.read(int(size))
