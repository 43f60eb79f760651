"""Exports a user's own torch module, with a probe that holds the file to what torch computes."""

import copy
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from actline.arrays import Array
from actline.client.blocking import Client
from actline.errors import ActlineError
from actline.extras import needing
from actline.policy.compile import compile_policy
from actline.policy.spec import bad_spec
from actline.policy.upload import Upload

if TYPE_CHECKING:
    from torch import nn

PROBE_ROWS = 4


def export_module(
    module: "nn.Module",
    example_obs: ArrayLike,
    action_space: Any,
    path: str | Path | None = None,
    *,
    output: Literal["linear", "tanh", "rescale"] = "linear",
    **spec: Any,
) -> Upload:
    """Compile a module that maps a batch of observations to actions, or to their scores.

    `example_obs` is one observation, and `action_space` a Gymnasium Box or Discrete. For a Box,
    `output` says what the module gives: actions in the environment's units ("linear"), in
    [-1, 1] ("rescale"), or still to be squashed ("tanh"). Further keywords are fields of the spec,
    such as `obs_names` or `step`. The policy is written to `path` if one is given, and returned
    for `Client.push`. The module is left as it was.
    """
    with needing("train"):
        import onnxscript  # noqa: F401 (torch's exporter needs it)
        import torch

    if unchecked := {"obs_mean", "obs_std", "obs_clip"} & set(spec):
        raise bad_spec(f"put {min(unchecked)} inside the module, where the probe can check it")
    module = copy.deepcopy(module).cpu().float().eval()
    rows = _probe_rows(np.asarray(example_obs))
    with torch.no_grad():
        results = [module(torch.tensor(row[None])) for row in rows]
    if not isinstance(results[0], torch.Tensor):
        raise ActlineError("the module must return one tensor: wrap it to pick one", "bad_model")
    head, actions = _head(torch.cat(results).numpy(), action_space, output)
    program = torch.onnx.export(
        module, (torch.tensor(rows[:1]),), input_names=["obs"], dynamo=True, verbose=False
    )
    assert program is not None
    probe = {"probe": {"obs": rows.tolist(), "actions": actions.tolist()}}
    model = program.model_proto.SerializeToString()
    artifact = compile_policy(Upload(model, "onnx", json.dumps(head | spec | probe).encode()))
    if path is not None:
        Path(path).write_bytes(artifact.onnx)
    provenance = {"run": artifact.run, "attempt": artifact.attempt, "step": artifact.step}
    return Upload(artifact.onnx, "onnx", json.dumps(provenance | probe).encode())


def push_module(
    module: "nn.Module", example_obs: ArrayLike, action_space: Any, client: Client, **options: Any
) -> dict[str, Any]:
    """Export a module as `export_module` does, push it with its probe, and return the reply."""
    return client.push(export_module(module, example_obs, action_space, **options))


def _probe_rows(example: Array) -> Array:
    """The example, then others like it: tracing can turn an input's value into a constant."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((PROBE_ROWS - 1, *example.shape))
    if example.dtype == np.uint8:
        return np.concatenate([example[None], rng.integers(256, size=noise.shape, dtype=np.uint8)])
    return np.concatenate([example[None], example + noise], dtype=np.float32)


def _head(values: Array, space: Any, output: str) -> tuple[dict[str, Any], Array]:
    """The spec of the head, and the actions that it should make of `values`."""
    match type(space).__name__:
        case "Discrete" if values.shape[1:] == (space.n,) and values.dtype.kind == "f":
            head = {"output": "argmax", "action_start": int(space.start)}
            return head, values.argmax(axis=1) + space.start
        case "Box" if values.shape[1:] == space.shape:
            low, high = (np.nan_to_num(bound.astype("f4")) for bound in (space.low, space.high))
            values = np.tanh(values) if output == "tanh" else values
            if output != "linear":
                values = low + (values + 1) / 2 * (high.astype(float) - low)
            bounds = {"action_low": low.ravel().tolist(), "action_high": high.ravel().tolist()}
            return {"output": output, **bounds}, values.clip(low, high)
    raise ActlineError(
        f"the module gives {values.dtype} rows of shape {list(values.shape[1:])}, which do not fit "
        f"{space}: expected a Box's values, or a score for each choice of a Discrete",
        "bad_model",
    )
