"""Playing a policy in an environment, without exploration and without torch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from actline import Client, LocalPolicy
from actline.errors import ActlineError
from actline.policy.runtime import Policy
from actline_trainer.config import Config
from actline_trainer.environments import Env, make_env, stack_frames
from actline_trainer.spaces import Observations, channel_axis

log = logging.getLogger(__name__)

LONGEST_EPISODE = 10_000
"""Where an environment has no time limit, a good policy might never finish an episode."""
FIRST_SEED = 1_000_000
"""Training picks its best actor on seeds that `actline eval` is unlikely to be given."""


def make_limited_env(env_id: str, kwargs: dict[str, Any]) -> Env:
    env = make_env(env_id, kwargs)
    return env if env.spec and env.spec.max_episode_steps else TimeLimit(env, LONGEST_EPISODE)


def play(env: Env, act: Callable[[Any], Any], seed: int) -> Iterator[float]:
    """The rewards of one episode."""
    obs, _ = env.reset(seed=seed)
    space, ended = env.action_space, False
    while not ended:
        action = np.asarray(act(obs), space.dtype).reshape(space.shape or ())[()]
        obs, reward, terminated, truncated, _ = env.step(action)
        ended = terminated or truncated
        yield float(reward)


class Evaluator:
    """Scores compiled policies on the same episodes, so that their returns compare."""

    def __init__(self, env_id: str, config: Config) -> None:
        self.env = stack_frames(make_limited_env(env_id, config.env_kwargs), config.frame_stack)
        self.observations = Observations(self.env.observation_space)
        self.seeds = range(FIRST_SEED, FIRST_SEED + config.eval_episodes)

    def mean_return(self, policy: Policy) -> float:
        def act(obs: Any) -> Any:
            outputs = policy.run(self.observations.feeds(obs))
            if policy.faulty_rows(outputs) is not None:
                raise ActlineError("the policy computed a non-finite action", "action_not_finite")
            return outputs["actions"]

        return fmean(sum(play(self.env, act, seed)) for seed in self.seeds)

    def close(self) -> None:
        self.env.close()


def evaluate_policy(
    env_id: str, env_kwargs: dict[str, Any], source: str, seeds: range, video: Path | None = None
) -> dict[str, Any]:
    """Play one episode for each seed with the policy in a file, or at a server's URL."""
    with ExitStack() as stack:
        policy = Client(source) if "://" in source else LocalPolicy(source)
        stack.callback(policy.close)
        rendering = {"render_mode": "rgb_array"} if video else {}
        env = stack.enter_context(make_limited_env(env_id, env_kwargs | rendering))
        env = fit(env, policy.describe()["interface"])
        film = stack.enter_context(closing(open_video(video, env))) if video else None

        returns, versions = [], set()
        for seed in seeds:
            policy.reset()
            returns.append(0.0)
            for reward in play(env, policy.act, seed):
                returns[-1] += reward
                versions.add(policy.version)
                if film:
                    film.append_data(env.render())
    return {
        "env": env_id,
        "episodes": len(returns),
        "mean_return": fmean(returns),
        "std_return": float(np.std(returns)),
        "returns": returns,
        "versions": sorted(version for version in versions if version is not None),
    }


def fit(env: Env, interface: dict[str, Any]) -> Env:
    """Refuse a policy that was made for other actions, and stack as many frames as it takes."""
    space, (action, *others) = env.action_space, interface["actions"]
    fits = not others and np.prod(action["shape"]) == np.prod(space.shape or ())
    if isinstance(space, spaces.Discrete):
        fits &= action["dtype"].startswith("int")
        fits &= not action["choices"] or (action["choices"], action["start"]) == (
            space.n,
            space.start,
        )
    elif isinstance(space, spaces.Box):
        fits &= action["kind"] != "discrete"
    if not fits:
        raise ActlineError(
            f"the environment takes actions in {space}, but the policy gives "
            + ", ".join(map(describe_action, interface["actions"])),
            "interface",
        )
    seen, wanted = env.observation_space, interface["inputs"][0]["shape"]
    if isinstance(seen, spaces.Box) and len(seen.shape) == len(wanted) > 0:
        axis = channel_axis(seen)
        count, rest = divmod(wanted[axis], seen.shape[axis])
        if count > 1 and not rest:
            log.info("Stacking %d observations to fill the policy's input %s", count, wanted)
            return stack_frames(env, count)
    return env


def describe_action(action: dict[str, Any]) -> str:
    choices = f" of {action['choices']} choices from {action['start']}" if action["choices"] else ""
    return f"{action['kind']} {action['dtype']} {action['shape']}{choices}"


def open_video(path: Path, env: Env) -> Any:
    import imageio.v2 as imageio

    if path.suffix.lower() != ".mp4" or not path.parent.is_dir():
        raise ActlineError(f"--video must be an .mp4 file in an existing folder: {path}", "video")
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ActlineError("--video needs an environment that renders to rgb_array", "video")
    return imageio.get_writer(path, fps=env.metadata.get("render_fps", 30), macro_block_size=2)
