import json

import numpy as np
import onnx
import onnxruntime
import pytest

from actline import Client
from actline.errors import ActlineError
from actline.policy.compile import compile_policy
from actline.policy.interface import SPEC_KEY
from actline.policy.upload import Upload
from actline_trainer.export import Export
from tests.trainer.support import REACH, outputs, trained
from tests.trainer.toys import toy


def export(env_id, **settings):
    learner, _ = trained(env_id, 60, batch_size=2, **settings)
    obs = learner.replay.newest(16).obs.numpy()
    return Export(learner, "a1", 2), learner, obs


def plain_onnxruntime(model, feeds):
    return onnxruntime.InferenceSession(model).run(["actions"], feeds)[0]


@pytest.mark.parametrize("normalise", [True, False])
def test_both_forms_give_the_torch_actors_actions(normalise):
    # Every layer is square, the observations lie near 500 and the bounds are lopsided.
    exported, learner, obs = export(toy("Copy"), hidden=(2, 2), normalise=normalise, seed=3)
    obs = np.concatenate([obs, obs + 500, obs - 500])
    expected = [0.5, 7.5] + np.tanh(outputs(learner, obs)) * [0.5, 12.5]
    assert np.ptp(expected, axis=0).min() > 0.01
    from_layers = compile_policy(Upload(exported.layer_specs(), "layers")).onnx
    for model in exported.onnx(), from_layers:
        np.testing.assert_allclose(plain_onnxruntime(model, {"obs": obs}), expected, atol=1e-3)


def test_both_forms_carry_their_provenance_and_a_probe_that_bites():
    exported, _, _ = export(toy("Copy"), hidden=(8, 8))
    artifact = compile_policy(Upload(exported.onnx(), "onnx"))
    assert (artifact.run, artifact.attempt, artifact.step) == ("a1", 2, 10)

    fields = json.loads(exported.layer_specs())
    metadata = {x.key: x.value for x in onnx.load_from_string(exported.onnx()).metadata_props}
    assert json.loads(metadata[SPEC_KEY])["probe"] == fields["probe"]
    fields["layers"][1]["weights"] = np.transpose(fields["layers"][1]["weights"]).tolist()
    with pytest.raises(ActlineError, match="probe"):
        compile_policy(Upload(json.dumps(fields).encode(), "layers"))


@pytest.mark.parametrize("encoder", ["nature", "vgg"])
def test_pixel_policies_are_served_from_uint8_frames(encoder, server):
    exported, learner, obs = export(REACH, encoder=encoder, warmup_steps=56)
    assert exported.layer_specs() is None
    assert (obs.dtype, obs.shape[1:]) == (np.uint8, (16, 64, 64))
    with Client(server.url, policy=f"trainer-{encoder}") as client:
        client.push(Upload(exported.onnx(), "onnx"))
        assert client.describe()["interface"]["inputs"][0]["dtype"] == "uint8"
        np.testing.assert_allclose(client.act(obs), np.tanh(outputs(learner, obs)), atol=1e-4)


@pytest.mark.parametrize("kind", ["onnx", "layers"])
def test_dqn_is_served_as_the_best_legal_action(kind, server):
    exported, learner, obs = export(toy("Choose"), algo="dqn")
    ranking = np.argsort(-outputs(learner, obs))
    with Client(server.url, policy=f"trainer-dqn-{kind}") as client:
        client.push(Upload(exported.onnx() if kind == "onnx" else exported.layer_specs(), kind))
        assert client.act(obs).tolist() == (ranking[:, 0] + 1).tolist()
        all_but_the_best = np.arange(3) != ranking[:, :1]
        assert client.act(obs, all_but_the_best).tolist() == (ranking[:, 1] + 1).tolist()


def test_a_dict_observation_is_served_as_named_inputs():
    exported, learner, obs = export(toy("NamedCopy"))
    actions = plain_onnxruntime(exported.onnx(), {"arm": obs[:, None, :2], "clock": obs[:, 2]})
    expected = [0.5, 7.5] + np.tanh(outputs(learner, obs)) * [0.5, 12.5]
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_the_range_of_all_observations_is_exported():
    exported, learner, _ = export(toy("Copy"))
    seen, fields = learner.replay.newest(60).obs.numpy(), json.loads(exported.layer_specs())
    assert [fields["obs_min"], fields["obs_max"]] == [seen.min(0).tolist(), seen.max(0).tolist()]
