"""Policies simple enough that a test can state their actions."""

import json

import numpy as np
import onnx.parser

from actline.policy.upload import Upload


def scale(factor, width=2, output="linear"):
    """actions = factor × obs, or the index of the largest of those."""
    weights = (factor * np.eye(width)).tolist()
    layer = {"in_dim": width, "out_dim": width, "weights": weights, "biases": [0] * width}
    spec = {"layers": [layer], "layout": "in_out", "output": output}
    return Upload(json.dumps(spec).encode(), "layers")


def running_sum(factor=1):
    """actions = the sum of factor × obs over the episode."""
    graph = f"""(float[N, 2] obs, float[N, 2] sum) => (float[N, 2] actions, float[N, 2] next) {{
        factor = Constant <value_float = {factor:.1f}> ()
        step = Mul(obs, factor)
        next = Add(sum, step)
        actions = Identity(next)
    }}"""
    return _onnx(graph, {"state": {"sum": "next"}})


def hybrid():
    """move = joints + the camera's brightest pixel; grip = the index of the largest joint."""
    graph = """(float[N, 2] joints, uint8[N, 4] camera) => (float[N, 2] move, float[N, 2] grip) {
        pixels = Cast <to = 1> (camera)
        brightest = ReduceMax <axes = [1]> (pixels)
        move = Add(joints, brightest)
        grip = Identity(joints)
    }"""
    return _onnx(graph, {"actions": {"move": {"output": "linear"}, "grip": {"output": "argmax"}}})


def chunks():
    """Two steps of actions at once: x, then -x."""
    graph = """(float[N, 2] x) => (float[N, 2, 2] actions) {
        axis = Constant <value_ints = [1]> ()
        first = Unsqueeze(x, axis)
        second = Neg(first)
        actions = Concat <axis = 1> (first, second)
    }"""
    return _onnx(graph, {})


def _onnx(graph, spec):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> policy {graph}')
    return Upload(model.SerializeToString(), "onnx", json.dumps(spec).encode())
