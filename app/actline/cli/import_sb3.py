"""`actline import-sb3`."""

from pathlib import Path

from actline.convert.sb3 import convert_sb3
from actline.errors import ActlineError


def import_sb3(
    checkpoint: Path, /, *, out: Path, vec_normalize: Path | None = None, raw_obs: bool = False
) -> None:
    """Convert a Stable-Baselines3 checkpoint to a policy file. No code in it is run.

    Parameters
    ----------
    checkpoint
        The zip that TD3, DDPG, SAC, DQN, PPO or A2C saved.
    out
        The ONNX file to write.
    vec_normalize
        The VecNormalize statistics (.pkl) that the policy was trained under.
    raw_obs
        The policy was trained on observations as the environment gives them.
    """
    if (vec_normalize is not None) == raw_obs:
        raise ActlineError(
            "a checkpoint does not say whether it was trained on normalised observations: "
            "give either --vec-normalize PKL or --raw-obs",
            "bad_flags",
        )
    if out.suffix.lower() != ".onnx":
        raise ActlineError(f"--out must name an .onnx file, not {out}", "bad_flags")
    artifact = convert_sb3(checkpoint, vec_normalize)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(artifact.onnx)
    print(f"Wrote {out}")
