"""The flags that `actline learn` has beside the settings of `actline train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from actline_trainer.cli import Switch


@Parameter(name="*")
@dataclass(frozen=True)
class Lesson:
    out: Path
    """The run's folder. If it holds a checkpoint, the run goes on from there."""
    env: str | None = None
    """A Gymnasium id, for its spaces and tuned settings. It is never stepped."""
    resume: Switch = False
    """Fail unless --out holds a checkpoint."""
    canary_share: Annotated[float, Parameter(validator=validators.Number(gt=0, lt=1))] = 0.25
    """The share of robots that tries each candidate."""
    critic_warmup: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 2000
    """Updates before a served actor is changed, and before the first candidate."""
    fresh_actor: Switch = False
    """Train a new actor rather than the served one. It too goes out only as a canary."""
