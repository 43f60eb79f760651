"""How long each command takes when it has next to nothing to do."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median

import onnx

from benchmarks.serving import models, servers
from benchmarks.serving.report import Report, print_header, print_row, seconds_of

PENDULUM = Path(__file__).parents[2] / "models/pendulum.onnx"
COMMANDS = [
    "python -c pass",
    "python -c 'from actline import Client'",
    "actline --help",
    "actline versions",
    "actline audit",
    "actline push {policy}",
    "actline rollback 1",
    "actline release",
    "python -c 'import onnxruntime'",
    "actline inspect {policy}",
    "actline eval Pendulum-v1 --policy {policy} --episodes 1",
    "actline collect Pendulum-v1 --steps 1",
    "python -c 'import torch'",
    "actline train --help",
    "actline train Pendulum-v1 --steps 1 --eval-episodes 1 --out train-{round}",
    "actline learn --steps 1 --out learn-{round}",
]


def commands(report: Report) -> None:
    print_header("Start-up", "command", "ms")
    with servers.actline(models.Model(onnx.load(PENDULUM))) as server:
        env = os.environ | {"ACTLINE_URL": server.url, "ACTLINE_ADMIN_TOKEN": servers.ADMIN_TOKEN}

        def run(command: str, round: int) -> None:
            name, *words = (x.format(policy=PENDULUM, round=round) for x in shlex.split(command))
            program, folder = Path(sys.executable).with_name(name), server.model_file.parent
            result = subprocess.run([program, *words], env=env, cwd=folder, capture_output=True)
            if result.returncode:
                raise SystemExit(result.stderr.decode())

        for command in COMMANDS:
            times = [seconds_of(run, command, round) for round in range(report.rounds)]
            print_row(f"`{command}`", median(times) * 1e3)
