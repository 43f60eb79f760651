"""`actline collect`, `actline learn` and `actline demo`. Only `learn` imports torch."""

import json
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import Parameter
from tqdm.contrib.logging import logging_redirect_tqdm

from actline import Client
from actline.client.address import Address
from actline_trainer.cli import (
    AsJson,
    ConfigFile,
    EnvId,
    EnvKwargs,
    Interruption,
    SettingFlags,
    chosen_settings,
    log,
    show_log,
)
from actline_trainer.fleet import collecting
from actline_trainer.fleet.collecting import Plan
from actline_trainer.fleet.demo import Processes, run_demo
from actline_trainer.fleet.options import Lesson
from actline_trainer.fleet.pace import on_duty
from actline_trainer.fleet.waiting import Stopped

Url = Annotated[str, Parameter(help="The server.")]
Name = Annotated[str, Parameter(help="The policy.")]

URL = "http://127.0.0.1:8000"
_PLAN = Plan()


def collect(
    env_id: EnvId,
    /,
    *,
    url: Url = URL,
    name: Name = "default",
    env_kwargs: EnvKwargs = None,
    as_json: AsJson = False,
    plan: Plan = _PLAN,
) -> None:
    """Run a simulator as a robot: act through the server, explore, and upload what happens."""
    show_log()
    interruption = Interruption()
    with suppress(Stopped):
        result = collecting.collect(
            env_id, env_kwargs or {}, _policy_url(url, name), plan, interruption.stop
        )
        line = "{steps} steps and {episodes} whole episodes: {sent} stored, {dropped} dropped"
        print(json.dumps(result) if as_json else line.format(**result))
    _exit_if_stopped(interruption)


def learn(
    *,
    url: Url = URL,
    name: Name = "default",
    lesson: Lesson,
    config: ConfigFile = None,
    env_kwargs: EnvKwargs = None,
    as_json: AsJson = False,
    settings: SettingFlags = None,
) -> None:
    """Train on the experience that robots upload, and push the new weights.

    The settings are those of train, but exploring is up to the robots.
    --steps counts transitions, and --eval-every (1000) those between pushes.
    The algorithm follows from the actions.
    """
    chosen = chosen_settings(config, settings, env_kwargs)
    url = _policy_url(url, name)
    show_log()
    interruption = Interruption()
    with Client(url) as client, on_duty(client), logging_redirect_tqdm([log]), suppress(Stopped):
        from actline_trainer.fleet import learning

        summary = learning.learn(url, lesson, chosen, interruption.stop)
        line = "Learned from {steps} transitions; {missed} were missed and {skipped} skipped"
        print(json.dumps(summary) if as_json else line.format(**summary))
    _exit_if_stopped(interruption)


def demo(*, port: int = 0, steps: int = 15_000) -> None:
    """Start a server, a learner and two simulated pendulums, and watch them learn.

    Parameters
    ----------
    port
        The server's port; 0 takes a free one.
    steps
        The transitions to learn from. The pendulums go on until Ctrl-C.
    """
    stop = Interruption().stop
    signal.signal(signal.SIGHUP, lambda *_: stop.set())
    with (
        TemporaryDirectory(prefix="actline-demo-") as folder,
        closing(Processes(Path(folder))) as processes,
    ):
        run_demo(processes, port, steps, stop)


def _policy_url(url: str, name: str) -> str:
    return Address(url, None, name, tls=None).url


def _exit_if_stopped(interruption: Interruption) -> None:
    if interruption.number:
        sys.exit(128 + interruption.number)
