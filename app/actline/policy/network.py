"""A pushed graph once it is understood: where layer specs and ONNX files meet."""

from dataclasses import dataclass, field
from typing import Literal

from onnx import ModelProto

Kind = Literal["continuous", "discrete", "raw"]


@dataclass(frozen=True)
class Port:
    """An input or output of the pushed graph."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """The shape of one row."""
    axis: int | None = 0
    """Where the graph has its batch axis, if it has one."""
    default: float | None = None
    kind: Kind = "raw"

    def batch_shape(self, rows: int) -> tuple[int, ...]:
        if self.axis is None:
            return self.shape
        return (*self.shape[: self.axis], rows, *self.shape[self.axis :])


@dataclass(frozen=True)
class Network:
    model: ModelProto
    inputs: list[Port]
    actions: list[Port]
    state: list[tuple[Port, Port]] = field(default_factory=list)
    """Each recurrent input with the output that replaces it."""
    batch: int | None = None
    """The number of rows that the graph was exported for. None: any number."""
    notes: tuple[str, ...] = ()
