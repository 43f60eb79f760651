"""Converts a Stable-Baselines3 checkpoint, without running code from it or importing SB3."""

import base64
import io
import json
import math
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from zipfile import BadZipFile, ZipFile

import numpy as np

from actline.arrays import Array, Arrays
from actline.convert.pickles import as_array, read_pickle
from actline.errors import ActlineError
from actline.policy.compile import compile_network
from actline.policy.graph import Builder
from actline.policy.layers import OPSET, activate, as_network
from actline.policy.network import Network, Port
from actline.policy.spec import Activation, Spec, validate
from actline.policy.upload import Artifact


@dataclass(frozen=True)
class Family:
    """Where one kind of policy keeps its deterministic actor, and its defaults."""

    encoders: tuple[str, ...]
    layers: tuple[str, ...]
    activation: str = "ReLU"
    squashes: bool = False


FAMILIES = {
    "td3": Family(("actor.features_extractor",), ("actor.mu",), squashes=True),  # DDPG as well
    "sac": Family(("actor.features_extractor",), ("actor.latent_pi", "actor.mu"), squashes=True),
    "dqn": Family(("q_net.features_extractor",), ("q_net.q_net",)),
    "common": Family(  # PPO and A2C
        ("pi_features_extractor", "features_extractor"),
        ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
        activation="Tanh",
    ),
}
ACTIVATIONS = ("ReLU", "Tanh", "ELU", "SiLU", "GELU", "LeakyReLU")
NATURE_STRIDES = (4, 2, 1)
DAMAGE = (BadZipFile, pickle.UnpicklingError, EOFError, RuntimeError)
SURPRISES = (AttributeError, LookupError, TypeError, ValueError)


def convert_sb3(checkpoint: Path, vec_normalize: Path | None) -> Artifact:
    """The policy as `predict(deterministic=True)` computes it, from raw observations."""
    try:
        data, weights = _read(checkpoint)
        family = _family(data["policy_class"])
        options = data.get("policy_kwargs") or {}
        network = _network(data, options, family, weights)
        fields = _head(data["action_space"], family.squashes or bool(options.get("squash_output")))
    except DAMAGE + SURPRISES as error:
        raise _refusal(
            f"{checkpoint} is not a Stable-Baselines3 checkpoint: {error!r:.200}"
        ) from None
    if vec_normalize:
        fields |= _normalisation(vec_normalize)
    return compile_network(network, validate(Spec, fields))


def _read(checkpoint: Path) -> tuple[dict[str, Any], Arrays]:
    import torch

    with ZipFile(checkpoint) as archive:
        data = json.loads(archive.read("data"))
        stored = io.BytesIO(archive.read("policy.pth"))
    for key in ("policy_class", "policy_kwargs", "observation_space", "action_space"):
        if ":serialized:" in (data.get(key) or {}):
            data[key] = read_pickle(base64.b64decode(data[key][":serialized:"]))
    tensors = torch.load(stored, map_location="cpu", weights_only=True)
    return data, {name: tensor.float().numpy() for name, tensor in tensors.items()}


def _family(policy_class: Any) -> Family:
    match = re.fullmatch(r"stable_baselines3\.(\w+)\.policies\.\w+", policy_class.origin)
    if not match or match[1] not in FAMILIES:
        raise _unsupported("its own policy class, not that of TD3, DDPG, SAC, DQN, PPO or A2C")
    return FAMILIES[match[1]]


def _network(
    data: dict[str, Any], options: dict[str, Any], family: Family, weights: Arrays
) -> Network:
    build = Builder(OPSET, "")
    obs, x = _encode(build, data["observation_space"], options, family, weights)
    activation = _activation(options, family)
    layers = [layer for prefix in family.layers for layer in _layers(weights, prefix)]
    for matrix, biases in layers[:-1]:
        x = build.op("Gemm", x, matrix, biases, transB=1)
        if activation == "LeakyReLU":
            x = build.op("LeakyRelu", x)
        else:
            x = activate(build, x, cast(Activation, activation.lower()))
    x = build.op("Gemm", x, *layers[-1], transB=1)
    limit = np.array(options.get("clip_mean", 2), np.float32)
    if family is FAMILIES["sac"] and data.get("use_sde") and limit > 0:
        x = build.op("Clip", x, np.asarray(-limit), limit)
    return as_network(build, obs, x, len(layers[-1][1]))


