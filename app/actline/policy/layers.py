"""Turns layer specs into a graph."""

import numpy as np
from onnx import ModelProto, helper

from actline.arrays import Array
from actline.policy.graph import Builder
from actline.policy.network import Network, Port
from actline.policy.spec import Activation, Layer, LayerSpec, bad_spec

OPSET = 17


def from_layers(spec: LayerSpec) -> Network:
    if spec.inputs or spec.actions or spec.state:
        raise bad_spec("`inputs`, `actions` and `state` describe an ONNX file, not layer specs")
    layers, width = [], spec.layers[0].in_dim
    for index, layer in enumerate(spec.layers):
        where = f"layers.{index}"
        if layer.in_dim != width:
            raise bad_spec(f"{where}: in_dim is {layer.in_dim}, but the layer before gives {width}")
        width = layer.out_dim
        if len(layer.biases) != width:
            raise bad_spec(f"{where}: expected {width} biases, got {len(layer.biases)}")
        layers.append((_matrix(layer, spec.layout, where), np.array(layer.biases, np.float32)))
    return _perceptron(layers, spec.activation)


def _perceptron(layers: list[tuple[Array, Array]], activation: Activation) -> Network:
    """Chain ([in, out] weights, biases) pairs, with the activation between them."""
    build, x = Builder(OPSET, ""), "obs"
    for index, layer in enumerate(layers):
        x = build.op("Gemm", activate(build, x, activation) if index else x, *layer)
    return as_network(build, Port("obs", "float32", (len(layers[0][0]),)), x, len(layers[-1][1]))


def as_network(build: Builder, obs: Port, output: str, width: int) -> Network:
    """The network of the nodes built so far."""
    build.name(output, "actions")
    model = ModelProto(opset_import=[helper.make_opsetid("", build.opset)])
    model.graph.node.extend(build.nodes)
    return Network(model, [obs], [Port("actions", "float32", (width,))])


def activate(build: Builder, x: str, activation: Activation) -> str:
    match activation:
        case "relu" | "tanh":
            return build.op(activation.title(), x)
        case "elu":
            # onnxruntime's Elu rounds the last few values of a batch differently from the rest.
            below = build.op("Exp", build.op("Min", x, np.array(0, np.float32)))
            return build.op("Max", x, build.op("Sub", below, np.array(1, np.float32)))
        case "silu":
            return build.op("Mul", x, build.op("Sigmoid", x))
        case "gelu":
            root_two, one, half = (np.array(value, np.float32) for value in (2**0.5, 1, 0.5))
            gate = build.op("Add", build.op("Erf", build.op("Div", x, root_two)), one)
            return build.op("Mul", build.op("Mul", x, gate), half)


def _matrix(layer: Layer, layout: str, where: str) -> Array:
    shape = (layer.in_dim, layer.out_dim) if layout == "in_out" else (layer.out_dim, layer.in_dim)
    try:
        weights = np.array(layer.weights, np.float32)
    except ValueError:
        raise bad_spec(f"{where}: the rows of weights differ in length") from None
    if weights.shape not in (shape, (layer.in_dim * layer.out_dim,)):
        raise bad_spec(
            f"{where}: weights have shape {list(weights.shape)}, but layout {layout} needs "
            f"{list(shape)}, or {layer.in_dim * layer.out_dim} numbers in one list"
        )
    return weights.reshape(shape) if layout == "in_out" else weights.reshape(shape).T
