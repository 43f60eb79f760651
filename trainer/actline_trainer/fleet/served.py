"""Reads a served policy back into the learner's terms: its spaces, and its actor's weights."""

from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from gymnasium import Space, spaces
from onnx import numpy_helper

from actline.arrays import Array
from actline.errors import ActlineError
from actline.experience.exploration import bounds
from actline.policy.graph import constants
from actline.policy.interface import Interface
from actline.policy.runtime import Policy
from actline_trainer.learner import Learner
from actline_trainer.networks import Normaliser
from actline_trainer.presets import Settings

ENCODERS = {3: "nature", 8: "vgg"}
"""By their count of convolutions."""
PLUMBING = {"Constant", "Identity", "Cast", "Flatten", "Reshape", "Add"}
PROBES = 256
TOLERANCE = 1e-3
"""Of an action's range."""
SETTLED = 1e15
"""A count of observations so large that no more can move the normaliser."""


def spaces_of(interface: Interface) -> tuple[Space[Any], Space[Any]]:
    """The observation space and the action space. Refuses what no algorithm here can learn."""
    action, *others = interface.actions
    action_space: Space[Any]
    if interface.state or others:
        raise _unlearnable("it is recurrent" if interface.state else "it has several actions")
    for each in interface.inputs:
        if each.dtype not in ("float32", "uint8"):
            raise _unlearnable(f"its input {each.name!r} is {each.dtype}, not float32 or an image")
    if action.choices:
        action_space = spaces.Discrete(action.choices, start=action.start)
    elif action.kind == "continuous" and action.low and action.high:
        low, high = bounds(action)
        action_space = spaces.Box(low, high, dtype=low.dtype.type)
    else:
        raise _unlearnable(
            f"its {action.kind} action is neither bounded nor one choice. Push it with a spec "
            "that gives `output` and the bounds"
        )
    inputs: list[tuple[str, Space[Any]]] = [
        (each.name, spaces.Box(0, 255, each.shape, np.dtype(each.dtype).type))
        for each in interface.inputs
    ]
    return inputs[0][1] if len(inputs) == 1 else spaces.Dict(inputs), action_space


class Layer(NamedTuple):
    kind: str
    """Conv, LayerNormalization or Dense."""
    weight: Array
    """A dense layer's is [inputs, outputs]."""
    bias: Array
    after: list[str]
    """The operators between it and the next layer."""


