"""`actline train` and `actline eval`. Only `train` imports torch, once its flags are read."""

import json
import logging
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token, validators
from tqdm.contrib.logging import logging_redirect_tqdm

from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.presets import Settings, read_settings

log = logging.getLogger("actline_trainer")


def json_object(_: type, tokens: list[Token]) -> dict[str, Any]:
    fields = json.loads(tokens[0].value)
    if not isinstance(fields, dict):
        raise ValueError("expected a JSON object, such as '{\"g\": 9.8}'")
    return fields


# The flags that several commands share.
EnvId = Annotated[str, Parameter(help="Any Gymnasium id, my_module:MyEnv-v0 included.")]
EnvKwargs = Annotated[
    dict[str, Any] | None,
    Parameter(help="Keyword arguments of the environment, as a JSON object."),
    Parameter(converter=json_object, n_tokens=1, accepts_keys=False),
]
ConfigFile = Annotated[Path | None, Parameter(help="A TOML file of settings. Flags override it.")]
SettingFlags = Annotated[Config | None, Parameter(name="*", group="Settings")]
Switch = Annotated[bool, Parameter(negative="")]
AsJson = Annotated[Switch, Parameter(name="--json", help="Print the result as JSON.")]


def train(
    env_id: EnvId,
    /,
    *,
    out: Path | None = None,
    push: str | None = None,
    resume: Switch = False,
    resume_or_start: Switch = False,
    config: ConfigFile = None,
    env_kwargs: EnvKwargs = None,
    as_json: AsJson = False,
    settings: SettingFlags = None,
) -> None:
    """Train a policy in a Gymnasium environment.

    The defaults shown are TD3's; other algorithms, images and standard tasks have their own.

    Parameters
    ----------
    out
        The run's folder; by default a new one under runs/.
    push
        The URL of a server to publish weights to while training.
    resume
        Continue the run in --out from its checkpoint.
    resume_or_start
        Resume if --out holds a checkpoint, else start: one command for a job that is restarted.
    """
    chosen = chosen_settings(config, settings, env_kwargs)
    if (resume or resume_or_start) and out is None:
        raise ActlineError("--resume needs --out, the folder of the run to continue", "no_run")
    out = out or Path("runs", re.sub(r"[^\w-]", "_", env_id) + time.strftime("-%Y%m%d-%H%M%S"))

    from actline_trainer import training
    from actline_trainer.directory import RunDirectory

    resume |= resume_or_start and RunDirectory(out).checkpoint.exists()
    show_log()
    interruption = Interruption()
    with logging_redirect_tqdm([log]):
        summary = training.train(env_id, chosen, out, push, resume, interruption.stop)
    if as_json:
        print(summary.model_dump_json())
    elif summary.best_return is not None:
        print(
            f"Best return {summary.best_return:.1f}, at step {summary.best_step}: {out}/policy.onnx"
        )
    if interruption.number:
        log.info("Stopped at step %d. Continue with --resume --out %s", summary.steps, out)
        sys.exit(128 + interruption.number)


def evaluate(
    env_id: EnvId,
    /,
    *,
    policy: str,
    episodes: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 10,
    seed: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    env_kwargs: EnvKwargs = None,
    video: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Measure a policy's return in a Gymnasium environment.

    Parameters
    ----------
    policy
        A policy file, or the URL of a server.
    episodes
        How many episodes to play.
    seed
        The first episode's seed; the others count up from it.
    video
        An .mp4 file to record the episodes in.
    """
    from actline_trainer.evaluation import evaluate_policy

    if video:  # No window is wanted, and without a display SDL would print an error.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    show_log()
    result = evaluate_policy(env_id, env_kwargs or {}, policy, range(seed, seed + episodes), video)
    if as_json:
        print(json.dumps(result))
        return
    line = "Mean return {mean_return:.1f} ± {std_return:.1f} over {episodes} episodes"
    versions = ", ".join(map(str, result["versions"]))
    print(line.format(**result) + (f" (version {versions})" if versions else ""))


def chosen_settings(
    file: Path | None, flags: Config | None, env_kwargs: dict[str, Any] | None
) -> Settings:
    chosen = read_settings(file) if file else {}
    chosen |= flags.model_dump(exclude_unset=True) if flags else {}
    return chosen if env_kwargs is None else chosen | {"env_kwargs": env_kwargs}


def show_log() -> None:
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


class Interruption:
    """The first Ctrl-C or SIGTERM sets `stop`, for a checkpoint between steps. The second kills."""

    SIGNALS = signal.SIGINT, signal.SIGTERM

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.number = 0
        for number in self.SIGNALS:
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: object) -> None:
        self.number = number
        self.stop.set()
        for each in self.SIGNALS:
            signal.signal(each, signal.SIG_DFL)
