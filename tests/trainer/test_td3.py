import copy

import pytest
import torch

from actline_trainer.replay import Batch
from tests.trainer.support import REACH, same_weights, started, trained
from tests.trainer.toys import toy


def td3(**settings):
    return started(toy("Constant"), **settings)[0].algorithm


def batch(rows=8, discount=1.0):
    obs, action, next_obs = torch.rand(3, rows, 1)
    return Batch(obs, action, torch.zeros(rows), torch.full((rows,), discount), next_obs)


def make_constant(mlp, values):
    with torch.no_grad():
        mlp.weights[-1].zero_()
        mlp.biases[-1].copy_(torch.tensor(values).view(-1, 1, 1))


def test_targets_start_as_copies_and_the_critics_apart():
    algorithm = td3()
    assert same_weights(algorithm.online, algorithm.target.network)
    for weight in algorithm.online.critics.weights:
        assert not torch.equal(weight[0], weight[1])


@pytest.mark.parametrize("values", [(2.0, 7.0), (7.0, 2.0)])
def test_the_target_is_the_lesser_of_the_two_target_critics(values):
    algorithm = td3()
    make_constant(algorithm.target.network.critics, values)
    assert algorithm.target_value(batch(discount=0.5)).tolist() == [1.0] * 8


@pytest.mark.parametrize(("action", "highest"), [(0.0, 0.5), (0.9, 1.0)])
def test_target_noise_is_gaussian_and_clipped_twice(action, highest):
    algorithm = td3()
    target = algorithm.target.network
    make_constant(target.actor.head, [torch.tensor(action).atanh()])
    target.q = lambda state, action: action.T
    actions = algorithm.target_value(batch(20_000))
    assert (actions.min(), actions.max()) == pytest.approx((action - 0.5, highest))
    # Uniform noise of the same σ would leave 21% below -σ, and none below -2σ.
    assert (actions < action - 0.2).float().mean() == pytest.approx(0.159, abs=0.01)
    assert (actions < action - 0.4).float().mean() == pytest.approx(0.023, abs=0.005)


def test_the_actor_and_the_targets_move_only_on_delayed_updates():
    algorithm = td3(tau=0.25)
    online, target, before = (
        algorithm.online,
        algorithm.target.network,
        copy.deepcopy(algorithm.online),
    )
    algorithm.update(batch(), delayed=False, measure=False)
    assert not same_weights(online.critics, before.critics)
    assert same_weights(online.actor, before.actor)
    assert same_weights(target, before)

    algorithm.update(batch(), delayed=True, measure=False)
    assert not same_weights(online.actor, before.actor)
    for old, new, trailing in zip(*(x.parameters() for x in (before, online, target)), strict=True):
        torch.testing.assert_close(trailing, 0.75 * old + 0.25 * new)


@pytest.mark.parametrize(
    ("algo", "critics", "actor_updates"), [("td3", 2, 25), ("ddpg", 1, 50)], ids=["td3", "ddpg"]
)
def test_ddpg_is_td3_with_one_critic_and_no_delay(algo, critics, actor_updates):
    learner, _ = trained(toy("Constant"), 100, algo=algo)
    assert learner.report["critic_loss"].shape == (critics,)
    assert learner.algorithm.critic_optimiser.count == 50
    assert learner.algorithm.actor_optimiser.count == actor_updates


def test_separate_encoders_are_each_trained():
    settings = {"shared_encoder": False, "batch_size": 2, "frame_stack": 1}
    fresh = started(REACH, **settings)[0].algorithm.online
    online = trained(REACH, 60, **settings)[0].algorithm.online
    assert len(online.critic_encoders) == 2
    assert not same_weights(online.actor.encoder, fresh.actor.encoder)
    assert not any(map(same_weights, online.critic_encoders, fresh.critic_encoders))
