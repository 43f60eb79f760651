"""64 Pendulums, one request a step: python examples/vector_env.py URL"""

import sys

import gymnasium as gym
import numpy as np

from actline import Client

envs = gym.make_vec("Pendulum-v1", 64, "sync", vector_kwargs={"autoreset_mode": "SameStep"})
with Client(sys.argv[1]) as policy:
    obs, _ = envs.reset(seed=0)
    returns = np.zeros(envs.num_envs)
    for _ in range(200):
        obs, rewards, terminated, truncated, _ = envs.step(policy.act(obs))
        returns += rewards
        policy.reset(done=terminated | truncated)  # A recurrent policy forgets those rows only.
    print(f"return {returns.mean():.1f}, version {policy.version}")
envs.close()