class ServedActor:
    """The reading of the graph is hopeful. `check` is what makes it safe."""

    def __init__(self, file: bytes) -> None:
        self.policy = Policy(file)
        self.scaling: dict[str, Array] = {}
        """What is subtracted from the observations (Sub), and what they are divided by (Div)."""
        layers = self._read(onnx.load_from_string(file).graph)
        kinds = [layer.kind for layer in layers]
        self.convolutions = kinds.count("Conv")
        end = self.convolutions + 2 if self.convolutions else 0
        self.encoder, self.head = layers[:end], layers[end:]
        if end and (self.convolutions not in ENCODERS or kinds[end - 1] != "LayerNormalization"):
            raise _unlike_ours("its image encoder is neither actline's nature nor its vgg")
        if len(self.head) < 2:
            raise _unlike_ours("it has no hidden layer")
        for layer in self.head[:-1]:
            if layer.kind != "Dense" or layer.after != ["Relu"]:
                found = ", ".join(layer.after) if layer.kind == "Dense" else layer.kind
                raise _unlike_ours(f"it has {found or 'nothing'} between layers, not one Relu")

    def settings(self) -> Settings:
        """Those that give the learner's actor this one's shape."""
        hidden = tuple(len(layer.bias) for layer in self.head[:-1])
        if not self.encoder:
            return {"hidden": hidden, "normalise": bool(self.scaling)}
        features = len(self.encoder[-1].bias)
        return {"hidden": hidden, "encoder": ENCODERS[self.convolutions], "features": features}

    def load_into(self, learner: Learner) -> None:
        """Set the actor, and its target."""
        actor = learner.algorithm.actor
        arrays: list[Array] = []
        for layer in self.encoder:
            arrays += layer.weight.T if layer.kind == "Dense" else layer.weight, layer.bias
        arrays += [layer.weight[None] for layer in self.head]
        arrays += [layer.bias[None, None] for layer in self.head]
        if [x.shape for x in arrays] != [x.shape for x in actor.parameters()]:
            raise _unlike_ours(
                "its layers do not lead straight from the observations to the actions"
            )
        with torch.no_grad():
            for parameter, array in zip(actor.parameters(), arrays, strict=True):
                parameter.copy_(torch.tensor(array))
        if isinstance(actor.scaler, Normaliser):
            mean, std = self._mean_and_std(learner)
            moments = np.stack([np.full_like(mean, SETTLED), mean, SETTLED * std**2])
            actor.scaler.set_extra_state(torch.from_numpy(moments))
            actor.scaler.refresh()
        learner.algorithm.target.follow(1)
        learner.actor.load_state_dict(actor.state_dict())

    def check(self, learner: Learner, ours: Policy) -> None:
        """Refuse unless the learner's exported policy acts as the served one does."""
        observations, random = learner.observations, np.random.default_rng(0)
        shape = (PROBES // 8 if observations.pixels else PROBES, *observations.shape)
        if observations.pixels:
            rows: Array = random.integers(256, size=shape, dtype=np.uint8)
        else:
            mean, std = self._mean_and_std(learner)
            spread = random.normal(size=shape) * random.choice([0.1, 1, 3], (PROBES, 1))
            rows = (mean + std * spread.clip(-Normaliser.CLIP, Normaliser.CLIP)).astype(np.float32)
        inputs = zip(ours.interface.inputs, observations.decode(rows).values(), strict=True)
        feeds = {each.name: np.ascontiguousarray(array) for each, array in inputs}
        action = ours.interface.actions[0]
        gaps = abs(ours.run(feeds)[action.name] - self.policy.run(feeds)[action.name])
        allowed = TOLERANCE * np.subtract(action.high or 0, action.low or 0)
        differing = int(np.any(~(gaps <= allowed).reshape(len(rows), -1), axis=1).sum())
        if differing > (len(rows) // 100 if action.choices else 0):  # Rounding may tip a near tie.
            raise _unlike_ours(
                f"with its weights, the actor gives other actions on {differing} of {len(rows)} "
                "observations. An actor ends in tanh or argmax, and clips normalised "
                f"observations at ±{Normaliser.CLIP:g}"
            )

    def _mean_and_std(self, learner: Learner) -> tuple[Array, Array]:
        size = learner.observations.shape[0]
        mean, std = (self.scaling.get(*default) for default in (("Sub", 0.0), ("Div", 1.0)))
        return np.resize(mean, size).astype(float), np.resize(std, size).astype(float)

    def _read(self, graph: onnx.GraphProto) -> list[Layer]:
        stored = constants(graph)
        layers: list[Layer] = []
        for node in graph.node:
            op = node.op_type
            given = [numpy_helper.to_array(stored[name]) for name in node.input if name in stored]
            if given and op in ("Gemm", "MatMul", "Conv", "LayerNormalization"):
                transposed = any(each.name == "transB" and each.i for each in node.attribute)
                weight = given[0].T if transposed else given[0]
                kind = "Dense" if op in ("Gemm", "MatMul") else op
                zeros = np.zeros(weight.shape[-1 if kind == "Dense" else 0], np.float32)
                layers.append(Layer(kind, weight, given[1].ravel() if given[1:] else zeros, []))
            elif given and not layers and op in ("Sub", "Div"):
                self.scaling[op] = given[0]
            elif layers and op not in PLUMBING:
                layers[-1].after.append(op)
            elif given and layers and op == "Add" and not layers[-1].after:
                layers[-1] = layers[-1]._replace(bias=layers[-1].bias + given[0].ravel())
        return layers


def _unlearnable(reason: str) -> ActlineError:
    return ActlineError(f"cannot learn the served policy: {reason}", "served_policy")


def _unlike_ours(reason: str) -> ActlineError:
    return ActlineError(
        f"cannot start from the served actor: {reason}. With --fresh-actor the learner trains a "
        "new one, and offers it only as a canary",
        "served_actor",
    )
