"""Small policies whose actions a test can work out for itself."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

RAW = {"content-type": "application/octet-stream"}


def shifted(bias, **fields):
    """Three inputs to two actions: the first two observations, plus `bias`."""
    layer = {"in_dim": 3, "out_dim": 2, "weights": [1, 0, 0, 1, 0, 0], "biases": [bias, bias]}
    return {"layers": [layer], "layout": "in_out", "output": "linear", **fields}


def mlp(sizes, seed=0, **fields):
    rng = np.random.default_rng(seed)
    layers = [
        {
            "in_dim": inputs,
            "out_dim": outputs,
            "weights": (rng.normal(size=inputs * outputs) / inputs**0.5).tolist(),
            "biases": (rng.normal(size=outputs) / 10).tolist(),
        }
        for inputs, outputs in pairwise(sizes)
    ]
    return {"layers": layers, "layout": "in_out", **fields}


def chooser():
    """The index of the largest of three observations."""
    layer = {"in_dim": 3, "out_dim": 3, "weights": np.eye(3).tolist(), "biases": [0, 0, 0]}
    return {"layers": [layer], "layout": "in_out", "output": "argmax"}


def from_text(graph):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    return model.SerializeToString()


def accumulator(gain):
    """Recurrent: the action is `gain` times the sum of the episode's observations."""
    return from_text(f"""
        g (float[n, 1] obs, float[n, 1] state_in) => (float[n, 1] actions, float[n, 1] state_out) {{
            state_out = Add(obs, state_in)
            gain = Constant<value_float = {float(gain)}>()
            actions = Mul(state_out, gain)
        }}""")


def slow(layers, width=512):
    """Three inputs to three actions. Each layer costs a row a quarter of a GFLOP at width 512."""
    rng = np.random.default_rng(0)
    constants = {
        "up": rng.normal(size=(3, width)),
        "mix": rng.normal(size=(width, width)) / width**0.5,
        "down": rng.normal(size=(width, 3)) / width,
    }
    tensors = [numpy_helper.from_array(v.astype("f4"), k) for k, v in constants.items()]
    tensors += [numpy_helper.from_array(np.array([axis]), f"axis{axis}") for axis in (1, 2)]
    nodes = [
        helper.make_node("MatMul", ["obs", "up"], ["wide"]),
        helper.make_node("Unsqueeze", ["wide", "axis1"], ["row"]),
        helper.make_node("Unsqueeze", ["wide", "axis2"], ["column"]),
        helper.make_node("Add", ["row", "column"], ["x0"]),
    ]
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"x{layer}", "mix"], [f"y{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"y{layer}"], [f"x{layer + 1}"]))
    nodes.append(helper.make_node("ReduceMax", [f"x{layers}"], ["top"], axes=[1], keepdims=0))
    nodes.append(helper.make_node("MatMul", ["top", "down"], ["actions"]))
    obs, actions = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3])
        for name in ("obs", "actions")
    )
    graph = helper.make_graph(nodes, "slow", [obs], [actions], tensors)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
