"""A Python robot: times whole round trips, NumPy in and NumPy out, with one client.

    robot.py CLIENT PORT TOKEN MODEL.onnx SECONDS ARRAYS.npz

It runs in the environment that holds that client, so it imports nothing from the benchmark.
"""

import asyncio
import json
import os
import socket
import sys
from time import perf_counter

import numpy as np

CLIENT, PORT, TOKEN, MODEL, SECONDS, ARRAYS = sys.argv[1:]
URL = f"http://127.0.0.1:{PORT}"


def named(obs):
    return obs if isinstance(obs, dict) else {"obs": obs}


def actline_client():
    from actline import Client

    return Client(URL, TOKEN).act


def actline_async_client():
    from actline import AsyncClient

    return AsyncClient(URL, TOKEN).act


def local_policy():
    from actline import LocalPolicy

    return LocalPolicy(MODEL).act


def bare_onnxruntime():
    from peers.engine import Engine

    os.environ["MODEL"] = MODEL
    run = Engine().run_named
    return lambda obs: run(named(obs))


def bare_socket():
    connection = socket.create_connection(("127.0.0.1", int(PORT)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def act(obs):
        body = b"".join(named(obs).values())
        connection.sendall(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        connection.recv(4096)

    return act


def httpx_client():
    import httpx
    import orjson

    http = httpx.Client(base_url=URL, trust_env=False)

    def act(obs):
        body = orjson.dumps({"obs": obs}, option=orjson.OPT_SERIALIZE_NUMPY)
        reply = http.post("/act", content=body)
        return np.array(orjson.loads(reply.content)["actions"], np.float32)

    return act


def openpi_client():
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    policy = WebsocketClientPolicy("127.0.0.1", int(PORT), TOKEN or None)
    return lambda obs: policy.infer(named(obs))["actions"]


def triton_client():
    from tritonclient.http import InferenceServerClient, InferInput

    client = InferenceServerClient(f"127.0.0.1:{PORT}")
    headers = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else None

    def act(obs):
        rows = obs if obs.ndim in (2, 4) else obs[None]
        datatype = "UINT8" if rows.dtype == np.uint8 else "FP32"
        tensor = InferInput("obs", rows.shape, datatype).set_data_from_numpy(rows)
        return client.infer("default", [tensor], headers=headers).as_numpy("actions")

    return act


CLIENTS = {
    "Client": actline_client,
    "AsyncClient": actline_async_client,
    "LocalPolicy": local_policy,
    "onnxruntime": bare_onnxruntime,
    "socket": bare_socket,
    "httpx": httpx_client,
    "openpi-client": openpi_client,
    "tritonclient": triton_client,
}


def steps(times):
    """Yield until the time is up, recording how long the caller takes over each step."""
    end = perf_counter() + float(SECONDS)
    while (start := perf_counter()) < end:
        yield
        times.append(perf_counter() - start)


async def drive(act, obs, timed_steps):
    return [await act(obs) for _ in timed_steps]


def main():
    inputs, times, act = dict(np.load(ARRAYS)), [], CLIENTS[CLIENT]()
    expected, is_recurrent = inputs.pop("actions"), inputs.pop("h", None) is not None
    inputs = {name: rows[0] if len(rows) == 1 else rows for name, rows in inputs.items()}
    obs = inputs if len(inputs) > 1 else inputs["obs"]
    if asyncio.iscoroutinefunction(act):
        replies = asyncio.run(drive(act, obs, steps(times)))
    else:
        replies = [act(obs) for _ in steps(times)]
    failed = 0
    if CLIENT != "socket":
        checked = replies[:1] if is_recurrent else replies
        errors = np.abs(np.reshape(checked, (len(checked), -1)) - expected.ravel()).max(axis=1)
        failed = int(np.sum(~(errors < 1e-5)))
    p50, p99 = np.percentile(times, [50, 99]) * 1e6
    print(json.dumps({"rate": len(times) / sum(times), "p50": p50, "p99": p99, "failed": failed}))


main()
