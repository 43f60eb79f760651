"""Checks a file that says it is already an artifact. Anyone can write a manifest."""

import math

import numpy as np
from onnx import ModelProto, helper

from actline.arrays import Array, Arrays
from actline.errors import ActlineError
from actline.policy.assemble import ROW_BY_ROW
from actline.policy.checks import run_alone, same_bits, sample_feeds
from actline.policy.graph import onnx_type
from actline.policy.interface import MANIFEST_KEY, MASK, NO_ACTION, Action, Manifest, Tensor
from actline.policy.loading import check_weights
from actline.policy.runtime import Policy, read_manifest
from actline.policy.sampling import refuse_randomness


def audit(model: ModelProto) -> tuple[bytes, Policy]:
    """Return the artifact: unchanged, unless its batching does not hold on this machine."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    manifest = read_manifest(metadata[MANIFEST_KEY])
    refuse_randomness(model.graph)
    check_weights(model)
    _check_signature(model, manifest)
    model.producer_name = "actline"  # "ORTM" here would pass the file off as another format.
    helper.set_model_props(model, metadata)
    artifact = model.SerializeToString()
    policy = Policy(artifact)
    feeds = sample_feeds(policy.interface)
    results = run_alone(policy, feeds)
    _check_results(policy, feeds, results)
    if not manifest.batchable or same_bits(policy, feeds, results):
        return artifact, policy
    honest = manifest.model_copy(
        update={"batchable": False, "notes": (*manifest.notes, ROW_BY_ROW)}
    )
    helper.set_model_props(model, metadata | {MANIFEST_KEY: honest.model_dump_json()})
    artifact = model.SerializeToString()
    return artifact, Policy(artifact)


def _check_signature(model: ModelProto, manifest: Manifest) -> None:
    interface = manifest.interface
    inputs: list[Tensor] = [*interface.inputs, *interface.state]
    if not interface.actions or all(x.default is not None for x in interface.inputs):
        raise _untrue("it needs an observation and an action")
    sizes = {x.name: {math.prod(x.shape)} for x in interface.inputs}
    if any(set(map(len, ends)) != sizes.get(name) for name, ends in manifest.trained_range.items()):
        raise _untrue("its trained range does not fit the inputs")
    if interface.maskable:
        choices = _masked(manifest).choices or 0
        inputs.append(Tensor(name=MASK, dtype="bool", shape=(choices,)))
    claimed = [(x.name, onnx_type(x.dtype), x.shape) for x in (*inputs, *interface.actions)]
    claimed += [(x.output, onnx_type(x.dtype), x.shape) for x in interface.state]
    declared = [
        (
            x.name,
            x.type.tensor_type.elem_type,
            tuple(d.dim_value for d in x.type.tensor_type.shape.dim[1:]),
        )
        for x in (*model.graph.input, *model.graph.output)
    ]
    if claimed != declared:
        raise _untrue("the graph has other inputs or outputs")


def _check_results(policy: Policy, feeds: Arrays, results: Arrays) -> None:
    interface, rows = policy.interface, len(next(iter(feeds.values())))
    shapes = {x.name: x.shape for x in interface.actions} | {
        x.output: x.shape for x in interface.state
    }
    for name, shape in shapes.items():
        if results[name].shape != (rows, *shape):
            raise _untrue(f"the output {name!r} has another shape")
    for action in interface.actions:
        if _out_of_range(action, results[action.name]):
            raise _untrue(f"the action {action.name!r} leaves its stated range")
    if interface.maskable:
        action = _masked(policy.manifest)
        only = np.arange(rows) % (action.choices or 1)
        mask = only[:, None] == np.arange(action.choices or 1)
        chosen = run_alone(policy, feeds | {MASK: mask})[action.name]
        if ((chosen != only + action.start) & (chosen != NO_ACTION)).any():
            raise _untrue("the graph ignores its mask")


def _out_of_range(action: Action, values: Array) -> bool:
    values = values.reshape(len(values), -1)
    if action.choices is not None:
        outside = (values < action.start) | (values >= action.start + action.choices)
    elif action.low is not None or action.high is not None:
        outside = (values < action.low) | (values > action.high)
    else:
        return False
    return bool((outside & (values != NO_ACTION)).any())


def _masked(manifest: Manifest) -> Action:
    for action in manifest.interface.actions:
        if action.choices:
            return action
    raise _untrue("it has a mask but no choices")


def _untrue(reason: str) -> ActlineError:
    return ActlineError(
        f"the file's actline manifest does not match its graph: {reason}; push the original model",
        "bad_manifest",
    )