def _activation(options: dict[str, Any], family: Family) -> str:
    if "activation_fn" not in options:
        return family.activation
    name: str = options["activation_fn"].origin.removeprefix("torch.nn.modules.activation.")
    if name not in ACTIVATIONS:
        raise _unsupported(f"the activation {name}, not one of {', '.join(ACTIVATIONS)}")
    return name


def _encode(
    build: Builder, space: Any, options: dict[str, Any], family: Family, weights: Arrays
) -> tuple[Port, str]:
    """The features extractor: flattening, or the Nature CNN."""
    if _name(space) != "Box":
        raise _unsupported(f"a {_name(space)} observation space, not a Box")
    extractor = options.get("features_extractor_class")
    if extractor and not extractor.origin.startswith("stable_baselines3.common.torch_layers."):
        raise _unsupported("a features extractor of its own")
    low, high = as_array(space.state["low"]), as_array(space.state["high"])
    obs = Port("obs", "uint8" if low.dtype == np.uint8 else "float32", low.shape)
    x = build.cast("obs", "float32") if obs.dtype == "uint8" else "obs"
    image = obs.dtype == "uint8" and low.ndim == 3 and not low.any() and (high == 255).all()
    if image and options.get("normalize_images", True):
        x = build.op("Div", x, np.array(255, np.float32))
    encoders = [name for name in family.encoders if _layers(weights, f"{name}.cnn")]
    if not encoders:
        return obs, x if low.ndim == 1 else build.reshape(x, (-1, math.prod(low.shape)))
    for layer, stride in zip(_layers(weights, f"{encoders[0]}.cnn"), NATURE_STRIDES, strict=True):
        x = build.op("Relu", build.op("Conv", x, *layer, strides=[stride, stride]))
    (linear,) = _layers(weights, f"{encoders[0]}.linear")
    return obs, build.op("Relu", build.op("Gemm", build.op("Flatten", x), *linear, transB=1))


def _layers(weights: Arrays, prefix: str) -> list[tuple[Array, Array]]:
    """The (weights, biases) under a module, in order."""
    names = [name for name in weights if name.startswith(f"{prefix}.")]
    layers = [
        (weights[name], weights[name.removesuffix("weight") + "bias"])
        for name in names
        if name.endswith(".weight") and weights[name].ndim > 1
    ]
    if len(names) != 2 * len(layers):
        raise _unsupported(f"layers in {prefix} that are neither linear nor convolutions")
    return layers


def _head(space: Any, squashes: bool) -> dict[str, Any]:
    state = space.state
    # predict() ignores a space's `start`, so such a policy was trained on other actions.
    if as_array(state.get("start", 0)).any():
        raise _unsupported("an action space with a `start`, which Stable-Baselines3 ignores")
    match _name(space):
        case "Box":
            return {
                "output": "tanh" if squashes else "linear",
                "action_low": np.nan_to_num(as_array(state["low"]).astype("f4")).ravel().tolist(),
                "action_high": np.nan_to_num(as_array(state["high"]).astype("f4")).ravel().tolist(),
            }
        case "Discrete":
            return {"output": "argmax"}
        case "MultiDiscrete":
            return {"output": "argmax", "action_branches": as_array(state["nvec"]).tolist()}
        case other:
            raise _unsupported(f"a {other} action space")


def _normalisation(path: Path) -> dict[str, Any]:
    try:
        state = read_pickle(path.read_bytes()).state
        if not state["norm_obs"]:
            return {}
        moments = state["obs_rms"].state
        variance = as_array(moments["var"]) + as_array(state["epsilon"])
        clip = float(as_array(state["clip_obs"]))
        return {
            "obs_mean": as_array(moments["mean"]).ravel().tolist(),
            "obs_std": np.sqrt(variance).ravel().tolist(),
            "obs_clip": clip if math.isfinite(clip) else None,
        }
    except DAMAGE + SURPRISES as error:
        raise _refusal(f"{path} is not a saved VecNormalize: {error!r:.200}") from None


def _name(space: Any) -> str:
    return str(space.origin).rpartition(".")[2]


def _unsupported(what: str) -> ActlineError:
    return _refusal(f"the checkpoint has {what}; load it in Python and use actline.export_module")


def _refusal(message: str) -> ActlineError:
    return ActlineError(message, "bad_checkpoint")
