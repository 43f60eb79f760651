"""The models under test, with seeded random weights, and what they should answer."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Model:
    """An ONNX file whose first output is the action. An input named `h` is recurrent state."""

    def __init__(self, graph: onnx.ModelProto):
        self.bytes = graph.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.bytes, options)
        self.inputs = self.session.get_inputs()
        self.input = self.inputs[0]

    def feeds(self, rows: int) -> dict[str, np.ndarray]:
        random, feeds = np.random.default_rng(0), {}
        for each in self.inputs:
            shape = (rows, *each.shape[1:])
            if each.type == "tensor(uint8)":
                feeds[each.name] = random.integers(0, 256, shape, np.uint8)
            else:
                feeds[each.name] = random.standard_normal(shape, np.float32) * (each.name != "h")
        return feeds

    def observations(self, rows: int) -> np.ndarray:
        return self.feeds(rows)[self.input.name]

    def actions(self, obs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.session.run(None, {self.input.name: [row]})[0] for row in obs])

    def batchable(self) -> "Model":
        """With the batch axis freed, as a peer needs it in order to batch."""
        model = onnx.load_from_string(self.bytes)
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_param = "rows"
        del model.graph.value_info[:]
        return Model(model)

    def save(self, path: Path) -> Path:
        path.write_bytes(self.bytes)
        return path


def actor(seed: int = 0, widths: tuple[int, ...] = (17, 256, 256, 6)) -> Model:
    """By default, the size of TD3's actor for HalfCheetah."""
    chain = Chain(seed)
    chain.dense(*widths)
    return chain.model({"obs": widths[:1]}, {"actions": widths[-1]})


def named_actor() -> Model:
    inputs, chain = {"obs": [24], "command": [3], "terrain": [187]}, Chain(0)
    chain.join(*inputs)
    chain.dense(214, 256, 128, 12)
    return chain.model(inputs, {"actions": 12})


def recurrent_actor() -> Model:
    inputs, chain = {"obs": [48], "h": [256]}, Chain(0)
    chain.join(*inputs)
    chain.dense(48 + 256, 256)
    chain.nodes[-1].output[0] = "next_h"
    chain.dense(256, 128, 12)
    return chain.model(inputs, {"actions": 12, "next_h": 256})


def pixel_actor() -> Model:
    """The convolutional network of DQN's Nature paper, on four 84 × 84 frames."""
    chain = Chain(0)
    chain.add("Cast", to=TensorProto.FLOAT)
    chain.add("Div", np.float32(255))
    for inputs, outputs, kernel, stride in (4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1):
        chain.add("Conv", chain.random(outputs, inputs, kernel, kernel), strides=[stride] * 2)
        chain.add("Relu")
    chain.add("Flatten")
    chain.dense(3136, 512, 6)
    return chain.model({"obs": [4, 84, 84]}, {"actions": 6}, TensorProto.UINT8)


class Chain:
    """Builds a graph in which each node reads the one before."""

    def __init__(self, seed: int):
        self.generator = np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def random(self, *shape: int) -> np.ndarray:
        scale = np.float32(np.prod(shape[1:]) ** -0.5)
        return self.generator.standard_normal(shape, np.float32) * scale

    def add(self, op: str, *weights: np.ndarray, **attributes) -> None:
        inputs = [self.nodes[-1].output[0] if self.nodes else "obs"]
        for array in weights:
            inputs.append(f"weights{len(self.weights)}")
            self.weights.append(numpy_helper.from_array(np.asarray(array), inputs[-1]))
        self.nodes.append(helper.make_node(op, inputs, [f"layer{len(self.nodes)}"], **attributes))

    def join(self, *inputs: str) -> None:
        self.nodes.append(helper.make_node("Concat", inputs, ["joined"], axis=1))

    def dense(self, *widths: int) -> None:
        for depth, (inputs, outputs) in enumerate(pairwise(widths), start=2):
            self.add("Gemm", self.random(outputs, inputs), self.random(outputs) / 10, transB=1)
            self.add("Tanh" if depth == len(widths) else "Relu")

    def model(self, inputs: dict, outputs: dict, dtype: int = TensorProto.FLOAT) -> Model:
        self.nodes[-1].output[0] = "actions"
        declare = helper.make_tensor_value_info
        takes = [declare(name, dtype, ["rows", *shape]) for name, shape in inputs.items()]
        gives = [declare(name, TensorProto.FLOAT, ["rows", size]) for name, size in outputs.items()]
        graph = helper.make_graph(self.nodes, "actor", takes, gives, self.weights)
        opsets = [helper.make_opsetid("", 17)]
        return Model(helper.make_model(graph, opset_imports=opsets, ir_version=8))
