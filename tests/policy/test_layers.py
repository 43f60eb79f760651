import json
import math
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actline.errors import ActlineError
from actline.policy.compile import compile_policy
from actline.policy.runtime import Policy
from actline.policy.upload import Upload

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
}
LAYER = {"in_dim": 2, "out_dim": 2, "weights": [[1, 2], [3, 4]], "biases": [0, 0]}


def compiled(**fields):
    document = {"layers": [LAYER], "layout": "in_out", "output": "linear"} | fields
    return compile_policy(Upload(json.dumps(document).encode(), "layers"))


def act(obs, **fields):
    return Policy(compiled(**fields).onnx).run({"obs": np.float32([obs])})["actions"][0].tolist()


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 16, 17, 33, 64, 300]), min_size=2, max_size=4),
    activation=st.sampled_from(list(ACTIVATIONS)),
    output=st.sampled_from(["tanh", "linear", "argmax"]),
    batch=st.lists(st.integers(0, 19), min_size=1, max_size=40),
    repeats=st.sampled_from([1, 1, 30]),
)
def test_a_row_gets_the_right_action_and_the_same_bits_in_any_batch(
    sizes, activation, output, batch, repeats
):
    rng = np.random.default_rng(sizes)
    obs = x = rng.normal(size=(20, sizes[0])).astype(np.float32)
    layers = []
    for rows, columns in pairwise(sizes):
        weights, biases = rng.normal(0, rows**-0.5, (rows, columns)), rng.normal(size=columns)
        x = (ACTIVATIONS[activation](x) if layers else x) @ weights + biases
        layers.append([rows, columns, weights.tolist(), biases.tolist()])
    policy = Policy(compiled(layers=layers, activation=activation, output=output).onnx)
    alone = np.concatenate([policy.run({"obs": row[None]})["actions"] for row in obs])
    expected = {"tanh": np.tanh(x), "linear": x, "argmax": x.argmax(axis=1)}[output]
    np.testing.assert_allclose(alone, expected, atol=1e-4)
    assert policy.manifest.batchable
    batch = batch * repeats
    assert policy.run({"obs": obs[batch]})["actions"].tobytes() == alone[batch].tobytes()


def test_the_layout_decides_how_a_square_matrix_is_read():
    assert act([1, 0]) == [1, 2]
    assert act([1, 0], layout="out_in") == [1, 3]


def test_a_bare_list_is_the_same_policy_as_its_long_form():
    bare = Upload(b"[[2, 2, [1, 2, 3, 4], [0, 0]]]", "layers")
    assert compile_policy(bare).onnx == compiled(output="tanh").onnx


def test_function_names_may_be_written_as_torch_writes_them():
    assert compiled(activation="ReLU", output="Tanh").onnx == compiled(output="tanh").onnx


def test_an_empty_spec_file_is_not_taken_for_no_spec():
    with pytest.raises(ActlineError, match="the spec is not valid UTF-8 JSON"):
        compile_policy(Upload(b"[[1, 1, [1], [0]]]", "layers", spec=b""))


def test_bounds_are_per_dimension_and_never_passed():
    bounds = {"action_low": [0.1, -5], "action_high": [0.7, 20]}
    assert act([0, 0], output="tanh", **bounds) == pytest.approx([0.4, 7.5])
    top, bottom = (act([push, 0], output="tanh", **bounds) for push in (99, -99))
    assert [top, bottom] == [pytest.approx([0.7, 20]), pytest.approx([0.1, -5])]
    assert np.float32(0.1) <= bottom[0] < top[0] <= np.float32(0.7)
    assert act([1, 0], **bounds) == pytest.approx([0.7, 2])


def test_observations_are_normalised_and_clipped():
    fields = {"obs_mean": [1000, 0], "obs_std": [0.5, 1], "obs_clip": 3}
    assert act([1000.5, 50], **fields) == [10, 14]


