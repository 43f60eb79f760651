"""The folder in which a run keeps its settings, its progress and its best policy."""

import json
import secrets
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from actline.errors import ActlineError
from actline_trainer.checkpoint import FORMAT, replacing, require_format
from actline_trainer.config import Config
from actline_trainer.presets import Settings, read_settings, validate

# The others shape the networks, the replay or the environment, or what "best" means.
CHANGEABLE = {
    *("steps", "device", "threads", "env_processes", "eval_every", "checkpoint_every"),
    *("push_when", "push_timeout", "actor_lr", "critic_lr", "noise", "max_grad_norm"),
}


class Summary(BaseModel):
    """summary.json. It is written with each best policy, so it may be ahead of the checkpoint."""

    format: int = FORMAT
    env: str
    run: str = Field(default_factory=lambda: secrets.token_hex(8))
    attempt: int = 0
    steps: int = 0
    updates: int = 0
    best_return: float | None = None
    best_step: int | None = None


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.policy = path / "policy.onnx"
        self._lock = FileLock(path / ".lock", blocking=False)

    def require_unused(self) -> None:
        """Hidden files are no run's results, and nor is a start that died before its checkpoint."""
        names = {file.name for file in self.path.glob("[!.]*")}
        if "summary.json" in names and not self._read_summary().steps:
            names -= {"summary.json", "config.toml"}
        if names:
            raise ActlineError(
                f"{self.path} is not empty: pass --resume to continue its run, or another --out",
                "out_exists",
            )

    def resume(self, env_id: str, chosen: Settings) -> tuple[Config, Summary]:
        """The saved settings with the `chosen` changes, and the summary for a new attempt."""
        if not self.checkpoint.is_file():
            raise ActlineError(f"nothing to resume: there is no {self.checkpoint}", "no_run")
        summary = self._read_summary()
        if summary.env != env_id:
            raise ActlineError(f"{self.path} is a run on {summary.env}, not {env_id}", "config")
        saved = validate(read_settings(self.path / "config.toml"))
        config = validate(saved.model_dump() | chosen)
        for name in sorted(chosen.keys() - CHANGEABLE):
            if (was := getattr(saved, name)) != getattr(config, name):
                raise ActlineError(f"a resumed run cannot change {name}, which is {was}", "config")
        summary.attempt += 1
        return config, summary

    def lock(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise ActlineError(f"another trainer is using {self.path}", "out_exists") from None
        except OSError as error:
            raise ActlineError(f"cannot use {self.path}: {error}", "write_failed") from error

    def close(self) -> None:
        self._lock.release()

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.path / name) as draft:
            draft.write_bytes(content)

    def write_config(self, config: Config) -> None:
        settings: dict[str, Any] = config.model_dump(exclude_none=True)
        try:
            self.write("config.toml", tomli_w.dumps(settings).encode())
        except TypeError as error:
            raise ActlineError(f"env_kwargs must be TOML values: {error}", "config") from error

    def write_summary(self, summary: Summary) -> None:
        self.write("summary.json", summary.model_dump_json(indent=2).encode() + b"\n")

    def _read_summary(self) -> Summary:
        path = self.path / "summary.json"
        try:
            fields = json.loads(path.read_bytes())
            require_format(fields["format"], path)
            return Summary.model_validate(fields)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ActlineError(f"cannot read {path}: {error}", "checkpoint") from error
