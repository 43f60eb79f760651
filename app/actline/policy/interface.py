"""What a policy takes and gives. It travels in the metadata of the policy's ONNX file."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

Range = tuple[tuple[float, ...], tuple[float, ...]]
DType = Literal["float32", "float64", "uint8", "int32", "int64", "bool"]

MASK = "mask"
"""The optional graph input of a discrete policy: bool [rows, choices], true where legal."""

NO_ACTION = -(2**31)
"""What a discrete output holds when its scores were not finite: the integers' NaN."""

MANIFEST_KEY = "actline.manifest"
SPEC_KEY = "actline.spec"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tensor(Frozen):
    """A graph input or output. `shape` is that of one row: the batch axis comes before it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]


class Input(Tensor):
    names: tuple[str, ...] | None = None
    default: float | None = None
    """Fills the input when a request leaves it out. None: the input is required."""


class Action(Tensor):
    kind: Literal["continuous", "discrete", "raw"]
    """`raw`: the file does not say what the output means, so it is served as computed."""
    names: tuple[str, ...] | None = None
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    choices: int | None = None
    start: int = 0
    """A discrete action is one of `start` .. `start + choices - 1`."""


class State(Tensor):
    """Recurrent memory: the graph reads the input `name` and writes the next one to `output`."""

    output: str


class Interface(Frozen):
    """All that a robot relies on. Two versions are interchangeable when these are equal."""

    inputs: tuple[Input, ...]
    actions: tuple[Action, ...]
    state: tuple[State, ...] = ()
    maskable: bool = False

    def change_to(self, other: "Interface") -> str | None:
        """The first difference, in words."""
        return None if self == other else _first_difference(self.model_dump(), other.model_dump())


class Manifest(Frozen):
    """The interface, and what intake learned about the graph behind it."""

    format: Literal[1] = 1
    interface: Interface
    batchable: bool
    """Whether a row gives the same bits in any batch. If not, rows run one at a time."""
    notes: tuple[str, ...] = ()
    """What intake changed or assumed, in sentences for whoever pushed the file."""
    metadata: dict[str, str] = {}
    """The exporter's own metadata, such as joint names."""
    trained_range: dict[str, Range] = {}
    """For each input that has one, the lowest and highest values seen in training, flattened."""
    aliases: dict[str, str] = {}
    """The pushed file's names for tensors that the interface calls something else."""


def _first_difference(old: Any, new: Any, path: str = "") -> str:
    if isinstance(old, dict):
        key = next(key for key in old if old[key] != new[key])
        return _first_difference(old[key], new[key], f"{path}.{key}".lstrip("."))
    if isinstance(old, tuple) and old and isinstance(old[0], dict) and len(old) == len(new):
        index = next(i for i in range(len(old)) if old[i] != new[i])
        return _first_difference(old[index], new[index], f"{path}[{index}]")
    before, after = (to_json(value).decode() for value in (old, new))
    return f"{path} was {before:.200} and is now {after:.200}"
