import json

import numpy as np
import onnx
import onnxruntime
import pytest

from actline.cli.inspect import inspect
from actline.errors import ActlineError
from actline.policy.checks import sample_feeds
from actline.policy.compile import compile_policy
from actline.policy.runtime import Policy
from actline.policy.upload import Upload, read_upload
from tests.policy.models import compiled, model, real_file, served

OBS = np.float32([[1, 0, 0], [0, 1, 0], [0, 0, -1]])
PRODUCT = [[1, 2], [3, 4], [-5, -6]]
PLAIN = "(float[N,3] x) => (float[N,2] y) { y = MatMul(x, W) }"


def act(policy, obs=OBS, **feeds):
    return policy.run({"obs": obs, **feeds})["actions"].tolist()


def suggested_spec(refusal):
    assert refusal.value.code == "needs_spec"
    return json.loads(str(refusal.value).rpartition("--spec: ")[2])


@pytest.mark.parametrize(
    ("signature", "body", "batchable"),
    [
        ("(float[1,3] x) => (float[1,2] y)", "y = MatMul(x, W)", True),
        ("(float[4,3] x) => (float[4,2] y)", "y = MatMul(x, W)", True),
        ("(float[3] x) => (float[2] y)", "y = MatMul(x, W)", True),
        ("(float[N,F] x) => (float[7,9] y)", "y = MatMul(x, W)", True),
        ("(float[N,3] x) => (float[2] y)", "m = MatMul(x, W) y = Squeeze(m)", True),
        (
            "(float[1,3] x) => (float[1,2] y) <int64[2] s = {1, -1}>",
            "r = Reshape(x, s) y = MatMul(r, W)",
            True,
        ),
        ("(float[3] x) => (float[2] y)", "r = Einsum<equation='i->i'>(x) y = MatMul(r, W)", False),
        ("(float[1,3] x) => (float[1,2] y)", "r = ReduceMax<axes=[0]>(x) y = MatMul(r, W)", False),
        (
            "(float[N,3] x) => (float[N,2] y)",
            "r = ReduceMax<axes=[0]>(x) m = Max(x, r) y = MatMul(m, W)",
            False,
        ),
        (
            "(float[4,3] x) => (float[4,2] y) <float[4,1] k = {1, 1, 1, 1}>",
            "m = Mul(x, k) y = MatMul(m, W)",
            False,
        ),
    ],
)
def test_any_batch_layout_serves_rows(signature, body, batchable):
    policy = served(signature + " {" + body.replace("'", '"') + "}")
    assert act(policy) == PRODUCT
    assert policy.manifest.batchable == batchable
    assert policy.manifest.aliases == {"x": "obs", "y": "actions"}


def test_a_leading_axis_that_is_mixed_is_part_of_the_observation():
    policy = served(
        "(float[3,3] x) => (float[2] y) { m = MatMul(x, W) y = ReduceMax<axes=[0], keepdims=0>(m) }"
    )
    assert act(policy, OBS[None]) == [[3, 4]]


def test_an_open_size_needs_a_spec():
    graph = "(float[N,F] x) => (float[N,F] y) { y = Neg(x) }"
    with pytest.raises(ActlineError, match='"shape"'):
        served(graph)
    assert act(served(graph, inputs={"x": {"shape": [3]}})) == (-OBS).tolist()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("double", "float64"),
        ("uint8", "uint8"),
        ("int64", "int64"),
        ("bool", "bool"),
        ("float16", "float32"),
    ],
)
def test_other_input_types(kind, dtype):
    policy = served(f"({kind}[N,3] x) => (float[N,2] y) {{ f = Cast<to=1>(x) y = MatMul(f, W) }}")
    assert policy.interface.inputs[0].dtype == dtype
    assert act(policy, OBS[:2].astype(dtype)) == PRODUCT[:2]


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"output": "argmax", "obs_clip": 5}, [1, 1, 0]),
        ({"output": "argmax", "action_branches": [1, 1]}, [[0, 0]] * 3),
        ({"output": "mean", "action_low": [-2], "action_high": [2]}, [[1], [2], [-2]]),
        ({"output": "tanh_mean"}, np.tanh([[1], [3], [-5]])),
        (
            {"output": "rescale", "action_low": [0, 0], "action_high": [4, 2], "obs_std": [10] * 3},
            [[2.2, 1.2], [2.6, 1.4], [1, 0.4]],
        ),
    ],
)
def test_a_spec_declares_the_head_in_any_operator_set(opset, spec, expected):
    np.testing.assert_allclose(act(served(model(PLAIN, opset), **spec)), expected, atol=1e-6)


def test_an_unexplained_output_is_raw_and_bounds_alone_do_not_explain_it():
    assert served(PLAIN).interface.actions[0].kind == "raw"
    with pytest.raises(ActlineError, match="need an `output`"):
        served(PLAIN, action_low=[0, 0], action_high=[1, 1])


def test_dummies_and_action_masks_have_defaults():
    policy = served("""(float[N,3] x, float[N] state_ins, float[N,2] action_masks)
        => (float[N,2] y, float[N] state_outs)
        { m = MatMul(x, W) y = Mul(m, action_masks) state_outs = Identity(state_ins) }""")
    defaults = {x.name: x.default for x in policy.interface.inputs}
    assert defaults == {"obs": None, "state_ins": 0, "action_masks": 1}
    assert not policy.interface.state


