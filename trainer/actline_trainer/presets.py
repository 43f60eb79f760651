"""From what the user chose to a full Config: defaults by algorithm, by observation and by task."""

import tomllib
from pathlib import Path
from typing import Any

from actline.errors import ActlineError
from actline_trainer.config import Config

Settings = dict[str, Any]

ALGORITHMS: dict[str, Settings] = {
    "td3": {},
    "ddpg": {"critics": 1, "policy_delay": 1, "target_noise": 0},
    "dqn": {
        "exploration": "epsilon",
        "batch_size": 64,
        "buffer_size": 100_000,
        "n_step": 3,
        "updates_per_step": 0.5,
        "critic_lr": 5e-4,
        "max_grad_norm": 10,
        "tau": 1,
        "target_every": 100,
    },
}

PIXELS: Settings = {
    "buffer_size": 100_000,
    "batch_size": 64,
    "n_step": 3,
    "updates_per_step": 0.5,
    "actor_lr": 3e-4,
    "critic_lr": 3e-4,
    "orthogonal_init": True,
}

# On the standard tasks, small networks that are updated boldly reach the same returns far sooner.
BRISK: Settings = {"hidden": (128, 128), "batch_size": 128, "critic_lr": 2e-3, "tau": 0.03}
LOCOMOTION = BRISK | {
    "critic_lr": 1e-3,
    "tau": 0.02,
    "warmup_steps": 10_000,
    "update_every": 50,
    "updates_per_step": 0.5,
    "eval_every": 10_000,
}

TASKS: dict[str, Settings] = {
    "Pendulum": BRISK | {"gamma": 0.95, "n_step": 3, "noise": 0.3, "eval_every": 1000},
    "MountainCarContinuous": BRISK
    | {"exploration": "ou", "noise": 0.5, "warmup_steps": 0, "n_step": 5, "updates_per_step": 0.25},
    "HalfCheetah": LOCOMOTION | {"hidden": (256, 256), "gamma": 0.98, "noise": 0.15},
    "Hopper": LOCOMOTION | {"n_step": 3, "actor_lr": 3e-4},
    "PixelReach": {
        "frame_stack": 4,
        "gamma": 0.8,
        "tau": 0.03,
        "noise": 0.4,
        "batch_size": 32,
        "eval_every": 1000,
    },
}


def read_settings(path: Path) -> Settings:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ActlineError(f"cannot read {path} as TOML: {error}", "config") from error


def validate(settings: Settings) -> Config:
    return Config.model_validate(settings)


def resolve(chosen: Settings, task: str = "", pixels: bool = False) -> Config:
    """Fill in what was not `chosen`. `task` is an environment's name without its version."""
    given = validate(chosen)
    defaults = ALGORITHMS[given.algo] | (PIXELS if pixels else {})
    defaults |= TASKS.get(task, {}) if given.tuned else {}
    config = validate(defaults | chosen)

    explorers = ("epsilon", "softmax") if config.algo == "dqn" else ("gaussian", "ou")
    if config.exploration not in explorers:
        raise ActlineError(
            f"{config.algo} explores by {' or '.join(explorers)}, not {config.exploration}",
            "config",
        )
    # Replay must outlast the observations that unfinished transitions still point to.
    smallest = 4 * config.envs * (config.n_step + config.frame_stack)
    if config.buffer_size < smallest:
        raise ActlineError(
            f"buffer_size must be at least {smallest} for these envs, n_step and frame_stack",
            "config",
        )
    return config
