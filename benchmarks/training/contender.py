"""One trainer on one task, in a process of its own: `contender.py NAME JOB_AS_JSON`.

The peers run this file in their own environment, where actline is not installed.
"""

import importlib
import json
import os
import re
import sys
import time

import gymnasium as gym
import numpy as np
from clocks import StepRate, TimeToReturn, report

# Equal work for steps a second: 256×256 networks and one update after each step.
WARM_UP = 100
BATCH = {"td3": 256, "ddpg": 256, "dqn": 64, "pixels": 32}


def run_actline(job, clock):
    import torch

    from actline_trainer.simulators import Simulators
    from actline_trainer.training import make_learner

    settings = {
        "seed": job["seed"],
        "device": job["device"],
        "threads": len(os.sched_getaffinity(0)),
    }
    if kind := job.get("equal"):
        settings |= {"algo": "td3" if kind == "pixels" else kind, "hidden": (256, 256), "n_step": 1}
        settings |= {"batch_size": BATCH[kind], "warmup_steps": WARM_UP, "buffer_size": 10_000}
        settings |= {"update_every": 1, "updates_per_step": 1, "double": False}
        settings |= {"layer_norm": False, "random_shift": 0, "epsilon_steps": job["last"] // 10}
    learner = make_learner(job["env"], settings)
    source = Simulators(job["env"], learner)
    source.start()

    @torch.no_grad()
    def act(obs):
        scaled = learner.actor.scaler(torch.from_numpy(learner.observations.encode(obs)))
        return learner.actions.to_env(learner.actor(scaled).tanh().numpy())

    while not learner.steps or clock(learner.steps, act):
        source.collect()
        learner.learn()
    if kind and job["device"] == "cpu":
        report(products_rate=1 / seconds_in_products(source))


def seconds_in_products(source, steps=20):
    """A step's time in matrix products and convolutions, the floor under all the rest."""
    from actline_trainer import kernels, recording

    spent = []

    def timed_if_product(operation):
        kernel = kernels.kernel_for(operation)

        def timed():
            start = time.perf_counter()
            kernel()
            spent.append(time.perf_counter() - start)

        return timed if re.search("mm|convolution", str(operation.op)) else kernel

    recording.kernel_for = timed_if_product
    source.learner._variants.clear()
    for step in range(-4, steps):  # The first updates are recorded anew.
        if not step:
            spent.clear()
        source.collect()
        source.learner.learn()
    return sum(spent) / steps


def run_peer(name, job, clock):
    library = importlib.import_module(name)
    from stable_baselines3.common.noise import NormalActionNoise

    env, kind, policy = gym.make(job["env"]), job.get("equal"), "MlpPolicy"
    options, network = {"seed": job["seed"], "device": job["device"]}, {"net_arch": [256, 256]}
    if kind:
        options |= {"batch_size": BATCH[kind], "learning_starts": WARM_UP, "buffer_size": 10_000}
        options |= {"train_freq": 1, "gradient_steps": 1, "policy_kwargs": network}
    if kind == "pixels":
        space = gym.spaces.Box(0, 255, (16, 64, 64), np.uint8)
        env = gym.wrappers.FrameStackObservation(env, 4)
        env = gym.wrappers.TransformObservation(env, lambda obs: obs.reshape(space.shape), space)
        network |= {"features_extractor_kwargs": {"features_dim": 64}}
        network |= {"share_features_extractor": True}
        policy = "CnnPolicy"
    if kind == "dqn":
        model = library.DQN(policy, env, **options)
    else:
        zeros = np.zeros(env.action_space.shape)
        noise = NormalActionNoise(zeros, zeros + 0.1)
        algorithm = library.DDPG if kind == "ddpg" else library.TD3
        model = algorithm(policy, env, action_noise=noise, **options)

    def act(obs):
        return model.predict(obs, deterministic=True)[0]

    # DQN's ε falls over a tenth of this count, so that it acts greedily while it is timed.
    model.learn(job.get("last", 1_000_000), callback=lambda *_: clock(model.num_timesteps, act))


def main():
    name, job = sys.argv[1], json.loads(sys.argv[2])
    if "equal" in job:
        clock = StepRate(job["first"], job["last"])
    else:
        clock = TimeToReturn(job["env"], job["limit"])
    if name == "actline":
        run_actline(job, clock)
    else:
        run_peer(name, job, clock)


if __name__ == "__main__":
    main()
