"""From a torch actor to the files that are served: ONNX, and layer specs where they suffice."""

import copy
from typing import Any

import numpy as np
import onnx
import orjson
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from actline.arrays import Array
from actline.policy.compile import compile_policy
from actline.policy.interface import SPEC_KEY
from actline.policy.upload import Upload
from actline_trainer.learner import Learner
from actline_trainer.networks import Normaliser
from actline_trainer.spaces import Actions, ContinuousActions, Observations

OPSET = 17
Json = dict[str, Any]


def as_json(fields: Json) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ndarray.tolist)


def values(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


class Export:
    """A snapshot of a learner's actor. Both its forms carry a probe computed by torch."""

    def __init__(self, learner: Learner, run: str, attempt: int) -> None:
        self.actor = copy.deepcopy(learner.actor).cpu().eval()  # in float32, as it is served
        self.observations = learner.observations
        actions, sample = learner.actions, learner.observations.zeros(1)
        if len(learner.replay):
            sample = learner.replay.newest(32).obs.cpu().numpy()
        self.layers = [
            (values(weight)[0], values(bias)[0, 0])
            for weight, bias in zip(self.actor.head.weights, self.actor.head.biases, strict=True)
        ]
        self.spec: Json
        if isinstance(actions, ContinuousActions):
            self.spec = {"output": "tanh", "action_low": actions.low, "action_high": actions.high}
        else:
            self.spec = {"output": "argmax", "action_start": actions.start}
        if learner.steps and not self.observations.pixels:
            ranges = self.observations.decode(learner.obs_range)
            for row, field in enumerate(["obs_min", "obs_max"]):
                by_name = {name: part[row].ravel().tolist() for name, part in ranges.items()}
                self.spec[field] = by_name if self.observations.named else by_name["obs"]
        probe = self._probe(actions, sample)
        self.provenance = {"run": run, "attempt": attempt, "step": learner.updates, "probe": probe}

    def onnx(self) -> bytes:
        """The self-contained file, checked as the server would check it."""
        upload = Upload(self._graph(), "onnx", as_json(self.spec | self.provenance))
        model = onnx.load_from_string(compile_policy(upload).onnx)
        model.metadata_props.add(key=SPEC_KEY, value=as_json(self.provenance).decode())
        return bytes(model.SerializeToString())

    def layer_specs(self) -> bytes | None:
        """None where layer specs cannot express the actor: they take one vector."""
        if self.observations.inputs != {"obs": self.observations.shape} or self.observations.pixels:
            return None
        fields: Json = {"layout": "in_out", "activation": "relu", **self.spec}
        if isinstance(scaler := self.actor.scaler, Normaliser):
            fields |= {"obs_mean": values(scaler.mean), "obs_std": values(scaler.std)}
            fields |= {"obs_clip": scaler.CLIP}
        layers = [
            {"in_dim": len(weights), "out_dim": len(biases), "weights": weights, "biases": biases}
            for weights, biases in self.layers
        ]
        return as_json(fields | self.provenance | {"layers": layers})

    def _probe(self, actions: Actions, sample: Array) -> Json:
        outputs = values(self.actor(self.actor.scaler(torch.from_numpy(sample))))
        if isinstance(actions, ContinuousActions):
            rows, chosen = np.arange(len(sample)), np.tanh(outputs)
        else:
            # Rounding may tip a near tie, so probe where the best action leads by most.
            best_two = np.sort(outputs)[:, -2:]
            rows, chosen = np.argsort(best_two[:, 0] - best_two[:, -1]), outputs.argmax(1)[:, None]
        rows = rows[: 2 if self.observations.pixels else 8]
        obs = self.observations.decode(sample[rows])
        return {
            "obs": obs if self.observations.named else obs["obs"],
            "actions": actions.to_env(chosen[rows]),
        }

    def _graph(self) -> bytes:
        """From raw observations to the actor's outputs. Compiling adds the tanh or the argmax."""
        observations, graph = self.observations, Graph()
        if observations.pixels:
            x = graph.add("Cast", "obs", to=TensorProto.FLOAT)
            if observations.channels_last:
                x = graph.add("Transpose", x, perm=[0, 3, 1, 2])
            x = graph.add("Div", x, 255)
        else:
            x = graph.add("Concat", *(graph.add("Flatten", x) for x in observations.inputs), axis=1)
        if isinstance(scaler := self.actor.scaler, Normaliser):
            x = graph.add("Div", graph.add("Sub", x, values(scaler.mean)), values(scaler.std))
            x = graph.add("Clip", x, -scaler.CLIP, scaler.CLIP)
        for module in self.actor.encoder:
            x = graph.add_module(x, module)
        for index, (weights, biases) in enumerate(self.layers):
            x = graph.add("Gemm", graph.add("Relu", x) if index else x, weights, biases)
        return graph.finish(observations, len(self.layers[-1][1]))


class Graph:
    """Writes ONNX in milliseconds, where torch.onnx would stall each evaluation for seconds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, op: str, *inputs: str | Array | float, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"actor/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def add_module(self, x: str, module: nn.Module) -> str:
        weights = map(values, module.parameters())
        match module:
            case nn.Conv2d():
                pads = [*module.padding] * 2
                return self.add("Conv", x, *weights, strides=module.stride, pads=pads)
            case nn.MaxPool2d():
                window = [module.kernel_size] * 2
                return self.add("MaxPool", x, kernel_shape=window, strides=window)
            case nn.Linear():
                return self.add("Gemm", x, *weights, transB=1)
            case nn.LayerNorm():
                return self.add("LayerNormalization", x, *weights, epsilon=module.eps)
        return self.add({nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Flatten: "Flatten"}[type(module)], x)

    def finish(self, observations: Observations, outputs: int) -> bytes:
        self.nodes[-1].output[0] = "actions"
        dtype = TensorProto.UINT8 if observations.pixels else TensorProto.FLOAT
        inputs = [
            helper.make_tensor_value_info(name, dtype, ["rows", *shape])
            for name, shape in observations.inputs.items()
        ]
        output = helper.make_tensor_value_info("actions", TensorProto.FLOAT, ["rows", outputs])
        graph = helper.make_graph(self.nodes, "policy", inputs, [output], self.constants)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        return bytes(model.SerializeToString())

    def _constant(self, value: Array | float) -> str:
        name = f"actor/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.float32), name))
        return name
