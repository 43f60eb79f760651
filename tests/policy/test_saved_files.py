"""Layer specs and specs, saved as people and their tools save them."""

import re

import numpy as np
import pytest

from actline import LocalPolicy
from actline.errors import ActlineError
from actline.policy.compile import compile_policy
from actline.policy.upload import read_upload

LAYERS = """{
  "layers": [{"in_dim": 2, "out_dim": 1, "weights": [0.5, 2.0], "biases": [0.0]}],
  "layout": "in_out", "output": "linear", "obs_names": ["θ", "vitésse"]
}
"""
SPEC = '{\n  "action_low": [-2.0], "action_high": [0.5], "step": 2000\n}\n'

WAYS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "integers for floats": lambda text: text.replace(".0", "").encode(),
    "floats for integers": lambda text: re.sub(r"(: \d+)", r"\1.0", text).encode(),
    "exponents": lambda text: text.replace("0.5", "5E-1").replace("2000", "2e3").encode(),
}


def compiled(folder, layers, spec, name="policy.json"):
    (folder / name).write_bytes(layers)
    (folder / f"spec of {name}").write_bytes(spec)
    return compile_policy(read_upload(folder / name, folder / f"spec of {name}"))


@pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)
def test_it_is_the_same_policy(tmp_path, save):
    artifact = compiled(tmp_path, save(LAYERS), save(SPEC), "ma première.JSON")
    assert artifact == compiled(tmp_path, LAYERS.encode(), SPEC.encode())
    (tmp_path / "my pölicy.ONNX").write_bytes(artifact.onnx)
    actions = LocalPolicy(tmp_path / "my pölicy.ONNX").act([[0.5, 0], [0, 1]])
    assert (artifact.step, np.ravel(actions).tolist()) == (2000, [0.25, 0.5])


@pytest.mark.parametrize(
    ("layers", "spec", "cause"),
    [
        (LAYERS.encode("utf-16"), b"{}", "the policy is not valid UTF-8"),
        (LAYERS.encode(), SPEC.encode("utf-16-le"), "the spec is not valid UTF-8"),
        (LAYERS.encode(), '{"run": "été"}'.encode("cp1252"), "the spec is not valid UTF-8"),
        (LAYERS.encode(), b'{"step": 1,\n}', "trailing comma at line 2"),
        (LAYERS.encode(), b'{"step": 1.5}', "step: .* fractional"),
    ],
    ids=["UTF-16", "UTF-16 with no mark", "Windows-1252", "trailing comma", "fraction"],
)
def test_any_other_way_is_refused_by_its_cause(tmp_path, layers, spec, cause):
    with pytest.raises(ActlineError, match=cause):
        compiled(tmp_path, layers, spec)
