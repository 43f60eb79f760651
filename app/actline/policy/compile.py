"""Turns whatever is pushed into one checked, self-contained ONNX file."""

from typing import Any

from onnx import ModelProto, helper

from actline.errors import ActlineError
from actline.policy.assemble import assemble
from actline.policy.audit import audit
from actline.policy.checks import (
    check_finite,
    check_probe,
    identical,
    run_alone,
    same_bits,
    sample_feeds,
)
from actline.policy.foreign import batched_forms, from_onnx
from actline.policy.interface import MANIFEST_KEY, SPEC_KEY
from actline.policy.layers import from_layers
from actline.policy.loading import bad_model, load_model
from actline.policy.network import Network
from actline.policy.runtime import Policy
from actline.policy.spec import LayerSpec, Spec, bad_spec, read_fields, validate
from actline.policy.upload import Artifact, Upload

# The fields of a spec that leave the artifact as it is.
PROVENANCE = {"run", "attempt", "step", "probe"}


def compile_policy(upload: Upload) -> Artifact:
    """Raises ActlineError for anything that must not be served.

    The same weights and spec always give the same bytes, and an artifact compiles to itself.
    """
    fields = read_fields(upload.spec) if upload.spec is not None else {}
    if upload.kind == "layers":
        spec = validate(LayerSpec, read_fields(upload.model, "the policy") | fields)
        return compile_network(from_layers(spec), spec)
    try:
        return _compile_onnx(load_model(upload.model, upload.external), fields)
    except (ActlineError, MemoryError):
        raise
    except Exception as error:
        # The onnx library reports a damaged graph by whichever exception it runs into.
        raise bad_model(f"the ONNX file is malformed: {error!r}") from error


def _compile_onnx(model: ModelProto, fields: dict[str, Any]) -> Artifact:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    own = read_fields(metadata.pop(SPEC_KEY, "{}").encode(), f"the file's {SPEC_KEY}")
    helper.set_model_props(model, metadata)
    spec = validate(Spec, own | fields)
    if MANIFEST_KEY not in metadata:
        return compile_network(from_onnx(model, spec), spec)
    if changes := set(spec.model_dump(exclude=PROVENANCE, exclude_defaults=True)):
        raise bad_spec(
            f"this file is already compiled, so {', '.join(sorted(changes))} would apply on top "
            "of its own; push it without them, or push the original model"
        )
    return _accept(*audit(model), spec)


def compile_network(network: Network, spec: Spec) -> Artifact:
    """Batch the network if that changes no bit of any row's result; else serve it row by row."""
    for form in batched_forms(network):
        onnx = assemble(form, spec, batchable=True)
        try:
            policy = Policy(onnx)
            feeds = sample_feeds(policy.interface, spec)
            results = run_alone(policy, feeds)
        except ActlineError:
            continue
        if same_bits(policy, feeds, results) and (
            network.batch is None
            or identical(results, run_alone(Policy(assemble(network, spec, False)), feeds))
        ):
            return _accept(onnx, policy, spec)
    onnx = assemble(network, spec, batchable=False)
    return _accept(onnx, Policy(onnx), spec)


def _accept(onnx: bytes, policy: Policy, spec: Spec) -> Artifact:
    if spec.probe:
        check_probe(policy, spec.probe)
    else:
        check_finite(policy, sample_feeds(policy.interface, spec))
    return Artifact(onnx, spec.run, spec.attempt, spec.step)
