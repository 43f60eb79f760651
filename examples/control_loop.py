"""One Pendulum episode at 50 Hz: python examples/control_loop.py URL"""

import sys
import time

import gymnasium as gym
import numpy as np

from actline import Client, DeadlineExceeded, Unreachable

PERIOD = 1 / 50

with gym.make("Pendulum-v1") as env, Client(sys.argv[1], deadline_ms=15) as policy:
    obs, _ = env.reset(seed=0)
    total, missed, done = 0.0, 0, False
    tick = time.monotonic()
    while not done:
        try:
            action = policy.act(obs)
        except (DeadlineExceeded, Unreachable):
            action = np.zeros(1, np.float32)  # Only you know what is safe: here, no torque.
            missed += 1
        obs, reward, terminated, truncated, _ = env.step(action)
        total += reward
        done = terminated or truncated
        tick += PERIOD
        time.sleep(max(0, tick - time.monotonic()))
    print(f"return {total:.1f}, missed steps {missed}, version {policy.version}")
