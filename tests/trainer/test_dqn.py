import copy

import pytest
import torch

from actline_trainer.replay import Batch
from tests.trainer.support import same_weights, started, trained
from tests.trainer.toys import toy


def dqn(online, target, **settings):
    algorithm = started(toy("Choose"), algo="dqn", **settings)[0].algorithm
    with torch.no_grad():
        for network, values in (algorithm.actor, online), (algorithm.target.network, target):
            network.head.weights[-1].zero_()
            network.head.biases[-1].copy_(torch.tensor(values))
    return algorithm


def batch(rewards, discount, weight=1.0):
    obs, rewards = torch.rand(len(rewards), 3), torch.tensor(rewards)
    return Batch(obs, torch.zeros(len(obs), 1), rewards, torch.tensor(discount), obs, weight)


@pytest.mark.parametrize(("double", "expected"), [(True, 1 + 10), (False, 1 + 15)])
def test_double_dqn_values_the_online_networks_choice(double, expected):
    algorithm = dqn(online=[0, 1, 0], target=[10, 20, 30], double=double)
    assert algorithm.target_value(batch([1.0], 0.5)).item() == expected


def test_each_importance_weight_multiplies_its_own_huber_loss():
    algorithm = dqn(online=[0, 0, 0], target=[0, 0, 0])
    report = algorithm.update(batch([0.5, 10.0], 0.0, torch.tensor([1, 0.1])), False, False)
    assert report["critic_loss"].item() == pytest.approx((0.125 + 0.1 * 9.5) / 2)


def test_a_hard_target_is_copied_at_its_interval():
    settings = {"algo": "dqn", "target_every": 20, "updates_per_step": 1}
    learner, source = trained(toy("Choose"), 70, **settings)
    at_copy = copy.deepcopy(learner.actor.head)
    for _ in range(10):
        source.collect()
        learner.learn()
    assert same_weights(learner.algorithm.target.network.head, at_copy)
    assert not same_weights(learner.actor.head, at_copy)


def test_priorities_follow_the_clipped_errors_and_weights_undo_them():
    settings = {
        "algo": "dqn",
        "prioritised": True,
        "priority_clip": 0.5,
        "priority_beta_steps": 200,
    }
    learner, _ = trained(toy("Choose"), 100, **settings)
    leaves = learner.replay.priorities.leaves
    before, batches = leaves.clone(), []
    update = learner.algorithm.update
    learner.algorithm.update = lambda batch, *rest: batches.append(batch) or update(batch, *rest)
    rows = torch.arange(32)
    learner.replay.draw = lambda count: rows

    report = learner._update(delayed=False, measure=False)
    weights = before[rows] ** -0.7  # β is halfway from 0.4 to 1
    torch.testing.assert_close(batches[0].weight, weights / weights.max())
    errors = (report["q"] - report["y"]).abs()
    assert errors.max() > 0.5
    torch.testing.assert_close(leaves[rows], errors.clamp(max=0.5) ** 0.6)