def test_sampled_hybrid_actions_become_their_modes():
    policy = served("""(float[N,3] x)
        => (float[3,2] version, float[N,2] continuous_actions, int32[N,1] discrete_actions) {
        version = Identity(W) m = MatMul(x, W) noise = RandomNormalLike(m)
        continuous_actions = Add(m, noise) discrete_actions = Multinomial(m) }""")
    results = {name: x.tolist() for name, x in policy.run({"obs": OBS}).items()}
    assert results == {"continuous_actions": PRODUCT, "discrete_actions": [[1], [1], [0]]}
    assert [action.kind for action in policy.interface.actions] == ["continuous", "discrete"]
    assert all(word in str(policy.manifest.notes) for word in ("Gaussian", "multinomial"))


def test_a_deterministic_output_wins_over_its_sampled_twin():
    policy = served("""(float[N,3] x) => (float[N,2] a, float[N,2] deterministic_a) {
        deterministic_a = MatMul(x, W) u = RandomUniformLike(deterministic_a)
        a = Add(deterministic_a, u) }""")
    assert act(policy) == PRODUCT


def test_a_graphs_own_argmax_does_not_hide_an_overflow():
    policy = served(
        "(float[N,3] x) => (int64[N] y) { m = MatMul(x, W) y = ArgMax<axis=1, keepdims=0>(m) }"
    )
    results = policy.run({"obs": np.float32([[1, 0, 0], [3e38] * 3])})
    assert results["actions"][0] == 1
    assert policy.faulty_rows(results).tolist() == [False, True]


@pytest.mark.parametrize("layers", [1, 2])
def test_state_with_its_batch_axis_second(layers):
    policy = served(f"""(float[1,3] x, float[{layers},1,2] h_in)
        => (float[1,2] y, float[{layers},1,2] h_out)
        {{ m = MatMul(x, W) h_out = Add(h_in, m) y = ReduceMax<axes=[0], keepdims=0>(h_out) }}""")
    first = policy.run({"obs": OBS, "h_in": np.zeros((3, layers, 2), "f4")})
    assert act(policy, h_in=first["h_out"]) == (2 * np.array(PRODUCT)).tolist()
    assert policy.manifest.batchable


def test_doubt_is_refused_with_the_spec_that_settles_it():
    graph = """(float[3] x, float[3] buffer) => (float[2] action_a, float[2] action_b, float[3] z)
        { z = Add(x, buffer) action_a = MatMul(z, W) action_b = Neg(action_a) }"""
    for spec in ({}, {"actions": "action_a"}):
        with pytest.raises(ActlineError) as refusal:
            served(graph, **spec)
        assert suggested_spec(refusal) == {"actions": ["action_a"], "state": {"buffer": "z"}}
    assert act(served(graph, **suggested_spec(refusal)), buffer=0 * OBS) == PRODUCT


def test_the_files_names_may_be_ours():
    policy = served(
        """(float[N,3] mask, float[N,3] actions) => (float[N,2] y)
        { obs = Add(mask, actions) y = MatMul(obs, W) }""",
        output="argmax",
    )
    feeds = {"model_mask": OBS, "actions": OBS, "mask": np.tile([True, False], (3, 1))}
    assert policy.run(feeds)["y"].tolist() == [0, 0, 0]


def test_inspect_shows_the_exporters_metadata_and_reads_its_spec(tmp_path, capsys):
    graph = model(PLAIN)
    onnx.helper.set_model_props(graph, {"joints": "hip", "actline.spec": '{"output": "argmax"}'})
    onnx.save(graph, tmp_path / "a policy.ONNX")
    inspect(tmp_path / "a policy.ONNX")
    assert "actions int64[], discrete from 0 to 1" in capsys.readouterr().out
    inspect(tmp_path / "a policy.ONNX", json=True)
    assert json.loads(capsys.readouterr().out)["metadata"] == {"joints": "hip"}


def test_an_artifact_compiles_to_itself_and_takes_no_second_head():
    artifact = onnx.load_from_string(compiled(PLAIN, output="argmax"))
    assert compiled(artifact, step=3) == artifact.SerializeToString()
    with pytest.raises(ActlineError, match="already compiled"):
        compiled(artifact, obs_clip=1)


@pytest.mark.parametrize(
    ("name", "batchable"),
    [
        ("playground_go1.onnx", True),
        ("unitree_g1_velocity/policy.onnx", True),
        ("limx_tron1_rank1.onnx", True),
        ("godot_sb3_sac_goal.onnx", True),
        ("rllib_overcooked_lstm.onnx", True),
        ("mlagents_walker.onnx", True),
        ("kscale_walking_pro.onnx", False),
    ],
)
def test_real_exports_give_the_originals_bits(name, batchable):
    upload = read_upload(real_file(name))
    if "kscale" in name:
        with pytest.raises(ActlineError) as refusal:
            compile_policy(upload)
        upload.spec = json.dumps(suggested_spec(refusal)).encode()
    artifact = compile_policy(upload).onnx
    assert compile_policy(Upload(artifact, "onnx")).onnx == artifact
    policy, original = Policy(artifact), onnx.load(real_file(name))
    assert policy.manifest.batchable == batchable
    for node in original.graph.node:
        if node.op_type == "RandomNormalLike":
            node.CopyFrom(onnx.helper.make_node("Sub", [node.input[0]] * 2, node.output))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(original.SerializeToString(), options)
    feeds = {name: x * np.float32(0.7) for name, x in sample_feeds(policy.interface).items()}
    ours = policy.manifest.aliases
    theirs = {public: name for name, public in ours.items()}
    for output, values in policy.run(feeds).items():
        for row, value in enumerate(values):
            one = {x.name: feeds[ours.get(x.name, x.name)][row] for x in session.get_inputs()}
            one = {x.name: np.array(one[x.name], ndmin=len(x.shape)) for x in session.get_inputs()}
            assert session.run([theirs.get(output, output)], one)[0].tobytes() == value.tobytes()
