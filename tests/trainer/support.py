import copy

import numpy as np
import torch

from actline_trainer.simulators import Simulators
from actline_trainer.training import make_learner

REACH = "actline_trainer.reach:PixelReach-v0"
SMALL = {
    "device": "cpu",
    "hidden": (32, 32),
    "batch_size": 32,
    "buffer_size": 2000,
    "warmup_steps": 50,
    "eval_every": 0,
    "eval_episodes": 2,
}


def started(env_id, **settings):
    learner = make_learner(env_id, SMALL | settings)
    source = Simulators(env_id, learner)
    source.start()
    return learner, source


def trained(env_id, steps, **settings):
    learner, source = started(env_id, **settings)
    while learner.steps < steps:
        source.collect()
        learner.learn()
    return learner, source


def outputs(learner, obs):
    actor = copy.deepcopy(learner.actor).eval()
    with torch.no_grad():
        return actor(actor.scaler(torch.from_numpy(np.array(obs)))).numpy()


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)
