"""Reads the data in a pickle without importing or calling anything that it names."""

import io
import pickle
from typing import Any, ClassVar

import numpy as np

from actline.arrays import Array


class Inert:
    """Stands in for any class or function, and only records what it was given."""

    origin: ClassVar[str]
    """The dotted name that the pickle asked for."""
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "Inert":
        self = super().__new__(cls)
        self.args = args
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *args: Any) -> None:
        """Containers are filled, and functions called, as a pickle loads."""

    __setitem__ = __call__ = append = extend = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"})


def read_pickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def as_array(value: Any) -> Array:
    """The NumPy array or scalar that a stand-in stands for, rebuilt from its bytes."""
    if not isinstance(value, Inert):
        return np.asarray(value)
    match value.origin.rpartition(".")[2]:
        case "scalar":
            (dtype, data), shape, order = value.args, (), "C"
        case "_frombuffer":
            data, dtype, shape, order = value.args
        case "_reconstruct":
            _, shape, dtype, fortran, data = value.state
            order = "F" if fortran else "C"
        case _:
            raise ValueError(f"expected an array, found {value.origin}")
    # frombuffer refuses object types, so these bytes can only become numbers.
    values = np.frombuffer(data, np.dtype(dtype.state[1] + dtype.args[0]))
    return values.reshape(shape, order="F" if order == "F" else "C")
