"""A Python robot: times whole round trips, NumPy in and NumPy out, with one client.

    robot.py CLIENT PORT TOKEN SECONDS ARRAYS.npz

It runs in the environment that holds that client, so it imports nothing from the benchmark.
"""

import asyncio
import json
import sys
from time import perf_counter

import numpy as np


def actline_client(port, token):
    from actline import Client

    return Client(f"http://127.0.0.1:{port}", token).act


def actline_async_client(port, token):
    from actline import AsyncClient

    return AsyncClient(f"http://127.0.0.1:{port}", token).act


def httpx_client(port, _):
    import httpx
    import orjson

    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    def act(obs):
        body = orjson.dumps({"obs": obs}, option=orjson.OPT_SERIALIZE_NUMPY)
        reply = http.post("/act", content=body)
        return np.array(orjson.loads(reply.content)["actions"], np.float32)

    return act


def openpi_client(port, token):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    policy = WebsocketClientPolicy("127.0.0.1", port, token or None)
    return lambda obs: policy.infer({"obs": obs})["actions"]


def triton_client(port, token):
    from tritonclient.http import InferenceServerClient, InferInput

    client = InferenceServerClient(f"127.0.0.1:{port}")
    headers = {"Authorization": f"Bearer {token}"} if token else None

    def act(obs):
        rows = np.atleast_2d(obs)
        tensor = InferInput("obs", rows.shape, "FP32").set_data_from_numpy(rows)
        return client.infer("default", [tensor], headers=headers).as_numpy("actions")

    return act


CLIENTS = {
    "Client": actline_client,
    "AsyncClient": actline_async_client,
    "httpx": httpx_client,
    "openpi-client": openpi_client,
    "tritonclient": triton_client,
}


def steps(seconds, times):
    """Yield until the time is up, recording how long the caller takes over each step."""
    end = perf_counter() + seconds
    while (start := perf_counter()) < end:
        yield
        times.append(perf_counter() - start)


async def drive(act, obs, timed_steps):
    return [await act(obs) for _ in timed_steps]


def main(client, port, token, seconds, path):
    arrays, times = np.load(path), []
    act, obs = CLIENTS[client](int(port), token), arrays["obs"]
    if asyncio.iscoroutinefunction(act):
        replies = asyncio.run(drive(act, obs, steps(float(seconds), times)))
    else:
        replies = [act(obs) for _ in steps(float(seconds), times)]
    expected = arrays["actions"].ravel()
    errors = np.abs(np.reshape(replies, (len(replies), -1)) - expected).max(axis=1)
    p50, p99 = np.percentile(times, [50, 99]) * 1e6
    failed = int(np.sum(~(errors < 1e-5)))
    print(json.dumps({"rate": len(times) / sum(times), "p50": p50, "p99": p99, "failed": failed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
