"""What compiling a policy costs: once per push, and on every run beside the bare network.

python benchmarks/policies.py [ONNX_FILE ...]
"""

import json
import sys
import time
import timeit
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from actline.policy.checks import sample_feeds
from actline.policy.compile import compile_policy
from actline.policy.runtime import Policy, open_session
from actline.policy.upload import Upload, read_upload

OBS, ACTIONS = 17, 6
HEADS = {
    "as exported": {},
    "tanh": {"output": "tanh"},
    "normalised, tanh, uneven bounds": {
        "output": "tanh",
        "obs_mean": [1] * OBS,
        "obs_std": [2] * OBS,
        "obs_clip": 10,
        "action_low": [-1] * ACTIONS,
        "action_high": list(range(1, ACTIONS + 1)),
    },
    "argmax with a mask": {"output": "argmax"},
}


def random_layers(width):
    rng = np.random.default_rng(0)
    shapes = pairwise([OBS, width, width, ACTIONS])
    return [(rng.standard_normal(s, "f4") / s[0] ** 0.5, np.ones(s[1], "f4")) for s in shapes]


def as_json(layers):
    return json.dumps([[*w.shape, w.ravel().tolist(), b.tolist()] for w, b in layers]).encode()


def as_onnx(layers, rows):
    nodes, weights = [], []
    for n, layer in enumerate(layers):
        weights += map(numpy_helper.from_array, layer, (f"w{n}", f"b{n}"))
        nodes.append(helper.make_node("Gemm", [f"x{n}", f"w{n}", f"b{n}"], [f"y{n}"]))
        nodes.append(helper.make_node("Relu", [f"y{n}"], [f"x{n + 1}"]))
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [rows, OBS])
    y = helper.make_tensor_value_info(nodes[-1].input[0], TensorProto.FLOAT, [rows, ACTIONS])
    graph = helper.make_graph(nodes[:-1], "actor", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def microseconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def time_runs(label, run, feeds):
    one, many = ({name: x[np.arange(n) % len(x)] for name, x in feeds.items()} for n in (1, 256))
    one_row, batch = microseconds(partial(run, one), 500), microseconds(partial(run, many), 20)
    print(f"{label:34}{one_row:7.1f} µs for 1 row{batch:8.0f} µs for 256")


def time_compile(label, upload):
    start = time.perf_counter()
    onnx = compile_policy(upload).onnx
    print(f"{label:20}{len(upload.model) / 1e6:8.2f} MB{time.perf_counter() - start:8.3f} s")
    return onnx


def main():
    bare = as_onnx(random_layers(256), "rows")
    obs = np.random.default_rng(0).standard_normal((256, OBS), "f4")
    time_runs("bare network, session.run", partial(open_session(bare).run, None), {"x0": obs})
    for label, spec in HEADS.items():
        policy = Policy(compile_policy(Upload(bare, "onnx", json.dumps(spec).encode())).onnx)
        time_runs(label, policy.run, {"obs": obs})
    for path in map(Path, sys.argv[1:]):
        policy = Policy(compile_policy(read_upload(path)).onnx)
        time_runs(path.name, policy.run, sample_feeds(policy.interface))
    for width in (12, 210, 2170):
        time_compile("layer specs", Upload(as_json(random_layers(width)), "layers"))
    for width in (40, 490, 5000):
        layers = random_layers(width)
        time_compile("ONNX, any batch", Upload(as_onnx(layers, "rows"), "onnx"))
        artifact = time_compile("ONNX, batch of 1", Upload(as_onnx(layers, 1), "onnx"))
        time_compile("an artifact again", Upload(artifact, "onnx"))


if __name__ == "__main__":
    main()
