"""Small models written in ONNX's text syntax, and real ones where they are at hand."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from actline.policy.compile import compile_policy
from actline.policy.runtime import Policy
from actline.policy.upload import Upload

REAL = Path(__file__).parents[3] / "shared" / "policies"


def real_file(name):
    if not (REAL / name).exists():
        pytest.skip(f"no real exports in {REAL}")
    return REAL / name


def model(text, opset=17):
    """The graph `text`, in which W is a 3×2 matrix."""
    parsed = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    weights = np.float32([[1, 2], [3, 4], [5, 6]])
    parsed.graph.initializer.append(onnx.numpy_helper.from_array(weights, "W"))
    return parsed


def compiled(graph, external=None, **spec):
    data = (model(graph) if isinstance(graph, str) else graph).SerializeToString()
    return compile_policy(Upload(data, "onnx", json.dumps(spec).encode(), external or {})).onnx


def served(graph, **spec):
    return Policy(compiled(graph, **spec))