def test_the_trained_range_is_given_or_follows_from_the_normalisation():
    def trained_range(**fields):
        return Policy(
            compiled(obs_mean=[1, 0], obs_std=[1, 2], **fields).onnx
        ).manifest.trained_range

    assert trained_range() == {"obs": ((-4, -10), (6, 10))}
    assert trained_range(obs_min=[0, 1], obs_max={"obs": [2, 3]}) == {"obs": ((0, 1), (2, 3))}


def test_the_mask_is_optional_in_plain_onnxruntime():
    session = onnxruntime.InferenceSession(compiled(output="argmax", action_start=1).onnx)
    obs = np.float32([[1, 0], [1, 0]])
    assert session.run(None, {"obs": obs})[0].tolist() == [2, 2]
    mask = np.array([[True, False], [True, True]])
    assert session.run(None, {"obs": obs, "mask": mask})[0].tolist() == [1, 2]


@pytest.mark.parametrize("activation", ["relu", "elu", "silu", "gelu"])
@pytest.mark.parametrize(
    "head",
    [{"output": "tanh"}, {"output": "argmax"}, {"action_low": [0, 0], "action_high": [1, 2]}],
)
def test_an_overflow_never_becomes_an_action(activation, head):
    policy = Policy(compiled(layers=[LAYER, LAYER], activation=activation, **head).onnx)
    obs = np.float32([[1, 1], [3e38, 3e38], [2, 2]])
    assert policy.faulty_rows(policy.run({"obs": obs})).tolist() == [False, True, False]
    assert policy.faulty_rows(policy.run({"obs": obs[::2]})) is None


def test_the_run_and_the_probe_are_not_in_the_file():
    artifact = compiled(run="a", attempt=1, step=5, probe={"obs": [[1, 0]], "actions": [[1, 2]]})
    assert (artifact.run, artifact.attempt, artifact.step) == ("a", 1, 5)
    assert artifact.onnx == compiled().onnx


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"layout": None}, "layout"),
        ({"activaton": "elu"}, "activaton"),
        ({"layers": []}, "at least 1"),
        ({"layers": [[2, 2, [1, 2, 3], [0, 0]]]}, "4 numbers"),
        ({"layers": [[2, 2, [[1, 2], [3]], [0, 0]]]}, "differ in length"),
        ({"layers": [[1, 2, [[1], [2]], [0, 0]]]}, r"needs \[1, 2\]"),
        ({"layers": [[1, 1, [1], [0, 0]]]}, "1 biases"),
        ({"layers": [[1, 1, [math.nan], [0]]]}, "finite"),
        ({"layers": [[1, 1, [1e39], [0]]]}, "float32"),
        ({"layers": [[1, 1, ["1"], [0]]]}, "valid number"),
        ({"layers": [[1, 1, [True], [0]]]}, "valid number"),
        ({"layers": [[1, 1, [1], [0]], LAYER]}, "layer before gives 1"),
        ({"action_low": [0, 0]}, "come together"),
        ({"action_low": [0], "action_high": [1]}, "expected 2"),
        ({"action_low": [0, 2], "action_high": [1, 1]}, "above"),
        ({"action_low": [-3e38] * 2, "action_high": [3e38] * 2, "output": "tanh"}, "infinity"),
        ({"obs_std": [1, 0]}, "positive"),
        ({"obs_names": ["x"]}, "obs_names"),
        ({"obs_min": [0, 0]}, "come together"),
        ({"obs_min": [0], "obs_max": [1]}, "do not fit"),
        ({"step": -1}, "step"),
        ({"probe": {"obs": [[1, 0]], "actions": [[1, 3]]}}, "does not reproduce"),
        ({"probe": {"obs": [[1, 0, 0]], "actions": [[1, 2]]}}, "probe.obs"),
        ({"probe": {"obs": [], "actions": []}}, "probe.obs"),
        ({"probe": {"obs": [[1, 0]] * 2, "actions": [[1, 2]]}}, "number of rows"),
    ],
)
def test_a_bad_spec_is_refused_by_its_cause(fields, cause):
    with pytest.raises(ActlineError, match=cause) as refusal:
        compiled(**fields)
    assert refusal.value.status == 422
